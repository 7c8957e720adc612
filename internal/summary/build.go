package summary

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"twice/internal/base/fault"
	"twice/internal/results"
)

// Load summarizes a results folder, holding one trial in memory at a time.
func Load(dir string) (*Summary, error) {
	folder, err := results.Open(dir)
	if err != nil {
		return nil, err
	}
	b := newBuilder(folder.Manifest, dir)
	if b.manifest, err = folder.Audit(b.add); err != nil {
		return nil, err
	}
	found, err := folder.Firewall()
	if err != nil {
		return nil, err
	}
	s := b.finish()
	s.adopt(found)
	return s, nil
}

// Of summarizes the trials of the manifest's cases, and passes over the others.
// It reads no files, so it leaves profiles out.
func Of(m results.Manifest, trials []*results.Trial) *Summary {
	b := newBuilder(m, "")
	for _, t := range trials {
		if g := b.byName[t.Case]; g != nil {
			b.take(g, t)
		}
	}
	return b.finish()
}

// Sample is what one case gave in one round.
type Sample struct {
	results.Metric
	Limit    results.Limit     `json:"limit,omitempty"`
	Doubts   results.Doubts    `json:"doubts,omitempty"`
	Delivery *results.Delivery `json:"delivery,omitempty"`
}

// SampleOf returns that of a trial which did not fail.
func SampleOf(t *results.Trial) Sample {
	s := Sample{t.Metrics[0], t.Limit, slices.Clip(t.Doubts), t.Delivery}
	// This is judged here, so that it also holds for older folders.
	if l := t.Ledger; l != nil && -l.Unexplained > l.Slack() {
		s.Doubts.Raise(results.NegativeLedger, "the ledger has %d frames more than the %d offered", -l.Unexplained, l.Offered)
	}
	return s
}

// Gather summarizes a case's samples, which are given by round, for a search
// that compares cases of its own choice.
func Gather(name string, samples map[int]Sample) *Case {
	g := newGatherer(results.Case{Name: name})
	for _, round := range slices.Sorted(maps.Keys(samples)) {
		g.addSample(round, 0, samples[round])
	}
	return g.finish()
}

type builder struct {
	manifest results.Manifest
	dir      string
	cases    []*gatherer
	byName   map[string]*gatherer
	failures []Failure
}

func newBuilder(m results.Manifest, dir string) *builder {
	b := &builder{manifest: m, dir: dir, byName: map[string]*gatherer{}}
	for _, c := range m.Cases {
		if c.Skipped == "" && b.byName[c.Name] == nil {
			g := newGatherer(c)
			b.cases = append(b.cases, g)
			b.byName[c.Name] = g
		}
	}
	return b
}

func (b *builder) add(t *results.Trial) error {
	g := b.byName[t.Case]
	if g == nil {
		return fault.Inputf("the manifest has no case %q; remove that line, or restore the manifest", t.Case)
	}
	if t.Error == "" && g.done[t.Round] {
		return fault.Inputf("case %q has round %d twice, which would count as two samples; remove one of the lines", t.Case, t.Round)
	}
	for _, m := range t.Metrics {
		if math.Abs(m.Value) > 1e100 {
			return fault.Inputf("the value of %q is impossible; restore or remove that line", m.Name)
		}
	}
	if b.take(g, t) {
		return g.profiler.add(b.dir, t)
	}
	return nil
}

// take reports whether t was a sample.
func (b *builder) take(g *gatherer, t *results.Trial) bool {
	if t.Error != "" || len(t.Metrics) == 0 {
		b.failures = append(b.failures, Failure{t.Case, t.Round, t.Error})
		return false
	}
	g.add(t)
	return true
}

func (b *builder) finish() *Summary {
	m := b.manifest
	s := &Summary{
		Format: results.Format, Title: m.Title, Complete: m.Complete, Cases: []*Case{},
		Dir: b.dir, Kind: m.Kind, Margin: 100 * m.Margin, Paired: !m.Unpaired,
		Axes: m.Axes, Compare: m.Compare, Version: m.Version, Started: m.Started, Seed: m.Seed,
		Command: m.Command, Lab: m.Lab, Speed: m.Speed, Hosts: m.Hosts, Notes: m.Notes,
	}
	for _, c := range m.Cases {
		if c.Skipped != "" {
			s.Skipped = append(s.Skipped, Skipped{c.Name, c.Skipped})
		}
	}
	for _, f := range b.failures {
		if !b.byName[f.Case].done[f.Round] { // else a resumed run made up for it
			s.Failures = append(s.Failures, f)
		}
	}
	comparisons := 0
	for _, g := range b.cases {
		s.Cases = append(s.Cases, g.finish())
		if g.baseline != "" && b.byName[g.baseline] != nil {
			comparisons++
		}
	}
	for _, g := range b.cases {
		g.vouch(s.Cases)
	}
	rule := rule{margin: m.Margin, comparisons: comparisons, paired: !m.Unpaired}
	if m.Precision > 0 {
		rule.pilot = results.PilotRounds
	}
	for _, g := range b.cases {
		if base := b.byName[g.baseline]; base != nil && g.baseline != "" {
			rule.compareCases(base.Case, g.Case)
		}
		label(g.Case, m.Speed)
		g.Device = g.Device.Or(sharedDevice(m, g.Case))
	}
	speedups(s.Cases)
	return s
}

// speedups sets each case's rate over that of its twin on one core.
func speedups(cases []*Case) {
	const key = "dut.cores"
	others := func(c *Case) string {
		settings := map[string]any{}
		for k, v := range c.Settings {
			if k != key {
				settings[k] = v
			}
		}
		return fmt.Sprint(settings)
	}
	measured := func(c *Case) bool {
		return c.Settings[key] != nil && c.Limit == results.LimitDUT && c.Median != nil && *c.Median > 0
	}
	onOneCore := map[string]float64{}
	for _, c := range cases {
		if measured(c) && fmt.Sprint(c.Settings[key]) == "1" {
			onOneCore[others(c)] = *c.Median
		}
	}
	for _, c := range cases {
		if measured(c) && onOneCore[others(c)] > 0 {
			c.Speedup = new(*c.Median / onOneCore[others(c)])
		}
	}
}

// sharedDevice is what a case ran on by the manifest, which describes each host only once.
func sharedDevice(m results.Manifest, c *Case) results.Device {
	switch {
	case c.Settings["dut.image"] != nil || len(c.Samples) == 0:
		return results.Device{}
	case c.Facts[results.FactMode] == "wire":
		return results.DeviceOf(m.Hosts["source"])
	}
	return results.DeviceOf(m.Hosts["dut"])
}
