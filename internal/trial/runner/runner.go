// Package runner runs rounds of cases in a lab, and records their trials. The
// commands run, explain, tune and bisect all measure through it.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/plan"
	"twice/internal/plan/device"
	"twice/internal/results"
)

// Kind is a measure.kind: what is measured once a trial's path is up.
type Kind interface {
	// Measure fills in each trial's Record, starting at the given time, or at
	// once if that is 0. It gets several trials only if the kind is Sliced.
	Measure(ctx context.Context, trials []*Trial, at clock.Time) error
	// Plan says, before any host is touched, what a case will need.
	Plan(c *experiment.Case, m experiment.Measure, info lab.Info) (Needs, error)
}

// Needs is what a kind needs for one trial.
type Needs struct {
	Traffic time.Duration // an estimate
	Longest time.Duration // a bound on it, which the hosts' leases outlast
	Sliced  bool          // it can take turns with other cases
	Tools   map[string][]device.Tool
}

// Prober looks into live trials after they were measured.
type Prober interface {
	Probe(ctx context.Context, trials []*Trial) error
	// Takes estimates what probing adds to a trial that measures for so long.
	Takes(measured time.Duration) time.Duration
}

// Options shape a run.
type Options struct {
	Experiment *experiment.Experiment
	Lab        lab.Lab
	LabFile    *experiment.Lab // nil without one
	Kind       Kind
	Prober     Prober // may be nil
	Seed       uint64

	// SkipUnsupported leaves out a case that the lab can't run, in place of an error.
	SkipUnsupported bool
	// Strict ends the run when a case that never worked is set up wrongly: its
	// rules don't load, or no probe crosses. Otherwise that fails the trial.
	Strict bool
	// The generator's two guards.
	AnyDestination, DefaultRouteOK bool

	// RoundsFor says how many rounds a precision needs, from the pilot's in a folder.
	RoundsFor func(dir string, precision float64) (int, error)
	// Progress, if set, hears of each trial that has ended.
	Progress func(*results.Trial)
}

// Runner runs an experiment's trials. Only one round runs at a time.
type Runner struct {
	Options
	Folder *results.Folder
	// Measure is the experiment's, with the lab's defaults filled in.
	Measure experiment.Measure

	info      lab.Info
	sitting   int
	installed string          // the image last booted
	proven    map[string]bool // cases with a sample
	skipped   map[string]string

	mu       sync.Mutex
	facts    map[string]map[string]string
	notes    []string
	rulesets map[string][]byte // as first read
	speed    float64
}

// New returns a Runner. It needs a folder, from Record, before its first round.
func New(o Options) *Runner {
	r := &Runner{
		Options: o, Measure: o.Experiment.Measure, info: o.Lab.Info(),
		proven: map[string]bool{}, skipped: map[string]string{},
		facts: map[string]map[string]string{}, rulesets: map[string][]byte{},
	}
	r.Measure.Duration = cmp.Or(r.Measure.Duration, r.info.Duration)
	r.notes, r.speed = slices.Clone(r.info.Notes), r.info.Speed
	return r
}

// beside is a trial's traffic outside its kind's measurement.
func (r *Runner) beside() time.Duration {
	if r.Prober == nil {
		return r.Measure.Warmup
	}
	return r.Measure.Warmup + r.Prober.Takes(r.Measure.Duration)
}

func (r *Runner) note(notes ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, n := range notes {
		if n != "" && !slices.Contains(r.notes, n) {
			r.notes = append(r.notes, n)
		}
	}
}

