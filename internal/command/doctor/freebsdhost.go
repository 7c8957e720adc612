package doctor

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/sched"
	"twice/internal/base/wording"
	"twice/internal/packet/queues"
)

type freebsd struct {
	*exam
	sysctls map[string]string
}

func examineFreeBSD(e *exam) {
	f := freebsd{e, queues.ParseSysctl(e.text("commands/sysctl"))}
	e.host.Release = f.sysctls["kern.osrelease"]
	e.host.Ports = f.ports()
	e.check("debug-kernel", f.checkDebug)
	e.check("busy-cpu", f.checkLoad)
	e.check("hyper-threading", f.checkThreads)
	e.check("turbo", f.checkTurbo)
	e.check("power-saving", f.checkPower)
	e.check("isolation", f.checkIsolation)
	e.check("entropy", f.checkEntropy)
	e.check("chelsio-capabilities", f.checkChelsio)
	if e.router {
		e.check("mitigations", f.checkMitigations)
		e.check("redirects", f.checkRedirects)
		e.check("state-table", f.checkStates)
	}
	for _, port := range e.host.Ports {
		examineFreeBSDPort(f, port)
	}
}

// needSysctl returns a sysctl that every host has.
func (f freebsd) needSysctl(name string) (string, bool) {
	value, ok := f.sysctls[name]
	if _, read := f.need("commands/sysctl"); read && !ok {
		f.unread("The sysctl "+name+" is missing", "run on the host itself, outside any jail, or record it again")
	}
	return value, ok
}

// knob returns a sysctl that only some hosts have, as far as it is a number.
// Bit fields read like "3<PAUSE_RX,PAUSE_TX>".
func (f freebsd) knob(name string) (int, bool) {
	if _, read := f.need("commands/sysctl"); !read {
		return 0, false
	}
	text, ok := f.sysctls[name]
	if !ok {
		return 0, false
	}
	text, _, isBits := strings.Cut(text, "<")
	base := 10
	if isBits {
		base = 16
	}
	n, err := strconv.ParseInt(text, base, 0)
	if err != nil {
		f.garbled("The sysctl " + name)
	}
	return int(n), err == nil
}

// needKnob is knob for a sysctl that every host has.
func (f freebsd) needKnob(name string) (int, bool) {
	if _, ok := f.needSysctl(name); !ok {
		return 0, false
	}
	return f.knob(name)
}

// lacks claims nothing where no sysctl could be read.
func (f freebsd) lacks(format string, args ...any) {
	if _, read := f.need("commands/sysctl"); read {
		f.exam.lacks(format, args...)
	}
}

func (f freebsd) cpus() []int {
	n, _ := f.needKnob("hw.ncpu")
	return parseCPUs(fmt.Sprintf("0-%d", n-1))
}

// cores keeps the first thread of each core. Siblings have adjacent numbers.
func (f freebsd) cores(cpus []int) []int {
	threads := f.threads()
	return slices.DeleteFunc(slices.Clone(cpus), func(cpu int) bool { return cpu%threads != 0 })
}

func (f freebsd) threads() int {
	threads, _ := f.knob("kern.smp.threads_per_core")
	if f.sysctls["machdep.hyperthreading_allowed"] == "0" {
		return 1
	}
	return max(1, threads)
}

func loaderFix(settings ...string) string {
	return "add to /boot/loader.conf, and reboot: " + strings.Join(settings, " ")
}

func (f freebsd) checkDebug() {
	config, _ := f.need("commands/kernel-config")
	words := strings.Fields(config)
	var on []string
	for _, option := range []string{"WITNESS", "INVARIANTS", "DIAGNOSTIC", "KASAN", "KMSAN", "KCSAN", "LOCK_PROFILING"} {
		_, feature := f.sysctls["kern.features."+strings.ToLower(option)]
		if feature || slices.Contains(words, option) || option == "WITNESS" && f.sysctls["debug.witness.watch"] != "" {
			on = append(on, option)
		}
	}
	f.debugKernel(on, "boot a release kernel, or in /usr/src: make kernel KERNCONF=GENERIC-NODEBUG")
}

func (f freebsd) checkLoad() {
	if text, ok := f.needSysctl("vm.loadavg"); ok && f.cpus() != nil {
		f.load("The sysctl vm.loadavg", text, len(f.cpus()))
	}
}

