// Package trend finds the revisions at which a result changed.
package trend

import (
	"fmt"
	"math"
	"slices"

	"twice/internal/base/stats"
	"twice/internal/results"
	"twice/internal/summary"
)

// Report is the result of 'twice trend'.
type Report struct {
	Series []*Series `json:"series"`
	Notes  []string  `json:"notes,omitempty"`
}

// Series is one configuration over the revisions, oldest first.
type Series struct {
	Name   string         `json:"name"`
	Metric string         `json:"metric,omitempty"`
	Unit   string         `json:"unit"`
	Better results.Better `json:"better"`

	// Analyze sets these.
	Changes []Change `json:"changes"`
	Levels  []Level  `json:"levels"`
	Noise   float64  `json:"noise_percent"` // a typical revision's standard deviation
	Note    string   `json:"note,omitempty"`

	Points []Point `json:"points"`
}

// Point is one revision.
type Point struct {
	Revision string    `json:"revision"`
	Median   float64   `json:"median"`
	Min      float64   `json:"min"`
	Max      float64   `json:"max"`
	Samples  []float64 `json:"samples,omitempty"` // none from a summary
	// Position is its place in the whole history, where that is known.
	Position *int64          `json:"position,omitempty"`
	Limit    results.Limit   `json:"limit,omitempty"`
	Doubts   []results.Doubt `json:"doubts,omitempty"`

	measured *summary.Case // where it comes from a results folder
}

// NewPoint describes a revision's samples, of which there must be one or more.
func NewPoint(revision string, samples []float64) Point {
	return Point{Revision: revision, Samples: samples, Median: stats.Median(samples), Min: slices.Min(samples), Max: slices.Max(samples)}
}

// Level is a run of revisions with one result.
type Level struct {
	First int     `json:"first"` // indexes of Points
	Last  int     `json:"last"`
	Value float64 `json:"value"`
}

// Kind tells what became of a change.
type Kind string

// The kinds. A dip or a spike is one revision that stands out of its
// neighbours; it gives two changes, of which the second is the recovery.
const (
	Step      Kind = "step"
	Dip       Kind = "dip"
	Spike     Kind = "spike"
	Recovery  Kind = "recovery"
	Tentative Kind = "tentative" // too near an end of the series to tell a step from a dip
)

// Change is the border between two levels. Its percentages compare the levels,
// and are nil where the first is zero.
type Change struct {
	Before  string   `json:"before"`
	After   string   `json:"after"`
	Percent *float64 `json:"percent"`
	Low     *float64 `json:"low"`
	High    *float64 `json:"high"`
	// Adjacent compares the medians of Before and After alone.
	Adjacent *float64 `json:"adjacent_percent"`
	From     float64  `json:"from"`
	To       float64  `json:"to"`
	Kind     Kind     `json:"kind"`
	Verdict  string   `json:"verdict"` // "faster" (better), "slower" or "unclear"
	// Settle says why a limit or a doubt leaves it unclear.
	Settle string `json:"settle,omitempty"`
	// Confirmed is set where no revision lies between the two, so After is the cause.
	Confirmed bool `json:"confirmed"`
	// Doubts has the doubts' codes of the two revisions, and limits that were not the device's.
	Doubts []string `json:"doubts,omitempty"`
}

// fewest is the number of revisions from which their noise can be told.
const fewest = 4

// Analyze finds the changes of each series. It leaves out those inside the
// margin, which is a fraction.
func (r *Report) Analyze(margin float64) {
	for _, s := range r.Series {
		s.Analyze(margin)
	}
}

// Analyze finds the changes of a series that has at least one point.
func (s *Series) Analyze(margin float64) {
	f := newFit(s.Points, margin)
	if len(s.Points) < fewest {
		s.Note = fmt.Sprintf("With fewer than %d revisions only the noise within each is known, so a change may be noise between them.", fewest)
		if f.withinDF == 0 || len(s.Points) == 1 {
			s.Note = fmt.Sprintf("Too few revisions to tell anything; measure %d or more.", fewest)
		}
	}
	f.segment()
	s.Changes, s.Levels, s.Noise = []Change{}, nil, 100*f.noise()
	for i := range f.count() {
		mean, _ := f.mean(f.cuts[i], f.cuts[i+1])
		s.Levels = append(s.Levels, Level{f.cuts[i], f.cuts[i+1] - 1, f.value(mean)})
	}
	for i := 1; i < len(s.Levels); i++ {
		s.Changes = append(s.Changes, s.change(f, i))
	}
}

// change describes the border before level i.
func (s *Series) change(f *fit, i int) Change {
	from, to := s.Levels[i-1], s.Levels[i]
	before, after := s.Points[from.Last], s.Points[to.First]
	c := Change{
		Before: before.Revision, After: after.Revision, From: from.Value, To: to.Value, Kind: Step, Verdict: "slower",
		Confirmed: before.Position != nil && after.Position != nil && *after.Position-*before.Position == 1,
	}
	if (to.Value > from.Value) == (s.Better != results.Lower) {
		c.Verdict = "faster"
	}
	in := f.interval(i)
	c.Percent, c.Low, c.High = f.percent(in.Mid, from.Value), f.percent(in.Low(), from.Value), f.percent(in.High(), from.Value)
	c.Adjacent = finite(100 * (after.Median - before.Median) / math.Abs(before.Median))

	switch last := len(s.Levels) - 1; {
	case i > 1 && s.Changes[i-2].Kind.blip():
		c.Kind = Recovery
	case s.isBlip(i) && to.Value < from.Value:
		c.Kind = Dip
	case s.isBlip(i):
		c.Kind = Spike
	case i == last && to.First == to.Last, i == 1 && from.First == from.Last, len(s.Points) < fewest:
		c.Kind = Tentative
	}
	for _, p := range []Point{before, after} {
		for _, d := range p.Doubts {
			c.Doubts = append(c.Doubts, string(d.Code))
		}
		if p.Limit != "" && p.Limit != results.LimitDUT {
			c.Doubts = append(c.Doubts, "limit: "+string(p.Limit))
		}
	}
	if before.measured != nil && after.measured != nil {
		v := summary.Comparison{Verdict: summary.Verdict(c.Verdict)}
		v.Heed(before.measured, after.measured)
		c.Verdict, c.Settle = string(v.Verdict), v.Settle
		for _, d := range summary.Contrast(before.measured, after.measured) {
			c.Doubts = append(c.Doubts, string(d.Code))
		}
	}
	slices.Sort(c.Doubts)
	c.Doubts = slices.Compact(c.Doubts)
	return c
}

func (k Kind) blip() bool { return k == Dip || k == Spike }

// isBlip reports whether level i is one revision, after which the series goes
// most of the way back.
func (s *Series) isBlip(i int) bool {
	l := s.Levels[i]
	if l.First != l.Last || i+1 == len(s.Levels) {
		return false
	}
	away, back := l.Value-s.Levels[i-1].Value, l.Value-s.Levels[i+1].Value
	return back/away > 0.5
}

func finite(v float64) *float64 {
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return nil
	}
	return &v
}
