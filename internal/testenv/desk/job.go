package desk

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"twice/internal/base/shell"
)

// Job is one run of a program. It ends with its test at the latest.
type Job struct {
	Cmd *exec.Cmd

	t              testing.TB
	limit          time.Duration
	stdout, stderr buffer
	ended          chan struct{}
	err            error // of Cmd.Wait, once ended
}

// Start starts twice.
func (d *Desk) Start(args ...string) *Job {
	d.Helper()
	return d.Launch(d.Command(d.Binary(), args...))
}

// Command returns a command that runs a program at the desk.
func (d *Desk) Command(program string, args ...string) *exec.Cmd {
	argv, attr := slices.Concat(d.Via, []string{program}, args), d.ProcAttr
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = d.Dir, append(shell.Environ(), d.Env...), &attr
	return cmd
}

// Launch starts any command, and keeps its output.
func (d *Desk) Launch(cmd *exec.Cmd) *Job {
	d.Helper()
	j := &Job{Cmd: cmd, t: d.TB, limit: 3 * d.Patience, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &j.stdout, &j.stderr, 5*time.Second
	d.Check(cmd.Start())
	go func() {
		j.err = cmd.Wait()
		close(j.ended)
	}()
	d.Cleanup(func() {
		j.stop(syscall.SIGTERM) // on which a player ends its own children
		if d.Failed() {
			d.Logf("%v said:\n%s%.1000s", cmd.Args, j.Stderr(), j.Stdout())
		}
	})
	return j
}

// stop sends a signal, and kills a job that does not end on it.
func (j *Job) stop(signal os.Signal) {
	j.Cmd.Process.Signal(signal)
	overdue := time.AfterFunc(10*time.Second, func() { j.Cmd.Process.Kill() })
	defer overdue.Stop()
	<-j.ended
}

// Kill ends the job at once, if it still runs, and waits for that.
func (j *Job) Kill() { j.stop(os.Kill) }

// Signal signals the job, which must still run.
func (j *Job) Signal(signal os.Signal) {
	j.t.Helper()
	if err := j.Cmd.Process.Signal(signal); err != nil {
		j.t.Fatal(err)
	}
}

// Wait returns the exit status, which is -1 after a fatal signal.
func (j *Job) Wait() int {
	j.t.Helper()
	select {
	case <-j.ended:
	case <-time.After(j.limit):
		j.stop(syscall.SIGQUIT) // for its stacks
		j.t.Fatalf("%v hangs", j.Cmd.Args)
	}
	if errors.Is(j.err, exec.ErrWaitDelay) {
		j.t.Fatalf("%v left a process that holds its output open", j.Cmd.Args)
	}
	return j.Cmd.ProcessState.ExitCode()
}

// Exits waits for the given status, and checks that stderr has each of the words.
func (j *Job) Exits(status int, words ...string) *Job {
	j.t.Helper()
	if got := j.Wait(); got != status {
		j.t.Fatalf("%v: exit status %d, want %d\n%s%.3000s", j.Cmd.Args, got, status, j.Stderr(), j.Stdout())
	}
	Contains(j.t, j.Stderr(), words...)
	return j
}

// Stdout returns what the job has printed so far.
func (j *Job) Stdout() string { return j.stdout.String() }

// Stderr returns what the job has said so far.
func (j *Job) Stderr() string { return j.stderr.String() }

// buffer can be read while a job writes to it.
type buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
