package generator

import (
	"sync/atomic"
	"time"

	"twice/internal/base/clock"
)

const (
	// spin is how long before a frame is due the thread stops sleeping.
	spin = 150 * time.Microsecond
	// nap is the longest sleep, and so the longest that a stop goes unnoticed.
	nap = 50 * time.Millisecond
)

// threadTimer sleeps in the kernel, as the runtime's timers are a millisecond coarse.
type threadTimer struct{ stop *atomic.Bool }

func (threadTimer) now() clock.Time { return clock.Now() }

func (t threadTimer) stopped() bool { return t.stop.Load() }

func (t threadTimer) wait(until clock.Time) {
	t.sleep(until.Add(-spin))
	for clock.Now() < until && !t.stopped() {
	}
}

// sleep is wait without the spinning, so it returns a little late.
func (t threadTimer) sleep(until clock.Time) {
	for !t.stopped() {
		left := until.Sub(clock.Now())
		if left <= 0 {
			return
		}
		nanosleep(min(left, nap)) // one that ends early just goes round again
	}
}

// patience bounds a wait for the port.
type patience struct{ since clock.Time }

// stuck is how long a port may take no frame before that is an error.
const stuck = 2 * time.Second

// over reports whether limit has passed since the first call after the last progress.
func (p *patience) over(progress bool, limit time.Duration) bool {
	if progress {
		p.since = 0
		return false
	}
	now := clock.Now()
	if p.since == 0 {
		p.since = now
	}
	return now.Sub(p.since) > limit
}
