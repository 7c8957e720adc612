package runner

import (
	"context"
	"fmt"

	"twice/internal/base/interrupt"
	"twice/internal/results"
	"twice/internal/trial"
)

// Run runs the experiment's rounds, less the trials that the folder holds
// already, and marks the folder complete if none is missing. planned hears
// how many trials are left: at the start, and after each round.
func (r *Runner) Run(ctx context.Context, planned func(left int)) error {
	m := &r.Folder.Manifest
	todo := newAgenda()
	err := interrupt.Await(ctx, func() error { return r.Folder.Each(todo.recall) })
	if err != nil {
		return err
	}
	for name := range todo.done {
		r.proven[name] = true
	}
	cases := r.Experiment.Cases
	planned(todo.left(r.runnable(cases), 1, m.Rounds))
	for round := 1; round <= m.Rounds; round++ {
		due := todo.due(r.runnable(cases), round)
		if len(due) > 0 {
			trials, err := r.Round(ctx, round, due)
			if err != nil {
				return err
			}
			for _, t := range trials {
				if r.Skipped(t.Case) == "" {
					todo.ended(t)
				}
			}
		}
		if m.Precision > 0 && round == results.PilotRounds {
			if err := r.planRest(); err != nil {
				return err
			}
		}
		if len(due) > 0 {
			planned(todo.left(r.runnable(cases), round+1, m.Rounds))
		}
	}
	if err := todo.failure(); err != nil {
		return err
	}
	for _, c := range cases {
		if why := r.Skipped(c.Name); why != "" && r.proven[c.Name] && len(todo.done[c.Name]) < m.Rounds {
			return fmt.Errorf("case %q has only some of its rounds, as the lab can no longer run it: %s", c.Name, why)
		}
	}
	if err := r.Check(cases); err != nil { // every case may have turned out unsupported
		return err
	}
	return r.Finish()
}

// planRest fixes the number of rounds from the pilot's spread.
func (r *Runner) planRest() error {
	needed, err := r.RoundsFor(r.Folder.Dir, r.Measure.Precision)
	if err != nil {
		return err
	}
	if needed > r.Measure.MaxRounds {
		r.note(fmt.Sprintf("A precision of %g%% needs about %d rounds, and measure.max_rounds allows %d, so the intervals are wider.",
			100*r.Measure.Precision, needed, r.Measure.MaxRounds))
	}
	r.Folder.Manifest.Rounds = min(needed, r.Measure.MaxRounds)
	r.unsaved = true
	return r.saveManifest(nil)
}

// Prolong marks a finished folder as incomplete, for a command that has more to add.
func (r *Runner) Prolong() error {
	r.Folder.Manifest.Complete = false
	return r.Folder.SaveManifest()
}

// Finish marks the folder complete, with any notes for its reports.
func (r *Runner) Finish(notes ...string) error {
	r.note(notes...)
	r.Folder.Manifest.Complete = true
	r.unsaved = true
	return r.saveManifest(nil)
}

// Estimate is what a run will take.
type Estimate struct {
	Rounds, Trials, Reboots, Installs int
	Seconds                           float64 // a time.Duration would overflow at 292 years
}

// Estimate plans the whole experiment. With measure.precision it covers the pilot rounds.
func (r *Runner) Estimate() Estimate {
	e := Estimate{Rounds: r.rounds()}
	images := map[string]bool{}
	for _, c := range r.runnable(r.Experiment.Cases) {
		needs, _ := r.kind.Plan(r.Path(c), r.Measure, r.info)
		e.Trials += e.Rounds
		each := needs.Traffic + trial.Beside(r.Measure, r.Prober) + r.info.Overhead
		e.Seconds += float64(e.Rounds) * each.Seconds()
		if r.info.Installs && c.Device.Image != "" {
			images[c.Device.Image] = true
		}
	}
	e.Reboots = e.Trials * r.info.Reboots
	if len(images) > 0 {
		e.Installs = 1 + e.Rounds*(len(images)-1)
	}
	return e
}

func (r *Runner) rounds() int {
	if r.Measure.Precision > 0 {
		return results.PilotRounds
	}
	return r.Measure.Rounds
}
