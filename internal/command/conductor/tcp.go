package conductor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"twice/internal/base/clock"
	"twice/internal/command/conductor/cfg"
	"twice/internal/command/conductor/wire"
)

// tcpLink speaks Conductor's protocol: in a session where the player accepts
// one, else with a connection for each message.
type tcpLink struct {
	player             *cfg.Player
	opt                Options
	lose               func(error)
	address, conductor netip.Addr
	resultsPort        int

	conn     *net.TCPConn
	cue      cue
	released bool
	failed   error // of release

	arrivals chan *net.TCPConn // connections to the results port

	// In a session, a reader passes on the results until conn ends with readErr.
	session chan wire.Result
	readErr error
	offset  time.Duration // of the player's clock from this one
	closing atomic.Bool
}

func (p *performance) newTCPLink(m *member) (*tcpLink, error) {
	player, err := wire.Resolve(p.stopped, m.Address)
	if err != nil {
		return nil, fmt.Errorf("%w; check the player address", err)
	}
	conductor, err := wire.Resolve(p.stopped, m.Conductor)
	if err != nil {
		return nil, fmt.Errorf("%w; check the conductor address", err)
	}
	steps := 0
	for _, list := range m.Steps {
		steps = max(steps, len(list))
	}
	return &tcpLink{
		player: m.Player, opt: p.Options, lose: func(err error) { p.lose(m, err) },
		address: player[0], conductor: conductor[0], arrivals: make(chan *net.TCPConn, steps+16),
	}, nil
}

func (l *tcpLink) dial(ctx context.Context) (*net.TCPConn, error) {
	to := net.JoinHostPort(l.player.Address, fmt.Sprint(l.player.CmdPort))
	conn, err := wire.Dial(ctx, l.conductor.AsSlice(), to, l.opt.Silence)
	if err != nil {
		return nil, err
	}
	// The kernel answers these even while load starves the player itself.
	probes := min(4, int(l.opt.Silence/time.Second))
	gap := max(time.Second, l.opt.Silence/time.Duration(probes+1))
	conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: gap, Interval: gap, Count: probes})
	return conn, nil
}

func (l *tcpLink) reach(ctx context.Context) (err error) {
	if l.conn != nil {
		return nil
	}
	if l.conn, err = l.dial(ctx); err != nil {
		return fmt.Errorf("%w; start 'twice player --no-auth %s' there, or use --via ssh", err, l.player.File)
	}
	return nil
}

func (l *tcpLink) send(kind string, data any) error {
	l.conn.SetWriteDeadline(time.Now().Add(l.opt.Silence))
	return wire.Write(l.conn, kind, data, l.opt.Limit)
}

func (l *tcpLink) arm(ctx context.Context, c cue) (time.Duration, error) {
	l.cue, l.released = c, false
	l.dropArrivals()
	err := l.send(wire.TypePhase, wire.Phase{
		ResultHost: l.player.Conductor, ResultPort: l.resultsPort, Steps: c.steps,
		Session: &wire.Session{Phase: c.phase, Reset: c.reset, Limit: l.opt.Limit},
	})
	var answer wire.Result
	if err == nil {
		answer, err = l.answer(ctx)
	}
	switch {
	case err != nil:
		return 0, l.explain(err)
	case answer.Code != wire.CodeOK:
		return 0, fmt.Errorf("it did not take the %s phase: %.300s", c.phase, answer.Message)
	case l.session != nil:
	case answer.Session:
		l.conn.SetReadDeadline(time.Time{})
		l.session = make(chan wire.Result, cap(l.arrivals))
		go l.readSession(ctx)
	default:
		// The connection for run is made now, so that release is one write.
		l.hangUp()
		return 0, l.reach(ctx)
	}
	if c.phase != wire.Run {
		return 0, nil
	}
	return l.syncClock(ctx)
}

// syncClock finds the player's clock from the quickest of a few round trips, so
// that distance and the order of the run messages add nothing to the skew.
func (l *tcpLink) syncClock(ctx context.Context) (notice time.Duration, err error) {
	best := l.opt.Silence
	for range 4 {
		asked := clock.Now()
		if err := l.send(wire.TypeClock, nil); err != nil {
			return 0, l.explain(err)
		}
		answer, err := l.answer(ctx)
		if err != nil {
			return 0, l.explain(err)
		}
		if took := clock.Now().Sub(asked); took < best {
			best, l.offset = took, answer.Clock.Sub(asked.Add(took/2))
		}
	}
	return 3*time.Millisecond + best, nil
}

