package report

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/summary"
)

// Gnuplot runs what stands between backticks, and a backslash joins lines or
// hides a quote. Each such character gives way to a harmless one that looks like it.
var gnuplotText = strings.NewReplacer("`", "ˋ", `\`, "∖", `"`, "”", "'", "’", "@", "＠").Replace

// writeGnuplot writes a script that holds its data and draws an SVG on stdout.
func writeGnuplot(w io.Writer, s *summary.Summary) {
	comments(w, s, gnuplotText)
	kinds := byMetric(s.Cases)
	if kinds.Keys == nil {
		fmt.Fprintln(w, "print 'No trial gave a sample, so there is nothing to draw.'")
		return
	}
	rows := 0
	for i, q := range kinds.Keys {
		cases := kinds.Of[q]
		rows = max(rows, len(cases))
		fmt.Fprintf(w, "\n# row, case, median, low, high, min, max, reading\n$cases%d << END\n", i+1)
		for row, c := range cases {
			r, words := extremes(c.Samples), reading(c, &c.Metric)
			if parts := caveats(c); parts != nil {
				words += " (" + strings.Join(parts, "; ") + ")"
			}
			fmt.Fprintf(w, "%d \"%s\" %s %s %s %s %s \"%s\"\n", row, gnuplotText(name(c.Name)), exact(*c.Median),
				cmp.Or(optional(c.Low), "NaN"), cmp.Or(optional(c.High), "NaN"), exact(r.Low), exact(r.High), gnuplotText(words))
		}
		fmt.Fprintf(w, "END\n# row, sample\n$samples%d << END\n", i+1)
		for row, c := range cases {
			for _, sample := range c.Samples {
				fmt.Fprintln(w, row, exact(sample))
			}
		}
		fmt.Fprintln(w, "END")
	}
	heading := title(s)
	if !s.Complete {
		heading += " (incomplete)"
	}
	heading = "'" + gnuplotText(heading) + "'"
	lines := 0
	for _, item := range conditions(s, briefly).Items {
		for _, line := range item.flat() {
			heading += `."\n".'` + gnuplotText(line) + "'"
			lines++
		}
	}
	fmt.Fprintf(w, `
set encoding utf8
set terminal svg size 960,%d noenhanced background 'white'
set multiplot layout %d,1 title %s noenhanced
set grid xtics
set ytics scale 0
set style fill solid 0.35 noborder
unset key
`, 18*lines+len(kinds.Keys)*(130+56*rows), len(kinds.Keys), heading)
	for i, q := range kinds.Keys {
		var values []float64
		for _, c := range kinds.Of[q] {
			values = append(values, c.Samples...)
		}
		r := extremes(append(values, 0))
		ticks := "%g"
		if q.unit == results.PPS || q.unit == results.BPS {
			ticks = "%.1s %c"
		}
		fmt.Fprintf(w, "\nset format x '%s'", ticks)
		fmt.Fprintf(w, `
set xlabel '%s (%s)'
set xrange [%s:%s]
set yrange [%d-0.6:-0.7]
plot $cases%[6]d using 3:1:(0):3:($1-0.2):($1+0.2):yticlabels(2) with boxxyerror linecolor '#2563c9', \
     $samples%[6]d using 2:1 with points pointtype 7 pointsize 0.4 linecolor '#2563c9', \
     $cases%[6]d using 3:1:4:5 with xerrorbars pointsize 0 linecolor 'black', \
     $cases%[6]d using (0):($1-0.38):(stringcolumn(8)) with labels left offset 0.5,0 noenhanced
`, gnuplotText(wording.Printable(q.metric)), gnuplotText(wording.Printable(q.unit)), exact(1.1*r.Low), exact(cmp.Or(1.1*r.High, 1)), len(kinds.Of[q]), i+1)
	}
	fmt.Fprintln(w, "unset multiplot")
}
