// Package conductor runs Conductor's tests: trials of four phases across
// players, which it reaches over Conductor's protocol or over ssh.
package conductor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"twice/internal/base/clock"
	"twice/internal/command/conductor/cfg"
	"twice/internal/command/conductor/wire"
)

// Options say how to run a test.
type Options struct {
	Phases []wire.PhaseName // in the order of wire.Phases
	Limit  int              // of a message, in bytes
	// Silence is how long a player's machine may leave the network unanswered.
	Silence time.Duration
	SSH     *SSH // nil is Conductor's protocol
	Log     *slog.Logger
	// Patience outlasts an interruption. Its end abandons the wait for Reset.
	Patience context.Context
}

// A link is the way to one player. For each phase it gets reach, arm, release
// and wait, with a barrier across all players after each of the first two.
type link interface {
	// reach connects without committing the player to anything.
	reach(ctx context.Context) error
	// arm hands over the steps, and returns the notice that release needs.
	arm(ctx context.Context, c cue) (time.Duration, error)
	// release starts the steps at the given time, or at once where it cannot. It does not block.
	release(at clock.Time)
	// wait returns the results so far even with an error. When stop is closed
	// it ends the phase, which may not have been released, as soon as it can.
	wait(ctx context.Context, stop <-chan struct{}) ([]Result, error)
	// close lets the player go. Unless tidy, it is left to reset by itself.
	close(tidy bool)
}

// cue is one player's part in a phase.
type cue struct {
	phase wire.PhaseName
	steps []wire.Step
	reset []wire.Step // for a player that loses its conductor
}

// Result is a player's result, and when it came.
type Result struct {
	Timestamp Timestamp `json:"timestamp"`
	wire.Result
}

func stamp(r wire.Result) Result { return Result{now(), r} }

// perRelease is ample time to send one player its run message.
const perRelease = 100 * time.Microsecond

type member struct {
	*cfg.Player
	link link
	once sync.Once
	gone chan struct{} // closed once the player is lost
}

func (m *member) lost() bool { return closed(m.gone) }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

type performance struct {
	Options
	report  Report
	members []*member

	// stopped ends with an interruption or a lost player, and leads to Reset.
	// abandoned ends every wait.
	interrupted, stopped, abandoned context.Context
	stop                            context.CancelFunc

	mu       sync.Mutex
	problems []error

	failures failures
}

// Conduct runs the test's trials. If ctx ends or a player is lost, it stops the
// steps and resets the players. The error lists lost players and failed steps.
func Conduct(ctx context.Context, test *cfg.Test, opt Options, report Report) error {
	p := &performance{Options: opt, report: report, interrupted: ctx}
	p.failures.index = map[string]*failure{}
	p.stopped, p.stop = context.WithCancel(ctx)
	defer p.stop()
	var abandon context.CancelFunc
	p.abandoned, abandon = context.WithCancel(opt.Patience)
	defer abandon()

	for _, player := range test.Players {
		p.members = append(p.members, &member{Player: player, gone: make(chan struct{})})
	}
	if opt.SSH != nil {
		for _, m := range p.members {
			m.link = &sshLink{player: m.Player, opt: opt, life: p.abandoned, lose: func(err error) { p.lose(m, err) }}
		}
	} else {
		hangUp, err := p.linkByTCP()
		defer hangUp()
		if err != nil {
			return err
		}
	}

	p.problem(report.Begin(test))
	for trial := 1; trial <= test.Trials && p.stopped.Err() == nil; trial++ {
		p.Log.Info(fmt.Sprintf("trial %d of %d", trial, test.Trials))
		p.trial(trial)
	}
	complete := p.stopped.Err() == nil
	var closing sync.WaitGroup
	for _, m := range p.members {
		closing.Go(func() { m.link.close(complete) })
	}
	closing.Wait()
	p.problem(report.End(complete))
	p.mu.Lock()
	defer p.mu.Unlock()
	err := errors.Join(append(p.problems, p.failures.err())...)
	if ctx.Err() != nil {
		// An interruption takes the place of the error, so say it here.
		if failed := p.failures.err(); failed != nil {
			p.Log.Error(failed.Error())
		}
		return errors.Join(context.Cause(ctx), err)
	}
	return err
}

