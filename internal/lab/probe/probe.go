// Package probe watches a Linux device from inside its agent: it samples stacks
// through perf events, and follows packets through raw tracepoints.
package probe

import (
	"context"
	"errors"
	"sync"

	"twice/internal/base/clock"
	"twice/internal/lab/host/rpc"
	"twice/internal/results"
	"twice/internal/results/profile"
)

// The calls. A trial makes one Open, any number of Start and Stop around its
// loads, and one Finish. Between Stop and Start no probe is in the kernel's way.
var (
	Open   = rpc.Method[Request, Opened]("probe.open")
	Start  = rpc.Method[Mode, struct{}]("probe.start")
	Stop   = rpc.Method[Window, struct{}]("probe.stop")
	Finish = rpc.Method[struct{}, Findings]("probe.finish")
)

// Mode is a kind of probing. The two never run together, or each would measure the other.
type Mode string

// The modes.
const (
	Sample Mode = "sample"
	Trace  Mode = "trace"
)

// Request says what to watch.
type Request struct {
	CPUs  []int // none is all
	Ports []string
	// Jailed is set where the ports are in another namespace than the agent.
	Jailed    bool
	Frequency int      // samples a second on each core
	Clock     string   // Cycles, CPUClock, or empty for the best that works
	Counters  []string // further events, from Events
}

// Opened says which modes work, and why the others don't.
type Opened struct {
	Sample, Trace bool
	Missing       []results.Missing
}

// Window is when a load ran, by the host's clock. Samples outside it are left out.
type Window struct{ From, To clock.Time }

// Findings is all that the probes saw. Stacks of processes that the agent can't
// see start with profile.Others.
type Findings struct {
	Event    string
	CPUs     int
	Period   float64 // nanoseconds
	Stacks   profile.Stacks
	Counters map[string]profile.Stacks
	Lines    []profile.Line

	Method  string // of tracing
	Reasons bool   // Drops were watched for
	Paths   profile.Stacks
	Times   []results.TimeBucket
	Drops   []results.Drop
	Notes   []string
	Missing []results.Missing // beside those of Opened
}

// Server holds the probes of one trial.
type Server struct {
	mu      sync.Mutex
	session *session
}

// Service returns the agent's side of the calls.
func Service() *Server { return new(Server) }

// Register serves the calls.
func (s *Server) Register(mux *rpc.Mux) {
	Open.Handle(mux, func(_ context.Context, req Request) (opened Opened, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if err := s.closeLocked(); err != nil {
			return opened, err
		}
		s.session, opened = openSession(req)
		return opened, nil
	})
	Start.Handle(mux, func(_ context.Context, mode Mode) (struct{}, error) {
		return struct{}{}, s.with(func() error { return s.session.start(mode) })
	})
	Stop.Handle(mux, func(_ context.Context, w Window) (struct{}, error) {
		return struct{}{}, s.with(func() error { return s.session.stop(w) })
	})
	Finish.Handle(mux, func(context.Context, struct{}) (found Findings, err error) {
		err = s.with(func() error {
			found, err = s.session.finish()
			return errors.Join(err, s.closeLocked())
		})
		return found, err
	})
}

func (s *Server) with(f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session == nil {
		return errors.New("no probes are open")
	}
	return f()
}

// Reset removes every probe.
func (s *Server) Reset() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closeLocked()
}

func (s *Server) closeLocked() error {
	open := s.session
	s.session = nil
	if open == nil {
		return nil
	}
	return open.close()
}
