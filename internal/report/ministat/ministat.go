// Package ministat gives the figures, the text and the plot of FreeBSD's
// ministat, so that results can be checked against published ones.
package ministat

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"

	"twice/internal/base/stats"
)

// MinValues is the fewest values that a set may have.
const MinValues = 3

// Confidences lists the levels on offer, in percent.
var Confidences = []float64{80, 90, 95, 98, 99, 99.5}

// Result is the sets, each after the first compared with the first.
type Result struct {
	Confidence float64 `json:"confidence"`
	Test       string  `json:"test"` // "student" or "welch"
	Sets       []*Set  `json:"sets"`
}

// Set is one sample file.
type Set struct {
	Name   string      `json:"name"`
	N      int         `json:"n"`
	Min    float64     `json:"min"`
	Max    float64     `json:"max"`
	Median float64     `json:"median"`
	Mean   float64     `json:"mean"`
	StdDev float64     `json:"stddev"`
	Versus *Comparison `json:"versus_baseline,omitempty"`
	sorted []float64
}

// Comparison is a difference of means. The percentages are nil on a zero baseline.
type Comparison struct {
	Difference       float64  `json:"difference"`
	HalfWidth        float64  `json:"half_width"`
	Percent          *float64 `json:"percent"`
	PercentHalfWidth *float64 `json:"percent_half_width"`
	PooledS          float64  `json:"pooled_s"`
	DF               float64  `json:"df"`
	Significant      bool     `json:"significant"`
}

// NewSet describes values, of which there must be MinValues or more.
func NewSet(name string, values []float64) *Set {
	sorted := slices.Sorted(slices.Values(values))
	s := &Set{
		Name: name, N: len(sorted), Min: sorted[0], Max: sorted[len(sorted)-1],
		Median: stats.Median(sorted), Mean: stats.Mean(sorted), StdDev: stats.StdDev(sorted), sorted: sorted,
	}
	if s.Min == s.Max { // rounding must not make equal sets differ
		s.Mean, s.StdDev = s.Min, 0
	}
	return s
}

// Compare compares each set with the first, at one of Confidences.
func Compare(sets []*Set, confidence float64, welch bool) *Result {
	r := &Result{Confidence: confidence, Test: "student", Sets: sets}
	if welch {
		r.Test = "welch"
	}
	for _, s := range sets[1:] {
		s.Versus = compare(sets[0], s, confidence, welch)
	}
	return r
}

func compare(base, s *Set, confidence float64, welch bool) *Comparison {
	n0, n1 := float64(base.N), float64(s.N)
	v0, v1 := base.StdDev*base.StdDev, s.StdDev*s.StdDev
	c := &Comparison{Difference: s.Mean - base.Mean, DF: n0 + n1 - 2}
	c.PooledS = math.Sqrt(((n0-1)*v0 + (n1-1)*v1) / c.DF)

	// The variance of the difference is a + b, the baseline's part and the other's.
	share := (1/n0 + 1/n1) / c.DF
	a, b := (n0-1)*v0*share, (n1-1)*v1*share
	t := tabled(confidence, c.DF)
	if welch && v0+v1 > 0 {
		a, b = v0/n0, v1/n1
		wa, wb := a/(a+b), b/(a+b)
		c.DF = 1 / (wa*wa/(n0-1) + wb*wb/(n1-1))
		t = stats.T(0.5+confidence/200, c.DF)
	}
	c.HalfWidth = t * math.Sqrt(a+b)
	c.Significant = math.Abs(c.Difference) > c.HalfWidth

	ratio := s.Mean / base.Mean
	percent, half := 100*c.Difference/base.Mean, 100/math.Abs(base.Mean)*t*math.Sqrt(a*ratio*ratio+b)
	if sum := percent + half; !math.IsNaN(sum) && !math.IsInf(sum, 0) {
		c.Percent, c.PercentHalfWidth = &percent, &half
	}
	return c
}

// tabled returns t as ministat's table has it: to three decimals, and the
// normal quantile beyond 100 degrees of freedom.
func tabled(confidence, df float64) float64 {
	p := 0.5 + confidence/200
	if confidence == 99.5 {
		p = 0.999 // what its column for 99.5% holds
	}
	t := math.Sqrt2 * math.Erfinv(2*p-1)
	if df <= 100 {
		t = stats.T(p, df)
	}
	return math.Round(t*1000) / 1000
}

// Layout is ministat's flags for its output.
type Layout struct {
	Width        int  // -w
	NoPlot       bool // -A
	FiguresOnly  bool // -n
	Quiet        bool // -q
	SeparateBars bool // -s
}

// Write prints the result as ministat does.
func (r *Result) Write(w io.Writer, layout Layout) error {
	out := bufio.NewWriter(w)
	if !layout.Quiet {
		for i, s := range r.Sets {
			fmt.Fprintf(out, "%c %s\n", symbol(i), s.Name)
		}
	}
	if !layout.NoPlot && !layout.FiguresOnly {
		plot(out, r.Sets, layout)
	}
	if !layout.Quiet {
		fmt.Fprintf(out, "  %3s %13s %13s %13s %13s %13s\n", "N", "Min", "Max", "Median", "Avg", "Stddev")
	}
	for i, s := range r.Sets {
		fmt.Fprintf(out, "%c %3d", symbol(i), s.N)
		for _, v := range []float64{s.Min, s.Max, s.Median, s.Mean, s.StdDev} {
			fmt.Fprintf(out, " %13s", figure(v, 8))
		}
		fmt.Fprintln(out)
		if s.Versus != nil && !layout.FiguresOnly {
			r.writeComparison(out, s.Versus)
		}
	}
	return out.Flush()
}

func (r *Result) writeComparison(w io.Writer, c *Comparison) {
	if !c.Significant {
		fmt.Fprintf(w, "No difference proven at %.1f%% confidence\n", r.Confidence)
		return
	}
	fmt.Fprintf(w, "Difference at %.1f%% confidence\n\t%s +/- %s\n", r.Confidence, figure(c.Difference, 6), figure(c.HalfWidth, 6))
	if c.Percent != nil {
		fmt.Fprintf(w, "\t%s%% +/- %s%%\n", figure(*c.Percent, 6), figure(*c.PercentHalfWidth, 6))
	}
	if r.Test == "welch" {
		fmt.Fprintf(w, "\t(Welch's t, df = %s)\n", figure(c.DF, 3))
	} else {
		fmt.Fprintf(w, "\t(Student's t, pooled s = %s)\n", figure(c.PooledS, 6))
	}
}

// figure is C's %.*g. Go's takes fewer digits before it turns to an exponent.
func figure(v float64, digits int) string {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'e', digits-1, 64), 64)
	if size := math.Abs(v); size != 0 && (size < 1e-4 || size >= math.Pow10(digits)) {
		return strconv.FormatFloat(v, 'e', -1, 64)
	}
	return strconv.FormatFloat(v, 'f', -1, 64)
}
