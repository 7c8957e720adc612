// Package tally makes slices out of a running count of frames, which is all that
// an outside generator gives. It takes values and returns values.
package tally

import (
	"math"
	"slices"
	"sort"
	"time"

	"twice/internal/base/clock"
	"twice/internal/packet/generator"
)

// Period is how often a running count is read.
const Period = 50 * time.Millisecond

// Order asks for one unbroken stretch of traffic.
type Order struct {
	Start    clock.Time // or 0 for at once
	Duration time.Duration
	Rate     float64 // frames a second, or generator.Max
	Count    uint64  // if set, so many frames; Duration is then a deadline
}

// Frames returns how many frames the order asks for, or 0 for as many as can be.
func (o Order) Frames() uint64 {
	if o.Count > 0 || o.Rate == generator.Max {
		return o.Count
	}
	return uint64(max(1, math.Round(o.Rate*o.Duration.Seconds())))
}

// Join returns the order for the first slices of a plan for one stream, as far
// as they follow each other at one rate, and how many they are.
func Join(plan []generator.Slice) (o Order, n int) {
	o = Order{Start: plan[0].Start, Duration: plan[0].Duration, Rate: plan[0].Rates[0], Count: plan[0].Count}
	for n = 1; n < len(plan) && o.Count == 0; n++ {
		if s := plan[n]; s.Start != 0 || s.Count > 0 || s.Rates[0] != o.Rate {
			break
		}
		o.Duration += plan[n].Duration
	}
	return o, n
}

// Point is a reading of a running count.
type Point struct {
	At     clock.Time
	Frames uint64
}

// Line is readings in order, of a count that never falls.
type Line []Point

// At returns the count at a time, as if it grew evenly between readings.
func (l Line) At(t clock.Time) uint64 {
	i := sort.Search(len(l), func(i int) bool { return l[i].At > t })
	switch {
	case i == 0:
		return 0
	case i == len(l):
		return l[i-1].Frames
	}
	a, b := l[i-1], l[i]
	return a.Frames + uint64(float64(b.Frames-a.Frames)*float64(t-a.At)/float64(b.At-a.At))
}

// Split deals total out to slices that end at the given times. The last gets
// all that is left, so no frame is lost to a clock's error.
func (l Line) Split(ends []clock.Time, total uint64) []uint64 {
	parts := make([]uint64, len(ends))
	var dealt uint64
	for i, end := range ends {
		upTo := max(dealt, min(l.At(end), total))
		if i == len(ends)-1 {
			upTo = total
		}
		parts[i], dealt = upTo-dealt, upTo
	}
	return parts
}

// Run is what a generator did for an order.
type Run struct {
	Start, End clock.Time
	Frames     uint64
	Line       Line // counts from the run's first frame
	// Stalled is the furthest that it is known to have been behind its pace.
	Stalled time.Duration
}

// inside returns the readings that were taken while frames were being sent.
func (r Run) inside() Line {
	return slices.DeleteFunc(slices.Clone(r.Line), func(p Point) bool {
		return p.Frames == 0 || p.Frames >= r.Frames || p.At <= r.Start || p.At >= r.End
	})
}

// Narrow takes a run whose Start and End are only bounds, and moves them to where
// the readings between them say that the first and the last frame were sent.
func (r Run) Narrow() Run {
	in := r.inside()
	if len(in) < 2 || in[0].Frames == in[len(in)-1].Frames {
		return r
	}
	a, b := in[0], in[len(in)-1]
	each := float64(b.At-a.At) / float64(b.Frames-a.Frames)
	r.Start = max(r.Start, a.At-clock.Time(each*float64(a.Frames)))
	r.End = min(r.End, b.At+clock.Time(each*float64(r.Frames-b.Frames)))
	return r
}

// Blur is how well the length of a run is known.
const Blur = 10 * time.Millisecond

// Pace compares a run with its order. One that is within Blur of the time that
// its frames should take gets exactly that time. rushed is set for one that was
// clearly faster than it was asked to be.
func (r Run) Pace(o Order) (_ Run, rushed bool) {
	if o.Rate <= 0 {
		return r, false
	}
	gap := time.Duration(float64(time.Second) / o.Rate)
	due := time.Duration(float64(r.Frames) / o.Rate * float64(time.Second))
	late := r.End.Sub(r.Start) - due
	if late.Abs() <= Blur+gap {
		r.End = r.Start.Add(due)
	}
	return r, o.Count == 0 && -late > due/20+5*Blur+gap
}

// Cut divides a run among the slices that it was ordered for, in proportion to
// their durations. size is that of a frame, on average.
func (r Run) Cut(plan []generator.Slice, size float64) []generator.Sent {
	var whole, done time.Duration
	for _, s := range plan {
		whole += s.Duration
	}
	var ends []clock.Time
	for _, s := range plan {
		done += s.Duration
		ends = append(ends, r.Start+clock.Time(float64(r.End-r.Start)*(float64(done)/float64(whole))))
	}
	line := slices.Concat(Line{{r.Start, 0}}, r.inside(), Line{{r.End, r.Frames}})
	sent, start := make([]generator.Sent, len(plan)), r.Start
	for i, n := range line.Split(ends, r.Frames) {
		sent[i] = generator.Sent{Start: start, End: ends[i], Frames: []uint64{n}, Bytes: []uint64{uint64(float64(n) * size)}}
		start = ends[i]
	}
	if r.Stalled > 0 {
		sent[0].Stalls, sent[0].Stalled = 1, r.Stalled
	}
	return sent
}

// Port is the running counts of a port that the kernel doesn't see.
type Port struct {
	At             clock.Time
	Sent, Received uint64
	Unsent, Missed uint64 // and not among those
}
