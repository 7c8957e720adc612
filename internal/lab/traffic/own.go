package traffic

import (
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/host/agent"
	"twice/internal/lab/host/rpc"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
)

// The agent's methods.
var (
	OpenSourceMethod = rpc.Method[generator.Config, Mode]("source/open")
	SendMethod       = rpc.Method[[]generator.Slice, []generator.Sent]("source/send")
	OpenSinkMethod   = rpc.Method[sink.Config, Mode]("sink/open")
	ReadMethod       = rpc.Method[Reading, sink.Counts]("sink/read")
	CallMethod       = rpc.Method[frame.RollCall, frame.Roll]("sink/call")
)

// Reading asks a sink for the counts of slices.
type Reading struct {
	IDs  []uint16
	Take bool
}

type ownSource struct {
	agent host.Served
	mode  Mode
}

func (s ownSource) Mode() Mode { return s.mode }

func (s ownSource) Send(ctx context.Context, plan []generator.Slice) ([]generator.Sent, error) {
	plan = slices.Clone(plan)
	for i := range plan {
		if plan[i].Start != 0 {
			plan[i].Start = s.agent.ToHost(plan[i].Start)
		}
	}
	sent, err := SendMethod.Call(ctx, s.agent.Conn(), plan)
	for i := range sent {
		sent[i].Start, sent[i].End = s.agent.FromHost(sent[i].Start), s.agent.FromHost(sent[i].End)
		for p, at := range sent[i].Probes {
			if at != 0 {
				sent[i].Probes[p] = s.agent.FromHost(at)
			}
		}
	}
	return sent, err
}

type ownSink struct {
	agent   host.Served
	mode    Mode
	streams int
}

func (s ownSink) Mode() Mode { return s.mode }

func (s ownSink) Read(ctx context.Context, ids []uint16, take bool) (sink.Counts, error) {
	counts, err := ReadMethod.Call(ctx, s.agent.Conn(), Reading{ids, take})
	for _, row := range counts.Slices {
		for i := range row {
			if row[i].Last != 0 {
				row[i].Last = s.agent.FromHost(row[i].Last)
			}
		}
	}
	for i, p := range counts.Probes {
		counts.Probes[i].At = s.agent.FromHost(p.At)
	}
	return counts, err
}

// Call asks the sink of Twice's own on a host which flows have arrived.
func Call(ctx context.Context, n *lab.Node, c frame.RollCall) (frame.Roll, error) {
	a, err := agentOf(n)
	if err != nil {
		return frame.Roll{}, err
	}
	return CallMethod.Call(ctx, a.Conn(), c)
}

// Service is the agent's end: one generator and one sink for a trial.
func Service() agent.Service { return &service{} }

type service struct {
	server    serverService
	mu        sync.Mutex
	generator *generator.Generator
	sink      *sink.Sink
}

var errNotOpen = errors.New("the generator or sink is not open, or is open twice")

func (s *service) parts() (*generator.Generator, *sink.Sink) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.generator, s.sink
}

func (s *service) Register(mux *rpc.Mux) {
	resolve.Handle(mux, resolveHere)
	s.server.register(mux)
	OpenSourceMethod.Handle(mux, func(_ context.Context, c generator.Config) (_ Mode, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.generator != nil {
			return Mode{}, errNotOpen
		}
		if s.sink != nil {
			c.Notes = s.sink.Notes()
		}
		if s.generator, err = generator.Open(c); err != nil {
			return Mode{}, err
		}
		return Mode{Name: s.generator.Mode(), Fallback: s.generator.Fallback()}, nil
	})
	OpenSinkMethod.Handle(mux, func(_ context.Context, c sink.Config) (_ Mode, err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.sink != nil {
			return Mode{}, errNotOpen
		}
		if s.sink, err = sink.Open(c); err != nil {
			return Mode{}, err
		}
		return Mode{s.sink.Mode(), s.sink.Fallback(), s.sink.Consumes()}, nil
	})
	SendMethod.Handle(mux, func(ctx context.Context, plan []generator.Slice) ([]generator.Sent, error) {
		if g, _ := s.parts(); g != nil {
			return g.Send(ctx, plan)
		}
		return nil, errNotOpen
	})
	CallMethod.Handle(mux, func(_ context.Context, c frame.RollCall) (frame.Roll, error) {
		if _, k := s.parts(); k != nil {
			return k.Call(c)
		}
		return frame.Roll{}, errNotOpen
	})
	ReadMethod.Handle(mux, func(_ context.Context, r Reading) (sink.Counts, error) {
		switch _, k := s.parts(); {
		case k == nil:
			return sink.Counts{}, errNotOpen
		case r.Take:
			return k.Take(r.IDs)
		default:
			return k.Peek(r.IDs)
		}
	})
}

func (s *service) Reset() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var closing errgroup.Group // each waits for the kernel
	closing.Go(s.server.reset)
	if s.generator != nil {
		closing.Go(s.generator.Close)
	}
	if s.sink != nil {
		if len(s.sink.Notes()) > 0 { // which the generator reads
			closing.Wait() // its error comes again below
		}
		closing.Go(s.sink.Close)
	}
	s.generator, s.sink = nil, nil
	return closing.Wait()
}
