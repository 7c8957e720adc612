package measure

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan"
	"twice/internal/results"
	"twice/internal/trial/runner"
)

// defaultSlice is short enough that the cases of a cycle meet the same noise,
// and long enough that waking the device costs under 1% of it.
const defaultSlice = 10 * time.Millisecond

// forwarding offers each stream's rate, and counts what arrives.
type forwarding struct {
	repeats int // of turns that other work spoilt
}

func (*forwarding) Plan(_ *experiment.Case, m experiment.Measure, _ lab.Info) (runner.Needs, error) {
	return runner.Needs{Traffic: m.Duration, Sliced: true}, nil
}

func (k *forwarding) Measure(ctx context.Context, trials []*runner.Trial, at clock.Time) error {
	first := trials[0]
	slice := cmp.Or(first.Measure.Slice, defaultSlice)
	var needs []plan.Need
	for _, t := range trials {
		needs = append(needs, t.Warm.Need)
	}
	pieces := make([][]runner.Piece, len(trials))
	for _, turn := range plan.Turns(plan.Random(^first.Seed, first.Record.Round), needs, first.Measure.Duration, slice) {
		cutUp := cut
		if trials[turn.Case].Outside() {
			cutUp = cutByClock
		}
		pieces[turn.Case] = append(pieces[turn.Case], cutUp(turn)...)
	}
	loads, err := runner.Offer(ctx, at, trials, pieces)
	if err != nil {
		return err
	}
	// A rate limiter's burst may have outlasted the warm-up.
	again := false
	for i, t := range trials {
		if len(trials) > 1 && !t.Warm.Unbroken && loads[i].Discarded() > 0 {
			t.Warm.Unbroken, again = true, true
		}
	}
	// What decides is the scheduler's account, never the rates, so repeating
	// favours no verdict. On a machine that stays busy it would not help.
	spoilt := false
	for i, t := range trials {
		if len(trials) > 1 {
			leaveOutDisturbed(t, loads[i])
			spoilt = spoilt || loads[i].Spoilt()
		}
	}
	if allowed := 2 + (first.Record.Round-1)/8*2; spoilt && !again && k.repeats < allowed {
		k.repeats, again = k.repeats+1, true
		first.Note("Other work spoilt the turns of a round, and they were measured again.")
	}
	if again {
		return k.Measure(ctx, trials, 0)
	}
	for i, t := range trials {
		t.Keep(loads[i])
		// Elsewhere, overload can't be told from intent.
		if share := loads[i].Discarded(); t.Info.Kind == "local" && share > 0.005 {
			t.Record.Doubts = append(t.Record.Doubts, results.Doubt{
				Code:    "device-discards",
				Message: fmt.Sprintf("the device dropped %.1f%% of the load by a rule or a queue, so the rate shows its policy, not only its speed", 100*share),
				Remedy:  `send only what it lets pass, and the rest as a stream with expect = "drop"; for a rate limiter this is as it should be`,
			})
		}
		t.Record.Metrics = append([]results.Metric{
			{Name: "forwarded", Unit: "pps", Value: loads[i].Rate(), Better: results.Higher},
		}, besideRate(t, loads[i])...)
	}
	return nil
}

func leaveOutDisturbed(t *runner.Trial, load *runner.Load) {
	whole := load.Rate()
	if load.MarkDisturbed() == 0 {
		return
	}
	gain := load.Rate() / whole
	load.Bits *= gain
	for i := range load.Streams {
		load.Streams[i].Rate *= gain
	}
	t.Note("Some slices in which other work held a core are left out of the samples. The ledgers and the rate over time keep them.")
}

// cut makes a turn's pieces. An unbroken turn is still counted in slices, so
// that its rate over time shows.
func cut(turn plan.Turn) []runner.Piece {
	if turn.LeadIn == 0 {
		return []runner.Piece{{At: turn.At, Duration: turn.Duration}}
	}
	const shortest, most = 50 * time.Millisecond, 200
	pieces := []runner.Piece{{At: turn.At, Duration: turn.LeadIn, LeadIn: true}}
	n := min(max(1, turn.Duration/shortest), most)
	for range n {
		pieces = append(pieces, runner.Piece{Follows: true, Duration: turn.Duration / n})
	}
	return pieces
}

// cutByClock is cut for a sink whose count is only read from time to time. The
// slices lie well inside the load, where the rate is steady, so that neither
// queues nor an error of the clocks change what they count.
func cutByClock(turn plan.Turn) []runner.Piece {
	const edge, most = 250 * time.Millisecond, 200
	pieces := []runner.Piece{{At: turn.At, Duration: max(edge, turn.LeadIn), LeadIn: true}}
	n := min(max(1, turn.Duration/edge), most)
	for range n {
		pieces = append(pieces, runner.Piece{Follows: true, Duration: turn.Duration / n})
	}
	return append(pieces, runner.Piece{Follows: true, Duration: edge, LeadIn: true})
}

// besideRate lists the metrics that go with a packet rate.
func besideRate(t *runner.Trial, load *runner.Load) []results.Metric {
	metrics := []results.Metric{{Name: results.MetricBits, Unit: "bps", Value: load.Bits}}
	if rate := t.LineRate(); rate > 0 {
		metrics = append(metrics, results.Metric{Name: results.MetricLineRate, Unit: "pps", Value: rate})
	}
	counters := load.ByHost[experiment.DUT]
	if entries := counters["state.entries"]; entries > 0 {
		metrics = append(metrics, results.Metric{Name: "state-entries", Unit: "entries", Value: float64(entries)})
		if bytes := counters["state.bytes"]; bytes > 0 {
			metrics = append(metrics, results.Metric{Name: "state-memory", Unit: "bytes", Value: float64(bytes)})
		}
	}
	return metrics
}
