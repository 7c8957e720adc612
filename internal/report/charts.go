package report

import (
	"cmp"
	"fmt"
	"html/template"
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/report/chart"
	"twice/internal/results"
	"twice/internal/summary"
)

// Past these a chart no longer helps, and the tables have the rest.
const (
	maxBars  = 60
	maxPlots = 6
)

// firstOf cuts a list to n, and returns a sentence for the caption if it did.
func firstOf[T any](list []T, n int, nouns string) ([]T, string) {
	if len(list) <= n {
		return list, ""
	}
	return list[:n], fmt.Sprintf(" Only %d of %s %s are drawn.", n, wording.Thousands(int64(len(list))), nouns)
}

func extremes(samples []float64) *chart.Range {
	if len(samples) == 0 {
		return &chart.Range{}
	}
	return &chart.Range{Low: slices.Min(samples), High: slices.Max(samples)}
}

func interval(low, high *float64) *chart.Range {
	if low == nil || high == nil {
		return nil
	}
	return &chart.Range{Low: *low, High: *high}
}

// meanInterval leaves out one that would only stretch the axis.
func meanInterval(c *summary.Case) *chart.Range {
	if spread(&c.Metric) == summary.TooWideToTell {
		return nil
	}
	return interval(c.Low, c.High)
}

func tip(c *summary.Case) string { return name(c.Name) + "\n" + strings.Join(particulars(c), "\n") }

// warning is what a chart must say of these cases, if anything.
func warning(cases ...*summary.Case) string {
	var limits, parts []string
	for _, c := range cases {
		if limit := wording.Printable(string(c.Limit)); c.AtLeast() && !slices.Contains(limits, limit) {
			limits = append(limits, limit)
		}
	}
	if limits != nil {
		parts = append(parts, "limit: "+strings.Join(limits, ", "))
	}
	if codes := doubtCodes(cases...); codes != nil {
		parts = append(parts, "doubts: "+strings.Join(codes, ", "))
	}
	return strings.Join(parts, " · ")
}

func verdictColour(v summary.Verdict) chart.Colour {
	switch v {
	case summary.Faster:
		return chart.Good
	case summary.Slower:
		return chart.Bad
	case summary.Unclear:
		return chart.Warn
	}
	return chart.Muted
}

