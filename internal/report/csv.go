package report

import (
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/summary"
)

// inert keeps a spreadsheet from taking text for a formula.
func inert(text string) string {
	text = wording.Printable(text)
	if trimmed := strings.TrimSpace(text); trimmed != "" && strings.ContainsRune("=+-@", rune(trimmed[0])) {
		return "'" + text
	}
	return text
}

func optional(v *float64) string {
	if v == nil {
		return ""
	}
	return exact(*v)
}

// setting writes a value of an axis as the experiment has it.
func setting(v any) string {
	switch v := v.(type) {
	case nil:
		return ""
	case float64:
		return exact(v)
	}
	return wording.Printable(fmt.Sprint(v))
}

type csvColumn struct {
	head string
	of   func(*summary.Case) string
}

// writeCSV writes a row for each case, skipped ones included.
func writeCSV(w io.Writer, s *summary.Summary) error {
	columns := csvColumns(s)
	out := csv.NewWriter(w)
	row := make([]string, len(columns)+1)
	for i, column := range columns {
		row[i] = inert(column.head)
	}
	row[len(columns)] = "skipped"
	rows := [][]string{row}
	for _, c := range s.Cases {
		row = make([]string, len(row))
		for i, column := range columns {
			row[i] = column.of(c)
		}
		rows = append(rows, row)
	}
	for _, c := range s.Skipped {
		row = make([]string, len(row))
		row[0], row[len(columns)] = inert(c.Name), inert(c.Reason)
		rows = append(rows, row)
	}
	return out.WriteAll(rows)
}

func csvColumns(s *summary.Summary) []csvColumn {
	type item = *summary.Case
	columns := []csvColumn{{"case", func(c item) string { return inert(c.Name) }}}
	for _, axis := range s.Axes {
		head := axis.Key
		if head == "case" {
			head = "case.name"
		}
		columns = append(columns, csvColumn{head, func(c item) string {
			if v, ok := numeric(c.Settings[axis.Key]); ok {
				return exact(v)
			}
			return inert(setting(c.Settings[axis.Key]))
		}})
	}
	versus := func(of func(*summary.Comparison) string) func(item) string {
		return func(c item) string {
			if c.Versus == nil {
				return ""
			}
			return of(c.Versus)
		}
	}
	frames := func(of func(item) int64) func(item) string {
		return func(c item) string {
			if c.Ledger == nil {
				return ""
			}
			return strconv.FormatInt(of(c), 10)
		}
	}
	columns = append(columns, []csvColumn{
		{"metric", func(c item) string { return inert(c.Metric.Metric) }},
		{"unit", func(c item) string { return inert(c.Unit) }},
		{"better", func(c item) string { return inert(string(c.Better)) }},
		{"n", func(c item) string { return strconv.Itoa(len(c.Samples)) }},
		{"median", func(c item) string { return optional(c.Median) }},
		{"mean", func(c item) string { return optional(c.Mean) }},
		{"low", func(c item) string { return optional(c.Low) }},
		{"high", func(c item) string { return optional(c.High) }},
		{"bound", func(c item) string { return strings.TrimSpace(bound(c, &c.Metric)) }},
		{"limit", func(c item) string { return inert(string(c.Limit)) }},
		{"doubts", func(c item) string { return inert(strings.Join(doubtCodes(c), " ")) }},
		{"baseline", versus(func(v *summary.Comparison) string { return inert(v.Name) })},
		{"percent", versus(func(v *summary.Comparison) string { return optional(v.Percent) })},
		{"percent_low", versus(func(v *summary.Comparison) string { return optional(v.Low) })},
		{"percent_high", versus(func(v *summary.Comparison) string { return optional(v.High) })},
		{"percent_bound", versus(func(v *summary.Comparison) string { return v.Bound })},
		{"verdict", versus(func(v *summary.Comparison) string { return string(v.Verdict) })},
		{"bits_per_second", func(c item) string { return optional(c.BitsPerSecond) }},
		{"ns_per_packet", func(c item) string { return optional(c.NsPerPacket) }},
		{"percent_line_rate", func(c item) string { return optional(c.PercentLineRate) }},
		{"speedup", func(c item) string { return optional(c.Speedup) }},
		{"offered", frames(func(c item) int64 { return c.Ledger.Offered })},
		{"received", frames(func(c item) int64 { return c.Ledger.Received })},
		{"dropped", frames(func(c item) (sum int64) {
			for _, n := range c.Ledger.Dropped {
				sum += n
			}
			return sum
		})},
		{"unexplained", frames(func(c item) int64 { return c.Ledger.Unexplained })},
	}...)

	var seen []quantity
	for _, c := range s.Cases {
		for _, m := range further(c) {
			q := quantity{m.Metric, m.Unit}
			if slices.Contains(seen, q) {
				continue
			}
			seen = append(seen, q)
			for i, part := range []string{"median", "low", "high"} {
				columns = append(columns, csvColumn{fmt.Sprintf("%s %s (%s)", q.metric, part, q.unit), func(c item) string {
					for _, m := range c.Metrics {
						if q == (quantity{m.Metric, m.Unit}) {
							return optional([]*float64{m.Median, m.Low, m.High}[i])
						}
					}
					return ""
				}})
			}
		}
	}
	return append(columns,
		csvColumn{"samples", func(c item) string {
			if len(c.Samples) > 1 {
				return inert(exactly(c.Samples, " "))
			}
			return exactly(c.Samples, "")
		}},
		csvColumn{"complete", func(item) string { return strconv.FormatBool(s.Complete) }},
		csvColumn{"traffic", func(c item) string { return inert(c.Traffic) }},
		csvColumn{"kernel", func(c item) string { return inert(c.Device.Kernel) }},
		csvColumn{"processor", func(c item) string { return inert(c.Device.Processor) }},
		csvColumn{"ports", func(c item) string { return inert(c.Device.Ports) }})
}

func exactly(values []float64, separator string) string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = exact(v)
	}
	return strings.Join(texts, separator)
}
