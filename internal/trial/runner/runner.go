// Package runner runs rounds of cases in a lab, and records their trials. The
// commands run, explain, tune, bisect and firewall all measure through it.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/plan"
	"twice/internal/plan/path"
	"twice/internal/plan/rulefile"
	"twice/internal/results"
	"twice/internal/trial"
	"twice/internal/trial/load"
	"twice/internal/trial/measure"
)

// Options shape a run.
type Options struct {
	Experiment *experiment.Experiment
	Lab        lab.Lab
	LabFile    *experiment.Lab // nil without one
	Prober     trial.Prober    // may be nil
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
	// Warnings has what Survey found amiss with the hosts and the rule files.
	Warnings []string

	info    lab.Info
	kind    measure.Kind
	layout  path.Lab
	cases   []*experiment.Case // that the run depends on
	compare string             // set where a command makes the cases as it goes

	sitting   int
	unsaved   bool            // the folder's manifest has changed since it was stored
	installed string          // the image last booted
	proven    map[string]bool // cases with a sample
	skipped   map[string]string
	facts     map[string]map[string]string
	notes     []string
	ruleFiles map[string]*rulefile.File
	speed     float64
}

// New returns a Runner. It needs a folder, from Record, before its first round.
func New(o Options) *Runner {
	r := &Runner{
		Options: o, Measure: o.Experiment.Measure, info: o.Lab.Info(), cases: o.Experiment.Named(),
		proven: map[string]bool{}, skipped: map[string]string{},
		facts: map[string]map[string]string{}, ruleFiles: map[string]*rulefile.File{},
	}
	r.Measure.Duration = cmp.Or(r.Measure.Duration, r.info.Duration)
	r.notes, r.speed = slices.Clone(r.info.Notes), r.info.Speed
	var hosts []*experiment.Host
	if o.LabFile != nil {
		hosts = o.LabFile.Hosts
	}
	r.kind = measure.For(r.Measure.Kind)
	r.layout = path.For(r.Measure.Kind, r.cases, hosts, r.info.Own)
	return r
}

// Path plans a case that has passed Check in the runner's lab.
func (r *Runner) Path(c *experiment.Case) *path.Path {
	c, _ = r.withFirewall(c)
	return path.Plan(r.layout, c)
}

func (r *Runner) note(notes ...string) {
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
		if err := errors.Join(err, r.store(trials)); err != nil {
			return nil, err
		}
		for _, t := range trials {
			records[t.Case] = t
			if r.Progress != nil {
				r.Progress(t)
			}
			t.Slices = nil // they are stored, and a large round's would fill the memory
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
	if _, sliced := r.kind.(measure.Sliced); !sliced || r.Measure.Alone {
		return plan.Groups(random, cases, 1)
	}
	return plan.Groups(random, cases, r.info.Live)
}

// group runs the trials of cases that are live together, and returns those
// that came to an end, as samples or as failures.
func (r *Runner) group(ctx context.Context, round int, cases []*experiment.Case) ([]*results.Trial, error) {
	g := trial.Group{Lab: r.Lab, Kind: r.kind, Prober: r.Prober, Fatal: r.fatal}
	for _, c := range cases {
		t, err := r.newTrial(c, round)
		if err != nil {
			return nil, err
		}
		g.Trials = append(g.Trials, t)
	}
	fatal := g.Run(ctx)
	finished := fatal == nil
	maps.DeleteFunc(r.facts, func(_ string, facts map[string]string) bool { return len(facts) == 0 })
	var records []*results.Trial
	for _, t := range g.Trials {
		r.note(t.Notes...)
		r.speed = cmp.Or(r.speed, t.Speed)
		if fatal == nil {
			fatal = r.fatal(t)
		}
		switch {
		case t.Err == nil && finished:
			r.proven[t.Case.Name] = true
			records = append(records, t.Record)
		case t.Err != nil && ctx.Err() == nil:
			records = append(records, &results.Trial{
				Case: t.Case.Name, Round: round, Sitting: r.sitting, Started: t.Record.Started,
				Error: t.Err.Error(), Blame: string(fault.Of(t.Err)),
			})
		}
		if t.Leftover != nil && t.Err != t.Leftover && !errors.Is(t.Leftover, host.ErrLost) {
			fatal = errors.Join(fatal, t.Leftover)
		}
	}
	return records, cmp.Or(context.Cause(ctx), fatal)
}

func (r *Runner) newTrial(c *experiment.Case, round int) (t *trial.Trial, err error) {
	t = &trial.Trial{RelDir: r.trialDir(c, round), HostFacts: map[string]map[string]string{}}
	t.Dir = filepath.Join(r.Folder.Dir, t.RelDir)
	t.Subject = measure.Subject{Measure: r.Measure, Round: round, Site: load.Site{
		Path: r.Path(c), Info: r.info, Speed: r.speed, Seed: r.Seed,
		AnyDestination: r.info.Own || r.AnyDestination, DefaultRouteOK: r.info.Own || r.DefaultRouteOK,
	}}
	t.Record = &results.Trial{
		Case: c.Name, Round: round, Sitting: r.sitting, Started: time.Now(),
		Doubts: slices.Clone(r.info.Doubts), Facts: map[string]string{},
	}
	// A host is described once; the device, once for each image.
	for _, h := range t.Hops {
		name := h.Name
		if h == t.Device && c.Device.Image != "" {
			name += " " + r.Experiment.Relative(c.Device.Image)
		}
		if r.facts[name] == nil {
			r.facts[name] = map[string]string{}
			t.HostFacts[h.Name] = r.facts[name]
		}
	}
	t.RuleFile, err = r.ruleFile(c)
	return t, err
}

// fatal returns the trial's failure if it must end the run.
func (r *Runner) fatal(t *trial.Trial) error {
	if t.Err == nil || errors.Is(t.Err, errors.ErrUnsupported) {
		return r.refuse(t.Case, t.Err)
	}
	err := fmt.Errorf("case %q, round %d: %w", t.Case.Name, t.Round, t.Err)
	if fault.Of(err) != fault.Device {
		return err
	}
	if setUp, ok := errors.AsType[trial.SetUpError](err); ok && r.Strict && !r.proven[t.Case.Name] {
		return fault.As(setUp.Blame, err)
	}
	return nil
}
