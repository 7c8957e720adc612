package local

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
)

// maxLive caps the labs that are up at once. Each has three agents.
const maxLive = 12

const elsewhere = "use --lab with a vm or real hosts"

type localLab struct {
	Options
	info  lab.Info
	cores int   // that this process may use
	cpus  []int // reserved for the round
}

// New returns the local lab. The process must be Privileged.
func New(o Options) (lab.Lab, error) {
	cores, err := Cores()
	if err != nil {
		return nil, err
	}
	l := &localLab{Options: o, cores: len(cores), info: lab.Info{
		Name: "local", Hosts: path.Built, Speed: o.Speed, Live: maxLive, Own: true, Namespaces: true, System: runtime.GOOS,
		Duration: time.Second, Overhead: 120 * time.Millisecond,
	}}
	if err := l.adapt(); err != nil {
		return nil, err
	}
	why := whyShared(len(cores))
	if o.SharedCore {
		why = "as --shared-core asks"
	}
	if why != "" {
		l.info.SharedCore = true
		l.info.Notes = append(l.info.Notes, fmt.Sprintf("The device forwards on the generator's core (shared-core), %s. "+
			"Comparisons hold, but rates include the generator's work and so understate the device.", why))
	}
	return l, nil
}

func (l *localLab) Info() lab.Info { return l.info }

func (l *localLab) Close() error { return nil }

func (l *localLab) Check(c *experiment.Case) error {
	if err := checkSystem(c); err != nil {
		return err
	}
	switch cores := c.Device.Cores; {
	case c.Device.Image != "":
		return fault.Unsupportedf("%s: the local lab runs on this machine's kernel; %s", c.At("dut.image"), elsewhere)
	case c.Device.Jail:
		return fault.Unsupportedf("%s: the local lab's device is a namespace already, so there is no host to compare it with; %s",
			c.At("dut.jail"), elsewhere)
	case cores > 1 && l.info.SharedCore:
		return fault.Unsupportedf("%s = %d: a shared-core lab forwards on one core; run as root, or %s",
			c.At("dut.cores"), cores, elsewhere)
	case cores > 1 && 2*cores > l.cores:
		return fault.Unsupportedf("%s = %d needs %d cores, half of them to send, and this machine has %d; %s",
			c.At("dut.cores"), cores, 2*cores, l.cores, elsewhere)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Tuning)) {
		t, table := c.Tuning[name], "host."+name
		if name == experiment.DUT {
			table = name
		}
		for setting := range t.Boot {
			return fault.Unsupportedf("%s: the local lab never reboots; %s", c.At(table+".boot."+setting), elsewhere)
		}
		groOff := name == experiment.DUT && t.NIC.GRO != nil && !*t.NIC.GRO
		tsoOn := name == experiment.Source && t.NIC.TSO != nil && *t.NIC.TSO
		undoesOwnCore := (groOff || tsoOn) && !l.info.SharedCore
		if t.NIC.Queues != 0 || t.NIC.CPUs != "" || undoesOwnCore {
			return fault.Unsupportedf("%s.nic: the local lab sets queues, CPUs, GRO and TSO itself, "+
				"to give the device its core; set dut.cores, or %s", table, elsewhere)
		}
		for _, sysctl := range hostWide(t) {
			if !l.HostWide {
				return fault.Inputf("%s would change this whole machine, not only the lab; allow that with --host-wide, or %s",
					c.At(table+".sysctl."+sysctl), elsewhere)
			}
		}
	}
	return nil
}

// hostWide returns the sysctls that no namespace or jail has a copy of.
func hostWide(t experiment.Tuning) []string {
	names := slices.Sorted(maps.Keys(t.Sysctl))
	return slices.DeleteFunc(names, func(name string) bool { return device.InJail(runtime.GOOS, name) })
}

func (l *localLab) Reserve(ctx context.Context) (release func(), err error) {
	want := 2 * cmp.Or(l.Cores, 1)
	if l.cores > want {
		want++ // for the sink
	}
	l.cpus, release, err = Reserve(ctx, want, l.Progress)
	return release, err
}

// placement returns each host's CPUs in a case.
func (l *localLab) placement(c *experiment.Case) map[string][]int {
	n := cmp.Or(c.Device.Cores, 1)
	source := l.cpus[:n]
	dut := l.cpus[len(l.cpus)-n:]
	sink := l.cpus[:1]
	if l.info.SharedCore {
		dut, sink = source, dut
	} else if len(l.cpus) > 2*n {
		sink = l.cpus[n : n+1]
	}
	return map[string][]int{experiment.Source: source, experiment.DUT: dut, experiment.Peer: sink, experiment.Sink: sink}
}
