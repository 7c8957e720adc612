package doctor

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/packet/queues"
)

type freebsdPort struct {
	freebsd
	name     string
	root     string // "dev.ix.0"
	ifconfig string
}

// interfaces splits the output of ifconfig by port.
func interfaces(text string) map[string]string {
	blocks, name := map[string]string{}, ""
	for line := range strings.Lines(text) {
		if head, _, ok := strings.Cut(line, ": flags="); ok && !strings.ContainsAny(head, " \t") {
			name = head
		}
		blocks[name] += line
	}
	delete(blocks, "")
	return blocks
}

// root returns the tree of a port's sysctls, or "" if it has none.
func (f freebsd) root(port string) string {
	for _, root := range queues.SysctlRoots(port) {
		for name := range f.sysctls {
			if strings.HasPrefix(name, root+".") {
				return root
			}
		}
	}
	return ""
}

func (f freebsd) ports() []string {
	ports := append([]string{}, strings.Fields(f.text(portsFile))...)
	if len(ports) > 0 {
		return ports
	}
	f.check("ports", func() {
		text, _ := f.need("commands/ifconfig")
		blocks := interfaces(text)
		for _, name := range slices.Sorted(maps.Keys(blocks)) {
			// A renamed port has no sysctls under its name, but it has a medium.
			says := func(text string) bool { return strings.Contains(blocks[name], text) }
			physical := f.root(name) != "" || says("media: Ethernet") && !says("groups: ")
			if physical && says("<UP,") && !says("status: no carrier") {
				ports = append(ports, name)
			}
		}
	})
	return ports
}

func examineFreeBSDPort(f freebsd, name string) {
	p := freebsdPort{freebsd: f, name: name, root: f.root(name)}
	f.check("ports", func() {
		text, ok := f.need("commands/ifconfig")
		p.ifconfig = interfaces(text)[name]
		if ok && p.ifconfig == "" {
			f.unread("There is no port "+name, "check the name against 'ifconfig -l', or create the port first")
		}
	})
	if p.ifconfig == "" {
		return
	}
	for _, c := range []struct {
		code string
		fn   func()
	}{
		{"queue-count", p.checkQueues}, {"irq-pinning", p.checkPinning}, {"numa", p.checkNUMA}, {"receive-budget", p.checkBudget},
		{"flow-control", p.checkPause}, {"ring-size", p.checkRing}, {"moderation", p.checkModeration},
	} {
		if p.root == "" {
			c.fn = func() {
				f.unread("No sysctls go by the name "+name, "if the port was renamed, give it back its driver's name")
			}
		}
		f.check(c.code, c.fn)
	}
	if f.router {
		f.check("offloads", p.checkOffloads)
		f.check("neighbours", p.checkNeighbours)
	}
}

func (p freebsdPort) driver() string { return strings.TrimRight(p.name, "0123456789") }

// domain returns the port's NUMA domain, or -1.
func (p freebsdPort) domain() int {
	root := p.root
	if card, ok := chelsioCard(p.sysctls[root+".%parent"]); ok {
		root = card
	}
	if domain, ok := p.knob(root + ".%domain"); ok {
		return domain
	}
	return -1
}

// localCPUs returns the CPUs in the port's domain, a thread of each core first.
func (p freebsdPort) localCPUs() []int {
	cpus := p.cpus()
	if near := masks(p.text("commands/domains"))[p.domain()]; near != nil {
		cpus = near
	}
	return firstThreadsFirst(cpus, p.cores(cpus))
}

// The sysctls don't state a card's limit. These are the least that any of a driver's cards has.
var mostQueues = map[string]int{"em": 1, "igb": 2, "igc": 4, "ix": 16, "ixv": 2, "vmx": 8}

// setting is knobs that take one value together, at boot or at once.
type setting struct {
	table string // "boot" or "sysctl"
	names []string
}

// change returns the fix that gives the setting a new value, and its test.
func (s setting) change(purpose string, today, want int) (string, choice) {
	try := choice{table: s.table, names: s.names, together: purpose, values: []any{today, want}}
	if s.table == "sysctl" {
		return sysctlFix(s.names, strconv.Itoa(want)), try
	}
	var lines []string
	for _, name := range s.names {
		lines = append(lines, fmt.Sprintf(`%s="%d"`, name, want))
	}
	return loaderFix(lines...), try
}

