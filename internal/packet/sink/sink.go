package sink

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

// backend counts frames into a table.
type backend interface {
	read(ids []uint16, take bool) (Counts, error)
	call(frame.RollCall) (frame.Roll, error)
	noted() map[int]*frame.Notes
	close() error
}

// Sink counts at one port. Its methods may be called from any goroutine.
type Sink struct {
	mode, fallback string
	consumes       bool

	mu         sync.Mutex
	backend    backend // nil once closed
	responders []*responder
	notes      map[int]*frame.Notes
}

// Open starts to count at a port of the calling thread's network namespace.
func Open(c Config) (*Sink, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	p, err := port.Open(c.Port)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	c.Expected = slices.Clone(c.Expected)
	for i, e := range c.Expected {
		c.Expected[i].MACs = append(slices.Clip(e.MACs), p.MAC)
	}
	s := &Sink{}
	if err := s.chooseBackend(p, c); err != nil {
		return nil, err
	}
	s.notes = s.backend.noted()
	if err := s.respond(p, c); err != nil {
		return nil, errors.Join(fmt.Errorf("answering on %s: %w", p.Name, err), s.Close())
	}
	return s, nil
}

// Consumes reports whether the host's own stack never sees a marked frame.
func (s *Sink) Consumes() bool { return s.consumes }

// Mode is one of Backends.
func (s *Sink) Mode() string { return s.mode }

// Fallback says why the mode is not the best, or is empty.
func (s *Sink) Fallback() string { return s.fallback }

// Peek returns the counts of the given slices. They include every frame that
// the kernel has delivered.
func (s *Sink) Peek(ids []uint16) (Counts, error) { return s.read(ids, false) }

// Take is Peek, and then starts those slices and the probes from zero.
func (s *Sink) Take(ids []uint16) (Counts, error) { return s.read(ids, true) }

func (s *Sink) read(ids []uint16, take bool) (Counts, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backend == nil {
		return Counts{}, os.ErrClosed
	}
	return s.backend.read(ids, take)
}

// Call says which flows have arrived.
func (s *Sink) Call(c frame.RollCall) (frame.Roll, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backend == nil {
		return frame.Roll{}, os.ErrClosed
	}
	return s.backend.call(c)
}

// Notes returns them by stream. They last until Close.
func (s *Sink) Notes() map[int]*frame.Notes { return s.notes }

// Close stops counting and answering.
func (s *Sink) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backend == nil {
		return nil
	}
	// Side by side, as each waits for an RCU grace period.
	var group errgroup.Group
	group.Go(s.backend.close)
	for _, r := range s.responders {
		group.Go(r.close)
	}
	s.backend = nil
	return group.Wait()
}
