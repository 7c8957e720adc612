package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
)

// DefaultLease is how long controller and host each bear the other's silence,
// on top of a trial's load. The environment variable TWICE_LEASE overrides it.
const DefaultLease = 30 * time.Second

// Lease returns the lease in force.
func Lease() (time.Duration, error) { return Setting("TWICE_LEASE", DefaultLease) }

// Setting reads a time limit from the environment.
func Setting(name string, unset time.Duration) (time.Duration, error) {
	text := os.Getenv(name)
	if text == "" {
		return unset, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < time.Second || d > 24*time.Hour {
		return 0, fault.Inputf("%s is %q; give a time from 1s to 24h, such as %v", name, text, unset)
	}
	return d, nil
}

// ErrLost matches the errors of a host whose connection is gone. ErrSilent
// matches too where it stopped answering rather than hung up.
var (
	ErrLost   = errors.New("lost contact")
	ErrSilent = errors.New("no answer")
)

var errLetGo = errors.New("the host was closed")

// watch pings a host, which renews its lease, and knows when it is lost.
type watch struct {
	lease time.Duration
	// alive ends, with the cause, when the host is lost or closed.
	alive context.Context
	lose  context.CancelCauseFunc

	mu      sync.Mutex
	load    time.Duration
	asked   clock.Time // when the unanswered ping left, or 0
	longest time.Duration
}

func newWatch(lease time.Duration) *watch {
	w := &watch{lease: lease}
	w.alive, w.lose = context.WithCancelCause(context.Background())
	return w
}

// run pings until the host is lost. A ping need not obey its context.
func (w *watch) run(interval time.Duration, ping func(context.Context) error) {
	interval = min(interval, w.lease/4)
	for clock.Sleep(w.alive, interval) == nil {
		w.mu.Lock()
		w.asked = clock.Now()
		w.mu.Unlock()
		patience := w.patience()
		deadline := time.AfterFunc(patience, func() {
			w.lose(fmt.Errorf("%w: %w for %v; it hangs, or its management link is cut or filtered",
				ErrLost, ErrSilent, patience.Round(100*time.Millisecond)))
		})
		if err := ping(w.alive); err != nil {
			w.lose(err)
		}
		deadline.Stop()
		w.mu.Lock()
		w.longest, w.asked = max(w.longest, clock.Now().Sub(w.asked)), 0
		w.mu.Unlock()
	}
}

// begin starts the count of silence anew, and allows for a load.
func (w *watch) begin(load time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.load, w.longest = load, 0
}

// patience is how long the host may now be silent.
func (w *watch) patience() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.lease + w.load
}

func (w *watch) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.load = 0
}

// Silence returns the longest time since Begin that the host took to answer a
// ping. Pings are a second or more apart, so a shorter silence may go unseen.
func (w *watch) Silence() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.asked != 0 {
		return max(w.longest, clock.Now().Sub(w.asked))
	}
	return w.longest
}

// Err returns nil while the host is connected, and then the reason why not.
func (w *watch) Err() error { return context.Cause(w.alive) }
