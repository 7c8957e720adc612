package results

// Probes is what profiling saw in a trial.
type Probes struct{}
