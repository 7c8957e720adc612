package load

import (
	"maps"
	"slices"
	"time"

	"twice/internal/experiment"
	"twice/internal/lab"
)

// cpuUse returns the share of a load's time for which each of the device's cores worked,
// given the first reading after it. It is nil where that work can't be told from other.
func (o *offering) cpuUse(after reading) map[int]float64 {
	worked := o.worked(after)
	if len(worked) == 0 || o.load.SharedCore || o.load.Busy <= 0 {
		return nil
	}
	use := map[int]float64{}
	for core, d := range worked {
		use[core] = min(1, d.Seconds()/o.load.Busy.Seconds())
	}
	return use
}

func (o *offering) worked(after reading) map[int]time.Duration {
	dut := o.dut()
	if o.Info.Namespaces || dut == nil {
		worked := map[int]time.Duration{}
		for core, ran := range after.cores {
			worked[core] = ran - o.before.cores[core]
		}
		return worked
	}
	// The kernel counts in hundredths of a second, and emptying a table is no part of the load.
	const shortest = 300 * time.Millisecond
	change, err := after.hosts[experiment.DUT].Since(o.before.hosts[experiment.DUT])
	if err != nil || o.load.Busy < shortest || o.renews() {
		return nil
	}
	worked := change.Worked()
	boot := dut.Host.Info().BootID
	sameMachine := func(n *lab.Node) bool { return n != dut && boot != "" && n.Host.Info().BootID == boot }
	if slices.ContainsFunc(o.Nodes, sameMachine) { // then the other cores do a tester's work
		maps.DeleteFunc(worked, func(core int, _ time.Duration) bool { return !slices.Contains(dut.Spec.CPUs, core) })
	}
	return worked
}
