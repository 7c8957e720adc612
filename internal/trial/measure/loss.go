package measure

import (
	"cmp"
	"context"
	"slices"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/packet/ether"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/search"
)

// loss measures what is lost and what is forwarded over a range of offered loads.
type loss struct{}

func init() { kinds["loss"] = func() Kind { return loss{} } }

func (loss) Plan(_ *path.Path, m experiment.Measure, info lab.Info) (Needs, error) {
	full := loadLength(m, rfcLoad)
	return Needs{Traffic: 10 * (full + betweenLoads(m, info)), Longest: search.SweepLoads * (full + longestBetweenLoads)}, nil
}

func (loss) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	s := newSeries(ctx, t, at)
	sweep := search.Sweep{Floor: s.floor, Duration: loadLength(s.Measure, rfcLoad)}
	var points []search.Outcome
	var whole bool
	var err error
	if s.ceiling == results.LimitGenerator {
		if !s.Measure.RFC2544 {
			sweep.Easy, sweep.Short = s.Warm.Received/4, shortLoad(sweep.Duration, s.Info)
		}
		points, err = sweep.Up(s.offer)
	} else {
		points, whole, err = sweep.Down(s.top, s.offer)
	}
	if err == nil && len(s.loads) == 0 { // the streams with a rate leave no room
		_, err = s.offer(s.top, sweep.Duration)
	}
	if err != nil {
		return nil, err
	}
	slices.SortFunc(points, func(a, b search.Outcome) int { return cmp.Compare(a.Rate, b.Rate) })
	lost := results.Curve{Name: "loss", XLabel: "offered load", XUnit: results.PPS, YUnit: results.Percent}
	forwarded := results.Curve{Name: "forwarded", XLabel: "offered load", XUnit: results.PPS, YUnit: results.PPS}
	for _, p := range points {
		o := s.where(func(o offered) bool { return o.Outcome == p })[0]
		lost.Points = append(lost.Points, [2]float64{p.Rate, 100 * p.Loss()})
		forwarded.Points = append(forwarded.Points, [2]float64{p.Rate, o.Load.Rate()})
	}
	s.Curves = []results.Curve{lost, forwarded}

	// RFC 2285's two forwarding rates need no steady pace, so every load counts.
	offeredRate := func(o offered) float64 { return float64(o.Offered) / max(o.Busy, o.Duration).Seconds() }
	peak := slices.MaxFunc(s.loads, func(a, b offered) int { return cmp.Compare(a.Load.Rate(), b.Load.Rate()) })
	top := slices.MaxFunc(s.loads, func(a, b offered) int { return cmp.Compare(offeredRate(a), offeredRate(b)) })
	s.metric("peak-forwarded", results.PPS, peak.Load.Rate(), results.Higher)
	s.metric("top-offered", results.PPS, offeredRate(top), "")
	s.metric("top-forwarded", results.PPS, top.Load.Rate(), results.Higher)
	s.metric("top-loss", results.Percent, 100*top.Loss(), "")
	s.metric("collapse", results.Percent, 100*(1-top.Load.Rate()/max(peak.Load.Rate(), 1e-9)), "")
	s.addBesideRate(peak.Load)
	s.addState(peak.Load)

	// A paced load that is carried says nothing of why the sweep ended there.
	s.Limit = top.Limit()
	if s.Limit == results.LimitRate && (top.Outcome.Rate < s.top || top.Behind) {
		s.Limit = s.slowGenerator()
	}
	short := s.ceiling != results.LimitGenerator && (len(points) == 0 || points[len(points)-1].Rate < s.top*(1-1e-9))
	if s.Limit == results.LimitGenerator && !top.Wire() {
		s.Doubts.Raise(results.GeneratorLimited, "the generator did not overload the device, so it may be able to do more")
	} else if short || len(points) == 0 {
		s.Doubts.Raise(results.GeneratorLimited,
			"the curve ends early, as the generator offered at most %spps", ether.Scaled(offeredRate(top)))
	}
	s.keep(peak, []offered{peak, top})
	var planned, met gaps
	planned.add(s.ceiling == results.LimitRate, belowLineRate)
	met.add(!whole, "the generator missed some of the loads, or no two in a row were lossless")
	s.conform(planned, met, "frame loss rate of "+s.protocols())
	return s.Result, s.doubtMemory(peak.Load.Rate())
}
