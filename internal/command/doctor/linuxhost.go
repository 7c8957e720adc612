package doctor

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/sched"
	"twice/internal/base/wording"
	"twice/internal/plan/device"
)

const cpuDir = "sys/devices/system/cpu/"

type linux struct {
	*exam
}

func examineLinux(e *exam) {
	l := linux{e}
	e.host.Release = e.text("proc/sys/kernel/osrelease")
	e.host.Ports = l.ports()
	e.check("debug-kernel", l.checkDebug)
	e.check("busy-cpu", l.checkLoad)
	e.check("hyper-threading", l.checkThreads)
	e.check("turbo", l.checkTurbo)
	e.check("power-saving", l.checkGovernor)
	e.check("isolation", l.checkIsolation)
	e.check("irqbalance", l.checkIrqbalance)
	e.check("managed-host", l.checkManagers)
	e.check("receive-budget", l.checkBudget)
	if e.router {
		e.check("mitigations", l.checkMitigations)
		e.check("redirects", l.checkRedirects)
		e.check("state-table", l.checkConntrack)
	}
	for _, port := range e.host.Ports {
		examineLinuxPort(l, port)
	}
}

func (l linux) ports() []string {
	ports := append([]string{}, strings.Fields(l.text(portsFile))...)
	if len(ports) > 0 {
		return ports
	}
	for _, name := range l.glob("sys/class/net/*/operstate") {
		dir := path.Dir(name)
		// Drivers that don't track the link report "unknown".
		state := l.text(name)
		physical := l.has(dir+"/device/uevent") || l.has(dir+"/device/numa_node")
		if physical && (state == "up" || state == "unknown") {
			ports = append(ports, path.Base(dir))
		}
	}
	return ports
}

// cpuList is need for a list of CPUs.
func (l linux) cpuList(name string) []int {
	text, ok := l.need(name)
	cpus := parseCPUs(text)
	if ok && cpus == nil {
		l.garbled(name)
	}
	return cpus
}

// cores keeps the first thread of each core.
func (l linux) cores(cpus []int) []int {
	return slices.DeleteFunc(slices.Clone(cpus), func(cpu int) bool {
		siblings := among(parseCPUs(l.text(fmt.Sprintf("%scpu%d/topology/thread_siblings_list", cpuDir, cpu))), cpus)
		return len(siblings) > 0 && siblings[0] != cpu
	})
}

// Options that cost on each packet. Distributions' kernels have others with
// DEBUG in their names, which are cheap or do nothing until asked.
var linuxDebugOptions = []string{
	"PROVE_LOCKING", "LOCKDEP", "LOCK_STAT", "KASAN", "KCSAN", "KMSAN", "DEBUG_KMEMLEAK", "DEBUG_OBJECTS",
	"DEBUG_SPINLOCK", "DEBUG_PREEMPT", "DEBUG_NET", "SLUB_DEBUG_ON", "DEBUG_PAGEALLOC_ENABLE_DEFAULT", "KCOV_INSTRUMENT_ALL",
}

func (l linux) checkDebug() {
	cmdline, _ := l.need("proc/cmdline")
	for _, word := range strings.Fields(cmdline) {
		name, value, _ := strings.Cut(word, "=")
		if (name == "slub_debug" || name == "slab_debug") && value != "-" || name == "debug_pagealloc" && value == "on" {
			l.debugKernel([]string{word}, "take "+word+" off the kernel command line, and reboot")
		}
	}
	config, ok := l.need("commands/kernel-config")
	if ok && !strings.Contains(config, "CONFIG_") {
		l.garbled("commands/kernel-config")
	}
	lines := strings.Fields(config)
	var on []string
	for _, option := range linuxDebugOptions {
		if slices.Contains(lines, "CONFIG_"+option+"=y") {
			on = append(on, option)
		}
	}
	l.debugKernel(on, "boot a production kernel, or rebuild after: scripts/config -d "+strings.Join(on, " -d "))
}

func (l linux) checkLoad() {
	online := l.cpuList(cpuDir + "online")
	if text, ok := l.need("proc/loadavg"); ok && online != nil {
		l.load("proc/loadavg", text, len(online))
	}
}

func (l linux) checkThreads() {
	var on bool
	if l.offers(cpuDir + "smt/active") {
		active, _ := l.number(cpuDir + "smt/active")
		on = active == 1
	} else if _, ok := l.need(cpuDir + "cpu0/topology/thread_siblings_list"); ok {
		online := l.cpuList(cpuDir + "online")
		on = len(l.cores(online)) < len(online)
	}
	if on {
		l.hyperThreading("echo off > /"+cpuDir+"smt/control", boot("nosmt", false, true))
	}
}

func (l linux) checkTurbo() {
	for _, knob := range []struct {
		name string
		off  int
	}{{cpuDir + "intel_pstate/no_turbo", 1}, {cpuDir + "cpufreq/boost", 0}} {
		if l.offers(knob.name) {
			if n, ok := l.number(knob.name); ok && n != knob.off {
				l.turbo(fmt.Sprintf("echo %d > /%s", knob.off, knob.name))
			}
			return
		}
	}
	l.lacks("the kernel has no switch for turbo, so the firmware or the hypervisor decides")
}

