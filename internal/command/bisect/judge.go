package bisect

import (
	"context"
	"math"
	"math/bits"

	"twice/internal/base/stats"
	"twice/internal/summary"
)

// looks is how often a question is put to its rounds. Each look doubles the
// rounds, and gets an equal share of the 5%.
const looks = 4

// comparison is two revisions in rounds of their own.
type comparison struct {
	*summary.Comparison
	before, after *summary.Case
}

func (c comparison) differs() bool { return c.Verdict == summary.Faster || c.Verdict == summary.Slower }

// compare measures two revisions that work until there is a verdict, or no look
// is left. It is one of so many questions that share the 5%.
func (s *search) compare(ctx context.Context, before, after, questions int) (c comparison, err error) {
	earlier, later := map[int]summary.Sample{}, map[int]summary.Sample{}
	for look := range looks {
		for len(later) < max(3, s.Rounds/2)<<look {
			samples, err := s.round(ctx, before, after)
			if err != nil {
				return comparison{}, err
			}
			if round := len(later) + 1; samples != nil {
				earlier[round], later[round] = samples[0].Sample, samples[1].Sample
			}
		}
		c.before = summary.Gather(s.name(before), earlier)
		c.after = summary.Gather(s.name(after), later)
		c.Comparison = summary.Paired(c.before, c.after, s.Margin, looks*questions)
		if c.Verdict != summary.Unclear {
			break
		}
	}
	s.say("%s against %s: %s, in %d rounds", s.name(after), s.name(before), change(c.Comparison), len(later))
	return c, nil
}

// level is what a round's differences are divided by, as a machine's speed
// drifts from round to round. Unlike a ratio it bears a zero.
func level(good, bad float64) float64 {
	if l := (math.Abs(good) + math.Abs(bad)) / 2; l > 0 {
		return l
	}
	return 1
}

// likeBad measures a candidate between the two ends until it clearly differs
// from the further one, and reports whether that is the good one. After the last
// look it answers all the same, as a wrong turn fails the confirmation. The first
// look comes after so many rounds. The answer is void if the candidate is skipped.
func (s *search) likeBad(ctx context.Context, candidate, first int) (bad bool, err error) {
	steps := bits.Len(uint(s.last()))
	alpha := stats.Alpha / float64(looks*steps)
	var fromGood, fromBad []float64
	for look := range looks {
		for len(fromGood) < first<<look {
			x, err := s.round(ctx, 0, candidate, s.last())
			if err != nil || s.isSkipped(candidate) {
				return false, err
			}
			if x != nil {
				l := level(x[0].Value, x[2].Value)
				fromGood = append(fromGood, (x[1].Value-x[0].Value)/l)
				fromBad = append(fromBad, (x[1].Value-x[2].Value)/l)
			}
		}
		toGood, toBad := math.Abs(stats.Mean(fromGood)), math.Abs(stats.Mean(fromBad))
		bad = toBad < toGood
		// The ends are in every round so far, and so know the noise of a
		// difference far better than the candidate's few rounds do.
		noise := stats.StdDev(s.spans) / math.Sqrt(float64(len(fromGood)))
		if max(toGood, toBad) > stats.T(1-alpha, float64(len(s.spans)-1))*noise {
			break
		}
	}
	end := "good"
	if bad {
		end = "bad"
	}
	s.say("%s is like the %s end, in %d rounds", s.name(candidate), end, len(fromGood))
	return bad, nil
}
