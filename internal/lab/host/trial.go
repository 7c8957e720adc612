package host

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/shell"
)

// Output runs one script and returns its stdout. If the script fails, so does
// Output, with the host, the cause and the last lines printed.
func Output(ctx context.Context, h Host, script string) ([]byte, error) {
	outcomes, err := h.Run(ctx, Batch{Commands: []Command{{Script: script, Capture: true}}})
	if err != nil {
		return nil, err
	}
	if len(outcomes) != 1 {
		return nil, Named(h.Info().Name, errors.New("a command gave no outcome"))
	}
	return outcomes[0].Stdout, Named(h.Info().Name, outcomes[0].Err())
}

type hostError struct {
	name string
	error
}

func (e hostError) Error() string { return "host " + e.name + ": " + e.error.Error() }
func (e hostError) Unwrap() error { return e.error }

// Named puts the host's name on an error, once. It keeps nil.
func Named(name string, err error) error {
	if e, ok := errors.AsType[hostError](err); err == nil || ok && e.name == name {
		return err
	}
	return hostError{name, err}
}

// Unnamed undoes Named.
func Unnamed(err error) error {
	if named, ok := err.(hostError); ok {
		return named.error
	}
	return err
}

// controller names this process to the next that wants its hosts.
func controller() string {
	name, _ := os.Hostname()
	return fmt.Sprintf("process %d on %s", os.Getpid(), name)
}

// ErrBusy matches the error of a host whose role another controller holds.
var ErrBusy = errors.New("in use")

// awaitRole calls try until no one else holds the role. A controller that has
// vanished loses it within a lease or so; one that is alive is not waited for.
func awaitRole(ctx context.Context, name string, lease time.Duration, progress io.Writer, try func() (holder string, err error)) error {
	began := time.Now()
	for told := progress == nil; ; {
		holder, err := try()
		if err != nil || holder == "" {
			return err
		}
		waited := time.Since(began)
		if waited > 2*lease+shell.Grace {
			return fmt.Errorf("%w by %q; run again when that has ended, or has been silent for its lease and load",
				ErrBusy, holder)
		}
		if !told && waited > time.Second {
			fmt.Fprintf(progress, "host %s: waiting for %q to let go\n", name, holder)
			told = true
		}
		if err := clock.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// openTrial is the controller's copy of a trial, from which it can be opened
// again on a host that lost its folders in a reboot.
type openTrial struct {
	Trial
	id string

	mu        sync.Mutex
	undos     []journaled
	followers []chan error
}

// journaled is an undo script, and the boot in which its change was made.
type journaled struct {
	Undo
	boot string
}

// due returns the undo scripts whose changes are still there in the given boot.
func (t *openTrial) due(boot string) (due []journaled) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, u := range t.undos {
		if u.Lasting || u.boot == boot {
			due = append(due, u)
		}
	}
	return due
}

// remember returns the script's number in the trial, from 1. Outside a trial t is nil.
func (t *openTrial) remember(u Undo, boot string) int {
	if t == nil {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.undos = append(t.undos, journaled{u, boot})
	return len(t.undos)
}

// forget drops a script that the host could not journal, whose change is never made.
func (t *openTrial) forget(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.undos[n-1] = journaled{boot: "never"}
}

func newOpenTrial(t Trial) *openTrial { return &openTrial{Trial: t, id: rand.Text()} }

// follow runs f, which copies a background command's output. Outside a trial t is nil.
func (t *openTrial) follow(f func() error) {
	done := make(chan error, 1)
	go func() { done <- f() }()
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.followers = append(t.followers, done)
	}
}

// followed waits for the last of the background output.
func (t *openTrial) followed(ctx context.Context) (first error) {
	t.mu.Lock()
	followers := t.followers
	t.followers = nil
	t.mu.Unlock()
	for _, done := range followers {
		select {
		case err := <-done:
			first = cmp.Or(first, err)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return first
}

// record is what the controller keeps about a host, with or without the agent.
type record struct {
	*watch
	info  Info
	notes []string
	trial atomic.Pointer[openTrial]
	logMu sync.Mutex
}

// Info says what the host is.
func (r *record) Info() Info { return r.info }

// Notes returns what the user should know about how the host was found.
func (r *record) Notes() (named []string) {
	for _, note := range r.notes {
		named = append(named, "host "+r.info.Name+": "+note)
	}
	return named
}

func (r *record) current() *openTrial { return r.trial.Load() }

func (r *record) adopt(t *openTrial) {
	r.trial.Store(t)
	r.begin(t.Load)
}