func (f freebsd) checkThreads() {
	const name = "machdep.hyperthreading_allowed"
	allowed, ok := f.knob(name)
	if !ok {
		f.lacks("there is no %s", name)
	} else if allowed != 0 && len(f.cpus()) > 1 {
		if threads, _ := f.needKnob("kern.smp.threads_per_core"); threads > 1 {
			f.hyperThreading(loaderFix(name+`="0"`), boot(name, 1, 0))
		}
	}
}

// clocks returns the CPU's clock and its highest without turbo, in MHz. Turbo
// is listed as a level 1 MHz above that.
func (f freebsd) clocks() (now, nominal int, ok bool) {
	var levels []int
	for _, level := range strings.Fields(f.sysctls["dev.cpu.0.freq_levels"]) {
		mhz, _, _ := strings.Cut(level, "/")
		if n, err := strconv.Atoi(mhz); err == nil {
			levels = append(levels, n)
		}
	}
	now, ok = f.knob("dev.cpu.0.freq")
	if !ok || len(levels) < 2 {
		return 0, 0, false
	}
	if levels[0] == levels[1]+1 {
		return now, levels[1], true
	}
	return now, levels[0], true
}

func (f freebsd) checkTurbo() {
	if now, nominal, ok := f.clocks(); !ok {
		f.lacks("the kernel has no switch for turbo, so the firmware or the hypervisor decides")
	} else if now > nominal {
		f.turbo(fmt.Sprintf("sysctl dev.cpu.0.freq=%d", nominal))
	}
}

func (f freebsd) checkPower() {
	var saving []string
	all := f.matching(`^dev\.hwpstate_intel\.\d+\.epp$`)
	for _, name := range all {
		if epp, _ := f.knob(name); epp > 0 {
			saving = append(saving, name)
		}
	}
	const why = " The clock rises only some time after the load does, if at all, so short trials read low and vary."
	switch now, nominal, ok := f.clocks(); {
	case saving != nil:
		f.find(Warning, "The CPUs are set to save energy."+why, sysctlFix(saving, "0"))
	case ok && now < nominal:
		f.find(Warning, fmt.Sprintf("The CPUs run at %d of %d MHz.%s", now, nominal, why),
			fmt.Sprintf("service powerd onestop\nsysctl dev.cpu.0.freq=%d", nominal))
	case !ok && all == nil:
		f.lacks("the kernel does not control the CPUs' clock")
	}
}

// matching returns the names of the sysctls that match, in order.
func (f freebsd) matching(pattern string) (names []string) {
	re := regexp.MustCompile(pattern)
	for _, name := range slices.Sorted(maps.Keys(f.sysctls)) {
		if re.MatchString(name) {
			names = append(names, name)
		}
	}
	return names
}

// masks reads cpuset's lines of "irq 264 mask: 0, 1" by their number.
func masks(text string) map[int][]int {
	found := map[int][]int{}
	for line := range strings.Lines(text) {
		head, list, _ := strings.Cut(line, " mask: ")
		if words := strings.Fields(head); len(words) == 2 {
			if id, err := strconv.Atoi(words[1]); err == nil {
				found[id] = parseCPUs(list)
			}
		}
	}
	return found
}

func (f freebsd) checkIsolation() {
	cpus := f.cpus()
	if cpus == nil {
		return
	}
	if len(cpus) < isolateFrom {
		f.lacks("%s are too few to set some apart", wording.Count(len(cpus), "CPU"))
	} else if text, ok := f.need("commands/default-cpuset"); ok {
		if set := masks(text)[1]; set == nil {
			f.garbled("commands/default-cpuset")
		} else if len(set) >= len(cpus) {
			f.isolation("on a machine that only forwards: cpuset -s 1 -l " + sched.FormatList(cpus[:len(cpus)/isolateFrom]))
		}
	}
}

func (f freebsd) checkEntropy() {
	const name, ethernet, interrupts = "kern.random.harvest.mask", 32, 128
	if mask, _ := f.needKnob(name); mask&(ethernet|interrupts) != 0 {
		fix, try := sysctlTo(name, mask)(mask &^ (ethernet | interrupts))
		f.find(Advice, "The random generator harvests entropy from Ethernet frames or interrupts. "+
			"All cores then contend for its buffer; its other sources remain without them.", fix, try...)
	}
}

