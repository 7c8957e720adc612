package qemu

import (
	"bytes"
	"io"
	"strings"
	"sync"

	"twice/internal/base/shell"
)

// Limits of a console. Past maxConsole only its last lines are kept.
const (
	maxConsole = 64 << 20
	maxLine    = 1024
)

// console saves a guest's serial output, and watches it for a panic.
type console struct {
	log      io.Writer
	panicked func() // called once

	tail shell.Tail

	mu      sync.Mutex
	written int
	err     error
	line    []byte
	panic   string
	crashed bool // a Go program did
}

func (c *console) Write(p []byte) (int, error) {
	text := bytes.ReplaceAll(p, []byte("\r"), nil)
	c.tail.Write(text)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil && c.written < maxConsole {
		_, c.err = c.log.Write(text)
		c.written += len(text)
		if c.written >= maxConsole {
			io.WriteString(c.log, "\ntwice: the rest of the console is not kept\n")
		}
	}
	for part := range bytes.Lines(text) {
		c.line = append(c.line, part[:min(len(part), maxLine-len(c.line))]...)
		if part[len(part)-1] == '\n' {
			c.read(string(c.line))
			c.line = c.line[:0]
		}
	}
	return len(p), nil
}

func (c *console) read(line string) {
	line = strings.Map(func(r rune) rune { return max(r, ' ') }, strings.TrimSpace(line))
	if strings.HasPrefix(line, "goroutine ") && strings.HasSuffix(line, "]:") {
		c.crashed = true
	}
	if c.panic != "" {
		return
	}
	if at := strings.Index(line, "Kernel panic - not syncing"); at >= 0 {
		c.panic = line[at:]
	} else if strings.HasPrefix(line, "panic: ") { // the BSDs', and Go's
		c.panic = line
	}
	if c.panic != "" {
		c.panicked()
	}
}

// findings returns the line that told of a panic, and whether a Go program crashed.
func (c *console) findings() (panicLine string, crashed bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.panic, c.crashed, c.err
}
