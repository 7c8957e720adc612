package report

import (
	"fmt"
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/summary"
	"twice/internal/summary/compare"
)

// machineTables has a table for each change, with a row for each machine.
func machineTables(s *summary.Summary, doubts doubtCell) []table {
	byName := make(map[string]*summary.Case, len(s.Cases))
	for _, c := range s.Cases {
		byName[c.Name] = c
	}
	machine := func(c *summary.Case) string { return fmt.Sprint(c.Settings[compare.MachineAxis]) }
	own := func(c *summary.Case) string {
		return name(strings.TrimSpace(strings.TrimSuffix(c.Name, compare.MachineAxis+"="+machine(c))))
	}
	var changes lists.Groups[[2]string, []cell]
	shown := map[*summary.Case]bool{}
	for _, c := range s.Cases {
		if c.Versus == nil || byName[c.Versus.Name] == nil {
			continue
		}
		base := byName[c.Versus.Name]
		shown[c], shown[base] = true, true
		limit := strings.Join(slices.Compact([]string{string(base.Limit), string(c.Limit)}), ", ")
		changes.Add([2]string{own(base), own(c)}, slices.Concat(
			[]cell{plain(wording.Printable(machine(c))), plain(reading(base, &base.Metric)), plain(reading(c, &c.Metric))},
			verdictCells(c), []cell{plain(wording.Printable(limit)), {doubts(doubtCodes(base, c)), classDoubt}}))
	}
	var tables []table
	for _, pair := range changes.Keys {
		tables = append(tables, table{
			Title:   pair[1] + " against " + pair[0],
			Columns: slices.Concat([]column{left("machine"), right(pair[0]), right(pair[1])}, versusColumns, []column{left("limit"), left("doubts")}),
			Rows:    changes.Of[pair],
		}.pruned())
	}
	if rest := slices.DeleteFunc(slices.Clone(s.Cases), func(c *summary.Case) bool { return shown[c] }); len(rest) > 0 {
		t := resultTable(s, rest, doubts)
		t.Title = "Not compared"
		tables = append(tables, t)
	}
	return tables
}
