package trend

import (
	"bufio"
	"cmp"
	"fmt"
	"html/template"
	"io"
	"math"
	"strings"
	"text/tabwriter"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/report"
	"twice/internal/report/chart"
	"twice/internal/results"
)

// File is the name under which a report's JSON is stored.
const File = "trend.json"

const legend = "A change compares the levels on its two sides, with a 95% interval; \"alone\" compares the two revisions.\n" +
	"It is confirmed where no revision lies between them."

var columns = []string{"between", "change", "interval", "alone", "level", "kind", "doubts"}

func signed(percent *float64) string {
	if percent == nil {
		return "-"
	}
	return fmt.Sprintf("%+.1f%%", *percent)
}

func (c Change) size() string {
	if c.Percent == nil {
		return "from zero"
	}
	return signed(c.Percent)
}

func (s *Series) row(c Change) []string {
	kind, interval := string(c.Kind), "-"
	if c.Confirmed {
		kind += ", confirmed"
	}
	if c.Low != nil && c.High != nil {
		interval = fmt.Sprintf("%+.1f to %s", *c.Low, signed(c.High))
	}
	return []string{
		wording.Printable(c.Before) + " and " + wording.Printable(c.After), c.size() + " " + c.Verdict, interval, signed(c.Adjacent),
		report.Value(c.From, s.Unit) + " to " + report.Value(c.To, s.Unit), kind, wording.Printable(strings.Join(c.Doubts, ", ")),
	}
}

// table returns the changes under their headings, without a column of no doubts.
func (s *Series) table() [][]string {
	rows, width := [][]string{columns}, len(columns)-1
	for _, c := range s.Changes {
		rows = append(rows, s.row(c))
		if len(c.Doubts) > 0 {
			width = len(columns)
		}
	}
	for i := range rows {
		rows[i] = rows[i][:width]
	}
	return rows
}

// Answer gives a series' result in a sentence or two.
func (s *Series) Answer() string {
	const unclear Kind = "unclear"
	n := map[Kind]int{}
	var largest *Change
	for i, c := range s.Changes {
		if c.Settle != "" {
			n[unclear]++
			continue
		}
		n[c.Kind]++
		if c.Kind == Step && c.Percent != nil && (largest == nil || math.Abs(*c.Percent) > math.Abs(*largest.Percent)) {
			largest = &s.Changes[i]
		}
	}
	parts := []string{"no lasting change"}
	if n[Step] > 0 {
		parts[0] = wording.Count(n[Step], "lasting change")
	}
	for _, k := range []struct {
		kind Kind
		noun string
	}{{Dip, "one-revision dip"}, {Spike, "one-revision spike"}, {Tentative, "tentative change"}, {unclear, "unclear change"}} {
		if n[k.kind] > 0 {
			parts = append(parts, wording.Count(n[k.kind], k.noun))
		}
	}
	text := fmt.Sprintf("%s: %s in %s", wording.Printable(s.Name), strings.Join(parts, ", "), wording.Count(len(s.Points), "revision"))
	if len(s.Points) >= fewest {
		text += fmt.Sprintf(", with noise of %.1f%%", s.Noise)
	}
	text += "."
	if largest != nil && n[Step] > 1 {
		text += fmt.Sprintf(" The largest is %s, at %s.", largest.size(), wording.Printable(largest.After))
	}
	return text
}

// remarks returns the series' note, and its doubts and limits, each once.
func (s *Series) remarks() []string {
	var lines []string
	if s.Note != "" {
		lines = append(lines, s.Note)
	}
	if s.drifts && len(s.Changes) > 0 {
		lines = append(lines, "A change of the machine shows here too, but not in the series against the baseline.")
	}
	for _, c := range s.Changes {
		if c.Settle != "" {
			lines = append(lines, fmt.Sprintf("The change at %s is unclear: %s.", c.After, c.Settle))
		}
	}
	var said lists.Groups[string, string]
	for _, p := range s.Points {
		if p.bound() {
			said.Add("limit "+string(p.Limit), "these rates are lower bounds, and may hide a change of the device")
		}
		for _, d := range p.Doubts {
			said.Add(string(d.Code), strings.TrimSuffix(d.Message+"; "+d.Remedy, "; "))
		}
	}
	for _, key := range said.Keys {
		lines = append(lines, fmt.Sprintf("%s, in %s: %s.", key, wording.Count(len(said.Of[key]), "revision"), said.Of[key][0]))
	}
	return lines
}

func (p Point) bound() bool { return p.Limit != "" && p.Limit != results.LimitDUT }

