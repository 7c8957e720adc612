// Package star is a lab for probing a rule file: one namespace with a port for each of the
// file's, and a wire from each port to Twice. The routes change with each probe, so
// that any address can lie behind any port.
package star

import (
	"errors"
	"time"
	"twice/internal/lab/trace"
	"twice/internal/packet/probe"
)

// Seen is what became of one packet.
type Seen struct {
	Steps   []trace.Step
	Passed  bool
	Arrival probe.Arrival // if it passed
}

// Timer says how long the kernel takes for a packet with an id. Rules must drop those
// from FirstGauge on. With a lower one, each opening packet has a connection of its own.
type Timer func(id uint16) (time.Duration, error)

// ErrRefused says that a Timer's conversation could not be opened.
var ErrRefused = errors.New("the rules refused the connection that was to be timed")

// FirstGauge is the least id that no probe has.
const FirstGauge = 1 << 15
