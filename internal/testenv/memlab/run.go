package memlab

import (
	"context"
	"path/filepath"

	"twice/internal/experiment"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/trial/runner"
)

// Run starts an experiment whose results go to dir/out, or resumes it if it has that folder.
func (l *Lab) Run(ctx context.Context, dir, text string, o runner.Options) (err error) {
	out := filepath.Join(dir, "out")
	if o.Experiment, err = experiment.Parse("x.toml", dir, []byte(text)); err != nil {
		return err
	}
	o.Lab = l
	o.RoundsFor = func(_ string, precision float64) (int, error) {
		s, err := summary.Load(out)
		if err != nil {
			return 0, err
		}
		return s.RoundsFor(precision), nil
	}
	r := runner.New(o)
	if err := r.Survey(ctx); err != nil {
		return err
	}
	if results.Is(out) {
		folder, err := results.Reopen(out)
		if err != nil {
			return err
		}
		defer folder.Close()
		if err := r.Resume(folder); err != nil {
			return err
		}
	} else {
		if err := r.Record(out, nil, nil); err != nil {
			return err
		}
		defer r.Folder.Close()
	}
	return r.Run(ctx, func(int) {})
}
