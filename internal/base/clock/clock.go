// Package clock reads the host's monotonic clock as a number. Unlike a
// time.Time, a reading means the same in every process of the host and in BPF.
package clock

import (
	"context"
	"math"
	"time"

	"golang.org/x/sys/unix"
)

// Time is nanoseconds of one host's CLOCK_MONOTONIC.
type Time int64

// The runtime reads the same clock without a system call, but hides its
// origin. The tightest of a few bracketed readings recovers it.
var epoch, origin = func() (epoch time.Time, origin Time) {
	best := time.Duration(1 << 62)
	for range 16 {
		var ts unix.Timespec
		before := time.Now()
		if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
			panic("clock: " + err.Error())
		}
		if took := time.Since(before); took < best {
			best, epoch, origin = took, before, Time(ts.Nano()).Add(-took/2)
		}
	}
	return epoch, origin
}()

// Now reads the clock.
func Now() Time { return origin.Add(time.Since(epoch)) }

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns the time from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// SleepUntil returns at t or up to about a millisecond later, or when ctx ends.
func SleepUntil(ctx context.Context, t Time) error {
	return Sleep(ctx, t.Sub(Now()))
}

// Sleep is time.Sleep that ends with ctx.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// WakeExactly returns within microseconds of t, or when ctx ends. Go's timers
// may be a millisecond late and the kernel's some 50 µs, so each hands over early.
func WakeExactly(ctx context.Context, t Time) {
	if SleepUntil(ctx, t.Add(-2*time.Millisecond)) != nil {
		return
	}
	for left := t.Sub(Now()); left > 0; left = t.Sub(Now()) {
		if nap := left - 120*time.Microsecond; nap > 0 {
			Nap(nap)
		}
	}
}

// Nap sleeps in the kernel, on the calling thread. It may end early.
func Nap(d time.Duration) {
	timeout := unix.NsecToTimeval(int64(d))
	unix.Select(0, nil, nil, nil, &timeout)
}

// Lead returns how many nanoseconds another clock is ahead of this one. The tightest of a few readings is the truest.
func Lead(read func() int64) (lead int64) {
	best := time.Duration(math.MaxInt64)
	for range 3 {
		before, other, after := Now(), read(), Now()
		if took := after.Sub(before); took < best {
			best, lead = took, other-int64(before.Add(took/2))
		}
	}
	return lead
}

// Wall reads the clock by which the kernel stamps frames.
func Wall() int64 { return time.Now().UnixNano() }