func (p freebsdPort) checkQueues() {
	have, knobs := p.queues()
	local := p.localCPUs()
	if have == 0 {
		p.lacks("the driver of %s does not state its queues", p.name)
		return
	}
	want := len(p.cores(local))
	if most, ok := mostQueues[p.driver()]; ok {
		want = min(want, most)
	}
	if want > 0 && (have < want || have > len(p.cpus())) {
		fix, try := knobs.change("queues", have, want)
		p.queueCount(p.name, have, want, fix, try)
	}
}

// queues returns the number of receive queues, and what sets it.
func (p freebsdPort) queues() (int, setting) {
	if n, ok := p.knob(p.root + ".nrxq"); ok {
		return n, setting{"boot", []string{"hw.cxgbe.nrxq", "hw.cxgbe.ntxq"}}
	}
	if n, ok := p.knob(p.root + ".conf.channels"); ok {
		return n, setting{"sysctl", []string{p.root + ".conf.channels"}}
	}
	lists := p.matching("^" + regexp.QuoteMeta(p.root) + `\.iflib\.rxq\d+\.rxq_fl0\.cidx$`)
	return len(lists), setting{"boot", []string{p.root + ".iflib.override_nrxqs", p.root + ".iflib.override_ntxqs"}}
}

// irqs returns the interrupts of the port's receive queues.
func (p freebsdPort) irqs() (irqs []irq) {
	table, ok := p.need("commands/interrupts")
	affinities, ok2 := p.need("commands/affinities")
	if !ok || !ok2 {
		return nil
	}
	// "irq264: ix0:rxq0", "irq270: igb1:que 6", "irq19: em0:irq0", or for the
	// first port of a Chelsio card "irq284: t5nex0:0a3".
	label := regexp.QuoteMeta(p.name) + `(?::rxq|:que|:q\d|:irq|\s)`
	if card := p.sysctls[p.root+".%parent"]; strings.Contains(card, "nex") {
		label = regexp.QuoteMeta(card + ":" + strings.TrimPrefix(p.sysctls[p.root+".%location"], "port=") + "a")
	}
	pattern, err := regexp.Compile(`(?m)^irq(\d+): ` + label)
	if err != nil {
		p.garbled("The sysctl " + p.root + ".%parent")
		return nil
	}
	allowed := masks(affinities)
	for _, m := range pattern.FindAllStringSubmatch(table, -1) {
		number, _ := strconv.Atoi(m[1])
		if allowed[number] == nil {
			p.unread("cpuset gave no CPUs for the interrupts of "+p.name, "run as root, or give the lab's host sudo = true")
			return nil
		}
		irqs = append(irqs, irq{number, allowed[number]})
	}
	if irqs == nil {
		p.unread("vmstat names no receive queue of "+p.name,
			"find its interrupts with 'vmstat -ai', and their CPUs with 'cpuset -g -x IRQ'")
	}
	return irqs
}

func pinFreeBSD(irq, cpu int) string { return fmt.Sprintf("cpuset -l %d -x %d", cpu, irq) }

func (p freebsdPort) checkPinning() {
	if irqs, local := p.irqs(), p.localCPUs(); irqs != nil && local != nil {
		p.pinning(p.name, irqs, local, pinFreeBSD)
	}
}

func (p freebsdPort) checkNUMA() {
	if domains, _ := p.knob("vm.ndomains"); domains < 2 {
		return
	}
	text, ok := p.need("commands/domains")
	switch domain := p.domain(); {
	case !ok:
	case domain < 0:
		p.lacks("%s belongs to no NUMA domain", p.name)
	case masks(text)[domain] == nil:
		p.garbled("commands/domains")
	default:
		p.numa(p.name, domain, p.irqs(), p.localCPUs(), pinFreeBSD)
	}
}

func (p freebsdPort) checkBudget() {
	const whenZero, small, unlimited = 16, 64, 65535
	name := p.root + ".iflib.rx_budget"
	budget, ok := p.knob(name)
	if !ok {
		p.lacks("%s is no iflib port", p.name)
	} else if budget < small {
		fix, try := sysctlTo(name, budget)(unlimited)
		if budget == 0 {
			budget = whenZero
		}
		p.find(Advice, fmt.Sprintf("%s handles %d packets at a time and then yields. "+
			"A larger budget saves that work under load, but lets a flood starve user space.", p.name, budget), fix, try...)
	}
}

