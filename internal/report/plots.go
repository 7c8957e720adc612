package report

import (
	"cmp"
	"fmt"
	"html/template"
	"math"
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/report/chart"
	"twice/internal/results"
	"twice/internal/summary"
)

// How many times the smallest value the largest must be, for a log scale.
const (
	logAcross = 16
	logUp     = 100
)

func logsWhereDue(p *chart.Plot) {
	var ys []float64
	for _, series := range p.Series {
		for _, point := range series.Points {
			if series.Style != chart.Reference {
				ys = append(ys, point.Y)
			}
		}
	}
	p.Y.Log = chart.LogDue(ys, logUp) && slices.Min(ys) > 0
}

// lineCharts draws the metric over the axis key, a line for each combination of the other settings.
func lineCharts(s *summary.Summary, cases []*summary.Case, key string) []template.HTML {
	along := func(c *summary.Case) float64 { v, _ := numeric(c.Settings[key]); return v }
	var lines lists.Groups[string, *summary.Case]
	var xs []float64
	for _, c := range cases {
		lines.Add(otherSettings(s.Axes, c, key), c)
		xs = append(xs, along(c))
	}
	slices.Sort(xs)
	xs = slices.Compact(xs)
	// Evenly spaced values, such as 1 to 32 cores, are linear however far they reach.
	even := xs[1]-xs[0] > (xs[len(xs)-1]-xs[len(xs)-2])/2
	x := chart.Axis{Label: axisName(key), Format: Ticks(""), Log: !even && chart.LogDue(xs, logAcross)}
	if len(xs) <= 16 {
		x.Ticks = xs
	}

	names, cut := firstOf(lines.Keys, maxPlots*chart.Colours, "lines")
	var charts []template.HTML
	for names := range slices.Chunk(names, chart.Colours) {
		plot := chart.Plot{
			Title:   heading(cases[0]) + " by " + axisName(key) + direction(cases[0]),
			Caption: "Markers are medians. Wicks span the trials, and boxes the 95% interval of the mean." + cut,
			X:       x, Y: chart.Axis{Format: Ticks(cases[0].Unit), FromZero: true},
		}
		var shown []*summary.Case
		var references []chart.Series
		for i, line := range names {
			series := chart.Series{Name: line, Colour: chart.Nth(i)}
			reference := chart.Series{Name: "line rate", Colour: chart.Muted, Style: chart.Reference}
			for _, c := range slices.SortedStableFunc(slices.Values(lines.Of[line]), func(a, b *summary.Case) int { return cmp.Compare(along(a), along(b)) }) {
				point := chart.Point{X: along(c), Y: *c.Median, Extremes: extremes(c.Samples), Interval: meanInterval(c),
					Hollow: atLeast(c, &c.Metric), Tip: tip(c)}
				if len(names) == 1 && len(xs) <= 8 {
					point.Samples = c.Samples
				}
				series.Points = append(series.Points, point)
				if c.LineRate != nil && c.Unit == results.PPS {
					reference.Points = append(reference.Points, chart.Point{X: along(c), Y: *c.LineRate, Tip: "line rate\n" + valueTo(4, *c.LineRate, "pps")})
				}
				shown = append(shown, c)
			}
			plot.Series = append(plot.Series, series)
			if !slices.ContainsFunc(references, func(r chart.Series) bool { return slices.EqualFunc(r.Points, reference.Points, samePlace) }) {
				references = append(references, reference)
			}
		}
		plot.Series = append(references, plot.Series...) // beneath the measured lines
		plot.Warning = warning(shown...)
		if slices.ContainsFunc(shown, func(c *summary.Case) bool { return atLeast(c, &c.Metric) }) {
			plot.Warning = "Hollow markers read “at least” · " + plot.Warning
		}
		logsWhereDue(&plot)
		charts = append(charts, plot.HTML())
	}
	return charts
}

func samePlace(a, b chart.Point) bool { return a.X == b.X && a.Y == b.Y }

type caseCurve struct {
	of *summary.Case
	results.Curve
}

// curveCharts draws each kind of curve, such as loss over load, with a line for each case.
func curveCharts(s *summary.Summary) []template.HTML {
	var kinds lists.Groups[[4]string, caseCurve]
	for _, c := range s.Cases {
		for _, curve := range c.Curves {
			if len(curve.Points) > 0 {
				kinds.Add([4]string{curve.Name, curve.XLabel, curve.XUnit, curve.YUnit}, caseCurve{c, curve})
			}
		}
	}
	var charts []template.HTML
	for _, kind := range kinds.Keys {
		curves, cut := firstOf(kinds.Of[kind], maxPlots*chart.Colours, "cases")
		for curves := range slices.Chunk(curves, chart.Colours) {
			plot := curvePlot(curves)
			plot.Caption += cut
			charts = append(charts, plot.HTML())
		}
	}
	return charts
}

