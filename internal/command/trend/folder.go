package trend

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/stats"
	"twice/internal/results"
	"twice/internal/summary"
)

// The settings of a case that place it in a history.
const (
	RevisionKey = "revision"
	// PositionKey is the commit's index among all commits, measured or not.
	PositionKey = "position"
	imageKey    = "dut.image"
)

// resultsFolder adds a folder's cases: along its axis of revisions or images,
// or else as one revision, named for the folder.
func (l *loader) resultsFolder(dir string, all []string) error {
	s, err := summary.Load(dir)
	if err != nil {
		return err
	}
	return l.addRun(s, all)
}

func (l *loader) addRun(s *summary.Summary, all []string) error {
	dir, key := s.Dir, revisionAxis(s)
	if key == "" && len(all) == 1 {
		return fmt.Errorf("%s: has no axis %s or %s, so it is one revision; name several results folders, oldest first", dir, imageKey, RevisionKey)
	}
	if !s.Complete {
		l.report.Notes = append(l.report.Notes, dir+" is incomplete.")
		l.report.incomplete = append(l.report.incomplete, dir)
	}
	run := folder{Summary: s, key: key}
	if key == "" {
		run.revision = folderName(dir, all)
		l.names.Align(s)
		for _, earlier := range l.byFolder {
			earlier.ended = true // until addMeasured finds it here
		}
	}
	for _, c := range s.Skipped {
		l.passed = append(l.passed, fmt.Sprintf("Passed over %s in %s: %s.", c.Name, dir, strings.TrimSuffix(c.Reason, ".")))
	}
	var series lists.Groups[string, *summary.Case]
	for _, c := range s.Cases {
		if c.Median == nil {
			l.passed = append(l.passed, fmt.Sprintf("Passed over %s in %s, which has no samples.", c.Name, dir))
			continue
		}
		c.Traces = nil // which no trend draws, and many folders' would fill the memory
		series.Add(run.seriesName(c), c)
	}
	points := map[string]Point{} // by case
	for _, name := range series.Keys {
		factors := map[int]float64{}
		if s.Paired {
			factors = roundFactors(series.Of[name])
		}
		for _, c := range series.Of[name] {
			points[c.Name] = run.point(c, factors)
		}
	}
	return l.addCases(run, points)
}

// folder is a results folder, with what places its cases in the history.
type folder struct {
	*summary.Summary
	key      string // the axis of revisions, or ""
	revision string // of all cases, without that axis
}

func revisionAxis(s *summary.Summary) string {
	for _, key := range []string{RevisionKey, imageKey} {
		if slices.ContainsFunc(s.Cases, func(c *summary.Case) bool { return c.Settings[key] != nil }) {
			return key
		}
	}
	return ""
}

// addCases adds each case's point, and its share of a baseline of the same revision.
func (l *loader) addCases(run folder, points map[string]Point) error {
	own := map[string]*Series{} // by case
	for _, c := range run.Cases {
		p, measured := points[c.Name]
		if !measured {
			continue
		}
		like := Series{Name: run.seriesName(c), Metric: c.Metric.Metric, Unit: c.Unit, Better: c.Better}
		s, err := l.addMeasured(run, like, p)
		if err != nil {
			return err
		}
		own[c.Name], s.drifts = s, false
	}
	for _, c := range run.Cases {
		if own[c.Name] == nil || c.Versus == nil || !run.Paired {
			continue
		}
		base := own[c.Versus.Name]
		if base == nil || points[c.Versus.Name].Revision != points[c.Name].Revision {
			continue
		}
		p, ok := sharePoint(points[c.Name], points[c.Versus.Name].measured)
		if !ok {
			continue
		}
		s := own[c.Name]
		like := Series{Name: s.Name + " against " + base.Name, Metric: s.Metric, Unit: results.Percent, Better: s.Better, Baseline: base.Name}
		if _, err := l.addMeasured(run, like, p); err != nil {
			return err
		}
		if run.key == "" { // else the revisions shared their rounds
			s.drifts, base.drifts = true, true
		}
	}
	return nil
}

func (l *loader) addMeasured(run folder, like Series, p Point) (*Series, error) {
	if err := l.add(run.Dir, like, p); err != nil {
		return nil, err
	}
	s := l.series[[2]string{l.origin, like.Name}]
	if run.key == "" && len(s.Points) == 1 {
		l.byFolder = append(l.byFolder, s)
	}
	s.ended = false
	return s, nil
}

// folderName is a folder's own name, or its path if another has that name too.
func folderName(dir string, all []string) string {
	name := baseName(dir)
	if slices.ContainsFunc(all, func(other string) bool { return other != dir && filepath.Base(other) == name }) {
		return filepath.Clean(dir)
	}
	return name
}

// seriesName names a case by its settings other than the revision.
func (run folder) seriesName(c *summary.Case) string {
	// An import's one case is named for a file, which differs from folder to folder.
	if run.key == "" && len(run.Cases) == 1 && run.Kind == "import" {
		return c.Metric.Metric
	}
	if run.key == "" {
		return cmp.Or(c.Name, c.Metric.Metric)
	}
	var words []string
	for _, k := range slices.Sorted(maps.Keys(c.Settings)) {
		switch text := settingText(c.Settings[k]); k {
		case run.key, PositionKey, imageKey:
		case "case", "config":
			words = append(words, text)
		default:
			words = append(words, k[strings.IndexByte(k, '.')+1:]+"="+text)
		}
	}
	return cmp.Or(strings.Join(words, " "), c.Metric.Metric)
}

// settingText writes a setting; JSON has made floats of whole numbers.
func settingText(v any) string {
	if f, ok := v.(float64); ok && f == float64(int64(f)) {
		return fmt.Sprint(int64(f))
	}
	return fmt.Sprint(v)
}

func (run folder) point(c *summary.Case, factors map[int]float64) Point {
	var samples []float64
	for i, x := range c.Samples {
		if !c.Disturbed(i) || c.Swamped() {
			samples = append(samples, x/cmp.Or(factors[c.Rounds[i]], 1))
		}
	}
	p := NewPoint(cmp.Or(run.revision, settingText(c.Settings[run.key])), samples)
	p.Limit, p.Doubts, p.measured = c.Limit, c.Doubts, c
	if at, ok := c.Settings[PositionKey].(float64); ok {
		p.Position = new(int64(at))
	} else if run.key == RevisionKey {
		p.Position = position(p.Revision)
	}
	return p
}

// roundFactors returns how far each round moved all the revisions together, as
// a machine's speed does. Taking that out leaves what the shuffled rounds can resolve.
func roundFactors(cases []*summary.Case) map[int]float64 {
	ratios := map[int][]float64{}
	for _, c := range cases {
		if slices.Min(c.Samples) <= 0 {
			continue
		}
		mean := stats.Mean(c.Samples)
		for i, x := range c.Samples {
			ratios[c.Rounds[i]] = append(ratios[c.Rounds[i]], x/mean)
		}
	}
	factors := map[int]float64{}
	for round, xs := range ratios {
		if len(xs) >= fewest {
			factors[round] = stats.Median(xs)
		}
	}
	return factors
}
