package search

import (
	"maps"
	"math"
	"slices"
	"time"
)

const (
	// LoadsPerGoal bounds a search, which on a restless device might never end.
	LoadsPerGoal = 80
	// After patience loads for a goal, its width doubles with every few more, so
	// that the search ends with wide bounds and not with none.
	patience, doubling = 36, 5
	// reachWidth is how closely the generator's own ceiling is found.
	reachWidth = 0.02
)

// Throughput is a search for several goals at once, each using the others' loads.
//
// It closes in with single short loads, and spends full ones only on the two
// rates that then look like the bounds. If either turns out otherwise, it
// moves on from there.
type Throughput struct {
	Goals    []Goal
	Min, Max float64       // the rates that may be offered
	Start    float64       // a guess, such as the rate forwarded under overload
	Short    time.Duration // the length of the loads that only steer
}

// Bounds is the result for one goal.
type Bounds struct {
	// Lower is the highest rate that met the goal, or 0 if none did.
	Lower float64
	// Upper is the lowest rate that missed it or, with Unreachable, that the
	// generator could not offer. It is 0 if there was none.
	Upper       float64
	Unreachable bool
	// Conditional is the rate that was forwarded at Lower.
	Conditional float64
	// Settled is set where the bounds are as close as the goal asks, or at Min or Max.
	Settled bool
}

// history has the loads by rate.
type history struct {
	at   map[float64][]Outcome
	last map[float64]int // when each rate was last offered, from 1
}

// bracket returns the lowest rate that fails and the highest beneath it that passes.
func (h history) bracket(judge func([]Outcome) class) (b Bounds) {
	for _, rate := range slices.Sorted(maps.Keys(h.at)) {
		switch c := judge(h.at[rate]); c {
		case lower:
			b.Lower = rate
		case upper, unreachable:
			b.Upper, b.Unreachable = rate, c == unreachable
			return b
		}
	}
	return b
}

func (s Throughput) narrow(g Goal, b Bounds) bool {
	switch {
	case b.Upper == 0:
		return b.Lower >= s.Max
	case b.Lower == 0:
		return b.Upper <= s.Min
	}
	return b.Upper-b.Lower <= g.width(b)*b.Upper
}

func (g Goal) width(b Bounds) float64 {
	if b.Unreachable {
		return max(g.Width, reachWidth)
	}
	return g.Width
}

// Run searches, and returns the bounds of each goal.
func (s Throughput) Run(offer Offer) ([]Bounds, error) {
	h := history{map[float64][]Outcome{}, map[float64]int{}}
	walks := make([]walk, len(s.Goals))
	for n := 1; n <= LoadsPerGoal*len(s.Goals); n++ {
		var rate float64
		var d time.Duration
		for i := 0; i < len(walks) && rate == 0; i++ {
			rate, d = s.next(s.Goals[i], &walks[i], h)
			if rate > 0 {
				walks[i].loads++
			}
		}
		if rate == 0 {
			break
		}
		o, err := offer(rate, d)
		if err != nil {
			return nil, err
		}
		h.at[rate] = append(h.at[rate], o)
		h.last[rate] = n
	}
	var all []Bounds
	for _, g := range s.Goals {
		b := h.bracket(g.classify)
		b.Conditional, b.Settled = g.conditional(h.at[b.Lower]), s.narrow(g, b)
		all = append(all, b)
	}
	return all, nil
}

// walk is how the search for one goal has been moving.
type walk struct {
	step     float64 // a logarithm; 0 to start small again
	down     bool
	guessed  bool // the last rate came from a forwarding rate
	verified bool // full loads have begun
	misled   bool // short loads pass too easily, as a buffer lets them
	loads    int
}

// next returns the goal's next load, or 0 if it needs none.
func (s Throughput) next(g Goal, w *walk, h history) (float64, time.Duration) {
	g.Width = min(g.Width*math.Exp2(float64(max(0, w.loads-patience))/doubling), 0.75)
	b := h.bracket(func(loads []Outcome) class {
		c := g.lean(loads)
		if c == lower && w.misled && !slices.ContainsFunc(loads, g.full) {
			return undecided
		}
		return c
	})
	if !s.narrow(g, b) {
		// A stall can spoil a load at any rate. Closing in on it would cost far more than a second look.
		if loads := h.at[b.Upper]; b.Upper > 0 && g.classify(loads) == undecided && g.shaky(loads) {
			return b.Upper, loads[len(loads)-1].Duration
		}
		refuted := slices.ContainsFunc(h.at[b.Upper], g.full)
		passedShort := func(o Outcome) bool { return !g.full(o) && !o.Behind && g.good(o) }
		if refuted && !w.misled && slices.ContainsFunc(h.at[b.Upper], passedShort) {
			w.misled = true
			return s.next(g, w, h)
		}
		rate := s.move(g, w, h, b)
		if w.misled || w.verified && refuted {
			return rate, g.Final
		}
		return rate, min(s.Short, g.Final)
	}
	w.step, w.verified = 0, true
	var next float64
	for _, rate := range []float64{b.Lower, b.Upper} {
		if rate > 0 && g.classify(h.at[rate]) == undecided && (next == 0 || len(h.at[rate]) < len(h.at[next])) {
			next = rate
		}
	}
	if next == 0 && g.contested(h.at[b.Upper]) {
		next = b.Upper
	}
	return next, g.Final
}

// move picks a rate inside the bracket. It steps away from the bound that was
// offered last, in growing steps, but never past the middle.
func (s Throughput) move(g Goal, w *walk, h history, b Bounds) float64 {
	if len(h.at) == 0 {
		return min(max(s.Start, s.Min), s.Max)
	}
	down := b.Lower == 0 || h.last[b.Upper] > h.last[b.Lower]
	switch {
	case down != w.down && w.guessed:
		w.step = 0
	case down == w.down:
		w.step = min(4*w.step, math.Ln2)
	}
	w.step = max(w.step, -0.99*math.Log1p(-g.width(b)))
	w.down, w.guessed = down, false
	middle := math.Sqrt(b.Lower * b.Upper)
	if !down {
		rate := min(b.Lower*math.Exp(w.step), s.Max)
		if b.Upper > 0 {
			rate = min(rate, middle)
		}
		return rate
	}
	rate := max(b.Upper*math.Exp(-w.step), middle, s.Min)
	// What a device forwards when it is overloaded is often what it can carry.
	last := h.at[b.Upper][len(h.at[b.Upper])-1]
	guess := last.Forwarded()
	if !last.Behind {
		guess /= 1 - g.Loss
	}
	if guess < rate && guess > max(b.Lower*(1+g.Width), s.Min) {
		rate, w.guessed = guess, true
	}
	return rate
}
