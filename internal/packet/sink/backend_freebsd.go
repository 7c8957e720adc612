package sink

import (
	"errors"
	"fmt"
	"slices"

	"twice/internal/base/clock"
	"twice/internal/packet/frame"
	"twice/internal/packet/netmap"
	"twice/internal/packet/port"
)

// Backends are those that this system has, the best first.
var Backends = []string{"netmap", "bpf"}

func (s *Sink) chooseBackend(p *port.Port, c Config) error {
	opened, fallback, err := netmap.Try(p, c.Backend, func() (err error) {
		s.backend, err = openNetmap(p, c)
		return err
	})
	if err != nil {
		return err
	}
	if opened {
		s.mode = "netmap"
		return nil
	}
	s.mode, s.fallback = "bpf", fallback
	s.backend, err = openTap(p, c)
	return err
}

// netmapFeed is handed each frame by the port's own thread.
type netmapFeed struct {
	*counter
	port *netmap.Port
}

func openNetmap(p *port.Port, c Config) (backend, error) {
	if p.StripsTags && slices.ContainsFunc(c.Expected, func(e frame.Expected) bool { return e.Tag > 0 }) {
		return nil, fmt.Errorf("the card would hide the frames' tags from it; stop that with 'ifconfig %s -vlanhwtag'", p.Name)
	}
	shared, err := netmap.Open(p, c.CPUs)
	if err != nil {
		return nil, err
	}
	s := newCounter(c)
	f := netmapFeed{s, shared}
	s.feed = f
	shared.Receive(f)
	return s, nil
}

// Take spares the host another generator's flood, which is UDP without a marker.
func (f netmapFeed) Take(b []byte, at clock.Time) bool {
	return f.table.count(frame.Caught{Bytes: b, Length: len(b)}, 0, at) || frame.PlainUDP(b)
}

func (f netmapFeed) drain(*table) (float64, error) { return 0, f.port.Err() }

// drops knows of none. The card counts what its ring had no room for.
func (f netmapFeed) drops() (uint64, error) { return 0, nil }

func (f netmapFeed) close() error {
	f.port.Receive(nil)
	return errors.Join(f.port.Err(), f.port.Close())
}
