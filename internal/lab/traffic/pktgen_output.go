package traffic

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab"
	"twice/internal/lab/traffic/netmap"
)

// The shell around pkt-gen starts its own lines with these.
const (
	pidWord  = "twice-pid="
	exitWord = "twice-exit="
)

// pktGenOutput takes a pkt-gen's output as it comes.
type pktGenOutput struct {
	mu       sync.Mutex
	log      netmap.Log
	partial  []byte
	said     []string // the first lines that are no reports, which have the cause of a failure
	pid      int
	exit     string
	reported clock.Time    // when the last report came
	changed  chan struct{} // closed and replaced with each write
}

func newPktGenOutput(keep bool) *pktGenOutput {
	return &pktGenOutput{log: netmap.Log{Keep: keep}, changed: make(chan struct{})}
}

func (o *pktGenOutput) Write(p []byte) (int, error) {
	const longest = 4096
	now := clock.Now()
	o.mu.Lock()
	defer o.mu.Unlock()
	for piece := range bytes.Lines(p) {
		o.partial = append(o.partial, piece[:min(len(piece), longest-len(o.partial))]...)
		if piece[len(piece)-1] == '\n' {
			o.add(strings.TrimSpace(string(o.partial)), now)
			o.partial = o.partial[:0]
		}
	}
	close(o.changed)
	o.changed = make(chan struct{})
	return len(p), nil
}

func (o *pktGenOutput) add(line string, now clock.Time) {
	const mostSaid = 16
	if pid, ok := strings.CutPrefix(line, pidWord); ok {
		o.pid, _ = strconv.Atoi(pid)
		return
	}
	if status, ok := strings.CutPrefix(line, exitWord); ok {
		o.exit = status
		return
	}
	before := o.log.Latest()
	o.log.Add(line, now)
	if strings.Contains(line, " usec)") && o.log.Latest() != before {
		o.reported = now
	} else if line != "" && len(o.said) < mostSaid {
		o.said = append(o.said, line)
	}
}

// explain needs the lock.
func (o *pktGenOutput) explain(n *lab.Node, err error) error {
	return failed(n, fmt.Errorf("%w%s", err, strings.Join(append([]string{""}, o.said...), "\n    ")))
}

// await waits until done, which runs under the lock.
func (o *pktGenOutput) await(ctx context.Context, n *lab.Node, patience time.Duration, done func() bool) error {
	overdue := time.After(patience)
	for late := false; ; {
		o.mu.Lock()
		err, ok, changed := o.log.Err(), done(), o.changed
		switch {
		case err != nil:
		case o.exit != "":
			err = errors.New("it ended with exit status " + o.exit)
		case late && !ok:
			err = fmt.Errorf("it made no progress for %v", patience)
		}
		if err != nil {
			err = o.explain(n, err)
		}
		o.mu.Unlock()
		if err != nil || ok {
			return err
		}
		select {
		case <-changed:
		case <-overdue:
			late = true
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
