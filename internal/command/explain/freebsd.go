package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab/host"
	"twice/internal/lab/probe"
	"twice/internal/results"
	"twice/internal/trial/load"
)

const (
	cpuFacts = `sysctl -n hw.ncpu && { sysctl -n hw.clockrate || sysctl -n dev.cpu.0.freq || echo 0; } 2>/dev/null`
	// The trial's own folder goes with the trial. A machine around jails has none.
	makeFolder   = `mktemp -d "${TWICE_FILES:-${TMPDIR:-/tmp}}/twice-probes.XXXXXX"`
	removeFolder = `rm -r "$FOLDER"`
)

// freeBSD probes with the system's own tools: pmcstat where hwpmc works, and DTrace.
type freeBSD struct {
	host host.Host
	jail string // the device, where that is a jail of the local lab
	req  probe.Request

	folder string   // for the tools' files
	pmc    *pmcstat // nil where DTrace samples
	dtrace *dtrace
	found  probe.Findings
}

func (f *freeBSD) run(ctx context.Context, at clock.Time, script string, more map[string]string) (host.Outcome, error) {
	env := map[string]string{"FOLDER": f.folder}
	maps.Copy(env, more)
	command := host.Command{Script: script, Env: env, Capture: true, Timeout: 2 * time.Minute}
	outcomes, err := f.host.Run(ctx, host.Batch{At: at, Commands: []host.Command{command}})
	if err != nil {
		return host.Outcome{}, err
	}
	return outcomes[0], outcomes[0].Err()
}

// check runs a script that says in its own words what is missing.
func (f *freeBSD) check(ctx context.Context, script string, env map[string]string) error {
	outcome, err := f.run(ctx, 0, script, env)
	if said := strings.TrimSpace(outcome.Tail); err != nil && said != "" {
		return errors.New(said)
	}
	return err
}

func (f *freeBSD) miss(what string, err error, remedy string) {
	f.found.Missing = append(f.found.Missing, results.Missing{What: what, Reason: err.Error(), Remedy: remedy})
}

func (f *freeBSD) note(format string, args ...any) {
	f.found.Notes = append(f.found.Notes, fmt.Sprintf(format, args...))
}

func (f *freeBSD) cpus() (list []string) {
	for _, cpu := range f.req.CPUs {
		list = append(list, strconv.Itoa(cpu))
	}
	return list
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
	pmcErr := errJails
	if f.jail == "" {
		f.pmc, pmcErr = f.openPMC(ctx, megahertz)
	} else {
		f.req.CPUs, f.found.CPUs = nil, 1 // the epairs' thread runs anywhere
	}
	var dtraceErr error
	if f.dtrace, dtraceErr = f.openDTrace(ctx); dtraceErr != nil {
		f.miss("time in the device", dtraceErr, loadDTrace)
	}
	switch {
	case f.pmc != nil:
	case f.dtrace != nil && req.Clock != probe.Cycles:
		f.found.Event, f.found.Period = "DTrace's profile provider", 1e9/float64(f.dtrace.hertz())
		f.note("DTrace took the samples, and it is blind where interrupts are off. pmcstat was not used: %v.", pmcErr)
	case req.Clock == probe.Cycles:
		f.miss("profile", pmcErr, loadPMC)
	default:
		f.miss("profile", dtraceErr, loadDTrace+"; or for pmcstat: kldload hwpmc")
	}
	opened = probe.Opened{Sample: f.found.Event != "", Trace: f.dtrace != nil, Missing: f.found.Missing}
	f.found.Missing = nil
	return opened, ctx.Err()
}

var errJails = errors.New("it can't tell the lab's jails apart")

// turns is one long one, as the tools are slow to start.
func (f *freeBSD) turns(total time.Duration) (int, time.Duration) {
	return 1, max(total, 2*time.Second)
}

func (f *freeBSD) load(ctx context.Context, mode probe.Mode, d time.Duration, offer loader) (loaded *load.Load, probed results.ProbedLoad, err error) {
	if mode == unprobed {
		loaded, err = offer(ctx, 0, d)
		return loaded, whole(loaded), err
	}
	made, err := f.run(ctx, 0, makeFolder, nil)
	if err != nil {
		return nil, probed, err
	}
	f.folder = strings.TrimSpace(string(made.Stdout))
	defer func() {
		_, removeErr := f.run(context.WithoutCancel(ctx), 0, removeFolder, nil)
		err = cmp.Or(err, removeErr)
	}()
	if mode == probe.Sample && f.pmc != nil {
		return f.pmc.sample(ctx, d, offer)
	}
	loaded, err = f.dtrace.watch(ctx, mode, d, offer)
	return loaded, whole(loaded), err
}

func (f *freeBSD) finish(context.Context) (probe.Findings, error) { return f.found, nil }
