package traffic

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"twice/internal/lab/host/agent"
	"twice/internal/lab/host/rpc"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
)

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
