package measure

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/judge"
	"twice/internal/trial/search"
)

// connections finds the highest rate of new connections of which none fails, as RFC 9693 does.
type connections struct{}

func init() { kinds["connections"] = func() Kind { return connections{} } }

const factRanOut = "ran out"

// checkOpening says why a kind can't open connections of its own in a lab.
func checkOpening(p *path.Path) error {
	if p.Device != nil && !p.Own && !p.Device.Reachable() {
		return fault.Unsupportedf("%s: the kind %q empties the device's table before each load, and Twice has no way in; "+
			"give it ssh or exec", p.Device.Place, p.Kind)
	}
	return nil
}

func (connections) Plan(p *path.Path, m experiment.Measure, info lab.Info) (Needs, error) {
	// In a load of fewer, the device's ring would hold a share that counts.
	const fewest = 10_000
	if len(p.Streams) > 0 {
		if flows := p.Frames(0)[0].Flows; flows < fewest {
			return Needs{}, fault.Inputf("%s: a load can open only %d connections, and a rate takes %s; "+
				"raise traffic.flows, or widen a prefix or a port range",
				p.Case.At("traffic.flows"), flows, wording.Thousands(fewest))
		}
	}
	needs := searchNeeds(goals(m), m, info)
	return Needs{Traffic: needs.Traffic * 3 / 2, Longest: 6 * needs.Longest}, checkOpening(p)
}

func (connections) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	s := newSeries(ctx, t, at)
	goal := s.fitLoads(goals(s.Measure)[0])
	// A pause of 2 ms overruns a usual limiter, and no pause makes a load pass. So fewer good loads will do.
	goal.Exceed = 0.7
	s.unit = results.ConnRate
	s.offer = func(rate float64, d time.Duration) (search.Outcome, error) { return s.connectCalmly(goal, rate, d) }
	all, err := s.search([]search.Goal{goal})
	if err != nil {
		return nil, err
	}
	f := all[0]
	shortage := s.ranOut(f)
	s.Limit = f.limit
	if shortage != "" {
		s.Limit, s.Facts[factRanOut] = results.LimitDUT, string(shortage)
	}
	s.doubtSearch(f)
	if s.Limit == results.LimitLab {
		s.stoppedShort(fmt.Sprintf("at %s, with %s in a load", s.rate(f.Lower), wording.Thousands(int64(t.Traffic.MostOpen()))))
	}
	if shortage == judge.NoLeave {
		if err := s.doubtBucket(f); err != nil {
			return nil, err
		}
	}
	confirming, err := s.confirm(f)
	if err != nil {
		return nil, err
	}
	s.metric("connections", results.ConnRate, f.Conditional, results.Higher)
	s.metric("lower-bound", results.ConnRate, f.Lower, results.Higher)
	s.metric("upper-bound", results.ConnRate, f.upperBound(), results.Higher)
	s.metric("confirming-loss", results.Percent, 100*confirming.Loss(), "")
	s.keep(confirming, f.deciding)
	s.Facts["goal"] = fmt.Sprintf("at most %s failed in two or more of five loads of %v, "+
		"each into an empty table and proved by the far side's answers",
		percent(f.Loss), f.Final)
	return s.Result, nil
}

// fitLoads shortens the loads so that their connections have room, at up to twice the warm-up's rate.
func (s *series) fitLoads(g search.Goal) search.Goal {
	most := float64(s.Traffic.MostOpen())
	if seconds := most / (2 * s.Warm.Received); seconds < g.Final.Seconds() {
		g.Final = max(time.Duration(seconds*1e3)*time.Millisecond, time.Millisecond)
		g.Sum = 5 * g.Final
		why, remedy := s.bound()
		s.Notes = append(s.Notes,
			fmt.Sprintf("Loads of new connections were made shorter than measure.duration, since %s. For longer ones, %s.", why, remedy))
	}
	if top := most / g.Final.Seconds(); top < s.top {
		s.top, s.ceiling = top, results.LimitLab
	}
	return g
}

