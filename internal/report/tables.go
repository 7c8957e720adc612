package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/summary/compare"
)

// table is what text, Markdown and HTML each draw in their own way. Its text is clean.
type table struct {
	Title   string
	Columns []column
	Rows    [][]cell
	Legend  string
}

type column struct {
	Head  string
	Right bool
}

type cell struct {
	Text  string
	Class string // a verdict, classMuted or classDoubt
}

const (
	classMuted = "muted"
	classDoubt = "doubt"
)

func left(head string) column  { return column{Head: head} }
func right(head string) column { return column{Head: head, Right: true} }
func plain(text string) cell   { return cell{Text: text} }
func muted(text string) cell   { return cell{text, classMuted} }

// pruned drops the columns and rows that say nothing.
func (t table) pruned() table {
	for i := len(t.Columns) - 1; i > 0; i-- {
		if !slices.ContainsFunc(t.Rows, func(row []cell) bool { return row[i].Text != "" }) {
			t.Columns = slices.Delete(t.Columns, i, i+1)
			for r, row := range t.Rows {
				t.Rows[r] = slices.Delete(row, i, i+1)
			}
		}
	}
	t.Rows = slices.DeleteFunc(t.Rows, func(row []cell) bool {
		return !slices.ContainsFunc(row[1:], func(c cell) bool { return c.Text != "" })
	})
	return t
}

// doubtCell names a case's doubts. Formats with little room use marks.
type doubtCell func(codes []string) string

func doubtsByCode(codes []string) string { return strings.Join(codes, ", ") }

func versusCells(v *summary.Comparison) []cell {
	if v == nil {
		return make([]cell, 3)
	}
	return []cell{plain(change(v)), muted(v.Interval()), {string(v.Verdict), string(v.Verdict)}}
}

// verdictCells is versusCells for the metric that decides a case.
func verdictCells(c *summary.Case) []cell {
	cells := versusCells(c.Deciding().Versus)
	if c.Versus != nil {
		cells[0].Text = caseChange(c)
	}
	return cells
}

var versusColumns = []column{right("change"), left("interval"), left("verdict")}

// mainTables has the numbers that answer the question.
func mainTables(s *summary.Summary, doubts doubtCell) []table {
	if s.Kind == compare.KindMachines {
		return machineTables(s, doubts)
	}
	return []table{resultTable(s, s.Cases, doubts)}
}

// detailTables has the rest, for formats without charts.
func detailTables(s *summary.Summary) []table {
	return []table{figureTable(s, true), coreTable(s), lossTable(s), ledgerTable(s), streamTable(s)}
}

func resultTable(s *summary.Summary, cases []*summary.Case, doubts doubtCell) table {
	head, kinds := "result", byMetric(cases).Keys
	if len(kinds) == 1 {
		head = cmp.Or(wording.Printable(kinds[0].metric), head)
	}
	t := table{Legend: legend(s), Columns: slices.Concat(
		[]column{left("case"), left("metric"), right(head), left("")}, versusColumns, []column{right("cpu"), left("limit"), left("doubts")})}
	baselines := map[string]bool{}
	for _, c := range cases {
		if c.Versus != nil {
			baselines[c.Versus.Name] = true
		}
	}
	for _, c := range cases {
		var metric string
		if len(kinds) > 1 {
			metric = wording.Printable(c.Metric.Metric)
		}
		versus := verdictCells(c)
		if c.Versus == nil && baselines[c.Name] {
			versus[0] = muted("baseline")
		}
		t.Rows = append(t.Rows, slices.Concat(
			[]cell{plain(name(c.Name)), plain(metric), plain(reading(c, &c.Metric)), muted(spread(&c.Metric))},
			versus, []cell{cpuCell(c), plain(wording.Printable(string(c.Limit))), {doubts(doubtCodes(c)), classDoubt}}))
	}
	return t.pruned()
}

func cpuCell(c *summary.Case) cell {
	if m := c.CPU(); m != nil && m.Median != nil {
		return plain(fmt.Sprintf("%.0f%%", *m.Median))
	}
	return cell{}
}

