package load

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/netconf"
	"twice/internal/lab/traffic"
	"twice/internal/packet/driver"
	"twice/internal/packet/sink"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/trial/judge"
)

// reading is every counter of a path at one time, by host.
type reading struct {
	sinks  map[string]sink.Counts
	hosts  map[string]device.Counters
	users  map[string]device.Counters // from the lab's counters commands
	device *judge.CPU
	cores  map[int]time.Duration // of the device's threads
}

// slowState reports whether the device's table is better left out of readings that only wait for the end of a load.
func (t *Traffic) slowState() bool {
	dut := t.dut()
	return dut != nil && netconf.SlowState(dut.Host, t.Case.Device)
}

// readDeviceTime fills in how long the device's threads have run, where the lab knows.
func (t *Traffic) readDeviceTime(r *reading) {
	if rig, ok := t.Rig.(lab.Scheduled); ok {
		switch ran, waited, err := rig.DeviceTime(); {
		case err == nil:
			r.device = &judge.CPU{Ran: ran, Waited: waited}
		case errors.Is(err, fs.ErrNotExist): // its threads have ended
			r.device = &judge.CPU{}
		case !errors.Is(err, errors.ErrUnsupported):
			t.Notes = append(t.Notes, "Twice can't see how busy the device's core is: "+err.Error())
		}
	}
	if rig, ok := t.Rig.(lab.Threaded); ok {
		r.cores, _ = rig.CoreTimes() // it fails only where DeviceTime has
	}
}

// read takes a reading, with the sinks' counts of the slices ids. Without state it may leave out the device's table.
func (t *Traffic) read(ctx context.Context, ids []uint16, state bool) (reading, error) {
	r := reading{sinks: map[string]sink.Counts{}, hosts: map[string]device.Counters{}, users: map[string]device.Counters{}}
	t.readDeviceTime(&r)
	err := lab.All(t.Nodes, func(n *lab.Node) (err error) {
		var counts sink.Counts
		k := t.sinks[n.Spec.Name]
		if k != nil {
			if counts, err = k.Read(ctx, ids, false); err != nil {
				return err
			}
			short := func(row []sink.Count) bool { return len(row) < len(t.lanes) }
			if len(counts.Slices) != len(ids) || slices.ContainsFunc(counts.Slices, short) {
				return fmt.Errorf("host %s: the sink's counts don't match the slices that were sent", n.Spec.Name)
			}
		}
		own, err := t.counters(ctx, n, state)
		if err != nil {
			return err
		}
		users, err := usersCounters(ctx, n)
		t.mu.Lock()
		defer t.mu.Unlock()
		r.hosts[n.Spec.Name], r.users[n.Spec.Name] = own, users
		if k != nil {
			r.sinks[n.Spec.Name] = counts
		}
		return err
	})
	return r, err
}

// counters reads those of a host's ports and kernel.
func (t *Traffic) counters(ctx context.Context, n *lab.Node, state bool) (device.Counters, error) {
	for _, tester := range []any{t.sources[n.Spec.Name], t.sinks[n.Spec.Name]} {
		if own, ok := tester.(traffic.Counted); ok {
			return own.Counters(ctx)
		}
	}
	if len(n.Spec.Ports()) == 0 {
		return nil, nil
	}
	counters, err := netconf.Count(ctx, n.Host, n.Spec.Ports(), t.countedAs(n, state))
	rig, cabled := t.Rig.(lab.Cabled)
	if err != nil || !cabled {
		return counters, err
	}
	missed, err := rig.Missed(n.Spec.Name)
	for port, frames := range missed {
		counters[port+device.RxMissed+" hypervisor"] = frames
	}
	return counters, err
}

// countedAs returns the device that a host is to netconf.Count, or nil for any other host.
// Without state it has no firewall whose tools would be asked, but it still has its jail.
func (t *Traffic) countedAs(n *lab.Node, state bool) *experiment.Device {
	if n.Spec.Name != experiment.DUT {
		return nil
	}
	d := t.Case.Device
	if !state {
		d.Firewall = "none"
	}
	return &d
}

func usersCounters(ctx context.Context, n *lab.Node) (device.Counters, error) {
	if n.Spec.Counters == "" {
		return nil, nil
	}
	text, err := host.Output(ctx, n.Host, n.Spec.Counters)
	if err != nil {
		return nil, fmt.Errorf("%s: the counters of host %s: %w", n.Spec.Place, n.Spec.Name, err)
	}
	counters, err := device.ParseCounters(text)
	if err != nil {
		return nil, fault.Inputf("%s: the output of the counters command of host %s: %w", n.Spec.Place, n.Spec.Name, err)
	}
	return counters, nil
}

