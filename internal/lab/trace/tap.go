//go:build linux || freebsd

package trace

import (
	"fmt"

	"golang.org/x/sys/unix"

	"twice/internal/packet/port"
)

// snapLen is how much of a probe a tap keeps, which is enough for its headers.
const snapLen = 128

// dataOffsets are those of UDP's and TCP's data in an IPv4 and an IPv6 packet. A
// filter must try the lowest first, as a load past the end refuses the packet.
var dataOffsets = []uint32{28, 40, 48, 60}

// send writes the frame with the port's address as its source.
func (probe Probe) send(from *port.Port, write func([]byte) error) error {
	copy(probe.Frame[len(from.MAC):], from.MAC[:])
	// A port that has no room drops the probe, as it would any frame.
	if err := write(probe.Frame); err != nil && err != unix.ENOBUFS {
		return fmt.Errorf("sending a probe on %s: %w", from.Name, err)
	}
	return nil
}
