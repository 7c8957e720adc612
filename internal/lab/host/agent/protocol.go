package agent

import (
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/shell"
	"twice/internal/lab/host/rpc"
)

// GreetingPrefix starts the agent's first line, and a Greeting in JSON ends it.
// The controller skips whatever a login printed before it. This line must keep
// its form, since it is how two versions find out that they differ.
const GreetingPrefix = "twice-agent "

// Greeting is what an agent says about itself.
type Greeting struct {
	Version    string
	System     string
	Arch       string
	BootID     string
	Disposable bool
}

// The methods of every agent. Package host wraps them.
var (
	// LeaseClaim takes the host for one role. It comes first, except on a disposable host.
	LeaseClaim = rpc.Method[Claim, Claimed]("lease/claim")
	// LeasePing renews the lease and reads the clock.
	LeasePing = rpc.Method[struct{}, clock.Time]("lease/ping")
	// LeaseHold says whether losing the controller is to be expected.
	LeaseHold = rpc.Method[Hold, struct{}]("lease/hold")

	// TrialBegin opens a trial. It reads the input as a bundle.
	TrialBegin = rpc.Stream[Opening, struct{}]("trial/begin")
	// TrialJournal records an undo script.
	TrialJournal = rpc.Method[Undo, struct{}]("trial/journal")
	// TrialEnd resets the host, and writes the output of that.
	TrialEnd = rpc.Stream[struct{}, Closing]("trial/end")
	// TrialFiles writes the ended trial's $TWICE_FILES as a bundle.
	TrialFiles = rpc.Stream[struct{}, struct{}]("trial/files")

	// StepsRun runs commands and writes their output.
	StepsRun = rpc.Stream[Steps, StepsResult]("steps/run")
	// StepsFollow writes the output of what a StepsRun left running, until that is ended.
	StepsFollow = rpc.Stream[int, struct{}]("steps/follow")
)

// Claim is a controller's request for a host.
type Claim struct {
	Role       string
	Controller string // for the message to a rival
	Lease      time.Duration
	// Resume names a trial that a restart interrupted, to be kept open.
	Resume string
}

// Claimed answers a Claim.
type Claimed struct {
	Holder  string // if not empty, the controller that has the role instead
	Resumed bool
	Notes   []string // about earlier trials that the host had to reset alone
}

// Hold is what the agent does when it loses its controller.
type Hold int

const (
	// HoldNothing resets the host at once.
	HoldNothing Hold = iota
	// HoldRestart gives the controller two leases to come back.
	HoldRestart
	// HoldReboot leaves the trial to the next agent.
	HoldReboot
)

// Opening starts a trial.
type Opening struct {
	ID    string
	Env   map[string]string
	Reset []Command
	Input string // the name of a top entry of the bundle, or empty
	Tree  string // likewise; with neither there is no bundle
	Load  time.Duration
}

// Closing is how a trial's reset went.
type Closing struct {
	Outcomes []Outcome // of the reset steps
	Failures []string  // of services and undo scripts
	HasFiles bool
}

// Steps is commands that run in turn, the first at At unless that is zero.
type Steps struct {
	Commands []Command
	At       clock.Time
	// Split starts each write of output with its descriptor: the byte 1 or 2.
	Split bool
}

// StepsResult is how they ended.
type StepsResult struct {
	Outcomes []Outcome
	Follow   int // if not zero, the caller must pass it to StepsFollow
}

// Command is a script for sh, in a process group of its own. Its PATH includes
// the sbin folders.
type Command struct {
	Script  string
	Env     map[string]string
	Stdin   []byte
	Timeout time.Duration // 0 is DefaultTimeout, or no limit in the background
	// Interrupt makes the timeout a planned end: SIGINT first, and no failure.
	Interrupt  bool
	Background bool
	MayFail    bool
	// Capture keeps stdout in the Outcome, up to shell.MaxCapture; more is an error.
	Capture bool
}

// DefaultTimeout limits a command that states no timeout.
const DefaultTimeout = 5 * time.Minute

// Limit returns the command's time limit, or 0 for none.
func (c Command) Limit() time.Duration {
	if c.Timeout == 0 && !c.Background {
		return DefaultTimeout
	}
	return c.Timeout
}

// Outcome is how a command ended.
type Outcome struct {
	// Failure is empty, or the cause: "exit status 2", "timed out after 5s".
	Failure  string
	Exit     int
	TimedOut bool       // it reached its time limit, also where that was planned
	Started  clock.Time // by the clock of whoever holds the Outcome
	Took     time.Duration
	Stdout   []byte // with Capture
	Tail     string // the last lines of output, for messages
}

// Err returns nil, or the failure with the last lines of output.
func (o Outcome) Err() error { return shell.Result{Failure: o.Failure, Tail: o.Tail}.Err() }

// Undo is a script that takes back one change.
type Undo struct {
	What   string
	Script string
	// Lasting marks a change that survives a reboot, such as to loader.conf.
	// The others are dropped once the host has rebooted.
	Lasting bool
}

// UndoTimeout is the time limit of one undo script.
const UndoTimeout = 2 * time.Minute
