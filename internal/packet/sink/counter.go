package sink

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/sched"
	"twice/internal/packet/frame"
)

const (
	// shortSnap is enough of any frame to reach its marker.
	shortSnap = 160
	// wholeEvery is how many long frames come for each that is copied whole, to be inspected.
	wholeEvery = 16
	// A counter polls, as waking it for each would cost the core that delivers.
	busyInterval = 2 * time.Millisecond
	idleInterval = 5 * time.Millisecond
)

// feed brings frames from the kernel to a table that this process keeps.
type feed interface {
	// drain counts the frames that wait, and returns how full their buffer was, from 0 to 1.
	drain(*table) (full float64, err error)
	// drops returns how many frames it has had no room for.
	drops() (uint64, error)
	close() error
}

// counter is the backend for a feed.
type counter struct {
	feed    feed
	stop    atomic.Bool
	stopped sync.WaitGroup

	sync.Mutex
	table *table
}

func newCounter(c Config) *counter {
	t := newTable(c, 1)
	t.words = make([]uint64, t.size())
	for _, stream := range c.Noted {
		e := c.Expected[stream]
		t.notes[stream] = &frame.Notes{IP: e.IP(), Bytes: make([]byte, frame.NotesLen(e.Stream))}
	}
	return &counter{table: t}
}

// poll has a thread drain the feed from now on.
func (s *counter) poll(f feed) (backend, error) {
	s.feed = f
	if err := sched.Go(&s.stopped, s.table.config.CPUs, s.run); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *counter) run() {
	for !s.stop.Load() {
		s.Lock()
		full, _ := s.feed.drain(s.table) // the next read meets the error again
		s.Unlock()
		if full == 0 {
			clock.Nap(idleInterval)
		} else if full < 0.25 {
			clock.Nap(busyInterval)
		}
	}
}

func (s *counter) read(ids []uint16, take bool) (Counts, error) {
	s.Lock()
	defer s.Unlock()
	if _, err := s.feed.drain(s.table); err != nil {
		return Counts{}, err
	}
	counts, err := s.table.read(ids, take)
	if err == nil {
		counts.Drops, err = s.feed.drops()
	}
	return counts, err
}

func (s *counter) call(c frame.RollCall) (frame.Roll, error) {
	s.Lock()
	defer s.Unlock()
	if _, err := s.feed.drain(s.table); err != nil {
		return frame.Roll{}, err
	}
	return s.table.call(c)
}

func (s *counter) noted() map[int]*frame.Notes { return s.table.notes }

func (s *counter) close() error {
	s.stop.Store(true)
	s.stopped.Wait()
	return s.feed.close()
}
