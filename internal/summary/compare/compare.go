// Package compare joins the summaries of stored runs into one.
package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/version"
	"twice/internal/results"
	"twice/internal/summary"
)

// The kinds of a joined summary, and the axis that tells its runs apart. A
// case's name ends with that axis, as in "rules=10 run=before".
const (
	KindRuns     = "compare"
	KindMachines = "machines"
	RunAxis      = "run"
	MachineAxis  = "machine"
)

const notInterleaved = "These runs were not interleaved. Whatever else changed between them, such as load or temperature, " +
	"counts as a difference, and the intervals can't show it. To be sure of a small change, measure both as cases of one experiment."

// Runs compares each case with the case of that name in the first run. The margin is in percent.
func Runs(runs []*summary.Summary, margin float64) (*summary.Summary, error) {
	j := join(runs, KindRuns, RunAxis)
	j.Compare, j.Margin = RunAxis, margin
	j.Title = strings.Join(j.labels[1:], ", ") + " against " + j.labels[0]
	if title := sharedTitle(runs); title != "" {
		j.Title = title + " (" + j.Title + ")"
	}
	j.Notes = slices.Insert(j.Notes, 0, notInterleaved)

	if slices.ContainsFunc(j.Cases, func(c *summary.Case) bool { return c.Doubts.Drifting() }) {
		j.Notes = slices.Insert(j.Notes, 1, "Trials that other work disturbed are left out of the changes.")
	}
	for _, c := range j.Cases { // each has a new baseline
		c.Doubts = slices.DeleteFunc(c.Doubts, func(d results.Doubt) bool { return d.Code.Traits().Relative })
	}

	var pairs [][2]*summary.Case
	for i := 1; i < len(runs); i++ {
		found := len(pairs)
		for _, c := range runs[i].Cases {
			baseName := c.Name
			if len(runs[0].Cases) == 1 && len(runs[i].Cases) == 1 {
				baseName = runs[0].Cases[0].Name // such as two imported logs, each named for its file
			}
			base, own := j.cases[0][baseName], j.cases[i][c.Name]
			if base == nil {
				continue
			}
			if base.Median != nil && own.Median != nil && !base.Alike(&own.Metric) {
				return nil, fault.Inputf("case %q measures %s in %s, but %s in %s; compare runs of the same measure.kind",
					c.Name, measures(base), runs[0].Dir, measures(own), runs[i].Dir)
			}
			pairs = append(pairs, [2]*summary.Case{base, own})
		}
		if len(pairs) == found {
			return nil, fault.Inputf("%s (%s) and %s (%s) have no case in common; cases are matched by name, so compare runs of the same experiment",
				runs[0].Dir, listed(caseNames(runs[0])), runs[i].Dir, listed(caseNames(runs[i])))
		}
	}
	paired := map[*summary.Case]bool{}
	for _, pair := range pairs {
		summary.CompareStored(pair[0], pair[1], margin/100, len(pairs))
		paired[pair[0]], paired[pair[1]] = true, true
	}
	var alone []string
	for _, c := range j.Cases {
		if !paired[c] {
			alone = append(alone, c.Name)
		}
	}
	if alone != nil {
		j.Notes = append(j.Notes, "Not compared, for lack of a case of the same name in the other run: "+listed(alone)+".")
	}
	j.Notes = append(j.Notes, differences(runs, j.labels)...)
	return j.Summary, nil
}

func measures(c *summary.Case) string {
	return fmt.Sprintf("%q (%q, %s is better)", c.Metric.Metric, c.Unit, cmp.Or(string(c.Better), "neither"))
}

