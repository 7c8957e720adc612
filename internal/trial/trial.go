// Package trial takes cases that are live together through their phases: from
// a lab's bare hosts to a record, and back.
package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/results"
	"twice/internal/trial/load"
	"twice/internal/trial/measure"
)

// Prober looks into live trials after they were measured.
type Prober interface {
	Probe(ctx context.Context, trials []*Trial) error
	// Takes estimates what probing adds to a trial that measures for so long.
	Takes(measured time.Duration) time.Duration
}

// Trial is one case in one round.
type Trial struct {
	// Subject has the planned path at first, and later the path as it was found.
	measure.Subject
	Record *results.Trial
	// Dir is for raw files, and may not exist yet. RelDir is the same, within
	// the results folder.
	Dir, RelDir string
	// HostFacts has an empty map for each host that is to be described, which the trial fills.
	HostFacts map[string]map[string]string

	Notes    []string
	Err      error // the first failure
	Leftover error // of the tear-down

	mu         sync.Mutex
	logs       []*logFile
	configured lab.Nodes
	loads      []*load.Load // that were measured
}

// SetUpError marks a failure that would come again in every round.
type SetUpError struct {
	Err   error
	Blame fault.Blame // where it ends the run
}

func (e SetUpError) Error() string { return e.Err.Error() }
func (e SetUpError) Unwrap() error { return e.Err }

// Group is trials that are live together.
type Group struct {
	Trials []*Trial
	Lab    lab.Lab
	Kind   measure.Kind
	Prober Prober // may be nil
	// Fatal returns a trial's failure if it must end the others too.
	Fatal func(*Trial) error
}

// Beside is a trial's traffic outside its kind's measurement.
func Beside(m experiment.Measure, p Prober) time.Duration {
	if p == nil {
		return m.Warmup
	}
	return m.Warmup + p.Takes(m.Duration)
}

// Run takes the trials through all phases. What goes wrong with one is left in
// it. The error is for what kept the others from finishing.
func (g Group) Run(ctx context.Context) error {
	defer lab.All(g.Trials, func(t *Trial) error {
		t.tearDown(ctx)
		return nil
	})
	type stage func(context.Context, []*Trial) error
	each := func(step func(context.Context, *Trial) error) stage {
		return func(ctx context.Context, live []*Trial) error {
			return lab.All(live, func(t *Trial) error { t.fail(step(ctx, t)); return nil })
		}
	}
	live := slices.Clone(g.Trials)
	for _, run := range []stage{each(g.setUp), warmUp, g.runPhase, checkConnections, checkDelivery, g.lookInto, each(ripen), each(collect)} {
		err := run(ctx, live)
		for _, t := range live {
			t.fail(err)
		}
		for _, t := range live {
			if err := g.Fatal(t); err != nil {
				return err
			}
		}
		live = slices.DeleteFunc(live, func(t *Trial) bool { return t.Err != nil })
		if ctx.Err() != nil || len(live) == 0 {
			break
		}
	}
	return context.Cause(ctx)
}

// fail keeps a trial's first error.
func (t *Trial) fail(err error) {
	if err == nil || t.Err != nil {
		return
	}
	if rig, ok := t.Rig.(lab.Explainer); ok {
		err = rig.Explain(err)
	}
	t.Err = err
}

