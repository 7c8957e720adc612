package generator

import (
	"time"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/netmap"
)

// netmapQueue writes frames straight into a card's ring.
type netmapQueue struct {
	sender  *netmap.Sender
	lengths []uint16
	failed  error // since the last flush
	reuse
}

func newNetmapQueue(s *netmap.Sender) *netmapQueue {
	return &netmapQueue{sender: s, lengths: make([]uint16, s.Slots())}
}

func (q *netmapQueue) batch() int { return len(q.lengths) - 1 }

func (q *netmapQueue) put(w *frame.Writer, n int) (bytes uint64) {
	q.sender.Lock()
	defer q.sender.Unlock()
	q.turnTo(w)
	for n > 0 && q.awaitRoom() {
		buffers, frames, wiped := q.sender.Next(min(n, q.sender.Room()))
		if wiped {
			q.alike = 0
		}
		if q.alike >= len(q.lengths) {
			w.Refill(buffers, q.sender.Stride(), frames)
			bytes += uint64(frames) * uint64(q.lengths[0]+ether.FCS)
		} else {
			w.Fill(buffers, q.sender.Stride(), q.lengths[:frames])
			bytes += q.label(frames)
			q.alike += frames
		}
		q.sender.Put(frames)
		n -= frames
	}
	return bytes
}

func (q *netmapQueue) putProbe(w *frame.Writer, seq uint32) (bytes uint64) {
	q.sender.Lock()
	defer q.sender.Unlock()
	if q.awaitRoom() {
		buffer, _, _ := q.sender.Next(1)
		q.lengths[0], q.alike = uint16(w.Probe((*frame.Head)(buffer), seq)), 0
		bytes = q.label(1)
		q.sender.Put(1)
	}
	return bytes
}

func (q *netmapQueue) label(frames int) (bytes uint64) {
	q.sender.Label(q.lengths[:frames])
	for _, length := range q.lengths[:frames] {
		bytes += uint64(length + ether.FCS)
	}
	return bytes
}

func (q *netmapQueue) awaitRoom() bool {
	for wait := (patience{}); q.failed == nil && q.sender.Room() == 0; {
		if q.failed = q.sender.Await(); q.sender.Room() == 0 && wait.over(false, stuck) {
			q.failed = errStuck
		}
	}
	return q.failed == nil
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

func (q *netmapQueue) unfinished() (int, error) {
	q.sender.Lock()
	defer q.sender.Unlock()
	return q.batch() - q.sender.Room(), nil
}

func (q *netmapQueue) dropped() uint64 { return 0 }

func (q *netmapQueue) drain() error {
	q.sender.Lock()
	defer q.sender.Unlock()
	var wait patience
	for before := -1; ; {
		room := q.sender.Room()
		// Some drivers free the last few frames only when more follow.
		if room == q.batch() || wait.over(room != before, 2*time.Millisecond) {
			return nil
		}
		if err := q.sender.Push(); err != nil {
			return err
		}
		before = room
	}
}

func (q *netmapQueue) close() error { return nil }
