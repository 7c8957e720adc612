package report

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"unicode"

	"twice/internal/base/wording"
	"twice/internal/summary"
)

// writeBenchstat writes Go's benchmark format, a line for each sample. Limits
// and doubts are configuration, which benchstat prints above its tables.
func writeBenchstat(w io.Writer, s *summary.Summary) {
	comments(w, s, func(text string) string { return text })
	fmt.Fprintf(w, "# To set cases with and without doubts side by side: benchstat -ignore doubts\n\ncomplete: %t\n", s.Complete)
	names, units := map[string]bool{}, map[string]bool{}
	for _, c := range s.Cases {
		if len(c.Samples) == 0 {
			continue
		}
		name := benchmarkName(c)
		for n := 2; names[name]; n++ {
			name = fmt.Sprintf("%s#%d", benchmarkName(c), n)
		}
		names[name] = true
		limit := cmp.Or(wording.Printable(string(c.Limit)), "none")
		if atLeast(c, &c.Metric) {
			limit += ", so at least"
		}
		fmt.Fprintf(w, "\nlimit: %s\ndoubts: %s\n", limit, cmp.Or(strings.Join(doubtCodes(c), " "), "none"))
		for i, m := range metrics(c) {
			unit := token(cmp.Or(strings.ReplaceAll(m.Unit, "%", "percent"), "value"))
			if i > 0 {
				unit = token(m.Metric) + "-" + unit
			}
			if !units[unit] && m.Better != "" {
				units[unit] = true
				fmt.Fprintf(w, "Unit %s better=%s\n", unit, token(string(m.Better)))
			}
			for _, sample := range m.Samples {
				fmt.Fprintf(w, "%s 1 %s %s\n", name, exact(sample), unit)
			}
		}
	}
}

func token(text string) string { return strings.Join(strings.Fields(wording.Printable(text)), "_") }

// benchmarkName is BenchmarkForwarded/case=today/size=64, so that benchstat can project on each axis.
func benchmarkName(c *summary.Case) string {
	name := "Benchmark"
	for word := range strings.FieldsFuncSeq(c.Metric.Metric, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		name += strings.ToUpper(word[:1]) + word[1:]
	}
	for i, word := range strings.Fields(strings.ReplaceAll(wording.Printable(c.Name), "/", "_")) {
		switch {
		case strings.Contains(word, "="):
			name += "/" + word
		case i == 0:
			name += "/case=" + word
		default:
			name += "_" + word
		}
	}
	// A final -8 would be read as GOMAXPROCS, and cut off.
	if stem := strings.TrimRight(name, "0123456789"); stem != name && strings.HasSuffix(stem, "-") {
		name = stem[:len(stem)-1] + "_" + name[len(stem):]
	}
	return name
}

// comments writes the answer and the remarks as lines that start with #.
func comments(w io.Writer, s *summary.Summary, safe func(string) string) {
	fmt.Fprintf(w, "# %s\n# %s\n", safe(title(s)), safe(Answer(s)))
	for _, list := range append([]remarks{conditions(s, briefly)}, allRemarks(s, briefly)...) {
		if len(list.Items) == 0 {
			continue
		}
		fmt.Fprintf(w, "# %s\n", list.Title)
		for _, item := range list.Items {
			for _, line := range item.flat() {
				fmt.Fprintf(w, "#   %s\n", safe(line))
			}
		}
	}
}
