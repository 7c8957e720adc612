package generator

import (
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/stats"
	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
)

// card is a simulation behind whose thread a ring of frames waits for a wire.
type card struct {
	*simulation
	frameTime time.Duration // that the card really takes
	stamping  bool
	probed    bool
	leaves    []clock.Time // of the frames in the ring
	departed  []clock.Time // of the probes
	told      int
}

const cardRing = 1536

func (c *card) putProbe(w *frame.Writer, seq uint32) uint64 {
	c.probed = true
	return c.simulation.putProbe(w, seq)
}

func (c *card) flush() error {
	for ; c.pending > 0; c.pending-- {
		if n, _ := c.unfinished(); n >= cardRing {
			c.time = c.leaves[0]
		}
		c.time = c.time.Add(c.cost)
		starts := max(c.time, c.idleAt)
		c.idleAt = starts.Add(c.frameTime)
		if c.leaves = append(c.leaves, c.idleAt); c.probed {
			c.departed, c.probed = append(c.departed, starts), false
		}
	}
	return nil
}

func (c *card) unfinished() (int, error) {
	for len(c.leaves) > 0 && c.leaves[0] <= c.time {
		c.leaves = c.leaves[1:]
	}
	return len(c.leaves), nil
}

func (c *card) drain() error {
	c.wait(c.idleAt)
	return nil
}

func (c *card) stamps(to *probing) error {
	for ; c.stamping && c.told < len(c.departed) && c.departed[c.told] <= c.time; c.told++ {
		to.stamp(uint32(c.told), ByCard, c.departed[c.told])
	}
	return nil
}

func TestAProbeIsNotTimedWhileItWaitsInTheRing(t *testing.T) {
	const gigabit = 8.0 // nanoseconds a byte
	const atLineRate = 84 * 8 * time.Nanosecond
	for name, c := range map[string]struct {
		card
		byteTime float64
		waits    bool
	}{
		"at the link's speed":                {card{frameTime: atLineRate}, gigabit, false},
		"slower than its link, and stamping": {card{frameTime: 2 * atLineRate, stamping: true}, gigabit, false},
		"slower than its link":               {card{frameTime: 2 * atLineRate}, gigabit, true},
		"of an unknown speed":                {card{frameTime: atLineRate}, 0, true},
	} {
		c.simulation, _ = simulate(1, 20*time.Nanosecond)
		w := newWorker(Config{Streams: porttest.Kinds()[:1]}, &c.card, 0, 1)
		w.probes.prober, w.probes.byteTime = &c.card, c.byteTime
		s := Slice{Duration: 100 * time.Millisecond, Rates: []float64{Max}, Probes: 700}
		out := emptySent(1, s.Probes)
		w.send(&s, c.simulation, &out)

		var waited []float64
		for i, at := range out.Probes {
			waited = append(waited, float64(c.departed[i].Sub(at)))
		}
		wait, d := time.Duration(stats.Median(waited)), out.Departures
		if used := time.Duration(out.Frames[0]) * c.frameTime; len(waited) < s.Probes*99/100 || used < s.Duration*98/100 {
			t.Errorf("%s: %d probes, and the card was busy for %v", name, len(waited), used)
		}
		if c.waits && (d.Exact || d.Queued < wait/2) || !c.waits && wait > time.Microsecond || d.Exact != c.stamping {
			t.Errorf("%s: the probes waited %v, and are described as %+v", name, wait, d)
		}
	}
}
