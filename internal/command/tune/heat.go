package tune

import (
	"context"
	"fmt"
	"math"
	"slices"

	"twice/internal/base/fault"
	"twice/internal/base/stats"
	"twice/internal/results"
	"twice/internal/summary"
)

// heat is a run of rounds. It shares no trial with any other heat.
type heat struct {
	*tuner
	stage  string
	rounds int
}

// entrant is a choice in a heat.
type entrant struct {
	choice   Choice
	trials   []*results.Trial
	failures int
	// broken is set once it is out of the heat for failing, or for being unsafe.
	broken error
	// measured is its trials so far. It is fresh after each advance.
	measured *summary.Case
}

// advance measures the entrants until the heat has had so many rounds. It stops
// early if the first, with which the others are compared, breaks.
func (h *heat) advance(ctx context.Context, rounds int, entrants []*entrant) error {
	for h.rounds < rounds && entrants[0].broken == nil {
		live := slices.DeleteFunc(slices.Clone(entrants), func(e *entrant) bool { return e.broken != nil })
		if len(live) < 2 {
			break
		}
		choices := make([]Choice, len(live))
		for i, e := range live {
			choices[i] = e.choice
		}
		trials, err := h.bench.Round(ctx, h.stage, choices)
		if err != nil {
			return err
		}
		h.rounds++
		h.out.Trials += len(trials)
		for i, e := range live {
			e.take(trials[i])
		}
	}
	for _, e := range entrants {
		e.summarize()
	}
	return nil
}

// take adds a trial. The rig may fail now and then; a setting that breaks the
// device even once is no candidate.
func (e *entrant) take(t *results.Trial) {
	const patience = 3
	switch {
	case t.Error != "" || len(t.Metrics) == 0:
		e.failures++
		if blame := fault.Blame(t.Blame); blame != fault.Rig && blame != "" || e.failures >= patience {
			e.broken = fmt.Errorf("%s", t.Error)
		}
	case len(e.choice.changed()) > 0 && t.Doubts.Tripping() != nil:
		e.broken = fmt.Errorf("it %s", t.Doubts.Tripping()[0].Traits().Trips)
	default:
		e.trials = append(e.trials, t)
	}
}

func (e *entrant) summarize() {
	name, samples := "", map[int]summary.Sample{}
	for _, t := range e.trials {
		name, samples[t.Round] = t.Case, summary.SampleOf(t)
	}
	e.measured = summary.Gather(name, samples)
}

// gains returns how much better c was than base in each round that both had,
// as log ratios. Where a value is not above zero, they are differences over
// the larger mean.
func gains(base, c *summary.Case) []float64 {
	var before, after []float64
	for i, round := range c.Rounds {
		if j := slices.Index(base.Rounds, round); j >= 0 {
			before = append(before, base.Samples[j])
			after = append(after, c.Samples[i])
		}
	}
	steps, ok := stats.LogRatios(before, after)
	if !ok {
		level := max(math.Abs(stats.Mean(before)), math.Abs(stats.Mean(after)), math.SmallestNonzeroFloat32)
		for i := range before {
			steps = append(steps, (after[i]-before[i])/level)
		}
	}
	if c.Better == results.Lower {
		for i := range steps {
			steps[i] = -steps[i]
		}
	}
	return steps
}

// canGain reports whether c could get the verdict "faster" against base, going
// by their limits alone, and if not, why. It asks the rule that will judge the
// confirmation, about a case that doubles base in every round.
func canGain(base, c *summary.Case) (why string, ok bool) {
	if len(base.Samples) < 2 {
		return "", true
	}
	ideal := *base
	ideal.Limit, ideal.Samples = c.Limit, nil
	flat := *base
	flat.Samples = nil
	for range base.Samples {
		flat.Samples = append(flat.Samples, 1)
		ideal.Samples = append(ideal.Samples, 2)
	}
	flat.Better, ideal.Better = results.Higher, results.Higher
	v := summary.Paired(&flat, &ideal, 0, 1)
	return v.Settle, v.Verdict == summary.Faster
}
