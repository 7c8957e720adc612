package device

import (
	"slices"
	"strconv"

	"twice/internal/experiment"
)

// bridgeSides joins the two ports. Tags pass through as they are, unless the
// two sides differ in them.
func (p *plan) bridgeSides() {
	vlans := func(sides []Side) []int {
		var ids []int
		for _, s := range sides {
			ids = append(ids, s.VLAN)
		}
		slices.Sort(ids)
		return slices.Compact(ids)
	}
	members := portsOf(p.sides())
	if !slices.Equal(vlans(p.In), vlans(p.Out)) {
		members = distinct(p.tag(p.sides()))
	}
	p.in = []string{p.bridge(0, members)}
	switch p.System {
	case FreeBSD: // where a frame may still count as the member's
		p.in = append(p.in, members...)
	case OpenBSD: // where pf sees the members only
		p.in = members
	}
}

// bridgeIngress puts each ingress interface in a bridge of its own.
func (p *plan) bridgeIngress() {
	for n, member := range distinct(p.in) {
		bridge := p.bridge(n, []string{member})
		for i := range p.in {
			if p.in[i] == member && p.System != OpenBSD { // whose bridges take no address
				p.in[i] = bridge
			}
		}
	}
}

func (p *plan) bridge(n int, members []string) string {
	name := "twice" + strconv.Itoa(n)
	firewall := Firewall(p.System, p.Device)
	filters := firewall != "none" && p.Device.Mode == experiment.Bridge
	switch p.System {
	case FreeBSD:
		p.set("net.link.bridge.inherit_mac", "1")
		p.set("net.link.bridge.pfil_member", "0")
		p.set("net.link.bridge.pfil_bridge", digit(filters))
	case OpenBSD:
		name = "bridge" + strconv.Itoa(900+n)
	}
	p.add(Change{Kind: Bridge, Link: name, Ports: members, Remedy: "this mode needs a kernel with bridges"})
	p.open(name)
	if p.System == Linux && n == 0 {
		// These start at 1, which sends every frame through the IP firewall's
		// hooks. Only iptables needs that: nftables has hooks in the bridge.
		on := filters && firewall != "nftables"
		for _, key := range []string{"call-iptables", "call-ip6tables", "filter-vlan-tagged"} {
			c := sysctl(Linux, "net.bridge.bridge-nf-"+key, digit(on))
			c.Quiet = !on
			c.Remedy = `iptables sees bridged frames only with the module br_netfilter: load it, or use "nftables"`
			p.add(c)
		}
		p.add(quiet(sysctl(Linux, "net.bridge.bridge-nf-call-arptables", "0")))
	}
	return name
}
