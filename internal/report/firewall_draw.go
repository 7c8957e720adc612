package report

import (
	"cmp"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/summary"
)

var diffClasses = map[string]string{"+": string(summary.Faster), "-": string(summary.Slower)}

func (sc screen) chapters(w io.Writer, chapters []chapter) {
	for _, c := range chapters {
		if c.Table.Title = c.Title; len(c.Table.Rows) == 0 && c.Title != "" {
			fmt.Fprintf(w, "\n%s\n", sc.paint(classBold, c.Title))
		}
		sc.table(w, c.Table)
		for _, item := range c.Items.Items {
			bullet := "  - "
			for _, line := range slices.DeleteFunc(append([]string{item.Lead}, item.Lines...), func(line string) bool { return line == "" }) {
				sc.paragraph(w, "", bullet, "      ", line)
				bullet = "    "
			}
		}
		class := ""
		if len(c.Table.Rows) > 0 { // the text is then its legend
			class = classMuted
		}
		for _, text := range c.Text {
			sc.paragraph(w, class, "", "", text)
		}
		for line := range strings.Lines(c.Diff) {
			fmt.Fprintln(w, "    "+sc.paint(diffClasses[line[:1]], strings.TrimSuffix(line, "\n")))
		}
	}
}

func markdownChapters(w io.Writer, chapters []chapter) {
	for _, c := range chapters {
		if c.Items.Title = inline(c.Title); len(c.Items.Items) > 0 {
			markdownRemarks(w, c.Items)
		} else if c.Title != "" {
			fmt.Fprintf(w, "\n#### %s\n", inline(c.Title))
		}
		markdownTable(w, c.Table)
		for _, text := range c.Text {
			fmt.Fprintf(w, "\n%s\n", block(text))
		}
		if c.Diff != "" {
			fence := "```"
			for strings.Contains(c.Diff, fence) {
				fence += "`"
			}
			fmt.Fprintf(w, "\n%sdiff\n%s\n%[1]s\n", fence, c.Diff)
		}
	}
}

func (b *pageBuilder) chapters(s *summary.Summary, chapters []chapter) {
	for _, c := range chapters {
		var parts []template.HTML
		if c.Costly {
			parts = append(parts, b.render("heat", heatMap(s)))
		}
		if len(c.Items.Items) > 0 {
			parts = append(parts, b.render("remarks", c.Items))
		}
		var lines []cell
		for line := range strings.Lines(c.Diff) {
			lines = append(lines, cell{line, diffClasses[line[:1]]})
		}
		b.add(c.Title, append(parts, b.table(c.Table, false), b.render("paragraphs", c.Text), b.render("diff", lines))...)
	}
}

// heatRow is a chain, with a tile for each rule.
type heatRow struct {
	Chain string
	Tiles []tile
}

type tile struct {
	Line int
	Heat int // 0 for a rule that the main path doesn't meet, else 1 to 5
	Tip  string
}

// heatMap lists the rules in the order of their files.
func heatMap(s *summary.Summary) (rows []heatRow) {
	const steps = 4
	dearest := 1.0
	var chains lists.Groups[[2]string, results.RuleCost]
	for _, r := range slices.SortedStableFunc(slices.Values(s.Rules), func(a, b results.RuleCost) int {
		return cmp.Or(cmp.Compare(a.Of, b.Of), cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	}) {
		dearest = max(dearest, r.Ns(), r.Established.Ns())
		chains.Add([2]string{r.Of, r.Table + " " + r.Chain}, r)
	}
	for _, key := range chains.Keys {
		row := heatRow{Chain: wording.Printable(key[1])}
		if len(s.Files) > 1 {
			row.Chain = name(key[0]) + ": " + row.Chain
		}
		for _, r := range chains.Of[key] {
			t := tile{Line: r.Line, Tip: wording.Printable(fmt.Sprintf("%s:%d  %s", r.File, r.Line, r.Text))}
			if r.Evaluated+r.Established.Evaluated > 0 {
				t.Heat = 1 + int(math.Round(steps*max(r.Ns(), r.Established.Ns())/dearest))
				t.Tip += fmt.Sprintf("\nns for a new connection: %s; for an established one: %s", nanoseconds(r.Use).Text, nanoseconds(r.Established).Text)
			}
			row.Tiles = append(row.Tiles, t)
		}
		rows = append(rows, row)
	}
	return rows
}
