package trend

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/results/foreign"
)

// MaxRevisions is the longest series that Load takes. The work grows with its square.
const MaxRevisions = 20_000

// Options say how to read sample files and summaries. The zero value is usable.
type Options struct {
	Samples foreign.SampleFormat
	Unit    string         // where the files name none
	Better  results.Better // by default lower for times, else higher
}

type loader struct {
	opts   Options
	report Report
	origin string                // the folder of sample files or the summary being read, else empty
	series map[[2]string]*Series // by origin and name
	seen   map[[3]string]string  // where each revision of each series came from
	passed []string

	names    Namesakes
	byFolder []*Series // those whose revisions are whole results folders
}

func newLoader(opts Options) *loader {
	return &loader{opts: opts, series: map[[2]string]*Series{}, seen: map[[3]string]string{}}
}

// Load reads results folders, folders of sample files, sample files and .data
// summaries. Results folders, and sample files, are joined in the order of the
// paths. The others keep their own series, as they may be of different machines.
func Load(paths []string, opts Options) (*Report, error) {
	l := newLoader(opts)
	for _, path := range paths {
		l.origin = ""
		info, err := os.Stat(path)
		switch ext := strings.ToLower(filepath.Ext(path)); {
		case err != nil:
			err = fault.Inputf("%s: %w; check the path", path, errors.Unwrap(err))
		case results.Is(path):
			err = l.resultsFolder(path, paths)
		case info.IsDir() && isReport(path): // an earlier trend, among results/*
		case info.IsDir():
			l.origin = filepath.Clean(path)
			err = l.sampleFolder(path)
		case ext == ".data":
			l.origin = filepath.Clean(path)
			err = l.summaryFile(path)
		default:
			err = l.sampleFile(path)
		}
		if err != nil {
			return nil, fault.As(fault.Input, err)
		}
	}
	if len(l.report.Series) == 0 && len(l.report.incomplete) > 0 {
		return nil, fmt.Errorf("%s: incomplete, with no sample; finish it with 'twice run --resume'", l.report.incomplete[0])
	}
	if len(l.report.Series) == 0 {
		return nil, fault.Inputf("%s: no revision has a sample; %s", paths[0], expected)
	}
	uses := map[string]int{}
	for key := range l.series {
		uses[key[1]]++
	}
	for key, s := range l.series {
		order(s.Points)
		if uses[key[1]] > 1 && key[0] != "" {
			s.Name += " in " + key[0]
		}
	}
	const listed = 5
	l.report.Notes = append(l.report.Notes, l.passed[:min(len(l.passed), listed)]...)
	if more := len(l.passed) - listed; more > 0 {
		l.report.Notes = append(l.report.Notes, fmt.Sprintf("Passed over %d more.", more))
	}
	return &l.report, nil
}

func isReport(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, File))
	return err == nil
}

const expected = "name results folders, a folder of files like 303643.CONFIG.pps, or a .data summary"

// order sorts the points by their places in the history, if all are known.
func order(points []Point) {
	if !slices.ContainsFunc(points, func(p Point) bool { return p.Position == nil }) {
		slices.SortStableFunc(points, func(a, b Point) int { return cmp.Compare(*a.Position, *b.Position) })
	}
}

// add appends a point to the series that like names.
func (l *loader) add(place string, like Series, p Point) error {
	s := l.series[[2]string{l.origin, like.Name}]
	if s == nil {
		s = &like
		l.series[[2]string{l.origin, like.Name}] = s
		l.report.Series = append(l.report.Series, s)
	}
	key := [3]string{l.origin, s.Name, p.Revision}
	switch first, again := l.seen[key]; {
	case again:
		return fmt.Errorf("%s: revision %s of %q is also in %s; keep one of them", place, p.Revision, s.Name, first)
	case s.Unit != like.Unit || s.Metric != like.Metric:
		return fmt.Errorf("%s: %q measures something else here than in its first revision; name only results of one experiment", place, s.Name)
	case len(s.Points) == MaxRevisions:
		return fmt.Errorf("%s: more than the limit of %d revisions; split the series", place, MaxRevisions)
	}
	l.seen[key] = place
	s.Points = append(s.Points, p)
	return nil
}

func (l *loader) like(name, unit string) Series {
	unit, better := cmp.Or(unit, l.opts.Unit), results.Higher
	if foreign.ParseUnit(unit).Base == results.Nanos {
		better = results.Lower
	}
	return Series{Name: name, Unit: unit, Better: cmp.Or(l.opts.Better, better)}
}

