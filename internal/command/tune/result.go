package tune

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"twice/internal/results"
	"twice/internal/summary"
)

// Result is what 'twice tune' prints.
type Result struct {
	Format  int            `json:"format"`
	Title   string         `json:"title"`
	Changes map[string]any `json:"changes"`
	// Versus is from the confirming rounds, and nil without changes.
	Versus  *summary.Comparison `json:"versus_baseline"`
	Today   *summary.Case       `json:"today"`
	Best    *summary.Case       `json:"best"`
	Choices []Verdict           `json:"choices"`
	Apply   []Lines             `json:"apply"`
	// Blind says why a gain could not have shown.
	Blind        string   `json:"blind,omitempty"`
	Trials       int      `json:"trials"`
	Combinations float64  `json:"combinations"`
	Notes        []string `json:"notes"`
	Dir          string   `json:"dir"`
}

// Kept is the fate of a value that proved itself.
const Kept = "kept"

// Verdict is what became of one value, or of a whole setting that was skipped.
type Verdict struct {
	Key     string   `json:"key"`
	Value   any      `json:"value"`
	Fate    string   `json:"fate"`
	Percent *float64 `json:"percent"`
	Reason  string   `json:"reason,omitempty"`
	// Proof compares the best with itself less this value.
	Proof *summary.Comparison `json:"versus_without,omitempty"`
}

func (j *Job) result(o *Outcome) (*Result, error) {
	e, manifest := j.runner.Experiment, j.runner.Folder.Manifest
	r := &Result{
		Format: results.Format, Title: e.Title, Changes: map[string]any{}, Today: o.Today, Best: o.Winner,
		Choices: []Verdict{}, Blind: o.Blind, Trials: j.trials, Combinations: 1,
		Notes: append([]string{}, manifest.Notes...), Dir: j.runner.Folder.Dir,
	}
	for axis, a := range e.Axes {
		r.Combinations = min(1e300, r.Combinations*float64(len(a.Values))) // JSON has no infinity
		for index := 1; index < len(a.Values); index++ {
			fate := o.Fates[Value{axis, index}]
			v := Verdict{Key: a.Key, Value: a.Values[index], Fate: fate.Kind, Percent: fate.Percent, Reason: fate.Reason}
			if o.Best[axis] == index {
				r.Changes[a.Key], v.Fate = v.Value, Kept
				if v.Proof = o.Proofs[axis]; v.Proof != nil {
					v.Percent = v.Proof.Percent
				}
			}
			r.Choices = append(r.Choices, v)
		}
	}
	r.Choices = append(r.Choices, j.omitted...)
	order := []string{Kept, Unconfirmed, NoGain, Worse, Skipped}
	slices.SortStableFunc(r.Choices, func(a, b Verdict) int { return slices.Index(order, a.Fate) - slices.Index(order, b.Fate) })

	best, err := e.Pick(o.Best)
	if err != nil {
		return nil, err
	}
	if r.Today != nil {
		r.Today.Settings = j.today.Settings
	}
	if r.Best != nil {
		r.Best.Settings, r.Versus = best.Settings, r.Best.Versus
	}
	r.Apply = linesFor(j.today, best, func(host string) Target {
		t := Target{System: strings.ToLower(cmp.Or(manifest.Hosts[host]["system"], "linux"))}
		if file := j.runner.LabFile; file != nil && file.Host(host) != nil {
			spec := file.Host(host)
			t.Ports = slices.Compact(slices.DeleteFunc([]string{spec.Port, spec.In, spec.Out}, func(p string) bool { return p == "" }))
		}
		return t
	})
	if inFile := r.settingsInFile(); inFile != nil {
		r.Apply = append(r.Apply, Lines{Place: "experiment", Lines: inFile})
	}
	return r, nil
}

// settingsInFile spells the changes that only an experiment can express.
func (r *Result) settingsInFile() (lines []string) {
	for _, v := range r.Choices {
		inTable := func(table string) bool { return strings.Contains(v.Key, table) }
		spelt := strings.HasPrefix(v.Key, "vars.") || slices.ContainsFunc([]string{".sysctl.", ".boot.", ".nic."}, inTable)
		if v.Fate == Kept && !spelt {
			lines = append(lines, v.setting())
		}
	}
	return lines
}

func (v Verdict) setting() string {
	switch value := v.Value.(type) {
	case nil:
		return v.Key
	case string:
		return fmt.Sprintf("%s = %q", v.Key, value)
	}
	return fmt.Sprintf("%s = %v", v.Key, v.Value)
}