func (l *tcpLink) answer(ctx context.Context) (wire.Result, error) {
	if l.session == nil {
		return l.read(ctx, l.conn)
	}
	select {
	case r, ok := <-l.session:
		if !ok {
			return r, l.readErr
		}
		return r, nil
	case <-time.After(l.opt.Silence):
		return wire.Result{}, os.ErrDeadlineExceeded
	case <-ctx.Done():
		return wire.Result{}, ctx.Err()
	}
}

func (l *tcpLink) read(ctx context.Context, conn net.Conn) (wire.Result, error) {
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	return wire.ReadResult(patientReader{conn, l.opt.Silence}, l.opt.Limit)
}

// patientReader limits silence, and not the time that a large message takes.
type patientReader struct {
	conn    net.Conn
	silence time.Duration
}

func (r patientReader) Read(p []byte) (int, error) {
	r.conn.SetReadDeadline(time.Now().Add(r.silence))
	return r.conn.Read(p)
}

func (l *tcpLink) explain(err error) error {
	switch {
	case wire.Hangup(err):
		return errors.New("it died or closed the connection; see its log")
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, syscall.ETIMEDOUT):
		return fmt.Errorf("no answer for %v; if it is only busy, raise --silence", l.opt.Silence)
	}
	return err
}

// readSession runs between phases too, so that an idle player's death is seen.
func (l *tcpLink) readSession(ctx context.Context) {
	defer close(l.session)
	for {
		r, err := wire.ReadResult(l.conn, l.opt.Limit)
		if err != nil {
			l.readErr = l.explain(err)
			if !l.closing.Load() {
				l.lose(l.readErr)
			}
			return
		}
		select {
		case l.session <- r:
		case <-ctx.Done():
			l.readErr = ctx.Err()
			return
		}
	}
}

func (l *tcpLink) release(at clock.Time) {
	var start wire.Start
	if l.session != nil && l.cue.phase == wire.Run {
		start.At = at.Add(l.offset)
	}
	l.released, l.failed = true, l.send(wire.TypeRun, start)
}

func (l *tcpLink) wait(ctx context.Context, stop <-chan struct{}) ([]Result, error) {
	if l.session == nil && !l.released {
		// Conductor's player cannot drop a phase, and would run it with the next.
		l.release(0)
	}
	switch {
	case !l.released:
		return nil, nil
	case l.failed != nil:
		return nil, l.explain(l.failed)
	}
	// Ending a step at its limit takes a moment, and so does a large result.
	const perStep = 5 * time.Second
	allowed := 2 * l.opt.Silence
	for _, step := range l.cue.steps {
		allowed = min(allowed+step.Limit()+perStep, wire.MaxTimeout*time.Second)
	}
	overdue := fmt.Errorf("its %s phase is not over after %v, which is beyond the limits of its steps; "+
		"check that it runs and can reach %s port %d",
		l.cue.phase, allowed, l.player.Conductor, l.resultsPort)
	ctx, cancel := context.WithTimeoutCause(ctx, allowed, overdue)
	defer cancel()
	if l.session == nil {
		return l.waitPlain(ctx, stop)
	}
	return l.waitSession(ctx, cancel, stop)
}

func (l *tcpLink) waitSession(ctx context.Context, giveUp func(), stop <-chan struct{}) (results []Result, err error) {
	for {
		select {
		case r, ok := <-l.session:
			if !ok {
				return results, l.readErr
			}
			results = append(results, stamp(r))
			if r.Code == wire.CodeDone {
				return results, nil
			}
			if len(results) > len(l.cue.steps) {
				return results, fmt.Errorf("it sent more results than there are steps: %.300s", r.Message)
			}
		case <-stop:
			stop = nil
			if err := l.send(wire.TypeStop, nil); err != nil {
				return results, l.explain(err)
			}
			defer time.AfterFunc(l.opt.Silence+5*time.Second, giveUp).Stop()
		case <-ctx.Done():
			if ctx.Err() == context.Canceled {
				return results, errors.New("it did not stop its step in time, and is left to reset by itself")
			}
			return results, context.Cause(ctx)
		}
	}
}

func (l *tcpLink) hangUp() {
	if l.conn != nil {
		l.conn.Close()
		l.conn = nil
	}
}

func (l *tcpLink) close(tidy bool) {
	l.closing.Store(true)
	l.dropArrivals()
	if l.session == nil {
		l.hangUp()
		return
	}
	if tidy {
		l.send(wire.TypeBye, nil) // if it is lost, the player only tidies more
	}
	// The player closes its end once its processes have been dealt with.
	l.conn.CloseWrite()
	l.conn.SetReadDeadline(time.Now().Add(3 * time.Second))
	for range l.session {
	}
	l.conn.Close()
}
