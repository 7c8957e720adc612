package host

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/version"
	"twice/internal/lab/host/agent"
	"twice/internal/lab/host/rpc"
)

// Agent is a Host that runs 'twice agent'.
type Agent struct {
	record
	link *link
	conn *rpc.Conn

	sameClock      bool
	offset, spread atomic.Int64 // the host's clock less ours, and how wrong that may be

	closeOnce sync.Once
	closeErr  error
}

const (
	// greetDeadline leaves room for a slow login or an emulated guest.
	greetDeadline = 2 * time.Minute
	// closeDeadline is how long an agent may take over its last reset.
	closeDeadline = 30 * time.Second
)

// Start starts cmd, which must run 'twice agent' on its stdin and stdout.
// The agent outlives ctx: Close ends it.
func Start(ctx context.Context, name string, cmd *exec.Cmd) (*Agent, error) {
	l, err := startLink(cmd)
	if err != nil {
		return nil, Named(name, fmt.Errorf("starting the agent: %w", err))
	}
	return connect(ctx, name, l)
}

// Attach talks to an agent over conn, which the Agent, or a failure, closes.
func Attach(ctx context.Context, name string, conn io.ReadWriteCloser) (*Agent, error) {
	return connect(ctx, name, &link{in: bufio.NewReader(conn), out: conn})
}

func connect(ctx context.Context, name string, l *link) (*Agent, error) {
	lease, err := Lease()
	if err != nil {
		l.close(0)
		return nil, err
	}
	a, err := greet(ctx, name, l, lease)
	if err == nil {
		_, err = a.claim(ctx, "", nil)
	}
	if err != nil {
		return nil, Named(name, err)
	}
	return a, nil
}

// greet closes the link if it fails.
func greet(ctx context.Context, name string, l *link, lease time.Duration) (_ *Agent, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, greetDeadline, fmt.Errorf("the agent did not answer within %v", greetDeadline))
	defer cancel()
	stop := context.AfterFunc(ctx, func() { l.close(0) })
	defer func() {
		if !stop() {
			err = context.Cause(ctx)
		}
		if err != nil {
			l.close(time.Second)
		}
	}()

	a := &Agent{link: l, record: record{watch: newWatch(lease)}}
	g, err := readGreeting(l.in)
	if err != nil {
		if err != errNoGreeting {
			err = fmt.Errorf("%w: %w", ErrLost, l.why())
		}
		return nil, fmt.Errorf("the agent did not start: %w", err)
	}
	if g.Version != version.Version {
		return nil, fmt.Errorf("versions differ: the agent is twice %q, and this is %q; install the same on both",
			g.Version, version.Version)
	}
	a.info = Info{Name: name, System: g.System, Arch: g.Arch, BootID: g.BootID, Disposable: g.Disposable}
	if a.conn, err = rpc.Dial(ctx, l.in, l.out); err != nil {
		return nil, fmt.Errorf("the agent did not start: %w", l.why())
	}
	a.conn.Describe = a.describe
	context.AfterFunc(a.alive, func() {
		a.conn.Close()
		l.release()
	})
	if err := a.firstSync(ctx); err != nil {
		a.lose(err)
		return nil, err
	}
	go func() {
		<-a.conn.Done()
		a.broke()
	}()
	interval := time.Second
	if a.sameClock && g.Disposable {
		interval = 5 * time.Second // many such agents share the measured cores
	}
	go a.run(interval, func(ctx context.Context) error {
		_, err := agent.LeasePing.Call(ctx, a.conn, struct{}{})
		return err
	})
	return a, nil
}

var errNoGreeting = errors.New("what it printed is not an agent's greeting")

// readGreeting skips what a login script may have printed.
func readGreeting(in *bufio.Reader) (g agent.Greeting, err error) {
	for skipped := 0; skipped < 1<<20; {
		line, err := in.ReadSlice('\n')
		if err != nil && err != bufio.ErrBufferFull {
			return g, err
		}
		_, text, ok := strings.Cut(string(line), agent.GreetingPrefix)
		if ok && json.Unmarshal([]byte(text), &g) == nil {
			return g, nil
		}
		skipped += len(line)
	}
	return g, errNoGreeting
}

