package measure

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/search"
)

// throughput finds the highest rate within each goal of measure.loss.
type throughput struct{}

func init() { kinds["throughput"] = func() Kind { return throughput{} } }

// goals makes the median of five loads decide a rate, so that one stall does
// not. For the RFC a single load does.
func goals(m experiment.Measure) []search.Goal {
	var list []search.Goal
	for i, loss := range m.Loss {
		full := loadLength(m, rfcLoad)
		g := search.Goal{Loss: loss, Exceed: 0.5, Final: full, Sum: 5 * full, Width: 0.005}
		if m.RFC2544 {
			g.Exceed, g.Sum = 0, full
		}
		if !slices.Contains(m.Loss[:i], loss) {
			list = append(list, g)
		}
	}
	return list
}

func searchNeeds(goals []search.Goal, m experiment.Measure, info lab.Info) Needs {
	full, gap, n := goals[0].Final, betweenLoads(m, info), time.Duration(len(goals))
	return Needs{
		Traffic: n * (3*goals[0].Sum/full*(full+gap) + 6*(shortLoad(full, info)+gap)),
		Longest: (n*search.LoadsPerGoal + confirmations) * (full + longestBetweenLoads),
	}
}

func (throughput) Plan(_ *path.Path, m experiment.Measure, info lab.Info) (Needs, error) {
	return searchNeeds(goals(m), m, info), nil
}

// found is a goal's bounds, with the loads that decided them.
type found struct {
	search.Goal
	search.Bounds
	limit    results.Limit
	deciding []offered
}

// missedAtUpper reports whether a load is one of those that made the upper bound.
func (f found) missedAtUpper(o offered) bool {
	return o.Outcome.Rate == f.Upper && !o.Behind && o.Loss() > f.Loss
}

// upperBound is the lower one where all that is known is "at least".
func (f found) upperBound() float64 {
	if f.Upper == 0 || f.Unreachable {
		return f.Lower
	}
	return f.Upper
}

func (s *series) search(goals []search.Goal) ([]found, error) {
	const fewest = 20 // frames in a load
	full := goals[0].Final
	all, err := search.Throughput{
		Goals: goals, Min: min(s.floor+fewest/full.Seconds(), s.top), Max: s.top,
		Start: s.Warm.Received, Short: shortLoad(full, s.Info),
	}.Run(s.offer)
	var list []found
	for i, b := range all {
		f := found{Goal: goals[i], Bounds: b, limit: results.LimitUnknown}
		f.deciding = s.where(func(o offered) bool { return o.Outcome.Rate == b.Lower || o.Outcome.Rate == b.Upper })
		switch {
		case !b.Settled && (b.Lower == 0 || b.Upper == 0):
		case b.Upper == 0:
			f.limit = s.ceiling
		case b.Unreachable:
			f.limit = s.slowGenerator()
		default:
			f.limit = blame(s.where(f.missedAtUpper))
		}
		list = append(list, f)
	}
	return list, err
}

// blame returns who lost the frames in most of the loads.
func blame(loads []offered) results.Limit {
	votes := map[results.Limit]int{}
	for _, o := range loads {
		votes[o.Blame()]++
		if 2*votes[o.Blame()] > len(loads) {
			return o.Blame()
		}
	}
	return results.LimitUnknown
}

// doubtSearch says where the goal that gives the sample found no capacity.
func (s *series) doubtSearch(f found) {
	passed := s.where(func(o offered) bool {
		return o.Outcome.Rate > 1.1*f.Upper && o.Duration >= f.Final && !o.Behind && o.Loss() <= f.Loss
	})
	// An outside generator makes up for a stall with a burst. Twice's own gives those frames up.
	afterBurst := func(o offered) bool { return f.missedAtUpper(o) && o.Stalled > 0 }
	if s.Outside() && slices.ContainsFunc(s.loads, afterBurst) {
		d := s.Doubts.Raise(results.Stall,
			"the generator stalled at %s, and the burst that makes up for it may be why that rate missed the goal", s.rate(f.Upper))
		d.Remedy = "give the generator cores of its own, or tolerate some loss in measure.loss"
	}
	switch {
	case !f.Settled && (!f.Unreachable || f.Lower == 0):
		s.Doubts.Raise(results.Unsettled, "the loads disagreed so often that the search ended after %d with its bounds apart", len(s.loads))
	case f.Lower == 0 && !f.Unreachable:
		s.Doubts.Raise(results.NoThroughput, "more than %s was lost even at %s", percent(f.Loss), s.rate(f.Upper))
	case f.Upper > 0 && !f.Unreachable && len(passed) > 0:
		s.Doubts.Raise(results.Erratic, "%s missed the goal, though a full load at %s met it",
			s.rate(f.Upper), s.rate(passed[0].Outcome.Rate))
	case f.Lower == 0, f.limit == results.LimitGenerator && s.Case.Device.Mode != experiment.Wire:
		s.Doubts.Raise(results.GeneratorLimited,
			"the generator could not keep to %s, so the device may be able to do more", s.rate(max(f.Lower, f.Upper)))
	}
}

