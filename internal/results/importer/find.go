package importer

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"twice/internal/base/fault"
	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/results/foreign"
)

const maxFiles = 200_000

// source is one file.
type source struct {
	path   string
	dir    string // its folder; for RAW/, the one above
	name   string // of its case
	stem   string // shared by the sender's and the receiver's logs of a run
	number int    // of its run; 0 if the name does not say
	role   foreign.Role
	pps    bool // named as a sample file of packet rates
	walked bool // found in a folder, so it may be anything
	bench  bool // named as a netbenches log
	given  bool // the user gave the case's name

	// What reading it gave.
	sum     string
	ignored error
	system  string
	notes   []string
	lines   int
	pktGen  []*foreign.PktGen
	runs    []*run
}

// file names the source in a doubt, which already belongs to its case.
func (s *source) file() string { return filepath.Base(s.path) }

// named splits an argument of the form NAME=PATTERN.
func named(arg string) (name, pattern string, ok bool) {
	name, pattern, ok = strings.Cut(arg, "=")
	if _, err := os.Lstat(arg); err == nil || name == "" || strings.Contains(name, "/") {
		return "", arg, false
	}
	return name, pattern, ok
}

func find(args []string) ([]*source, error) {
	var sources []*source
	seen := map[string]bool{}
	for _, arg := range args {
		paths := []string{arg}
		name, pattern, given := named(arg)
		if given {
			paths = []string{pattern}
			if _, err := os.Lstat(pattern); err != nil && pattern != "-" {
				paths, _ = filepath.Glob(pattern)
				if len(paths) == 0 {
					return nil, fault.Inputf("%s: no file matches %q; check the path", arg, pattern)
				}
				slices.SortFunc(paths, wording.CompareNatural)
			}
		}
		for _, path := range paths {
			found, err := expand(path)
			if err != nil {
				return nil, err
			}
			for _, s := range found {
				abs, _ := filepath.Abs(s.path)
				if seen[abs] {
					return nil, fault.Inputf("%s: named twice, which would count its runs twice; name it once", s.path)
				}
				seen[abs] = true
				if given {
					s.name, s.given = name, true
				}
			}
			sources = append(sources, found...)
			if len(sources) > maxFiles {
				return nil, tooMany(arg)
			}
		}
	}
	qualify(sources)
	return sources, nil
}

func tooMany(path string) error {
	return fault.Inputf("%s: more than the limit of %d files; import fewer at a time", path, maxFiles)
}

func expand(path string) ([]*source, error) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		return []*source{newSource(path)}, nil // reading it tells what is wrong
	}
	if results.Is(path) {
		return nil, fault.Inputf("%s: already a results folder; use 'twice report' or 'twice compare'", path)
	}
	var found []*source
	root := filepath.Clean(path) + string(filepath.Separator) // follows a link
	err := filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		switch hidden := file != root && strings.HasPrefix(filepath.Base(file), "."); {
		case err != nil:
			return fault.Inputf("%w; check the path", err)
		case entry.IsDir() && (hidden || results.Is(file)):
			return fs.SkipDir
		case entry.IsDir(), hidden, slices.Contains(neverData, strings.ToLower(filepath.Ext(file))):
			return nil
		case len(found) > maxFiles:
			return tooMany(path)
		case !entry.Type().IsRegular():
			if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
				return nil // a pipe would never end
			}
		}
		s := newSource(file)
		s.walked = true
		found = append(found, s)
		return nil
	})
	if err == nil && len(found) == 0 {
		err = fault.Inputf("%s: nothing to import; %s", path, expected)
	}
	slices.SortStableFunc(found, func(a, b *source) int {
		return cmp.Or(wording.CompareNatural(a.dir, b.dir), wording.CompareNatural(a.name, b.name))
	})
	baselinesFirst(found)
	return found, err
}

// What lies beside results: summaries, plots, prose, scripts and profiles.
var neverData = []string{".data", ".plt", ".png", ".svg", ".jpg", ".pdf", ".md", ".html", ".sh", ".py", ".cfg", ".toml", ".graph", ".stack"}

var (
	// CASE.3 before a role, or CASE-run3 anywhere. A bare "size-64" is no run.
	dottedRun = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(?:(.*)\.)?(\d{1,6})$`) })
	namedRun  = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(?:(.*)[._ -])?(?:run|trial|round)[._ -]?(\d{1,6})$`)
	})
)

func newSource(path string) *source {
	s := &source{path: path, dir: filepath.Dir(path)}
	if path == "-" {
		s.name = "stdin"
		return s
	}
	if abs, err := filepath.Abs(s.dir); err == nil {
		s.dir = abs
	}
	if strings.EqualFold(filepath.Base(s.dir), "raw") {
		s.dir = filepath.Dir(s.dir)
	}
	s.name, s.pps = foreign.Stem(path)
	ext := strings.ToLower(filepath.Ext(s.name))
	logged := ext == ".sender" || ext == ".receiver"
	if logged || ext == ".info" {
		s.name = s.name[:len(s.name)-len(ext)]
		s.bench = strings.HasPrefix(strings.ToLower(s.name)+".", "bench.")
		if s.bench {
			s.name = strings.TrimPrefix(s.name[len("bench"):], ".")
		}
	}
	if logged {
		s.role = foreign.Role(ext[1:])
	}
	s.stem = filepath.Join(s.dir, s.name)
	m := namedRun().FindStringSubmatch(s.name)
	if m == nil && logged && s.bench {
		m = dottedRun().FindStringSubmatch(s.name)
	}
	if m != nil {
		s.name = m[1]
		s.number, _ = strconv.Atoi(m[2])
	}
	if s.name == "" {
		s.name = filepath.Base(s.dir)
	}
	return s
}

// qualify puts the folder before the cases' names if a name occurs in several
// folders, so that runs on different machines are never pooled.
func qualify(sources []*source) {
	dirs, clash, common := map[string]string{}, false, ""
	for _, s := range sources {
		if s.given || s.path == "-" {
			continue
		}
		if dir, ok := dirs[s.name]; ok && dir != s.dir {
			clash = true
		}
		dirs[s.name] = s.dir
		common = cmp.Or(common, s.dir)
		for common != filepath.Dir(common) && !strings.HasPrefix(s.dir+"/", common+"/") {
			common = filepath.Dir(common)
		}
	}
	for _, s := range sources {
		if clash && !s.given && s.path != "-" {
			rel, _ := filepath.Rel(common, s.dir)
			s.name = filepath.Join(rel, s.name)
		}
	}
}

// baselinesFirst moves up the files of a folder whose names say that they are
// the starting point.
func baselinesFirst(sources []*source) {
	var first, rest []*source
	for _, s := range sources {
		words := strings.FieldsFunc(strings.ToLower(filepath.Base(s.dir)+"/"+s.name), func(r rune) bool { return r < 'a' || r > 'z' })
		if slices.ContainsFunc(words, func(w string) bool {
			return w == "default" || w == "baseline" || w == "before" || w == "old"
		}) {
			first = append(first, s)
		} else {
			rest = append(rest, s)
		}
	}
	copy(sources, append(first, rest...))
}