// Round measures each case once, in shuffled order, and records the trials.
// It returns them in the order of the cases. A case that fails, or that the lab
// can't run, gives a trial with an Error; a fault of the rig or of the input
// ends the round with an error.
func (r *Runner) Round(ctx context.Context, round int, cases []*experiment.Case) ([]*results.Trial, error) {
	records := map[string]*results.Trial{}
	var runnable []*experiment.Case
	for _, c := range cases {
		if err := r.refuse(c, r.checkCase(c)); err != nil {
			return nil, err
		}
		if why := r.skipped[c.Name]; why != "" {
			records[c.Name] = &results.Trial{Case: c.Name, Round: round, Error: why, Blame: string(fault.Rig)}
		} else {
			runnable = append(runnable, c)
		}
	}
	if err := r.saveManifest(cases); err != nil {
		return nil, err
	}
	release, err := r.Lab.Reserve(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	for _, group := range r.groups(round, runnable) {
		trials, err := r.group(ctx, round, group)
		for _, t := range trials {
			records[t.Case] = t
		}
		if err := errors.Join(err, r.store(trials)); err != nil {
			return nil, err
		}
		for _, t := range trials {
			if r.Progress != nil {
				r.Progress(t)
			}
		}
	}
	var ordered []*results.Trial
	for _, c := range cases {
		ordered = append(ordered, records[c.Name])
	}
	return ordered, nil
}

func (r *Runner) groups(round int, cases []*experiment.Case) [][]*experiment.Case {
	if len(cases) == 0 {
		return nil
	}
	random := plan.Random(r.Seed, round)
	if r.info.Installs {
		groups := plan.ByImage(random, cases, r.installed)
		r.installed = groups[len(groups)-1][0].Device.Image
		return groups
	}
	if needs, _ := r.Kind.Plan(cases[0], r.Measure, r.info); !needs.Sliced || r.Measure.Alone {
		return plan.Groups(random, cases, 1)
	}
	return plan.Groups(random, cases, r.info.Live)
}

// group runs the trials of cases that are live together, and returns those
// that came to an end, as samples or as failures.
func (r *Runner) group(ctx context.Context, round int, cases []*experiment.Case) ([]*results.Trial, error) {
	var trials []*Trial
	for _, c := range cases {
		trials = append(trials, r.newTrial(c, round))
	}
	fatal := r.measure(ctx, trials)
	finished := fatal == nil
	all(trials, func(t *Trial) error {
		t.tearDown(ctx)
		return nil
	})
	var records []*results.Trial
	for _, t := range trials {
		if fatal == nil {
			fatal = r.fatal(t)
		}
		switch {
		case t.err == nil && finished:
			r.proven[t.Case.Name] = true
			records = append(records, t.Record)
		case t.err != nil && ctx.Err() == nil:
			records = append(records, t.failure())
		}
		if t.leftover != nil && t.err != t.leftover && !errors.Is(t.leftover, host.ErrLost) {
			fatal = errors.Join(fatal, t.leftover)
		}
	}
	if ctx.Err() != nil {
		fatal = context.Cause(ctx)
	}
	return records, fatal
}

// measure takes a group from nothing to the end of its collect phase. What
// goes wrong with one trial is left in it; the error is for what ends the run.
func (r *Runner) measure(ctx context.Context, trials []*Trial) error {
	live := trials
	stage := func(run func()) error {
		if len(live) > 0 {
			run()
		}
		for _, t := range live {
			if err := r.fatal(t); err != nil {
				return err
			}
		}
		live = slices.DeleteFunc(slices.Clone(live), func(t *Trial) bool { return t.err != nil })
		return context.Cause(ctx)
	}
	together := func(step func(*Trial, context.Context) error) func() {
		return func() { all(live, func(t *Trial) error { t.fail(step(t, ctx)); return nil }) }
	}
	asOne := func(step func() error) func() {
		return func() {
			err := step()
			for _, t := range live {
				t.fail(err)
			}
		}
	}
	for _, run := range []func(){
		together((*Trial).setUp),
		func() {
			for _, t := range live { // in turn, as they share the cores
				t.fail(t.warmUp(ctx))
			}
		},
		asOne(func() error { return r.runPhase(ctx, live) }),
		asOne(func() error {
			if r.Prober == nil {
				return nil
			}
			return r.Prober.Probe(ctx, live)
		}),
		together(func(t *Trial, ctx context.Context) error { return t.phase(ctx, experiment.Collect, 0) }),
	} {
		if err := stage(run); err != nil {
			return err
		}
	}
	return nil
}

// runPhase measures, and releases the run steps at the same moment.
func (r *Runner) runPhase(ctx context.Context, trials []*Trial) error {
	t := trials[0] // a trial with run steps is alone
	if !t.has(experiment.Run) {
		return r.Kind.Measure(ctx, trials, 0)
	}
	if err := t.syncClocks(ctx); err != nil {
		return err
	}
	at := clock.Now().Add(t.timeToArm())
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error { return t.phase(ctx, experiment.Run, at) })
	both.Go(func() error { return r.Kind.Measure(ctx, trials, at) })
	return both.Wait()
}

// fatal returns the trial's failure if it must end the run.
func (r *Runner) fatal(t *Trial) error {
	if t.err == nil || errors.Is(t.err, errors.ErrUnsupported) {
		return r.refuse(t.Case, t.err)
	}
	err := fmt.Errorf("case %q, round %d: %w", t.Case.Name, t.Record.Round, t.err)
	if fault.Of(err) != fault.Device {
		return err
	}
	if setup, ok := errors.AsType[setupError](err); ok && r.Strict && !r.proven[t.Case.Name] {
		return fault.As(setup.blame, err)
	}
	return nil
}

// setupError marks a failure that would come again in every round.
type setupError struct {
	error
	blame fault.Blame // where it ends the run
}

func (e setupError) Unwrap() error { return e.error }

// all calls fn for every element at once, waits, and returns the first error.
func all[T any](list []T, fn func(T) error) error {
	var calls errgroup.Group
	for _, element := range list {
		calls.Go(func() error { return fn(element) })
	}
	return calls.Wait()
}
