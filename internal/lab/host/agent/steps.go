package agent

import (
	"context"
	"fmt"
	"io"

	"twice/internal/base/clock"
	"twice/internal/base/shell"
)

func (k *keeper) run(call context.Context, steps Steps, _ io.Reader, out io.Writer) (result StepsResult, err error) {
	// A command that restarts the host cuts the connection, and must go on.
	ctx := call
	if k.holding() != HoldNothing {
		ctx = context.WithoutCancel(call)
	}
	s := k.current()
	log := newOutlet(out)
	lingering := false
	defer func() {
		if lingering && err == nil && call.Err() == nil {
			result.Follow = k.outlets.park(log, s)
		} else {
			log.close()
		}
	}()
	var stdout, stderr io.Writer = log, log
	if steps.Split {
		stdout, stderr = taggedWriter{1, log}, taggedWriter{2, log}
	}
	for i, command := range steps.Commands {
		step, err := s.arm(command, stdout, stderr, false)
		if err != nil {
			return result, err
		}
		if i == 0 && steps.At != 0 {
			clock.WakeExactly(ctx, steps.At)
		}
		if ctx.Err() != nil {
			s.endProcess(step.process)
			return result, context.Cause(ctx)
		}
		outcome := step.run(ctx)
		result.Outcomes = append(result.Outcomes, outcome)
		lingering = lingering || step.lingering
		if outcome.Failure != "" && !command.MayFail {
			break
		}
	}
	return result, nil
}

// taggedWriter starts each write with a descriptor's number.
type taggedWriter struct {
	fd byte
	to *outlet
}

func (t taggedWriter) Write(p []byte) (int, error) {
	n, err := t.to.Write(append([]byte{t.fd}, p...))
	return max(0, n-1), err
}

// armedStep is a command whose sh is waiting to run it.
type armedStep struct {
	Command
	scope     *scope
	process   *shell.Process
	log       io.Writer
	stdout    shell.Capture
	lingering bool // it left processes running
}

func (s *scope) arm(c Command, stdout, stderr io.Writer, resetting bool) (*armedStep, error) {
	step := &armedStep{Command: c, scope: s, log: stderr}
	script := shell.Script{
		Text: c.Script, Env: s.environ(c), Stdin: c.Stdin, Output: stderr, Timeout: c.Limit(), Interrupt: c.Interrupt,
	}
	if c.Capture && !c.Background {
		script.Stdout = io.MultiWriter(&step.stdout, stdout)
	} else if stdout != stderr {
		script.Stdout = stdout
	}
	var err error
	if step.process, err = shell.Arm(script); err != nil {
		return nil, err
	}
	if err := s.track(step.process, resetting); err != nil {
		step.process.End()
		return nil, err
	}
	return step, nil
}

func (s *armedStep) run(ctx context.Context) Outcome {
	started := clock.Now()
	s.process.Release()
	if s.Background {
		s.lingering = true
		go s.reportEarlyFailure()
		return Outcome{Started: started}
	}
	r := s.process.Wait(ctx)
	s.lingering = s.process.Lingers()
	if !s.lingering {
		s.scope.endProcess(s.process)
	}
	outcome := Outcome{Failure: r.Failure, Exit: r.Exit, TimedOut: r.TimedOut, Started: started, Took: r.Took, Tail: r.Tail}
	var err error
	outcome.Stdout, err = s.stdout.Bytes()
	if err != nil && outcome.Failure == "" {
		outcome.Failure = err.Error()
	}
	return outcome
}

// reportEarlyFailure puts in the log what no Outcome can carry any more.
func (s *armedStep) reportEarlyFailure() {
	r := s.process.Wait(context.Background())
	s.scope.mu.Lock()
	early := !s.scope.closed
	s.scope.mu.Unlock()
	if early && r.Failure != "" {
		fmt.Fprintf(s.log, "twice: a background step failed (%s): %.200s\n", r.Failure, s.Script)
	}
}
