package device

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"twice/internal/packet/queues"
)

// FactsScript returns a script whose output is for ParseFacts.
func FactsScript(system string) string {
	var q query
	q.add("kernel", "uname -r")
	q.add("build", "uname -v")
	q.add("machine", "uname -m")
	systemNamed(system).askFacts(&q)
	return q.onHost()
}

// ParseFacts returns what identifies a host: system, release, kernel, build,
// machine, cpu, cpus, memory (bytes), cmdline, mitigations, virtualisation,
// governor and smt. What the host doesn't tell is absent.
func ParseFacts(system string, output []byte) map[string]string {
	s := sections(output)
	facts := map[string]string{"system": system}
	for _, name := range []string{"kernel", "build", "machine", "cpus", "cmdline", "governor", "smt"} {
		facts[name] = s[name]
	}
	systemNamed(system).readFacts(facts, s)
	for name, value := range facts {
		facts[name] = strings.Join(strings.Fields(strings.ToValidUTF8(value, "?")), " ")
	}
	maps.DeleteFunc(facts, func(_, value string) bool { return value == "" })
	return facts
}

// pairs reads lines of a name, a separator and a value.
func pairs(text, separator string) map[string]string {
	all := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(line, separator); ok {
			all[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
	return all
}

func (linux) askFacts(q *query) {
	q.add("os", "cat /etc/os-release")
	q.add("cpuinfo", "sed '/^$/q' /proc/cpuinfo")
	q.add("cpus", "grep -c '^cpu[0-9]' /proc/stat")
	q.add("meminfo", "grep MemTotal /proc/meminfo")
	q.add("cmdline", "cat /proc/cmdline")
	q.add("vulnerabilities", "cd /sys/devices/system/cpu/vulnerabilities && grep . *")
	q.add("governor", "cat /sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")
	q.add("smt", "cat /sys/devices/system/cpu/smt/control")
	q.add("vendor", "cat /sys/class/dmi/id/sys_vendor")
}

func (linux) readFacts(facts, s map[string]string) {
	cpu := pairs(s["cpuinfo"], ":")
	facts["release"] = strings.Trim(pairs(s["os"], "=")["PRETTY_NAME"], `"'`)
	facts["cpu"] = cmp.Or(cpu["model name"], cpu["cpu"], cpu["uarch"], cpu["CPU part"])
	if kB := number(after(strings.Fields(s["meminfo"]), "MemTotal:")); kB > 0 {
		facts["memory"] = strconv.FormatUint(kB*1024, 10)
	}
	if flags, ok := cpu["flags"]; ok { // only x86 tells
		facts["virtualisation"] = "none"
		if slices.Contains(strings.Fields(flags), "hypervisor") {
			facts["virtualisation"] = cmp.Or(strings.TrimSpace(s["vendor"]), "guest")
		}
	}
	if flaws := pairs(s["vulnerabilities"], ":"); len(flaws) > 0 {
		facts["mitigations"] = linuxMitigations(flaws)
	}
}

// linuxMitigations sorts the flaws that affect the CPU by whether they are mitigated.
func linuxMitigations(flaws map[string]string) string {
	var on, off []string
	for _, name := range slices.Sorted(maps.Keys(flaws)) {
		switch state := flaws[name]; {
		case strings.Contains(state, "Not affected") && !strings.HasPrefix(state, "Mitigation"):
		case strings.Contains(state, "Mitigation"):
			on = append(on, name)
		default:
			off = append(off, name)
		}
	}
	return "on: " + cmp.Or(strings.Join(on, ", "), "none") + "; off: " + cmp.Or(strings.Join(off, ", "), "none")
}

var bsdMitigations = []string{"vm.pmap.pti", "hw.ibrs_active", "hw.mds_disable_state"}

func (bsd) askFacts(q *query) {
	// One at a time, since a sysctl may stop at a name that it lacks.
	q.add("sysctl", "for name in kern.ostype kern.osrelease kern.ident kern.vm_guest hw.model hw.ncpu hw.physmem "+
		"hw.smt machdep.hyperthreading_allowed "+strings.Join(bsdMitigations, " ")+`; do sysctl "$name"; done`)
}

func (bsd) readFacts(facts, s map[string]string) {
	sysctls := queues.ParseSysctl(s["sysctl"])
	facts["release"] = sysctls["kern.ostype"] + " " + sysctls["kern.osrelease"]
	facts["kernel"] = cmp.Or(strings.TrimSpace(facts["kernel"]), sysctls["kern.osrelease"]) + " " + sysctls["kern.ident"]
	facts["cpu"], facts["cpus"], facts["memory"] = sysctls["hw.model"], sysctls["hw.ncpu"], sysctls["hw.physmem"]
	facts["virtualisation"] = sysctls["kern.vm_guest"]
	if smt := cmp.Or(sysctls["machdep.hyperthreading_allowed"], sysctls["hw.smt"]); smt != "" {
		facts["smt"] = onOff(smt != "0")
	}
	for _, name := range bsdMitigations {
		if value, ok := sysctls[name]; ok {
			facts["mitigations"] += " " + name + "=" + value
		}
	}
}
