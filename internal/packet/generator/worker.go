package generator

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"twice/internal/base/clock"
	"twice/internal/packet/frame"
)

// queue is one thread's way into the port. At most batch frames are put
// between two flushes. Bytes include the FCS.
type queue interface {
	batch() int
	put(w *frame.Writer, n int) (bytes uint64)
	// flush hands the frames to the port, and waits for room for the next batch.
	flush() error
	// dropped counts the sends since Open that a virtual port had no room for.
	dropped() uint64
	// unfinished returns the frames that the port has not yet reported as sent.
	unfinished() (int, error)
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
	eases       bool
	probes      probing
	// frames and bytes are the totals since Open, for other threads to read.
	frames, bytes atomic.Uint64
}

// lane is a worker's part of one stream.
type lane struct {
	writer *frame.Writer
	// fraction is the part of a frame that earlier slices left over, so that
	// short slices at a low rate still keep the mean.
	fraction float64
	weight   float64
	used     uint64 // frames since Send began

	// In the current slice:
	left          uint64
	allowed       uint64  // frames before the slice is spent
	share, credit float64 // its weight against the mean, and the frames that this owes it
	paced         bool
	pacer         pacer
}

func newWorker(c Config, q queue, part, parts int) *worker {
	w := &worker{queue: q, part: part, parts: parts, eases: c.Ease}
	for i, s := range c.Streams {
		// With nearly a whole frame in hand, even the lowest rate sends one.
		l := lane{writer: frame.NewWriter(s, c.Trial, part, parts), fraction: 0.999, weight: 1}
		if c.Weights != nil {
			l.weight = c.Weights[i]
		}
		if s.Reply {
			l.writer.Answer(c.Notes[int(s.ReplyTo)])
		}
		w.lanes = append(w.lanes, l)
	}
	return w
}

func (w *worker) spent() bool {
	for i := range w.lanes {
		if w.lanes[i].allowed == 0 {
			return true
		}
	}
	return false
}

// arm prepares the lanes for a slice, and counts those that are paced and not.
func (w *worker) arm(s *Slice) (paced, unpaced int) {
	weights := 0.0
	for i, rate := range s.Rates {
		if rate > 0 {
			paced++
		} else if rate == Max {
			unpaced, weights = unpaced+1, weights+w.lanes[i].weight
		}
	}
	for i, rate := range s.Rates {
		l := &w.lanes[i]
		l.writer.SetStep(s.Step)
		l.writer.SetSlice(s.ID)
		l.share = l.weight * float64(unpaced) / weights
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
		if s.Flows.Count > 0 && rate != 0 {
			l.left = min(l.left, l.writer.Cover(s.Flows))
		} else {
			l.writer.CoverAll()
		}
		l.allowed = math.MaxUint64
		if s.Allowed != nil && s.Allowed[i] > 0 && rate != 0 {
			all := max(1, frame.Share(s.Allowed[i], w.part, w.parts))
			l.allowed = all - min(all, l.used)
		}
		if l.paced {
			burst := max(maxBurst/paced, maxBurst/4)
			if s.Step != frame.Load { // limits on new connections mostly allow only short bursts
				burst = maxBurst / 4
			}
			l.pacer = newPacer(rate, l.left, s.Count > 0, burst)
		}
	}
	return paced, unpaced
}

const (
	// longestBatch bounds the time of a batch. A frame costs from nanoseconds on
	// a card to tens of microseconds where the device runs inside the system call.
	longestBatch = 500 * time.Microsecond
	// A long slice of one stream may have fewer and longer ones, which are cheaper where ringing the port is dear.
	fewestBatches, longestAlone = 100, 4 * time.Millisecond
	// shortBatch bounds the frames of streams with no rate, where another
	// stream's frame or a probe may fall due meanwhile.
	shortBatch = 32
	// grace is how long after its end a slice may send what it owes.
	grace = 50 * time.Microsecond
	// firstCost is what a slice's first frames are assumed to cost.
	firstCost = 20 * time.Microsecond
)

// batch is what one round over the lanes put in the queue.
type batch struct {
	frames, bytes uint64
	paced         uint64 // of those frames
	probe         bool   // it is one, by itself
	open          bool   // some lane has frames left
	wake          time.Duration
}

