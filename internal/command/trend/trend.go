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

	incomplete []string // results folders
	margin     float64
}

// Series is one configuration over the revisions, oldest first.
type Series struct {
	Name   string         `json:"name"`
	Metric string         `json:"metric,omitempty"`
	Unit   string         `json:"unit"`
	Better results.Better `json:"better"`
	// Baseline is set where the values are percentages of that case's, in the same rounds.
	Baseline string `json:"baseline,omitempty"`

	// Analyze sets these.
	Changes []Change `json:"changes"`
	Levels  []Level  `json:"levels"`
	Noise   float64  `json:"noise_percent"` // a typical revision's standard deviation
	Note    string   `json:"note,omitempty"`

	Points []Point `json:"points"`

	drifts bool // it moves with the machine, and a series against a baseline speaks for it
	ended  bool // the newest folder lacks it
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
	baseline *summary.Case // where it is a share of that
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
	r.margin = margin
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
	s.Levels, s.Noise = f.levels(), 100*f.noise()
	s.Changes = []Change{}
	for i := 1; i < len(s.Levels); i++ {
		at := s.Levels[i].First
		c := s.border(f, i, s.Points[at-1], s.Points[at])
		c.Kind = s.kind(i)
		s.Changes = append(s.Changes, c)
	}
}

// border describes the change at a fit's cut, which lies between two points.
func (s *Series) border(f *fit, cut int, before, after Point) Change {
	c := Change{Before: before.Revision, After: after.Revision, From: f.level(cut - 1).Value, To: f.level(cut).Value}
	c.Confirmed = before.Position != nil && after.Position != nil && *after.Position-*before.Position == 1
	in := f.interval(cut)
	c.Percent = f.percent(in.Mid, c.From)
	c.Low, c.High = f.percent(in.Low(), c.From), f.percent(in.High(), c.From)
	c.Adjacent = finite(100 * (after.Median - before.Median) / math.Abs(before.Median))

	v := summary.Comparison{Verdict: summary.Slower}
	if (c.To > c.From) == (s.Better != results.Lower) {
		v.Verdict = summary.Faster
	}
	if before.measured != nil && after.measured != nil {
		v.Heed(before.measured, after.measured)
	}
	if s.Baseline != "" {
		heedBaselines(&v, *before.baseline, *after.baseline)
	}
	c.Verdict, c.Settle = string(v.Verdict), v.Settle
	c.Doubts = doubtsAcross(before, after)
	return c
}

// doubtsAcross lists the doubts of two revisions, and their limits that were not the device's.
func doubtsAcross(before, after Point) (words []string) {
	doubts := slices.Concat(before.Doubts, after.Doubts)
	if before.measured != nil && after.measured != nil {
		doubts = append(doubts, summary.Contrast(before.measured, after.measured)...)
	}
	for _, d := range doubts {
		words = append(words, string(d.Code))
	}
	for _, p := range []Point{before, after} {
		if p.bound() {
			words = append(words, "limit: "+string(p.Limit))
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// kind tells what became of the change before level i. It needs the changes before that.
func (s *Series) kind(i int) Kind {
	from, to := s.Levels[i-1], s.Levels[i]
	onlyFirst := i == 1 && from.First == from.Last
	onlyLast := i == len(s.Levels)-1 && to.First == to.Last
	switch {
	case i > 1 && s.Changes[i-2].Kind.blip():
		return Recovery
	case s.isBlip(i) && to.Value < from.Value:
		return Dip
	case s.isBlip(i):
		return Spike
	case onlyFirst, onlyLast, len(s.Points) < fewest:
		return Tentative
	}
	return Step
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
