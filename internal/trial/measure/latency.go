package measure

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/packet/generator"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/judge"
	"twice/internal/trial/load"
)

// latency times probes inside a load: the streams' own or, where one is "max",
// the throughput.
type latency struct{}

func init() { kinds["latency"] = func() Kind { return latency{} } }

const (
	// probeRate keeps the cost of probes small: each is a system call of its own.
	// A round one would lock step with a queue that drops every second frame.
	probeRate = 7919
	// fewProbes can't show a 99.9th percentile.
	fewProbes = 1000
)

// leadIn is the load before the probes, in which queues come to their level.
func leadIn(m experiment.Measure) time.Duration {
	if m.RFC2544 {
		return max(rfcLoad, m.Warmup)
	}
	return max(m.Duration/2, m.Warmup)
}

func (latency) Plan(p *path.Path, m experiment.Measure, info lab.Info) (needs Needs, err error) {
	c := p.Case
	if c.Streams[0].Drop {
		return needs, fault.Inputf(`%s: the main stream carries the probes, so it must pass; `+
			`put expect = "drop" in a [traffic.streams.NAME]`, c.At("traffic.expect"))
	}
	if unpaced(c.Streams[0]) {
		needs = searchNeeds(goals(m)[:1], m, info)
	}
	runs, load := time.Duration(repeats(m, 1, rfcLatencyRuns)), leadIn(m)+loadLength(m, rfcLoad)
	needs.Traffic += runs * (load + betweenLoads(m, info))
	needs.Longest += runs * (load + longestBetweenLoads)
	return needs, nil
}

func (latency) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	s := newSeries(ctx, t, at)
	source, sourceOK := s.Nodes.Named(t.Streams[0].Sender.Name).Host.(host.Served)
	sink, sinkOK := s.Nodes.Named(t.Streams[0].Receiver.Name).Host.(host.Served)
	if !sourceOK || !sinkOK {
		return nil, fault.Unsupportedf("latency needs Twice's agent on the source and the sink, to time the probes; install Twice there")
	}
	rates, total := s.Traffic.Rates, 0.0
	planned, met := gaps{"the load is traffic.rate, not the throughput"}, gaps{}
	if unpaced(s.Streams[0].Stream) {
		all, err := s.search(goals(s.Measure)[:1])
		if err != nil {
			return nil, err
		}
		f := all[0]
		if f.Lower == 0 {
			return nil, fault.Devicef("no rate was carried with at most %s lost, so there is no throughput to measure latency at; "+
				"give traffic.rate, or tolerate more in measure.loss", percent(f.Loss))
		}
		s.doubtSearch(f)
		rates, total = s.rates(f.Lower), f.Lower
		planned, met = s.searchGaps(f)
	} else if s.ceiling != results.LimitGenerator {
		total = s.top
	}

	full, first := loadLength(s.Measure, rfcLoad), len(s.loads)
	probes := max(1, int(min(min(rates[0], probeRate)*full.Seconds(), load.MaxProbes)))
	d, clockError := newDelays(), time.Duration(0)
	for range repeats(s.Measure, 1, rfcLatencyRuns) {
		before, err := compareClocks(ctx, source, sink)
		if err != nil {
			return nil, err
		}
		o, err := s.send(total, 0,
			load.Slice{Duration: leadIn(s.Measure), Rates: rates, LeadIn: true},
			load.Slice{Follows: true, Duration: full, Rates: rates, Probes: probes})
		if err != nil {
			return nil, err
		}
		after, err := compareClocks(ctx, source, sink)
		if err != nil {
			return nil, err
		}
		d.add(o.Sent, o.Arrivals, skew(before, after))
		clockError = max(clockError, before.err, after.err)
	}
	if d.TotalCount() == 0 {
		return nil, fault.Devicef("none of %d latency probes arrived: %s", d.sent, judge.WhereLost(s.last().Ledger()))
	}

	probed := s.loads[first:]
	s.describe(d, clockError, probed)
	s.describeDepartures(time.Duration(d.percentile(50)), probed)
	met = append(met, s.timingGaps(probed)...)
	s.addCPU(s.last().Load)
	s.keep(s.last(), probed)
	s.conform(planned, met, fmt.Sprintf("mean latency of %s, with %d repeats in each trial", s.protocols(), len(probed)))
	var table strings.Builder
	_, err := d.PercentilesPrint(&table, 5, 1000)
	s.Files["latency.hgrm"] = table.String()
	return s.Result, err
}