var portOptions = regexp.MustCompile(`(?m)^\s*options=[0-9a-f]+<([^>]*)>`)

func (p freebsdPort) checkOffloads() {
	var options []string
	if m := portOptions.FindStringSubmatch(p.ifconfig); m != nil {
		options = strings.Split(m[1], ",")
	}
	if slices.Contains(options, "LRO") {
		p.lro(p.name, shell.Join("ifconfig", p.name, "-lro"))
	}
	if slices.Contains(options, "TSO4") || slices.Contains(options, "TSO6") {
		p.segmentation(p.name, []string{"TSO"}, shell.Join("ifconfig", p.name, "-tso4", "-tso6", "-vlanhwtso"))
	}
}

func (p freebsdPort) checkPause() {
	var on []string
	known := false
	for _, leaf := range []string{".fc", ".pause_settings", ".rx_pauseframe_control", ".tx_pauseframe_control"} {
		n, ok := p.knob(p.root + leaf)
		known = known || ok
		// Chelsio's third bit only says that pause is negotiated.
		if n&3 != 0 {
			on = append(on, p.root+leaf)
		}
	}
	switch {
	case on != nil:
		p.pause(p.name, sysctlFix(on, "0"))
	case known:
	case strings.Contains(p.ifconfig, "xpause"):
		p.pause(p.name, shell.Join("ifconfig", p.name, "-mediaopt", "flowcontrol"))
	default:
		p.lacks("the driver of %s has no switch for flow control", p.name)
	}
}

func (p freebsdPort) checkRing() {
	for _, knob := range []struct{ read, table, write string }{
		{p.root + ".iflib.override_nrxds", "boot", p.root + ".iflib.override_nrxds"},
		{p.root + ".qsize_rxq", "boot", "hw.cxgbe.qsize_rxq"},
		{p.root + ".conf.rx_queue_size", "sysctl", p.root + ".conf.rx_queue_size"},
	} {
		text, ok := p.sysctls[knob.read]
		if !ok {
			continue
		}
		// iflib has a number for each ring of a queue. Zero is the driver's default.
		first, _, _ := strings.Cut(text, ",")
		if size, err := strconv.Atoi(first); err != nil {
			p.garbled("The sysctl " + knob.read)
		} else if size > 0 && size < smallRing {
			fix, try := setting{knob.table, []string{knob.write}}.change("ring", size, wantedRing)
			p.ring(p.name, size, fix, try)
		}
		return
	}
	p.lacks("the driver of %s does not state its ring's size", p.name)
}

func (p freebsdPort) checkModeration() {
	// Zero turns each of these off, or for Chelsio picks a timer of 1 µs.
	for _, knob := range []struct {
		table, name string
		usual       int
	}{
		{"sysctl", p.root + ".holdoff_tmr_idx", 1},
		{"sysctl", p.root + ".conf.rx_coalesce_usecs", 16},
		{"sysctl", p.root + ".itr", 488},
		{"boot", "hw." + p.driver() + ".max_interrupt_rate", 31250},
	} {
		if n, ok := p.knob(knob.name); ok {
			if n == 0 {
				fix, try := setting{knob.table, []string{knob.name}}.change("moderation", 0, knob.usual)
				p.unmoderated(p.name, fix, try)
			}
			return
		}
	}
	p.lacks("the driver of %s has no setting for it", p.name)
}

// "? (198.19.0.2) at 02:00:00:00:00:02 on ix1 expires in 1190 seconds [ethernet]"
var expiringEntry = regexp.MustCompile(`\(([0-9.]+)\) at ([0-9a-f:]+) on (\S+) expire`)

func (p freebsdPort) checkNeighbours() {
	text, _ := p.need("commands/arp")
	var fixes []string
	for _, m := range expiringEntry.FindAllStringSubmatch(text, -1) {
		if m[3] == p.name {
			fixes = append(fixes, shell.Join("arp", "-S", m[1], m[2]))
		}
	}
	p.neighbours(p.name, fixes)
}
