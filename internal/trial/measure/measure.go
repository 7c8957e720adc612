// Package measure has the kinds of measurement, one to a file. Each is described
// in experiment.Kinds.
package measure

import (
	"context"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/load"
)

// Kind is what is measured once a trial's path is up.
type Kind interface {
	// Plan says, before any host is touched, what a case will need.
	Plan(*path.Path, experiment.Measure, lab.Info) (Needs, error)
	// Measure starts at the given time, or at once if that is 0.
	Measure(context.Context, *Subject, clock.Time) (*Result, error)
}

// Sliced is a Kind whose cases can take turns.
type Sliced interface {
	MeasureInTurns(context.Context, []*Subject, clock.Time) ([]*Result, error)
}

// kinds makes each kind anew for a run. A kind's file adds it.
var kinds = map[string]func() Kind{}

// For returns what a kind does.
func For(k experiment.Kind) Kind { return kinds[k.Name]() }

// Needs is what a kind needs for one trial.
type Needs struct {
	Traffic time.Duration // an estimate
	Longest time.Duration // a bound on it, which the hosts' leases outlast
	Tools   map[string][]device.Tool
}

// Subject is a case that is set up in one round.
type Subject struct {
	load.Site
	Measure experiment.Measure // with the lab's defaults
	Round   int
	// For kinds that send frames.
	Traffic *load.Traffic
	Warm    load.Warm
}

// Result is what a kind found. Most of it goes into a results.Trial as it is.
type Result struct {
	Seconds  float64 // of traffic, for kinds that send no frames
	Metrics  []results.Metric
	Limit    results.Limit
	Doubts   results.Doubts
	Ledger   *results.Ledger
	ByStream []results.Stream
	Slices   []results.Slice
	Curves   []results.Curve
	Cores    []results.Core
	Counters map[string]map[string]uint64
	Facts    map[string]string
	Notes    []string
	Files    map[string]string // raw ones, by name
	// Loads are those that the ledger sums.
	Loads []*load.Load
}

func newResult() *Result { return &Result{Facts: map[string]string{}, Files: map[string]string{}} }

func (r *Result) add(metrics ...results.Metric) { r.Metrics = append(r.Metrics, metrics...) }

func (r *Result) metric(name, unit string, value float64, better results.Better) {
	r.add(results.Metric{Name: name, Unit: unit, Value: value, Better: better})
}
