package explain

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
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

// freeBSDLead is the load before a probe starts. Three times as much follows
// its window, for dtrace takes up to a second or so to compile and attach.
const freeBSDLead = 500 * time.Millisecond

const (
	// hwpmc's own name for "cycles" is the TSC, which can't be sampled.
	pmcCycles = "UNHALTED_CORE_CYCLES"
	// pmcCounterPeriod is pmcstat's default.
	pmcCounterPeriod = 65536

	pmcCheck = `kldstat -q -m hwpmc || { echo "hwpmc is not loaded" >&2; exit 1; }
pmcstat -S "$EVENT" -O /dev/null true >/dev/null`
	cpuFacts    = `sysctl -n hw.ncpu && { sysctl -n hw.clockrate || sysctl -n dev.cpu.0.freq || echo 0; } 2>/dev/null`
	dtraceCheck = `dtrace -q -n 'BEGIN { exit(0); }'`
	// -c and -n apply to the events after them. $EVENTS is split on purpose.
	pmcRecord = `set -f; pmcstat -q ${CPUS:+-c "$CPUS"} $EVENTS -O "$TWICE_FILES/twice.pmc" sleep "$WINDOW"`
	pmcRead   = `cd "$TWICE_FILES" && trap 'rm -f twice.pmc twice.graph' EXIT &&
pmcstat -q -R twice.pmc -z 100 -G twice.graph >&2 && cat twice.graph`
	dtraceRun = `dtrace -q -x stackframes=100 -x aggsize=16m -n "$SCRIPT"`

	// Each D program counts for $WINDOW nanoseconds from its own start.
	dtraceWindow = `BEGIN { end = timestamp + $WINDOW; }
tick-50ms /timestamp >= end/ { exit(0); }
`
	dtraceSample = `profile-$HERTZ /arg0 && timestamp < end && ($CPUS)/ { @kernel[stack()] = count(); }
profile-$HERTZ /!arg0 && timestamp < end && ($CPUS)/ { @user[ustack()] = count(); }`
	// ether_input may be given a list of packets; ether_nh_input gets each.
	dtraceTrace = `fbt::ether_nh_input:entry /timestamp < end/ { self->start = timestamp; }
fbt::ether_output:entry /self->start/ { @time = quantize(timestamp - self->start); }
fbt::ether_output:entry /self->start && self->start % 509 == 0/ { @path[stack()] = count(); }
fbt::ether_output:entry, fbt::ether_nh_input:return /self->start/ { self->start = 0; }`
)

// freeBSD probes with the system's own tools: pmcstat where hwpmc works, and DTrace.
type freeBSD struct {
	host host.Host
	lead time.Duration
	req  probe.Request

	cycles   uint64 // between samples of pmcstat, or 0 where DTrace samples
	counters []string
	unprobed results.ProbedLoad
	found    probe.Findings
}

func (f *freeBSD) run(ctx context.Context, at clock.Time, script string, env map[string]string) (host.Outcome, error) {
	outcomes, err := f.host.Run(ctx, host.Batch{At: at, Commands: []host.Command{{Script: script, Env: env, Capture: true, Timeout: 2 * time.Minute}}})
	if err != nil {
		return host.Outcome{}, err
	}
	return outcomes[0], outcomes[0].Err()
}

