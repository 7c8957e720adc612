package summary

import (
	"cmp"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/textfile"
	"twice/internal/results"
	"twice/internal/results/profile"
)

// Profile is where a case's time went, over all its rounds. Times are samples
// × period ÷ packets, and owe nothing to the measured rate.
type Profile struct {
	Functions []Function `json:"functions"`
	Event     string     `json:"event,omitempty"`
	Samples   int64      `json:"samples"`
	// Packets is those received while sampling or, with PerDropped, where the
	// device let none through, those that it dropped.
	Packets    int64 `json:"packets"`
	PerDropped bool  `json:"per_dropped_packet,omitempty"`
	// NsPerPacket is the sum of Functions. The next two are parts of it.
	NsPerPacket float64 `json:"ns_per_packet"`
	Lab         float64 `json:"lab_ns_per_packet"`
	Others      float64 `json:"others_ns_per_packet"`
	// Busy is the number of cores that the samples fill, out of CPUs.
	Busy float64 `json:"busy_cpus"`
	CPUs int     `json:"cpus,omitempty"`
	// LockWaits has the time spent waiting for locks, by the function that asked.
	LockWaits []Function       `json:"lock_waits,omitempty"`
	Counters  []ProfileCounter `json:"counters,omitempty"`
	// Lines is the hottest of the kernel's source, by their share of the samples.
	Lines []profile.Line `json:"lines,omitempty"`

	Path  *Path          `json:"path,omitempty"`
	Time  *TimeInDevice  `json:"time_in_device,omitempty"`
	Drops []results.Drop `json:"drops,omitempty"`

	// The share of the rate that probing took, against unprobed loads beside it.
	SamplingCost *ProbeCost `json:"sampling_cost,omitempty"`
	TracingCost  *ProbeCost `json:"tracing_cost,omitempty"`

	Missing []results.Missing `json:"missing,omitempty"`
	Notes   []string          `json:"notes,omitempty"`

	Stacks profile.Stacks `json:"-"` // in ns a packet
}

// Function is a function's own time, or its change against the baseline.
type Function struct {
	Name        string  `json:"name"`
	NsPerPacket float64 `json:"ns_per_packet"`
	// Noise is how far, at 95%, the chance of sampling alone can move the figure.
	Noise float64 `json:"noise,omitempty"`
	Lab   bool    `json:"lab,omitempty"` // the lab's overhead
}

// ProfileCounter is a further event, such as cache misses, for each packet.
type ProfileCounter struct {
	Event     string          `json:"event"`
	PerPacket float64         `json:"per_packet"`
	Functions []FunctionCount `json:"functions"`
	Stacks    profile.Stacks  `json:"-"`
}

// FunctionCount is a function's own part of a ProfileCounter.
type FunctionCount struct {
	Name      string  `json:"name"`
	PerPacket float64 `json:"per_packet"`
}

// profiler gathers the probes of one case's trials.
type profiler struct {
	event    string
	cpus     int
	samples  float64
	load     results.ProbedLoad
	ns       profile.Stacks // nil until a trial has probes
	counters map[string]profile.Stacks
	lines    []profile.Line // weighed by their trials' samples
	lined    float64        // and those samples
	traces   traces
	// The log of the probed rate over the unprobed, for each trial.
	samplingRatios, tracingRatios []float64
	missing                       []results.Missing
	notes                         []string
}

// add takes a trial's probes. dir is the results folder.
func (p *profiler) add(dir string, t *results.Trial) error {
	probes := t.Probes
	if probes == nil {
		return nil
	}
	if p.ns == nil {
		p.ns, p.counters = profile.Stacks{}, map[string]profile.Stacks{}
	}
	p.missing = lists.AppendNew(p.missing, probes.Missing...)
	p.notes = lists.AppendNew(p.notes, probes.Notes...)
	if s := probes.Sampling; s != nil {
		p.samplingRatios = appendRatio(p.samplingRatios, s.ProbedLoad, probes.Unprobed)
		// A lost profile must not take the rates with it.
		if err := p.addSampling(dir, s); err != nil {
			p.missing = lists.AppendNew(p.missing, results.Missing{What: "profile for one of the trials", Reason: err.Error()})
		}
	}
	if tr := probes.Tracing; tr != nil {
		p.tracingRatios = appendRatio(p.tracingRatios, tr.ProbedLoad, probes.Unprobed)
		p.traces.add(tr)
	}
	return nil
}

func (p *profiler) addSampling(dir string, s *results.Sampling) error {
	stacks, err := readStacks(dir, s.File)
	if err != nil {
		return err
	}
	counters := map[string]profile.Stacks{}
	for event, file := range s.Counters {
		if counters[event], err = readStacks(dir, file); err != nil {
			return err
		}
	}
	for event, counts := range counters {
		counts.Merge(p.counters[event], 1)
		p.counters[event] = counts
	}
	p.event, p.cpus = s.Event, s.CPUs
	p.samples += stacks.Total()
	if s.Lines != nil && stacks.Total() > 0 {
		p.lines = append(p.lines, profile.MergeLines(s.Lines, stacks.Total())...)
		p.lined += stacks.Total()
	}
	p.ns.Merge(stacks, s.Period)
	p.load.Seconds += s.Seconds
	p.load.Received += s.Received
	p.load.Dropped += s.Dropped
	return nil
}

