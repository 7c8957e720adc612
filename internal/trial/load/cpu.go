package load

import (
	"maps"
	"slices"
	"time"

	"twice/internal/experiment"
	"twice/internal/lab"
)

// shortestCounted is the least work that the kernel's hundredths of a second can show.
const shortestCounted = 300 * time.Millisecond

// work is how long each of the device's cores worked during a load.
type work struct {
	load    time.Duration
	whole   map[int]time.Duration // at anything
	threads map[int]time.Duration // for this device, where it shares them with other cases
}

// workUntil takes the first reading after the load.
func (o *offering) workUntil(after reading) work {
	w := work{load: o.load.Busy, threads: map[int]time.Duration{}}
	if change, err := after.hosts[experiment.DUT].Since(o.before.hosts[experiment.DUT]); err == nil {
		w.whole = change.Worked()
	}
	for core, ran := range after.cores {
		w.threads[core] = ran - o.before.cores[core]
	}
	return w
}

// addCPU gives each load the share of its time for which each of the device's cores worked.
// It gives none where that work can't be told from other.
func addCPU(offerings []*offering) {
	var all []work
	for _, o := range offerings {
		all = append(all, o.work)
	}
	for i, threads := range withoutWakeUps(all) {
		o := offerings[i]
		worked := threads
		if !o.Info.Namespaces {
			worked = o.ownCores()
		}
		if len(worked) == 0 || o.load.SharedCore || o.load.Busy <= 0 {
			continue
		}
		o.load.CPU = map[int]float64{}
		for core, d := range worked {
			o.load.CPU[core] = min(1, d.Seconds()/o.load.Busy.Seconds())
		}
	}
}

// withoutWakeUps returns the threads' times of loads that took turns. The scheduler also charges a thread
// for the time that its idle core takes to wake, which in a virtual machine can add a quarter. So whatever
// they have beyond the core's own busy time is taken off, most from those that sleep and wake most often.
func withoutWakeUps(all []work) (times []map[int]time.Duration) {
	wakes := func(w work, core int) float64 {
		ran := w.threads[core].Seconds()
		return ran * max(0, 1-ran/max(w.load, 1).Seconds())
	}
	for _, w := range all {
		own := maps.Clone(w.threads)
		for core := range own {
			var ran, busy time.Duration
			var allWakes float64
			for _, other := range all {
				ran += other.threads[core]
				busy = max(busy, other.whole[core])
				allWakes += wakes(other, core)
			}
			if busy >= shortestCounted && ran > busy && allWakes > 0 {
				excess := float64(ran-busy) * wakes(w, core) / allWakes
				own[core] = max(0, own[core]-time.Duration(excess))
			}
		}
		times = append(times, own)
	}
	return times
}

// ownCores returns the work of a device that has a kernel to itself.
func (o *offering) ownCores() map[int]time.Duration {
	dut := o.dut()
	if dut == nil || o.load.Busy < shortestCounted || o.renews() { // emptying a table is no part of the load
		return nil
	}
	worked, boot := o.work.whole, dut.Host.Info().BootID
	sameMachine := func(n *lab.Node) bool { return n != dut && boot != "" && n.Host.Info().BootID == boot }
	if slices.ContainsFunc(o.Nodes, sameMachine) { // then the other cores do a tester's work
		maps.DeleteFunc(worked, func(core int, _ time.Duration) bool { return !slices.Contains(dut.Spec.CPUs, core) })
	}
	return worked
}
