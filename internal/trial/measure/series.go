package measure

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/packet/ether"
	"twice/internal/results"
	"twice/internal/trial/load"
	"twice/internal/trial/search"
)

// series is the loads of one trial, for the kinds that offer several.
type series struct {
	*Subject
	*Result
	mix
	ctx   context.Context
	at    clock.Time // when the first load starts
	loads []offered
	// offer is how a search loads the device, and unit follows its rates in messages.
	offer search.Offer
	unit  string
}

// offered is a load, as it was counted and as a search sees it.
type offered struct {
	*load.Load
	search.Outcome
}

func newSeries(ctx context.Context, t *Subject, at clock.Time) *series {
	s := &series{Subject: t, Result: newResult(), mix: newMix(t.Streams, t.Traffic.Rates, t.Speed), ctx: ctx, at: at, unit: results.PPS}
	s.offer = s.offerFrames
	return s
}

func (s *series) rate(v float64) string { return ether.Scaled(v) + s.unit }

// shortLoad is the length of a load that only steers.
func shortLoad(full time.Duration, info lab.Info) time.Duration {
	return min(full, max(full/8, info.Timing().Short))
}

// betweenLoads estimates the time from the end of one load to the next.
func betweenLoads(m experiment.Measure, info lab.Info) time.Duration {
	if m.RFC2544 {
		return rfcDrain + rfcRest
	}
	return info.Timing().Between
}

// longestBetweenLoads bounds it, with an outside generator's start and a slow drain.
const longestBetweenLoads = 15 * time.Second

// send offers slices at a total rate as one load, after a rest.
func (s *series) send(rate float64, rest time.Duration, plan ...load.Slice) (offered, error) {
	if s.Measure.RFC2544 {
		rest, plan[len(plan)-1].Linger = rfcRest, rfcDrain
	}
	if err := clock.Sleep(s.ctx, rest); err != nil {
		return offered{}, err
	}
	l, err := s.Traffic.Offer(s.ctx, s.at, plan...)
	if err != nil {
		return offered{}, err
	}
	pass := l.Passing()
	o := offered{l, search.Outcome{Rate: rate, Offered: pass.Offered, Received: pass.Received}}
	for _, p := range plan {
		o.Duration += p.Duration
	}
	o.Behind = !l.KeptPace() || pass.Offered == 0 || o.Loss() > 0 && l.Blame() == results.LimitGenerator
	s.at = 0
	s.loads = append(s.loads, o)
	return o, nil
}

func (s *series) offerFrames(rate float64, d time.Duration) (search.Outcome, error) {
	o, err := s.send(rate, 0, load.Slice{Duration: d, Rates: s.rates(rate)})
	return o.Outcome, err
}

func (s *series) last() offered { return s.loads[len(s.loads)-1] }

func (s *series) where(match func(offered) bool) []offered {
	return slices.DeleteFunc(slices.Clone(s.loads), func(o offered) bool { return !match(o) })
}

// slowGenerator is the limit where the generator could offer no more.
func (s *series) slowGenerator() results.Limit {
	if o := s.last(); o.SharedCore && !o.Wire() {
		return results.LimitSharedCore
	}
	return results.LimitGenerator
}

// keep records the ledgers of all loads together, and the counters and rates of
// the one that is shown. A doubt about the measurement counts if half of the
// deciding loads raise it, and a fault of the device if any load does.
func (s *series) keep(shown offered, deciding []offered) {
	r := s.Result
	r.Ledger, r.Counters, r.ByStream = &results.Ledger{}, shown.ByHost, shown.StreamRecords()
	for i := range r.ByStream {
		r.ByStream[i].Ledger = results.Ledger{}
	}
	for _, o := range s.loads {
		r.Loads = append(r.Loads, o.Load)
		r.Ledger.Add(o.Ledger())
		for i, stream := range o.StreamRecords() {
			r.ByStream[i].Ledger.Add(stream.Ledger)
		}
		for _, d := range o.Doubts() {
			if d.Code.Traits().Lasting {
				r.Doubts.Merge(d)
			}
		}
	}
	raised := map[results.Code]int{}
	for _, o := range deciding {
		for _, d := range o.Doubts() {
			// Whether the generator was the limit is for the kind to say.
			if d.Code == results.GeneratorLimited || d.Code == results.Stall && o.Behind {
				continue
			}
			raised[d.Code]++
			if 2*raised[d.Code] >= len(deciding) {
				r.Doubts.Merge(d)
			}
		}
	}
	var table strings.Builder
	table.WriteString("intended_pps,seconds,offered,received,loss_percent,kept_pace\n")
	for _, o := range s.loads {
		fmt.Fprintf(&table, "%.1f,%.6f,%d,%d,%.6g,%t\n",
			o.Outcome.Rate, o.Duration.Seconds(), o.Offered, o.Received, 100*o.Loss(), !o.Behind)
	}
	r.Files["loads.csv"] = table.String()
}
