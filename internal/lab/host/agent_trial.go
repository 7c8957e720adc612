package host

import (
	"context"
	"errors"
	"io"

	"twice/internal/lab/host/agent"
)

// Begin opens a trial.
func (a *Agent) Begin(ctx context.Context, t Trial) error { return a.open(ctx, newOpenTrial(t)) }

func (a *Agent) open(ctx context.Context, t *openTrial) error {
	err := sendInput(t.Trial, func(name, tree string, input io.Reader) error {
		opening := agent.Opening{ID: t.id, Env: t.Env, Reset: t.Reset, Input: name, Tree: tree, Load: t.Load}
		_, err := agent.TrialBegin.Call(ctx, a.conn, opening, input, nil)
		return err
	})
	if err != nil {
		// A cancelled call may have opened the trial all the same.
		if ctx.Err() != nil {
			a.adopt(t)
		}
		return Named(a.info.Name, err)
	}
	a.adopt(t)
	return a.SyncClock(ctx)
}

func (a *Agent) byOurClock(outcomes []Outcome) []Outcome {
	for i, o := range outcomes {
		outcomes[i].Started = a.FromHost(o.Started)
	}
	return outcomes
}

// Run runs a batch.
func (a *Agent) Run(ctx context.Context, b Batch) ([]Outcome, error) {
	if len(b.Commands) == 0 {
		return nil, nil
	}
	steps := agent.Steps{Commands: b.Commands, Split: b.Stderr != nil}
	if b.At != 0 {
		steps.At = a.ToHost(b.At)
	}
	var log io.Writer = sharedLog{&a.logMu, b.Log}
	if steps.Split {
		log = splitLog{log, sharedLog{&a.logMu, b.Stderr}}
	}
	trial := a.current()
	result, err := agent.StepsRun.Call(ctx, a.conn, steps, nil, log)
	if result.Follow != 0 {
		trial.follow(func() error {
			_, err := agent.StepsFollow.Call(a.alive, a.conn, result.Follow, nil, log)
			return err
		})
	}
	return a.byOurClock(result.Outcomes), err
}

// Journal records an undo script.
func (a *Agent) Journal(ctx context.Context, u Undo) error {
	_, err := agent.TrialJournal.Call(ctx, a.conn, u)
	if err == nil {
		a.current().remember(u, a.info.BootID)
	}
	return err
}

// End closes the trial. An undo script that fails is an error.
func (a *Agent) End(ctx context.Context, log io.Writer, filesDir string) ([]Outcome, error) {
	trial := a.current()
	if trial == nil {
		return nil, nil
	}
	// A full disk here must not cut the reset short, or hide how it went.
	kept := &forgivingLog{to: sharedLog{&a.logMu, log}}
	closing, err := agent.TrialEnd.Call(ctx, a.conn, struct{}{}, nil, kept)
	if err != nil {
		return nil, err
	}
	a.trial.Store(nil)
	a.end()
	errs := []error{trial.followed(ctx), kept.err}
	for _, failure := range closing.Failures {
		errs = append(errs, errors.New(failure))
	}
	if closing.HasFiles && filesDir != "" {
		errs = append(errs, receiveFiles(filesDir, kept, func(w io.Writer) error {
			_, err := agent.TrialFiles.Call(ctx, a.conn, struct{}{}, nil, w)
			return err
		}))
	}
	return a.byOurClock(closing.Outcomes), Named(a.info.Name, errors.Join(errs...))
}
