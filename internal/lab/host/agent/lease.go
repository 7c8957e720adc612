package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"twice/internal/base/clock"
)

var errLeaseOver = errors.New("the controller was silent for longer than the lease, so the agent reset the host")

// leaseTimer calls expire once the controller has been silent for the lease
// and the trial's load together.
type leaseTimer struct {
	expire func()

	mu           sync.Mutex
	length, load time.Duration
	timer        *time.Timer // nil where there is no lease
}

func (l *leaseTimer) start(length time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.length, l.timer = length, time.AfterFunc(length, l.expire)
}

func (l *leaseTimer) renew() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.timer.Reset(l.length + l.load)
	}
}

func (l *leaseTimer) allow(load time.Duration) {
	l.mu.Lock()
	l.load = max(0, load)
	l.mu.Unlock()
	l.renew()
}

func (l *leaseTimer) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.timer.Stop()
		l.timer = nil
	}
}

func (k *keeper) ping(context.Context, struct{}) (clock.Time, error) {
	k.lease.renew()
	return clock.Now(), nil
}

func (k *keeper) setHold(_ context.Context, hold Hold) (struct{}, error) {
	k.hold.Store(int32(hold))
	return struct{}{}, nil
}

func (k *keeper) holding() Hold { return Hold(k.hold.Load()) }

func (k *keeper) claim(_ context.Context, c Claim) (Claimed, error) {
	k.turn.Lock()
	defer k.turn.Unlock()
	if k.options.Disposable || k.home != nil {
		return Claimed{}, nil
	}
	if c.Role == "" || c.Lease <= 0 {
		return Claimed{}, errors.New("a claim needs a role and a lease")
	}
	h, holder, err := lockHome(c)
	if h == nil {
		return Claimed{Holder: holder}, err
	}
	k.home = h
	k.lease.start(c.Lease)

	kept, err := k.replay(c.Resume)
	if err != nil {
		return Claimed{}, err
	}
	report := h.takeReport()
	if c.Resume != "" && report.Trial == c.Resume {
		return Claimed{}, errors.New("the restart took so long that the agent had reset the trial")
	}
	session, err := newScope(h.sessionDir(), true, Opening{}, k.bootID)
	if err != nil {
		return Claimed{}, err
	}
	k.mu.Lock()
	k.session, k.trial = session, kept
	k.mu.Unlock()
	if kept != nil {
		k.lease.allow(kept.opening.Load)
	}
	return Claimed{Resumed: kept != nil, Notes: report.Notes}, nil
}

// replay resets what an earlier agent left open, but for the trial named keep.
func (k *keeper) replay(keep string) (kept *scope, err error) {
	for _, dir := range []string{k.home.trialDir(), k.home.sessionDir()} {
		s, err := loadScope(dir, k.bootID)
		switch {
		case err != nil:
			return nil, err
		case s == nil:
		case keep != "" && s.opening.ID == keep:
			kept = s
		default:
			k.resetAlone(s, "an earlier agent left it unfinished")
		}
	}
	return kept, nil
}

// resetAlone resets a scope with no controller to tell, and leaves word for the next.
func (k *keeper) resetAlone(s *scope, why string) error {
	closing := s.reset(io.Discard)
	s.remove()
	failures := closing.Failures
	for i, o := range closing.Outcomes {
		if o.Failure != "" && !s.opening.Reset[i].MayFail {
			failures = append(failures, fmt.Sprintf("reset step %d: %s: %s", i+1, o.Failure, o.Tail))
		}
	}
	if k.home != nil {
		notes := failures
		if s.opening.ID != "" {
			notes = append([]string{"a trial was reset because " + why}, notes...)
		}
		k.home.addReport(s.opening.ID, notes)
	}
	if len(failures) > 0 {
		return errors.New(strings.Join(failures, "\n"))
	}
	return nil
}

// leave is the agent's last act, once the controller is gone.
func (k *keeper) leave(ctx context.Context) error {
	k.turn.Lock()
	defer k.turn.Unlock()
	k.dropEnded()
	err := k.resetServices()
	trial := k.swapTrial(nil)
	if hold := k.holding(); hold != HoldNothing && k.home != nil {
		k.home.unlock()
		if hold == HoldReboot || clock.Sleep(ctx, 2*k.lease.length) != nil || k.home.tryLock() != nil {
			return err
		}
		defer k.home.unlock()
		// The journal on disk decides, for another agent may have come and gone.
		if id := trialIn(k.home.trialDir()); id != "" && (trial == nil || id != trial.opening.ID) {
			return err
		}
		_, replayErr := k.replay("")
		return errors.Join(err, replayErr)
	}
	for _, s := range []*scope{trial, k.current()} {
		if s != nil {
			err = errors.Join(err, k.resetAlone(s, "its controller had gone"))
		}
	}
	if k.home != nil {
		k.home.unlock()
	}
	return err
}

func (k *keeper) resetServices() (err error) {
	for _, s := range k.services {
		err = errors.Join(err, s.Reset())
	}
	return err
}