func (l linux) checkGovernor() {
	const pattern = cpuDir + "cpu[0-9]*/cpufreq/scaling_governor"
	names := l.glob(pattern)
	if len(names) == 0 {
		l.lacks("the kernel does not control the CPUs' clock")
	}
	for _, name := range names {
		governor, ok := l.need(name)
		if ok && governor != "performance" {
			l.find(Warning, fmt.Sprintf("The CPU governor is %q. "+
				"The clock rises only some time after the load does, so short trials read low and vary.", governor),
				"echo performance | tee /"+pattern)
		}
		if governor != "performance" {
			return
		}
	}
}

func (l linux) checkIsolation() {
	online := l.cpuList(cpuDir + "online")
	if online == nil {
		return
	}
	if len(online) < isolateFrom {
		l.lacks("%s are too few to set some apart", wording.Count(len(online), "CPU"))
	} else if isolated, ok := l.need(cpuDir + "isolated"); ok && isolated == "" {
		l.isolation(fmt.Sprintf("on a machine that only forwards, boot with: isolcpus=%[1]s nohz_full=%[1]s rcu_nocbs=%[1]s",
			sched.FormatList(online[len(online)/isolateFrom:])))
	}
}

func (l linux) checkIrqbalance() {
	if running, _ := l.need("commands/irqbalance"); running != "" {
		l.find(Warning, "irqbalance is running. It moves the queues' interrupts in the middle of a trial, and undoes any pinning.",
			"systemctl stop irqbalance")
	}
}

// A tree that an earlier version recorded has no answer, and is not asked for one.
func (l linux) checkManagers() {
	for _, m := range device.ParseManagers(l.text("commands/managers")) {
		if m.Port == "" || slices.Contains(l.host.Ports, m.Port) {
			l.find(Warning, m.Harm()+".", m.Remedy())
		}
	}
}

func (l linux) checkBudget() {
	const defaultWeight, defaultBudget = 64, 300
	if weight, ok := l.number("proc/sys/net/core/dev_weight"); ok && weight < defaultWeight {
		l.find(Advice,
			fmt.Sprintf("net.core.dev_weight is %d, below the default. Backlog queues are then served in small batches.", weight),
			sysctlFix([]string{"net.core.dev_weight"}, strconv.Itoa(defaultWeight)), sysctl("net.core.dev_weight", weight, defaultWeight))
	}
	budget, ok := l.number("proc/sys/net/core/netdev_budget")
	stat, ok2 := l.need("proc/net/softnet_stat")
	if !ok || !ok2 {
		return
	}
	// A row for each CPU, in hex: packets, drops, and polls that ran out of budget.
	var packets, squeezed float64
	for line := range strings.Lines(stat) {
		var processed, dropped, squeezes uint32
		if _, err := fmt.Sscanf(line, "%x %x %x", &processed, &dropped, &squeezes); err != nil {
			l.garbled("proc/net/softnet_stat")
			return
		}
		packets += float64(processed)
		squeezed += float64(squeezes)
	}
	want := max(2*budget, 2*defaultBudget)
	fix, try := sysctlTo("net.core.netdev_budget", budget)(want)
	switch {
	case budget < defaultBudget:
		l.find(Advice, fmt.Sprintf("net.core.netdev_budget is %d, below the default. "+
			"Receiving then stops and starts again after few packets.", budget), fix, try...)
	case squeezed >= 1000 && squeezed*float64(budget) > 0.01*packets:
		l.find(Advice, fmt.Sprintf("Receiving ran out of its budget of %d packets %.0f times since boot. "+
			"Each time, packets waited in the ring while other work ran.", budget, squeezed), fix, try...)
	}
}

func (l linux) checkMitigations() {
	names := l.glob(cpuDir + "vulnerabilities/*")
	if len(names) == 0 {
		l.need(cpuDir + "vulnerabilities")
	}
	// Some stay on whatever the command line says, so nothing is left to advise.
	if slices.Contains(strings.Fields(l.text("proc/cmdline")), "mitigations=off") {
		return
	}
	var on []string
	for _, name := range names {
		if state, _ := l.need(name); strings.HasPrefix(state, "Mitigation") && path.Base(name) != "spectre_v1" {
			on = append(on, path.Base(name))
		}
	}
	today := "auto"
	for _, word := range strings.Fields(l.text("proc/cmdline")) {
		if value, ok := strings.CutPrefix(word, "mitigations="); ok {
			today = value
		}
	}
	l.mitigations(on, "boot with mitigations=off", boot("mitigations", today, "off"))
}

// A port sends redirects if either its own setting or "all" says so.
func (l linux) checkRedirects() {
	var on []string
	for _, port := range append([]string{"all"}, l.host.Ports...) {
		name := "proc/sys/net/ipv4/conf/" + port + "/send_redirects"
		if port != "all" && !l.offers(name) {
			continue // it has no IPv4, or its own check says that it is missing
		}
		if n, _ := l.number(name); n != 0 {
			on = append(on, "net.ipv4.conf."+strings.ReplaceAll(port, ".", "/")+".send_redirects")
		}
	}
	l.redirects(on)
}

func (l linux) checkConntrack() {
	const file, name = "proc/sys/net/netfilter/nf_conntrack_", "net.netfilter.nf_conntrack_"
	if !l.offers(file + "max") {
		l.lacks("connection tracking is not loaded")
		return
	}
	limit, _ := l.number(file + "max")
	used, _ := l.number(file + "count")
	buckets, _ := l.number(file + "buckets")
	l.stateTable("conntrack", used, limit, buckets, sysctlTo(name+"max", limit), sysctlTo(name+"buckets", buckets))
}
