package generator

import (
	"time"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/netmap"
)

// netmapQueue writes frames straight into a card's ring.
type netmapQueue struct {
	sender *netmap.Sender
	failed error // since the last flush
}

// batch leaves the card half a ring to work on.
func (q *netmapQueue) batch() int { return max(1, q.sender.Slots()/2) }

func (q *netmapQueue) put(w *frame.Writer, n int) uint64 { return q.write(n, w.Next) }

func (q *netmapQueue) putProbe(w *frame.Writer, seq uint32) uint64 {
	return q.write(1, func(h *frame.Head) int { return w.Probe(h, seq) })
}

func (q *netmapQueue) write(n int, fill func(*frame.Head) int) uint64 {
	q.sender.Lock()
	defer q.sender.Unlock()
	for wait := (patience{}); q.failed == nil && q.sender.Room() < n; {
		if q.failed = q.sender.Push(); wait.over(false, stuck) {
			q.failed = errStuck
		}
	}
	if q.failed != nil {
		return 0
	}
	return uint64(q.sender.Put(n, fill) + n*ether.FCS)
}

func (q *netmapQueue) flush() error {
	if err := q.failed; err != nil {
		q.failed = nil
		return err
	}
	q.sender.Lock()
	defer q.sender.Unlock()
	return q.sender.Push()
}

func (q *netmapQueue) dropped() uint64 { return 0 }

func (q *netmapQueue) drain() error {
	q.sender.Lock()
	defer q.sender.Unlock()
	var wait patience
	for before := -1; ; {
		room := q.sender.Room()
		// Some drivers free the last few frames only when more follow.
		if room == q.sender.Slots() || wait.over(room != before, 2*time.Millisecond) {
			return nil
		}
		if err := q.sender.Push(); err != nil {
			return err
		}
		before = room
	}
}

func (q *netmapQueue) close() error { return nil }
