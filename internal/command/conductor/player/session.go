package player

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"twice/internal/base/clock"
	"twice/internal/command/conductor/wire"
)

// session is one connection from Twice's conductor. It owns the process groups
// that its steps leave.
type session struct {
	player *Player
	conn   *net.TCPConn
	left   groups

	next  *armedPhase
	about wire.Session // of next

	owed    []wire.Step // the Reset of the open trial
	stop    context.CancelFunc
	running sync.WaitGroup
}

// serveSession obeys conn until it ends. Unless the conductor said bye, the
// open trial is then reset.
func (p *Player) serveSession(ctx context.Context, conn *net.TCPConn, first wire.Phase) error {
	conn.SetReadDeadline(time.Time{})
	s := &session{player: p, conn: conn, stop: func() {}}
	bye, err := s.converse(first)
	s.stop()
	s.running.Wait()
	s.next.discard()
	if bye {
		p.left.keep(s.left.take()...)
		return nil
	}
	if len(s.owed) > 0 {
		p.Log.Warn("the conductor is gone or the player is stopping; running Reset")
		reset := p.arm(s.owed, p.Limit)
		reset.release()
		reset.finish(context.WithoutCancel(ctx), &s.left, func(wire.Result) {})
	}
	s.left.end()
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *session) converse(first wire.Phase) (bye bool, err error) {
	err = s.arm(first)
	for err == nil {
		var m wire.Message
		if m, err = wire.Read(s.conn, s.player.Limit); err != nil {
			break
		}
		switch m.Type {
		case wire.TypePhase:
			var phase wire.Phase
			if phase, err = decodePhase(m); err == nil {
				err = s.arm(phase)
			}
		case wire.TypeRun:
			err = s.run(m)
		case wire.TypeClock:
			err = s.player.send(s.conn, wire.Result{Clock: clock.Now()})
		case wire.TypeStop:
			s.stop()
		case wire.TypeBye:
			return true, nil
		default:
			err = s.player.send(s.conn, wire.Result{Code: wire.CodeUnknown, Message: "no such command"})
		}
	}
	if wire.Hangup(err) {
		return false, nil
	}
	return false, err
}

func (s *session) arm(phase wire.Phase) error {
	const smallest = 64 << 10
	if phase.Session == nil || phase.Session.Limit < smallest {
		return fmt.Errorf("malformed phase: in a session it needs a message limit of %d bytes or more", smallest)
	}
	s.running.Wait()
	s.next.discard()
	s.about = *phase.Session
	s.next = s.player.arm(phase.Steps, min(s.player.Limit, s.about.Limit))
	s.player.Log.Info("phase received", "phase", s.about.Phase, "steps", len(phase.Steps))
	answer := wire.Received
	answer.Session = true
	return s.player.send(s.conn, answer)
}

func (s *session) run(m wire.Message) error {
	phase := s.next
	if phase == nil {
		return errors.New("run without a phase")
	}
	var start wire.Start
	if err := json.Unmarshal(m.Data, &start); err != nil || start.At > clock.Now().Add(messageWait) {
		return errors.New("malformed run: its time must be within a minute")
	}
	s.next, s.owed = nil, s.about.Reset
	resetting := s.about.Phase == wire.Reset
	ctx := context.Background()
	if !resetting { // a Reset that has begun is always finished
		ctx, s.stop = context.WithCancel(ctx)
	}

	// A slow network must not hold up the next step.
	results := make(chan wire.Result, len(phase.steps)+1)
	s.running.Go(func() {
		defer close(results)
		clock.WakeExactly(context.Background(), start.At)
		phase.release()
		phase.finish(ctx, &s.left, func(r wire.Result) { results <- r })
		if resetting {
			// Only now, since Reset steps often end these processes themselves and fail if there are none.
			s.left.keep(s.player.left.take()...)
			s.left.end()
		}
		results <- wire.Done
	})
	s.running.Go(func() {
		for r := range results {
			if s.player.send(s.conn, r) != nil {
				s.conn.Close() // ends the conversation
			}
		}
	})
	return nil
}
