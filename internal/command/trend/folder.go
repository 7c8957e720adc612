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
	key := ""
	for _, k := range []string{imageKey, RevisionKey} {
		if slices.ContainsFunc(s.Cases, func(c *summary.Case) bool { return c.Settings[k] != nil }) {
			key = k
		}
	}
	if key == "" && len(all) == 1 {
		return fmt.Errorf("%s: has no axis %s or %s, so it is one revision; name several results folders, oldest first", dir, imageKey, RevisionKey)
	}
	if !s.Complete {
		l.report.Notes = append(l.report.Notes, dir+" is incomplete.")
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
		name := seriesName(c, key)
		if key == "" && len(s.Cases) == 1 && s.Kind == "import" {
			name = "" // its one case is named for a file, which differs from folder to folder
		}
		series.Add(name, c)
	}
	for _, name := range series.Keys {
		cases := series.Of[name]
		factors := map[int]float64{}
		if s.Paired {
			factors = roundFactors(cases)
		}
		for _, c := range cases {
			like := Series{Name: cmp.Or(name, c.Metric.Metric), Metric: c.Metric.Metric, Unit: c.Unit, Better: c.Better}
			p := casePoint(c, key, factors)
			if key == "" {
				p.Revision = folderName(dir, all)
			}
			if err := l.add(dir, like, p); err != nil {
				return err
			}
		}
	}
	return nil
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
func seriesName(c *summary.Case, key string) string {
	if key == "" {
		return c.Name
	}
	var words []string
	for _, k := range slices.Sorted(maps.Keys(c.Settings)) {
		switch text := settingText(c.Settings[k]); k {
		case key, PositionKey, imageKey:
		case "case", "config":
			words = append(words, text)
		default:
			words = append(words, k[strings.IndexByte(k, '.')+1:]+"="+text)
		}
	}
	return strings.Join(words, " ")
}

// settingText writes a setting; JSON has made floats of whole numbers.
func settingText(v any) string {
	if f, ok := v.(float64); ok && f == float64(int64(f)) {
		return fmt.Sprint(int64(f))
	}
	return fmt.Sprint(v)
}

func casePoint(c *summary.Case, key string, factors map[int]float64) Point {
	var samples []float64
	for i, x := range c.Samples {
		if !c.Disturbed(i) || c.Swamped() {
			samples = append(samples, x/cmp.Or(factors[c.Rounds[i]], 1))
		}
	}
	p := NewPoint(settingText(c.Settings[key]), samples)
	p.Limit, p.Doubts, p.measured = c.Limit, c.Doubts, c
	if at, ok := c.Settings[PositionKey].(float64); ok {
		p.Position = new(int64(at))
	} else if key == RevisionKey {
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
