package tune

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/packet/queues"
	"twice/internal/plan/device"
)

// Lines is what to put in one place to make changes last.
type Lines struct {
	Host  string   `json:"host,omitempty"`
	Place string   `json:"place"`
	Lines []string `json:"lines"`
}

// Target is what the lines for a host depend on.
type Target struct {
	System string   // as GOOS
	Ports  []string // empty where the lab made them
}

// linesFor spells what winner has and today has not, for each host in its own terms.
func linesFor(today, winner *experiment.Case, target func(host string) Target) []Lines {
	all := []Lines{}
	add := func(host, place string, lines []string) {
		if len(lines) > 0 {
			all = append(all, Lines{host, place, lines})
		}
	}
	for _, host := range slices.Sorted(maps.Keys(winner.Tuning)) {
		was, now, t := today.Tuning[host], winner.Tuning[host], target(host)
		add(host, "/etc/sysctl.conf", differing(was.Sysctl, now.Sysctl, sysctlLine))
		if t.System == device.FreeBSD {
			add(host, "/boot/loader.conf", differing(was.Boot, now.Boot, loaderLine))
		} else {
			add(host, "kernel command line", differing(was.Boot, now.Boot, bootWord))
		}
		add(host, "shell", nicLines(was.NIC, now.NIC, t))
	}
	add("", "shell variables of your steps", differing(today.Vars, winner.Vars, shellLine))
	return all
}

func differing(was, now map[string]string, spell func(name, value string) string) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(now)) {
		if old, ok := was[name]; !ok || old != now[name] {
			lines = append(lines, spell(name, now[name]))
		}
	}
	return lines
}

func sysctlLine(name, value string) string { return name + "=" + value }
func loaderLine(name, value string) string { return name + `="` + value + `"` }
func shellLine(name, value string) string  { return name + "=" + shell.Quote(value) }

func bootWord(name, value string) string {
	if word, _ := device.Cmdline(map[string]string{name: value}); word != "" {
		return word
	}
	return "# without " + name
}

func nicLines(was, now experiment.NIC, t Target) (lines []string) {
	ports := []string{`"$PORT"`}
	if len(t.Ports) > 0 {
		ports = nil
	}
	for _, port := range t.Ports {
		ports = append(ports, shell.Quote(port))
	}
	spell := linuxNIC
	if t.System != device.Linux {
		spell = bsdNIC
	}
	for _, port := range ports {
		line := func(name, value string) string { return spell(port, name, value) }
		lines = append(lines, differing(nicSettings(was), nicSettings(now), line)...)
	}
	return lines
}

func nicSettings(nic experiment.NIC) map[string]string {
	settings := map[string]string{"queues": fmt.Sprint(nic.Queues), "ring": fmt.Sprint(nic.Ring), "cpus": nic.CPUs}
	maps.DeleteFunc(settings, func(name, value string) bool { return value == "" || value == "0" && name != "cpus" })
	if nic.Moderation != "" {
		settings["moderation"] = nic.Moderation
	}
	for name, on := range map[string]*bool{"tso": nic.TSO, "lro": nic.LRO, "gro": nic.GRO, "pause": nic.Pause} {
		switch {
		case on == nil:
		case *on:
			settings[name] = "on"
		default:
			settings[name] = "off"
		}
	}
	return settings
}

func linuxNIC(port, name, value string) string {
	switch name {
	case "queues": // some drivers count the two directions apart
		return fmt.Sprintf("ethtool -L %s combined %s || ethtool -L %[1]s rx %[2]s tx %[2]s", port, value)
	case "ring":
		return fmt.Sprintf("ethtool -G %s rx %s tx %[2]s", port, value)
	case "pause":
		return fmt.Sprintf("ethtool -A %s autoneg off rx %s tx %[2]s", port, value)
	case "moderation":
		if value == "adaptive" {
			return fmt.Sprintf("ethtool -C %s adaptive-rx on", port)
		}
		return fmt.Sprintf("ethtool -C %s adaptive-rx off rx-usecs %s", port, strings.Replace(value, "off", "0", 1))
	case "cpus":
		return fmt.Sprintf("# give the queues of %s the CPUs %q in turn: echo CPU > /proc/irq/IRQ/smp_affinity_list", port, value)
	}
	return fmt.Sprintf("ethtool -K %s %s %s", port, name, value)
}

func bsdNIC(port, name, value string) string {
	switch name {
	case "tso", "lro":
		if value == "off" {
			name = "-" + name
		}
		return fmt.Sprintf("ifconfig %s %s", port, name)
	case "cpus":
		return fmt.Sprintf("# give the queues of %s the CPUs %q in turn: cpuset -l CPU -x IRQ", port, value)
	}
	// Only these can change without a reboot. The others are boot settings.
	roots := queues.SysctlRoots(port)
	switch {
	case roots == nil:
	case name == "pause" && strings.HasPrefix(port, "mce"): // it has a switch for each direction
		on := 0
		if value == "on" {
			on = 1
		}
		return fmt.Sprintf("sysctl %s.rx_pauseframe_control=%d %[1]s.tx_pauseframe_control=%[2]d", roots[0], on)
	case name == "pause":
		leaf := ".fc"
		if slices.Contains([]string{"cxl", "cc", "cxgbe"}, strings.TrimRight(port, "0123456789")) {
			leaf = ".pause_settings"
		}
		if value == "on" {
			return "sysctl " + roots[0] + leaf + "=3"
		}
		return "sysctl " + roots[0] + leaf + "=0"
	case name == "queues" && strings.HasPrefix(port, "mce"):
		return "sysctl " + roots[0] + ".conf.channels=" + value
	case name == "moderation" && value == "adaptive":
		return "sysctl " + roots[0] + ".enable_aim=1"
	}
	return fmt.Sprintf("# set %s of %s to %s; the knob's name depends on the driver", name, port, value)
}
