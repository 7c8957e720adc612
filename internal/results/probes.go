package results

import "twice/internal/results/profile"

// Probes is what profiling saw in a trial. It comes from loads of its own,
// after the slices that gave the trial's metrics. Files are folded stacks,
// named relative to the results folder.
type Probes struct {
	// Unprobed is the loads without probes that took turns with the others,
	// and show what the probes cost.
	Unprobed ProbedLoad `json:"unprobed"`
	Sampling *Sampling  `json:"sampling,omitempty"`
	Tracing  *Tracing   `json:"tracing,omitempty"`
	Missing  []Missing  `json:"missing,omitempty"`
	Notes    []string   `json:"notes,omitempty"`
}

// ProbedLoad is the sum of some loads.
type ProbedLoad struct {
	Seconds  float64 `json:"seconds"`
	Received int64   `json:"received"`
	Dropped  int64   `json:"dropped,omitempty"` // at the place "dut"
}

// Sampling is the stacks that were sampled on the device's cores.
type Sampling struct {
	ProbedLoad
	Event string `json:"event"`
	CPUs  int    `json:"cpus"`
	// Period is the nanoseconds of one core that a sample stands for.
	Period float64 `json:"period"`
	File   string  `json:"file"` // samples, idle time left out
	// Counters has a file for each further event, with counts of that event.
	Counters map[string]string `json:"counters,omitempty"`
	// Lines is the hottest of the kernel's source, where a tool tells them.
	Lines []profile.Line `json:"lines,omitempty"`
}

// Tracing is what probes at fixed points of the kernel saw.
type Tracing struct {
	ProbedLoad
	Method string `json:"method"` // "tracepoints" or "DTrace"
	// Paths counts the call stacks, folded, under which packets left the device.
	Paths map[string]float64 `json:"paths,omitempty"`
	Times []TimeBucket       `json:"times,omitempty"` // from ingress to egress
	Drops []Drop             `json:"drops,omitempty"`
	// Measured is the ledger of the unprobed slices, where the traced load's
	// has taken its place in the trial so that the reasons add up.
	Measured *Ledger `json:"measured_ledger,omitempty"`
}

// TimeBucket counts the packets that took from Low to just under High nanoseconds.
type TimeBucket struct {
	Low     int64 `json:"low"`
	High    int64 `json:"high"`
	Packets int64 `json:"packets"`
}

// Drop counts the packets that one kernel function dropped for one reason.
type Drop struct {
	Reason   string `json:"reason"`
	Function string `json:"function"`
	Packets  int64  `json:"packets"`
}

// Missing is something that could not be probed.
type Missing struct {
	What   string `json:"what"`
	Reason string `json:"reason"`
	Remedy string `json:"remedy,omitempty"`
}