func digits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// splitName splits REV.CONFIG. A short number goes on as a version, as in 6.12.3.pf.
func splitName(stem string) (revision, config string) {
	parts := strings.Split(stem, ".")
	n := 1
	if tail := len(parts[0]) - len(strings.TrimRight(parts[0], "0123456789")); tail > 0 && tail < 3 && !isHash(parts[0]) {
		for n < len(parts) && parts[n] != "" && digits(parts[n][:1]) {
			n++
		}
	}
	return strings.Join(parts[:n], "."), strings.Join(parts[n:], ".")
}

func isHash(s string) bool {
	return len(s) >= 7 && !digits(s) && strings.Trim(s, "0123456789abcdef") == ""
}

// position reads a revision that counts commits, as 303643, r303643 and n311215 do.
func position(revision string) *int64 {
	number := strings.TrimLeft(revision, "rn")
	if n, err := strconv.ParseInt(number, 10, 64); err == nil && digits(number) && len(number) < 7 {
		return &n
	}
	return nil
}

func baseName(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	return filepath.Base(path)
}

var notSamples = []string{".data", ".plt", ".png", ".svg", ".md", ".html", ".sh", ".info", ".sender", ".receiver", ".graph", ".stack"}

func (l *loader) sampleFolder(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("%w; check the path", err)
	}
	var files []string
	revisions := map[string]string{}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		stem, _ := foreign.Stem(path)
		revision, _ := splitName(stem)
		info, err := os.Stat(path)
		switch {
		case err == nil && !info.Mode().IsRegular(), e.Name()[0] == '.', slices.Contains(notSamples, strings.ToLower(filepath.Ext(path))):
		case isHash(revision):
			return fmt.Errorf("%s: commit hashes have no order; name the files oldest first, or put a number before each hash", path)
		case strings.ContainsAny(revision, "0123456789"):
			files, revisions[path] = append(files, path), revision
		default:
			l.passed = append(l.passed, fmt.Sprintf("Passed over %s, whose name starts with no revision.", path))
		}
	}
	if len(files) == 0 {
		return fmt.Errorf("%s: no sample files; %s", dir, expected)
	}
	slices.SortStableFunc(files, func(a, b string) int { return compareRevisions(revisions[a], revisions[b]) })
	for _, path := range files {
		if err := l.sampleFile(path); err != nil {
			return err
		}
	}
	return nil
}

// compareRevisions puts a release candidate before its release.
func compareRevisions(a, b string) int {
	release := func(s string) (string, int) {
		if before, _, ok := strings.Cut(s, "-rc"); ok {
			return before, 0
		}
		return s, 1
	}
	x, i := release(a)
	y, j := release(b)
	return cmp.Or(wording.CompareNatural(x, y), cmp.Compare(i, j), wording.CompareNatural(a, b))
}

func (l *loader) sampleFile(path string) error {
	text, err := textfile.Read(path, foreign.MaxFile)
	if err != nil {
		return err
	}
	s, err := foreign.ParseSamples(text, l.opts.Samples)
	switch {
	case errors.Is(err, foreign.ErrNoNumbers):
		return fmt.Errorf("%s: %w; give one sample a line, or run 'twice import' on logs first", path, err)
	case err != nil:
		return foreign.InFile(path, err)
	case s.Wide > 0 && l.opts.Samples.Column == 0:
		return fmt.Errorf("%s:%d: several columns of numbers; choose one with -C, or give a summary the ending .data", path, s.Wide)
	case len(s.Values) == 0:
		l.passed = append(l.passed, fmt.Sprintf("Passed over %s, which has no samples.", path))
		return nil
	}
	stem, pps := foreign.Stem(path)
	if note := s.ShortNote(path); note != "" {
		l.passed = append(l.passed, note+".")
	}
	unit, _ := s.UnitOf(l.opts.Unit, pps)
	for i := range s.Values {
		s.Values[i] *= unit.Factor
	}
	revision, config := splitName(stem)
	p := NewPoint(revision, s.Values)
	p.Position = position(revision)
	return l.add(path, l.like(cmp.Or(config, baseName(filepath.Dir(path))), unit.Base), p)
}

func (l *loader) summaryFile(path string) error {
	text, err := textfile.Read(path, foreign.MaxFile)
	if err != nil {
		return err
	}
	rows, err := foreign.ParseSummary(text, l.opts.Samples.Decimal)
	if err != nil {
		return foreign.InFile(path, err)
	}
	file := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	if file == "gnuplot" {
		file = baseName(filepath.Dir(path))
	}
	for _, row := range rows {
		revision, config := splitName(row.Key)
		p := Point{Revision: revision, Median: row.Median, Min: row.Min, Max: row.Max, Position: position(revision)}
		if err := l.add(fmt.Sprintf("%s:%d", path, row.Line), l.like(cmp.Or(config, row.Block, file), ""), p); err != nil {
			return err
		}
	}
	return nil
}