// send sends a slice from now on, into an emptySent.
func (w *worker) send(s *Slice, t timer, out *Sent) error {
	paced, unpaced := w.arm(s)
	alone := paced == 0 && unpaced == 1 && s.Probes == 0
	eased := w.eases && paced == 0 && s.Probes == 0
	longest := longestBatch
	if alone { // nothing else can fall due, so only a stop is kept waiting
		longest = min(max(longestBatch, s.Duration/fewestBatches), longestAlone)
	}
	ease := newEase(w.queue.dropped())
	w.probes.begin(s)
	out.Start = t.now()
	origin := out.Start
	if s.Start != 0 && s.Count == 0 {
		origin = min(origin, s.Start)
	}
	var b batch
	cost := firstCost // of a frame, lately
	for round, now := 0, out.Start; !t.stopped() && !w.spent(); round++ {
		elapsed := now.Sub(origin)
		over := elapsed >= s.Duration
		// Batches shrink towards the end, so that the last one ends with the slice.
		room := uint64(min(max(1, int(min(max(grace, (s.Duration-elapsed)/2), longest)/cost)), w.queue.batch()))
		// Streams with no rate share what the paced ones leave.
		var share uint64
		switch short := min(shortBatch, (room+1)/2); {
		case over && round > 0 || unpaced == 0 || b.paced >= short:
		case alone && eased:
			share = min(room, easeBatch)
		case alone:
			share = room
		default:
			share = max(1, (short-b.paced)/uint64(unpaced))
		}
		if b = w.fill(s, out, round, min(elapsed, s.Duration), room, share); b.frames == 0 {
			if over || s.Count > 0 && !b.open {
				break
			}
			t.wait(origin.Add(b.wake))
			now = t.now()
			continue
		}
		if err := w.flush(b, t, out); err != nil {
			return err
		}
		w.probes.gave(b, now)
		w.frames.Add(b.frames)
		w.bytes.Add(b.bytes)
		before := now
		now = t.now()
		if !b.probe { // which costs more than other frames
			cost = max(1, now.Sub(before)/time.Duration(b.frames))
		}
		if over && now.Sub(origin) >= s.Duration+grace {
			break
		}
		if rest := ease.after(b.frames, w.queue.dropped(), cost); eased && rest > 0 {
			t.wait(min(now.Add(rest), origin.Add(s.Duration)))
			now = t.now()
		}
	}
	err := w.queue.drain()
	out.End, out.Spent = t.now(), w.spent()
	for i := range w.lanes {
		if l := &w.lanes[i]; l.paced {
			if !t.stopped() && !out.Spent {
				l.pacer.finish()
			}
			out.Stalls, out.Stalled = max(out.Stalls, l.pacer.stalls), max(out.Stalled, l.pacer.stalled)
		}
	}
	return cmp.Or(err, w.probes.finish(out))
}

func (w *worker) flush(b batch, t timer, out *Sent) error {
	if b.probe {
		return w.probes.send(w.queue, t, out)
	}
	return w.queue.flush()
}

// fill puts up to room frames in the queue: what is due of the paced lanes, and
// share of each other. They take turns to go first, as a full ring favours the first.
func (w *worker) fill(s *Slice, out *Sent, round int, elapsed time.Duration, room, share uint64) batch {
	b := batch{wake: s.Duration}
	probed := slices.IndexFunc(s.Rates, func(rate float64) bool { return rate != 0 })
	for turn := 0; turn < len(w.lanes) && !b.probe; turn++ {
		i := (round + turn) % len(w.lanes)
		l := &w.lanes[i]
		if l.left == 0 {
			continue
		}
		b.open = true
		var n uint64
		if l.paced {
			n = l.pacer.due(elapsed)
			b.wake = min(b.wake, l.pacer.next())
		} else {
			l.credit = min(l.credit, shortBatch) + float64(share)*l.share
			n, b.wake = uint64(l.credit), 0
		}
		if n = min(n, l.left, l.allowed, room-b.frames); n == 0 {
			continue
		}
		var unsent, bytes uint64
		if i == probed {
			unsent = uint64(cap(out.Probes) - len(out.Probes))
		}
		due := unsent > 0 && (l.left <= unsent || probeDue(s, len(out.Probes), elapsed, out.Frames[i], l.left))
		if due && b.frames > 0 { // it would wait behind those
			continue
		}
		if b.probe = due; b.probe {
			n, bytes = 1, w.probes.prober.putProbe(l.writer, s.Seq+uint32(len(out.Probes)))
		} else if s.Skip > 0 {
			n, bytes = 1, w.queue.put(l.writer, 1)
			l.writer.Skip(rand.Uint64N(s.Skip + 1))
		} else {
			n = min(n, l.left-unsent)
			bytes = w.queue.put(l.writer, int(n))
		}
		l.left, l.allowed, l.used = l.left-n, l.allowed-n, l.used+n
		if l.paced {
			l.pacer.sent(n)
			b.paced += n
		} else {
			l.credit -= float64(n)
		}
		out.Frames[i], out.Bytes[i] = out.Frames[i]+n, out.Bytes[i]+bytes
		b.frames, b.bytes = b.frames+n, b.bytes+bytes
	}
	return b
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
