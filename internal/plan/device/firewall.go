package device

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"twice/internal/experiment"
	"twice/internal/plan/rulefile"
	"twice/internal/plan/ruleset"
)

// firewall is all that differs between firewalls.
type firewall interface {
	// String is its name in dut.firewall.
	fmt.Stringer
	// tools lists the programs that d needs.
	tools(d experiment.Device) []string
	// modules returns the changes that load what the kernel won't load by itself.
	modules(p *plan) []Change
	// load adds the changes that put the rules in force.
	load(p *plan, spec ruleset.Spec) error
	table
}

// table is a firewall's table of connections.
type table interface {
	// forget returns a script that takes out those from some sources.
	forget(sources []netip.Prefix) string
	askState(q *query)
	readState(c Counters, s map[string]string)
}

// none is dut.firewall for a device without one.
const none = "none"

func firewallNames(s system) (names []string) {
	for _, f := range s.firewalls() {
		names = append(names, f.String())
	}
	return names
}

// firewallName returns that which d asks for, whether or not the system has it.
func firewallName(s system, d experiment.Device) string {
	switch {
	case d.Mode == experiment.Wire:
		return none
	case d.Firewall != "":
		return d.Firewall
	case !d.Filters && d.Asks(experiment.Filter) == nil, s.firewalls() == nil:
		return none
	}
	return s.firewalls()[0].String()
}

// firewallOf returns the firewall that d loads on a system, or nil.
func firewallOf(s system, d experiment.Device) firewall {
	if i := slices.Index(firewallNames(s), firewallName(s, d)); i >= 0 {
		return s.firewalls()[i]
	}
	return nil
}

func (p *plan) filter() error {
	d := p.Device
	if p.firewall == nil {
		return nil
	}
	spec := ruleset.Spec{
		Rules: d.Rules, Table: d.Table, Stateful: d.Stateful, NAT: d.NAT,
		Families: p.families(), Links: p.links(), Out: distinct(p.out), Traffic: p.traffic(),
		// pf keeps an entry on the way in and another on the way out, and
		// traffic may flow both ways. The rest is for the host's own connections.
		States: 4*p.Flows + 10_000,
		Shared: d.Ruleset != "",
	}
	if p.Fills {
		spec.States = 0
	}
	switch d.Mode {
	case experiment.Bridge:
		spec.Hook = ruleset.Bridge
	case experiment.Receive:
		spec.Hook = ruleset.Input
	}
	if err := spec.Check(); err != nil {
		return err
	}
	return p.firewall.load(p, spec)
}

// Load returns the change that gives a user's file to its tool, on a host that needs no undoing.
// An iptables file that doesn't show its own IP version is loaded for ip.
func Load(f *rulefile.File, ip int) Change {
	if f.Language != rulefile.IPTables {
		return userRules(f, "", "nft", "-f", "-")
	}
	load := userRules(f, "", IPTables(cmp.Or(f.Family, ip))+"-restore")
	load.Divisible = true
	return load
}

// userRules is the change that gives the user's file to a program. It must
// come before the generated rules, which a flush in the file would remove.
func userRules(f *rulefile.File, save string, argv ...string) Change {
	return Change{Kind: Command, Name: "load " + f.Name, File: f, Argv: argv, Stdin: f.Text, Save: save, Reveals: true}
}

// addIdle makes the interfaces without which the user's file would not load.
func (p *plan) addIdle() {
	for n, i := range p.Rules.Interfaces {
		if p.Built && i.MustExist && CheckPort(i.Name) == nil && !slices.Contains(portsOf(p.sides()), i.Name) {
			p.add(Change{Kind: Idle, Link: i.Name, Name: fmt.Sprint("twice-idle", n), Listed: p.idlePrefixes(n),
				Remedy: fmt.Sprintf("%s needs that interface, which Twice makes idle", i.Place)})
		}
	}
}

// idlePrefixes returns addresses for the nth idle interface, in networks that no traffic and no filler uses.
func (p *plan) idlePrefixes(n int) (prefixes []netip.Prefix) {
	for _, family := range []int{4, 6} {
		if octets := ruleset.Unused(family, p.traffic()).Addr().AsSlice(); octets != nil {
			copy(octets[len(octets)-3:], []byte{255, byte(n), 1})
			addr, _ := netip.AddrFromSlice(octets)
			prefixes = append(prefixes, netip.PrefixFrom(addr, addr.BitLen()-8))
		}
	}
	return prefixes
}

// findLifeline sets $lifeline to the interface by which Twice reaches a BSD, unless the traffic
// crosses it. A user's rules, written for other ports, would mostly cut that off.
func (p *plan) findLifeline() string {
	if p.Namespace || p.Device.Jail {
		return "lifeline=\n"
	}
	return assign("links", strings.Join(slices.Concat(p.links(), portsOf(p.sides())), " ")) + `client=${SSH_CONNECTION%% *} inet=-inet
case $client in *:*) inet=-inet6 ;; esac
lifeline=$(route -n get $inet "${client:-default}" 2>/dev/null | awk '$1 == "interface:" { print $2 }')
case " $links " in *" $lifeline "*) lifeline= ;; esac
`
}

// generated reports whether to load rules of Twice's own. With nothing else to
// load, that is the empty hook.
func (p *plan) generated() bool { return p.Device.Generates() || p.Device.Ruleset == "" }

func systemsWith(firewall string) string {
	var titles []string
	for _, name := range slices.Sorted(maps.Keys(systems)) {
		if slices.Contains(firewallNames(systems[name]), firewall) {
			titles = append(titles, systems[name].String())
		}
	}
	return strings.Join(titles, " or ")
}