// WriteText writes an analyzed report for a terminal.
func (r *Report) WriteText(w io.Writer) error {
	out := bufio.NewWriter(w)
	changed := false
	for i, s := range r.Series {
		if i > 0 {
			fmt.Fprintln(out)
		}
		fmt.Fprintln(out, s.Answer())
		if len(s.Changes) > 0 {
			changed = true
			fmt.Fprintln(out)
			table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
			for _, row := range s.table() {
				fmt.Fprintln(table, "  "+strings.Join(row, "\t"))
			}
			table.Flush() // out keeps the error
		}
		for _, line := range s.remarks() {
			fmt.Fprintln(out, "  - "+wording.Printable(line))
		}
	}
	if changed {
		fmt.Fprintln(out, "\n"+legend)
	}
	for _, note := range r.Notes {
		fmt.Fprintln(out, wording.Printable(note))
	}
	return out.Flush()
}

// WriteHTML writes an analyzed report as a page, with a plot for each series.
func (r *Report) WriteHTML(w io.Writer, title string) error {
	paragraph := func(class, text string) string {
		return `<p class="` + class + `">` + template.HTMLEscapeString(text) + "</p>\n"
	}
	var sections []report.Section
	for _, s := range r.Series {
		body := paragraph("answer", s.Answer()) + string(s.plot().HTML()) + s.tableHTML()
		for _, line := range s.remarks() {
			body += paragraph("doubt", line)
		}
		sections = append(sections, report.Section{Body: template.HTML(body)})
	}
	end := paragraph("muted small", legend)
	for _, note := range r.Notes {
		end += paragraph("muted small", note)
	}
	return report.Page(w, title, append(sections, report.Section{Body: template.HTML(end)})...)
}

func (s *Series) tableHTML() string {
	if len(s.Changes) == 0 {
		return ""
	}
	var b strings.Builder
	rows := s.table()
	b.WriteString(`<div class="scroll" tabindex="0"><table class="cards"><thead><tr><th>` + strings.Join(rows[0], "</th><th>") + "</th></tr></thead><tbody>\n")
	for _, row := range rows[1:] {
		b.WriteString("<tr>")
		for i, text := range row {
			fmt.Fprintf(&b, `<td data-head="%s">%s</td>`, columns[i], template.HTMLEscapeString(text))
		}
		b.WriteString("</tr>\n")
	}
	return b.String() + "</tbody></table></div>\n"
}

func (s *Series) plot() chart.Plot {
	plot := chart.Plot{
		Title:   wording.Printable(s.Name) + " by revision",
		Caption: "Each revision's median, least and greatest sample. The dashed lines are the levels between changes.",
		X:       chart.Axis{Label: "revision"},
		Y:       chart.Axis{Format: report.Ticks(s.Unit), FromZero: true},
	}
	if s.Baseline != "" {
		plot.Caption = "Each revision as a percentage of its baseline, with its least and greatest round. The dashed lines are the levels between changes."
	}
	measured := chart.Series{Name: cmp.Or(s.Metric, "median")}
	for i, p := range s.Points {
		value := report.Value(p.Median, s.Unit)
		if p.bound() {
			value = "at least " + value
		}
		tip := fmt.Sprintf("%s\n%s\n%s to %s", wording.Printable(p.Revision), value, report.Value(p.Min, s.Unit), report.Value(p.Max, s.Unit))
		for _, d := range p.Doubts {
			tip += "\ndoubt: " + string(d.Code)
			plot.Warning = "some revisions have doubts"
		}
		plot.X.Names = append(plot.X.Names, wording.Printable(p.Revision))
		measured.Points = append(measured.Points, chart.Point{
			X: float64(i), Y: p.Median, Extremes: &chart.Range{Low: p.Min, High: p.Max}, Hollow: p.bound(), Tip: tip,
		})
	}
	plot.Series = []chart.Series{measured}
	for i, l := range s.Levels {
		if l.Last > l.First {
			plot.Series = append(plot.Series, chart.Series{Name: "level", Style: chart.Reference, Colour: chart.Muted,
				Points: []chart.Point{{X: float64(l.First), Y: l.Value}, {X: float64(l.Last), Y: l.Value}}})
		}
		if i == 0 || s.Changes[i-1].Kind == Recovery {
			continue
		}
		c := s.Changes[i-1]
		step := chart.Step{X: float64(l.First) - 0.5, Label: c.size() + " at " + wording.Printable(c.After), Colour: chart.Good}
		if c.Kind != Step {
			step.Label, step.Colour = string(c.Kind)+" "+step.Label, chart.Warn
		} else if c.Verdict == "slower" {
			step.Colour = chart.Bad
		}
		plot.Steps = append(plot.Steps, step)
	}
	return plot
}
