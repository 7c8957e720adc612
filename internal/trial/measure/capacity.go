package measure

import (
	"context"
	"fmt"
	"slices"
	"strings"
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

// capacity finds the most connections that the device holds at once.
type capacity struct{}

func init() { kinds["capacity"] = func() Kind { return capacity{} } }

func (capacity) Plan(p *path.Path, _ experiment.Measure, info lab.Info) (Needs, error) {
	// Four frames for each connection, in some twenty tries.
	longest := 20 * 4 * (20*time.Second + time.Duration(p.Case.Flows())*500*time.Microsecond)
	return Needs{Traffic: 10*time.Second + 40*info.Timing().Between, Longest: longest}, checkOpening(p)
}

// filling is the tries of one trial.
type filling struct {
	*series
	held     map[int]int // by the connections that were opened
	shortage map[int]judge.Shortage
	table    strings.Builder
}

func (capacity) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	if err := clock.SleepUntil(ctx, at); err != nil {
		return nil, err
	}
	f := &filling{series: newSeries(ctx, t, 0), held: map[int]int{}, shortage: map[int]judge.Shortage{}}
	lower, upper, err := search.Capacity{Max: t.Traffic.MostOpen(), Width: 0.005}.Run(f.hold)
	if err != nil {
		return nil, err
	}
	held := f.held[lower]
	f.metric("capacity", results.Connections, float64(held), results.Higher)
	f.metric("lower-bound", results.Connections, float64(held), results.Higher)
	f.metric("upper-bound", results.Connections, float64(max(held, upper)), results.Higher)
	f.explain(held, upper)
	if lower > 0 {
		again, all, err := f.hold(lower)
		if err != nil {
			return nil, err
		}
		if !all {
			d := f.Doubts.Raise(results.Unconfirmed, "the confirming trial held %d of %d connections", again, lower)
			d.Remedy = "the device holds so many only at times; leave a margin"
		}
	}
	f.addState(f.last().Load)
	f.keep(f.last(), nil)
	// To run out is what this kind is for.
	f.Doubts = slices.DeleteFunc(f.Doubts, func(d results.Doubt) bool {
		return d.Code == results.StateTableFull || d.Code == results.NATFull
	})
	f.Files["loads.csv"] = "opened,held,ran_out\n" + f.table.String()
	return f.Result, nil
}

// hold is a search.Hold.
func (f *filling) hold(n int) (held int, all bool, err error) {
	b, err := f.Traffic.NewBatch(f.ctx, n)
	if err != nil {
		return 0, false, err
	}
	err = b.Shake(f.ctx)
	if err == nil && b.Whole() {
		err = b.Prove(f.ctx)
	}
	if err != nil {
		return 0, false, err
	}
	for _, l := range b.Loads {
		f.loads = append(f.loads, offered{Load: l})
	}
	// A device that lets anything pass would also pass the answers to what it has forgotten.
	held, all = b.Open, b.Whole()
	entries := int(b.Last.State.Entries) - b.Others
	switch {
	case all && 10*entries < n && len(f.held) == 0:
		return 0, false, fault.As(fault.Input,
			fault.Unsupportedf(`measure.kind = "capacity": the device tracks no connections of this traffic `+
				"that Twice can see; set dut.stateful, dut.nat, or a dut.ruleset that tests their state"))
	case all && 20*entries < 19*n:
		held, all, b.Shortage = entries, false, judge.NoEntries
	case !all:
		held = min(held, entries)
	}
	f.held[n], f.shortage[n] = held, b.Shortage
	fmt.Fprintf(&f.table, "%d,%d,%s\n", n, held, b.Shortage)
	return held, all, nil
}

func (f *filling) explain(held, upper int) {
	if upper == 0 {
		f.Limit = results.LimitLab
		f.stoppedShort(fmt.Sprintf("with all of %s connections held", wording.Thousands(int64(held))))
		return
	}
	f.Limit, f.Facts[factRanOut] = results.LimitDUT, string(f.shortage[upper])
	switch f.shortage[upper] {
	case judge.NoLeave:
		d := f.Doubts.Raise(results.DeviceDiscards,
			"a rule or a queue refused further connections, so this shows the device's policy, not its table")
		d.Remedy = "for a limit on connections this is as it should be; otherwise send only what the rules pass"
	case judge.NoTime, "":
		f.Limit = results.LimitUnknown
	}
}
