package load

import (
	"context"
	"math"
	"net/netip"
	"slices"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/lists"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/netconf"
	"twice/internal/packet/generator"
	"twice/internal/plan/device"
)

// New connections would fill any table within seconds. So their load is sent in
// bouts, and the table is emptied before each. Any other load is one bout.

// Renews reports whether loads are sent in bouts.
func (t *Traffic) Renews() bool { return t.Case.Renews() && t.Table.Entries > 0 }

// Forget takes the new connections out of the device's table, if it has one.
func (t *Traffic) Forget(ctx context.Context) error {
	if !t.Renews() {
		return nil
	}
	change := device.Forgetting(t.Case.Device, t.sourcesIn(experiment.New), t.Case.Has(experiment.Established))
	_, err := netconf.Apply(ctx, t.dut().Host, []device.Change{change}, nil)
	return err
}

func (t *Traffic) sourcesIn(states ...experiment.State) (sources []netip.Prefix) {
	for _, s := range t.Streams {
		if !s.Back && slices.Contains(states, s.State) {
			sources = lists.AppendNew(sources, s.Src)
		}
	}
	return sources
}

// forgetAfterwards has a device that outlives the trial drop its connections at the end.
func (t *Traffic) forgetAfterwards(ctx context.Context) error {
	dut, sources := t.dut(), t.sourcesIn(experiment.New, experiment.Established)
	if dut == nil || dut.Host.Info().Disposable || sources == nil {
		return nil
	}
	script := device.ForgetScript(dut.Host.Info().System, t.Case.Device, sources)
	return dut.Host.Journal(ctx, host.Undo{What: "the traffic's connections", Script: script})
}

// Allowance returns the most frames of a lane in one bout, or 0 for any number.
func (t *Traffic) Allowance(lane int) int {
	if s := t.lanes[lane]; !t.Renews() || s.State != experiment.New || s.Back {
		return 0
	}
	return min(t.lanes[lane].Flows, t.frames[lane].Flows, t.Room())
}

func (o *offering) renews() bool { return o.Renews() && !o.handshake() }

// start returns when a slice is planned to begin, within the load.
func (o *offering) start(i int) time.Duration {
	var after time.Duration
	for ; i > 0 && o.plan[i].Follows; i-- {
		after += o.plan[i-1].Duration
	}
	return o.plan[i].At + after
}

const never = time.Duration(math.MaxInt64)

// fitsUntil returns when the first slice begins that the next bout has no room for.
// One that is too long by itself is shortened.
func (o *offering) fitsUntil() time.Duration {
	// The rest is for a generator that speeds up. Beyond it the allowance cuts a slice short.
	const planned = 0.8
	frames := make([]float64, len(o.Streams))
	for i := o.done; o.renews() && i < len(o.plan); i++ {
		for k, rate := range o.plan[i].Rates {
			if rate == generator.Max {
				rate = o.unpaced[k]
			}
			frames[k] += rate * o.plan[i].Duration.Seconds()
			switch most := planned * float64(o.Allowance(k)); {
			case most == 0 || frames[k] <= most:
			case i > o.done:
				return o.start(i)
			case o.plan[i].Count == 0 && !math.IsInf(rate, 0): // so that it ends for every sender
				o.plan[i].Duration = max(1, time.Duration(most/rate*float64(time.Second)))
			}
		}
	}
	return never
}

// nextBout chooses the slices to send next. It returns when the first of them was
// planned to begin, or never if none is left.
func nextBout(offerings []*offering) (from time.Duration) {
	from, until := never, never
	for _, o := range offerings {
		o.done = o.until
		if o.done < len(o.plan) {
			from, until = min(from, o.start(o.done)), min(until, o.fitsUntil())
		}
	}
	for _, o := range offerings {
		for o.until < len(o.plan) && o.start(o.until) < until {
			o.until++
		}
		if o.done > 0 && o.done < o.until {
			o.plan[o.done].At, o.plan[o.done].Follows = o.start(o.done), false
		}
	}
	return from
}

// renew readies the devices for a bout. The last frames of all must have left
// first, as emptying a table takes the core that they share.
func renew(ctx context.Context, offerings []*offering) error {
	var quiet clock.Time
	for _, o := range offerings {
		for _, sent := range o.sent {
			drain := min(o.drained*5/4+o.Info.Timing().Poll/4, time.Second)
			quiet = max(quiet, sent[len(sent)-1].End.Add(drain))
		}
	}
	if err := clock.SleepUntil(ctx, quiet); err != nil {
		return err
	}
	return lab.All(offerings, func(o *offering) error {
		if !o.renews() || o.done == o.until {
			return nil
		}
		return o.Forget(ctx)
	})
}

// learnRates keeps what the generators offered at "max" in the last bout.
func (o *offering) learnRates() {
	for k, s := range o.Streams {
		var frames, seconds float64
		for i := o.done; i < o.until; i++ {
			if o.plan[i].Rates[k] == generator.Max {
				offered, _ := o.offered(i, k)
				sent := o.sent[s.Sender.Name][i]
				frames += float64(offered)
				seconds += sent.End.Sub(sent.Start).Seconds()
			}
		}
		if frames > 0 {
			o.unpaced[k] = frames / seconds
		}
	}
}