// queued reports whether frames still wait in a queue.
func (r reading) queued() bool {
	for _, counters := range r.hosts {
		for name, n := range counters {
			if n > 0 && strings.HasSuffix(name, device.QdiscBacklog) {
				return true
			}
		}
	}
	return false
}

// addCounters completes a load's evidence with the change between two readings.
func (t *Traffic) addCounters(load *Load, streams []path.Stream, before, after reading) error {
	change := map[string]device.Counters{}
	load.ByHost = map[string]map[string]uint64{}
	for n := range after.hosts {
		own, err := after.hosts[n].Since(before.hosts[n])
		users, usersErr := after.users[n].Since(before.users[n])
		if err = errors.Join(err, usersErr); err != nil {
			return fmt.Errorf("host %s: %w", n, err)
		}
		change[n] = own
		kept := map[string]uint64{}
		for name, v := range own {
			if v != 0 && (!strings.HasPrefix(name, "cpu.") || n == experiment.DUT) {
				kept[name] = v
			}
			if strings.HasSuffix(name, device.PauseFrames) {
				load.PauseFrames += int64(v)
			}
		}
		for name, v := range users {
			if load.Counters == nil {
				load.Counters = map[string]int64{}
			}
			load.Counters[n+"."+name] = int64(v)
			kept[name] = v
		}
		load.ByHost[n] = kept
	}
	for n, k := range after.sinks {
		was := before.sinks[n]
		load.Foreign += int64(k.Foreign - was.Foreign)
		load.Late += int64(k.Late - was.Late)
		load.SinkDrops += int64(k.Drops - was.Drops)
	}
	if before.device != nil && after.device != nil {
		load.Device = &judge.CPU{
			Ran:    max(0, after.device.Ran-before.device.Ran),
			Waited: max(0, after.device.Waited-before.device.Waited),
		}
	}
	load.Hops, load.LineRate = t.hops(streams, change, load.Passing().Received), t.LineRate()
	if t.Device != nil {
		t.addDevice(&load.Evidence, change[experiment.DUT])
	}
	return nil
}

// bypassed reports whether frames crossed the device without its threads, as they
// do once a step has turned GRO off. No thread forwards a frame in so little time.
func bypassed(e *judge.Evidence) bool {
	const quickest, fewest = 5 * time.Nanosecond, 100
	frames := e.Passing().Received
	return e.Device != nil && frames >= fewest && e.Device.Ran < time.Duration(frames)*quickest
}

func (t *Traffic) addDevice(e *judge.Evidence, counters device.Counters) {
	// Over veth the device runs on the sender's core, unless it has a queue of its own to overflow.
	dut, source, sent := t.Device, t.Nodes.Named(t.Streams[0].Sender.Name), e.Hops[0].Out
	overVeth := !t.Own && source.Ports[source.Spec.Port].Driver == driver.Veth && sent != nil && sent.Dropped == 0
	e.SharedCore = t.Info.SharedCore || overVeth || bypassed(e)
	e.State = judge.State{
		Entries: int64(counters[device.StateEntries]),
		Limit:   int64(counters[device.StateLimit]),
		Clashed: int64(counters[device.StateClashed]),
	}
	e.State.Refused = max(0, int64(counters[device.StateRefused])-e.State.Clashed) // Linux counts a clash as both
	e.Queues = counters.Queues(dut.In)
	e.Stolen = stolenShare(counters, dut.CPUs)
	if n := t.dut(); n != nil {
		if h, ok := n.Host.(host.Remote); ok && h.Silence() >= time.Second {
			e.Silence = h.Silence()
		}
	}
}

// stolenShare returns what a hypervisor took of some CPUs' time, or of all if none is given.
func stolenShare(counters device.Counters, cpus []int) float64 {
	var stolen, total uint64
	for name := range counters {
		var cpu int
		if _, err := fmt.Sscanf(name, "cpu.%d.steal", &cpu); err != nil {
			continue
		}
		if len(cpus) == 0 || slices.Contains(cpus, cpu) {
			stolen += counters[name]
			total += counters[fmt.Sprintf("cpu.%d.total", cpu)]
		}
	}
	const fewest = 500 // ms; the kernel counts in ticks of ten
	if total < fewest {
		return 0
	}
	return float64(stolen) / float64(total)
}

// Shaped reports whether a shaper held frames back. Where its timers keep the device's core
// busy, the frames are lost before it, and neither its drops nor its queue show that.
func (l *Load) Shaped() bool {
	var delays uint64
	for _, counters := range l.ByHost {
		for name, n := range counters {
			if strings.HasSuffix(name, device.QdiscDelayed) {
				delays += n
			}
		}
	}
	return int64(100*delays) > l.Ledger().Received
}
