package shell

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Script is text for sh, and how to run it.
type Script struct {
	Text  string
	Env   []string // nil is Environ()
	Dir   string
	Stdin []byte
	// Tether ends the script if this process dies. Its stdin, in place of Stdin,
	// then stays open and silent.
	Tether bool
	// Output receives stdout and stderr in their order; it may be nil. Its
	// errors are ignored.
	Output io.Writer
	// Stdout, if set, receives stdout in Output's place, on another goroutine.
	Stdout  io.Writer
	Timeout time.Duration // 0 is no limit
	// Interrupt makes the timeout a planned end: SIGINT first, and no failure.
	Interrupt bool
}

// Result is how a script ended.
type Result struct {
	Failure  string // empty, or the cause: "exit status 2", "timed out after 5s"
	Exit     int    // as sh would give it: 128 more than a fatal signal
	TimedOut bool
	Took     time.Duration
	Tail     string // the last lines of output
}

// Err returns nil, or the failure with the last lines of output.
func (r Result) Err() error {
	switch {
	case r.Failure == "":
		return nil
	case r.Tail == "":
		return fmt.Errorf("%s", r.Failure)
	}
	return fmt.Errorf("%s: %s", r.Failure, r.Tail)
}

// Run runs a script, and then ends whatever it left in its process group. The
// error is for a script that could not start or that ctx ended.
func Run(ctx context.Context, s Script) (Result, error) {
	p, err := Start(s)
	if err != nil {
		return Result{}, err
	}
	defer p.End()
	return p.Wait(ctx), context.Cause(ctx)
}

// Process is a script's sh, with the process group that it leads. It has no
// terminal, so Ctrl-C does not reach it. Call End on every Process.
type Process struct {
	script Script
	cmd    *exec.Cmd
	gate   *os.File
	tether *os.File
	file   string // holds a script too long for an argument
	pumps  []*pump
	tail   Tail

	started  time.Time
	limit    *time.Timer
	timedOut atomic.Bool
	empty    atomic.Bool // the group is gone, and its id may be another's

	exited  chan struct{}
	exitAt  time.Time
	stuck   chan struct{} // closed if sh outlives its time limit and SIGKILL
	flushed chan struct{}
	end     sync.Once
}

// Start starts a script.
func Start(s Script) (*Process, error) {
	p, err := Arm(s)
	if err == nil {
		p.Release()
	}
	return p, err
}

