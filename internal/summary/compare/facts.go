package compare

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/packet/ether"
	"twice/internal/summary"
)

// labels names each run by the last part of its path that tells the runs apart.
func labels(runs []*summary.Summary) []string {
	paths := make([][]string, len(runs))
	deepest := 0
	for i, run := range runs {
		path := filepath.Clean(run.Dir)
		if whole, err := filepath.Abs(path); err == nil {
			path = whole
		}
		paths[i] = strings.Split(path, string(filepath.Separator))
		deepest = max(deepest, len(paths[i]))
	}
	names := make([]string, len(runs))
	for depth := 1; depth <= deepest; depth++ {
		for i, path := range paths {
			names[i] = strings.Join(path[max(0, len(path)-depth):], "/")
		}
		if len(slices.Compact(slices.Sorted(slices.Values(names)))) == len(names) {
			return names
		}
	}
	for i, path := range paths { // one folder was named twice
		names[i] = fmt.Sprintf("%s:%d", path[len(path)-1], i+1)
	}
	return names
}

func sharedTitle(runs []*summary.Summary) string {
	if slices.ContainsFunc(runs, func(run *summary.Summary) bool { return run.Title != runs[0].Title }) {
		return ""
	}
	return runs[0].Title
}

// differences says which facts of the labs and their hosts are not the same in all runs.
func differences(runs []*summary.Summary, labels []string) []string {
	facts := map[string][]string{}
	recorded := 0
	for i, run := range runs {
		set := func(key, value string) {
			if facts[key] == nil {
				facts[key] = make([]string, len(runs))
			}
			facts[key][i] = value
		}
		set("lab", run.Lab)
		set("version of Twice", run.Version)
		if run.Speed > 0 {
			set("link speed", ether.Scaled(run.Speed)+"bps")
		}
		for host, known := range run.Hosts {
			for key, value := range known {
				set(host+" "+key, value)
			}
		}
		if len(run.Hosts) > 0 {
			recorded++
		}
	}
	if recorded < len(runs) {
		var blind []string
		for i, run := range runs {
			if len(run.Hosts) == 0 {
				blind = append(blind, labels[i])
			}
		}
		return append(differing(facts, labels, false), "No host facts were recorded for "+listed(blind)+", so the hosts may differ in any way.")
	}
	if notes := differing(facts, labels, true); notes != nil {
		return notes
	}
	return []string{"No recorded host fact differs."}
}

// differing writes a note for each fact with several values. A missing value counts as one if asked.
func differing(facts map[string][]string, labels []string, missing bool) []string {
	var ways []string
	keysOf := map[string][]string{} // the hosts of one machine differ in the same way
	for _, key := range slices.Sorted(maps.Keys(facts)) {
		var values []string
		holders := map[string][]string{}
		for i, value := range facts[key] {
			if value == "" && !missing {
				continue
			}
			if holders[value] == nil {
				values = append(values, value)
			}
			holders[value] = append(holders[value], labels[i])
		}
		if len(values) > 1 {
			for i, value := range values {
				values[i] = cmp.Or(value, "not recorded") + " (" + listed(holders[value]) + ")"
			}
			way := strings.Join(values, "; ")
			if keysOf[way] == nil {
				ways = append(ways, way)
			}
			keysOf[way] = append(keysOf[way], key)
		}
	}
	var notes []string
	for _, way := range ways {
		verb := " differs: "
		if len(keysOf[way]) > 1 {
			verb = " differ: "
		}
		notes = append(notes, "The "+strings.Join(keysOf[way], ", ")+verb+way+".")
	}
	return notes
}

func caseNames(run *summary.Summary) []string {
	var names []string
	for _, c := range run.Cases {
		names = append(names, fmt.Sprintf("%q", c.Name))
	}
	return names
}

func listed(names []string) string { return cmp.Or(wording.Some(names, 6), "none") }