// setUp takes a trial to where a probe has crossed its path.
func (g Group) setUp(ctx context.Context, t *Trial) error {
	needs, err := g.Kind.Plan(t.Path, t.Measure, t.Info)
	if err != nil {
		return err
	}
	rig, err := g.Lab.Start(ctx, t.Path, t.Dir)
	if err != nil {
		return err
	}
	t.Rig = rig
	for _, n := range rig.Nodes() {
		if n.Host != nil && t.Hop(n.Spec.Name) != nil {
			n.Log, t.Nodes = t.log(n.Spec.Name), append(t.Nodes, n)
		}
	}
	for _, step := range []func() error{
		func() error { return t.begin(ctx, max(needs.Traffic, needs.Longest)+Beside(t.Measure, g.Prober)) },
		func() error { return t.setBoot(ctx) },
		func() error { return t.phase(ctx, experiment.Prepare, 0) },
		func() error { return rig.Restart(ctx, t.log("restart")) },
		func() error { return t.checkBoot(ctx) },
		func() error { return t.lookAround(ctx) },
		func() error { return t.configure(ctx, false) },
		func() error { return t.phase(ctx, experiment.Startup, 0) },
		func() error { return t.configure(ctx, true) },
		func() error { return t.awaitReady(ctx) },
		func() error { return t.awaitLinks(ctx) },
		func() error { return t.openTraffic(ctx) },
		func() error { return t.pinInterrupts(ctx) },
		func() error { return t.crossPath(ctx) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (t *Trial) openTraffic(ctx context.Context) (err error) {
	if len(t.Streams) > 0 {
		t.Speed = cmp.Or(t.Speed, t.Nodes.Named(t.Streams[0].Sender.Name).Speed())
	}
	t.Record.Traffic, t.Record.Device.Ports = t.Sent(), t.describePorts()
	if len(t.Streams) > 0 && (t.Kind.Frames || t.Kind.Sockets) {
		t.Record.Facts[results.FactPath] = t.Path.String()
	}
	if !t.Kind.Frames {
		return nil
	}
	if err := t.checkMTU(); err != nil {
		return err
	}
	if t.Traffic, err = load.Open(ctx, t.Site); err != nil {
		return err
	}
	t.Record.Facts[results.FactMode] = string(t.Case.Device.Mode)
	maps.Copy(t.Record.Facts, t.Traffic.Facts)
	return nil
}

func (t *Trial) crossPath(ctx context.Context) (err error) {
	var crossed []string
	if t.Kind.Frames {
		crossed, err = t.probe(ctx)
	}
	t.doubtRules(crossed)
	return err
}

// warmUp goes in turn, as the trials share the cores.
func warmUp(ctx context.Context, live []*Trial) error {
	for _, t := range live {
		if t.Traffic != nil {
			warm, err := t.Traffic.WarmUp(ctx, t.Measure.Warmup)
			t.Warm = warm
			t.fail(err)
		}
	}
	return nil
}

// runPhase measures, and releases the run steps at the same moment.
func (g Group) runPhase(ctx context.Context, live []*Trial) error {
	t := live[0] // a trial with run steps is alone
	if !t.has(experiment.Run) {
		return g.measure(ctx, live, 0)
	}
	if err := t.Nodes.SyncClocks(ctx); err != nil {
		return err
	}
	at := clock.Now().Add(t.Info.Timing().Arm + 10*t.Nodes.RoundTrip())
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return t.phase(ctx, experiment.Run, at) })
	both.Go(func() error { return g.measure(ctx, live, at) })
	return both.Wait()
}

func (g Group) measure(ctx context.Context, live []*Trial, at clock.Time) (err error) {
	var subjects []*measure.Subject
	for _, t := range live {
		subjects = append(subjects, &t.Subject)
	}
	found := make([]*measure.Result, 1)
	if len(live) == 1 {
		found[0], err = g.Kind.Measure(ctx, subjects[0], at)
	} else {
		found, err = g.Kind.(measure.Sliced).MeasureInTurns(ctx, subjects, at)
	}
	for i := 0; err == nil && i < len(live); i++ {
		err = live[i].keep(found[i])
	}
	return err
}

// keep makes a kind's result the trial's.
func (t *Trial) keep(found *measure.Result) error {
	r := t.Record
	r.Seconds, r.Metrics, r.Limit, r.Curves = found.Seconds, found.Metrics, found.Limit, found.Curves
	r.Ledger, r.Streams, r.Slices, r.Counters = found.Ledger, found.ByStream, found.Slices, found.Counters
	r.Cores = found.Cores
	r.Doubts, t.loads = append(r.Doubts, found.Doubts...), found.Loads
	maps.Copy(r.Facts, found.Facts)
	t.Notes = append(t.Notes, found.Notes...)
	for name, text := range found.Files {
		if err := (&results.Folder{Dir: t.Dir}).WriteFile(name, []byte(text)); err != nil {
			return fmt.Errorf("can't keep the trial's loads: %w; make room and use --resume", err)
		}
	}
	return nil
}

func (g Group) lookInto(ctx context.Context, live []*Trial) error {
	if g.Prober == nil {
		return nil
	}
	return g.Prober.Probe(ctx, live)
}

func collect(ctx context.Context, t *Trial) error { return t.phase(ctx, experiment.Collect, 0) }

// tearDown resets every host and stops the rig, even after an interruption.
func (t *Trial) tearDown(ctx context.Context) {
	if t.Rig == nil {
		return
	}
	if t.Traffic != nil {
		t.Record.Seconds, t.Notes = t.Traffic.Busy.Seconds(), append(t.Notes, t.Traffic.Notes...)
	}
	var failedStep error
	lab.All(t.Nodes, func(n *lab.Node) error {
		outcomes, err := n.Host.End(context.WithoutCancel(ctx), n.Log, filepath.Join(t.Dir, "files", n.Spec.Name))
		t.noteDifferences(n)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.Leftover = errors.Join(t.Leftover, err)
		failedStep = cmp.Or(failedStep, t.stepError(n, experiment.Reset, outcomes))
		return nil
	})
	t.fail(t.Leftover)
	t.fail(failedStep)
	for _, log := range t.logs {
		t.fail(log.close())
	}
	t.fail(t.Rig.Stop())
}
