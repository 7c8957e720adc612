// Package explain probes the trials of a run: after a trial's rate is known, it
// offers the same traffic again while the device is sampled or traced.
package explain

import (
	"cmp"
	"context"
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/probe"
	"twice/internal/lab/traffic"
	"twice/internal/plan"
	"twice/internal/results"
	"twice/internal/results/profile"
	"twice/internal/trial"
	"twice/internal/trial/load"
)

// Samples a second on each core. The most is what a core's ring holds of the longest turn.
const (
	DefaultFrequency = 4000
	MaxFrequency     = 20000
)

// Prober is a trial.Prober. Its zero value samples and traces.
type Prober struct {
	Frequency int      // 0 is DefaultFrequency
	Clock     string   // probe.Cycles, probe.CPUClock, or empty for the best that works
	Counters  []string // further events
	// NoTracing leaves out paths, times and drop reasons, and keeps each trial's own ledger.
	NoTracing bool
	Seed      uint64 // of the order of the turns

	dir string
}

// Dir is the results folder, once a trial has been probed.
func (p *Prober) Dir() string { return p.dir }

// sampledTime stops growing where a trial has tens of thousands of samples.
func sampledTime(measured time.Duration) time.Duration { return min(measured/2, 5*time.Second) }

// Takes estimates what probing adds to a trial that measures for so long.
func (p *Prober) Takes(measured time.Duration) time.Duration {
	const setUp = 300 * time.Millisecond // reading the kernel's types and symbols
	return setUp + 5*sampledTime(measured)/2
}

// mostLines bounds the lines of source that a trial keeps.
const mostLines = 200

// unprobed is the mode of the loads that show what the probes cost.
const unprobed probe.Mode = "unprobed"

// loader offers a trial's traffic, from the given time.
type loader func(ctx context.Context, at clock.Time, d time.Duration) (*load.Load, error)

// device is a way to probe a system.
type device interface {
	// open readies the probes.
	open(ctx context.Context, req probe.Request) (probe.Opened, error)
	// turns splits the time to be sampled into so many loads of a length.
	turns(total time.Duration) (int, time.Duration)
	// load offers traffic under a probe, and also says what passed while it was on.
	load(ctx context.Context, mode probe.Mode, d time.Duration, offer loader) (*load.Load, results.ProbedLoad, error)
	// finish removes the probes, and returns what they saw.
	finish(ctx context.Context) (probe.Findings, error)
}

// subject is one trial while it is probed.
type subject struct {
	*trial.Trial
	device  device // nil once it has failed
	opened  probe.Opened
	probes  results.Probes
	totals  map[probe.Mode]results.ProbedLoad
	tracing *load.Load
}

// Probe adds probes to the records of trials that are live together. Their
// loads take short turns in shuffled order, so that a machine's drift falls on
// all alike and their profiles can be subtracted. A probe that fails costs no
// rate: it is recorded as missing.
func (p *Prober) Probe(ctx context.Context, trials []*trial.Trial) error {
	if len(trials) == 0 {
		return nil
	}
	var subjects []*subject
	for _, t := range trials {
		p.dir = filepath.Clean(strings.TrimSuffix(t.Dir, t.RelDir))
		s := &subject{Trial: t, totals: map[probe.Mode]results.ProbedLoad{}}
		s.open(ctx, p)
		subjects = append(subjects, s)
	}
	for _, t := range p.schedule(subjects) {
		if ctx.Err() == nil {
			t.subject.take(ctx, t.mode, t.length)
		}
	}
	for _, s := range subjects {
		if ctx.Err() != nil {
			return context.Cause(ctx) // the agents remove their probes as the trials end
		}
		if err := s.finish(ctx); err != nil {
			return err
		}
	}
	return nil
}

type turn struct {
	subject *subject
	mode    probe.Mode
	length  time.Duration
}

