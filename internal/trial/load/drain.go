package load

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/lab"
	"twice/internal/results"
)

// longestDrain lets a queue of 10 MB run out at 1 Mb/s.
const longestDrain = 2 * time.Minute

// drain reads until the counts have come to rest. Counters that are read while
// frames are in flight would show loss that never happened.
func (o *offering) drain(ctx context.Context) error {
	pause, patience := o.Info.Timing().Poll, o.Info.Timing().Patience
	if o.plan[0].Brief {
		patience = 5 * pause
	}
	// A driver that is slow to publish its counters would give them to the next load.
	linger := max(o.plan[len(o.plan)-1].Linger, o.refresh()*11/10)
	if err := clock.Sleep(ctx, linger); err != nil {
		return err
	}
	deadline := time.Now().Add(longestDrain)
	slowState := o.slowState()
	var first *reading // for the processor's use, as each reading adds to that
	changed, received, held := time.Now(), int64(-1), int64(0)
	for wait := time.Duration(0); ; wait = min(max(pause, 2*wait), patience/4) {
		if err := clock.Sleep(ctx, wait); err != nil {
			return err
		}
		after, err := o.recount(ctx, !slowState)
		if err != nil {
			return err
		}
		first = cmp.Or(first, &after)
		if o.Info.Namespaces { // there a reading costs the device's threads nothing, so the last is best
			first = &after
		}
		// A device that works in batches may send for a while before anything arrives.
		l := o.load.Ledger()
		still := l.Received == received && l.Dropped[results.AtDUT] == held && !after.queued()
		if !still {
			changed, received, held = time.Now(), l.Received, l.Dropped[results.AtDUT]
		}
		// What the device holds looks like what it dropped, so loss there needs a second look.
		inside := l.Offered-l.Received-l.Dropped[results.AtIngress] > 0
		settled := l.Unexplained == 0 && (!inside || still && time.Since(changed) >= 3*pause)
		if settled || time.Since(changed) > patience || time.Now().After(deadline) {
			break
		}
	}
	if slowState {
		if _, err := o.recount(ctx, true); err != nil {
			return err
		}
	}
	o.work = o.workUntil(*first)
	return o.addShapes(ctx)
}

// addShapes fetches what the sinks found in the frames that they kept.
func (o *offering) addShapes(ctx context.Context) error {
	return lab.All(slices.Collect(maps.Keys(o.sinks)), func(host string) error {
		counts, err := o.sinks[host].Read(ctx, o.ids, true)
		for k, s := range o.Streams {
			if s.Receiver.Name == host && k < len(counts.Shapes) {
				o.load.Streams[k].Shapes = counts.Shapes[k]
			}
		}
		return err
	})
}

// recount reads the counters, and makes the load of them.
func (o *offering) recount(ctx context.Context, state bool) (after reading, err error) {
	if after, err = o.read(ctx, o.ids, state); err != nil {
		return after, err
	}
	if o.load, err = o.count(after); err != nil {
		return after, fault.Devicef("an impossible sample: %w", err)
	}
	return after, nil
}
