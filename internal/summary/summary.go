// Package summary turns trials into what every report shows: samples,
// intervals, verdicts, limits and doubts. Its types are the JSON of --json.
package summary

import (
	"slices"
	"time"

	"twice/internal/results"
)

// Summary is the result of an experiment.
type Summary struct {
	Format   int     `json:"format"`
	Title    string  `json:"title"`
	Complete bool    `json:"complete"`
	Cases    []*Case `json:"cases"`

	*Firewall // nil unless 'twice firewall' wrote the folder

	Skipped  []Skipped `json:"skipped,omitempty"`
	Failures []Failure `json:"failures,omitempty"`

	Dir     string                       `json:"dir,omitempty"`
	Kind    string                       `json:"kind"`
	Margin  float64                      `json:"margin_percent"`
	Paired  bool                         `json:"paired"`
	Axes    []results.Axis               `json:"axes,omitempty"`
	Compare string                       `json:"compare,omitempty"`
	Version string                       `json:"version"`
	Started time.Time                    `json:"started,omitzero"`
	Seed    uint64                       `json:"seed"`
	Command []string                     `json:"command,omitempty"`
	Lab     string                       `json:"lab,omitempty"`
	Speed   float64                      `json:"speed,omitempty"`
	Hosts   map[string]map[string]string `json:"hosts,omitempty"`
	Notes   []string                     `json:"notes,omitempty"`
}

// Skipped is a case that the lab could not run.
type Skipped struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// Failure is a trial that gave no sample.
type Failure struct {
	Case  string `json:"case"`
	Round int    `json:"round"`
	Error string `json:"error"`
}

// Case is one case over all its rounds. Its main metric is embedded.
type Case struct {
	Name     string         `json:"name"`
	Settings map[string]any `json:"settings"`
	Traffic  string         `json:"traffic,omitempty"` // what was sent
	Device   results.Device `json:"device,omitzero"`   // and on what
	Metric
	// NsPerPacket is the inverse of the median, for a rate in packets.
	NsPerPacket   *float64 `json:"ns_per_packet"`
	BitsPerSecond *float64 `json:"bits_per_second,omitempty"`
	// LineRate is the packet rate that fills the link, where its speed is known.
	LineRate        *float64 `json:"line_rate,omitempty"`
	PercentLineRate *float64 `json:"percent_line_rate,omitempty"`
	// Speedup is the median over that of the same case on one core.
	Speedup *float64 `json:"speedup,omitempty"`

	Limit    results.Limit     `json:"limit,omitempty"`
	Doubts   results.Doubts    `json:"doubts"`
	Delivery *results.Delivery `json:"delivery,omitempty"`
	Rules    *results.Rules    `json:"rules,omitempty"`
	Ledger   *results.Ledger   `json:"ledger,omitempty"`
	Streams  []results.Stream  `json:"streams,omitempty"`
	Cores    []results.Core    `json:"cores,omitempty"` // the median of each
	Metrics  []*Metric         `json:"metrics,omitempty"`
	Curves   []results.Curve   `json:"curves,omitempty"` // the median at each point
	Facts    map[string]string `json:"facts,omitempty"`  // such as "label" and "rfc2544"
	Profile  *Profile          `json:"profile,omitempty"`

	// Traces has the rate over time of some of the trials, thinned for charts.
	Traces []Trace `json:"-"`
}

// Metric is one metric of a case. Its figures are null without enough samples.
type Metric struct {
	Metric  string         `json:"metric"`
	Unit    string         `json:"unit"`
	Better  results.Better `json:"better,omitempty"`
	Samples []float64      `json:"samples"`
	Rounds  []int          `json:"rounds"` // of each sample
	Median  *float64       `json:"median"`
	Mean    *float64       `json:"mean"`
	Low     *float64       `json:"low"` // the 95% t interval of the mean
	High    *float64       `json:"high"`
	Versus  *Comparison    `json:"versus_baseline,omitempty"`

	// Of each sample:
	sittings  []int
	disturbed []bool
}

// Disturbed reports whether other work slowed the trial of a sample.
func (m *Metric) Disturbed(sample int) bool { return sample < len(m.disturbed) && m.disturbed[sample] }

// calm returns the samples of the other trials.
func (m *Metric) calm() (samples []float64) {
	for i, x := range m.Samples {
		if !m.Disturbed(i) {
			samples = append(samples, x)
		}
	}
	return samples
}

// Swamped reports whether too few samples are left without the disturbed ones.
func (m *Metric) Swamped() bool {
	calm := len(m.calm())
	return calm < len(m.Samples) && (calm < 2 || 2*calm < len(m.Samples))
}

// Alike reports whether two metrics measure the same thing in the same unit.
func (m *Metric) Alike(other *Metric) bool {
	return m.Metric == other.Metric && m.Unit == other.Unit && m.Better == other.Better
}

// Verdict is the outcome of a comparison.
type Verdict string

// The verdicts. Faster means better, whichever way the metric points.
const (
	Faster  Verdict = "faster"
	Slower  Verdict = "slower"
	Same    Verdict = "same"
	Unclear Verdict = "unclear"
)

// Comparison is a metric against the same metric of the baseline.
type Comparison struct {
	Name    string   `json:"name"`    // the baseline
	Percent *float64 `json:"percent"` // the raw change
	Low     *float64 `json:"low"`
	High    *float64 `json:"high"`
	Verdict Verdict  `json:"verdict"`
	// Settle says, for Unclear, why and what would settle it.
	Settle string `json:"settle,omitempty"`
	// Bound is "at least" where a limit makes the change only a bound on the true one.
	Bound     string     `json:"bound,omitempty"`
	Functions []Function `json:"functions,omitempty"`
}

// Trace is the rate over time within one trial: seconds and packets a second.
type Trace struct {
	Round  int
	Points [][2]float64
}

// AtLeast reports whether the case's rate is only a lower bound on the device's.
func (c *Case) AtLeast() bool { return c.Limit != "" && c.Limit != results.LimitDUT }

// CPU returns the device's use of its processor, or nil.
func (c *Case) CPU() *Metric {
	if i := slices.IndexFunc(c.Metrics, isCPU); i >= 0 {
		return c.Metrics[i]
	}
	return nil
}

func isCPU(m *Metric) bool { return m.Metric == results.CPU.Name && m.Unit == results.CPU.Unit }

// Case returns the named case, or nil.
func (s *Summary) Case(name string) *Case {
	for _, c := range s.Cases {
		if c.Name == name {
			return c
		}
	}
	return nil
}
