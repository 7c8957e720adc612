package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/text"

	"twice/internal/base/wording"
)

// Text returns the report for a terminal.
func (r *Report) Text() string {
	const width = 92
	var b strings.Builder
	tally := map[Severity]int{}
	for _, h := range r.Hosts {
		b.WriteString(h.Name)
		if h.System != "" {
			fmt.Fprintf(&b, ": %s %s", h.System, h.Release)
		}
		if len(h.Ports) > 0 {
			fmt.Fprintf(&b, ", %s", strings.Join(h.Ports, " "))
		}
		b.WriteString("\n\n")
		for _, f := range r.Findings {
			if f.Host == h.Name {
				tally[f.Severity]++
				fmt.Fprintf(&b, "  %s: %s\n", f.Severity, f.Code)
				for line := range strings.Lines(text.WrapSoft(wording.PrintableLines(f.Message), width)) {
					fmt.Fprintf(&b, "    %s\n", strings.TrimSpace(line))
				}
				fmt.Fprintf(&b, "    Fix: %s\n\n", strings.ReplaceAll(f.Fix, "\n", "\n         "))
			}
		}
		skipped := slices.DeleteFunc(slices.Clone(r.Skipped), func(s Skipped) bool { return s.Host != h.Name })
		for _, s := range skipped {
			fmt.Fprintf(&b, "  skipped %s: %s\n", s.Code, s.Reason)
		}
		if len(skipped) > 0 {
			b.WriteString("\n")
		}
	}
	switch {
	case tally[Warning]+tally[Advice] > 0:
		fmt.Fprintf(&b, "%s and %s of advice.", wording.Count(tally[Warning], "warning"), wording.Count(tally[Advice], "piece"))
	case tally[Unknown] > 0:
		b.WriteString("Nothing found in what could be checked.")
	default:
		b.WriteString("Nothing found.")
	}
	if tally[Unknown] > 0 {
		b.WriteString(` Some checks could not be made: see "unknown" above.`)
	}
	if _, testable := r.Experiment(false); testable {
		b.WriteString("\n--experiment FILE writes the experiment that measures what they are worth.")
	}
	return wording.PrintableLines(b.String()) + "\n"
}
