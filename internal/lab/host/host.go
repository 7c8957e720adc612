// Package host drives one machine of a lab from the controller: through
// 'twice agent' where that runs, else through plain sh.
package host

import (
	"context"
	"io"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab/host/agent"
	"twice/internal/lab/host/rpc"
)

// Host is a machine that runs commands. Its methods may be called concurrently.
// Errors name the host, and are about reaching it: a command that fails is an
// Outcome. Every wait obeys ctx and has a deadline of its own.
type Host interface {
	// Info says what the host is. It does not block.
	Info() Info
	// Begin opens a trial. It journals the reset steps, makes the folder
	// $TWICE_FILES, and sends the input. Later commands get the environment.
	Begin(ctx context.Context, t Trial) error
	// Run runs the batch's commands in turn and stops after one that fails and
	// may not. It works outside a trial too.
	Run(ctx context.Context, b Batch) ([]Outcome, error)
	// Journal records a script that undoes a change, before the change is made.
	Journal(ctx context.Context, u Undo) error
	// End closes a trial: it ends the process groups that its commands left,
	// runs the reset steps and then the undo scripts, newest first, and copies
	// $TWICE_FILES, if it holds anything, to filesDir on the controller.
	// It returns the outcomes of the reset steps. Without a trial it does nothing.
	End(ctx context.Context, log io.Writer, filesDir string) ([]Outcome, error)
	// Close lets the host go. A trial that is still open is reset.
	Close() error
}

// Served is a Host with an agent, whose services can be called and whose clock
// can be set against the controller's. See Agent.
type Served interface {
	Host
	Conn() *rpc.Conn
	SyncClock(context.Context) error
	ToHost(clock.Time) clock.Time
	FromHost(clock.Time) clock.Time
	ClockError() time.Duration
}

// Info identifies a host.
type Info struct {
	Name   string // in the lab
	System string // as GOOS
	Arch   string // as GOARCH
	BootID string
	// Disposable is set on a host that is thrown away after the trial, so that
	// nothing needs undoing: a namespace of the local lab, or a guest.
	Disposable bool
}

// Trial is what a host must know before a trial changes anything.
type Trial struct {
	Env   map[string]string
	Reset []Command
	Input string // a file or folder on the controller, to become $TWICE_INPUT
	Tree  string // a folder on the controller, to become $TWICE_TREE
	// Load is the longest time for which traffic may keep the host silent.
	Load time.Duration
}

// Batch is commands that run one after another.
type Batch struct {
	Commands []Command
	// At, by the controller's clock, is when the first starts; zero is at once.
	At clock.Time
	// Log receives stdout and stderr as they come; it may be nil. Background
	// commands go on writing to it until End returns.
	Log io.Writer
	// Stderr, if set, receives stderr, and Log then only stdout.
	Stderr io.Writer
}

// The agent takes these as they are, and plain sh gives them the same meaning.
type (
	Command = agent.Command
	Outcome = agent.Outcome
	Undo    = agent.Undo
)

// DefaultTimeout limits a command that states no timeout.
const DefaultTimeout = agent.DefaultTimeout