func (f freebsd) checkChelsio() {
	var tunables, settings []string
	for _, name := range f.matching(`^dev\.t\dnex\.\d+\.(toe|rdma|iscsi|fcoe)caps$`) {
		tunable := "hw.cxgbe." + name[strings.LastIndexByte(name, '.')+1:] + "_allowed"
		if caps, _ := f.knob(name); caps != 0 && !slices.Contains(tunables, tunable) {
			tunables = append(tunables, tunable)
			settings = append(settings, tunable+`="0"`)
		}
	}
	if tunables != nil {
		f.find(Advice, "A Chelsio card reserves resources for TCP, RDMA or storage offload. "+
			"A router uses none of them, and forwards faster with the resources free.",
			loaderFix(settings...), choice{table: "boot", names: tunables, together: "chelsio_offloads", values: []any{-1, 0}})
	}
	for _, name := range f.matching(`^dev\.[a-z]+\.\d+\.%parent$`) {
		if card, ok := chelsioCard(f.sysctls[name]); ok {
			f.needSysctl(card + ".toecaps")
		}
	}
}

// chelsioCard turns "t5nex0" into "dev.t5nex.0".
func chelsioCard(device string) (root string, ok bool) {
	if len(device) < 6 || device[0] != 't' || device[2:5] != "nex" {
		return "", false
	}
	return "dev." + device[:5] + "." + device[5:], true
}

func (f freebsd) checkMitigations() {
	var on, settings []string
	var try []choice
	known := false
	for _, m := range []struct {
		label, state, tunable string
		off                   int
	}{
		{"PTI", "vm.pmap.pti", "vm.pmap.pti", 0},
		{"IBRS", "hw.ibrs_active", "hw.ibrs_disable", 1},
		{"MDS", "hw.mds_disable", "hw.mds_disable", 0},
	} {
		state, ok := f.knob(m.state)
		known = known || ok
		if state != 0 {
			today, _ := f.knob(m.tunable)
			on = append(on, m.label)
			settings = append(settings, fmt.Sprintf(`%s="%d"`, m.tunable, m.off))
			try = append(try, boot(m.tunable, today, m.off))
		}
	}
	if !known {
		f.lacks("the kernel has no switches for CPU mitigations")
	}
	f.mitigations(on, loaderFix(settings...), try...)
}

func (f freebsd) checkRedirects() {
	var on []string
	if n, _ := f.needKnob("net.inet.ip.redirect"); n != 0 {
		on = append(on, "net.inet.ip.redirect")
	}
	if n, _ := f.knob("net.inet6.ip6.redirect"); n != 0 {
		on = append(on, "net.inet6.ip6.redirect")
	}
	f.redirects(on)
}

func (f freebsd) checkStates() {
	const ipfw, hash = "net.inet.ip.fw.dyn_", "net.pf.states_hashsize"
	limit, hasIPFW := f.knob(ipfw + "max")
	if hasIPFW {
		used, _ := f.needKnob(ipfw + "count")
		buckets, _ := f.needKnob(ipfw + "buckets")
		f.stateTable("ipfw", used, limit, buckets, sysctlTo(ipfw+"max", limit), sysctlTo(ipfw+"buckets", buckets))
	}
	buckets, hasPF := f.knob(hash)
	if hasPF {
		f.stateTable("pf", f.pfctl("pf-info", `current entries\s+(\d+)`), f.pfctl("pf-limits", `(?m)^states\s+hard limit\s+(\d+)`), buckets,
			func(n int) (string, []choice) {
				return fmt.Sprintf("put 'set limit states %d' in /etc/pf.conf, then: pfctl -f /etc/pf.conf", n), nil
			},
			func(n int) (string, []choice) {
				return loaderFix(fmt.Sprintf(`%s="%d"`, hash, n)), []choice{boot(hash, buckets, n)}
			})
	}
	if !hasIPFW && !hasPF {
		f.lacks("neither pf nor ipfw is loaded")
	}
}

func (f freebsd) pfctl(report, pattern string) (n int) {
	text, ok := f.need("commands/" + report)
	if m := regexp.MustCompile(pattern).FindStringSubmatch(text); m != nil {
		n, _ = strconv.Atoi(m[1])
	} else if ok {
		f.garbled("commands/" + report)
	}
	return n
}
