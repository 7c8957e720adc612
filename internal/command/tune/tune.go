// Package tune searches an experiment's choices for the best, in far fewer
// trials than their product.
//
// It has two stages. The search climbs from today's settings and may be wrong:
// it only nominates. The confirmation measures the nominee in fresh rounds, and
// alone decides, so picking the luckiest of many cases can't pose as a gain.
package tune

import (
	"context"
	"fmt"
	"slices"

	"twice/internal/results"
	"twice/internal/summary"
)

// Choice is an index into the values of each axis. All zeros is today.
type Choice []int

// with returns c with one axis changed.
func (c Choice) with(axis, value int) Choice {
	c = slices.Clone(c)
	c[axis] = value
	return c
}

// changed returns the axes on which c differs from today.
func (c Choice) changed() (axes []int) {
	for axis, value := range c {
		if value != 0 {
			axes = append(axes, axis)
		}
	}
	return axes
}

func (c Choice) key() string { return fmt.Sprint([]int(c)) }

// Bench measures choices.
type Bench interface {
	// Round measures each choice once, and returns their trials in the same
	// order. The first is the one that the others are compared with. A trial
	// that failed has Error set. Stage says what the round is for.
	Round(ctx context.Context, stage string, choices []Choice) ([]*results.Trial, error)
	// Refuse says why a choice is not to be measured at all, or returns nil.
	Refuse(Choice) error
}

// Space is what to search.
type Space struct {
	Sizes  []int   // the number of values on each axis
	Rounds int     // before the first look at a confirmation
	Margin float64 // gains within this fraction are not worth a change
}

// Outcome is what a search found.
type Outcome struct {
	// Best is today's choice unless every change in it proved itself.
	Best Choice
	// Today and Winner are from the confirming rounds, and Winner.Versus
	// compares them. Without a winner, Today is from the search's first rounds.
	Today, Winner *summary.Case
	// Proofs compares the winner with itself less one change, by that change's axis.
	Proofs map[int]*summary.Comparison
	// Fates says what became of the other values.
	Fates map[Value]Fate
	// Blind says why no gain could show, where a limit hid the device's rate.
	Blind  string
	Trials int
}

// Value is one value of one axis.
type Value struct{ Axis, Index int }

// Fate is why a value was not kept.
type Fate struct {
	Kind   string // one of the constants below
	Reason string // for Skipped
	// Percent is the raw change in the last rounds that compared it, if known.
	Percent *float64
}

// The kinds of fate.
const (
	Skipped     = "skipped"     // it can't run, or it broke the device
	Worse       = "worse"       // it clearly lost
	NoGain      = "no-gain"     // no gain showed
	Unconfirmed = "unconfirmed" // it looked better, but did not prove itself
)

type tuner struct {
	Space
	bench Bench
	out   *Outcome
}

// Search finds the best choice. Where no change helps, the chance that it
// keeps one is below 5%.
func Search(ctx context.Context, bench Bench, space Space) (*Outcome, error) {
	space.Rounds = max(space.Rounds, firstLook)
	t := &tuner{space, bench, &Outcome{Best: make(Choice, len(space.Sizes)), Fates: map[Value]Fate{}}}
	if err := bench.Refuse(t.today()); err != nil {
		return nil, err
	}
	nominee, err := t.climb(ctx)
	if err == nil {
		err = t.confirm(ctx, nominee)
	}
	if err != nil {
		return nil, err
	}
	for axis, index := range t.out.Best {
		delete(t.out.Fates, Value{axis, index})
	}
	return t.out, nil
}

func (t *tuner) today() Choice { return make(Choice, len(t.Sizes)) }