// readStacks stays inside dir, whatever a folder from elsewhere names.
func readStacks(dir, file string) (profile.Stacks, error) {
	path := filepath.Join(dir, filepath.Clean("/"+file))
	text, err := textfile.Read(path, profile.MaxFile)
	if err != nil {
		return nil, err
	}
	return profile.ParseFolded(path, text)
}

// profile returns nil if no trial had probes.
func (p *profiler) profile() *Profile {
	if p.ns == nil {
		return nil
	}
	out := &Profile{
		Functions: []Function{}, Event: p.event, CPUs: p.cpus, Samples: int64(p.samples), Packets: p.load.Received,
		SamplingCost: probeCost(p.samplingRatios), TracingCost: probeCost(p.tracingRatios),
		Missing: slices.Clone(p.missing), Notes: p.notes,
		Time: p.traces.time(), Drops: p.traces.dropList(), Lines: profile.MergeLines(p.lines, 1/p.lined),
	}
	if out.Packets <= 0 && p.load.Dropped > 0 {
		out.Packets, out.PerDropped = p.load.Dropped, true
	}
	switch {
	case out.Packets > 0 && p.samples > 0 && p.load.Seconds > 0:
		p.fill(out)
	case p.event != "" && out.Packets > 0:
		out.Missing = append(out.Missing, results.Missing{What: "profile", Reason: "the sampled cores were idle under load",
			Remedy: "raise traffic.rate, and check that the device's cpus in the lab file are those that forward"})
	case p.event != "":
		out.Missing = append(out.Missing, results.Missing{What: "profile", Reason: "the device handled no packet while it was sampled",
			Remedy: "see in the ledger where they went"})
	}
	out.Path = p.traces.path(out.Stacks)
	return out
}

func (p *profiler) fill(out *Profile) {
	perPacket := 1 / float64(out.Packets)
	out.Stacks = p.ns.Scaled(perPacket)
	out.NsPerPacket = out.Stacks.Total()
	out.Lab, out.Others = out.Stacks.Under(profile.Lab), out.Stacks.Under(profile.Others)
	out.Busy = p.ns.Total() / 1e9 / p.load.Seconds
	out.Functions = timedFunctions(out.Stacks.Functions())
	for i, f := range out.Functions {
		// A count of samples is Poisson, so its variance is the count.
		out.Functions[i].Noise = 1.96 * math.Sqrt(max(0, f.NsPerPacket*out.NsPerPacket/p.samples))
	}
	out.LockWaits = timedFunctions(out.Stacks.LockWaits())
	for _, event := range slices.Sorted(maps.Keys(p.counters)) {
		c := ProfileCounter{Event: event, Functions: []FunctionCount{}, Stacks: p.counters[event].Scaled(perPacket)}
		c.PerPacket = c.Stacks.Total()
		for _, f := range c.Stacks.Functions() {
			c.Functions = append(c.Functions, FunctionCount{f.Name, f.Weight})
		}
		out.Counters = append(out.Counters, c)
	}
}

func timedFunctions(list []profile.Function) []Function {
	functions := make([]Function, len(list))
	for i, f := range list {
		functions[i] = Function{Name: f.Name, NsPerPacket: f.Weight, Lab: strings.HasSuffix(f.Name, profile.LabSuffix)}
	}
	return functions
}

// profileChange lists what changed from base to p, largest first, so that
// savings stand last. Either may be nil.
func profileChange(base, p *Profile) []Function {
	if base == nil || p == nil || len(base.Stacks) == 0 || len(p.Stacks) == 0 {
		return nil
	}
	noise := map[string]float64{}
	for _, f := range slices.Concat(base.Functions, p.Functions) {
		noise[f.Name] = math.Hypot(noise[f.Name], f.Noise)
	}
	changes := timedFunctions(profile.Change(base.Stacks, p.Stacks))
	for i, f := range changes {
		changes[i].Noise = noise[f.Name]
	}
	return changes
}

// Largest returns the n functions that are furthest from zero, in their order.
func Largest(functions []Function, n int) []Function {
	bySize := slices.Clone(functions)
	slices.SortStableFunc(bySize, func(a, b Function) int { return cmp.Compare(math.Abs(b.NsPerPacket), math.Abs(a.NsPerPacket)) })
	bySize = bySize[:min(n, len(bySize))]
	slices.SortStableFunc(bySize, func(a, b Function) int { return cmp.Compare(b.NsPerPacket, a.NsPerPacket) })
	return bySize
}
