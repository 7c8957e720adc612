package shell

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Tail is a writer that keeps the end of what it is given. It is safe for
// concurrent use.
type Tail struct {
	mu   sync.Mutex
	last []byte
}

const (
	tailBytes = 2048
	tailLines = 10
)

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = append(t.last, p[max(0, len(p)-tailBytes):]...)
	if extra := len(t.last) - tailBytes; extra > 0 {
		t.last = t.last[:copy(t.last, t.last[extra:])]
	}
	return len(p), nil
}

// Reset forgets what was written.
func (t *Tail) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.last = nil
}

// String returns the last lines, fit for a terminal.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.Map(func(r rune) rune {
		if r < ' ' && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, string(t.last))
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-tailLines):], "\n")
}

// pump copies a pipe to a writer. A script's children may hold the pipe long
// after it has ended, so the end of its output is not the end of the file.
type pump struct {
	r       *os.File
	to      io.Writer
	tail    *Tail
	flushed chan struct{}
	done    chan struct{}
	ended   atomic.Bool // no one can write any more
}

// newPump returns the pump and the pipe's end for the script.
func newPump(to io.Writer, tail *Tail) (*pump, *os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	p := &pump{r: r, to: cmp.Or(to, io.Discard), tail: tail, flushed: make(chan struct{}), done: make(chan struct{})}
	go p.run()
	return p, w, nil
}

func (p *pump) run() {
	defer close(p.done)
	defer p.ended.Store(true)
	defer p.r.Close()
	buf := make([]byte, 64<<10)
	for {
		n, err := p.r.Read(buf)
		p.write(buf[:n])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			p.r.SetReadDeadline(time.Time{})
			p.drain(buf)
			p.flushed <- struct{}{}
		} else if err != nil {
			return
		}
	}
}

// write carries on after the writer fails, so that the script is not blocked.
// The writer's owner knows of the failure.
func (p *pump) write(b []byte) {
	if len(b) > 0 {
		p.tail.Write(b)
		p.to.Write(b)
	}
}

// drain copies what the pipe holds now.
func (p *pump) drain(buf []byte) {
	const largestPipe = 1 << 20
	raw, err := p.r.SyscallConn()
	if err != nil {
		return
	}
	for total := 0; total < largestPipe; {
		n := -1
		raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buf) })
		if n <= 0 {
			p.ended.Store(n == 0)
			return
		}
		p.write(buf[:n])
		total += n
	}
}

// flush returns once everything written so far has been copied.
func (p *pump) flush() {
	p.r.SetReadDeadline(time.Unix(1, 0))
	select {
	case <-p.flushed:
	case <-p.done:
	}
}

func (p *pump) close() {
	p.flush()
	p.r.Close()
	<-p.done
}

// MaxCapture is the most that a Capture keeps.
const MaxCapture = 16 << 20

// Capture is a writer that keeps a command's output, up to MaxCapture. It is
// safe for concurrent use.
type Capture struct {
	mu   sync.Mutex
	kept []byte
	over bool
}

func (c *Capture) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.over = c.over || len(c.kept)+len(p) > MaxCapture
	if c.over {
		c.kept = nil
	} else {
		c.kept = append(c.kept, p...)
	}
	return len(p), nil
}

// Bytes returns all that was written, or an error if that was too much.
func (c *Capture) Bytes() ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over {
		return nil, fmt.Errorf("printed more than %d MiB", MaxCapture>>20)
	}
	return c.kept, nil
}
