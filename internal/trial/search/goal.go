// Package search decides which loads to offer a device: for its throughput, its
// loss curve and its longest burst. It sends nothing itself.
package search

import (
	"cmp"
	"slices"
	"time"
)

// Outcome is what became of one load, which MLRsearch calls a trial.
type Outcome struct {
	Rate     float64 // intended, packets a second
	Duration time.Duration
	// Offered and Received count frames.
	Offered, Received int64
	// Behind is set where the generator did not keep to Rate. Such a load proves
	// nothing about the device.
	Behind bool
}

// Loss returns the share of the offered frames that did not arrive.
func (o Outcome) Loss() float64 {
	return float64(max(0, o.Offered-o.Received)) / float64(max(1, o.Offered))
}

// Forwarded returns the frames that arrived for each second of the load.
func (o Outcome) Forwarded() float64 { return min(o.Rate, float64(o.Received)/o.Duration.Seconds()) }

// Offer offers one load.
type Offer func(rate float64, d time.Duration) (Outcome, error)

// Goal is a search goal of MLRsearch (draft-ietf-bmwg-mlrsearch).
type Goal struct {
	Loss   float64       // the share of frames that a good load may lose
	Exceed float64       // the share of the time at one rate that may be bad
	Final  time.Duration // the length of a full load
	Sum    time.Duration // the traffic at one rate that always decides it
	Width  float64       // how close the bounds must come, as a share of the upper
}

// class is what a rate is for a goal.
type class int

const (
	undecided class = iota
	lower
	upper
	unreachable // for the generator
)

// attempts is how often the generator may fall behind before a rate is given up.
const attempts = 3

func (g Goal) good(o Outcome) bool { return o.Loss() <= g.Loss }

func (g Goal) full(o Outcome) bool { return o.Duration >= g.Final }

// classify follows the draft's appendix A, for the loads at one rate.
func (g Goal) classify(loads []Outcome) class {
	var goodFull, badFull, goodShort, badShort float64
	var behind, kept int
	for _, o := range loads {
		d := float64(o.Duration)
		switch {
		case o.Behind:
			if g.full(o) {
				behind++
			}
		case g.full(o) && g.good(o):
			goodFull += d
			kept++
		case g.full(o):
			badFull += d
			kept++
		case g.good(o):
			goodShort += d
		default:
			badShort += d
		}
	}
	bad := badFull + max(0, badShort-goodShort*g.Exceed/(1-g.Exceed))
	whole := max(goodFull+bad, float64(g.Sum))
	switch allowed := g.Exceed * whole; {
	case bad > allowed:
		return upper
	case whole-goodFull <= allowed:
		return lower
	case behind >= attempts && behind > kept:
		return unreachable
	}
	return undecided
}

// lean is classify's likely answer, from the best evidence so far. It steers
// the search, and enters no result.
func (g Goal) lean(loads []Outcome) class {
	if c := g.classify(loads); c != undecided {
		return c
	}
	for _, full := range []bool{true, false} {
		votes := 0
		for _, o := range loads {
			if o.Behind || g.full(o) != full {
				continue
			}
			vote := 2
			if votes == 0 { // the first breaks ties
				vote = 3
			}
			if !g.good(o) {
				vote = -vote
			}
			votes += vote
		}
		if votes > 0 {
			return lower
		} else if votes < 0 {
			return upper
		}
	}
	return unreachable
}

// shaky reports whether a rate seems to fail on too little evidence: fewer than
// two bad loads of the length last used, where another might yet change that.
func (g Goal) shaky(loads []Outcome) bool {
	var bad, behind int
	for _, o := range loads {
		switch {
		case g.full(o) != g.full(loads[len(loads)-1]):
		case o.Behind:
			behind++
		case !g.good(o):
			bad++
		}
	}
	return bad < 2 && behind < attempts && len(loads) < 8
}

// contested reports whether an upper bound won by so little that a run of stalls
// could have made it. The draft lets further loads overturn it.
func (g Goal) contested(loads []Outcome) bool {
	var good, all int
	for _, o := range loads {
		if g.full(o) && !o.Behind {
			all++
			if g.good(o) {
				good++
			}
		}
	}
	return g.Exceed > 0 && good > 0 && all-2*good < 3 && len(loads) < 12 && g.classify(loads) == upper
}

// conditional follows the draft's appendix B, for the loads at a lower bound.
// Frames that the generator left out count as not forwarded.
func (g Goal) conditional(loads []Outcome) float64 {
	loads = slices.DeleteFunc(slices.Clone(loads), func(o Outcome) bool { return o.Behind || !g.full(o) })
	slices.SortStableFunc(loads, func(a, b Outcome) int { return cmp.Compare(a.Loss(), b.Loss()) })
	var total time.Duration
	for _, o := range loads {
		total += o.Duration
	}
	left := (1 - g.Exceed) * float64(max(g.Sum, total))
	for _, o := range loads {
		left -= float64(o.Duration)
		if left <= 0 {
			return o.Forwarded()
		}
	}
	return 0
}
