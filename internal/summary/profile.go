package summary

import "twice/internal/results"

// Profile is where a case's time went.
type Profile struct {
	Functions []Function `json:"functions"`
}

// Function is a function's own time, or its change against the baseline.
type Function struct {
	Name        string  `json:"name"`
	NsPerPacket float64 `json:"ns_per_packet"`
}

// profiler gathers the probes of one case's trials.
type profiler struct{}

// add takes a trial's probes. dir is the results folder.
func (p *profiler) add(dir string, t *results.Trial) error { return nil }

// profile returns nil if no trial had probes.
func (p *profiler) profile() *Profile { return nil }

// profileChange lists what changed from base to p, largest first. Either may be nil.
func profileChange(base, p *Profile) []Function { return nil }
