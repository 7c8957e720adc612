package device

import (
	"fmt"
	"hash/crc32"
	"net"
	"slices"

	"twice/internal/experiment"
)

func (p *plan) raise(ports []string) {
	for _, port := range ports {
		if p.MTU > 0 {
			p.add(Change{Kind: MTU, Link: port, Number: p.MTU, Remedy: "use a smaller traffic.size"})
		}
		p.add(Change{Kind: Up, Link: port})
	}
}

const maxLinkName = 15

// LinkName returns the interface that carries a port's VLAN, or the port itself for VLAN 0.
func LinkName(system, port string, vlan int) string {
	if vlan == 0 {
		return port
	}
	return systemNamed(system).vlanName(port, vlan)
}

// dottedName is port.vlan, where that fits.
func dottedName(port string, vlan int) string {
	if name := fmt.Sprintf("%s.%d", port, vlan); len(name) <= maxLinkName {
		return name
	}
	return fmt.Sprintf("tw%08x.%d", crc32.ChecksumIEEE([]byte(port)), vlan)
}

// tag makes the sides' VLAN interfaces, and returns each side's interface.
func (p *plan) tag(sides []Side) []string {
	var links []string
	for _, s := range sides {
		link := LinkName(p.System, s.Port, s.VLAN)
		made := slices.ContainsFunc(p.changes, func(c Change) bool { return c.Kind == VLAN && c.Link == link })
		if s.VLAN != 0 && !made {
			p.add(Change{Kind: VLAN, Link: link, Ports: []string{s.Port}, Number: s.VLAN,
				Remedy: "VLAN interfaces need a kernel with 802.1Q (on Linux the module 8021q), such as a guest's"})
			p.open(link)
		}
		links = append(links, link)
	}
	return links
}

// open brings a new interface up. Without IPv6 in use, it must not add router
// solicitations and the like to the counters.
func (p *plan) open(link string) {
	if p.Device.Mode == experiment.Bridge || !slices.Contains(p.families(), 6) {
		p.system.switchIPv6(p, link, false)
	}
	p.add(Change{Kind: Up, Link: link})
}

func (p *plan) address(sides []Side, links []string) {
	add := func(c Change) {
		same := func(old Change) bool {
			return old.Kind == c.Kind && old.Link == c.Link && old.Prefix == c.Prefix && old.Via == c.Via
		}
		if !slices.ContainsFunc(p.changes, same) {
			p.add(c)
		}
	}
	for i, s := range sides {
		if s.Address.IsValid() {
			if s.Address.Addr().Is6() {
				p.system.switchIPv6(p, links[i], true)
			}
			add(Change{Kind: Address, Link: links[i], Prefix: s.Address})
		}
		if !s.Peer.IsValid() {
			continue
		}
		if mac, err := net.ParseMAC(s.PeerMAC); err == nil {
			add(Change{Kind: Neighbour, Link: links[i], Via: s.Peer, Value: mac.String()})
		}
		if s.Default {
			p.add(p.defaultRoute(links[i], s.Peer)...)
		}
		for _, prefix := range s.Behind {
			if s.Default && !p.caught(prefix, s) {
				continue
			}
			// The link's own prefix has its route, and the peer can't lie behind itself.
			prefix = prefix.Masked()
			if prefix != s.Address.Masked() && !(prefix.IsSingleIP() && prefix.Addr() == s.Peer) {
				add(Change{Kind: Route, Link: links[i], Prefix: prefix, Via: s.Peer})
			}
		}
	}
}
