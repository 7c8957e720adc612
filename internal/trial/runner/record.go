package runner

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"twice/internal/base/fault"
	"twice/internal/base/version"
	"twice/internal/experiment"
	"twice/internal/results"
)

// Follow is for a command that makes cases of its own along an axis, in place of
// the experiment's. Each joins the folder as it is measured. The run depends on
// those given. Call it before Survey.
func (r *Runner) Follow(axis string, cases []*experiment.Case) { r.compare, r.cases = axis, cases }

// Arrange puts those cases in an order, and gives some another baseline.
func (r *Runner) Arrange(order []string, baselines map[string]string) {
	m, axis := &r.Folder.Manifest, results.Axis{Key: r.compare}
	slices.SortFunc(m.Cases, func(a, b results.Case) int { return slices.Index(order, a.Name) - slices.Index(order, b.Name) })
	for i, c := range m.Cases {
		axis.Values = append(axis.Values, c.Name)
		m.Cases[i].Baseline = cmp.Or(baselines[c.Name], c.Baseline)
	}
	m.Axes = []results.Axis{axis}
}

// Record starts a results folder in dir. sources says where the experiment and
// the lab came from, and command is what repeats the run.
func (r *Runner) Record(dir string, sources map[string]string, command []string) error {
	e := r.Experiment
	m := results.Manifest{
		Version: version.Version, Title: e.Title, Started: time.Now(), Command: command, Seed: r.Seed,
		Kind: r.Measure.Kind.Name, Rounds: r.rounds(), Precision: r.Measure.Precision, Margin: r.Measure.Margin,
		Duration: r.Measure.Duration.Seconds(), Compare: cmp.Or(r.compare, e.Compare),
		Lab: r.info.Name, SharedCore: &r.info.SharedCore, Sources: sources, Includes: true, Typed: true,
	}
	if r.compare == "" {
		for _, a := range e.Axes {
			m.Axes = append(m.Axes, results.Axis(a))
		}
		m = r.updated(m, e.Cases)
	}
	in, err := r.inputs(true)
	if err != nil {
		return err
	}
	m.Inputs = in.sums
	if r.Folder, err = results.Create(dir, m); err != nil {
		return err
	}
	if err := in.store(r.Folder, sources); err != nil {
		return err
	}
	// The trials' logs have the steps, and their files list the rules.
	return r.Folder.Shield(results.TrialsDir, slices.AppendSeq(r.RuleFiles(), maps.Values(sources))...)
}

// Resume continues in a folder, if it holds this very experiment.
func (r *Runner) Resume(f *results.Folder) error {
	m := &f.Manifest
	in, err := r.inputs(m.Includes)
	if err != nil {
		return err
	}
	if changed := in.changedSince(m.Inputs); len(changed) > 0 {
		return fault.Inputf("%s: can't resume, as the experiment has changed since it started (%s); restore it from %s, or start a new run",
			f.Dir, strings.Join(changed, ", "), filepath.Join(f.Dir, results.InputsDir))
	}
	if m.SharedCore != nil && *m.SharedCore != r.info.SharedCore {
		return fault.Inputf("%s: can't resume, as rates on a shared core and on a core of its own don't mix; resume as the same user, with the same flags", f.Dir)
	}
	r.Folder, r.Seed = f, m.Seed
	m.Complete, r.unsaved = false, true
	// Flags may have stood in for the file's settings.
	if d := time.Duration(math.Round(m.Duration * 1e9)); d != r.Measure.Duration {
		r.Measure.Duration, r.Measure.RFC2544 = d, false
	}
	r.Measure.Rounds, r.Measure.Precision = m.Rounds, m.Precision
	for i := range m.Cases {
		m.Cases[i].Skipped = ""
	}
	r.note(m.Notes...)
	return f.Each(func(t *results.Trial) error {
		r.sitting = max(r.sitting, t.Sitting+1)
		return nil
	})
}

// updated returns m with the given cases, and with what was learnt so far.
func (r *Runner) updated(m results.Manifest, cases []*experiment.Case) results.Manifest {
	m.Cases = slices.Clone(m.Cases)
	known := map[string]bool{}
	for _, c := range m.Cases {
		known[c.Name] = true
	}
	for _, c := range cases {
		if !known[c.Name] {
			m.Cases = append(m.Cases, results.Case{Name: c.Name, Settings: c.Settings, Baseline: c.Baseline})
		}
	}
	for i, c := range m.Cases {
		if !r.proven[c.Name] {
			m.Cases[i].Skipped = r.skipped[c.Name]
		}
	}
	hosts := maps.Clone(r.facts)
	maps.Copy(hosts, m.Hosts)
	m.Hosts, m.Notes, m.Speed = hosts, slices.Clone(r.notes), r.speed
	return m
}

func (r *Runner) saveManifest(cases []*experiment.Case) error {
	m := r.updated(r.Folder.Manifest, cases)
	if !r.unsaved && reflect.DeepEqual(m, r.Folder.Manifest) {
		return nil
	}
	r.Folder.Manifest, r.unsaved = m, false
	return r.Folder.SaveManifest()
}

// store appends the trials of cases that were not skipped.
func (r *Runner) store(trials []*results.Trial) error {
	trials = slices.DeleteFunc(slices.Clone(trials), func(t *results.Trial) bool { return t.Error != "" && r.skipped[t.Case] != "" })
	if err := r.Folder.Append(trials...); err != nil {
		return err
	}
	return r.saveManifest(nil)
}

// trialDir names the folder of a trial's raw files, within the results folder.
func (r *Runner) trialDir(c *experiment.Case, round int) string {
	n := 1 + slices.IndexFunc(r.Folder.Manifest.Cases, func(x results.Case) bool { return x.Name == c.Name })
	name := fmt.Sprintf("round-%02d", round)
	if r.sitting > 0 {
		name += fmt.Sprintf("-resumed-%d", r.sitting)
	}
	return filepath.Join(results.TrialsDir, strings.TrimSuffix(fmt.Sprintf("%02d-%s", n, results.Slug(c.Name)), "-"), name)
}
