package device

import (
	"strings"

	"twice/internal/base/fault"
)

// bsd is what the BSDs have in common. Where only one of them has a feature, its method here does nothing.
type bsd struct{}

func (bsd) prepare(*plan)                  {}
func (bsd) switchIPv6(*plan, string, bool) {}
func (bsd) fastPath(*plan)                 {}
func (bsd) setsInJail(string) bool         { return true }
func (bsd) rename(_, _ string) string      { return "" }
func (bsd) findJail() string               { return "enter=\n" }

func (bsd) forward(p *plan, family int) {
	root := "net.inet.ip."
	if family == 6 {
		root = "net.inet6.ip6."
	}
	p.set(root+"forwarding", "1")
	p.set(root+"redirect", "0")
}

func (bsd) vlanName(port string, vlan int) string { return dottedName(port, vlan) }

func (bsd) bridge(p *plan, n int, members []string) (string, []string) {
	name := bridgeName(n)
	p.addBridge(name, members)
	return name, append([]string{name}, members...) // a frame may still count as the member's
}

func (bsd) sysctl(name, value string) (Change, bool) {
	return Change{Kind: Sysctl, Name: name, Value: value, Outside: true}, plainName(name) && strings.Contains(name, ".")
}

func (b bsd) hush(string) Change {
	c, _ := b.sysctl("net.inet.tcp.blackhole", "2")
	return c
}

func (bsd) pin(string) (do, save string, outside bool) {
	return "absent 'the system places interrupts itself'", "", false
}

func (bsd) askBooted() string               { return ":" }
func (bsd) notBooted(_, _, _ string) string { return "" }

func (bsd) boot(map[string]string) ([]Change, error) {
	return nil, fault.Unsupportedf("Twice gives boot settings only to Linux and FreeBSD: use a prepare step")
}

// splitUnit cuts a BSD port's name into its driver and its unit number.
func splitUnit(port string) (driver, unit string) {
	driver = strings.TrimRight(port, "0123456789")
	return driver, port[len(driver):]
}