// coreTable says how the work was spread, where the device has several cores. It leaves out those that idled.
func coreTable(s *summary.Summary) table {
	const idle = 1 // percent
	t := table{Title: "Use of each core", Columns: []column{left("case"), left("core: busy")}}
	for _, c := range s.Cases {
		var busy []string
		for _, core := range c.Cores {
			if core.Percent >= idle {
				busy = append(busy, fmt.Sprintf("%d: %.0f%%", core.Number, core.Percent))
			}
		}
		if rest := len(c.Cores) - len(busy); rest > 0 {
			busy = append(busy, fmt.Sprintf("%d idle", rest))
		}
		label := plain(name(c.Name))
		for line := range slices.Chunk(busy, 6) {
			if len(c.Cores) > 1 {
				t.Rows, label = append(t.Rows, []cell{label, plain(strings.Join(line, ", "))}), cell{}
			}
		}
	}
	return t
}

// legend says how to read the main table.
func legend(s *summary.Summary) string {
	fewest, most, lower, compared := 0, 0, false, false
	for _, c := range s.Cases {
		if n := len(c.Samples); n > 0 {
			fewest, most = min(cmp.Or(fewest, n), n), max(most, n)
		}
		lower = lower || c.Better == results.Lower
		compared = compared || c.Versus != nil
	}
	var text string
	switch {
	case most == 0:
		return ""
	case most == 1:
		text = "One trial a case gives no interval."
	case fewest == most:
		text = fmt.Sprintf("Medians of %d trials, ± the 95%% interval of the mean.", most)
	default:
		text = fmt.Sprintf("Medians of %d to %d trials, ± the 95%% interval of the mean.", fewest, most)
	}
	if slices.ContainsFunc(s.Cases, func(c *summary.Case) bool { return c.CPU() != nil }) {
		text += " A cpu of 100% is one busy core."
	}
	if lower {
		text += " Lower is better."
	}
	if compared && soleBaseline(s) == nil && s.Compare != "" {
		text += " Each row is compared with the baseline that differs from it only in " + axisName(s.Compare) + "."
	}
	// A change need not be the ratio of the two medians, so say what it is.
	if compared && most > 1 && s.Paired {
		text += " Changes come from each round's own ratio, not from the medians."
	} else if compared && most > 1 {
		text += " Changes compare means, unpaired."
	}
	return text
}

// axisName is an axis's key as it stands in the names of cases.
func axisName(key string) string {
	for _, prefix := range []string{"traffic.", "dut.", "vars."} {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			return wording.Printable(rest)
		}
	}
	return wording.Printable(key)
}

// further leaves out the metric that has a column of its own.
func further(c *summary.Case) []*summary.Metric {
	return slices.DeleteFunc(slices.Clone(c.Metrics), func(m *summary.Metric) bool {
		return m.Metric == results.Bits.Name && c.BitsPerSecond != nil
	})
}

// figureTable has what follows from the rate and, if asked, a column for each further metric.
func figureTable(s *summary.Summary, withMetrics bool) table {
	t := table{Title: "Further figures", Columns: []column{
		left("case"), right("bit rate"), right("per packet"), right("of line rate"), right("speed-up")}}
	place := map[string]int{}
	for _, c := range s.Cases {
		for _, m := range further(c) {
			if withMetrics && place[m.Metric] == 0 {
				place[m.Metric] = len(t.Columns)
				t.Columns = append(t.Columns, right(wording.Printable(m.Metric)))
			}
		}
	}
	for _, c := range s.Cases {
		floor, ceiling := "", ""
		if atLeast(c, &c.Metric) {
			floor, ceiling = "≥ ", "≤ "
		}
		row := make([]cell, len(t.Columns))
		row[0].Text = name(c.Name)
		if c.BitsPerSecond != nil {
			row[1].Text = floor + Value(*c.BitsPerSecond, "bps")
		}
		if c.NsPerPacket != nil {
			row[2].Text = ceiling + number(rounded(*c.NsPerPacket, 4), 3) + " ns"
		}
		if c.PercentLineRate != nil {
			row[3].Text = Value(*c.PercentLineRate, "%")
		}
		if c.Speedup != nil {
			row[4].Text = fmt.Sprintf("%s%.2f×", floor, *c.Speedup)
		}
		for _, m := range further(c) {
			if withMetrics && m.Median != nil {
				row[place[m.Metric]] = metricCell(c, m)
			}
		}
		t.Rows = append(t.Rows, row)
	}
	return t.pruned()
}

