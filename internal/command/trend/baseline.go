package trend

import (
	"slices"

	"twice/internal/results"
	"twice/internal/summary"
)

// A case and its baseline share their rounds, so a machine that drifts between
// revisions moves both alike, and leaves the case's share of the baseline as it was.

// sharePoint returns a case as a percentage of its baseline, if the two were measured side by side.
func sharePoint(own Point, base *summary.Case) (p Point, ok bool) {
	c := own.measured
	if c.Versus.Percent == nil || c.Doubts.Has(results.NotInterleaved) || slices.Min(base.Samples) <= 0 {
		return p, false
	}
	inRound := map[int]float64{}
	for i, x := range base.Samples {
		inRound[base.Rounds[i]] = x
	}
	var shares []float64
	for i, x := range c.Samples {
		if b, shared := inRound[c.Rounds[i]]; shared {
			shares = append(shares, 100*x/b)
		}
	}
	if len(shares) == 0 {
		return p, false
	}
	p = NewPoint(own.Revision, shares)
	p.Median = 100 + *c.Versus.Percent // as the run's own report has it
	p.Position, p.Limit = own.Position, own.Limit
	p.measured, p.baseline = withoutDrift(c), withoutDrift(base)
	p.Doubts = p.measured.Doubts
	return p, true
}

// withoutDrift copies a case without the doubts about what slowed its baseline too.
func withoutDrift(c *summary.Case) *summary.Case {
	calm := *c
	calm.Doubts = slices.DeleteFunc(slices.Clone(c.Doubts), func(d results.Doubt) bool { return d.Code.Traits().Drifts })
	return &calm
}

// heedBaselines withdraws the verdict on a share whose baseline is not the same yardstick in both revisions.
func heedBaselines(v *summary.Comparison, before, after summary.Case) {
	if before.Limit == after.Limit { // such as a wire, which the generator always limits
		before.Limit, after.Limit = "", ""
	}
	own := summary.Comparison{Verdict: summary.Unclear}
	own.Heed(&before, &after)
	if own.Settle != "" {
		v.Verdict, v.Settle = summary.Unclear, own.Settle
	}
}
