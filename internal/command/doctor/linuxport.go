package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/packet/driver"
)

type linuxPort struct {
	linux
	name string
}

func examineLinuxPort(l linux, name string) {
	p := linuxPort{l, name}
	if !l.offers("sys/class/net/"+name+"/operstate") && !l.has("commands/"+name+"/features") {
		l.check("ports", func() {
			l.unread("There is no port "+name, "check the name against 'ip link', or create the port first")
		})
		return
	}
	l.check("queue-count", p.checkQueues)
	l.check("irq-pinning", p.checkPinning)
	l.check("numa", p.checkNUMA)
	l.check("flow-control", p.checkPause)
	l.check("ring-size", p.checkRing)
	l.check("moderation", p.checkModeration)
	if l.router {
		l.check("offloads", p.checkOffloads)
		l.check("neighbours", p.checkNeighbours)
	}
}

// ethtool returns the "key: value" lines of one of its reports, each key with
// its values in order: the maximum, if there is one, and then the current.
// The report must have the key that is given.
func (p linuxPort) ethtool(report, key string) map[string][]string {
	name := "commands/" + p.name + "/" + report
	text, ok := p.need(name)
	if !ok {
		return nil
	}
	fields := parseEthtool(text)
	if fields[key] == nil {
		p.garbled(name)
		return nil
	}
	return fields
}

func parseEthtool(text string) map[string][]string {
	fields := map[string][]string{}
	for line := range strings.Lines(text) {
		if key, value, ok := strings.Cut(line, ":"); ok {
			key = strings.TrimSpace(key)
			fields[key] = append(fields[key], strings.TrimSpace(value))
		}
	}
	return fields
}

// limitAndCurrent counts "n/a" as zero.
func limitAndCurrent(values []string) (limit, current int) {
	if len(values) == 2 {
		limit, _ = strconv.Atoi(values[0])
		current, _ = strconv.Atoi(values[1])
	}
	return limit, current
}

// channels returns the kind of channel that receives, as ethtool -L names it.
func channels(fields map[string][]string) (kind string, limit, current int) {
	limit, current = limitAndCurrent(fields["Combined"])
	if current > 0 {
		return "combined", limit, current
	}
	limit, current = limitAndCurrent(fields["RX"])
	return "rx", limit, current
}

// node returns the port's NUMA node, or -1 where the host has only one.
func (p linuxPort) node() int {
	node, err := strconv.Atoi(p.text("sys/class/net/" + p.name + "/device/numa_node"))
	if err != nil || len(p.glob("sys/devices/system/node/node[0-9]*/cpulist")) < 2 {
		return -1
	}
	return node
}

// localCPUs returns the CPUs on the port's node, a thread of each core first.
func (p linuxPort) localCPUs() []int {
	cpus := p.cpuList(cpuDir + "online")
	if near := among(cpus, parseCPUs(p.text(fmt.Sprintf("sys/devices/system/node/node%d/cpulist", p.node())))); len(near) > 0 {
		cpus = near
	}
	return firstThreadsFirst(cpus, p.cores(cpus))
}

func (p linuxPort) checkQueues() {
	fields, local := p.ethtool("channels", "Combined"), p.localCPUs()
	if fields == nil || local == nil {
		return
	}
	kind, limit, have := channels(fields)
	if have < 1 {
		p.garbled("commands/" + p.name + "/channels")
		return
	}
	if want := min(limit, len(p.cores(local))); have < want || have > len(p.cpuList(cpuDir+"online")) {
		p.queueCount(p.name, have, want, shell.Join("ethtool", "-L", p.name, kind, strconv.Itoa(want)), nic("queues", have, want))
	}
}

var (
	queueVector = regexp.MustCompile("(?i)" + driver.QueueInterrupt)
	notReceive  = regexp.MustCompile("(?i)" + driver.SendInterrupt + "|" + driver.OtherInterrupt)
)

// irqs returns the interrupts of the port's receive queues.
func (p linuxPort) irqs() (irqs []irq) {
	if !p.offers("sys/class/net/"+p.name+"/device/uevent") && !p.offers("sys/class/net/"+p.name+"/device/numa_node") {
		p.lacks("%s has no interrupts", p.name)
		return nil
	}
	table, ok := p.need("proc/interrupts")
	if !ok {
		return nil
	}
	vectors := strings.Fields(p.text("commands/" + p.name + "/vectors"))
	var receiving, all []int
	for line := range strings.Lines(table) {
		label, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		number, err := strconv.Atoi(label)
		action := rest[strings.LastIndexByte(rest, ' ')+1:]
		if err != nil || !slices.Contains(vectors, label) && !strings.Contains("-"+action+"-", "-"+p.name+"-") {
			continue
		}
		all = append(all, number)
		if queueVector.MatchString(action) && !notReceive.MatchString(action) {
			receiving = append(receiving, number)
		}
	}
	if len(all) == 1 {
		receiving = all
	}
	if len(receiving) == 0 {
		p.unread("proc/interrupts names no receive queue of "+p.name, "bring the port up, or find its interrupts by hand")
	}
	// Some drivers keep vectors for queues that are not in use.
	if _, _, inUse := channels(parseEthtool(p.text("commands/" + p.name + "/channels"))); inUse > 0 {
		receiving = receiving[:min(inUse, len(receiving))]
	}
	for _, number := range receiving {
		cpus := p.cpuList(fmt.Sprintf("proc/irq/%d/smp_affinity_list", number))
		if cpus == nil {
			return nil
		}
		if online := among(cpus, parseCPUs(p.text(cpuDir+"online"))); len(online) > 0 {
			cpus = online
		}
		irqs = append(irqs, irq{number, cpus})
	}
	return irqs
}

