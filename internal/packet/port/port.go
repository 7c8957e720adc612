// Package port holds what the generator and the sink both need from a system: facts
// about an Ethernet port, and its plainest way to send and see raw frames there.
package port

import (
	"strings"

	"twice/internal/base/fault"
	"twice/internal/packet/frame"
)

// Port is an Ethernet port in the network namespace or jail in which it was opened.
type Port struct {
	Name  string
	Index int
	MTU   int
	MAC   frame.MAC
	Kind  string // on Linux "veth", "tuntap", "device" and so on; on FreeBSD the driver
	// Queues is the most transmit queues that it can have, or 0 if unknown.
	Queues int

	handle
}

// State is what may change about a port while it is open.
type State struct {
	Carrier    bool
	XDP        bool   // a program is attached
	GenericXDP bool   // and not in the driver
	Dropped    uint64 // frames that it took and could not send
}

func errAbsent(name string, others []string) error {
	return fault.Inputf("there is no port %q; this host has %s", name, strings.Join(others, ", "))
}
