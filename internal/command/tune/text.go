package tune

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"twice/internal/base/wording"
	"twice/internal/report"
	"twice/internal/summary"
)

// Text returns the result for a terminal.
func (r *Result) Text() string {
	var b strings.Builder
	if r.Title != "" {
		fmt.Fprintf(&b, "%s\n\n", r.Title)
	}
	b.WriteString(r.answer() + "\n\n")
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, v := range r.Choices {
		detail := strings.Join(strings.Fields(v.Reason), " ")
		if v.Proof != nil {
			detail = change(v.Proof)
		} else if v.Percent != nil {
			detail = fmt.Sprintf("about %+.1f%%", *v.Percent)
		}
		fmt.Fprintf(table, "  %s\t%s\t%s\n", strings.ReplaceAll(v.Fate, "-", " "), v.setting(), detail)
	}
	table.Flush()
	for _, l := range r.Apply {
		fmt.Fprintf(&b, "\n# %s\n%s\n", strings.TrimPrefix(l.Host+": "+l.Place, ": "), strings.Join(l.Lines, "\n"))
	}
	b.WriteString("\n")
	for i, c := range []*summary.Case{r.Today, r.Best} {
		if c == nil {
			continue
		}
		for _, d := range c.Doubts {
			fmt.Fprintf(&b, "Doubt about %s, %s: %s.", []string{"today", "the best"}[i], d.Code, d.Message)
			if d.Remedy != "" {
				fmt.Fprintf(&b, " Remedy: %s.", d.Remedy)
			}
			b.WriteString("\n")
		}
	}
	if r.Blind != "" && r.Best != nil {
		fmt.Fprintf(&b, "Further gains could not show: %s.\n", r.Blind)
	}
	for _, note := range r.Notes {
		fmt.Fprintf(&b, "Note: %s\n", note)
	}
	fmt.Fprintf(&b, "%d trials, for %.6g combinations. Every setting is as it was. Results: %s\n", r.Trials, r.Combinations, r.Dir)
	return wording.PrintableLines(b.String())
}

func (r *Result) answer() string {
	switch {
	case r.Best != nil:
		changes := "One change helps"
		if len(r.Changes) > 1 {
			changes = fmt.Sprintf("%d changes help", len(r.Changes))
		}
		return fmt.Sprintf("%s: %s, from %s to %s, in %d fresh rounds.",
			changes, change(r.Versus), level(r.Today), level(r.Best), len(r.Best.Samples))
	case r.Blind != "":
		return "No change could prove itself: " + r.Blind + "."
	case !slices.ContainsFunc(r.Choices, func(v Verdict) bool { return v.Fate != Skipped }):
		return "No change could be measured."
	}
	return fmt.Sprintf("Change nothing: no choice proved better than today's %s.", level(r.Today))
}

func change(c *summary.Comparison) string {
	return cmp.Or(c.Size(), "better than zero")
}

func level(c *summary.Case) string {
	if c == nil || c.Median == nil {
		return "settings"
	}
	text := report.Value(*c.Median, c.Unit)
	if c.AtLeast() {
		text = fmt.Sprintf("at least %s (limit: %s)", text, c.Limit)
	}
	return text
}