// nines spreads percentiles so that the tail shows: 90 is 1, 99 is 2, and so on.
func nines(percentile float64) float64 { return -math.Log10(1 - percentile/100) }

func curvePlot(curves []caseCurve) chart.Plot {
	first := curves[0]
	what := heading(&summary.Case{Metric: summary.Metric{Metric: first.Name, Unit: first.YUnit}})
	plot := chart.Plot{
		Title: what + " by " + wording.Printable(first.XLabel), Caption: "Each point is the median over the trials.",
		X: chart.Axis{Label: wording.Printable(first.XLabel), Format: Ticks(first.XUnit)}, Y: chart.Axis{Format: Ticks(first.YUnit), FromZero: true},
	}
	place, label := func(x float64) float64 { return x }, func(x float64) string { return valueTo(4, x, first.XUnit) }
	if first.XUnit == "percentile" {
		top := 1.0 // where the maximum stands
		for _, curve := range curves {
			for _, p := range curve.Points {
				if p[0] < 100 {
					top = max(top, math.Ceil(nines(p[0])-1e-6)+1)
				}
			}
		}
		place = func(x float64) float64 { return min(nines(min(x, 100)), top) }
		label = func(x float64) string { return exact(rounded(x, 9)) + "%" }
		plot.X.Ticks = []float64{nines(50)}
		for n := 1.0; n <= top; n++ {
			plot.X.Ticks = append(plot.X.Ticks, n)
		}
		plot.X.Format = func(at float64) string {
			if at == top {
				return "max"
			}
			return label(100 * (1 - math.Pow(10, -at)))
		}
	}
	var shown []*summary.Case
	right := math.Inf(-1)
	for _, curve := range curves {
		series := chart.Series{Name: name(curve.of.Name)}
		for _, p := range slices.SortedStableFunc(slices.Values(curve.Points), func(a, b [2]float64) int { return cmp.Compare(a[0], b[0]) }) {
			lines := []string{series.Name, wording.Printable(first.XLabel) + " " + label(p[0]), wording.Printable(first.Name) + " " + valueTo(4, p[1], first.YUnit)}
			series.Points = append(series.Points, chart.Point{X: place(p[0]), Y: p[1], Tip: strings.Join(append(lines, caveats(curve.of)...), "\n")})
			right = max(right, place(p[0]))
		}
		plot.Series = append(plot.Series, series)
		shown = append(shown, curve.of)
	}
	plot.X.Ticks = slices.DeleteFunc(plot.X.Ticks, func(tick float64) bool { return tick > right+1e-6 })
	plot.Warning = warning(shown...)
	if first.YUnit != results.Percent {
		logsWhereDue(&plot)
	}
	return plot
}

// tipsPerTrace bounds the page's size. The slowest slice always has one.
const tipsPerTrace = 10

// traceCharts draws the rate over time. Where not all cases fit, those with doubts come first.
func traceCharts(s *summary.Summary) []template.HTML {
	cases := slices.DeleteFunc(slices.Clone(s.Cases), func(c *summary.Case) bool { return len(c.Traces) == 0 })
	const most = 2 * chart.Colours
	if len(cases) > most {
		slices.SortStableFunc(cases, func(a, b *summary.Case) int { return min(len(b.Doubts), 1) - min(len(a.Doubts), 1) })
	}
	cases, cut := firstOf(cases, most, "cases, those with doubts first,")
	var charts []template.HTML
	for cases := range slices.Chunk(cases, chart.Colours) {
		plot := chart.Plot{
			Title:   "Received rate, slice by slice",
			Caption: "A line for each of a case's first trials." + cut,
			X:       chart.Axis{Label: "seconds into the trial", Format: Ticks("")}, Y: chart.Axis{Format: Ticks("pps"), FromZero: true},
			Warning: warning(cases...),
		}
		for i, c := range cases {
			for _, trace := range c.Traces {
				plot.Series = append(plot.Series, traceSeries(c, trace, chart.Nth(i)))
			}
		}
		charts = append(charts, plot.HTML())
	}
	return charts
}

func traceSeries(c *summary.Case, trace summary.Trace, colour chart.Colour) chart.Series {
	series := chart.Series{Name: name(c.Name), Colour: colour, Style: chart.Thin}
	slowest := 0
	for i, p := range trace.Points {
		if p[1] < trace.Points[slowest][1] {
			slowest = i
		}
	}
	stride := 1 + len(trace.Points)/tipsPerTrace
	for i, p := range trace.Points {
		point := chart.Point{X: p[0], Y: p[1]}
		if i == slowest || (i+trace.Round)%stride == 0 {
			point.Tip = fmt.Sprintf("%s\nround %d, at %.2f s\n%s", series.Name, trace.Round, p[0], valueTo(4, p[1], "pps"))
		}
		series.Points = append(series.Points, point)
	}
	return series
}
