package measure

import (
	"context"
	"fmt"
	"slices"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/stats"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/packet/ether"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/load"
	"twice/internal/trial/search"
)

// burst finds the longest burst of back-to-back frames that the device carries whole.
type burst struct{}

func init() { kinds["burst"] = func() Kind { return burst{} } }

// burstRuns is the searches in a trial. Each rests on single bursts, so they scatter.
const burstRuns = 5

// Rests let the device's queues empty and its token buckets fill.
const (
	shortestRest = 10 * time.Millisecond
	longestRest  = 2 * time.Second
)

func (burst) Plan(p *path.Path, m experiment.Measure, info lab.Info) (Needs, error) {
	if c := p.Case; len(c.Streams) > 1 {
		return Needs{}, fault.Inputf(`a burst is the frames of one stream, back to back; `+
			`remove traffic.streams.%s, or measure "throughput"`, c.Streams[1].Name)
	}
	full, runs := loadLength(m, rfcBurstLoad), time.Duration(repeats(m, burstRuns, rfcBurstRuns))
	return Needs{
		Traffic: full + runs*10*(full/50+shortestRest+betweenLoads(m, info)),
		Longest: runs * search.BurstLoads * (2*full + longestBetweenLoads),
	}, nil
}

func (burst) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	s := newSeries(ctx, t, at)
	full, directions := loadLength(s.Measure, rfcBurstLoad), float64(len(s.Streams))

	// A steady load at the bursts' rate shows what the generator manages, and how
	// much of a burst the device forwards while it is still arriving.
	steady, err := s.send(0, 0, load.Slice{Duration: full / 4, LeadIn: true}, load.Slice{Follows: true, Duration: full})
	if err != nil {
		return nil, err
	}
	rate, drain := min(s.top, float64(steady.Offered)/steady.Busy.Seconds()), steady.Load.Rate()
	most := max(1, int64(rate*full.Seconds()/directions))

	send := func(frames int64) (search.Outcome, error) {
		rest := min(shortestRest+time.Duration(2e9*float64(s.last().Received)/max(drain, 1)), longestRest)
		o, err := s.send(rate, rest, load.Slice{Duration: 2*full + time.Second, Count: uint64(frames)})
		if err != nil {
			return o.Outcome, err
		}
		// The deadline says nothing of the burst, and a pause in it lets the device catch up.
		o.Duration = max(o.Busy, 1)
		o.Behind = o.Offered < frames*int64(directions) || o.Stalled > 0 || o.Generator.Waited > o.Busy/10
		s.loads[len(s.loads)-1] = o
		return o.Outcome, nil
	}
	var lengths, rates []float64
	var lossy []offered
	guess := int64(256)
	for range repeats(s.Measure, burstRuns, rfcBurstRuns) {
		from := len(s.loads)
		whole, lost, err := search.Burst(guess, most, send)
		if err != nil {
			return nil, err
		}
		for _, o := range s.loads[from:] {
			switch frames := o.Offered / int64(directions); {
			case o.Loss() > 0 && frames == lost:
				lossy = append(lossy, o)
			case o.Loss() == 0 && frames == whole && whole > 0:
				rates = append(rates, float64(o.Offered)/o.Duration.Seconds())
			}
		}
		lengths = append(lengths, float64(whole))
		guess = whole
	}

	// A generator slows down once frames are dropped, so the bursts' own rate counts.
	if len(rates) > 0 {
		rate = min(s.top, stats.Median(rates))
	}
	paced, excess := s.ceiling != results.LimitGenerator, search.Excess(rate, s.top, drain)
	slow := paced && excess > 0.05
	switch {
	case len(lossy) == len(lengths):
		s.Limit = blame(lossy)
	case slow || s.ceiling == results.LimitGenerator:
		s.Limit = s.slowGenerator()
	default:
		s.Limit = s.ceiling
	}
	mean := stats.Mean(lengths)
	held := mean * max(0, 1-drain/max(rate, 1)) // RFC 9004
	s.metric("burst", results.Frames, mean, results.Higher)
	s.metric("shortest", results.Frames, slices.Min(lengths), "")
	s.metric("longest", results.Frames, slices.Max(lengths), "")
	s.metric("burst-rate", results.PPS, rate, "")
	s.add(results.Forwarded.Of(drain))
	s.metric("buffer", results.Frames, held, "")
	s.metric("buffer-time", results.Nanos, 1e9*held*directions/max(rate, 1), "")

	switch {
	case slices.Max(lengths) == 0:
		d := s.Doubts.Raise(results.NoThroughput, "even single frames were lost")
		d.Remedy = results.NoTraffic.Traits().Remedy
	case slow:
		s.Doubts.Raise(results.GeneratorLimited, "the bursts left at %spps, not %spps; faster ones would be shorter",
			ether.Scaled(rate), ether.Scaled(s.top))
	case s.Limit == results.LimitGenerator && !steady.Wire():
		s.Doubts.Raise(results.GeneratorLimited, "the device carried the generator's longest burst, so it may be able to do more")
	}
	// A burst is too short for the counters to show a busy CPU.
	s.keep(steady, []offered{steady})
	var planned, met gaps
	planned.add(s.ceiling == results.LimitRate, belowLineRate)
	met.add(paced && excess > 0.01, "the generator's frames were not back to back")
	met.add(s.Limit != results.LimitDUT && s.Limit != results.LimitLink,
		fmt.Sprintf("the limit is %s, not the device or the link", s.Limit))
	s.conform(planned, met, fmt.Sprintf("back-to-back frames of %s, the mean of %d searches in each trial", s.protocols(), len(lengths)))
	return s.Result, nil
}
