package doctor

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
)

// Snapshot is what was read from a host, as a tree of text files: Linux's own
// under proc/ and sys/, and the output of commands under commands/. Where
// reading NAME failed, NAME.error has the reason.
type Snapshot map[string]string

const (
	portsFile   = "ports"
	errorSuffix = ".error"
	maxFile     = 16 << 20
	maxTree     = 64 << 20
)

func treePatterns() []string {
	return append([]string{portsFile, "commands/*", "commands/*/*"}, linuxFiles...)
}

// belongs keeps a host's answer from naming files outside the tree.
func belongs(name string) bool {
	return fs.ValidPath(name) && slices.ContainsFunc(treePatterns(), func(pattern string) bool {
		ok, _ := path.Match(pattern, strings.TrimSuffix(name, errorSuffix))
		return ok
	})
}

// Save writes the snapshot as a tree under dir.
func (s Snapshot) Save(dir string) error {
	for name, text := range s {
		file := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(file, []byte(text), 0o666); err != nil {
			return err
		}
	}
	return nil
}

// Load reads a recorded tree, or a folder with a tree for each host. A host
// has the name of its folder.
func Load(dir string) ([]Visit, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fault.Inputf("%w; name a folder that 'twice doctor --record' wrote", err)
	}
	trees := []string{dir}
	if !isTree(dir) {
		trees = nil
		for _, entry := range entries {
			if sub := filepath.Join(dir, entry.Name()); isTree(sub) {
				trees = append(trees, sub)
			}
		}
	}
	if len(trees) == 0 {
		return nil, fault.Inputf("%s: holds no recorded host, which would have commands/uname; "+
			"name a folder that 'twice doctor --record' wrote", dir)
	}
	var hosts []Visit
	for _, tree := range trees {
		s, err := loadTree(tree)
		if err != nil {
			return nil, err
		}
		abs, _ := filepath.Abs(tree)
		hosts = append(hosts, Visit{Host: filepath.Base(abs), Snapshot: s})
	}
	return hosts, nil
}

func isTree(dir string) bool {
	return slices.ContainsFunc([]string{"commands/uname", "commands/sysctl", "proc/sys/kernel/ostype"}, func(name string) bool {
		_, err := os.Stat(filepath.Join(dir, name))
		return err == nil
	})
}

func loadTree(dir string) (Snapshot, error) {
	s, size := Snapshot{}, 0
	for _, pattern := range treePatterns() {
		// The patterns are constants, and a malformed one is Glob's only error.
		names, _ := fs.Glob(os.DirFS(dir), pattern)
		failed, _ := fs.Glob(os.DirFS(dir), pattern+errorSuffix)
		for _, name := range append(names, failed...) {
			file := filepath.Join(dir, name)
			if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
				continue
			}
			text, err := textfile.Read(file, maxFile)
			if err != nil {
				return nil, err
			}
			size += len(text)
			if size > maxTree {
				return nil, fault.Inputf("%s: larger than the limit of %d MiB for a recorded host; check the name", dir, maxTree>>20)
			}
			s[name] = string(text)
		}
	}
	return s, nil
}

// text returns a file without the space around it, or "".
func (s Snapshot) text(name string) string { return strings.TrimSpace(s[name]) }

func (s Snapshot) has(name string) bool {
	_, ok := s[name]
	return ok
}

// offers reports whether the host has a file, whether or not it could be read.
func (s Snapshot) offers(name string) bool { return s.has(name) || s.has(name+errorSuffix) }

// glob returns the names that match, in order, failed ones included.
func (s Snapshot) glob(pattern string) []string {
	found := map[string]bool{}
	for name := range s {
		name = strings.TrimSuffix(name, errorSuffix)
		if ok, _ := path.Match(pattern, name); ok {
			found[name] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// System returns "Linux", "FreeBSD", or what else the host calls itself.
func (s Snapshot) System() string {
	switch {
	case s.has("commands/uname"):
		return s.text("commands/uname")
	case s.has("commands/sysctl"):
		return "FreeBSD"
	}
	return s.text("proc/sys/kernel/ostype")
}
