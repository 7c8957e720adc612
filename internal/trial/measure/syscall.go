package measure

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/host/agent"
	"twice/internal/lab/host/rpc"
	"twice/internal/plan/path"
	"twice/internal/results"
)

// systemCall times getuid on the device: the way into the kernel and back.
type systemCall struct{}

func init() { kinds["syscall"] = func() Kind { return systemCall{} } }

func (systemCall) Plan(_ *path.Path, m experiment.Measure, _ lab.Info) (Needs, error) {
	return Needs{Traffic: m.Duration}, nil
}

func (systemCall) Measure(ctx context.Context, t *Subject, at clock.Time) (*Result, error) {
	n, err := reach(t, experiment.DUT)
	if err != nil {
		return nil, err
	}
	a, ok := n.Host.(host.Served)
	if !ok {
		return nil, fault.Unsupportedf(`host %s: the kind "syscall" needs Twice's agent there; `+
			`install Twice on that host, or time a program with the kind "command"`, n.Spec.Name)
	}
	if err := clock.SleepUntil(ctx, at); err != nil {
		return nil, err
	}
	timed, err := timeCalls.Call(ctx, a.Conn(), t.Measure.Duration)
	if err != nil {
		return nil, err
	}
	r := newResult()
	r.Seconds = timed.Wall.Seconds()
	r.metric("syscall", results.Nanos, float64(timed.Wall)/float64(timed.Calls), results.Lower)
	if lost := 1 - timed.CPU.Seconds()/timed.Wall.Seconds(); lost > 0.05 {
		r.Doubts.Raise(results.BusyCPU, "other work held the CPU for more than 5%% of the time")
	}
	return r, nil
}

var timeCalls = rpc.Method[time.Duration, timedCalls]("syscall/time")

type timedCalls struct {
	Calls     int64
	Wall, CPU time.Duration
}

// Service is the agent's part of the kinds.
func Service() agent.Service { return service{} }

type service struct{}

func (service) Reset() error { return nil }

func (service) Register(mux *rpc.Mux) {
	timeCalls.Handle(mux, func(ctx context.Context, d time.Duration) (timed timedCalls, err error) {
		const batch = 4096 // between readings of the clock
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var before, after unix.Timespec
		if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before); err != nil {
			return timed, err
		}
		for start := time.Now(); timed.Wall <= d && ctx.Err() == nil; timed.Wall = time.Since(start) {
			for range batch {
				unix.Getuid()
			}
			timed.Calls += batch
		}
		if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after); err != nil {
			return timed, err
		}
		timed.CPU = time.Duration(after.Nano() - before.Nano())
		return timed, ctx.Err()
	})
}
