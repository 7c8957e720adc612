package measure

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/results"
	"twice/internal/trial/runner"
	"twice/internal/trial/search"
)

// series is the loads of one trial, for the kinds that offer several.
type series struct {
	*runner.Trial
	mix
	ctx   context.Context
	at    clock.Time // when the first load starts
	loads []offered
}

// offered is a load, as it was counted and as a search sees it.
type offered struct {
	*runner.Load
	search.Outcome
}

func newSeries(ctx context.Context, t *runner.Trial, at clock.Time) *series {
	return &series{Trial: t, mix: newMix(t.Streams, t.Speed), ctx: ctx, at: at}
}

// shortLoad is the length of a load that only steers.
func shortLoad(full time.Duration, info lab.Info) time.Duration {
	least := 20 * time.Millisecond
	if info.Kind != "local" {
		least = 500 * time.Millisecond
	}
	return min(full, max(full/8, least))
}

// betweenLoads estimates the time from the end of one load to the next.
func betweenLoads(m experiment.Measure, info lab.Info) time.Duration {
	switch {
	case m.RFC2544:
		return rfcDrain + rfcRest
	case info.Kind == "local":
		return 10 * time.Millisecond
	}
	return 500 * time.Millisecond
}

// longestBetweenLoads bounds it, with an outside generator's start and a slow drain.
const longestBetweenLoads = 15 * time.Second

// send offers pieces at a total rate as one load, after a rest.
func (s *series) send(rate float64, rest time.Duration, pieces ...runner.Piece) (offered, error) {
	if s.Measure.RFC2544 {
		rest, pieces[len(pieces)-1].Linger = rfcRest, rfcDrain
	}
	if err := clock.Sleep(s.ctx, rest); err != nil {
		return offered{}, err
	}
	load, err := s.Offer(s.ctx, s.at, pieces...)
	if err != nil {
		return offered{}, err
	}
	pass := load.Passing()
	o := offered{load, search.Outcome{Rate: rate, Offered: pass.Offered, Received: pass.Received}}
	for _, p := range pieces {
		o.Duration += p.Duration
	}
	o.Behind = !load.KeptPace() || pass.Offered == 0 || o.Loss() > 0 && load.Blame() == results.LimitGenerator
	s.at, s.loads = 0, append(s.loads, o)
	return o, nil
}

// offer is a search.Offer.
func (s *series) offer(rate float64, d time.Duration) (search.Outcome, error) {
	o, err := s.send(rate, 0, runner.Piece{Duration: d, Rates: s.rates(rate)})
	return o.Outcome, err
}

func (s *series) last() offered { return s.loads[len(s.loads)-1] }

func (s *series) where(match func(offered) bool) []offered {
	return slices.DeleteFunc(slices.Clone(s.loads), func(o offered) bool { return !match(o) })
}

// slowGenerator is the limit where the generator could offer no more.
func (s *series) slowGenerator() results.Limit {
	if o := s.last(); o.SharedCore && !o.Wire {
		return results.LimitSharedCore
	}
	return results.LimitGenerator
}

func (s *series) metric(name, unit string, value float64, better results.Better) {
	s.Record.Metrics = append(s.Record.Metrics, results.Metric{Name: name, Unit: unit, Value: value, Better: better})
}

func (s *series) doubt(code, remedy, format string, args ...any) {
	if !slices.ContainsFunc(s.Record.Doubts, func(d results.Doubt) bool { return d.Code == code }) {
		s.Record.Doubts = append(s.Record.Doubts, results.Doubt{Code: code, Message: fmt.Sprintf(format, args...), Remedy: remedy})
	}
}

// keep records the ledgers of all loads together, and the counters and rates of
// the one that is shown. A doubt about the measurement counts if half of the
// deciding loads raise it, and a fault of the device if any load does.
func (s *series) keep(shown offered, deciding []offered) error {
	r := s.Record
	r.Ledger, r.Counters, r.Streams = &results.Ledger{}, shown.ByHost, shown.StreamRecords()
	for i := range r.Streams {
		r.Streams[i].Ledger = results.Ledger{}
	}
	for _, o := range s.loads {
		r.Ledger.Add(o.Ledger())
		for i, stream := range o.StreamRecords() {
			r.Streams[i].Ledger.Add(stream.Ledger)
		}
		for _, d := range o.Doubts() {
			if d.Code == "firewall-leak" || d.Code == "state-table-full" || d.Code == "pause-frames" {
				s.doubt(d.Code, d.Remedy, "%s", d.Message)
			}
		}
	}
	raised := map[string]int{}
	for _, o := range deciding {
		for _, d := range o.Doubts() {
			// Whether the generator was the limit is for the kind to say.
			if d.Code == "generator-limited" || d.Code == "stall" && o.Behind {
				continue
			}
			if raised[d.Code]++; 2*raised[d.Code] >= len(deciding) {
				s.doubt(d.Code, d.Remedy, "%s", d.Message)
			}
		}
	}
	var table strings.Builder
	table.WriteString("intended_pps,seconds,offered,received,loss_percent,kept_pace\n")
	for _, o := range s.loads {
		fmt.Fprintf(&table, "%.1f,%.6f,%d,%d,%.6g,%t\n", o.Outcome.Rate, o.Duration.Seconds(), o.Offered, o.Received, 100*o.Loss(), !o.Behind)
	}
	return s.save("loads.csv", table.String())
}

func (s *series) save(name, text string) error {
	err := os.MkdirAll(s.Dir, 0o777)
	if err == nil {
		err = os.WriteFile(filepath.Join(s.Dir, name), []byte(text), 0o666)
	}
	if err != nil {
		return fmt.Errorf("can't keep the trial's loads: %w; make room and use --resume", err)
	}
	return nil
}