// bound says what keeps a load from opening more connections, and what would lift that.
func (s *series) bound() (why, remedy string) {
	if s.Traffic.MostOpen() == s.Traffic.Room() {
		return "the local lab shares its table with the whole machine, and never fills it",
			"measure in a guest or on real hosts, with --lab"
	}
	return "the stream has no more flows", "raise traffic.flows, or widen a prefix or a port range"
}

func (s *series) stoppedShort(where string) {
	why, remedy := s.bound()
	s.Doubts.Raise(results.StoppedShort, "the search ended %s, since %s", where, why).Remedy = remedy
}

// connectCalmly tries again where the machine, and not the device, made a load fail.
func (s *series) connectCalmly(g search.Goal, rate float64, d time.Duration) (search.Outcome, error) {
	const tries = 4
	for try := 1; ; try++ {
		o, err := s.connect(g, rate, d)
		if err != nil || try == tries || o.Behind || o.Loss() <= g.Loss || !s.last().Excused() || !s.surprises(o) {
			return o, err
		}
		s.loads[len(s.loads)-1].Behind = true // which keeps it from deciding anything
	}
}

// surprises reports whether the device has done better than a load that failed, or it failed by much.
func (s *series) surprises(failed search.Outcome) bool {
	const much = 0.02
	return failed.Loss() > much || slices.ContainsFunc(s.loads, func(o offered) bool {
		return !o.Behind && o.Duration >= failed.Duration && o.Forwarded() >= failed.Rate
	})
}

// connect opens connections at a rate. Those count as received whose answers then come back.
func (s *series) connect(g search.Goal, rate float64, d time.Duration) (search.Outcome, error) {
	b, err := s.Traffic.NewBatch(s.ctx, min(int(math.Ceil(rate*d.Seconds())), s.Traffic.MostOpen()))
	if err != nil {
		return search.Outcome{}, err
	}
	if _, err := s.send(rate, 0, b.Opening(rate, d)); err != nil {
		return search.Outcome{}, err
	}
	o := &s.loads[len(s.loads)-1]
	// A full table may have dropped older connections to make room.
	o.Received = min(o.Received, o.Offered-o.State.Refused)
	if !o.Behind && o.Loss() <= g.Loss {
		err = b.Answer(s.ctx)
		o.Received = min(o.Received, int64(b.Open))
	}
	return o.Outcome, err
}

// ranOut says what the device lacked at the upper bound, or returns "" if it was not the limit.
func (s *series) ranOut(f found) (commonest judge.Shortage) {
	votes := map[judge.Shortage]int{}
	for _, o := range s.where(f.missedAtUpper) {
		shortage := o.Shortage()
		if shortage == "" {
			shortage = judge.NoAnswers
		}
		votes[shortage]++
		if votes[shortage] > votes[commonest] {
			commonest = shortage
		}
	}
	// These two are only inferred from the loss, which a tester may have caused.
	inferred := commonest == judge.NoTime || commonest == judge.NoLeave
	if f.Unreachable || inferred && f.limit != results.LimitDUT {
		return ""
	}
	return commonest
}

// doubtBucket overloads a limiter, to see the rate that is left once its burst is spent.
func (s *series) doubtBucket(f found) error {
	l, err := s.Traffic.Offer(s.ctx, 0, s.unbroken(f.Final*3/4, f.Final/4, 1, []float64{1.25 * f.Upper})...)
	switch {
	case err != nil:
	case f.Lower > 0 && f.Lower < 0.97*l.Rate():
		s.Doubts.Raise(results.Erratic,
			"under overload the device let %s through, but smaller losses, as after a pause, made lower rates fail", s.rate(l.Rate()))
	case f.Conditional*(1-f.Loss) > 1.05*l.Rate():
		d := s.Doubts.Raise(results.DeviceMemory,
			"the device sustains only %s; a limiter's burst took the rest of such short loads", s.rate(l.Rate()))
		d.Remedy = "use a longer measure.duration"
	}
	return err
}
