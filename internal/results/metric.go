package results

import "slices"

// Metric is one number of a trial.
type Metric struct {
	Name   string  `json:"name"`
	Unit   string  `json:"unit"` // one of those below, or the user's
	Value  float64 `json:"value"`
	Better Better  `json:"better,omitempty"` // empty where neither is; it then gets no verdict
}

// Better is the direction in which a metric improves.
type Better string

// The directions.
const (
	Higher Better = "higher"
	Lower  Better = "lower"
)

// The units that Twice knows.
const (
	PPS         = "pps"
	BPS         = "bps"
	Frames      = "frames"
	Nanos       = "ns"
	Percent     = "%"
	Bytes       = "bytes"
	Connections = "connections"
	ConnRate    = "conn/s"
)

// Limited reports whether a number in this unit is only as high as its Limit lets it be.
func Limited(unit string) bool {
	return slices.Contains([]string{PPS, BPS, Frames, Connections, ConnRate}, unit)
}

// The metrics that several kinds give, or that reports know.
var (
	Forwarded = Metric{Name: "forwarded", Unit: PPS, Better: Higher}
	Bits      = Metric{Name: "bits", Unit: BPS}                   // of whole frames, FCS included
	LineRate  = Metric{Name: "line-rate", Unit: PPS}              // that fills the link
	CPU       = Metric{Name: "cpu", Unit: Percent, Better: Lower} // of one core, summed over the device's
	Loss      = Metric{Name: "loss", Unit: Percent, Better: Lower}
	Jitter    = Metric{Name: "jitter", Unit: Nanos, Better: Lower}
)

// Of returns the metric with a value.
func (m Metric) Of(value float64) Metric {
	m.Value = value
	return m
}
