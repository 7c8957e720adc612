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
	_, p.in = p.system.bridge(p, 0, members)
}

// bridgeIngress puts each ingress interface in a bridge of its own.
func (p *plan) bridgeIngress() {
	for n, member := range distinct(p.in) {
		addressed, _ := p.system.bridge(p, n, []string{member})
		for i := range p.in {
			if p.in[i] == member {
				p.in[i] = addressed
			}
		}
	}
}

func bridgeName(n int) string { return "twice" + strconv.Itoa(n) }

func (p *plan) addBridge(name string, members []string) {
	p.add(Change{Kind: Bridge, Link: name, Ports: members, Remedy: "this mode needs a kernel with bridges"})
	p.open(name)
}

// filtersBridge reports whether the firewall is to see bridged frames.
func (p *plan) filtersBridge() bool { return p.firewall != nil && p.Device.Mode == experiment.Bridge }
