package explain

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab/host"
	"twice/internal/lab/probe"
	"twice/internal/results"
	"twice/internal/results/profile"
	"twice/internal/trial/load"
)

const (
	// pmcLead is the load before pmcstat starts. Three times as much follows its window.
	pmcLead = 500 * time.Millisecond
	// hwpmc's own name for "cycles" is the TSC, which can't be sampled.
	pmcCycles = "UNHALTED_CORE_CYCLES"
	// pmcCounterPeriod is pmcstat's default.
	pmcCounterPeriod = 65536

	pmcCheck = `kldstat -q -m hwpmc || { echo "hwpmc is not loaded" >&2; exit 1; }
pmcstat -S "$EVENT" -O /dev/null true >/dev/null`
	// -c and -n apply to the events after them. $EVENTS is split on purpose.
	pmcRecord = `set -f; pmcstat -q ${CPUS:+-c "$CPUS"} $EVENTS -O "$FOLDER/pmc" sleep "$WINDOW"`
	pmcRead   = `pmcstat -q -R "$FOLDER/pmc" -z 100 -G "$FOLDER/graph" >&2 && cat "$FOLDER/graph"`
	// Its complaint about a missing objdump would be that it can't make a file.
	pmcAnnotate = `command -v objdump >/dev/null || { echo 'there is no objdump' >&2; exit 1; }
pmcannotate "$FOLDER/pmc" "$(sysctl -n kern.bootfile)"`

	loadPMC = "run as root, after: kldload hwpmc"
)

// pmcstat samples with the processor's own counters.
type pmcstat struct {
	*freeBSD
	cycles   uint64 // between samples
	counters []string
}

// openPMC returns nil where cycles can't be sampled, and the reason.
func (f *freeBSD) openPMC(ctx context.Context, megahertz int) (p *pmcstat, err error) {
	check := func(event string) error {
		return f.check(ctx, pmcCheck, map[string]string{"EVENT": event})
	}
	if f.req.Clock == probe.CPUClock {
		err = errors.New("cpu-clock was asked for, and pmcstat samples cycles")
	} else if err = check(pmcCycles); err == nil && megahertz <= 0 {
		err = errors.New("the speed of the CPUs is unknown")
	}
	p = &pmcstat{freeBSD: f, cycles: uint64(megahertz*1e6/f.req.Frequency) | 1}
	for _, event := range f.req.Counters {
		why := err
		if why == nil {
			why = check(event)
		}
		if why != nil {
			f.miss("count of "+event, why, loadPMC+"; 'pmcstat -L' lists the events")
		} else {
			p.counters = append(p.counters, event)
		}
	}
	if err != nil {
		return nil, err
	}
	f.found.Event, f.found.Period = probe.Cycles, 1e3*float64(p.cycles)/float64(megahertz)
	f.note("Cycles are turned into time at the nominal %d MHz. With turbo on, the times are too long by its factor.", megahertz)
	return p, nil
}

func (p *pmcstat) sample(ctx context.Context, d time.Duration, offer loader) (loaded *load.Load, probed results.ProbedLoad, err error) {
	// The load is longer than the window, and what passed outside that is told from an unprobed one.
	unprobed, err := offer(ctx, 0, d)
	if err != nil {
		return nil, probed, err
	}
	events := fmt.Sprintf("-n %d -S %s", p.cycles, pmcCycles)
	for _, event := range p.counters {
		events += fmt.Sprintf(" -n %d -S %s", pmcCounterPeriod, event)
	}
	env := map[string]string{"CPUS": strings.Join(p.cpus(), ","), "EVENTS": events, "WINDOW": fmt.Sprintf("%.3f", d.Seconds())}
	start := clock.Now().Add(pmcLead)
	var (
		outcome host.Outcome
		toolErr error
		tool    sync.WaitGroup
	)
	// The command is armed before the load, which may starve the device's user space.
	tool.Go(func() { outcome, toolErr = p.run(ctx, start.Add(pmcLead), pmcRecord, env) })
	loaded, err = offer(ctx, start, d+4*pmcLead)
	tool.Wait()
	if err = cmp.Or(err, toolErr); err != nil {
		return loaded, probed, err
	}
	if outcome.Started < loaded.Start || outcome.Started.Add(outcome.Took) > loaded.End {
		return loaded, probed, errors.New("the probe ran past the load, perhaps as the load starved the device's user space; " +
			"lower traffic.rate")
	}
	outcome, err = p.run(ctx, 0, pmcRead, nil)
	if err == nil && len(bytes.TrimSpace(outcome.Stdout)) > 0 {
		err = p.readCallgraphs(outcome.Stdout)
		p.annotate(ctx)
	}
	return loaded, within(whole(loaded), whole(unprobed), d.Seconds()), err
}

// annotate adds the view by source line.
func (p *pmcstat) annotate(ctx context.Context) {
	const what = "view by source line"
	if len(p.counters) > 0 {
		p.miss(what, errors.New("pmcannotate can't tell several events apart"), "leave the counters out")
		return
	}
	outcome, err := p.run(ctx, 0, pmcAnnotate, nil)
	if err == nil {
		p.found.Lines, err = profile.ReadAnnotated(string(outcome.Stdout))
	}
	if err != nil {
		p.miss(what, err, "the device needs objdump (pkg install binutils), and its kernel's sources and debugging symbols")
	}
}

// within is what passed in a window of a load that went at the unprobed rate outside it.
func within(load, unprobed results.ProbedLoad, window float64) results.ProbedLoad {
	outside := (load.Seconds - window) / unprobed.Seconds
	inside := func(all, usual int64) int64 { return max(0, all-int64(math.Round(float64(usual)*outside))) }
	return results.ProbedLoad{
		Seconds:  window,
		Received: inside(load.Received, unprobed.Received),
		Dropped:  inside(load.Dropped, unprobed.Dropped),
	}
}

// readCallgraphs finds each counter by its name. Cycles are the event that is
// left, as pmcstat may print the processor's name for them.
func (p *pmcstat) readCallgraphs(output []byte) error {
	first, err := profile.Parse("pmcstat", output, "")
	if err != nil {
		return err
	}
	p.found.Counters = map[string]profile.Stacks{}
	for _, event := range first.Events {
		file, err := profile.Parse("pmcstat", output, event)
		if err != nil {
			return err
		}
		switch i := slices.IndexFunc(p.counters, func(name string) bool { return strings.EqualFold(name, event) }); {
		case i >= 0:
			p.found.Counters[p.counters[i]] = file.Stacks.Scaled(pmcCounterPeriod)
		case p.found.Stacks != nil:
			return fmt.Errorf("can't tell cycles among pmcstat's events %s; name counters as 'pmcstat -L' does",
				strings.Join(first.Events, ", "))
		default:
			p.found.Stacks = file.Stacks
		}
	}
	return nil
}
