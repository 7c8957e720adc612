package measure

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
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
	// memories has the cases that were sounded, with nil for a device that has none.
	memories map[string]*memory
}

func init() { kinds["forwarding"] = func() Kind { return &forwarding{memories: map[string]*memory{}} } }

func (*forwarding) Plan(_ *path.Path, m experiment.Measure, _ lab.Info) (Needs, error) {
	return Needs{Traffic: m.Duration, Longest: 2 * m.Duration}, nil
}

func (k *forwarding) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	all, err := k.MeasureInTurns(ctx, []*Subject{t}, at)
	if err != nil {
		return nil, err
	}
	return all[0], nil
}

// entrant is a subject while it is being measured.
type entrant struct {
	*Subject
	*Result
	load *load.Load
}

func (k *forwarding) MeasureInTurns(ctx context.Context, subjects []*Subject, at clock.Time) (all []*Result, err error) {
	var entrants []*entrant
	for _, t := range subjects {
		e := &entrant{Subject: t, Result: newResult()}
		entrants = append(entrants, e)
		all = append(all, e.Result)
	}
	if at != 0 { // run steps start with this load, so no other can stand in for it
		err = takeTurns(ctx, entrants, at)
	} else {
		err = k.measure(ctx, entrants)
	}
	if err != nil {
		return nil, err
	}
	for _, e := range entrants {
		e.keep()
	}
	return all, nil
}

// measure lets the entrants take turns, but for those whose device has memory.
func (k *forwarding) measure(ctx context.Context, entrants []*entrant) error {
	remembers := func(e *entrant) bool { return k.memories[e.Case.Name] != nil }
	if err := k.sound(ctx, entrants, func(e *entrant) bool { return e.Warm.Held }); err != nil {
		return err
	}
	together := slices.DeleteFunc(slices.Clone(entrants), remembers)
	for len(together) > 0 {
		if err := takeTurns(ctx, together, 0); err != nil {
			return err
		}
		if len(together) == 1 || !k.repeat(together) {
			break
		}
	}
	// A sounding may be faster than the user's rate, so it comes last where it can.
	if err := k.sound(ctx, together, func(e *entrant) bool { return e.load.Held() || plan.MayRemember(e.Case) }); err != nil {
		return err
	}
	for _, e := range entrants {
		var err error
		if remembers(e) {
			err = k.memories[e.Case.Name].outlast(ctx, e)
		} else if len(together) == 1 && fades(e.load) {
			err = e.outlastFading(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sound looks for memory in the suspects' devices, once in a run.
func (k *forwarding) sound(ctx context.Context, entrants []*entrant, suspect func(*entrant) bool) (err error) {
	for _, e := range entrants {
		if _, sounded := k.memories[e.Case.Name]; !sounded && canSound(e.Subject) && suspect(e) {
			if k.memories[e.Case.Name], err = findMemory(ctx, e.Subject); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *entrant) keep() {
	l := e.load
	e.Loads = []*load.Load{l}
	e.Ledger = new(l.Ledger())
	e.ByStream = l.StreamRecords()
	e.Limit = l.Limit()
	e.Doubts = append(l.Doubts(), e.Doubts...)
	e.Slices = l.Slices
	e.Counters = l.ByHost
	// Elsewhere, overload can't be told from intent.
	if share := l.Discarded(); e.Info.Namespaces && share > 0.005 {
		e.Doubts.Raise(results.DeviceDiscards,
			"a rule or a queue dropped %.1f%% of what the device took in, so the rate shows its policy, not only its speed", 100*share)
	}
	if e.Traffic.Renews() && e.Info.Namespaces && l.Discarded() > 0.1 {
		d := e.Doubts.Raise(results.DeviceMemory, "a limiter would save up while the table is emptied, and so read too high")
		d.Remedy = `measure a limit on new connections with the kind "connections"`
	}
	if e.Limit == results.LimitSharedCore && e.Info.Namespaces && !e.Info.SharedCore {
		e.Notes = append(e.Notes, fmt.Sprintf("In %q the device's own thread did no work, so it forwarded on the generator's core. "+
			"Turning GRO off on its port does that.", e.Case.Name))
	}
	e.add(results.Forwarded.Of(l.Rate()))
	e.addBesideRate(l)
	if !e.Traffic.Renews() { // else the table has whatever the last bout left
		e.addState(l)
	}
}

func takeTurns(ctx context.Context, entrants []*entrant, at clock.Time) error {
	var drains []time.Duration
	var paths []*load.Traffic
	for _, e := range entrants {
		drains = append(drains, e.Warm.Drain)
		paths = append(paths, e.Traffic)
	}
	first, plans := entrants[0], make([][]load.Slice, len(entrants))
	random := plan.Random(^first.Seed, first.Round)
	for _, turn := range plan.Turns(random, drains, first.Measure.Duration, cmp.Or(first.Measure.Slice, defaultSlice)) {
		cutUp := entrants[turn.Case].cut
		if entrants[turn.Case].Outside() {
			cutUp = cutByClock
		}
		plans[turn.Case] = append(plans[turn.Case], cutUp(turn)...)
	}
	loads, err := load.InTurns(ctx, at, paths, plans)
	for i, l := range loads {
		entrants[i].load = l
	}
	return err
}

// repeat leaves out what other work disturbed, and reports whether the turns
// are better taken again.
func (k *forwarding) repeat(entrants []*entrant) bool {
	spoilt, first := false, entrants[0]
	for _, e := range entrants {
		if leaveOutDisturbed(e.load) {
			first.Notes = append(first.Notes,
				"Some slices in which other work held a core are left out of the samples. The ledgers and the rate over time keep them.")
		}
		spoilt = spoilt || e.load.Spoilt()
	}
	// What decides is the scheduler's account, never the rates, so repeating
	// favours no verdict. On a machine that stays busy it would not help.
	if allowed := 2 + (first.Round-1)/8*2; !spoilt || k.repeats >= allowed {
		return false
	}
	k.repeats++
	first.Notes = append(first.Notes, "Other work spoilt the turns of a round, and they were measured again.")
	return true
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
func (t *Subject) cut(turn plan.Turn) []load.Slice {
	if turn.LeadIn == 0 {
		return []load.Slice{{At: turn.At, Duration: turn.Duration}}
	}
	return t.unbroken(turn.LeadIn, turn.Duration, 1, nil)
}

// unbroken is a lead-in, and then at least so many slices without a pause.
func (t *Subject) unbroken(leadIn, duration, fewest time.Duration, rates []float64) []load.Slice {
	const most = 200
	slices := []load.Slice{{Duration: leadIn, LeadIn: true, Rates: rates}}
	n := min(max(fewest, duration/t.Info.Timing().Slice), most)
	for range n {
		slices = append(slices, load.Slice{Follows: true, Duration: duration / n, Rates: rates})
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
	r.addCPU(l)
}

func (r *Result) addCPU(l *load.Load) {
	var total float64
	for _, core := range slices.Sorted(maps.Keys(l.CPU)) {
		r.Cores = append(r.Cores, results.Core{Number: core, Percent: 100 * l.CPU[core]})
		total += 100 * l.CPU[core]
	}
	if l.CPU != nil {
		r.add(results.CPU.Of(total))
	}
}

func (r *Result) addState(l *load.Load) {
	counters := l.ByHost[experiment.DUT]
	if entries := counters[device.StateEntries]; entries > 0 {
		r.metric("state-entries", "entries", float64(entries), "")
		if bytes := counters[device.StateBytes]; bytes > 0 {
			r.metric("state-memory", results.Bytes, float64(bytes), "")
		}
	}
}