// Machines tabulates the runs' own comparisons, so that one change is seen on
// each machine. It compares no machine with another.
func Machines(runs []*summary.Summary) (*summary.Summary, error) {
	j := join(runs, KindMachines, MachineAxis)
	j.Compare, j.Margin, j.Paired = runs[0].Compare, runs[0].Margin, true
	j.Title = fmt.Sprintf("%s (%d machines)", cmp.Or(sharedTitle(runs), "One change"), len(runs))
	for i, run := range runs {
		if !slices.ContainsFunc(run.Cases, func(c *summary.Case) bool { return c.Versus != nil }) {
			return nil, fault.Inputf("%s: no case has a baseline, so it shows no change; leave out --machines to compare the runs with each other", run.Dir)
		}
		// A verdict of "same" holds for the widest margin too.
		j.Margin, j.Paired = max(j.Margin, run.Margin), j.Paired && run.Paired
		for _, c := range run.Cases {
			own := j.cases[i][c.Name]
			own.Versus = j.renamed(c.Versus, i)
			for k, m := range c.Metrics {
				own.Metrics[k].Versus = j.renamed(m.Versus, i)
			}
		}
	}
	j.Notes = slices.Insert(j.Notes, 0, "Each machine is compared only with itself, at 95% for that machine. The machines' runs were not interleaved with each other.")
	j.Notes = append(j.Notes, differences(runs, j.labels)...)
	return j.Summary, nil
}

// joined is the cases of all runs, without comparisons as yet.
type joined struct {
	*summary.Summary
	axis   string
	labels []string
	cases  []map[string]*summary.Case // by run, and by their name there
}

func (j *joined) name(caseName string, run int) string {
	return strings.TrimPrefix(caseName+" "+j.axis+"="+j.labels[run], " ")
}

func (j *joined) renamed(v *summary.Comparison, run int) *summary.Comparison {
	if v == nil {
		return nil
	}
	copied := *v
	copied.Name = j.name(v.Name, run)
	return &copied
}

// join leaves the runs as they are.
func join(runs []*summary.Summary, kind, axis string) *joined {
	j := &joined{axis: axis, labels: labels(runs), Summary: &summary.Summary{
		Format: results.Format, Kind: kind, Complete: true, Version: version.Version, Hosts: map[string]map[string]string{},
	}}
	place := map[string]int{} // of each name, so that a case's runs stand together
	order := map[*summary.Case]int{}
	var noted []string
	notedBy := map[string][]string{}
	var values []any
	for i, run := range runs {
		label := j.labels[i]
		values = append(values, label)
		j.cases = append(j.cases, map[string]*summary.Case{})
		for _, c := range run.Cases {
			if _, ok := place[c.Name]; !ok {
				place[c.Name] = len(place)
			}
			own := bare(c)
			own.Name, own.Settings[axis] = j.name(c.Name, i), label
			j.cases[i][c.Name], order[own] = own, place[c.Name]
			j.Cases = append(j.Cases, own)
		}
		for _, c := range run.Skipped {
			j.Skipped = append(j.Skipped, summary.Skipped{Name: j.name(c.Name, i), Reason: c.Reason})
		}
		for _, f := range run.Failures {
			f.Case = j.name(f.Case, i)
			j.Failures = append(j.Failures, f)
		}
		for host, facts := range run.Hosts {
			j.Hosts[host+" ("+label+")"] = facts
		}
		notes := run.Notes
		if !run.Complete {
			j.Complete, notes = false, append(slices.Clip(notes), "This run did not finish.")
		}
		for _, note := range notes {
			if notedBy[note] == nil {
				noted = append(noted, note)
			}
			notedBy[note] = append(notedBy[note], label)
		}
		for _, a := range run.Axes {
			if !slices.ContainsFunc(j.Axes, func(known results.Axis) bool { return known.Key == a.Key }) {
				j.Axes = append(j.Axes, a)
			}
		}
	}
	j.Axes = append(j.Axes, results.Axis{Key: axis, Values: values})
	for _, note := range noted {
		j.Notes = append(j.Notes, listed(notedBy[note])+": "+note)
	}
	if kind == KindRuns {
		slices.SortStableFunc(j.Cases, func(a, b *summary.Case) int { return order[a] - order[b] })
	}
	return j
}

// bare copies a case without its comparisons, and without its profile, whose files lie in another folder.
func bare(c *summary.Case) *summary.Case {
	own := *c
	own.Versus, own.Profile, own.Metrics, own.Settings = nil, nil, nil, map[string]any{}
	maps.Copy(own.Settings, c.Settings)
	own.Doubts = slices.Clone(c.Doubts)
	for _, m := range c.Metrics {
		copied := *m
		copied.Versus = nil
		own.Metrics = append(own.Metrics, &copied)
	}
	return &own
}
