package device

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"twice/internal/base/fault"
	"twice/internal/experiment"
)

// maxValue bounds the value of a sysctl or a boot setting.
const maxValue = 4096

// Tune returns the changes for a host's sysctl and nic tables. Apply them
// after those of Plan or Tester, whose settings the user's then override.
func Tune(system string, ports []string, t experiment.Tuning) ([]Change, error) {
	if len(t.Sysctl) == 0 && t.NIC == (experiment.NIC{}) {
		return nil, nil
	}
	if err := known(system); err != nil {
		return nil, err
	}
	sys := systemNamed(system)
	var changes []Change
	for _, port := range distinct(ports) {
		more, err := tuneNIC(sys, port, t.NIC)
		if err = cmp.Or(CheckPort(port), err); err != nil {
			return nil, err
		}
		changes = append(changes, more...)
	}
	for _, name := range slices.Sorted(maps.Keys(t.Sysctl)) {
		value := t.Sysctl[name]
		c, ok := sys.sysctl(name, value)
		if !ok {
			return nil, fault.Inputf("%q is not a sysctl's name: write it as 'sysctl -a' does", name)
		}
		if len(value) > maxValue || strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
			return nil, fault.Inputf("the sysctl %s needs a value of one line, up to %d bytes", name, maxValue)
		}
		c.User = true
		changes = append(changes, c)
	}
	return changes, nil
}

func tuneNIC(s system, port string, nic experiment.NIC) ([]Change, error) {
	var changes []Change
	set := func(name, value string) {
		changes = append(changes, Change{Kind: NIC, Link: port, Name: name, Value: value, Optional: true,
			Reveals: name == "queues", Outside: !s.setsInJail(name)})
	}
	flag := func(name string, on *bool) {
		if on != nil {
			set(name, onOff(*on))
		}
	}
	if nic.Queues > 0 {
		set("queues", strconv.Itoa(nic.Queues))
	}
	if nic.Ring > 0 {
		set("ring", strconv.Itoa(nic.Ring))
	}
	flag("tso", nic.TSO)
	flag("lro", nic.LRO)
	flag("gro", nic.GRO)
	flag("pause", nic.Pause)
	if m := nic.Moderation; m != "" {
		if _, err := strconv.ParseUint(m, 10, 20); err != nil && m != "off" && m != "adaptive" {
			return nil, fault.Inputf(`nic.moderation is %q: give "off", "adaptive" or a number of microseconds`, m)
		}
		set("moderation", m)
	}
	// Last, since a driver may ask for new interrupts after any of the above.
	if cpus := nic.CPUs; cpus != "" {
		if cpus != "local" && cpus != "remote" && !cpuList(cpus) {
			return nil, fault.Inputf(`nic.cpus is %q: give a list such as "2-5", "local" or "remote"`, cpus)
		}
		changes = append(changes, pin(s, port, cpus))
	}
	return changes, nil
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

func cpuList(list string) bool {
	for part := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.ParseUint(from, 10, 14)
		last, err2 := strconv.ParseUint(to, 10, 14)
		if err1 != nil || err2 != nil || last < first {
			return false
		}
	}
	return true
}

// cores gives each port a queue for each core, and each queue its core. A
// count that can't be set is an error, since the case is about that count.
func (p *plan) cores(ports []string) {
	var cpus []string
	for _, cpu := range p.CPUs[:min(len(p.CPUs), p.Device.Cores)] {
		cpus = append(cpus, strconv.Itoa(cpu))
	}
	if cpus == nil {
		cpus = []string{fmt.Sprint("0-", p.Device.Cores-1)}
	}
	for _, port := range ports {
		p.add(Change{Kind: NIC, Link: port, Name: "queues", Value: strconv.Itoa(p.Device.Cores), Reveals: true,
			Remedy: "dut.cores needs ports with a queue for each core"})
		p.add(pin(p.system, port, strings.Join(cpus, ",")))
	}
}

// expandCPUs defines a function that prints a list such as 0-2,8 one CPU a line.
const expandCPUs = `expand() { tr -d ' ' | tr , '\n' | awk -F- 'NF { for (i = $1; i <= $NF; i++) print i }'; }
`

// deal follows a system's script, which lists $irqs and defines every, near and bind.
const deal = `
[ -n "$irqs" ] || absent 'the port has no interrupts of its own'
case $want in
local) cpus=$(near) ;;
remote) cpus=$(every | grep -vxF "$(near)" || :) ;;
*) cpus=$(echo "$want" | expand) ;;
esac
[ -n "$cpus" ] || absent "the host has no CPUs that are $want to the port"
for cpu in $cpus; do every | grep -qx "$cpu" || refuse "the host has no CPU $cpu"; done
set --
for irq in $irqs; do
	[ $# -gt 0 ] || set -- $cpus
	bind "$irq" "$1"
	shift
done`

// pin deals a port's interrupts out to CPUs in turn.
func pin(s system, port, cpus string) Change {
	head := assign("port", port, "want", cpus) + expandCPUs
	do, save, outside := s.pin(port)
	return Change{Kind: Command, Name: fmt.Sprintf("pin the interrupts of %s to CPUs %s", port, cpus), Optional: true,
		Script: head + do + deal, Save: head + save, Outside: outside}
}