func (f *freeBSD) open(ctx context.Context, req probe.Request) (opened probe.Opened, err error) {
	f.req, f.found.Method = req, "DTrace"
	facts, err := f.run(ctx, 0, cpuFacts, nil)
	if err != nil {
		return opened, err
	}
	var cpus, megahertz int
	if _, err := fmt.Sscan(string(facts.Stdout), &cpus, &megahertz); err != nil {
		return opened, fmt.Errorf("sysctl gave %.40q for the number and the speed of the CPUs", facts.Stdout)
	}
	f.found.CPUs = cmp.Or(len(req.CPUs), cpus)
	miss := func(what string, err error, remedy string) {
		opened.Missing = append(opened.Missing, results.Missing{What: what, Reason: err.Error(), Remedy: remedy})
	}

	const loadPMC = "run as root, after: kldload hwpmc"
	pmcErr := errors.New("cpu-clock was asked for, and pmcstat samples cycles")
	if req.Clock != probe.CPUClock {
		if _, pmcErr = f.run(ctx, 0, pmcCheck, map[string]string{"EVENT": pmcCycles}); pmcErr == nil && megahertz <= 0 {
			pmcErr = errors.New("the speed of the CPUs is unknown")
		}
	}
	for _, event := range req.Counters {
		err := pmcErr
		if err == nil {
			_, err = f.run(ctx, 0, pmcCheck, map[string]string{"EVENT": event})
		}
		if err != nil {
			miss("count of "+event, err, loadPMC+"; 'pmcstat -L' lists the events")
		} else {
			f.counters = append(f.counters, event)
		}
	}
	_, dtraceErr := f.run(ctx, 0, dtraceCheck, nil)
	if opened.Trace = dtraceErr == nil; !opened.Trace {
		miss("time in the device", dtraceErr, "run as root, after: kldload dtraceall")
	}
	switch {
	case pmcErr == nil:
		f.cycles = uint64(megahertz*1e6/req.Frequency) | 1
		f.found.Event, f.found.Period = probe.Cycles, 1e3*float64(f.cycles)/float64(megahertz)
		f.found.Notes = []string{fmt.Sprintf("Cycles are turned into time at the nominal %d MHz. With turbo on, the times are too long by its factor.", megahertz)}
	case opened.Trace && req.Clock != probe.Cycles:
		f.found.Event, f.found.Period = "DTrace's profile provider", 1e9/float64(f.hertz())
		f.found.Notes = []string{"DTrace took the samples, and it is blind where interrupts are off. pmcstat was not used: " + pmcErr.Error() + "."}
	default:
		miss("profile", pmcErr, loadPMC)
	}
	opened.Sample = f.found.Event != ""
	return opened, ctx.Err()
}

// hertz is out of step with the kernel's tick, and within what DTrace allows.
func (f *freeBSD) hertz() int { return max(1, min(f.req.Frequency, 5000)-11) }

// turns is one long one, as the tools are slow to start.
func (f *freeBSD) turns(total time.Duration) (int, time.Duration) { return 1, max(total, 4*f.lead) }

func (f *freeBSD) load(ctx context.Context, mode probe.Mode, d time.Duration, offer loader) (loaded *load.Load, probed results.ProbedLoad, err error) {
	if mode == unprobed || f.unprobed.Seconds == 0 {
		// Each probed load is worked out against an unprobed one, so that comes first.
		if loaded, err = offer(ctx, 0, d); err != nil {
			return loaded, probed, err
		}
		if f.unprobed = whole(loaded); mode == unprobed {
			return loaded, f.unprobed, nil
		}
	}
	script, env := f.command(mode, d)
	start := clock.Now().Add(f.lead)
	var (
		outcome host.Outcome
		toolErr error
		tool    sync.WaitGroup
	)
	// The command is armed before the load, which may starve the device's user space.
	tool.Go(func() { outcome, toolErr = f.run(ctx, start.Add(f.lead), script, env) })
	loaded, err = offer(ctx, start, d+4*f.lead)
	tool.Wait()
	if err = cmp.Or(err, toolErr); err != nil {
		return loaded, probed, err
	}
	inside := outcome.Started >= loaded.Start && outcome.Started.Add(outcome.Took) <= loaded.End
	if script == pmcRecord {
		if outcome, err = f.run(ctx, 0, pmcRead, nil); err != nil {
			return loaded, probed, err
		}
	}
	if !inside {
		return loaded, probed, errors.New("the probe ran past the load, perhaps as the load starved the device's user space; lower traffic.rate")
	}
	return loaded, within(whole(loaded), f.unprobed, d.Seconds()), f.read(mode, outcome.Stdout)
}

