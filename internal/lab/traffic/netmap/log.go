package netmap

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/generator"
	"twice/internal/results/foreign"
)

// Log follows the output of one pkt-gen, stdout and stderr together. Its zero
// value is ready. The times that it returns are by the reader's clock.
type Log struct {
	// Keep makes it remember every report, as Run needs.
	Keep bool

	// These are by pkt-gen's clock, and 0 until they have happened.
	stamp, began, interrupted clock.Time
	latest                    tally.Point
	line                      tally.Line
	// offset leads to the reader's clock. The line that came quickest gives it.
	offset clock.Time

	total  *foreign.PktGenTotal
	broken string
}

// wrap is where pkt-gen's stamps start again.
const wrap = clock.Time(1000 * time.Second)

// Add takes a line, and the time at which it came.
func (l *Log) Add(line string, came clock.Time) {
	word, rest, _ := strings.Cut(line, " ")
	seconds, err := strconv.ParseFloat(word, 64)
	if err == nil && len(word) == len("000.000000") && seconds >= 0 && seconds < 1000 {
		l.advance(clock.Time(seconds*1e9), came)
		switch {
		case strings.HasPrefix(rest, "sender_body") && strings.Contains(rest, "] start") && l.began == 0:
			l.began = l.stamp
		case strings.HasPrefix(rest, "sigint_h") && l.interrupted == 0:
			l.interrupted = l.stamp
		}
	}
	for _, run := range foreign.ParsePktGen([]byte(line)) {
		if l.broken == "" && (run.Crash != 0 || len(run.Damaged) > 0) {
			l.broken = line
		}
		if run.Total != nil {
			l.total = run.Total
		}
		for _, in := range run.Intervals {
			l.latest = tally.Point{At: max(l.latest.At, l.stamp), Frames: l.latest.Frames + uint64(in.Packets)}
			if l.Keep {
				l.line = append(l.line, l.latest)
			}
		}
	}
}

func (l *Log) advance(stamp, came clock.Time) {
	if l.stamp == 0 {
		l.stamp, l.offset = stamp+wrap, came-stamp-wrap
	}
	// Threads may print a little out of order.
	l.stamp += (stamp-l.stamp%wrap+wrap+wrap/2)%wrap - wrap/2
	l.offset = min(l.offset, came-l.stamp)
}

// Err says that a thread has failed, or that a report could not be read.
func (l *Log) Err() error {
	if l.broken != "" {
		return fmt.Errorf("it printed %q", l.broken)
	}
	return nil
}

// Latest returns the count at the last report, or zeros before the first.
func (l *Log) Latest() tally.Point {
	if l.latest.At == 0 {
		return tally.Point{}
	}
	return tally.Point{At: l.latest.At + l.offset, Frames: l.latest.Frames}
}

// Start returns when the first frame is sent, or 0 while that is unknown.
func (l *Log) Start(o tally.Order) clock.Time {
	const second = clock.Time(time.Second)
	if l.began == 0 {
		return 0
	}
	if o.Rate == generator.Max {
		return l.began + l.offset
	}
	// A paced sender waits for the second whole second. It reads the clock a
	// moment after its message, which may be in the next second.
	start := l.began - l.began%second + 2*second
	if l.began%second > second*9/10 && l.latest.At > start+second/2 && l.line.At(start+second/2) == 0 {
		start += second
	}
	return start + l.offset
}

// Run returns what a sender did, once it has ended.
func (l *Log) Run(o tally.Order) (tally.Run, error) {
	switch {
	case l.broken != "":
		return tally.Run{}, l.Err()
	case l.total == nil || l.began == 0:
		return tally.Run{}, errors.New("it ended without its totals")
	case o.Rate == generator.Max && o.Count == 0 && l.interrupted == 0:
		return tally.Run{}, errors.New("it ended before its time")
	}
	r := tally.Run{Start: l.Start(o), Frames: uint64(l.total.Packets)}
	// The totals give the time only to a hundredth of a second.
	r.End = r.Start.Add(time.Duration(min(l.total.Seconds, 1e9) * 1e9))
	stopped := l.interrupted + l.offset
	if l.interrupted != 0 && stopped > r.Start && stopped.Sub(r.End).Abs() <= tally.Blur/2 {
		r.End = stopped
	}
	for _, p := range l.line {
		p.At += l.offset
		r.Line = append(r.Line, p)
		// It makes up for a stall in one burst, which the totals don't show.
		behind := p.At.Sub(r.Start) - time.Duration(float64(p.Frames+1)/o.Rate*1e9)
		if o.Rate > 0 && p.Frames < r.Frames && behind > tally.Blur {
			r.Stalled = max(r.Stalled, behind)
		}
	}
	return r, nil
}
