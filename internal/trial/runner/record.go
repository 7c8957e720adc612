package runner

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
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

// Names of the inputs in the manifest and under the folder's inputs/.
const (
	experimentInput = "experiment.toml"
	labInput        = "lab.toml"
	// smallFile is the largest input, other than rules, that is copied; larger ones get only their checksum.
	smallFile = 1 << 20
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
		Lab: r.info.Name, SharedCore: &r.info.SharedCore, Sources: sources, Includes: true,
	}
	if r.compare == "" {
		for _, a := range e.Axes {
			m.Axes = append(m.Axes, results.Axis(a))
		}
		m = r.updated(m, e.Cases)
	}
	sums, copies, err := r.inputs(true)
	if err != nil {
		return err
	}
	m.Inputs = sums
	if r.Folder, err = results.Create(dir, m); err != nil {
		return err
	}
	for name, data := range copies {
		if err := r.Folder.WriteFile(filepath.Join("inputs", name), data); err != nil {
			return err
		}
	}
	return nil
}

// Resume continues in a folder, if it holds this very experiment.
func (r *Runner) Resume(f *results.Folder) error {
	sums, _, err := r.inputs(f.Manifest.Includes)
	if err != nil {
		return err
	}
	m := &f.Manifest
	var changed []string
	for _, name := range slices.Concat(slices.Collect(maps.Keys(sums)), slices.Collect(maps.Keys(m.Inputs))) {
		if sums[name] != m.Inputs[name] && !slices.Contains(changed, name) {
			changed = append(changed, name)
		}
	}
	if slices.Sort(changed); len(changed) > 0 {
		return fault.Inputf("%s: can't resume, as the experiment has changed since it started (%s); restore it from %s, or start a new run",
			f.Dir, strings.Join(changed, ", "), filepath.Join(f.Dir, "inputs"))
	}
	if m.SharedCore != nil && *m.SharedCore != r.info.SharedCore {
		return fault.Inputf("%s: can't resume, as rates on a shared core and on a core of its own don't mix; resume as the same user, with the same flags", f.Dir)
	}
	r.Folder, r.Seed, m.Complete = f, m.Seed, false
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

// inputs returns the checksum of every file that the run depends on, and the
// text of the small ones.
func (r *Runner) inputs(includes bool) (sums map[string]string, copies map[string][]byte, err error) {
	e := r.Experiment
	sums, copies = map[string]string{}, map[string][]byte{experimentInput: e.Text}
	if r.LabFile != nil {
		copies[labInput] = r.LabFile.Text
	}
	for name, text := range copies {
		sum := sha256.Sum256(text)
		sums[name] = hex.EncodeToString(sum[:])
	}
	roots := map[string]int64{} // the largest file to copy
	var captures []fs.FileInfo  // whose addresses and data are never stored, wherever they lie
	for _, c := range r.cases {
		roots[c.Device.Image], roots[c.Device.Ruleset] = -1, math.MaxInt64
		if f, _ := r.ruleFile(c); f != nil && includes { // Check has told of one that can't be read
			for _, source := range f.Sources {
				roots[source] = math.MaxInt64
			}
		}
		if f := c.Device.RouteFile; f != nil {
			roots[f.Path] = smallFile
		}
		for _, s := range c.Streams {
			if s.Capture == nil || roots[s.Capture.Path] < 0 {
				continue
			}
			info, err := os.Stat(s.Capture.Path)
			if err != nil {
				return nil, nil, fault.Inputf("%w; make it readable", err)
			}
			roots[s.Capture.Path], captures = -1, append(captures, info)
		}
		for _, t := range c.Tuning {
			roots[t.Files] = max(roots[t.Files], smallFile)
		}
	}
	delete(roots, "")
	for root, largest := range roots {
		// With "/." a link to a folder is walked too.
		start := root
		if info, err := os.Stat(root); err == nil && info.IsDir() {
			start += "/."
		}
		err := filepath.WalkDir(start, func(path string, d fs.DirEntry, err error) error {
			if err == nil && d.IsDir() && path != start && results.Is(path) {
				return fs.SkipDir // such as this run's own
			}
			info, statErr := os.Stat(path)
			if err != nil || statErr != nil || !info.Mode().IsRegular() {
				return err
			}
			name := e.Relative(path)
			if filepath.IsAbs(name) || name == experimentInput || name == labInput {
				name = filepath.Join("elsewhere", name)
			}
			private := slices.ContainsFunc(captures, func(c fs.FileInfo) bool { return os.SameFile(c, info) })
			if sums[name], err = checksum(path); err == nil && info.Size() <= largest && !private {
				copies[name], err = os.ReadFile(path)
			}
			return err
		})
		if err != nil {
			return nil, nil, fault.Inputf("%w; make it readable", err)
		}
	}
	return sums, copies, nil
}

func checksum(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	h := sha256.New()
	_, err = io.Copy(h, f)
	return hex.EncodeToString(h.Sum(nil)), err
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
	if reflect.DeepEqual(m, r.Folder.Manifest) {
		return nil
	}
	r.Folder.Manifest = m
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
	return filepath.Join("trials", strings.TrimSuffix(fmt.Sprintf("%02d-%s", n, results.Slug(c.Name)), "-"), name)
}
