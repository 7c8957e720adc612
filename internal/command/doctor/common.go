package doctor

import (
	"fmt"
	"strconv"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/sched"
	"twice/internal/base/shell"
	"twice/internal/base/wording"
	"twice/internal/packet/ether"
)

// This file has the judgements that both systems share. Each system brings the
// facts and the fix.

const (
	smallRing   = 1024 // descriptors: 69 µs of small frames at 10 Gb/s
	wantedRing  = 2048
	fullTable   = 0.8
	longChain   = 4 // states to a bucket when the table is full
	isolateFrom = 4 // CPUs; fewer leave none to spare
)

func (e *exam) hyperThreading(fix string, try choice) {
	e.find(Advice, "Hyper-threading is on. Two threads share a core, so a queue's rate depends on its neighbour's work. "+
		"Turning it off helps on some machines and hurts on others.", fix, try)
}

func (e *exam) queueCount(port string, have, want int, fix string, try ...choice) {
	why := "A queue is served by one core, so the other cores can't forward."
	if have > want {
		why = "Queues that share a CPU only add interrupts."
	}
	e.find(Advice, fmt.Sprintf("%s has %s where %d would suit its CPUs. %s",
		port, wording.Count(have, "receive queue"), want, why), fix, try...)
}

// irq is the interrupt of one receive queue.
type irq struct {
	number int
	cpus   []int // where it may run
}

// pinning checks that each queue has a CPU of its own. local lists the CPUs
// near the port, the first thread of each core first. pin words one command.
func (e *exam) pinning(port string, irqs []irq, local []int, pin func(irq, cpu int) string) {
	loose, used := 0, map[int]bool{}
	for _, q := range irqs {
		if len(q.cpus) > 1 {
			loose++
		}
		used[q.cpus[0]] = true
	}
	switch {
	case loose > 0:
		e.repin(irqs, local, pin, Advice,
			fmt.Sprintf("%s has %s that may run on several CPUs. A queue that moves loses its cache, and two may land on one core.",
				port, wording.Count(loose, "queue interrupt")))
	case len(used) < min(len(irqs), len(local)):
		e.repin(irqs, local, pin, Warning,
			fmt.Sprintf("The %d queues of %s share %s. That fills up while other cores stand idle.",
				len(irqs), port, wording.Count(len(used), "CPU")))
	}
}

// numa checks that the queues are served on the port's own node.
func (e *exam) numa(port string, node int, irqs []irq, local []int, pin func(irq, cpu int) string) {
	far := 0
	for _, q := range irqs {
		if len(among(q.cpus, local)) < len(q.cpus) {
			far++
		}
	}
	if far > 0 {
		e.repin(irqs, local, pin, Warning,
			fmt.Sprintf("%s is on NUMA node %d, but %d of its %d queues may be served from another. "+
				"Each of their packets then crosses the link between the sockets.", port, node, far, len(irqs)))
	}
}

// repin records a finding whose fix deals the interrupts out to the local CPUs.
func (e *exam) repin(irqs []irq, local []int, pin func(irq, cpu int) string, severity Severity, message string) {
	var lines []string
	for i, q := range irqs {
		lines = append(lines, pin(q.number, local[i%len(local)]))
	}
	used := local[:min(len(irqs), len(local))]
	e.find(severity, message, strings.Join(lines, "\n"), nic("cpus", untouched, sched.FormatList(used)))
}

func (e *exam) lro(port, fix string) {
	e.find(Warning, port+" has LRO on. It merges TCP segments in a way that can't be undone, which a router must not do.",
		fix, nic("lro", true, false))
}

func (e *exam) segmentation(port string, on []string, fix string) {
	var try []choice
	for _, name := range on {
		try = append(try, nic(strings.ToLower(name), true, false))
	}
	e.find(Advice, fmt.Sprintf("%s has %s on. Such offloads serve bulk TCP, and cost time on each small packet that can't use them.",
		port, strings.Join(on, " and ")), fix, try...)
}

func (e *exam) pause(port, fix string) {
	e.find(Warning, port+" has flow control on. "+
		"Pause frames slow the sender down and no drop is counted, so an overloaded device looks lossless.", fix, nic("pause", true, false))
}

func (e *exam) ring(port string, have int, fix string, try choice) {
	e.find(Advice, fmt.Sprintf("The receive ring of %s holds %d frames. "+
		"A short stall overflows it, which lowers the rate without loss.", port, have), fix, try)
}

