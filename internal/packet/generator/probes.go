package generator

import (
	"slices"
	"time"

	"twice/internal/base/clock"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// Stamper is who said when a probe left.
type Stamper string

// Only a card stamps a frame after its wait in the card's ring.
const (
	ByGenerator Stamper = "the generator"
	ByKernel    Stamper = "the kernel"
	ByCard      Stamper = "the card"
)

// Departures says how well the times of a slice's probes exclude their wait in the port's own queue.
type Departures struct {
	By Stamper
	// Exact is set where they exclude all of it, as the card stamped them or the port has no queue.
	Exact bool
	// Spaced is set where each probe was held back until the link could have sent all before it.
	Spaced bool
	// Queued is how long a probe would have waited, on average, for the frames that the port had
	// not yet reported as sent. A port reports late, so that is the most.
	Queued time.Duration
}

// prober is a thread's way into the port for probes, one to a flush.
type prober interface {
	putProbe(w *frame.Writer, seq uint32) (bytes uint64)
	flush() error
}

// stamper is a prober that learns later when its probes left.
type stamper interface {
	// stamps passes on those that have come.
	stamps(to *probing) error
}

// probing is a thread's account of the probes of its present slice.
type probing struct {
	prober prober
	// ringless is set where the port is done with a frame once it has taken it.
	ringless bool
	// byteTime is what a byte takes of this thread's share of the link, in nanoseconds, or 0 if unknown.
	byteTime float64

	first            uint32
	free             clock.Time // when the link can have sent all that it was given
	ahead            int        // sums the frames that each probe found in the port
	kernel, card     []clock.Time
	byKernel, byCard int
}

func (p *probing) begin(s *Slice) {
	p.first, p.free, p.ahead, p.byKernel, p.byCard = s.Seq, 0, 0, 0, 0
	p.kernel, p.card = slices.Grow(p.kernel[:0], s.Probes), slices.Grow(p.card[:0], s.Probes)
}

// gave books a batch that the port was given at a time.
func (p *probing) gave(b batch, at clock.Time) {
	if p.byteTime > 0 {
		p.free = max(p.free, at).Add(time.Duration(float64(b.bytes+b.frames*ether.Gap) * p.byteTime))
	}
}

// stamp takes a time for a probe.
func (p *probing) stamp(seq uint32, by Stamper, at clock.Time) {
	switch i := seq - p.first; {
	case uint64(i) >= uint64(len(p.kernel)): // of an earlier slice
	case by == ByCard:
		p.card[i], p.byCard = at, p.byCard+1
	default:
		p.kernel[i], p.byKernel = at, p.byKernel+1
	}
}

// cardStamps reports whether the card stamps enough of them. Some take one at a time.
func (p *probing) cardStamps() bool { return p.byCard > 0 && 10*p.byCard >= len(p.card) }

// send sends the probe that was put, and notes the time.
func (p *probing) send(q queue, t timer, out *Sent) error {
	// A driver reports the last frame or two only when more follow.
	const stale = 2
	if !p.cardStamps() {
		t.wait(p.free)
	}
	ahead, err := q.unfinished()
	if err != nil {
		return err
	}
	p.ahead += max(0, ahead-stale)
	p.kernel, p.card = append(p.kernel, 0), append(p.card, 0)
	out.Probes = append(out.Probes, t.now())
	if err := p.prober.flush(); err != nil {
		return err
	}
	return p.collect()
}

func (p *probing) collect() error {
	if s, ok := p.prober.(stamper); ok {
		return s.stamps(p)
	}
	return nil
}

// finish gives a slice's probes the best times that came.
func (p *probing) finish(out *Sent) error {
	if len(out.Probes) == 0 {
		return nil
	}
	if err := p.collect(); err != nil {
		return err
	}
	d, better := Departures{By: ByGenerator, Exact: p.ringless, Spaced: p.byteTime > 0}, p.kernel
	switch {
	case p.cardStamps():
		d, better = Departures{By: ByCard, Exact: true}, p.card
	case 2*p.byKernel >= len(out.Probes):
		d.By = ByKernel
	}
	// Two clocks are compared for these, and a time outside the probe's own shows that one of them jumped.
	const slack = 5 * time.Microsecond
	for i, at := range better {
		if plausible := at >= out.Probes[i].Add(-slack) && at <= out.End.Add(slack); plausible {
			out.Probes[i] = at
		} else if d.By == ByCard {
			out.Probes[i] = 0
		}
	}
	var frames uint64
	for _, n := range out.Frames {
		frames += n
	}
	if !d.Exact {
		meanAhead := float64(p.ahead) / float64(len(out.Probes))
		d.Queued = time.Duration(meanAhead * float64(out.End.Sub(out.Start)) / float64(frames))
	}
	out.Departures = d
	return nil
}
