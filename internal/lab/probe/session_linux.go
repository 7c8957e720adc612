package probe

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"twice/internal/results"
	"twice/internal/results/profile"
)

// session is the probes of one trial. A kind that could not be opened is absent.
type session struct {
	time     *sampler
	hertz    float64 // of the cores, where time counts cycles
	counters []*sampler
	tracer   *tracer
	coarse   bool // time is sampled at the kernel's tick
}

func openSession(req Request) (*session, Opened) {
	s, opened := new(session), Opened{}
	if err := s.openSamplers(req, &opened); err != nil {
		opened.Missing = append(opened.Missing, samplingFault("profile", err))
	}
	var err error
	if s.tracer, err = openTracer(req); err != nil {
		opened.Missing = append(opened.Missing, tracingFault(err))
	} else if s.tracer.reasons == nil {
		opened.Missing = append(opened.Missing, results.Missing{
			What: "drop reasons", Reason: "this kernel gives none", Remedy: "use Linux 5.17 or later",
		})
	}
	opened.Sample, opened.Trace = s.time != nil, s.tracer != nil
	// Reading the kernel's types leaves garbage, and collecting it must not run into a load.
	runtime.GC()
	return s, opened
}

func (s *session) openSamplers(req Request, opened *Opened) (err error) {
	cpus := req.CPUs
	if len(cpus) == 0 {
		if cpus, err = onlineCPUs(); err != nil {
			return err
		}
	}
	if req.Clock != CPUClock {
		if s.hertz, err = busyRate(Cycles); err == nil {
			s.time, err = openSampler(Cycles, cpus, uint64(s.hertz)/uint64(req.Frequency)|1, 0)
		}
		if err != nil && req.Clock == Cycles {
			return err
		}
	}
	if s.time == nil {
		// The odd nanoseconds keep the samples out of step with the kernel's tick and the pacer.
		period := uint64(1e9/req.Frequency) + 1013
		// Without high-resolution timers a sample comes once a tick, whatever is asked for.
		var tick unix.Timespec
		if unix.ClockGetres(unix.CLOCK_MONOTONIC, &tick) == nil && uint64(tick.Nano()) > period {
			period, s.coarse = uint64(tick.Nano()), true
		}
		if s.time, err = openSampler(CPUClock, cpus, period, 0); err != nil {
			return err
		}
	}
	for _, name := range req.Counters {
		if counter, err := openSampler(name, cpus, 0, uint64(req.Frequency)); err != nil {
			opened.Missing = append(opened.Missing, samplingFault("count of "+name, err))
		} else {
			s.counters = append(s.counters, counter)
		}
	}
	return nil
}

func samplingFault(what string, err error) results.Missing {
	m := results.Missing{What: what, Reason: err.Error()}
	switch {
	case errors.Is(err, os.ErrPermission):
		m.Reason = "no permission to sample the device's cores (" + m.Reason + ")"
		if level, err := os.ReadFile("/proc/sys/kernel/perf_event_paranoid"); err == nil {
			m.Reason += "; kernel.perf_event_paranoid is " + strings.TrimSpace(string(level))
		}
		m.Remedy = "run as root (sudo twice explain, or sudo = true in the lab file; a container needs CAP_PERFMON), " +
			"or allow it with: sysctl kernel.perf_event_paranoid=0 kernel.kptr_restrict=0"
	case errors.Is(err, os.ErrNotExist), errors.Is(err, errors.ErrUnsupported):
		m.Reason = "this processor or kernel does not offer it (" + m.Reason + ")"
		m.Remedy = "hardware events need a physical machine, or a guest that is given the counters"
	}
	return m
}

func tracingFault(err error) results.Missing {
	m := results.Missing{What: "drop reasons or time in the device", Reason: err.Error(),
		Remedy: "use Linux 5.5 or later, with CONFIG_DEBUG_INFO_BTF and CONFIG_BPF_EVENTS"}
	if errors.Is(err, os.ErrPermission) {
		m.Reason = "no permission to attach BPF programs to tracepoints"
		m.Remedy = "run as root (sudo twice explain, or sudo = true in the lab file; a container needs CAP_BPF and CAP_PERFMON)"
	}
	return m
}

func (s *session) samplers() []*sampler {
	if s.time == nil {
		return nil
	}
	return append([]*sampler{s.time}, s.counters...)
}

func (s *session) start(mode Mode) (err error) {
	switch {
	case mode == Trace && s.tracer != nil:
		return s.tracer.attach()
	case mode == Sample && s.time != nil:
		for _, sampler := range s.samplers() {
			err = errors.Join(err, sampler.start())
		}
		return err
	}
	return fmt.Errorf("the mode %q is not open", mode)
}

func (s *session) stop(w Window) (err error) {
	for _, sampler := range s.samplers() {
		err = errors.Join(err, sampler.stop(w))
	}
	return errors.Join(err, s.tracer.detach())
}

func (s *session) finish() (Findings, error) {
	found := Findings{Method: "tracepoints", Reasons: s.tracer != nil && s.tracer.reasons != nil}
	traced, err := s.tracer.read()
	if err != nil {
		return found, err
	}
	addresses := traced.addresses()
	for _, sampler := range s.samplers() {
		addresses = append(addresses, sampler.kernelAddresses()...)
	}
	if len(addresses) == 0 && s.time == nil {
		return found, nil
	}
	kernel, err := kernelNames(addresses)
	if err != nil {
		found.Notes = append(found.Notes, "Kernel functions have no names: "+err.Error()+".")
	}
	traced.name(kernel, &found)
	if s.time == nil {
		return found, nil
	}

	user := newUserNames()
	found.Event, found.CPUs, found.Period = s.time.name, len(s.time.events), float64(s.time.period)
	if s.coarse {
		found.Notes = append(found.Notes, fmt.Sprintf(
			"The kernel has no high-resolution timers, so it gave only %.0f samples a second; see CONFIG_HIGH_RES_TIMERS.",
			1e9/found.Period))
	}
	if s.time.name == Cycles {
		found.Period = cyclePeriod(s.time.period, s.hertz, s.time.gaps)
	}
	found.Stacks = s.time.stacks(kernel, user)
	found.Counters = map[string]profile.Stacks{}
	for _, counter := range s.counters {
		found.Counters[counter.name] = counter.stacks(kernel, user)
	}
	if slices.ContainsFunc(s.samplers(), func(s *sampler) bool { return s.throttled }) {
		found.Notes = append(found.Notes, "The kernel throttled the sampling, so the profile's figures are too low. Lower --frequency.")
	}
	for _, sampler := range s.samplers() {
		if sampler.shared {
			found.Notes = append(found.Notes,
				sampler.name+" had to share a hardware counter, so its figures are too low. Ask for fewer events.")
		}
	}
	return found, nil
}

func (s *session) close() (err error) {
	for _, sampler := range s.samplers() {
		err = errors.Join(err, sampler.close())
	}
	return errors.Join(err, s.tracer.close())
}

func (n names) frames(addresses []uint64) []string {
	frames := make([]string, len(addresses))
	for i, address := range addresses {
		frames[i] = cmp.Or(n[address], "[kernel]")
	}
	return frames
}

func kernelNames(addresses []uint64) (names, error) {
	f, err := os.Open("/proc/kallsyms")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return readKallsyms(f, addresses)
}
