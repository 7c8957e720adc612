package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab/host/agent"
)

// Remote is a Host that a Dialer reached: an *Agent, or plain sh.
type Remote interface {
	Host
	// Notes returns what the user should know, such as why there is no agent.
	Notes() []string
	// Err returns nil while the host is connected, and then the reason why not.
	Err() error
	// Silence returns the longest time since Begin that it failed to answer.
	Silence() time.Duration
	// Hold says what the host does if it now loses its controller. While one is
	// set, commands outlive their calls, so that they can restart the host.
	Hold(context.Context, agent.Hold) error

	current() *openTrial
	open(context.Context, *openTrial) error
	adopt(*openTrial)
}

// Dialer reaches one host by ssh or its command prefix, again and again. It uses
// the agent, which it copies there if need be, and else plain sh.
type Dialer struct {
	Spec     *experiment.Host
	Progress io.Writer     // told of slow work; may be nil
	Lease    time.Duration // 0 is what the function Lease says
}

// Say tells Progress about the host.
func (d Dialer) Say(format string, args ...any) {
	if d.Progress != nil {
		fmt.Fprintf(d.Progress, "host %s: %s\n", d.Spec.Name, fmt.Sprintf(format, args...))
	}
}

// Dial connects once. A trial that the host was left with is reset.
func (d Dialer) Dial(ctx context.Context) (Remote, error) { return d.dial(ctx, nil, "") }

// Await dials until a host that is starting answers, or patience runs out.
func (d Dialer) Await(ctx context.Context, patience time.Duration) (Remote, error) {
	return d.await(ctx, patience, nil, "")
}

// Down reports whether an error says that a host can't be reached, or has been lost.
func Down(err error) bool { return errors.Is(err, ErrUnreachable) || errors.Is(err, ErrLost) }

// ErrSameBoot matches the error of a host that answers, but has not rebooted.
var ErrSameBoot = errors.New("it still has its old boot id")

// Resume is Await for a host that was held and restarted. The trial that was
// open on old is open on the result, with its journal and folders. With
// rebooted, only a new boot id will do. The caller still has to close old.
func (d Dialer) Resume(ctx context.Context, old Remote, rebooted bool, patience time.Duration) (Remote, error) {
	oldBoot := ""
	if rebooted {
		oldBoot = old.Info().BootID
	}
	return d.await(ctx, patience, old.current(), oldBoot)
}

func (d Dialer) await(ctx context.Context, patience time.Duration, t *openTrial, oldBoot string) (Remote, error) {
	deadline := time.Now().Add(patience)
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		h, err := d.dial(ctx, t, oldBoot)
		notYet := Down(err) || errors.Is(err, ErrSameBoot)
		if !notYet || time.Now().After(deadline) {
			return h, err
		}
		if err := clock.Sleep(ctx, pause); err != nil {
			return nil, Named(d.Spec.Name, err)
		}
	}
}

func (d Dialer) dial(ctx context.Context, t *openTrial, oldBoot string) (Remote, error) {
	resume := ""
	if t != nil {
		resume = t.id
	}
	h, resumed, err := d.connect(ctx, resume, oldBoot)
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return nil, Named(d.Spec.Name, err)
	}
	if resumed {
		h.adopt(t)
	} else if t != nil {
		if err := reopen(ctx, h, t); err != nil {
			h.Close()
			return nil, err
		}
	}
	return h, nil
}

// reopen opens a trial again on a host whose /var/tmp was in memory.
func reopen(ctx context.Context, h Remote, t *openTrial) error {
	if err := h.open(ctx, &openTrial{Trial: t.Trial, id: t.id}); err != nil {
		return err
	}
	for _, u := range t.due(h.Info().BootID) {
		if err := h.Journal(ctx, u.Undo); err != nil {
			return err
		}
	}
	return nil
}

func (d Dialer) connect(ctx context.Context, resume, oldBoot string) (_ Remote, resumed bool, err error) {
	if d.Lease == 0 {
		if d.Lease, err = Lease(); err != nil {
			return nil, false, err
		}
	}
	s, err := openSession(ctx, d.Spec, d.Lease)
	if err != nil {
		return nil, false, err
	}
	if oldBoot != "" && (s.facts.boot == oldBoot || s.facts.boot == "") {
		s.close(time.Second)
		return nil, false, ErrSameBoot
	}

	ctx, cancel := context.WithTimeoutCause(ctx, copyDeadline, fmt.Errorf("%w: connecting took more than %v", ErrLost, copyDeadline))
	defer cancel()
	stop := s.obey(ctx)
	path, whyNot, err := d.findAgent(ctx, s)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		s.close(0)
		return nil, false, err
	}
	if path == "" {
		p, resumed, err := newPlain(ctx, d, s, resume)
		if err != nil {
			return nil, false, err
		}
		p.notes = append([]string{"using plain sh, without the agent: " + whyNot}, p.notes...)
		return p, resumed, nil
	}

	s.send("exec " + shell.Quote(path) + " agent") // if this fails, so does the greeting
	a, err := greet(ctx, d.Spec.Name, s.link, d.Lease)
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w", path, err)
	}
	resumed, err = a.claim(ctx, resume, d.Progress)
	return a, resumed, err
}
