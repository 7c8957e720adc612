package device

import (
	"fmt"
	"strings"

	"twice/internal/packet/driver"
)

// Pinning says where a host's ports are to have their interrupts.
type Pinning struct {
	Asked string // nic.cpus, which Tune has checked
	Cores int    // dut.cores
	CPUs  []int  // the lab's, for the host
	// Tester is set where those alone say it, as a tester counts and sends in its interrupts.
	Tester bool
}

func (p Pinning) list() string {
	cpus := p.CPUs
	switch {
	case p.Asked != "":
		return p.Asked
	case p.Cores > 0 && len(cpus) == 0:
		return fmt.Sprint("0-", p.Cores-1)
	case p.Cores > 0:
		cpus = cpus[:min(len(cpus), p.Cores)]
	case !p.Tester:
		return ""
	}
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(cpus), "[]"), " ", ",")
}

// Pins returns the changes that deal each port's interrupts out to CPUs in turn. Apply them by themselves,
// and last: most drivers have no interrupts until the port is up, and some move them whenever it restarts.
func Pins(system string, ports []string, p Pinning) (changes []Change) {
	cpus, balanced := p.list(), "refuse"
	if cpus == "" {
		return nil
	}
	if p.Asked == "" && p.Cores == 0 { // so the case is not about them
		balanced = "absent"
	}
	for _, port := range distinct(ports) {
		head := assign("port", port, "want", cpus, "balanced", balanced, "sends", "") + expandCPUs
		do, save, outside := systemNamed(system).pin(port)
		changes = append(changes, Change{
			Kind: Command, Name: fmt.Sprintf("pin the interrupts of %s to CPUs %s", port, cpus), Optional: true,
			Script: head + do + deal, Save: head + save, Outside: outside,
		})
	}
	return changes
}

// expandCPUs defines a function that prints a list such as 0-2,8 one CPU a line.
const expandCPUs = `expand() { tr -d ' ' | tr , '\n' | awk -F- 'NF { for (i = $1; i <= $NF; i++) print i }'; }
`

// deal follows a system's script, which defines every, near and bind. That lists the
// interrupts of receive queues in $irqs, and any that only finish sending in $sends.
const deal = `
[ -n "$irqs" ] || absent 'the port has no interrupts of its own'
case $want in
local) cpus=$(near) ;;
remote) cpus=$(every | grep -vxF "$(near)" || :) ;;
*) cpus=$(echo "$want" | expand) ;;
esac
[ -n "$cpus" ] || absent "the host has no CPUs that are $want to the port"
for cpu in $cpus; do every | grep -qx "$cpu" || refuse "the host has no CPU $cpu"; done
for list in "$irqs" "$sends"; do
	set --
	for irq in $list; do
		[ $# -gt 0 ] || set -- $cpus
		bind "$irq" "$1"
		shift
	done
done`

// findInterrupts lists a line of a number and a name for each of the port's.
// In a guest's jail, /sys still shows the ports of the namespace around it.
const findInterrupts = `sys=/sys
if [ ! -e "$sys/class/net/$port" ]; then
	sys=$(mktemp -d)
	trap 'umount "$sys" 2>/dev/null; rmdir "$sys"' EXIT
	mount -t sysfs sys "$sys" || absent '/sys does not show the port'
fi
dev=$sys/class/net/$port/device
[ -e "$dev/irq" ] || [ ! -e "$dev/../irq" ] || dev=$dev/..
all=$(for irq in $(ls "$dev/msi_irqs" 2>/dev/null || cat "$dev/irq" 2>/dev/null); do
	for name in /proc/irq/"$irq"/*/; do [ ! -d "$name" ] || echo "$irq $(basename "$name")"; done
done | sort -n)
`

// sortInterrupts picks the queues' from those. Several ports may share one device, and a card without queues has just one.
var sortInterrupts = assign("queue", driver.QueueInterrupt, "send", driver.SendInterrupt, "other", driver.OtherInterrupt) +
	`named=$(echo "$all" | grep -F "$port-") || named=$all
pick() { echo "$named" | awk -v queue="$queue" -v send="$send" -v other="$other" -v sending="$1" '
	{ name = tolower($2) } name ~ queue && name !~ other && (name ~ send) == sending { print $1 }'; }
irqs=$(pick 0) sends=$(pick 1)
[ -n "$irqs" ] || irqs=$(echo "$all" | awk -v port="$port" '$2 == port { print $1 }')
`

func (linux) pin(string) (do, save string, outside bool) {
	head := findInterrupts + sortInterrupts
	do = head + `every() { expand </sys/devices/system/cpu/online; }
near() { if [ -r "$dev/local_cpulist" ]; then expand <"$dev/local_cpulist"; else every; fi; }
bind() { echo "$2" >"/proc/irq/$1/smp_affinity_list" || absent "the kernel places interrupt $1 itself"; }
if [ -n "$irqs" ] && grep -qsx irqbalance /proc/[0-9]*/comm; then
	$balanced 'irqbalance would move them again; stop it first'
fi`
	save = head + `for irq in $irqs $sends; do
	file=/proc/irq/$irq/smp_affinity_list
	old=$(cat "$file")
	echo "[ ! -e $file ] || [ \"\$(cat $file)\" = $old ] || echo $old >$file"
done`
	return do, save, false
}
