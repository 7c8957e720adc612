package player

import (
	"context"
	"slices"
	"sync"

	"twice/internal/base/shell"
	"twice/internal/command/conductor/wire"
)

// groups holds the process groups that outlive their steps.
type groups struct {
	mu   sync.Mutex
	list []*shell.Process
}

// keep holds those of procs that are alive, and frees what has ended since.
func (g *groups) keep(procs ...*shell.Process) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.list = slices.DeleteFunc(append(g.list, procs...), func(p *shell.Process) bool {
		if p.Alive() {
			return false
		}
		p.End()
		return true
	})
}

func (g *groups) take() []*shell.Process {
	g.mu.Lock()
	defer g.mu.Unlock()
	list := g.list
	g.list = nil
	return list
}

func (g *groups) end() {
	var wg sync.WaitGroup
	for _, p := range g.take() {
		wg.Go(p.End)
	}
	wg.Wait()
}

// armedPhase is steps whose first shell has started and waits to be released,
// so that the time to start one is no part of the skew between players.
type armedPhase struct {
	steps  []wire.Step
	limit  int
	player *Player
	first  *armedStep
}

type armedStep struct {
	wire.Step
	proc   *shell.Process // nil where err is set
	err    error
	output *wire.Output
}

func (p *Player) arm(steps []wire.Step, limit int) *armedPhase {
	a := &armedPhase{steps: steps, limit: limit, player: p}
	if len(steps) > 0 {
		a.first = a.armStep(steps[0])
	}
	return a
}

func (a *armedPhase) armStep(step wire.Step) *armedStep {
	s := &armedStep{Step: step, output: wire.NewOutput(a.limit)}
	script := shell.Script{Text: step.Command, Output: a.player.Spawned}
	if !step.Spawn {
		script.Stdout, script.Output = &s.output.Stdout, &s.output.Stderr
		script.Timeout, script.Interrupt = step.Limit(), true
	}
	s.proc, s.err = shell.Arm(script)
	return s
}

func (s *armedStep) release() {
	if s != nil && s.err == nil {
		s.proc.Release()
	}
}

// release starts the first step. Follow it with finish.
func (a *armedPhase) release() { a.first.release() }

// discard ends a phase that was never released.
func (a *armedPhase) discard() {
	if a != nil && a.first != nil && a.first.err == nil {
		a.first.proc.End()
	}
}

// finish runs the steps in turn until ctx ends, whether or not they fail.
func (a *armedPhase) finish(ctx context.Context, left *groups, emit func(wire.Result)) {
	s := a.first
	for i, step := range a.steps {
		if i > 0 {
			if ctx.Err() != nil {
				return
			}
			s = a.armStep(step)
			s.release()
		}
		result := s.wait(ctx)
		if s.err == nil {
			left.keep(s.proc)
		}
		if result.Code == wire.CodeOK {
			a.player.Log.Debug("step done", "command", step.Command)
		} else {
			a.player.Log.Warn("step failed", "command", step.Command, "code", result.Code)
		}
		emit(result)
	}
}

func (s *armedStep) wait(ctx context.Context) wire.Result {
	switch {
	case s.err != nil:
		return wire.Result{Code: wire.CodeError, Message: s.err.Error()}
	case s.Spawn:
		return wire.Spawned
	}
	r := s.proc.Wait(ctx)
	return s.output.Result(s.Step, wire.Ending{Exit: r.Exit, TimedOut: r.TimedOut, Stopped: ctx.Err() != nil})
}