// within is what passed in a window of a load that went at the unprobed rate outside it.
func within(load, unprobed results.ProbedLoad, window float64) results.ProbedLoad {
	outside := (load.Seconds - window) / unprobed.Seconds
	inside := func(all, usual int64) int64 { return max(0, all-int64(math.Round(float64(usual)*outside))) }
	return results.ProbedLoad{Seconds: window, Received: inside(load.Received, unprobed.Received), Dropped: inside(load.Dropped, unprobed.Dropped)}
}

func (f *freeBSD) command(mode probe.Mode, d time.Duration) (script string, env map[string]string) {
	var cpus []string
	for _, cpu := range f.req.CPUs {
		cpus = append(cpus, strconv.Itoa(cpu))
	}
	if mode == probe.Sample && f.cycles != 0 {
		events := fmt.Sprintf("-n %d -S %s", f.cycles, pmcCycles)
		for _, event := range f.counters {
			events += fmt.Sprintf(" -n %d -S %s", pmcCounterPeriod, event)
		}
		return pmcRecord, map[string]string{"CPUS": strings.Join(cpus, ","), "EVENTS": events, "WINDOW": fmt.Sprintf("%.3f", d.Seconds())}
	}
	program, onCPUs := dtraceSample, "1"
	if mode == probe.Trace {
		program = dtraceTrace
	}
	if cpus != nil {
		onCPUs = "cpu == " + strings.Join(cpus, " || cpu == ")
	}
	fill := strings.NewReplacer("$WINDOW", fmt.Sprint(d.Nanoseconds()), "$HERTZ", fmt.Sprint(f.hertz()), "$CPUS", onCPUs)
	return dtraceRun, map[string]string{"SCRIPT": fill.Replace(dtraceWindow + program)}
}

func (f *freeBSD) read(mode probe.Mode, output []byte) error {
	if len(bytes.TrimSpace(output)) == 0 {
		return nil // no packet passed the probes
	}
	if mode == probe.Sample && f.cycles != 0 {
		return f.readCallgraphs(output)
	}
	file, err := profile.Parse("dtrace", output, "")
	if err != nil {
		return err
	}
	if mode == probe.Sample {
		f.found.Stacks = file.Stacks
		return nil
	}
	f.found.Paths = profile.Stacks{}
	for key, packets := range file.Stacks {
		f.found.Paths[key+";ether_output"] = packets // stack() starts at the caller
	}
	for _, h := range file.Histograms {
		for _, b := range h.Buckets {
			low, lowErr := strconv.ParseInt(b.Value, 10, 62)
			packets, err := strconv.ParseInt(b.Count, 10, 64)
			if lowErr == nil && err == nil && low >= 0 && packets > 0 {
				f.found.Times = append(f.found.Times, results.TimeBucket{Low: low, High: max(1, 2*low), Packets: packets})
			}
		}
	}
	return nil
}

// readCallgraphs finds each counter by its name. Cycles are the event that is
// left, as pmcstat may print the processor's name for them.
func (f *freeBSD) readCallgraphs(output []byte) error {
	first, err := profile.Parse("pmcstat", output, "")
	if err != nil {
		return err
	}
	f.found.Counters = map[string]profile.Stacks{}
	for _, event := range first.Events {
		file, err := profile.Parse("pmcstat", output, event)
		if err != nil {
			return err
		}
		switch i := slices.IndexFunc(f.counters, func(name string) bool { return strings.EqualFold(name, event) }); {
		case i >= 0:
			f.found.Counters[f.counters[i]] = file.Stacks.Scaled(pmcCounterPeriod)
		case f.found.Stacks != nil:
			return fmt.Errorf("can't tell cycles among pmcstat's events %s; name counters as 'pmcstat -L' does", strings.Join(first.Events, ", "))
		default:
			f.found.Stacks = file.Stacks
		}
	}
	return nil
}

func (f *freeBSD) finish(context.Context) (probe.Findings, error) { return f.found, nil }
