// Package agent is the end of Twice that runs on each host. It takes calls on
// its stdin, and owns the clean-up: whatever becomes of the controller, the
// host is reset.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"twice/internal/base/shell"
	"twice/internal/base/version"
	"twice/internal/lab/host/rpc"
)

// Service is a further set of an agent's methods.
type Service interface {
	Register(*rpc.Mux)
	// Reset lets go of all that the service holds. It is called at the end of
	// each trial, before the reset steps and undo scripts, and at exit.
	Reset() error
}

// Idle is a Service with no methods, for a system that lacks the real one.
type Idle struct{}

// Register implements Service.
func (Idle) Register(*rpc.Mux) {}

// Reset implements Service.
func (Idle) Reset() error { return nil }

// Options says how an agent runs.
type Options struct {
	// Disposable is for a host that is thrown away after its trial. It keeps no
	// journal on disk and has no lease, and its folders are in TMPDIR.
	Disposable bool
}

// Serve answers one controller until the input ends, the lease runs out, ctx
// ends or a signal comes. It resets the host before it returns.
func Serve(ctx context.Context, in io.Reader, out io.Writer, o Options, services ...Service) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	// A lost connection shows as the end of the input. These two are caught, not
	// ignored, since steps would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGHUP)
	if os.Getpid() == 1 {
		reaping, stop := context.WithCancel(context.Background())
		defer stop()
		go shell.ReapOrphans(reaping)
	}

	connected, disconnect := context.WithCancelCause(ctx)
	defer disconnect(nil)
	k := &keeper{options: o, services: services, bootID: BootID(), session: &scope{}}
	k.lease.expire = func() { disconnect(errLeaseOver) }
	var mux rpc.Mux
	k.register(&mux)
	for _, s := range services {
		s.Register(&mux)
	}

	greeting, _ := json.Marshal(Greeting{version.Version, runtime.GOOS, runtime.GOARCH, k.bootID, o.Disposable})
	if _, err := fmt.Fprintf(out, "%s%s\n", GreetingPrefix, greeting); err != nil {
		return err
	}
	rpc.Serve(connected, in, out, &mux)

	k.lease.stop()
	k.outlets.abandon()
	err := k.leave(ctx)
	if context.Cause(connected) == errLeaseOver {
		err = errors.Join(errLeaseOver, err)
	}
	return err
}

// keeper is the agent's own service: it runs steps, and keeps what undoes them.
type keeper struct {
	options  Options
	services []Service
	bootID   string
	lease    leaseTimer
	outlets  outlets
	hold     atomic.Int32 // a Hold

	// turn lets one of claiming, beginning, ending and leaving go on at a time.
	turn  sync.Mutex
	home  *home  // nil until claimed, and on a disposable host
	ended *scope // a trial whose files have not been fetched

	mu      sync.Mutex
	session *scope // what was done outside any trial
	trial   *scope // nil between trials
}

func (k *keeper) register(mux *rpc.Mux) {
	LeaseClaim.Handle(mux, k.claim)
	LeasePing.Handle(mux, k.ping)
	LeaseHold.Handle(mux, k.setHold)
	TrialBegin.Handle(mux, k.begin)
	TrialJournal.Handle(mux, k.journal)
	TrialEnd.Handle(mux, k.end)
	TrialFiles.Handle(mux, k.files)
	StepsRun.Handle(mux, k.run)
	StepsFollow.Handle(mux, k.outlets.follow)
}

// current returns the scope that commands and undo scripts now belong to.
func (k *keeper) current() *scope {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.trial != nil {
		return k.trial
	}
	return k.session
}

func (k *keeper) swapTrial(next *scope) (old *scope) {
	k.mu.Lock()
	defer k.mu.Unlock()
	old, k.trial = k.trial, next
	return old
}