func (e *exam) unmoderated(port, fix string, try ...choice) {
	e.find(Advice, port+" has no interrupt moderation. "+
		"That is best for latency, but below overload nearly each packet costs an interrupt.", fix, try...)
}

func (e *exam) redirects(names []string) {
	if len(names) > 0 {
		why := "A packet that leaves by the port where it came in may then cost a message to its sender."
		if e.host.System == "FreeBSD" {
			why = "Some releases then forward every packet on their slow path."
		}
		e.find(Advice, "ICMP redirects are on. "+why,
			sysctlFix(names, "0"), choice{table: "sysctl", names: names, together: "redirects", values: []any{1, 0}})
	}
}

// neighbours takes a command for each entry that can expire.
func (e *exam) neighbours(port string, fixes []string) {
	const most = 8
	if len(fixes) > 0 {
		e.find(Advice, fmt.Sprintf("%s has %s that can expire. Under overload the answer to a new request may be lost, "+
			"and the traffic then stops.", port, wording.Count(len(fixes), "neighbour")),
			strings.Join(fixes[:min(len(fixes), most)], "\n"))
	}
}

// stateTable checks a firewall's table. raise and rehash give the fix for a
// new limit and a new number of buckets.
func (e *exam) stateTable(name string, used, limit, buckets int, raise, rehash func(int) (string, []choice)) {
	if limit > 0 && float64(used) >= fullTable*float64(limit) {
		fix, try := raise(4 * limit)
		e.find(Warning, fmt.Sprintf("The state table of %s holds %d of at most %d entries. Once it is full, new flows are dropped.",
			name, used, limit), fix, try...)
	}
	if buckets > 0 && limit/buckets > longChain {
		fix, try := rehash(ether.PowerOfTwo(limit))
		e.find(Advice, fmt.Sprintf("The state table of %s has %d buckets for up to %d entries. "+
			"When it fills, each packet walks a chain of about %d.", name, buckets, limit, limit/buckets), fix, try...)
	}
}

// sysctlTo is a raise or rehash for a sysctl.
func sysctlTo(name string, today int) func(int) (string, []choice) {
	return func(n int) (string, []choice) {
		return sysctlFix([]string{name}, strconv.Itoa(n)), []choice{sysctl(name, today, n)}
	}
}

func (e *exam) mitigations(which []string, fix string, try ...choice) {
	if len(which) > 0 {
		e.find(Advice,
			fmt.Sprintf("CPU mitigations are on: %s. They cost time on each packet, so compare only hosts that have the same. "+
				"They also protect the host: keep them wherever it runs code that you don't trust.", strings.Join(which, ", ")),
			"only on an isolated test machine: "+fix, try...)
	}
}

func (e *exam) turbo(fix string) {
	e.find(Advice, "Turbo is on. The clock then follows the temperature and the number of busy cores, "+
		"which adds noise and bends a curve over cores.", fix)
}

func (e *exam) isolation(fix string) {
	e.find(Advice, "No CPU is kept free of ordinary processes. One that wakes on a forwarding core takes its time from the packets.", fix)
}

func (e *exam) debugKernel(options []string, fix string) {
	if len(options) > 0 {
		e.find(Warning, fmt.Sprintf("This is a debug kernel, with %s. The checks can cost more than the forwarding, "+
			"so its rates say little about a production kernel.", strings.Join(options, ", ")), fix)
	}
}

// load takes the text of the load averages.
func (e *exam) load(name, text string, cpus int) {
	fields := append(strings.Fields(strings.Trim(text, "{}")), "")
	load, err := strconv.ParseFloat(fields[0], 64)
	if err != nil {
		e.garbled(name)
	} else if load >= max(1, float64(cpus)/4) {
		e.find(Warning, fmt.Sprintf("The load average is %.1f on %s. Other work takes time and cache from a measurement.",
			load, wording.Count(cpus, "CPU")), "find the work with 'top', and stop it or wait for it")
	}
}

func sysctlFix(names []string, value string) string {
	words := []string{"sysctl"}
	for _, name := range names {
		words = append(words, shell.Quote(name)+"="+value)
	}
	return strings.Join(words, " ")
}

// firstThreadsFirst orders CPUs so that queues get a core each before they share one.
func firstThreadsFirst(cpus, cores []int) []int {
	return lists.AppendNew(among(cpus, cores), cpus...)
}