// problem stops the test for err, unless that is nil.
func (p *performance) problem(err error) {
	if err == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !slices.ContainsFunc(p.problems, func(e error) bool { return e.Error() == err.Error() }) {
		p.problems = append(p.problems, err)
	}
	p.stop()
}

// lose gives up on a player. It is said at once, since Reset may take a while.
func (p *performance) lose(m *member, err error) {
	m.once.Do(func() {
		close(m.gone)
		if p.abandoned.Err() == nil {
			p.Log.Error(fmt.Sprintf("lost player %s (%s); stopping the test", m.Name, m.File))
		}
		p.problem(fmt.Errorf("player %s (%s, %s): %w", m.Name, m.File, m.Address, err))
	})
}

// each runs f side by side for the players, and loses those for which it fails.
func (p *performance) each(f func(int, *member) error) {
	var wg sync.WaitGroup
	for i, m := range p.members {
		if !m.lost() {
			wg.Go(func() {
				if err := f(i, m); err != nil {
					p.lose(m, err)
				}
			})
		}
	}
	wg.Wait()
}

func (p *performance) trial(number int) {
	begun := false
	for _, name := range p.Phases {
		if name == wire.Reset && !begun && len(p.Phases) > 1 || name != wire.Reset && p.stopped.Err() != nil {
			continue
		}
		if name == wire.Reset && p.stopped.Err() != nil {
			p.Log.Warn("running Reset; Ctrl-C twice gives up on it")
		}
		if played := p.phase(name); len(played.Workers) > 0 {
			begun = true
			p.failures.add(number, played)
			p.problem(p.report.Phase(number, played))
		}
	}
}

func (p *performance) cue(m *member, name wire.PhaseName) cue {
	c := cue{phase: name, steps: m.Steps[name]}
	if name != wire.Reset && slices.Contains(p.Phases, wire.Reset) {
		c.reset = m.Steps[wire.Reset]
	}
	return c
}

// phase plays one phase on every player that is left. Only Reset goes ahead
// once the test has been stopped.
func (p *performance) phase(name wire.PhaseName) Phase {
	played := Phase{Name: name, Start: now()}
	ctx := p.stopped
	if name == wire.Reset {
		ctx = p.abandoned
	}
	p.Log.Debug("phase " + string(name))

	p.each(func(_ int, m *member) error {
		// Another's failure must not hide this one's, but Ctrl-C ends the wait.
		if name == wire.Reset {
			return m.link.reach(ctx)
		}
		if err := m.link.reach(p.interrupted); p.interrupted.Err() == nil {
			return err
		}
		return nil
	})
	if ctx.Err() != nil {
		return played
	}
	notice := make([]time.Duration, len(p.members))
	p.each(func(i int, m *member) (err error) {
		notice[i], err = m.link.arm(p.abandoned, p.cue(m, name))
		return err
	})

	started := now()
	if ctx.Err() == nil {
		at := clock.Now().Add(slices.Max(notice) + time.Duration(len(p.members))*perRelease)
		for _, m := range p.members {
			if !m.lost() {
				m.link.release(at)
			}
		}
	}
	workers := make([]Worker, len(p.members))
	p.each(func(i int, m *member) error {
		results, err := m.link.wait(p.abandoned, ctx.Done())
		workers[i] = Worker{Index: i, Player: m.Player, Start: started, End: now(), Results: results}
		return err
	})
	played.Workers = slices.DeleteFunc(workers, func(w Worker) bool { return len(w.Results) == 0 })
	played.End = now()
	for _, w := range played.Workers {
		for i, r := range w.Results {
			if r.Omitted > 0 {
				p.Log.Warn(fmt.Sprintf("%s, %s step %d: %d bytes of output were left out; "+
					"send it to a file, or raise --max-message-size", w.Player.Name, name, i+1, r.Omitted))
			}
		}
	}
	return played
}