// confirmations is how often the confirming load is tried while the generator falls behind.
const confirmations = 3

// confirm returns a full load at the lower bound. Where most of several loads
// decided, it is a new one: those were picked for passing, and this is not.
func (s *series) confirm(f found) (offered, error) {
	if f.Lower == 0 {
		return s.last(), nil
	}
	if f.Exceed == 0 {
		return s.where(func(o offered) bool { return o.Outcome.Rate == f.Lower && !o.Behind && o.Duration >= f.Final })[0], nil
	}
	for range confirmations {
		o, err := s.offer(f.Lower, f.Final)
		if err != nil {
			return offered{}, err
		}
		if !o.Behind {
			break
		}
	}
	if o := s.last(); o.Behind {
		d := s.Doubts.Raise(results.Unconfirmed, "the generator fell behind in the confirming load")
		d.Remedy = results.GeneratorLimited.Traits().Remedy
	} else if o.Loss() > f.Loss {
		s.Doubts.Raise(results.Unconfirmed, "the confirming load lost %.2g%%, and the goal is %s", 100*o.Loss(), percent(f.Loss))
	}
	return s.last(), nil
}

func percent(share float64) string { return strconv.FormatFloat(100*share, 'f', -1, 32) + "%" }

func (throughput) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	s := newSeries(ctx, t, at)
	all, err := s.search(goals(s.Measure))
	if err != nil {
		return nil, err
	}
	first := all[0]
	s.Limit = first.limit
	s.doubtSearch(first)
	confirming, err := s.confirm(first)
	if err != nil {
		return nil, err
	}
	curve := results.Curve{Name: "throughput", XLabel: "tolerated loss", XUnit: results.Percent, YUnit: results.PPS}
	for i, f := range all {
		suffix := "@" + percent(f.Loss)
		if i == 0 {
			suffix = ""
		} else if f.limit != results.LimitDUT && first.limit == results.LimitDUT && !s.Doubts.Has(results.OpenBound) {
			s.Doubts.Raise(results.OpenBound, "the limit of the goal %s is %s, not the device", percent(f.Loss), f.limit)
		}
		s.metric("throughput"+suffix, results.PPS, f.Conditional, results.Higher)
		s.metric("lower-bound"+suffix, results.PPS, f.Lower, results.Higher)
		s.metric("upper-bound"+suffix, results.PPS, f.upperBound(), results.Higher)
		curve.Points = append(curve.Points, [2]float64{100 * f.Loss, f.Conditional})
	}
	s.metric("confirming-loss", results.Percent, 100*confirming.Loss(), "")
	// The bit rate is that of the sample, in the confirming load's mix of sizes.
	beside := *confirming.Load
	beside.Bits *= first.Conditional / max(beside.Rate(), 1e-9)
	s.addBesideRate(&beside)
	s.addState(&beside)
	if len(all) > 1 {
		s.Curves = []results.Curve{curve}
	}
	s.keep(confirming, first.deciding)
	deciding := "most of five loads"
	if first.Exceed == 0 {
		deciding = "every load"
	}
	s.Facts["goal"] = fmt.Sprintf("at most %s lost in %s of %v", percent(first.Loss), deciding, first.Final)
	planned, met := s.searchGaps(first)
	s.conform(planned, met, "throughput of "+s.protocols())
	return s.Result, s.doubtMemory(first.Conditional * (1 - first.Loss))
}

// searchGaps says why a goal's result is not the RFC's throughput.
func (s *series) searchGaps(f found) (planned, met gaps) {
	planned.add(f.Loss > 0, "it tolerates loss (put 0% first in measure.loss)")
	met.add(!f.Settled, "the search did not settle")
	met.add(f.limit == results.LimitRate, belowLineRate)
	met.add(!slices.Contains([]results.Limit{results.LimitDUT, results.LimitLink, results.LimitRate}, f.limit),
		fmt.Sprintf("the throughput's limit is %s, not the device or the link", f.limit))
	return planned, met
}