// Arm starts sh and holds it just before the script, so that Release costs one
// write. If this process dies first, the script never runs.
func Arm(s Script) (_ *Process, err error) {
	const longestArgument = 100 << 10 // Linux allows 128 KiB
	sh, err := Look("sh")
	if err != nil {
		return nil, err
	}
	p := &Process{script: s, exited: make(chan struct{}), flushed: make(chan struct{}), stuck: make(chan struct{})}
	defer func() {
		if err != nil {
			p.free()
			err = fmt.Errorf("starting sh: %w", err)
		}
	}()
	text := s.Text
	if len(text) > longestArgument {
		if p.file, err = writeTemp(text); err != nil {
			return nil, err
		}
		text = ". " + Quote(p.file)
	}
	if s.Tether {
		text = "exec 4<&0; ({ read -r _ <&4; kill 0; } &); exec 4<&-; " + text
	}
	p.cmd = &exec.Cmd{
		Path: sh, Dir: s.Dir, Env: s.Env,
		Args:        []string{"sh", "-c", "read -r twice_gate <&3 || exit 125; exec 3<&-; " + text},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if s.Env == nil {
		p.cmd.Env = Environ()
	}
	theirs, err := p.connect()
	for _, f := range theirs {
		defer f.Close()
	}
	if err != nil {
		return nil, err
	}
	if err := startLeader(p.cmd); err != nil {
		return nil, err
	}
	go p.reap()
	return p, nil
}

func writeTemp(text string) (path string, err error) {
	f, err := os.CreateTemp("", "twice-script-")
	if err != nil {
		return "", err
	}
	defer f.Close()
	_, err = f.WriteString(text)
	return f.Name(), err
}

// connect makes the pipes, and returns the ends that are sh's.
func (p *Process) connect() (theirs []*os.File, err error) {
	held, gate, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p.gate = gate
	p.cmd.ExtraFiles = []*os.File{held}
	theirs = append(theirs, held)

	output, w, err := newPump(p.script.Output, &p.tail)
	if err != nil {
		return theirs, err
	}
	p.pumps = append(p.pumps, output)
	p.cmd.Stdout, p.cmd.Stderr = w, w
	theirs = append(theirs, w)
	if p.script.Stdout != nil {
		stdout, w, err := newPump(p.script.Stdout, &p.tail)
		if err != nil {
			return theirs, err
		}
		p.pumps = append(p.pumps, stdout)
		p.cmd.Stdout = w
		theirs = append(theirs, w)
	}
	if len(p.script.Stdin) > 0 || p.script.Tether {
		r, w, err := os.Pipe()
		if err != nil {
			return theirs, err
		}
		p.cmd.Stdin = r
		theirs = append(theirs, r)
		if p.script.Tether {
			p.tether = w
			return theirs, nil
		}
		go func() {
			w.Write(p.script.Stdin) // a script need not read its input
			w.Close()
		}()
	}
	return theirs, nil
}

func (p *Process) reap() {
	p.cmd.Wait() // the status is in ProcessState
	p.exitAt = time.Now()
	leaders.pids.Delete(p.Group())
	p.Alive() // notes an empty group before its id can become another's
	close(p.exited)
	for _, pump := range p.pumps {
		pump.flush()
	}
	close(p.flushed)
}

// Release lets an armed script run, and starts its time limit.
func (p *Process) Release() {
	p.started = time.Now()
	p.gate.Write([]byte{'\n'}) // fails if sh has refused the script, which Wait reports
	p.gate.Close()
	if p.script.Timeout > 0 {
		p.limit = time.AfterFunc(p.script.Timeout, p.expire)
	}
}

func (p *Process) expire() {
	select {
	case <-p.exited:
		return
	default:
	}
	p.timedOut.Store(true)
	if p.script.Interrupt {
		p.Stop(syscall.SIGINT)
	} else {
		p.Stop(syscall.SIGTERM)
	}
	select {
	case <-p.exited:
	case <-time.After(Grace):
		close(p.stuck)
	}
}

// Group returns the id of the process group.
func (p *Process) Group() int { return p.cmd.Process.Pid }

// Done is closed once sh has ended and its output has been written.
func (p *Process) Done() <-chan struct{} { return p.flushed }

// Alive reports whether the group still has a process.
func (p *Process) Alive() bool {
	if !p.empty.Load() && len(liveGroups(p.Group())) == 0 {
		p.empty.Store(true)
	}
	return !p.empty.Load()
}

// Lingers reports whether a script that has ended left something running: in its
// group, or a daemon that still holds its output and would die of End's closing it.
func (p *Process) Lingers() bool {
	return p.Alive() || slices.ContainsFunc(p.pumps, func(pump *pump) bool { return !pump.ended.Load() })
}

// Wait waits for sh to end, and ends the group if ctx does first. What the
// script left in the background runs on, and its output is copied, until End.
func (p *Process) Wait(ctx context.Context) Result {
	select {
	case <-p.flushed:
	case <-p.stuck:
		return Result{
			Failure: fmt.Sprintf("timed out after %v, and is stuck in the kernel", p.script.Timeout),
			Exit:    -1, TimedOut: true, Took: time.Since(p.started), Tail: p.tail.String(),
		}
	case <-ctx.Done():
		p.Stop(syscall.SIGTERM)
		select {
		case <-p.flushed:
		case <-time.After(Grace): // stuck in the kernel, or in the writer
			return Result{Failure: "cancelled", Exit: -1, Took: time.Since(p.started)}
		}
	}
	r := Result{Exit: -1, Took: max(0, p.exitAt.Sub(p.started)), TimedOut: p.timedOut.Load()}
	if state := p.cmd.ProcessState; state == nil {
		r.Failure = "its exit status was lost"
	} else if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		r.Exit, r.Failure = 128+int(status.Signal()), "ended by a signal: "+status.Signal().String()
	} else if r.Exit = status.ExitStatus(); r.Exit != 0 {
		r.Failure = fmt.Sprintf("exit status %d", r.Exit)
	}
	if r.TimedOut {
		p.Stop(0) // children may still be printing their last words
		r.Failure = "timed out after " + p.script.Timeout.String()
		if p.script.Interrupt {
			r.Failure = ""
		}
	}
	r.Tail = p.tail.String()
	return r
}

// Stop sends sig to the group, and SIGKILL to what remains after Grace.
func (p *Process) Stop(sig syscall.Signal) {
	if p.Alive() {
		EndGroup(p.Group(), sig)
	}
}

// End ends the group. Nothing is written to the script's writers afterwards.
func (p *Process) End() {
	p.end.Do(func() {
		if p.limit != nil {
			p.limit.Stop()
		}
		p.Stop(syscall.SIGTERM)
		select {
		case <-p.exited:
			<-p.flushed
		case <-time.After(Grace): // stuck in the kernel
		}
		p.free()
	})
}

func (p *Process) free() {
	p.gate.Close()
	p.tether.Close()
	for _, pump := range p.pumps {
		pump.close()
	}
	if p.file != "" {
		os.Remove(p.file)
	}
}
