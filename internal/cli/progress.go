package cli

import (
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"sync"
	"time"

	"twice/internal/results"
)

// progress shows how far a run is: as a bar on a terminal, and elsewhere as a
// line for each round. What is written to it appears above the bar.
type progress struct {
	out      io.Writer
	terminal bool

	mu          sync.Mutex
	started     time.Time
	done, total int     // trials; total is 0 where nobody knows it
	expected    float64 // seconds for the whole, by the last estimate
	round       int
	drawn       bool
	quit        chan struct{}
}

func newProgress(out io.Writer) *progress {
	return &progress{out: out, terminal: isTerminal(out) && os.Getenv("TERM") != "dumb"}
}

// start begins the bar, for so many trials in about so many seconds.
func (p *progress) start(trials int, seconds float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.started, p.total, p.expected = time.Now(), trials, seconds
	if !p.terminal || p.quit != nil {
		return
	}
	quit := make(chan struct{})
	p.quit = quit
	go func() {
		tick := time.NewTicker(500 * time.Millisecond) // seldom, as it shares the measured cores
		defer tick.Stop()
		for {
			p.Write(nil)
			select {
			case <-tick.C:
			case <-quit:
				return
			}
		}
	}()
}

// trial counts a trial that has ended.
func (p *progress) trial(t *results.Trial) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done++
	p.round = t.Round
}

// roundEnded renews the estimate from the pace so far, with so many trials left.
func (p *progress) roundEnded(left int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.total = p.done + left
	if p.done > 0 {
		p.expected = p.elapsed() / float64(p.done) * float64(p.total)
	}
	if !p.terminal {
		fmt.Fprintf(p.out, "Round %d done: %s\n", p.round, p.status())
	}
}

func (p *progress) status() string {
	if p.total == 0 {
		return fmt.Sprintf("%d trials in %v", p.done, roughly(p.elapsed()))
	}
	left := max(0, p.expected-p.elapsed())
	return fmt.Sprintf("%d of %d trials, %v left", p.done, p.total, roughly(left))
}

func (p *progress) elapsed() float64 { return time.Since(p.started).Seconds() }

// roughly words a time of any length.
func roughly(seconds float64) string {
	const day, year = 24 * 3600, 365.25 * 24 * 3600
	switch {
	case seconds >= 3*year:
		return fmt.Sprintf("%.0f years", seconds/year)
	case seconds >= 5*day:
		return fmt.Sprintf("%.0f days", seconds/day)
	}
	return (time.Duration(math.Round(seconds)) * time.Second).String()
}

func (p *progress) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	n, err := p.out.Write(text)
	if p.quit != nil {
		const width = 30
		bar := ""
		if p.total > 0 && p.expected > 0 {
			full := min(width, int(width*p.elapsed()/p.expected))
			bar = "[" + strings.Repeat("#", full) + strings.Repeat("-", width-full) + "] "
		}
		fmt.Fprint(p.out, bar, p.status())
		p.drawn = true
	}
	return n, err
}

func (p *progress) erase() {
	if p.drawn {
		fmt.Fprint(p.out, "\r\x1b[K")
		p.drawn = false
	}
}

// stop removes the bar.
func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.erase()
	if p.quit != nil {
		close(p.quit)
		p.quit = nil
	}
}
