package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/command/bisect"
	"twice/internal/command/bisect/revision"
	"twice/internal/command/trend"
	"twice/internal/experiment"
	"twice/internal/results"
)

// What --resume reads in a bisection's folder, beside the trials.
const (
	historyFile = "bisect-history.json"
	roundsFile  = "bisect-rounds.json"
	maxState    = 256 << 20
)

// bisectState is fixed when a search begins, as branches move and folders are relative.
type bisectState struct {
	Repo      string            `json:"repo,omitempty"`
	Cache     string            `json:"cache,omitempty"`
	Follow    map[string]string `json:"follow,omitempty"` // by key, the paths that are taken from each revision
	Revisions []bisect.Revision `json:"revisions"`
}

// bisection is a session that measures revisions. It is a bisect.Bench.
type bisection struct {
	*session
	bisectFlags
	state   bisectState
	past    []bisect.Round
	builder *revision.Builder           // nil for a list of images
	bases   map[string]*experiment.Case // by image; under "" the case of every commit
	cases   map[int]*experiment.Case
	avoid   map[string]bool // ids from --skip
	round   int             // the last that was begun
	probed  int             // rounds with a profile
}

// open finds the history, builds its ends, and starts or reopens the folder.
func (b *bisection) open(ctx context.Context) error {
	b.cases = map[int]*experiment.Case{}
	if b.resumed != "" {
		if err := cmp.Or(readState(b.resumed, historyFile, &b.state), readState(b.resumed, roundsFile, &b.past)); err != nil {
			return err
		}
		if len(b.state.Revisions) < 2 {
			return fault.Inputf("%s: damaged, as it has no revisions; start again", filepath.Join(b.resumed, historyFile))
		}
	}
	prepare := b.openRepo
	if b.repo == "" {
		prepare = b.openImages
	}
	if err := prepare(ctx); err != nil {
		return err
	}
	var ends []*experiment.Case
	for _, i := range []int{0, len(b.state.Revisions) - 1} {
		c, err := b.caseOf(ctx, i)
		if err != nil {
			return fmt.Errorf("the end %s can't be measured, so mend that or choose another: %w", b.state.Revisions[i].Name, err)
		}
		ends = append(ends, c)
	}
	e := b.Experiment
	if e.Axes, e.Compare = nil, trend.RevisionKey; b.builder != nil {
		e.Cases = ends
	} else {
		e.Cases = nil // all the images, so that --resume notices a changed one
		for i := range b.state.Revisions {
			if c, err := b.caseOf(ctx, i); err == nil {
				e.Cases = append(e.Cases, c)
			}
		}
	}
	if b.resumed != "" {
		return b.reopen()
	}
	if err := b.begin(ctx); err != nil {
		return err
	}
	b.Folder.Manifest.Cases = nil // each joins as it is measured
	return cmp.Or(b.writeState(historyFile, b.state), b.writeState(roundsFile, b.past))
}

func (b *bisection) reopen() error {
	if err := b.resume(b.resumed); err != nil {
		return err
	}
	probed := map[int]bool{}
	return b.Folder.Each(func(t *results.Trial) error {
		if b.round = max(b.round, t.Round); t.Probes != nil {
			probed[t.Round] = true
			b.probed = len(probed)
		}
		return nil
	})
}

func readState(dir, name string, into any) error {
	path := filepath.Join(dir, name)
	data, err := textfile.Read(path, maxState)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fault.Inputf("%s: damaged (%w); restore it from a copy, or start again", path, err)
	}
	return nil
}

func (b *bisection) writeState(name string, v any) error {
	var data bytes.Buffer
	if err := printJSON(&data, v); err != nil {
		return err
	}
	return b.Folder.WriteFile(name, data.Bytes())
}

// Keep stores a round that counts.
func (b *bisection) Keep(r bisect.Round) error {
	b.past = append(b.past, r)
	return b.writeState(roundsFile, b.past)
}

// Round builds the revisions that are new, and measures all once.
func (b *bisection) Round(ctx context.Context, revisions []int) ([]bisect.Sample, error) {
	var cases []*experiment.Case
	for _, i := range revisions {
		c, err := b.caseOf(ctx, i)
		if err != nil {
			return nil, err
		}
		cases = append(cases, c)
	}
	b.round++
	trials, err := b.Runner.Round(ctx, b.round, cases)
	if err != nil {
		return nil, err
	}
	samples := make([]bisect.Sample, len(trials))
	for i, t := range trials {
		switch {
		case t.Error != "" && t.Blame == string(fault.Device):
			samples[i].Failure = t.Error
		case t.Error != "" || len(t.Metrics) == 0:
			return nil, fmt.Errorf("case %q, round %d: %s", t.Case, t.Round, cmp.Or(t.Error, "it gave no number"))
		default:
			samples[i] = bisect.Sample{Metric: t.Metrics[0], Limit: t.Limit, Doubts: t.Doubts}
		}
	}
	return samples, nil
}

// arrange puts the manifest's cases in the history's order, and compares the
// culprit, if there is one, with its parent.
func (b *bisection) arrange(result *bisect.Result) {
	m, places := &b.Folder.Manifest, map[string]int{}
	for i, r := range b.state.Revisions {
		places[r.Name] = i
	}
	slices.SortFunc(m.Cases, func(x, y results.Case) int { return cmp.Compare(places[x.Name], places[y.Name]) })
	axis := results.Axis{Key: trend.RevisionKey}
	for i, c := range m.Cases {
		axis.Values = append(axis.Values, c.Name)
		if result != nil && result.Versus != nil && places[c.Name] == result.After {
			m.Cases[i].Baseline = result.Versus.Name
		}
	}
	m.Axes = []results.Axis{axis}
}

// finish marks the folder complete, with a note for its reports.
func (b *bisection) finish(note string) error {
	if err := b.Finish(); err != nil {
		return err
	}
	if m := &b.Folder.Manifest; note != "" && !slices.Contains(m.Notes, note) {
		m.Notes = append(m.Notes, note)
	}
	return b.Folder.SaveManifest()
}

func commaList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

func present(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
