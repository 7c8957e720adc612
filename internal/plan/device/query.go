package device

import (
	"fmt"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/experiment"
)

// Port is a network interface.
type Port struct {
	MAC      string
	MTU      int
	Up       bool // switched on
	Carrier  bool // and has a link
	Driver   string
	Speed    float64 // in bits a second; 0 where unknown or not physical
	Physical bool
}

// query builds a script that prints the output of several commands, each under
// a heading. A command that fails or is missing leaves its section empty.
type query struct{ strings.Builder }

const heading = "\n@twice "

func (q *query) add(name, command string) {
	fmt.Fprintf(q, "printf '\\n@twice %%s\\n' %s\n{ %s; } 2>/dev/null\n", shell.Quote(name), command)
}

// script returns the whole script, which follows the ports into their jail.
func (q *query) script(system string) string { return AtPorts(system, q.String()+":") }

// onHost returns the whole script, which stays outside any jail.
func (q *query) onHost() string { return "export LC_ALL=C\n" + q.String() + ":\n" }

// AtPorts returns a script that runs another where the host's ports are: in its jail, if it has one.
func AtPorts(system, script string) string {
	return systemNamed(system).findJail() + "$enter sh -c " + shell.Quote("export LC_ALL=C\n"+script) + "\n"
}

func sections(output []byte) map[string]string {
	all := map[string]string{}
	for _, section := range strings.Split(string(output), heading)[1:] {
		name, text, _ := strings.Cut(section, "\n")
		all[name] = text
	}
	return all
}

// RoutesScript returns a script whose output is for guard.Parse, or "" where Twice knows none.
func RoutesScript(system string) string { return systemNamed(system).routes() }

// PortsScript returns a script whose output is for ParsePorts.
func PortsScript(system string) string {
	var q query
	systemNamed(system).askPorts(&q)
	return q.script(system)
}

// ParsePorts reads the output of PortsScript.
func ParsePorts(system string, output []byte) (map[string]Port, error) {
	sys := systemNamed(system)
	ports := sys.readPorts(system, sections(output))
	if len(ports) == 0 { // every host has a loopback
		return nil, fmt.Errorf("no ports are listed, so %s", toolNamed(sys.askPorts(&query{})).Lacking())
	}
	return ports, nil
}

// CountScript returns a script whose output is for ParseCount. d is nil on a
// host that is not the device, whose state table is then left out.
func CountScript(system string, ports []string, d *experiment.Device) string {
	var q query
	var f firewall
	sys := systemNamed(system)
	if d != nil {
		f = firewallOf(sys, *d)
	}
	sys.askCounters(&q, ports, d != nil, f)
	return q.script(system)
}

// StateScript is CountScript for the state table alone, outside any jail. It is "" where d has no firewall.
func StateScript(system string, d experiment.Device) string {
	var q query
	f := firewallOf(systemNamed(system), d)
	if f == nil {
		return ""
	}
	f.askState(&q)
	return q.onHost()
}

// ParseCount reads the output of CountScript or StateScript.
func ParseCount(system string, ports []string, output []byte) (Counters, error) {
	c, s := Counters{}, sections(output)
	systemNamed(system).readCounters(c, s, ports)
	for _, port := range ports {
		if _, ok := c[port+RxPackets]; !ok {
			return nil, fmt.Errorf("there are no counters for a port %s: check its name in the lab file", port)
		}
	}
	return c, nil
}

// after returns the word that follows key in fields.
func after(fields []string, key string) string {
	for i := 1; i < len(fields); i++ {
		if fields[i-1] == key {
			return fields[i]
		}
	}
	return ""
}

// hasFlag looks in a list such as <UP,BROADCAST>.
func hasFlag(list, flag string) bool {
	return strings.Contains(strings.NewReplacer("<", ",", ">", ",").Replace(list), ","+flag+",")
}
