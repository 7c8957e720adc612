package measure

import (
	"cmp"
	"context"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/load"
)

// defaultSlice is short enough that the cases of a cycle meet the same noise,
// and long enough that waking the device costs under 1% of it.
const defaultSlice = 10 * time.Millisecond

// forwarding offers each stream's rate, and counts what arrives.
type forwarding struct {
	repeats int // of turns that other work spoilt
}

func init() { kinds["forwarding"] = func() Kind { return &forwarding{} } }

func (*forwarding) Plan(_ *path.Path, m experiment.Measure, _ lab.Info) (Needs, error) {
	return Needs{Traffic: m.Duration}, nil
}

func (k *forwarding) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	all, err := k.MeasureInTurns(ctx, []*Subject{t}, at)
	if err != nil {
		return nil, err
	}
	return all[0], nil
}

func (k *forwarding) MeasureInTurns(ctx context.Context, subjects []*Subject, at clock.Time) (all []*Result, err error) {
	var needs []plan.Need
	for _, t := range subjects {
		needs, all = append(needs, t.Warm.Need), append(all, newResult())
	}
	var loads []*load.Load
	for again := true; again; at = 0 {
		if loads, err = takeTurns(ctx, subjects, needs, at); err != nil {
			return nil, err
		}
		again = len(subjects) > 1 && k.repeat(subjects[0].Round, loads, needs, all[0])
	}
	for i, r := range all {
		l := loads[i]
		r.Ledger, r.ByStream, r.Limit = new(l.Ledger()), l.StreamRecords(), l.Limit()
		r.Doubts, r.Slices, r.Counters = l.Doubts(), l.Slices, l.ByHost
		// Elsewhere, overload can't be told from intent.
		if share := l.Discarded(); subjects[i].Info.Namespaces && share > 0.005 {
			r.Doubts.Raise(results.DeviceDiscards,
				"the device dropped %.1f%% of the load by a rule or a queue, so the rate shows its policy, not only its speed", 100*share)
		}
		r.add(results.Forwarded.Of(l.Rate()))
		r.addBesideRate(l)
	}
	return all, nil
}

func takeTurns(ctx context.Context, subjects []*Subject, needs []plan.Need, at clock.Time) ([]*load.Load, error) {
	first := subjects[0]
	paths, plans := make([]*load.Traffic, len(subjects)), make([][]load.Slice, len(subjects))
	for _, turn := range plan.Turns(plan.Random(^first.Seed, first.Round), needs, first.Measure.Duration, cmp.Or(first.Measure.Slice, defaultSlice)) {
		cutUp := cut
		if subjects[turn.Case].Outside() {
			cutUp = cutByClock
		}
		paths[turn.Case], plans[turn.Case] = subjects[turn.Case].Traffic, append(plans[turn.Case], cutUp(turn)...)
	}
	return load.InTurns(ctx, at, paths, plans)
}

// repeat leaves out what other work disturbed, and reports whether the turns
// are better taken again, with the needs as it has left them.
func (k *forwarding) repeat(round int, loads []*load.Load, needs []plan.Need, r *Result) (again bool) {
	spoilt := false
	for i, l := range loads {
		if !needs[i].Unbroken && l.Discarded() > 0 { // a rate limiter's burst outlasted the warm-up
			needs[i].Unbroken, again = true, true
		}
		if leaveOutDisturbed(l) {
			r.Notes = append(r.Notes, "Some slices in which other work held a core are left out of the samples. The ledgers and the rate over time keep them.")
		}
		spoilt = spoilt || l.Spoilt()
	}
	// What decides is the scheduler's account, never the rates, so repeating
	// favours no verdict. On a machine that stays busy it would not help.
	if allowed := 2 + (round-1)/8*2; spoilt && !again && k.repeats < allowed {
		k.repeats, again = k.repeats+1, true
		r.Notes = append(r.Notes, "Other work spoilt the turns of a round, and they were measured again.")
	}
	return again
}

func leaveOutDisturbed(l *load.Load) bool {
	whole := l.Rate()
	if l.MarkDisturbed() == 0 {
		return false
	}
	gain := l.Rate() / whole
	l.Bits *= gain
	for i := range l.Streams {
		l.Streams[i].Rate *= gain
	}
	return true
}

// cut makes a turn's slices. An unbroken turn is still counted in slices, so
// that its rate over time shows.
func cut(turn plan.Turn) []load.Slice {
	if turn.LeadIn == 0 {
		return []load.Slice{{At: turn.At, Duration: turn.Duration}}
	}
	const shortest, most = 50 * time.Millisecond, 200
	slices := []load.Slice{{At: turn.At, Duration: turn.LeadIn, LeadIn: true}}
	n := min(max(1, turn.Duration/shortest), most)
	for range n {
		slices = append(slices, load.Slice{Follows: true, Duration: turn.Duration / n})
	}
	return slices
}

// cutByClock is cut for a sink whose count is only read from time to time. The
// slices lie well inside the load, where the rate is steady, so that neither
// queues nor an error of the clocks change what they count.
func cutByClock(turn plan.Turn) []load.Slice {
	const edge, most = 250 * time.Millisecond, 200
	slices := []load.Slice{{At: turn.At, Duration: max(edge, turn.LeadIn), LeadIn: true}}
	n := min(max(1, turn.Duration/edge), most)
	for range n {
		slices = append(slices, load.Slice{Follows: true, Duration: turn.Duration / n})
	}
	return append(slices, load.Slice{Follows: true, Duration: edge, LeadIn: true})
}

// addBesideRate adds the metrics that go with a packet rate.
func (r *Result) addBesideRate(l *load.Load) {
	r.add(results.Bits.Of(l.Bits))
	if l.LineRate > 0 {
		r.add(results.LineRate.Of(l.LineRate))
	}
	counters := l.ByHost[experiment.DUT]
	if entries := counters[device.StateEntries]; entries > 0 {
		r.metric("state-entries", "entries", float64(entries), "")
		if bytes := counters[device.StateBytes]; bytes > 0 {
			r.metric("state-memory", results.Bytes, float64(bytes), "")
		}
	}
}
