package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/netconf"
	"twice/internal/lab/traffic"
	"twice/internal/packet/sink"
	"twice/internal/plan/device"
	"twice/internal/trial/judge"
)

// reading is every counter of a trial at one time.
type reading struct {
	sinks  map[*lab.Node]sink.Counts
	hosts  map[*lab.Node]device.Counters
	users  map[*lab.Node]device.Counters // from the lab's counters commands
	device *judge.CPU
}

func (t *Trial) read(ctx context.Context, ids []uint16) (reading, error) {
	r := reading{sinks: map[*lab.Node]sink.Counts{}, hosts: map[*lab.Node]device.Counters{}, users: map[*lab.Node]device.Counters{}}
	if rig, ok := t.Rig.(lab.Scheduled); ok {
		if ran, waited, err := rig.DeviceTime(); err == nil {
			r.device = &judge.CPU{Ran: ran, Waited: waited}
		} else if !errors.Is(err, errors.ErrUnsupported) {
			t.Note("Twice can't see how busy the device's core is: " + err.Error())
		}
	}
	var mu sync.Mutex
	err := all(t.hosts(), func(n *lab.Node) (err error) {
		var counts sink.Counts
		var own, users device.Counters
		if k := t.path.sinks[n]; k != nil {
			if counts, err = k.Read(ctx, ids, false); err != nil {
				return err
			}
			if len(counts.Slices) != len(ids) || slices.ContainsFunc(counts.Slices, func(row []sink.Count) bool { return len(row) < len(t.Streams) }) {
				return fmt.Errorf("host %s: the sink's counts don't match the slices that were sent", n.Spec.Name)
			}
		}
		if own, err = t.Counters(ctx, n); err != nil {
			return err
		}
		if n.Spec.Counters != "" {
			text, err := host.Output(ctx, n.Host, n.Spec.Counters)
			if err == nil {
				users, err = netconf.ParseCounters(text)
			}
			if err != nil {
				return fmt.Errorf("%s: the counters of host %s: %w", n.Spec.Place, n.Spec.Name, err)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		if r.hosts[n], r.users[n] = own, users; t.path.sinks[n] != nil {
			r.sinks[n] = counts
		}
		return nil
	})
	return r, err
}

// Counters reads the counters of a host's ports and kernel.
func (t *Trial) Counters(ctx context.Context, n *lab.Node) (device.Counters, error) {
	for _, tester := range []any{t.path.sources[n], t.path.sinks[n]} {
		if own, ok := tester.(traffic.Counted); ok {
			return own.Counters(ctx)
		}
	}
	if len(ports(n)) == 0 {
		return nil, nil
	}
	var d *experiment.Device
	if n.Spec.Name == experiment.DUT {
		d = &t.Case.Device
	}
	return netconf.Count(ctx, n.Host, ports(n), d)
}

// queued reports whether frames still wait in a queue.
func (r reading) queued() bool {
	for _, counters := range r.hosts {
		for name, n := range counters {
			if n > 0 && strings.HasSuffix(name, ".qdisc_backlog") {
				return true
			}
		}
	}
	return false
}

// addCounters completes a load's evidence with the change between two readings.
func (t *Trial) addCounters(load *Load, before, after reading) error {
	change := map[*lab.Node]device.Counters{}
	load.ByHost = map[string]map[string]uint64{}
	for n := range after.hosts {
		own, err := after.hosts[n].Since(before.hosts[n])
		users, usersErr := after.users[n].Since(before.users[n])
		if err = errors.Join(err, usersErr); err != nil {
			return fmt.Errorf("host %s: %w", n.Spec.Name, err)
		}
		change[n] = own
		kept := map[string]uint64{}
		for name, v := range own {
			if v != 0 && (!strings.HasPrefix(name, "cpu.") || n.Spec.Name == experiment.DUT) {
				kept[name] = v
			}
			if strings.HasSuffix(name, ".pause_frames") {
				load.PauseFrames += int64(v)
			}
		}
		for name, v := range users {
			if load.Counters == nil {
				load.Counters = map[string]int64{}
			}
			load.Counters[n.Spec.Name+"."+name] = int64(v)
			kept[name] = v
		}
		load.ByHost[n.Spec.Name] = kept
	}
	for n, k := range after.sinks {
		was := before.sinks[n]
		load.Foreign += int64(k.Foreign - was.Foreign)
		load.Late += int64(k.Late - was.Late)
		load.SinkDrops += int64(k.Drops - was.Drops)
	}
	if before.device != nil && after.device != nil {
		load.Device = &judge.CPU{Ran: after.device.Ran - before.device.Ran, Waited: after.device.Waited - before.device.Waited}
	}
	t.addPorts(&load.Evidence, change)
	t.addDevice(&load.Evidence, change[t.Node(experiment.DUT)])
	return nil
}

// addPorts places each port's counters by where the port stands in the traffic.
func (t *Trial) addPorts(e *judge.Evidence, change map[*lab.Node]device.Counters) {
	type use struct {
		place **judge.Port
		node  *lab.Node
		port  string
	}
	seen := map[use]bool{}
	add := func(u use, packets string, drops ...string) {
		counters := change[u.node]
		n, known := counters[u.port+"."+packets]
		if seen[u] || !known {
			return
		}
		if seen[u] = true; *u.place == nil {
			*u.place = &judge.Port{}
		}
		p := *u.place
		p.Packets += int64(n)
		p.Virtual = !t.port(u.node, u.port).Physical && !traffic.OwnsPort(u.node.Spec)
		for _, name := range drops {
			p.Dropped += int64(counters[u.port+"."+name])
		}
	}
	dut := t.Node(experiment.DUT)
	for _, s := range t.Streams {
		add(use{&e.Sender, s.Sender, s.Sender.Spec.Port}, "tx_packets", "tx_dropped")
		add(use{&e.Receiver, s.Receiver, s.Receiver.Spec.Port}, "rx_packets", "rx_missed")
		if dut == nil {
			continue
		}
		in, out := dut.Spec.In, dut.Spec.Out
		if s.Back {
			in, out = out, in
		}
		add(use{&e.Ingress, dut, in}, "rx_packets", "rx_missed")
		if s.Receiver != dut {
			add(use{&e.Egress, dut, out}, "tx_packets", "tx_dropped", "qdisc_dropped")
		}
	}
	// A forwarder in user space may have taken the ports from the kernel.
	if e.Ingress != nil && e.Ingress.Packets < e.Passing().Received/2 {
		e.Ingress, e.Egress = nil, nil
	}
}

func (t *Trial) addDevice(e *judge.Evidence, counters device.Counters) {
	dut := t.Node(experiment.DUT)
	e.Wire, e.Terminal, e.LineRate = dut == nil, t.Case.Device.Mode == experiment.Receive, t.LineRate()
	e.Peers = slices.ContainsFunc(t.hosts(), func(n *lab.Node) bool { return n != dut && n.Spec.In != "" && n.Spec.Out != "" })
	if dut == nil {
		return
	}
	// Over veth the device runs on the sender's core, unless it has a queue of its own to overflow.
	source := t.Streams[0].Sender
	overVeth := t.Info.Kind == "remote" && t.port(source, source.Spec.Port).Driver == "veth" && e.Sender != nil && e.Sender.Dropped == 0
	e.SharedCore = t.Info.SharedCore || overVeth
	e.State = judge.State{Entries: int64(counters["state.entries"]), Limit: int64(counters["state.limit"]), Refused: int64(counters["state.refused"])}
	for q := 0; ; q++ {
		n, ok := counters[fmt.Sprintf("%s.rx_queue.%d", dut.Spec.In, q)]
		if !ok {
			break
		}
		e.Queues = append(e.Queues, n)
	}
	var stolen, total uint64
	for _, name := range slices.Collect(maps.Keys(counters)) {
		var cpu int
		if _, err := fmt.Sscanf(name, "cpu.%d.steal", &cpu); err == nil && (len(dut.Spec.CPUs) == 0 || slices.Contains(dut.Spec.CPUs, cpu)) {
			stolen, total = stolen+counters[name], total+counters[fmt.Sprintf("cpu.%d.total", cpu)]
		}
	}
	const fewest = 500 // ms; the kernel counts in ticks of ten
	if total >= fewest {
		e.Stolen = float64(stolen) / float64(total)
	}
	if a, ok := dut.Host.(interface{ Silence() time.Duration }); ok && a.Silence() >= time.Second {
		e.Silence = a.Silence()
	}
}
