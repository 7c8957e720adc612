package conductor

import (
	"context"
	"errors"
	"io"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/shell"
	"twice/internal/command/conductor/cfg"
	"twice/internal/command/conductor/wire"
	"twice/internal/experiment"
	"twice/internal/lab/host"
)

// SSH says how to run steps without players, by logging in at each player address.
type SSH struct {
	Config  string // ssh's configuration file, or "" for the user's own
	Sudo    bool
	Spawned io.Writer // receives the output of background steps
}

// A host ends a trial's processes before the Reset steps that it has journalled,
// but Conductor's Reset steps expect to find them. So Reset runs as ordinary
// steps, and this file then keeps the journalled ones from running as well.
const resetMark = `"$TWICE_FILES/reset-done"`

type sshLink struct {
	player *cfg.Player
	opt    Options
	life   context.Context
	lose   func(error)

	host    host.Remote
	unwatch context.CancelFunc
	open    bool // a trial

	cue cue
	at  clock.Time // 0 until released
}

func (l *sshLink) reach(ctx context.Context) error {
	if l.host != nil {
		return nil
	}
	h, err := host.Dialer{Spec: &experiment.Host{
		Name: l.player.Name, Place: l.player.Path, SSH: l.player.Address, SSHConfig: l.opt.SSH.Config, Sudo: l.opt.SSH.Sudo,
	}}.Dial(ctx)
	if err != nil {
		return err
	}
	l.host = h
	for _, note := range h.Notes() {
		l.opt.Log.Warn(note)
	}
	ctx, l.unwatch = context.WithCancel(l.life)
	go l.watch(ctx)
	return nil
}

// watch notices a host that is lost while it waits for the others.
func (l *sshLink) watch(ctx context.Context) {
	for clock.Sleep(ctx, 500*time.Millisecond) == nil {
		if err := l.host.Err(); err != nil && ctx.Err() == nil {
			l.lose(err)
			return
		}
	}
}

func sshCommand(step wire.Step) host.Command {
	if step.Spawn {
		return host.Command{Script: step.Command, Background: true}
	}
	return host.Command{Script: step.Command, Timeout: step.Limit(), Interrupt: true, MayFail: true}
}

func (l *sshLink) arm(ctx context.Context, c cue) (time.Duration, error) {
	l.cue, l.at = c, 0
	if !l.open {
		trial := host.Trial{Load: l.opt.Silence}
		for _, step := range c.reset {
			step.Command = "[ -e " + resetMark + " ] && exit\n" + step.Command
			trial.Reset = append(trial.Reset, sshCommand(step))
		}
		if err := l.host.Begin(ctx, trial); err != nil {
			return 0, err
		}
		l.open = true
	}
	if c.phase != wire.Run {
		return 0, nil
	}
	// Clocks drift during a long Startup.
	if agent, ok := l.host.(*host.Agent); ok {
		if err := agent.SyncClock(ctx); err != nil {
			return 0, err
		}
	}
	asked := time.Now()
	_, err := host.Output(ctx, l.host, ":")
	return 20*time.Millisecond + 2*time.Since(asked), err
}

func (l *sshLink) release(at clock.Time) { l.at = at }

func (l *sshLink) wait(ctx context.Context, stop <-chan struct{}) (results []Result, err error) {
	if l.at == 0 {
		return nil, nil
	}
	for _, step := range l.cue.steps {
		if closed(stop) {
			break
		}
		r, err := l.play(ctx, step, stop)
		if err != nil {
			return results, err
		}
		results = append(results, stamp(r))
		l.at = 0
	}
	if l.cue.phase == wire.Reset {
		if err := l.endTrial(ctx); err != nil {
			return results, err
		}
	}
	return append(results, stamp(wire.Done)), nil
}

func (l *sshLink) play(ctx context.Context, step wire.Step, stop <-chan struct{}) (wire.Result, error) {
	output := wire.NewOutput(l.opt.Limit)
	batch := host.Batch{Commands: []host.Command{sshCommand(step)}, At: l.at, Log: &output.Stdout, Stderr: &output.Stderr}
	if step.Spawn {
		batch.Log, batch.Stderr = l.opt.SSH.Spawned, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		outcomes []host.Outcome
		runErr   error
		over     = make(chan struct{})
	)
	go func() {
		defer close(over)
		outcomes, runErr = l.host.Run(ctx, batch)
	}()
	select {
	case <-over:
	case <-stop:
		// Only the end of its trial stops a step. Reset opens another.
		err := l.endTrial(ctx)
		defer time.AfterFunc(shell.Grace, cancel).Stop()
		<-over
		return output.Result(step, wire.Ending{Stopped: true}), err
	}
	switch {
	case runErr != nil:
		return wire.Result{}, runErr
	case len(outcomes) != 1:
		return wire.Result{}, errors.New("a step gave no outcome")
	case step.Spawn:
		return wire.Spawned, nil
	}
	return output.Result(step, wire.Ending{Exit: outcomes[0].Exit, TimedOut: outcomes[0].TimedOut}), nil
}

// endTrial ends the trial's process groups, without the journalled Reset.
func (l *sshLink) endTrial(ctx context.Context) error {
	if !l.open {
		return nil
	}
	l.open = false
	if _, err := host.Output(ctx, l.host, `mkdir -p "$TWICE_FILES" && : > `+resetMark); err != nil {
		return err
	}
	_, err := l.host.End(ctx, nil, "")
	return err
}

func (l *sshLink) close(bool) {
	if l.host == nil {
		return
	}
	l.unwatch()
	if l.life.Err() == nil {
		if err := l.endTrial(l.life); err != nil {
			l.lose(err)
		}
	}
	if err := l.host.Close(); err != nil {
		l.opt.Log.Warn(err.Error())
	}
}
