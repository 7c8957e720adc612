// Package driver is what Twice knows of the drivers of network cards: where each
// counts a full ring, its queues and its pause frames. It touches no port.
package driver

import (
	"slices"
	"strings"
	"time"
)

// Driver describes one, or several that count alike. A counter is named as in 'ethtool -S',
// or as the sysctl below the port's node, unless it is one of the kernel's own below.
type Driver struct {
	// Names are as 'ethtool -i' has them, or on the BSDs as a port's name begins.
	Names string
	// Hypervisor is set where the port is a virtual machine's, so that its speed binds nothing.
	Hypervisor bool

	// Full sums to the frames that a ring or the card's buffer had no room for, each once.
	// A counter of fewer than 64 bits has their number after a slash.
	Full []string
	// FullArrive is set where those are also among the port's received packets.
	FullArrive bool
	// Blind says why Full may miss such frames, or is "".
	Blind string

	// Queue matches the packets that a receive queue took. Its group is the queue's number.
	Queue string
	// PausesIn and PausesOut count the pause frames that it received and sent.
	PausesIn, PausesOut string
	// ZeroCopyOut counts the frames of AF_XDP that the port's sent packets leave out.
	ZeroCopyOut string
	// Refresh is how old those counters, and the port's packets, may be.
	Refresh time.Duration

	// AdaptsAt is the interval between interrupts that stands for "adaptive", or 0.
	AdaptsAt int
}

// The counters that the kernel keeps for every port.
const (
	Dropped = "link.dropped" // on Linux also those for which the stack had no use
	Missed  = "link.missed"
	Fifo    = "link.fifo"
)

// tables has the drivers of each system, named as in GOOS.
var tables = map[string][]Driver{"linux": linux, "freebsd": freeBSD, "openbsd": openBSD}

// Of returns all that Twice knows on a system.
func Of(system string) []Driver { return tables[system] }

// Named returns a driver. One that Twice doesn't know is taken to follow its kernel's custom.
func Named(system, name string) Driver {
	for _, d := range tables[system] {
		if slices.Contains(strings.Fields(d.Names), name) {
			return d
		}
	}
	unknown := Driver{Full: []string{Dropped}, Blind: "Twice does not know where it counts them"}
	if system == "linux" {
		unknown.Full = []string{Missed, Fifo}
	}
	return unknown
}

// Known reports whether it is in a table.
func (d Driver) Known() bool { return d.Names != "" }

// The names that Linux's drivers give their interrupts, as extended regular expressions in lower case.
const (
	// QueueInterrupt matches eth0-txrx-3, eth0-rx3, mlx5_comp3@pci:..., mlx4-3@..., virtio2-input.3 and eth0-3.
	QueueInterrupt = `(rx|tx|comp|put|-fp|-q)[-.]?[0-9]+(@.*)?$|^[^-]+-[0-9]+(@.*)?$`
	// SendInterrupt matches those among them that only finish sending.
	SendInterrupt = `(-tx|output)[-.]?[0-9]+$`
	// OtherInterrupt matches those that look like a queue's, and are not.
	OtherInterrupt = `:fdir-|:ctrl-|mailbox|-xdp-`
)