func pinLinux(irq, cpu int) string {
	return fmt.Sprintf("echo %d > /proc/irq/%d/smp_affinity_list", cpu, irq)
}

func (p linuxPort) checkPinning() {
	if irqs, local := p.irqs(), p.localCPUs(); irqs != nil && local != nil {
		p.pinning(p.name, irqs, local, pinLinux)
	}
}

func (p linuxPort) checkNUMA() {
	if len(p.glob("sys/devices/system/node/node[0-9]*/cpulist")) < 2 {
		return
	}
	if name := "sys/class/net/" + p.name + "/device/numa_node"; p.offers(name) {
		if _, ok := p.number(name); !ok {
			return
		}
	}
	if p.node() < 0 {
		p.lacks("%s belongs to no NUMA node", p.name)
	} else if irqs, local := p.irqs(), p.localCPUs(); irqs != nil && local != nil {
		p.numa(p.name, p.node(), irqs, local, pinLinux)
	}
}

func (p linuxPort) checkOffloads() {
	fields := p.ethtool("features", "generic-receive-offload")
	// "on [fixed]" can't be changed, so it is not worth a finding.
	isOn := func(feature string) bool { return slices.Equal(fields[feature], []string{"on"}) }
	if isOn("large-receive-offload") {
		p.lro(p.name, shell.Join("ethtool", "-K", p.name, "lro", "off"))
	}
	var on []string
	fix := []string{"ethtool", "-K", p.name}
	if isOn("tcp-segmentation-offload") {
		on = append(on, "TSO")
		fix = append(fix, "tso", "off")
	}
	if isOn("generic-receive-offload") {
		on = append(on, "GRO")
		fix = append(fix, "gro", "off")
	}
	if on != nil {
		p.segmentation(p.name, on, shell.Join(fix...))
	}
}

func (p linuxPort) checkPause() {
	if fields := p.ethtool("pause", "RX"); slices.Contains(fields["RX"], "on") || slices.Contains(fields["TX"], "on") {
		fix := shell.Join("ethtool", "-A", p.name, "rx", "off", "tx", "off")
		if slices.Contains(fields["Autonegotiate"], "on") { // which some drivers need off, and others keep
			fix += " autoneg off || " + fix
		}
		p.pause(p.name, fix)
	}
}

func (p linuxPort) checkRing() {
	fields := p.ethtool("rings", "RX")
	if fields == nil {
		return
	}
	switch limit, have := limitAndCurrent(fields["RX"]); {
	case have < 1:
		p.lacks("%s does not state its ring's size", p.name)
	case have < min(limit, smallRing):
		want := min(limit, wantedRing)
		p.ring(p.name, have, shell.Join("ethtool", "-G", p.name, "rx", strconv.Itoa(want)), nic("ring", have, want))
	}
}

func (p linuxPort) checkModeration() {
	const usual, long = 50, 250 // microseconds
	fields := p.ethtool("coalesce", "rx-usecs")
	if fields == nil || len(fields["Adaptive RX"]) > 0 && strings.HasPrefix(fields["Adaptive RX"][0], "on") {
		return
	}
	fix := shell.Join("ethtool", "-C", p.name, "rx-usecs", strconv.Itoa(usual))
	switch usecs, err := strconv.Atoi(fields["rx-usecs"][0]); {
	case err != nil:
		p.lacks("%s has no timer for its interrupts", p.name)
	case usecs == 0 && strings.Contains(p.text("sys/class/net/"+p.name+"/device/uevent"), "DRIVER=virtio_net"):
		p.lacks("%s is a virtio port, which batches its interrupts by itself", p.name)
	case usecs == 0:
		p.unmoderated(p.name, fix, nic("moderation", "off", strconv.Itoa(usual)))
	case usecs >= long:
		p.find(Advice, fmt.Sprintf("%s holds its interrupts back for %d µs. "+
			"That adds to the latency, and the ring may overflow meanwhile.", p.name, usecs),
			fix, nic("moderation", strconv.Itoa(usecs), strconv.Itoa(usual)))
	}
}

func (p linuxPort) checkNeighbours() {
	text, _ := p.need("commands/" + p.name + "/neighbours")
	var fixes []string
	for line := range strings.Lines(text) {
		// 198.19.0.2 lladdr 02:00:00:00:00:02 REACHABLE
		f := strings.Fields(line)
		static := slices.Contains(f, "PERMANENT") || slices.Contains(f, "NOARP")
		if len(f) >= 4 && f[1] == "lladdr" && !strings.HasPrefix(f[0], "fe80:") && !static {
			fixes = append(fixes, shell.Join("ip", "neigh", "replace", f[0], "lladdr", f[2], "dev", p.name, "nud", "permanent"))
		}
	}
	p.neighbours(p.name, fixes)
}
