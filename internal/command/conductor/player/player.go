// Package player runs the steps that a conductor sends, Twice's or Conductor's.
package player

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"twice/internal/base/clock"
	"twice/internal/command/conductor/wire"
)

// Deadlines and limits.
const (
	messageWait = time.Minute
	// A run connection may be opened well ahead, while other players prepare.
	firstMessageWait = 5 * time.Minute
	resultsRetry     = 5 * time.Second
	maxQueued        = 64
)

// A conductor's machine that is silent for a minute counts as gone.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 20 * time.Second, Interval: 5 * time.Second, Count: 8}

// Player serves one command port. Set the exported fields, then call Serve.
type Player struct {
	Conductors []netip.Addr // the only addresses that are obeyed
	Limit      int          // of a message, in bytes
	Log        *slog.Logger
	Spawned    io.Writer // receives the output of background steps

	// left holds the groups that no session owns. They end at the next Reset of
	// any session, or with the player.
	left groups

	mu     sync.Mutex
	queued []queuedPhase // sent outside a session, and waiting for a run

	playing sync.Mutex // held while queued phases run
}

type queuedPhase struct {
	*armedPhase
	resultsTo string
}

// Serve obeys the conductor until ctx ends. It then closes l, resets the open
// trials and ends every process group.
func (p *Player) Serve(ctx context.Context, l *net.TCPListener) {
	defer context.AfterFunc(ctx, func() { l.Close() })()
	var handlers sync.WaitGroup
	for {
		conn, err := l.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			break
		} else if err != nil {
			p.Log.Error("cannot accept a connection", "cause", err)
			clock.Sleep(ctx, time.Second)
			continue
		}
		if from := wire.Address(conn.RemoteAddr()); !slices.Contains(p.Conductors, from) {
			p.Log.Error("refused a connection that is not from the file's conductor address", "from", from)
			go p.refuse(conn, from)
			continue
		}
		handlers.Go(func() {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			p.handle(ctx, conn)
		})
	}
	handlers.Wait()
	for _, q := range p.takeQueued() {
		q.discard()
	}
	p.left.end()
}

// refuse tells the caller why, since it is most often a conductor with several addresses.
func (p *Player) refuse(conn *net.TCPConn, from netip.Addr) {
	defer conn.Close()
	p.fail(conn, fmt.Errorf("refused: %s is not the conductor address in the player's own file", from))
}

// fail answers with an error. It then drains the connection briefly, because
// closing on unread data would reset it and could lose the answer.
func (p *Player) fail(conn *net.TCPConn, err error) {
	p.send(conn, wire.Result{Code: wire.CodeError, Message: err.Error()})
	conn.CloseWrite()
	conn.SetReadDeadline(time.Now().Add(time.Second))
	io.Copy(io.Discard, conn)
}

func (p *Player) send(conn net.Conn, r wire.Result) error {
	conn.SetWriteDeadline(time.Now().Add(messageWait))
	return wire.Write(conn, wire.TypeResult, r, p.Limit)
}

func (p *Player) handle(ctx context.Context, conn *net.TCPConn) {
	conn.SetKeepAliveConfig(keepAlive)
	conn.SetReadDeadline(time.Now().Add(firstMessageWait))
	m, err := wire.Read(conn, p.Limit)
	if errors.Is(err, io.EOF) || ctx.Err() != nil {
		return
	}
	if err == nil {
		err = p.obey(ctx, conn, m)
	}
	if err != nil {
		p.Log.Error("bad message", "cause", err)
		p.fail(conn, err)
	}
}

func (p *Player) obey(ctx context.Context, conn *net.TCPConn, m wire.Message) error {
	switch m.Type {
	case wire.TypePhase:
		phase, err := decodePhase(m)
		if err != nil {
			return err
		}
		if phase.Session != nil {
			return p.serveSession(ctx, conn, phase)
		}
		if err := p.queue(phase); err != nil {
			return err
		}
		return p.send(conn, wire.Received)
	case wire.TypeRun:
		p.playQueued(ctx, conn.LocalAddr().(*net.TCPAddr))
		return nil
	case wire.TypeConfig:
		return p.send(conn, wire.Result{Message: "config received"})
	}
	p.Log.Warn("unknown message type", "type", fmt.Sprintf("%.40s", m.Type))
	return p.send(conn, wire.Result{Code: wire.CodeUnknown, Message: "no such command"})
}

func decodePhase(m wire.Message) (phase wire.Phase, err error) {
	if err := json.Unmarshal(m.Data, &phase); err != nil {
		return phase, fmt.Errorf("malformed phase: %w", err)
	}
	if phase.ResultHost == "" || phase.ResultPort < 1 || phase.ResultPort > 65535 {
		return phase, errors.New("malformed phase: it needs a resulthost, and a resultport from 1 to 65535")
	}
	return phase, nil
}

func (p *Player) queue(phase wire.Phase) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queued) == maxQueued {
		return fmt.Errorf("%d phases are waiting already; send run", maxQueued)
	}
	to := net.JoinHostPort(phase.ResultHost, fmt.Sprint(phase.ResultPort))
	p.queued = append(p.queued, queuedPhase{p.arm(phase.Steps, p.Limit), to})
	p.Log.Info("phase received", "steps", len(phase.Steps))
	return nil
}

func (p *Player) takeQueued() []queuedPhase {
	p.mu.Lock()
	defer p.mu.Unlock()
	queued := p.queued
	p.queued = nil
	return queued
}

// playQueued answers a run as Conductor's player does: all the steps first,
// then a connection for each result.
func (p *Player) playQueued(ctx context.Context, local *net.TCPAddr) {
	queued := p.takeQueued()
	p.playing.Lock()
	defer p.playing.Unlock()
	for _, q := range queued {
		if ctx.Err() != nil {
			q.discard()
			continue
		}
		var results []wire.Result
		q.release()
		q.finish(ctx, &p.left, func(r wire.Result) { results = append(results, r) })
		results = append(results, wire.Done)
		for i, r := range results {
			if err := p.deliver(ctx, local, q.resultsTo, r); err != nil {
				p.Log.Error("cannot return the results", "to", q.resultsTo, "cause", err)
				for _, r := range results[i : len(results)-1] {
					p.Log.Error("result not returned", "code", r.Code, "message", r.Message)
				}
				break
			}
		}
	}
}

// deliver retries briefly, because Conductor listens only after it has sent run.
func (p *Player) deliver(ctx context.Context, local *net.TCPAddr, to string, r wire.Result) error {
	giveUp := time.Now().Add(resultsRetry)
	conn, err := wire.Dial(ctx, local.IP, to, messageWait)
	for pause := time.Millisecond; err != nil; pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(giveUp) || clock.Sleep(ctx, pause) != nil {
			return err
		}
		conn, err = wire.Dial(ctx, local.IP, to, messageWait)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// Conductor reads one player at a time, so this write may wait for another's whole phase.
	if err := wire.Write(conn, wire.TypeResult, r, p.Limit); err != nil {
		return err
	}
	// Its listener has room for five connections, and more can change places.
	// Give it time to take this one.
	conn.CloseWrite()
	conn.SetReadDeadline(time.Now().Add(time.Second))
	io.Copy(io.Discard, conn)
	return nil
}