// schedule gives each trial half its measured time with sampling and half
// without. The one traced load stands in the middle.
func (p *Prober) schedule(subjects []*subject) (all []turn) {
	var blocks [][]turn
	for _, s := range subjects {
		if s.device == nil {
			continue
		}
		total := sampledTime(s.Measure.Duration)
		n, length := s.device.turns(total)
		if len(blocks) < n {
			blocks = append(blocks, make([][]turn, n-len(blocks))...)
		}
		for i := range n {
			blocks[i] = append(blocks[i], turn{s, unprobed, length})
			if s.opened.Sample {
				blocks[i] = append(blocks[i], turn{s, probe.Sample, length})
			}
		}
		if s.opened.Trace && !p.NoTracing {
			blocks[n/2] = append(blocks[n/2], turn{s, probe.Trace, max(2*length, total/2)})
		}
	}
	random := plan.Random(^p.Seed, subjects[0].Record.Round)
	for _, block := range blocks {
		random.Shuffle(len(block), func(i, j int) { block[i], block[j] = block[j], block[i] })
		all = append(all, block...)
	}
	return all
}

func (s *subject) miss(reason, remedy string) {
	s.device = nil
	s.probes.Missing = append(s.probes.Missing, results.Missing{What: "profile", Reason: reason, Remedy: remedy})
}

func (s *subject) open(ctx context.Context, p *Prober) {
	if s.Device == nil {
		s.miss("this case has no device", "")
		return
	}
	node := s.Nodes.Named(experiment.DUT)
	if node == nil {
		s.miss("Twice has no way into the device", "give it ssh or exec in the lab file")
		return
	}
	agent, isAgent := node.Host.(*host.Agent)
	switch jails, isJail := s.Rig.(lab.Jailed); {
	case isJail:
		if machine, jail, err := jails.Outside(ctx); err != nil {
			s.miss(err.Error(), "")
		} else {
			s.device = &freeBSD{host: machine, jail: jail}
		}
	case node.Host.Info().System == "freebsd":
		s.device = &freeBSD{host: node.Host}
	case node.Host.Info().System != "linux":
		s.miss("Twice profiles Linux and FreeBSD, not "+node.Host.Info().System,
			"profile it in a run step, and draw the result with 'twice flame'")
	case !isAgent:
		s.miss("the device is driven through plain sh, and probes need the agent",
			"let the agent run there, or profile it in a run step and use 'twice flame'")
	default:
		s.device = &linux{agent: agent}
	}
	if s.device == nil {
		return
	}
	var err error
	s.opened, err = s.device.open(ctx, probe.Request{
		CPUs: s.cpus(node), Jailed: s.Case.Device.Jail,
		Ports:     node.Spec.Ports(),
		Frequency: cmp.Or(p.Frequency, DefaultFrequency), Clock: p.Clock, Counters: p.Counters,
	})
	s.probes.Missing = s.opened.Missing
	if err != nil {
		s.miss(err.Error(), "")
	} else if !s.opened.Sample && (!s.opened.Trace || p.NoTracing) {
		s.device = nil
	}
}

// cpus is where the device forwards, or nil for anywhere.
func (s *subject) cpus(device *lab.Node) []int {
	if source := s.Hop(experiment.Source); s.Info.SharedCore && source != nil {
		return source.CPUs
	}
	if !s.Info.Namespaces && s.Case.Tuning[experiment.DUT].NIC.CPUs != "" {
		return nil // the case moves the interrupts
	}
	return device.Spec.CPUs
}

func (s *subject) take(ctx context.Context, mode probe.Mode, length time.Duration) {
	if s.device == nil {
		return
	}
	loaded, probed, err := s.device.load(ctx, mode, length, s.offer)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		s.miss(err.Error(), `explain a case of measure.kind = "forwarding"`)
	case err != nil:
		s.miss(err.Error(), "")
	case mode == probe.Trace:
		s.tracing = loaded
	}
	total := s.totals[mode]
	total.Seconds += probed.Seconds
	total.Received += probed.Received
	total.Dropped += probed.Dropped
	s.totals[mode] = total
}

