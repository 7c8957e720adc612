package generator

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"twice/internal/clock"
	"twice/internal/frame"
)

// queue is one thread's way into the port. At most batch frames are put
// between two flushes. Bytes include the FCS.
type queue interface {
	batch() int
	put(w *frame.Writer, n int) (bytes uint64)
	putProbe(w *frame.Writer, seq uint32) (bytes uint64)
	// flush hands the frames to the port, and waits for room for the next batch.
	flush() error
	// drain waits until the frames have left the port.
	drain() error
	close() error
}

// timer is a thread's time.
type timer interface {
	now() clock.Time
	// wait returns at t, or earlier if the generator is stopped.
	wait(t clock.Time)
	stopped() bool
}

// worker sends one thread's part of every stream.
type worker struct {
	queue       queue
	part, parts int
	lanes       []lane
	// frames and bytes are the totals since Open, for other threads to read.
	frames, bytes atomic.Uint64
}

// lane is a worker's part of one stream.
type lane struct {
	writer *frame.Writer
	// fraction is the part of a frame that earlier slices left over, so that
	// short slices at a low rate still keep the mean.
	fraction float64

	// In the current slice:
	left  uint64
	paced bool
	pacer pacer
}

func newWorker(c Config, q queue, part, parts int) *worker {
	w := &worker{queue: q, part: part, parts: parts}
	for _, s := range c.Streams {
		// With nearly a whole frame in hand, even the lowest rate sends one.
		w.lanes = append(w.lanes, lane{writer: frame.NewWriter(s, c.Trial, part, parts), fraction: 0.999})
	}
	return w
}

// arm prepares the lanes for a slice, and returns how many frames each may put in a batch.
func (w *worker) arm(s *Slice) uint64 {
	var sending, paced int
	for _, rate := range s.Rates {
		if rate != 0 {
			sending++
		}
		if rate > 0 {
			paced++
		}
	}
	for i, rate := range s.Rates {
		l := &w.lanes[i]
		l.writer.SetSlice(s.ID)
		l.paced, rate = rate > 0, rate/float64(w.parts)
		switch {
		case rate == 0:
			l.left = 0
		case s.Count > 0:
			l.left = frame.Share(s.Count, w.part, w.parts)
		case l.paced:
			whole, fraction := math.Modf(rate*s.Duration.Seconds() + l.fraction)
			l.left, l.fraction = uint64(whole), fraction
		default:
			l.left = math.MaxUint64
		}
		if l.paced {
			l.pacer = newPacer(rate, l.left, s.Count > 0, max(maxBurst/paced, maxBurst/4))
		}
	}
	return uint64(max(1, w.queue.batch()/max(1, sending)))
}

// send sends a slice from now on. out comes with room for its counts and probes.
func (w *worker) send(s *Slice, t timer, out *Sent) error {
	share := w.arm(s)
	probed := slices.IndexFunc(s.Rates, func(rate float64) bool { return rate != 0 })
	out.Start = t.now()
	end := out.Start.Add(s.Duration)
	for round, now := 0, out.Start; !t.stopped(); round, now = round+1, t.now() {
		elapsed, room := min(now, end).Sub(out.Start), uint64(w.queue.batch())
		wake, open := s.Duration, false
		var frames, bytes uint64
		probe := false
		// The streams take turns to go first, as a full ring favours the first.
		for turn := range w.lanes {
			i := (round + turn) % len(w.lanes)
			l := &w.lanes[i]
			if l.left == 0 {
				continue
			}
			n := min(l.left, share, room-frames)
			if l.paced {
				n = min(n, l.pacer.due(elapsed))
			} else if now >= end && round > 0 {
				n = 0
			}
			if n > 0 {
				var put uint64
				if unsent := uint64(cap(out.Probes) - len(out.Probes)); i != probed || unsent == 0 {
					put = w.queue.put(l.writer, int(n))
				} else if l.left <= unsent || probeDue(s, len(out.Probes), elapsed, out.Frames[i], l.left) {
					n, probe = 1, true
					put = w.queue.putProbe(l.writer, s.Seq+uint32(len(out.Probes)))
				} else {
					n = min(n, l.left-unsent)
					put = w.queue.put(l.writer, int(n))
				}
				l.left -= n
				l.pacer.sent(n)
				out.Frames[i], out.Bytes[i] = out.Frames[i]+n, out.Bytes[i]+put
				frames, bytes = frames+n, bytes+put
			}
			open = open || l.left > 0
			if l.paced {
				wake = min(wake, l.pacer.next())
			}
			if probe {
				break
			}
		}
		if frames > 0 {
			if probe {
				out.Probes = append(out.Probes, t.now())
			}
			if err := w.queue.flush(); err != nil {
				return err
			}
			w.frames.Add(frames)
			w.bytes.Add(bytes)
			continue
		}
		if now >= end || s.Count > 0 && !open {
			break
		}
		t.wait(out.Start.Add(wake))
	}
	err := w.queue.drain()
	out.End = t.now()
	for i := range w.lanes {
		if l := &w.lanes[i]; l.paced {
			if !t.stopped() {
				l.pacer.finish()
			}
			out.Stalls, out.Stalled = max(out.Stalls, l.pacer.stalls), max(out.Stalled, l.pacer.stalled)
		}
	}
	return err
}

// probeDue reports whether the slice has come as far as probe number n, in
// frames if it has a count and else in time.
func probeDue(s *Slice, n int, elapsed time.Duration, sent, left uint64) bool {
	progress := float64(elapsed) / float64(s.Duration)
	if s.Count > 0 {
		progress = float64(sent) / float64(sent+left)
	}
	return progress*float64(s.Probes) >= float64(n)
}
