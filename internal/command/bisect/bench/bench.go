// Package bench builds and measures the revisions that a bisection asks for.
package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"twice/internal/base/fault"
	"twice/internal/base/textfile"
	"twice/internal/command/bisect"
	"twice/internal/command/bisect/revision"
	"twice/internal/command/trend"
	"twice/internal/experiment"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/trial/runner"
)

// What --resume reads in a bisection's folder, beside the trials.
const (
	historyFile = "bisect-history.json"
	roundsFile  = "bisect-rounds.json"
	maxState    = 256 << 20
)

// state is fixed when a search begins, as branches move and folders are relative.
type state struct {
	Repo      string            `json:"repo,omitempty"`
	Cache     string            `json:"cache,omitempty"`
	Follow    map[string]string `json:"follow,omitempty"` // by key, the paths that are taken from each revision
	Revisions []bisect.Revision `json:"revisions"`
}

// Options are the flags of 'twice bisect' that choose and build the revisions.
type Options struct {
	Repo, Good, Bad     string
	Build, Image, Cache string
	BuildTimeout        time.Duration
	Skip, Keep          []string
	Case                string
	Resumed             string // the folder of a search to go on with
	NoProfile           bool
}

// Bench measures revisions through a runner. It is a bisect.Bench.
type Bench struct {
	runner   *runner.Runner
	options  Options
	progress io.Writer

	state   state
	past    []bisect.Round
	builder *revision.Builder           // nil for a list of images
	bases   map[string]*experiment.Case // by image; under "" the case of every commit
	cases   map[int]*experiment.Case
	avoid   map[string]bool // ids from --skip
	round   int             // the last that was begun
	probed  int             // rounds with a profile
}

// Open finds the history, builds its ends, and has the runner follow
// them. Start follows, once the runner has its folder.
func Open(ctx context.Context, r *runner.Runner, o Options, progress io.Writer) (*Bench, error) {
	b := &Bench{runner: r, options: o, progress: progress, cases: map[int]*experiment.Case{}}
	if b.options.Resumed != "" {
		err := cmp.Or(
			readState(b.options.Resumed, historyFile, &b.state),
			readState(b.options.Resumed, roundsFile, &b.past),
		)
		if err != nil {
			return nil, err
		}
		if len(b.state.Revisions) < 2 {
			return nil, fault.Inputf("%s: damaged, as it has no revisions; start again", filepath.Join(b.options.Resumed, historyFile))
		}
	}
	prepare := b.openRepo
	if b.options.Repo == "" {
		prepare = b.openImages
	}
	if err := prepare(ctx); err != nil {
		return nil, err
	}
	var ends []*experiment.Case
	for _, i := range []int{0, len(b.state.Revisions) - 1} {
		c, err := b.caseOf(ctx, i)
		if err != nil {
			return nil, fmt.Errorf("the end %s can't be measured, so mend that or choose another: %w", b.state.Revisions[i].Name, err)
		}
		ends = append(ends, c)
	}
	if b.builder == nil {
		ends = nil // all the images, so that --resume notices a changed one
		for i := range b.state.Revisions {
			if c, err := b.caseOf(ctx, i); err == nil {
				ends = append(ends, c)
			}
		}
	}
	b.runner.Follow(trend.RevisionKey, ends)
	return b, nil
}

// Job returns the search, with the rounds that it has behind it.
func (b *Bench) Job() bisect.Job {
	return bisect.Job{
		Revisions: b.state.Revisions, Rounds: b.runner.Measure.Rounds, Margin: b.runner.Measure.Margin, Past: b.past,
		Progress: func(line string) { fmt.Fprintln(b.progress, line) },
	}
}

// Start fixes the history in a new folder, or finds where an old one left off.
func (b *Bench) Start() error {
	if b.options.Resumed == "" {
		return cmp.Or(b.runner.Folder.WriteJSON(historyFile, b.state), b.runner.Folder.WriteJSON(roundsFile, b.past))
	}
	probed := map[int]bool{}
	return b.runner.Folder.Each(func(t *results.Trial) error {
		b.round = max(b.round, t.Round)
		if t.Probes != nil {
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

// Keep stores a round that counts.
func (b *Bench) Keep(r bisect.Round) error {
	b.past = append(b.past, r)
	return b.runner.Folder.WriteJSON(roundsFile, b.past)
}

// Round builds the revisions that are new, and measures all once.
func (b *Bench) Round(ctx context.Context, revisions []int) ([]bisect.Sample, error) {
	var cases []*experiment.Case
	for _, i := range revisions {
		c, err := b.caseOf(ctx, i)
		if err != nil {
			return nil, err
		}
		cases = append(cases, c)
	}
	b.round++
	trials, err := b.runner.Round(ctx, b.round, cases)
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
			samples[i].Sample = summary.SampleOf(t)
		}
	}
	return samples, nil
}
