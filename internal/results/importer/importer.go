// Package importer turns other tools' output into a manifest and trials. One
// run of a tool is one trial; the seconds within it are never samples.
package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/lists"
	"twice/internal/results"
	"twice/internal/results/foreign"
)

// Trim is the rule for which seconds of a pkt-gen log count.
type Trim string

// The rules. Auto is Netbenches for that project's logs in a folder, else Steady.
const (
	Auto       Trim = "auto"
	Steady     Trim = "steady"
	Netbenches Trim = "netbenches"
)

// Options are the choices of an import. The zero value is usable.
type Options struct {
	Trim     Trim
	Samples  foreign.SampleFormat
	Unit     string         // of sample files that name none
	Better   results.Better // of sample files; by default lower for times, else higher
	Limit    results.Limit  // of packet rates whose files give no evidence
	Baseline string         // a case, or a value of the compared axis
	// Stdin returns the content of the path "-".
	Stdin func() ([]byte, error)
}

// run is a trial that has not yet got its case.
type run struct {
	results.Trial
	src     *source
	variant string // tells unlike tests in one case apart
}

// Import reads files, folders and NAME=PATTERN groups. The caller completes the
// manifest with the version, the time and the margin.
func Import(ctx context.Context, paths []string, opts Options) (results.Manifest, []*results.Trial, error) {
	m := results.Manifest{Kind: "import", Unpaired: true, Complete: true, Inputs: map[string]string{}}
	sources, err := find(paths)
	if err == nil {
		err = readAll(ctx, sources, opts)
	}
	if err != nil {
		return m, nil, err
	}
	im := &importer{opts: opts}
	var cases lists.Groups[string, *source]
	for _, s := range sources {
		cases.Add(s.name, s)
	}
	for _, name := range cases.Keys {
		im.addCase(cases.Of[name])
	}
	if err := im.failure(sources, paths); err != nil {
		return m, nil, err
	}
	for _, s := range sources {
		if s.ignored == nil {
			m.Inputs[s.path] = s.sum
		}
	}
	m.Title = title(paths)
	trials, err := arrange(&m, im.runs, opts.Baseline)
	m.Notes = im.finishNotes(sources)
	return m, trials, err
}

type importer struct {
	opts  Options
	runs  []*run
	notes []string
}

func (im *importer) note(text string) { im.notes = lists.AppendNew(im.notes, text) }

func (im *importer) addCase(sources []*source) {
	slices.SortStableFunc(sources, func(a, b *source) int { return cmp.Compare(a.number, b.number) })
	runs := im.pktGenRuns(sources)
	logged := runs
	system := ""
	for _, s := range sources {
		system = cmp.Or(s.system, system)
		// A sample file beside its logs holds the same runs again.
		if s.pps && len(logged) > 0 && logged[0].src.dir == s.dir {
			checkPublished(logged, s)
			continue
		}
		runs = append(runs, s.runs...)
		for _, note := range s.notes {
			im.note(note)
		}
	}
	copies := map[string]*source{}
	for _, r := range runs {
		if r.Facts == nil {
			r.Facts = map[string]string{}
		}
		if system != "" {
			r.Facts["system"] = system
		}
		if first := copies[r.src.sum]; first == nil {
			copies[r.src.sum] = r.src
		} else if first != r.src {
			r.Doubts.Raise(results.DuplicateRun, "%s is a copy of %s", r.src.path, first.path)
		}
		if r.Limit == results.LimitUnknown && r.Metrics[0].Name == results.Forwarded.Name {
			if im.opts.Limit != "" {
				r.Limit = im.opts.Limit
				im.note(fmt.Sprintf("Where the files do not show the limit, it is %q on the word of --limit.", r.Limit))
			} else {
				im.note("Some files do not show what limited the rate, so it reads \"at least\" and may get no verdict. " +
					"Import the senders' logs too, or say --limit dut if the device was offered more than it forwarded.")
			}
		}
	}
	im.runs = append(im.runs, runs...)
}

func (r *run) metric(name, unit string, value float64, better results.Better) {
	r.Metrics = append(r.Metrics, results.Metric{Name: name, Unit: unit, Value: value, Better: better})
}

func (r *run) add(m results.Metric, value float64) { r.Metrics = append(r.Metrics, m.Of(value)) }

func failed(s *source, format string, args ...any) *run {
	return &run{src: s, Trial: results.Trial{Error: s.path + ": " + fmt.Sprintf(format, args...), Blame: string(fault.Input)}}
}

// failure returns an error if no run gave a sample.
func (im *importer) failure(sources []*source, paths []string) error {
	var causes []error
	for _, r := range im.runs {
		if r.Error == "" {
			return nil
		}
		causes = append(causes, errors.New(r.Error))
	}
	if len(causes) == 0 {
		causes = append(causes, fmt.Errorf("%s: nothing to import; %s", paths[0], expected))
		for _, s := range sources {
			causes = append(causes, s.ignored)
		}
	}
	return fault.As(fault.Input, errors.Join(causes[:min(len(causes), maxListed)]...))
}

const maxListed = 5

func (im *importer) finishNotes(sources []*source) []string {
	notes, ignored := im.notes, 0
	for _, s := range sources {
		if s.ignored != nil {
			ignored++
			if ignored <= maxListed {
				notes = append(notes, "Passed over "+s.ignored.Error()+".")
			}
		}
	}
	if ignored > maxListed {
		notes = append(notes, fmt.Sprintf("Passed over %d more files.", ignored-maxListed))
	}
	return notes
}

func title(paths []string) string {
	var names []string
	for _, path := range paths[:min(len(paths), 3)] {
		if name, _, ok := named(path); ok {
			path = name
		} else if path == "-" {
			path = "stdin"
		} else if abs, err := filepath.Abs(path); err == nil {
			path = filepath.Base(abs)
		}
		names = append(names, path)
	}
	if more := len(paths) - len(names); more > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), more)
	}
	return strings.Join(names, ", ")
}