func metricCell(c *summary.Case, m *summary.Metric) cell {
	text := strings.Replace(reading(c, m), "at least", "≥", 1)
	if r := interval(m.Low, m.High); r != nil && r.Low != r.High {
		text += " " + spread(m)
	}
	if decided(m.Versus) {
		return cell{fmt.Sprintf("%s (%s, %s)", text, change(m.Versus), m.Versus.Verdict), string(m.Versus.Verdict)}
	}
	return plain(text)
}

// metricTable has a row for each further metric of each case.
func metricTable(s *summary.Summary) table {
	var rows lists.Groups[string, []cell]
	for _, c := range s.Cases {
		for _, m := range further(c) {
			rows.Add(m.Metric, append([]cell{
				plain(name(c.Name)), plain(wording.Printable(m.Metric)), plain(reading(c, m)), muted(spread(m))}, versusCells(m.Versus)...))
		}
	}
	t := table{Title: "Further metrics", Columns: append([]column{left("case"), left("metric"), right("median"), left("")}, versusColumns...)}
	for _, metric := range rows.Keys {
		t.Rows = append(t.Rows, rows.Of[metric]...)
	}
	return t.pruned()
}

// places lists where l lost frames.
func places(l *results.Ledger) []string {
	found := slices.DeleteFunc(slices.Sorted(maps.Keys(l.Dropped)), func(place string) bool { return l.Dropped[place] == 0 })
	slices.SortStableFunc(found, func(a, b string) int { return slices.Index(results.Places, a) - slices.Index(results.Places, b) })
	return found
}

func share(n int64, l *results.Ledger) string {
	if l.Offered == 0 {
		return wording.Thousands(n)
	}
	return Value(100*float64(n)/float64(l.Offered), "%")
}

var ledgerColumns = []column{right("offered"), right("received"), left("dropped"), right("unexplained")}

func ledgerCells(l *results.Ledger) []cell {
	var dropped []string
	for _, place := range places(l) {
		dropped = append(dropped, share(l.Dropped[place], l)+" "+wording.Printable(place))
	}
	unexplained := plain(wording.Thousands(l.Unexplained))
	if l.Unexplained != 0 {
		unexplained.Class = classDoubt
	}
	return []cell{plain(wording.Thousands(l.Offered)), plain(share(l.Received, l)), plain(cmp.Or(strings.Join(dropped, ", "), "none")), unexplained}
}

func ledgerTable(s *summary.Summary) table {
	t := table{Title: "Ledger of frames", Columns: slices.Concat([]column{left("case")}, ledgerColumns, []column{right("foreign"), right("late")})}
	ifAny := func(n int64) cell {
		if n == 0 {
			return cell{}
		}
		return muted(wording.Thousands(n))
	}
	for _, c := range s.Cases {
		if l := c.Ledger; l != nil {
			t.Rows = append(t.Rows, slices.Concat([]cell{plain(name(c.Name))}, ledgerCells(l), []cell{ifAny(l.Foreign), ifAny(l.Late)}))
		}
	}
	return t.pruned()
}

// lossTable is the curve of the kind "loss". A latency curve's points are metrics already.
func lossTable(s *summary.Summary) table {
	t := table{Title: "Loss over offered load", Columns: []column{left("case"), right("load"), right("loss")}}
	for _, c := range s.Cases {
		for _, curve := range c.Curves {
			for _, p := range curve.Points {
				if curve.Name == "loss" {
					t.Rows = append(t.Rows, []cell{plain(name(c.Name)), plain(Value(p[0], curve.XUnit)), plain(Value(p[1], curve.YUnit))})
				}
			}
		}
	}
	return t
}

func streamTable(s *summary.Summary) table {
	t := table{Title: "Streams", Columns: append([]column{left("case"), left("stream"), left("expect"), right("rate")}, ledgerColumns...)}
	for _, c := range s.Cases {
		for _, stream := range c.Streams {
			expect := plain(wording.Printable(stream.Expect))
			if stream.Expect == "drop" && stream.Ledger.Received > 0 {
				expect = cell{"drop: LEAKED", string(summary.Slower)}
			}
			if stream.Ledger.Dropped[results.AtShared] != 0 {
				t.Legend = `"shared" is dropped at a place whose counters can't tell the streams apart.`
			}
			t.Rows = append(t.Rows, append([]cell{
				plain(name(c.Name)), plain(wording.Printable(stream.Name)), expect, plain(Value(stream.Rate, "pps"))}, ledgerCells(&stream.Ledger)...))
		}
	}
	return t.pruned()
}
