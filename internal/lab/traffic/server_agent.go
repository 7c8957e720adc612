package traffic

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab/host/rpc"
	"twice/internal/lab/traffic/dpdk"
	"twice/internal/lab/traffic/tally"
	"twice/internal/lab/traffic/trex"
	"twice/internal/packet/frame"
)

// The agent talks to TRex and Pktgen, so that their control ports need not be
// open to the controller, and so that a controller's death stops the traffic.
var (
	openServer  = rpc.Method[serverAddress, string]("server/open") // returns the MAC address
	sendServer  = rpc.Method[serverOrder, tally.Run]("server/send")
	countServer = rpc.Method[struct{}, tally.Port]("server/count")
)

type serverAddress struct {
	Generator, Control string
	Port               int
}

type serverOrder struct {
	What  sending
	Order tally.Order
}

// serverPort is a port of TRex or Pktgen. Each call has a deadline.
type serverPort interface {
	Link() (mac string, up bool, err error)
	Count() (tally.Port, error)
	Prepare(s frame.Stream, g frame.Grid, trial uint32, o tally.Order) error
	Start(tally.Order) error
	Sending() (bool, error)
	// Stall returns the stall that so long a wait for an answer shows, or 0.
	Stall(silence time.Duration) time.Duration
	Stop() error
	Settle(context.Context) error
	Close() error
}

// serverService holds one port for a trial. Source and sink may share it.
type serverService struct {
	mu   sync.Mutex
	port serverPort
}

func (s *serverService) open(a serverAddress) (serverPort, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	var port serverPort
	switch {
	case s.port != nil:
		return s.port, nil
	case a.Generator == experiment.TRex:
		port, err = trex.Open(cmp.Or(a.Control, trex.Control), a.Port)
	case a.Generator == experiment.DPDKPktgen:
		port, err = dpdk.Open(cmp.Or(a.Control, dpdk.Control), a.Port)
	default:
		err = errNotOpen
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.Generator, err)
	}
	s.port = port
	return port, nil
}

func (s *serverService) register(mux *rpc.Mux) {
	openServer.Handle(mux, func(ctx context.Context, a serverAddress) (string, error) {
		port, err := s.open(a)
		if err != nil {
			return "", err
		}
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
			if mac, up, err := port.Link(); up || err != nil {
				return mac, err
			}
			if err := clock.Sleep(ctx, tally.Period); err != nil {
				return "", err
			}
		}
		return "", fmt.Errorf("%s: the link of port %d stayed down for a minute; check the cable", a.Generator, a.Port)
	})
	sendServer.Handle(mux, func(ctx context.Context, o serverOrder) (tally.Run, error) {
		port, err := s.open(serverAddress{})
		if err != nil {
			return tally.Run{}, err
		}
		return drive(ctx, port, o.What, o.Order)
	})
	countServer.Handle(mux, func(context.Context, struct{}) (tally.Port, error) {
		port, err := s.open(serverAddress{})
		if err != nil {
			return tally.Port{}, err
		}
		return port.Count()
	})
}

func (s *serverService) reset() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.port != nil {
		err, s.port = s.port.Close(), nil
	}
	return err
}

// drive sends an order, and watches the counters to learn when it really ran.
func drive(ctx context.Context, port serverPort, what sending, o tally.Order) (r tally.Run, err error) {
	const look, overtime = 2 * time.Millisecond, 250 * time.Millisecond
	if err := port.Prepare(what.Stream, what.Grid, what.Trial, o); err != nil {
		return r, err
	}
	before, err := port.Count()
	if err = cmp.Or(err, clock.SleepUntil(ctx, o.Start)); err != nil {
		return r, err
	}
	count := func() (tally.Point, error) {
		c, err := port.Count()
		if err == nil && c.Sent+c.Unsent < before.Sent+before.Unsent {
			err = errors.New("its counters fell; something cleared them")
		}
		return tally.Point{At: c.At, Frames: c.Sent + c.Unsent - before.Sent - before.Unsent}, err
	}
	err = port.Start(o)
	r.Start = clock.Now()
	// One that is behind would go on, so it is stopped, and seen to have sent too few.
	deadline := r.Start.Add(o.Duration + overtime)
	var silence time.Duration
	for busy := true; busy && err == nil && clock.Now() < deadline; {
		var p tally.Point
		asked := clock.Now()
		if p, err = count(); err == nil {
			if n := len(r.Line); p.At > r.Start && (n == 0 || p.At.Sub(r.Line[n-1].At) >= tally.Period) {
				r.Line = append(r.Line, p)
			}
			if err = clock.Sleep(ctx, look); err == nil {
				busy, err = port.Sending()
			}
		}
		silence = max(silence, clock.Now().Sub(asked)-look)
	}
	if o.Rate > 0 && silence > 2*tally.Blur {
		r.Stalled = port.Stall(silence)
	}
	err = cmp.Or(err, port.Stop())
	r.End = clock.Now()
	if err == nil {
		err = port.Settle(ctx)
	}
	if err != nil {
		return r, err
	}
	last, err := count()
	r.Frames = last.Frames
	return r.Narrow(), err
}
