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
	"twice/internal/base/shell"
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
	var changes []Change
	for _, port := range distinct(ports) {
		more, err := tuneNIC(system, port, t.NIC)
		if err = cmp.Or(CheckPort(port), err); err != nil {
			return nil, err
		}
		changes = append(changes, more...)
	}
	for _, name := range slices.Sorted(maps.Keys(t.Sysctl)) {
		value := t.Sysctl[name]
		ok := plainName(name) && strings.Contains(name, ".")
		if system == Linux {
			_, ok = SysctlPath(name)
		}
		if !ok {
			return nil, fault.Inputf("%q is not a sysctl's name: write it as 'sysctl -a' does", name)
		}
		if len(value) > maxValue || strings.ContainsFunc(value, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }) {
			return nil, fault.Inputf("the sysctl %s needs a value of one line, up to %d bytes", name, maxValue)
		}
		c := sysctl(system, name, value)
		c.User = true
		changes = append(changes, c)
	}
	return changes, nil
}

func tuneNIC(system, port string, nic experiment.NIC) ([]Change, error) {
	var changes []Change
	set := func(name, value string) {
		changes = append(changes, Change{Kind: NIC, Link: port, Name: name, Value: value, Optional: true,
			Reveals: name == "queues",
			// A jail may use ifconfig, but not write a driver's sysctls.
			Outside: system == FreeBSD && name != "tso" && name != "lro"})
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
		changes = append(changes, pin(system, port, cpus))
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
		p.add(pin(p.System, port, strings.Join(cpus, ",")))
	}
}

// expandCPUs defines a function that prints a list such as 0-2,8 one CPU a line.
const expandCPUs = `expand() { tr -d ' ' | tr , '\n' | awk -F- 'NF { for (i = $1; i <= $NF; i++) print i }'; }
`

// pin deals a port's interrupts out to CPUs in turn.
func pin(system, port, cpus string) Change {
	c := Change{Kind: Command, Name: fmt.Sprintf("pin the interrupts of %s to CPUs %s", port, cpus), Optional: true}
	head := "port=" + shell.Quote(port) + " want=" + shell.Quote(cpus) + "\n" + expandCPUs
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
	switch system {
	case Linux:
		// Of a device's interrupts, only those of receive queues take a turn.
		head += `dev=/sys/class/net/$port/device
[ -d "$dev/msi_irqs" ] || [ ! -d "$dev/../msi_irqs" ] || dev=$dev/..
irqs=$(for irq in $(ls "$dev/msi_irqs" 2>/dev/null | sort -n); do
	name=$(ls "/proc/irq/$irq" 2>/dev/null | grep -iE 'rx|comp|input|-[0-9]+$' | grep -v -e -tx- | head -n 1)
	[ -z "$name" ] || echo "$irq"
done)
`
		c.Script = head + `every() { expand </sys/devices/system/cpu/online; }
near() { if [ -r "$dev/local_cpulist" ]; then expand <"$dev/local_cpulist"; else every; fi; }
bind() { echo "$2" >"/proc/irq/$1/smp_affinity_list" || absent "the kernel places interrupt $1 itself"; }
if [ -n "$irqs" ] && grep -qsx irqbalance /proc/[0-9]*/comm; then
	refuse 'irqbalance would move them again; stop it first'
fi` + deal
		c.Save = head + `for irq in $irqs; do
	file=/proc/irq/$irq/smp_affinity_list
	old=$(cat "$file")
	echo "[ ! -e $file ] || [ \"\$(cat $file)\" = $old ] || echo $old >$file"
done`
	case FreeBSD:
		c.Outside = true
		head += `irqs=$(vmstat -ai | awk -v port="$port" 'index($2, port ":") == 1 && $2 ~ /:(rxq|que)/ { print substr($1, 4) + 0 }')
mask() { cpuset -g "$@" | sed -n '1s/.*mask: *//p' | tr -d ' '; }
`
		c.Script = head + `every() { mask -r -p $$ | expand; }
near() { if domain=$(sysctl -n ` + shell.Quote(deviceNode(port)+".%domain") + ` 2>/dev/null); then mask -d "$domain" | expand; else every; fi; }
bind() { cpuset -l "$2" -x "$1"; }` + deal
		c.Save = head + `for irq in $irqs; do echo "cpuset -l $(mask -x "$irq") -x $irq"; done`
	default:
		c.Script = "absent 'OpenBSD places interrupts itself'"
	}
	return c
}

// splitUnit cuts a BSD port's name into its driver and its unit number.
func splitUnit(port string) (driver, unit string) {
	driver = strings.TrimRight(port, "0123456789")
	return driver, port[len(driver):]
}

// deviceNode is the root of a FreeBSD port's sysctls: dev.ix.0 for ix0.
func deviceNode(port string) string {
	driver, unit := splitUnit(port)
	return "dev." + driver + "." + unit
}