// describe records the probes' metrics, curve and doubts.
func (s *series) describe(d *delays, clockError time.Duration, probed []offered) {
	typical := d.percentile(50)
	if s.Measure.RFC2544 { // section 26.2
		typical = d.Mean()
	}
	s.metric("latency", results.Nanos, typical, results.Lower)
	for _, p := range []float64{50, 90, 99, 99.9} {
		s.metric(fmt.Sprint("p", p), results.Nanos, d.percentile(p), results.Lower)
	}
	s.metric("min", results.Nanos, float64(d.Min()), "")
	s.metric("mean", results.Nanos, d.Mean(), "")
	s.metric("max", results.Nanos, float64(d.Max()), "")
	s.add(results.Jitter.Of(d.jitter()))
	s.metric("lost-probes", results.Percent, d.lostPercent(), "")
	s.metric("reordered-probes", results.Percent, d.reorderedPercent(), "")
	var frames, seconds float64
	for _, o := range probed {
		frames += float64(o.Offered)
		seconds += o.Busy.Seconds()
		if o.Behind && !s.Doubts.Has(results.GeneratorLimited) {
			s.Doubts.Raise(results.GeneratorLimited, "the generator fell behind, so the probes met less load than was asked for")
		}
	}
	s.metric("load", results.PPS, frames/seconds, "")

	curve := results.Curve{Name: "latency", XLabel: "percentile", XUnit: "percentile", YUnit: results.Nanos}
	for _, p := range []float64{1, 10, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.8, 99.9, 100} {
		curve.Points = append(curve.Points, [2]float64{p, d.percentile(p)})
	}
	s.Curves = []results.Curve{curve}

	s.Facts["latency"] = "one-way, store-and-forward (RFC 1242); an upper bound, as it includes the links and the testers' own drivers"
	s.Facts["clock"] = "source and sink share one clock"
	if clockError > 0 {
		s.Facts["clock"] = "source and sink have two clocks, so each delay may be off by clock-error"
		s.metric("clock-error", results.Nanos, float64(clockError), "")
	}
	if float64(clockError) > d.percentile(50)/10 {
		s.Doubts.Raise(results.ClockError, "the two clocks may differ by %v, and the median delay is %v",
			clockError.Round(time.Microsecond), time.Duration(d.percentile(50)).Round(time.Microsecond))
	}
	if d.TotalCount() < fewProbes {
		s.Doubts.Raise(results.FewProbes, "only %d probes arrived, too few for the highest percentiles", d.TotalCount())
	}
}

// timingGaps is what keeps the delays from being those of RFC 2544's section 26.2.
func (s *series) timingGaps(probed []offered) (met gaps) {
	met.add(slices.ContainsFunc(probed, func(o offered) bool { return o.Behind }), "the generator fell behind")
	met.add(slices.ContainsFunc(probed, func(o offered) bool { return !o.Departures.Exact }),
		"the delays may include a wait in the generator's own port, whose card did not stamp the probes")
	met.add(s.Doubts.Has(results.ClockError), "the two clocks differ too much")
	return met
}

// describeDepartures says where the delays begin, for the load in which that is least sure.
func (s *series) describeDepartures(median time.Duration, probed []offered) {
	var worst generator.Departures
	for i, o := range probed {
		if d := o.Departures; i == 0 || !d.Exact && (worst.Exact || d.Queued > worst.Queued) {
			worst = d
		}
	}
	s.Facts["departure"] = fmt.Sprintf("stamped by %s, with no queue of the generator's behind that", worst.By)
	if !worst.Exact {
		s.Facts["departure"] = fmt.Sprintf("stamped by %s, before any wait in the port's ring", worst.By)
	}
	// A card that keeps up with its link still reports what it has sent about this late.
	const moderation = 200 * time.Microsecond
	if worst.Queued > median/10 && (!worst.Spaced || worst.Queued > moderation) {
		s.Doubts.Raise(results.GeneratorQueue, "up to %v of the median delay of %v may be a wait in the generator's own port",
			min(worst.Queued, median).Round(time.Microsecond), median.Round(time.Microsecond))
	}
}

// clocks is how the clocks of source and sink stood to each other at one time.
type clocks struct {
	at     clock.Time
	offset time.Duration // the sink's less the source's, as the controller converts them
	err    time.Duration // 0 where they are one
}

func compareClocks(ctx context.Context, source, sink host.Served) (clocks, error) {
	if err := errors.Join(source.SyncClock(ctx), sink.SyncClock(ctx)); err != nil {
		return clocks{}, err
	}
	c := clocks{clock.Now(), sink.ToHost(0).Sub(source.ToHost(0)), source.ClockError() + sink.ClockError()}
	// One boot id is one clock, unless a time namespace shifts it.
	if id := source.Info().BootID; id != "" && id == sink.Info().BootID && c.offset.Abs() <= c.err {
		c.err = 0
	}
	return c, nil
}

// skew says how far the sink's times, converted as the clocks stood before the
// load, are ahead of the source's. With one clock that is the whole conversion.
// Two clocks drift apart, evenly over so short a time.
func skew(before, after clocks) func(clock.Time) time.Duration {
	return func(at clock.Time) time.Duration {
		if before.err == 0 {
			return -before.offset
		}
		drift := float64(after.offset - before.offset)
		return time.Duration(drift * float64(at.Sub(before.at)) / float64(after.at.Sub(before.at)))
	}
}
