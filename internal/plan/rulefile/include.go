package rulefile

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/lists"
	"twice/internal/base/textfile"
)

const (
	maxIncludeDepth = 16
	includePath     = "/etc" // nft's default
)

// A splicer writes a File's Text.
type splicer struct {
	file    *File
	name    func(path string) string
	reading []fs.FileInfo   // the main file, down to the one in hand
	listed  map[string]bool // the absolute paths of Sources
	size    int             // bytes read
	lines   int             // lines written
}

// splice writes a file's text, with each include replaced by what it names.
func (s *splicer) splice(path, text string) error {
	if abs, _ := filepath.Abs(path); !s.listed[abs] {
		s.listed[abs] = true
		s.file.Sources = append(s.file.Sources, path)
	}
	info, _ := os.Stat(path) // nil is the same as no other file
	s.reading = append(s.reading, info)
	defer func() { s.reading = s.reading[:len(s.reading)-1] }()

	var statements []words
	if s.file.Language == NFTables || s.file.Language == PF {
		statements = includes(text)
	}
	done, rest := 0, Place{File: s.name(path), Line: 1}
	for _, w := range statements {
		include := Include{Place: Place{rest.File, w[0].line, w.text(text)}, Name: unquote(w.at(1))}
		paths, err := s.find(&include, path)
		if err != nil {
			return fault.Inputf("%s: can't look for %q: %w; check the permissions", include.Place, include.Name, err)
		}
		if len(paths) == 0 {
			s.file.Missing = append(s.file.Missing, include)
			continue
		}
		s.write(rest, text[done:w[0].start])
		for _, path := range paths {
			if err := s.include(include.Place, path); err != nil {
				return err
			}
		}
		done, rest.Line = w[1].end(), w[1].line
	}
	s.write(rest, text[done:])
	return nil
}

// write ends a piece with a newline, so that no line of Text has two sources.
func (s *splicer) write(from Place, piece string) {
	if piece == "" {
		return
	}
	f := s.file
	f.spans = append(f.spans, span{s.lines + 1, from})
	start := len(f.Text)
	f.Text = append(f.Text, piece...)
	if !strings.HasSuffix(piece, "\n") {
		f.Text = append(f.Text, '\n')
	}
	s.lines += bytes.Count(f.Text[start:], []byte("\n"))
}

func (s *splicer) include(at Place, path string) error {
	if s.isReading(path) {
		return fault.Inputf("%s: including %s makes a cycle; remove one of the includes", at, path)
	}
	if len(s.reading) > maxIncludeDepth {
		return fault.Inputf("%s: includes nest deeper than %d; include %s from higher up", at, maxIncludeDepth, path)
	}
	// Opening a pipe would wait for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fault.Inputf("%s: can't include %s: not a regular file; check the name", at, path)
	}
	data, err := textfile.Read(path, maxBytes)
	if err != nil {
		return fault.Inputf("%s: can't include %w", at, err)
	}
	s.size += len(data)
	if s.size > maxBytes {
		return fault.Inputf("%s: with %s the rules pass %d MiB in all; include less", at, path, maxBytes>>20)
	}
	return s.splice(path, string(data))
}

func (s *splicer) isReading(path string) bool {
	info, _ := os.Stat(path)
	return slices.ContainsFunc(s.reading, func(other fs.FileInfo) bool { return os.SameFile(info, other) })
}

// find returns the files of the first place that has any, and fills in Pattern
// and Tried. Places beside the rule file come first, because a copy of a
// router's rules must not pick up the files of the host that it is read on.
func (s *splicer) find(include *Include, from string) ([]string, error) {
	type candidate struct {
		dir, name string
		guess     bool
	}
	name, beside := filepath.Clean(include.Name), filepath.Dir(s.file.Path)
	include.Pattern = isPattern(name)
	candidates := []candidate{
		{dir: filepath.Dir(from), name: name},
		{dir: beside, name: name},
		{dir: includePath, name: name},
	}
	if filepath.IsAbs(name) {
		candidates = nil
		for suffix := name; strings.Contains(suffix, "/"); {
			_, suffix, _ = strings.Cut(suffix, "/")
			// A bare glob would take in the main file's siblings.
			if !include.Pattern || strings.Contains(suffix, "/") {
				candidates = append(candidates, candidate{beside, suffix, true})
			}
		}
		candidates = append(candidates, candidate{dir: "/", name: name})
	}
	for _, c := range candidates {
		path := filepath.Join(c.dir, c.name)
		include.Tried = lists.AppendNew(include.Tried, path)
		paths, err := glob(c.dir, c.name)
		if c.guess {
			paths = slices.DeleteFunc(paths, s.isReading)
		}
		if err != nil || len(paths) > 0 {
			return paths, err
		}
	}
	return nil, nil
}

func isPattern(name string) bool { return strings.ContainsAny(name, "*?[") }

// fromPOSIX rewrites a pattern of nft's, which has no escapes, for filepath.Match.
var fromPOSIX = strings.NewReplacer(`\`, `\\`, "[!", "[^")

// glob returns the files that a name means to nft (include_glob in scanner.l):
// sorted, and without folders. Unlike filepath.Glob it takes dir literally, and
// lets no wildcard match a leading dot.
func glob(dir, name string) ([]string, error) {
	paths := []string{dir}
	for part := range strings.SplitSeq(name, "/") {
		var next []string
		for _, path := range paths {
			if !isPattern(part) {
				next = append(next, filepath.Join(path, part))
				continue
			}
			entries, err := os.ReadDir(path)
			if errors.Is(err, fs.ErrPermission) {
				return nil, err
			}
			for _, entry := range entries {
				match, _ := filepath.Match(fromPOSIX.Replace(part), entry.Name())
				if match && (entry.Name()[0] != '.' || part[0] == '.') {
					next = append(next, filepath.Join(path, entry.Name()))
				}
			}
		}
		paths = next
	}
	slices.Sort(paths)
	return slices.DeleteFunc(paths, isNoFile), nil
}

// isNoFile is false for a broken link and a forbidden file, so that reading
// them fails and their rules don't go missing in silence.
func isNoFile(path string) bool {
	if info, err := os.Stat(path); err == nil {
		return info.IsDir()
	}
	_, err := os.Lstat(path)
	return err != nil && !errors.Is(err, fs.ErrPermission)
}
