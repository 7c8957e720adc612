package netconf

import (
	"context"
	"fmt"
	"io"
	"time"

	"twice/internal/lab/host"
	"twice/internal/plan/device"
)

// readTimeout leaves room for a device that is starved by its load.
const readTimeout = 2 * time.Minute

// applier is one call of Apply.
type applier struct {
	host  host.Host
	log   io.Writer
	notes []string
}

func (a *applier) note(text string) {
	if text != "" {
		a.notes = append(a.notes, a.host.Info().Name+": "+text)
		fmt.Fprintln(a.log, text)
	}
}

func (a *applier) judge(c device.Change, f device.Failure) error {
	note, err := c.Judge(f)
	a.note(note)
	return host.Named(a.host.Info().Name, err)
}

// announce logs the changes, and returns how long they may take.
func (a *applier) announce(changes []device.Change) time.Duration {
	limit := host.DefaultTimeout
	for _, c := range changes {
		fmt.Fprintln(a.log, c)
		if c.Kind == device.Routes { // a BSD without the agent starts a process for each
			limit += time.Duration(c.Number) * 10 * time.Millisecond
		}
	}
	return limit
}

// call has the agent make the changes.
func (a *applier) call(ctx context.Context, changes []device.Change) error {
	ctx, cancel := context.WithTimeout(ctx, a.announce(changes))
	defer cancel()
	result, err := ApplyMethod.Call(ctx, linuxAgent(a.host), changes)
	if err != nil {
		return host.Named(a.host.Info().Name, err)
	}
	for _, note := range result.Notes {
		a.note(note)
	}
	for _, f := range result.Failures {
		if f.Index < 0 || f.Index >= len(changes) {
			return host.Named(a.host.Info().Name, fmt.Errorf("the agent reports on change %d of %d", f.Index, len(changes)))
		}
		if err := a.judge(changes[f.Index], f); err != nil {
			return err
		}
	}
	return nil
}

// script makes a batch through sh.
func (a *applier) script(ctx context.Context, batch device.Batch) error {
	if !a.host.Info().Disposable {
		var err error
		if batch, err = a.journal(ctx, batch); err != nil || len(batch.Changes) == 0 {
			return err
		}
	}
	if batch.Changes[0].Kind == device.FastPath && linuxAgent(a.host) != nil {
		return a.call(ctx, batch.Changes)
	}
	script, stdin := batch.Do()
	_, err := a.steps(ctx, batch, script, stdin, a.announce(batch.Changes))
	return err
}

// journal records how to undo a batch. It returns the changes that may go
// ahead: one whose present state can't be read is not made.
func (a *applier) journal(ctx context.Context, batch device.Batch) (device.Batch, error) {
	saved, err := a.steps(ctx, batch, batch.Save(), nil, host.DefaultTimeout)
	if err != nil {
		return batch, err
	}
	safe := device.Batch{System: batch.System}
	for i, step := range saved {
		if step.Status == 0 {
			safe.Changes = append(safe.Changes, batch.Changes[i])
		}
	}
	script := batch.Undo(saved)
	if script == "" {
		return safe, nil
	}
	what := safe.Changes[0].String()
	if more := len(safe.Changes) - 1; more > 0 {
		what += fmt.Sprintf(", and %d more", more)
	}
	return safe, a.host.Journal(ctx, host.Undo{What: what, Script: script, Lasting: safe.Changes[0].Lasting})
}

// steps runs one of a batch's scripts, and judges each failure.
func (a *applier) steps(ctx context.Context, batch device.Batch, script string, stdin []byte, limit time.Duration) ([]device.Step, error) {
	output, err := run(ctx, a.host, script, stdin, limit)
	if err != nil {
		return nil, err
	}
	steps, err := batch.Read(output)
	if err != nil {
		return nil, host.Named(a.host.Info().Name, err)
	}
	for i, step := range steps {
		if step.Status != 0 {
			if err := a.judge(batch.Changes[i], step.Failure); err != nil {
				return nil, err
			}
		}
	}
	return steps, nil
}

// run returns the output of a script that must succeed.
func run(ctx context.Context, h host.Host, script string, stdin []byte, limit time.Duration) ([]byte, error) {
	outcomes, err := h.Run(ctx, host.Batch{Commands: []host.Command{{Script: script, Stdin: stdin, Timeout: limit, Capture: true}}})
	if err != nil {
		return nil, err
	}
	if o := outcomes[0]; o.Failure != "" {
		return nil, host.Named(h.Info().Name, fmt.Errorf("a script for its network settings failed: %s\n%s", o.Failure, o.Tail))
	}
	return outcomes[0].Stdout, nil
}
