package runner

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/results"
)

// Names of the inputs in the manifest and under the folder's inputs/.
const (
	experimentInput = "experiment.toml"
	labInput        = "lab.toml"
)

// The largest file that is copied. Larger ones get only their checksum.
const (
	noFile    = -1
	smallFile = 1 << 20
	anyFile   = math.MaxInt64
)

// inputs is the files that a run depends on. The maps are by their names in the folder.
type inputs struct {
	experiment *experiment.Experiment
	sums       map[string]string
	texts      map[string][]byte // of the experiment and the lab, as they were read
	copies     map[string]string // the paths of the others that are stored
	captures   []fs.FileInfo     // whose addresses and data are never stored, wherever they lie
}

func (r *Runner) inputs(includes bool) (*inputs, error) {
	in := &inputs{
		experiment: r.Experiment, sums: map[string]string{}, copies: map[string]string{},
		texts: map[string][]byte{experimentInput: r.Experiment.Text},
	}
	if r.LabFile != nil {
		in.texts[labInput] = r.LabFile.Text
	}
	for name, text := range in.texts {
		sum := sha256.Sum256(text)
		in.sums[name] = hex.EncodeToString(sum[:])
	}
	roots := r.roots(includes)
	for _, path := range r.capturePaths() {
		info, err := os.Stat(path)
		if err != nil {
			return nil, fault.Inputf("%w; make it readable", err)
		}
		roots[path] = noFile
		in.captures = append(in.captures, info)
	}
	for root, largest := range roots {
		if err := in.walk(root, largest); err != nil {
			return nil, fault.Inputf("%w; make it readable", err)
		}
	}
	return in, nil
}

// roots returns the files and folders that the cases name, each with the largest file to copy.
func (r *Runner) roots(includes bool) map[string]int64 {
	roots := map[string]int64{}
	for _, c := range r.cases {
		roots[c.Device.Image] = noFile
		roots[c.Device.Ruleset] = anyFile
		if f, _ := r.ruleFile(c); f != nil && includes { // Check has told of one that can't be read
			for _, source := range f.Sources {
				roots[source] = anyFile
			}
		}
		if f := c.Device.RouteFile; f != nil {
			roots[f.Path] = smallFile
		}
		for _, t := range c.Tuning {
			roots[t.Files] = max(roots[t.Files], smallFile)
		}
	}
	delete(roots, "")
	return roots
}

func (r *Runner) capturePaths() []string {
	paths := map[string]bool{}
	for _, c := range r.cases {
		for _, s := range c.Streams {
			if s.Capture != nil {
				paths[s.Capture.Path] = true
			}
		}
	}
	return slices.Collect(maps.Keys(paths))
}

// walk adds a file, or all those in a folder.
func (in *inputs) walk(root string, largest int64) error {
	if info, err := os.Stat(root); err == nil && info.IsDir() {
		root += "/." // so that a link to a folder is walked too
	}
	return filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if d.IsDir() && path != root && results.Is(path) {
			return fs.SkipDir // such as this run's own
		}
		info, err := os.Stat(path)
		if err != nil || !info.Mode().IsRegular() {
			return nil // it has no content to record
		}
		name := in.experiment.Relative(path)
		if filepath.IsAbs(name) || name == experimentInput || name == labInput {
			name = filepath.Join("elsewhere", name)
		}
		captured := slices.ContainsFunc(in.captures, func(c fs.FileInfo) bool { return os.SameFile(c, info) })
		if info.Size() <= largest && !captured {
			in.copies[name] = path
		}
		in.sums[name], err = checksum(path)
		return err
	})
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

// store copies the files into a new folder. sources has the paths of the experiment and the lab.
func (in *inputs) store(f *results.Folder, sources map[string]string) error {
	paths := map[string]string{experimentInput: sources["experiment"], labInput: sources["lab"]}
	for name, text := range in.texts {
		if err := f.WriteInput(name, paths[name], text); err != nil {
			return err
		}
	}
	for name, path := range in.copies {
		if err := f.CopyInput(name, path); err != nil {
			return err
		}
	}
	return nil
}

// changedSince names the files that were added, removed or edited.
func (in *inputs) changedSince(sums map[string]string) []string {
	all := maps.Clone(in.sums)
	maps.Copy(all, sums)
	names := slices.Sorted(maps.Keys(all))
	return slices.DeleteFunc(names, func(name string) bool { return in.sums[name] == sums[name] })
}
