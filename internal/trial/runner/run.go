package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"twice/internal/experiment"
	"twice/internal/results"
	"twice/internal/trial"
)

// giveUp is how many trials of a case may fail in a row before it is left out.
const giveUp = 2

// Run runs the experiment's rounds, less the trials that the folder holds
// already, and marks the folder complete if none is missing. planned hears
// how many trials are left: at the start, and after each round.
func (r *Runner) Run(ctx context.Context, planned func(left int)) error {
	type slot struct {
		name  string
		round int
	}
	done := map[slot]bool{}
	err := r.Folder.Each(func(t *results.Trial) error {
		if t.Error == "" {
			done[slot{t.Case, t.Round}], r.proven[t.Case] = true, true
		}
		return nil
	})
	if err != nil {
		return err
	}
	m := &r.Folder.Manifest
	failing := map[string]int{}
	var failures []*results.Trial
	dueIn := func(round int) []*experiment.Case {
		return slices.DeleteFunc(r.runnable(r.Experiment.Cases), func(c *experiment.Case) bool {
			return done[slot{c.Name, round}] || failing[c.Name] >= giveUp
		})
	}
	announce := func(from int) {
		left := 0
		for round := from; round <= m.Rounds; round++ {
			left += len(dueIn(round))
		}
		planned(left)
	}
	announce(1)
	for round := 1; round <= m.Rounds; round++ {
		due := dueIn(round)
		if len(due) > 0 {
			trials, err := r.Round(ctx, round, due)
			if err != nil {
				return err
			}
			for i, t := range trials {
				if t.Error == "" {
					failing[t.Case] = 0
				} else if r.Skipped(due[i].Name) == "" {
					failing[t.Case]++
					failures = append(failures, t)
				}
			}
		}
		if m.Precision > 0 && round == results.PilotRounds {
			if err := r.planRest(); err != nil {
				return err
			}
		}
		if len(due) > 0 {
			announce(round + 1)
		}
	}
	switch len(failures) {
	case 0:
		if err := r.Check(r.Experiment.Cases); err != nil { // every case may have turned out unsupported
			return err
		}
		return r.Finish()
	case 1:
		return fmt.Errorf("case %q, round %d: %s", failures[0].Case, failures[0].Round, failures[0].Error)
	}
	return fmt.Errorf("%d trials failed; the first was case %q, round %d: %s", len(failures), failures[0].Case, failures[0].Round, failures[0].Error)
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
	return errors.Join(r.saveManifest(nil), r.Folder.SaveManifest())
}

// Finish marks the folder complete, with any notes for its reports.
func (r *Runner) Finish(notes ...string) error {
	r.note(notes...)
	r.Folder.Manifest.Complete = true
	return errors.Join(r.saveManifest(nil), r.Folder.SaveManifest())
}

// Estimate is what a run will take.
type Estimate struct {
	Rounds, Trials, Reboots, Installs int
	Time                              time.Duration
}

// Estimate plans the whole experiment. With measure.precision it covers the pilot rounds.
func (r *Runner) Estimate() Estimate {
	e := Estimate{Rounds: r.rounds()}
	images := map[string]bool{}
	for _, c := range r.runnable(r.Experiment.Cases) {
		needs, _ := r.kind.Plan(r.Path(c), r.Measure, r.info)
		e.Trials += e.Rounds
		e.Time += time.Duration(e.Rounds) * (needs.Traffic + trial.Beside(r.Measure, r.Prober) + r.info.Overhead)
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
