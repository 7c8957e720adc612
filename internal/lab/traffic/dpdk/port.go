package dpdk

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/frame"
)

// Control is where pktgen -G listens.
const Control = "127.0.0.1:22022"

// patience bounds each exchange.
const patience = 10 * time.Second

// Port is a port of a running Pktgen. Its methods may be called concurrently.
type Port struct {
	id int

	mu      sync.Mutex
	conn    net.Conn
	replies *bufio.Scanner

	// Pktgen reads its counters once a second, so they are dated by when they changed.
	counted sync.Mutex
	latest  tally.Port
}

// Open connects to Pktgen, and silences the port.
func Open(control string, id int) (*Port, error) {
	conn, err := net.DialTimeout("tcp", control, patience)
	if err == nil {
		p := &Port{id: id, conn: conn, replies: bufio.NewScanner(conn)}
		if _, _, err = p.link(); err == nil {
			err = p.Stop()
		}
		if err == nil {
			return p, nil
		}
		conn.Close()
	}
	return nil, fmt.Errorf("%w; it must be built with Lua and run with -G at %s, with a port %d and no other client",
		err, control, id)
}

func (p *Port) run(statements string) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.conn.SetDeadline(time.Now().Add(patience))
	if _, err := io.WriteString(p.conn, line(p.id, statements)); err != nil {
		return "", fmt.Errorf("no answer: %w", err)
	}
	for p.replies.Scan() { // which stays failed, so no late reply is taken for the next
		if reply, ok := strings.CutPrefix(p.replies.Text(), "twice true "); ok {
			return reply, nil
		}
		if reply, ok := strings.CutPrefix(p.replies.Text(), "twice false "); ok {
			return "", errors.New("it refused: " + reply)
		}
	}
	return "", fmt.Errorf("no answer: %w", cmp.Or(p.replies.Err(), io.EOF))
}

// link returns a speed of 0 while the link is down.
func (p *Port) link() (mac string, speed float64, err error) {
	reply, err := p.run(linkScript)
	state, mac, _ := strings.Cut(reply, " ")
	var megabits uint32
	fmt.Sscanf(state, "<UP-%d-", &megabits)
	return mac, 1e6 * float64(megabits), err
}

// Link returns the port's MAC address, and whether its link is up.
func (p *Port) Link() (mac string, up bool, err error) {
	mac, speed, err := p.link()
	return mac, speed > 0, err
}

// Count reads the counters of what the port has sent.
func (p *Port) Count() (c tally.Port, err error) {
	p.counted.Lock()
	defer p.counted.Unlock()
	reply, err := p.run(countScript)
	if err != nil {
		return c, err
	}
	if _, err := fmt.Sscan(reply, &c.Sent, &c.Unsent); err != nil {
		return c, fmt.Errorf("its counters read %q", reply)
	}
	c.At = p.latest.At
	if c != p.latest {
		c.At = clock.Now()
	}
	p.latest = c
	return c, nil
}

// Prepare sets the port up for an order. Its frames have no marker.
func (p *Port) Prepare(s frame.Stream, g frame.Grid, _ uint32, o tally.Order) error {
	_, speed, err := p.link()
	if err != nil {
		return err
	}
	script, err := prepareScript(s, g, o, speed)
	if err == nil {
		_, err = p.run(script)
	}
	return err
}

// Start starts what was prepared, and returns when frames begin to leave.
func (p *Port) Start(tally.Order) error {
	version, err := p.run(startScript)
	if err != nil {
		return err
	}
	var year int
	if _, err := fmt.Sscanf(version, "Pktgen %d", &year); err != nil || year > 23 {
		return nil
	}
	// Versions up to 23 now build their frames on the sending core, and would make up
	// for that time in one burst. A pace of 0 has the core start its pace afresh
	// once it is back, which also shows when that is.
	const look = 2 * time.Millisecond
	time.Sleep(2 * look)
	_, err = p.run(`pktgen.set(p, "cycles", 0)`)
	for pace, deadline := "0", time.Now().Add(patience); err == nil && pace == "0"; time.Sleep(look / 2) {
		pace, err = p.run(paceScript)
		if time.Now().After(deadline) {
			return fmt.Errorf("it did not start within %v", patience)
		}
	}
	return err
}

// Sending reports whether frames are still to be sent.
func (p *Port) Sending() (bool, error) {
	reply, err := p.run(sendingScript)
	return reply == "y", err
}

// Stall takes no silence for one, as Pktgen is slow to answer at the best of times.
func (p *Port) Stall(time.Duration) time.Duration { return 0 }

// Settle waits until the counters show all that was sent.
func (p *Port) Settle(ctx context.Context) error { return clock.Sleep(ctx, 1200*time.Millisecond) }

// Stop ends any traffic.
func (p *Port) Stop() error {
	_, err := p.run("pktgen.stop(p)")
	return err
}

// Close stops the traffic, and leaves Pktgen running.
func (p *Port) Close() error { return errors.Join(p.Stop(), p.conn.Close()) }
