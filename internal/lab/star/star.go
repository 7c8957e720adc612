// Package star is a lab for probing a rule file: one namespace with a port for each of the
// file's, and a wire from each port to Twice. The routes change with each probe, so
// that any address can lie behind any port.
package star

import (
	"twice/internal/lab/trace"
	"twice/internal/packet/probe"
)

// Seen is what became of one packet.
type Seen struct {
	Steps   []trace.Step
	Passed  bool
	Arrival probe.Arrival // if it passed
}

// FirstGauge is the least id that no probe has. Those from there on are for Time.
const FirstGauge = 1 << 15