// offer loads the device with the case's own traffic once more.
func (s *subject) offer(ctx context.Context, at clock.Time, d time.Duration) (*load.Load, error) {
	if s.Traffic == nil {
		return nil, fault.Unsupportedf("the kind %q sends no frames that could be followed", s.Kind)
	}
	if source := s.Streams[0].Sender; !traffic.Punctual(source.Host) {
		return nil, fault.Unsupportedf("%s can't start its load at a set time, so a profile would miss it", source.Generator)
	}
	return s.Traffic.Offer(ctx, at, load.Slice{Duration: d})
}

func whole(l *load.Load) results.ProbedLoad {
	if l == nil {
		return results.ProbedLoad{}
	}
	ledger := l.Ledger()
	return results.ProbedLoad{Seconds: l.Slices[0].Seconds, Received: ledger.Received, Dropped: ledger.Dropped[results.AtDUT]}
}

// finish fails only where the results can't be written.
func (s *subject) finish(ctx context.Context) error {
	s.Record.Probes = &s.probes
	if s.device == nil {
		return nil
	}
	found, err := s.device.finish(ctx)
	if err != nil {
		s.miss(err.Error(), "")
		return nil
	}
	s.probes.Unprobed, s.probes.Notes = s.totals[unprobed], found.Notes
	s.probes.Missing = append(s.probes.Missing, found.Missing...)
	if load, ok := s.totals[probe.Trace]; ok {
		s.recordTracing(load, found)
	}
	if load, ok := s.totals[probe.Sample]; ok {
		return s.recordSampling(load, found)
	}
	return nil
}

func (s *subject) recordTracing(load results.ProbedLoad, found probe.Findings) {
	tracing := &results.Tracing{ProbedLoad: load, Method: found.Method, Paths: found.Paths, Times: found.Times, Drops: found.Drops}
	s.probes.Tracing = tracing
	// Reasons are known only for the traced load, so only its ledger adds up with
	// them. The ledger of a search, such as for throughput, is of another rate.
	if !found.Reasons || s.Record.Ledger == nil || !s.Kind.Steady {
		return
	}
	ledger := s.tracing.Ledger()
	var excess int64
	ledger.Reasons, excess = split(ledger, found.Drops)
	if float64(excess) > 0.001*float64(ledger.Offered) {
		s.probes.Notes = append(s.probes.Notes,
			"The kernel reported more drops than the ledger has in the device, as where it copies packets "+
				"or has other traffic. The reasons are cut to the ledger's count; profile.drops in the JSON has the kernel's own.")
	}
	tracing.Measured, s.Record.Ledger = s.Record.Ledger, &ledger
	traced := s.tracing.StreamRecords()
	for i, stream := range s.Record.Streams {
		if j := slices.IndexFunc(traced, func(x results.Stream) bool { return x.Name == stream.Name }); j >= 0 {
			s.Record.Streams[i].Ledger = traced[j].Ledger
		}
	}
}

func (s *subject) recordSampling(load results.ProbedLoad, found probe.Findings) (err error) {
	local, mode := s.Info.Namespaces, s.Case.Device.Mode
	origin := profile.Origin{Local: local, SharedCore: s.Info.SharedCore,
		SinkBacklog: local && !s.Info.SharedCore && mode != experiment.Custom && mode != experiment.Receive}
	save := func(name string, raw profile.Stacks) string {
		folder := results.Folder{Dir: s.Dir}
		err = errors.Join(err, folder.WriteFile(name, origin.Label(raw).Folded()))
		return path.Join(filepath.ToSlash(s.RelDir), name)
	}
	sampling := &results.Sampling{ProbedLoad: load, Event: found.Event, CPUs: found.CPUs, Period: found.Period,
		File: save("profile.folded", found.Stacks), Counters: map[string]string{}, Lines: found.Lines[:min(len(found.Lines), mostLines)]}
	for event, stacks := range found.Counters {
		sampling.Counters[event] = save("profile-"+results.Slug(event)+".folded", stacks)
	}
	if err == nil {
		s.probes.Sampling = sampling
	}
	return err
}
