package conductor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/wording"
	"twice/internal/command/conductor/wire"
)

// offer hands l a connection to its results port, unless it has too many.
func (l *tcpLink) offer(conn *net.TCPConn) bool {
	select {
	case l.arrivals <- conn:
		return true
	default:
		return false
	}
}

func (l *tcpLink) dropArrivals() {
	for len(l.arrivals) > 0 {
		(<-l.arrivals).Close()
	}
}

// waitPlain gathers the results of a player that knows no sessions.
func (l *tcpLink) waitPlain(ctx context.Context, stop <-chan struct{}) (results []Result, err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	run := l.conn
	l.conn = nil
	go func() { fail(l.watch(ctx, run)) }()
	for {
		select {
		case conn := <-l.arrivals:
			r, err := l.read(ctx, conn)
			conn.Close()
			switch {
			case errors.Is(err, io.EOF) || ctx.Err() != nil:
				continue
			case err != nil:
				return results, l.explain(err)
			}
			results = append(results, stamp(r))
			if done := r.Code == wire.CodeDone; done != (len(results) > len(l.cue.steps)) {
				return results, fmt.Errorf("its results do not match the %s of the %s phase; "+
					"restart it, since it may hold a phase of an earlier test",
					wording.Count(len(l.cue.steps), "step"), l.cue.phase)
			} else if done {
				return results, nil
			}
		case <-stop:
			stop = nil
			l.opt.Log.Warn(fmt.Sprintf("waiting for %s: Conductor's player cannot stop a phase", l.player.Name))
		case <-ctx.Done():
			return results, context.Cause(ctx)
		}
	}
}

// watch returns when the player has failed or ctx has ended. Conductor's player
// holds the run connection until its results are out, so an earlier end is
// probably its death. A new connection tells, and is watched in its turn.
func (l *tcpLink) watch(ctx context.Context, conn *net.TCPConn) error {
	for {
		watched := conn
		unwatch := context.AfterFunc(ctx, func() { watched.Close() })
		r, err := wire.ReadResult(conn, l.opt.Limit)
		unwatch()
		conn.Close()
		switch {
		case err == nil && r.Code != wire.CodeOK:
			return fmt.Errorf("it gave up the %s phase, and needs a restart: %.300s", l.cue.phase, r.Message)
		case err != nil && !wire.Hangup(err):
			return l.explain(err)
		}
		if err := clock.Sleep(ctx, time.Second); err != nil { // the last results may be on their way
			return err
		}
		if conn, err = l.dial(ctx); err != nil {
			return fmt.Errorf("it died during the %s phase: %w", l.cue.phase, err)
		}
	}
}
