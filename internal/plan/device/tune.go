package device

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"twice/internal/base/fault"
	"twice/internal/base/sched"
	"twice/internal/experiment"
)

// maxValue bounds the value of a sysctl or a boot setting.
const maxValue = 4096

// Tune returns the changes for a host's sysctl and nic tables, but for Pins. Apply them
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
	if cpus := nic.CPUs; cpus != "" && cpus != "local" && cpus != "remote" && sched.ParseList(cpus) == nil {
		return nil, fault.Inputf(`nic.cpus is %q: give a list such as "2-5", "local" or "remote"`, cpus)
	}
	return changes, nil
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

// cores gives each port a queue for each core. A count that
// can't be set is an error, since the case is about that count.
func (p *plan) cores(ports []string) {
	for _, port := range ports {
		p.add(Change{Kind: NIC, Link: port, Name: "queues", Value: strconv.Itoa(p.Device.Cores), Reveals: true,
			Remedy: "dut.cores needs ports with a queue for each core"})
	}
}
