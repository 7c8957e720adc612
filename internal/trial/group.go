package trial

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/trial/measure"
)

// Group is trials that are live together.
type Group struct {
	Trials []*Trial
	Lab    lab.Lab
	Kind   measure.Kind
	Prober Prober // may be nil
	// Fatal returns a trial's failure if it must end the others too.
	Fatal func(*Trial) error
}

// Beside returns how long a trial has traffic apart from its measurement.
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
	stages := []stage{
		sideBySide(g.setUp),
		inTurn(warmUp),
		g.runPhase,
		inTurn(checkConnections),
		inTurn(checkDelivery),
		g.lookInto,
		sideBySide(ripen),
		sideBySide(collect),
	}
	live := slices.Clone(g.Trials)
	for _, run := range stages {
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

// A stage takes the live trials one step further. Its error fails them all.
type stage func(ctx context.Context, live []*Trial) error

// sideBySide makes a stage of a step that the trials can take at once.
func sideBySide(step func(context.Context, *Trial) error) stage {
	return func(ctx context.Context, live []*Trial) error {
		return lab.All(live, func(t *Trial) error {
			t.fail(step(ctx, t))
			return nil
		})
	}
}

// inTurn makes a stage of a step that sends frames, for which the trials share the cores.
func inTurn(step func(context.Context, *Trial) error) stage {
	return func(ctx context.Context, live []*Trial) error {
		for _, t := range live {
			t.fail(step(ctx, t))
		}
		return nil
	}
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
			n.Log = t.log(n.Spec.Name)
			t.Nodes = append(t.Nodes, n)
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
	if err != nil {
		return err
	}
	for i, t := range live {
		if err := t.keep(found[i]); err != nil {
			return err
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
