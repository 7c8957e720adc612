package probe

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/elastic/go-perf"
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/results/profile"
)

// ringPages is what a user without CAP_IPC_LOCK may map for each core. It holds
// the samples of a whole load, so nothing has to read it while packets flow.
const ringPages = 128

// sampler samples one event on some cores. It goes by core and not by process,
// as the kernel forwards in interrupts and in threads that the agent can't see.
type sampler struct {
	name    string
	period  uint64 // 0 where the kernel varies it
	events  []*perf.Event
	running bool

	chains    map[chain]float64
	gaps      []time.Duration // between a core's samples
	lost      uint64
	throttled bool
	shared    bool
}

// chain is a raw stack. Its addresses, innermost first, are packed in strings to be a key.
type chain struct {
	pid          int // 0 outside the agent's PID namespace
	kernel, user string
}

func attributes(name string) (*perf.Attr, error) {
	e, ok := lookUp(name)
	if !ok {
		return nil, fmt.Errorf("no such event on Linux; choose from %s", strings.Join(Events(), ", "))
	}
	return &perf.Attr{
		Label: name, Type: perf.EventType(e.kind), Config: e.config,
		CountFormat: perf.CountFormat{Enabled: true, Running: true},
	}, nil
}

// openSampler samples every period events or, with no period, frequency times a second.
func openSampler(name string, cpus []int, period, frequency uint64) (*sampler, error) {
	// The options are C's bit fields, which the library packs from the low end only.
	if cpu.IsBigEndian {
		return nil, errors.New("the agent can't sample on a big-endian processor")
	}
	attr, err := attributes(name)
	if err != nil {
		return nil, err
	}
	attr.SampleFormat = perf.SampleFormat{Tid: true, Time: true, Period: true, Callchain: true}
	attr.Options = perf.Options{Disabled: true, UseClockID: true}
	attr.ClockID = unix.CLOCK_MONOTONIC
	attr.SetSamplePeriod(period)
	if period == 0 {
		attr.SetSampleFreq(frequency)
	}
	s := &sampler{name: name, period: period, chains: map[chain]float64{}}
	for _, cpu := range cpus {
		ev, err := perf.Open(attr, perf.AllThreads, cpu, nil)
		if err == nil {
			s.events = append(s.events, ev)
			err = ev.MapRingNumPages(ringPages)
		}
		if err != nil {
			return nil, errors.Join(err, s.close())
		}
	}
	return s, nil
}

func (s *sampler) start() (err error) {
	s.running = true
	for _, ev := range s.events {
		err = errors.Join(err, ev.Enable())
	}
	return err
}

func (s *sampler) stop(w Window) (err error) {
	if !s.running {
		return nil
	}
	s.running = false
	for _, ev := range s.events {
		err = errors.Join(err, ev.Disable())
	}
	for _, ev := range s.events {
		err = errors.Join(err, s.drain(ev, w))
	}
	return err
}

func (s *sampler) drain(ev *perf.Event, w Window) error {
	var previous clock.Time
	for ev.HasRecord() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		record, err := ev.ReadRecord(ctx)
		cancel()
		if err != nil {
			return fmt.Errorf("reading samples of %s: %w", s.name, err)
		}
		switch r := record.(type) {
		case *perf.SampleRecord:
			at := clock.Time(r.Time)
			if at < w.From || at >= w.To {
				continue
			}
			weight := 1.0
			if s.period == 0 {
				weight = float64(r.Period)
			}
			s.chains[newChain(r)] += weight
			if previous != 0 && s.name == Cycles {
				s.gaps = append(s.gaps, at.Sub(previous))
			}
			previous = at
		case *perf.LostRecord:
			s.lost += r.Lost
		case *perf.ThrottleRecord:
			s.throttled = true
		}
	}
	count, err := ev.ReadCount()
	s.shared = s.shared || count.Running < count.Enabled*95/100
	return err
}

// The marks in a call chain, from linux/perf_event.h.
const (
	contextKernel = 1<<64 - 128
	contextUser   = 1<<64 - 512
	contextFirst  = 1<<64 - 4095
)

func newChain(r *perf.SampleRecord) chain {
	var kernel, user, other []byte
	into, innermost := &other, true
	for _, address := range r.Callchain {
		switch {
		case address == contextKernel:
			into, innermost = &kernel, true
		case address == contextUser:
			into, innermost = &user, true
		case address >= contextFirst:
			into = &other
		default:
			// A return address may lie just past the end of its caller.
			if !innermost {
				address--
			}
			*into, innermost = binary.NativeEndian.AppendUint64(*into, address), false
		}
	}
	return chain{int(int32(r.Pid)), string(kernel), string(user)}
}

// unpack returns addresses outermost first.
func unpack(packed string) (addresses []uint64) {
	for word := range slices.Chunk([]byte(packed), 8) {
		addresses = append(addresses, binary.NativeEndian.Uint64(word))
	}
	slices.Reverse(addresses)
	return addresses
}

func (s *sampler) kernelAddresses() (addresses []uint64) {
	for c := range s.chains {
		addresses = append(addresses, unpack(c.kernel)...)
	}
	return addresses
}

func (s *sampler) stacks(kernel names, user *userNames) profile.Stacks {
	stacks := profile.Stacks{}
	for c, weight := range s.chains {
		var frames []string
		switch {
		case c.user == "":
		case c.pid == os.Getpid():
			frames = []string{profile.Lab, "[agent]"}
		case c.pid <= 0:
			frames = []string{profile.Others}
		default:
			frames = user.frames(c.pid, unpack(c.user))
		}
		frames = append(frames, kernel.frames(unpack(c.kernel))...)
		if len(frames) == 0 {
			frames = []string{profile.Unknown}
		}
		stacks.Add(frames, weight)
	}
	if s.period != 0 {
		stacks.Add([]string{profile.Lost}, float64(s.lost))
	}
	return stacks
}

func (s *sampler) close() (err error) {
	for _, ev := range s.events {
		err = errors.Join(err, ev.Close())
	}
	return err
}

// busyRate counts an event for each second that a core is busy.
func busyRate(name string) (float64, error) {
	attr, err := attributes(name)
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ev, err := perf.Open(attr, perf.CallingThread, perf.AnyCPU, nil)
	if err != nil {
		return 0, err
	}
	defer ev.Close()
	for end := clock.Now().Add(20 * time.Millisecond); clock.Now() < end; {
	}
	count, err := ev.ReadCount()
	if err == nil && (count.Value == 0 || count.Running == 0) {
		err = fmt.Errorf("%s does not count: %w", name, errors.ErrUnsupported)
	}
	return float64(count.Value) / count.Running.Seconds(), err
}

// onlineCPUs has the cores that /proc/stat lists, whatever this process may run on.
func onlineCPUs() (cpus []int, err error) {
	stat, err := os.ReadFile("/proc/stat")
	for line := range strings.Lines(string(stat)) {
		name, _, _ := strings.Cut(line, " ")
		if cpu, err := strconv.Atoi(strings.TrimPrefix(name, "cpu")); err == nil {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, err
}