// broke records why the connection ended, unless that is known.
func (a *Agent) broke() {
	if a.Err() == nil {
		a.lose(fmt.Errorf("%w with its agent, which died or was cut off: %w", ErrLost, a.link.why()))
	}
}

func (a *Agent) describe(err error) error {
	if errors.Is(err, rpc.ErrClosed) {
		a.broke()
		err = a.Err()
	}
	return Named(a.info.Name, err)
}

// claim takes the host's role, and waits for an earlier holder as long as a
// vanished controller's lease could last. It closes the agent if it fails.
func (a *Agent) claim(ctx context.Context, resume string, progress io.Writer) (resumed bool, err error) {
	if a.info.Disposable {
		return false, nil
	}
	var c agent.Claimed
	err = awaitRole(ctx, a.info.Name, a.lease, progress, func() (holder string, err error) {
		claim := agent.Claim{Role: a.info.Name, Controller: controller(), Lease: a.lease, Resume: resume}
		c, err = agent.LeaseClaim.Call(ctx, a.conn, claim)
		return c.Holder, err
	})
	if err != nil {
		a.Close()
	}
	a.notes = append(a.notes, c.Notes...)
	return c.Resumed, err
}

// Conn is for calling the agent's services. Its errors name the host and the cause.
func (a *Agent) Conn() *rpc.Conn { return a.conn }

// ToHost turns a time by the controller's clock into one by the host's.
func (a *Agent) ToHost(t clock.Time) clock.Time { return t + clock.Time(a.offset.Load()) }

// FromHost is the reverse of ToHost.
func (a *Agent) FromHost(t clock.Time) clock.Time { return t - clock.Time(a.offset.Load()) }

// ClockError is the most by which ToHost was wrong when last measured.
func (a *Agent) ClockError() time.Duration { return time.Duration(a.spread.Load()) }

func (a *Agent) readClock(ctx context.Context) (offset, spread time.Duration, err error) {
	sent := clock.Now()
	theirs, err := agent.LeasePing.Call(ctx, a.conn, struct{}{})
	spread = clock.Now().Sub(sent) / 2
	return theirs.Sub(sent.Add(spread)), spread, err
}

func (a *Agent) firstSync(ctx context.Context) error {
	offset, spread, err := a.readClock(ctx)
	if err != nil {
		return err
	}
	// One boot id is one clock, unless a time namespace shifts it.
	a.sameClock = a.info.BootID != "" && a.info.BootID == agent.BootID() && offset.Abs() <= spread
	return a.SyncClock(ctx)
}

// SyncClock measures the host's clock again, by the quickest of a few round
// trips. Begin does so too. Two clocks drift apart by up to 0.1 ms a second.
func (a *Agent) SyncClock(ctx context.Context) error {
	if a.sameClock {
		return nil
	}
	var offset, spread time.Duration
	began := time.Now()
	for i := 0; i < 3 || i < 24 && time.Since(began) < 100*time.Millisecond; i++ {
		o, s, err := a.readClock(ctx)
		if err != nil {
			return err
		}
		if i == 0 || s < spread {
			offset, spread = o, s
		}
	}
	a.offset.Store(int64(offset))
	a.spread.Store(int64(spread))
	return nil
}

// Close lets the host go, and waits for the agent's last reset and its exit.
func (a *Agent) Close() error {
	a.closeOnce.Do(func() {
		if a.Err() != nil {
			// Whoever was calling has been told, and the host looks after itself.
			a.link.abandon()
			return
		}
		a.lose(errLetGo)
		switch {
		case !a.link.close(closeDeadline):
			a.closeErr = fmt.Errorf("the agent did not end within %v; the next run finishes its reset", closeDeadline)
		case a.link.cmd != nil && !a.link.cmd.ProcessState.Success() && !a.info.Disposable:
			a.closeErr = fmt.Errorf("ending the agent: %w", a.link.why())
		}
	})
	return Named(a.info.Name, a.closeErr)
}

// Hold says what the agent does if it now loses its controller.
func (a *Agent) Hold(ctx context.Context, h agent.Hold) error {
	_, err := agent.LeaseHold.Call(ctx, a.conn, h)
	return err
}