func heading(c *summary.Case) string {
	text := wording.Printable(c.Metric.Metric)
	if scales[c.Unit] == nil && c.Unit != results.Percent && c.Unit != "" {
		text += " in " + wording.Printable(c.Unit)
	}
	if text != "" && text[0] >= 'a' && text[0] <= 'z' {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return text
}

func direction(c *summary.Case) string {
	if c.Better == "" {
		return ""
	}
	return ", " + wording.Printable(string(c.Better)) + " is better"
}

// mainCharts draws each metric as lines where an axis is numeric, else as bars.
func mainCharts(s *summary.Summary) []template.HTML {
	var charts []template.HTML
	kinds := byMetric(s.Cases)
	for _, q := range kinds.Keys[:min(len(kinds.Keys), maxPlots)] {
		if key := numericAxis(s, kinds.Of[q]); key != "" {
			charts = append(charts, lineCharts(s, kinds.Of[q], key)...)
		} else {
			charts = append(charts, barChart(s, kinds.Of[q]))
		}
	}
	return charts
}

func barChart(s *summary.Summary, cases []*summary.Case) template.HTML {
	cases, cut := firstOf(cases, maxBars, "cases")
	bars := chart.Bars{
		Title:   heading(cases[0]) + direction(cases[0]),
		Caption: "Bars are medians, dots are trials, and whiskers the 95% interval of the mean." + cut,
		Axis:    chart.Axis{Format: Ticks(cases[0].Unit)},
	}
	// With several axes, colour tells the compared values apart.
	var compared []string
	for _, c := range cases {
		if value := setting(c.Settings[s.Compare]); len(s.Axes) > 1 && !slices.Contains(compared, value) {
			compared = append(compared, value)
		}
		bar := chart.Bar{
			Name: name(c.Name), Value: *c.Median, Interval: meanInterval(c), Samples: c.Samples,
			Colour: chart.Nth(max(0, slices.Index(compared, setting(c.Settings[s.Compare])))),
			Hollow: atLeast(c, &c.Metric), Label: reading(c, &c.Metric), Warning: warning(c), Tip: tip(c),
		}
		if c.Unit == results.PPS {
			bar.Reference = c.LineRate
		}
		if v := c.Deciding().Versus; v != nil {
			bar.Verdict, bar.VerdictColour = string(v.Verdict), verdictColour(v.Verdict)
			if decided(v) && v.Percent != nil {
				bar.Verdict += ", " + caseChange(c)
			}
		}
		bars.Rows = append(bars.Rows, bar)
	}
	return bars.HTML()
}

// changeChart shows differences that are too small to see between bars.
func changeChart(s *summary.Summary) template.HTML {
	cases, cut := firstOf(slices.DeleteFunc(slices.Clone(s.Cases), func(c *summary.Case) bool {
		return c.Versus == nil || c.Deciding().Versus.Percent == nil
	}), maxBars, "comparisons")
	if len(cases) == 0 {
		return ""
	}
	bars := chart.Bars{
		Title:   "Change against each case's baseline",
		Caption: fmt.Sprintf("Whiskers are 95%% intervals. One that lies wholly in the shaded margin, ±%s%%, counts as the same.%s", number(s.Margin, 2), cut),
		Axis:    chart.Axis{Format: Ticks("%")}, Markers: true, Band: &chart.Range{Low: -s.Margin, High: s.Margin},
	}
	if base := soleBaseline(s); base != nil {
		bars.Title = "Change against " + name(*base)
	}
	for _, c := range cases {
		v := c.Deciding().Versus
		both := []*summary.Case{c}
		if base := s.Case(v.Name); base != nil {
			both = append(both, base)
		}
		bar := chart.Bar{
			Name: name(c.Name), Value: *v.Percent, Interval: interval(v.Low, v.High), Colour: verdictColour(v.Verdict), Hollow: v.Bound != "",
			Label: caseChange(c), Verdict: string(v.Verdict), VerdictColour: verdictColour(v.Verdict), Warning: warning(both...), Tip: tip(c),
		}
		if v.TooWide() {
			bar.Interval, bar.Verdict = nil, bar.Verdict+", "+summary.TooWideToTell
		}
		bars.Rows = append(bars.Rows, bar)
	}
	return bars.HTML()
}

var placeColours = map[string]chart.Colour{
	results.AtIngress: chart.Nth(1), results.AtDUT: chart.Nth(3), results.AtEgress: chart.Nth(4), results.AtSink: chart.Nth(5),
}

func ledgerChart(s *summary.Summary) template.HTML {
	cases, cut := firstOf(slices.DeleteFunc(slices.Clone(s.Cases), func(c *summary.Case) bool {
		return c.Ledger == nil || c.Ledger.Offered <= 0
	}), maxBars/2, "cases")
	if len(cases) == 0 {
		return ""
	}
	bars := chart.Bars{
		Title:   "Where the offered frames went",
		Caption: "Over all trials. Drops at dut-ingress are normal when more is offered than the device can take." + cut,
		Axis:    chart.Axis{Format: Ticks("%")},
	}
	for _, c := range cases {
		l := c.Ledger
		bar := chart.Bar{Name: name(c.Name), Value: 100, Parts: []chart.Part{}}
		add := func(what string, n int64, colour chart.Colour) {
			if n <= 0 {
				return
			}
			bars.Legend = lists.AppendNew(bars.Legend, chart.Key{Name: what, Colour: colour})
			bar.Parts = append(bar.Parts, chart.Part{Value: 100 * float64(n) / float64(l.Offered), Colour: colour,
				Tip: fmt.Sprintf("%s\n%s: %s frames, %s", bar.Name, what, wording.Thousands(n), share(n, l))})
		}
		add("received", l.Received, chart.Nth(2))
		for _, place := range places(l) {
			add("dropped at "+wording.Printable(place), l.Dropped[place], cmp.Or(placeColours[place], chart.Nth(7)))
		}
		add("unexplained", l.Unexplained, chart.Bad)
		bars.Rows = append(bars.Rows, bar)
	}
	return bars.HTML()
}

func numeric(v any) (float64, bool) {
	switch v := v.(type) {
	case float64:
		return v, true
	case int64:
		return float64(v), true
	case int:
		return float64(v), true
	}
	return 0, false
}

// numericAxis returns the key of the axis of numbers that has the most values, at least three.
func numericAxis(s *summary.Summary, cases []*summary.Case) string {
	best, most := "", 2
	for _, axis := range s.Axes {
		values := map[float64]bool{}
		for _, c := range cases {
			v, ok := numeric(c.Settings[axis.Key])
			if !ok {
				clear(values)
				break
			}
			values[v] = true
		}
		if len(values) > most {
			best, most = axis.Key, len(values)
		}
	}
	return best
}

// otherSettings names the line to which a case belongs.
func otherSettings(axes []results.Axis, c *summary.Case, except string) string {
	var words []string
	for _, axis := range axes {
		switch value := setting(c.Settings[axis.Key]); {
		case axis.Key == except || value == "":
		case axis.Key == "case":
			words = append(words, value)
		default:
			words = append(words, axisName(axis.Key)+"="+value)
		}
	}
	return strings.Join(words, " ")
}
