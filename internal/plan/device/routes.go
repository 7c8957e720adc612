package device

import (
	"net/netip"
	"slices"

	"twice/internal/base/fault"
	"twice/internal/plan/ruleset"
)

// defaultRoute leads everything through a next hop. A host that outlives the trial
// keeps its own default route, and gets one route for each half of the addresses.
func (p *plan) defaultRoute(link string, via netip.Addr) (routes []Change) {
	all, _ := via.Prefix(0)
	if p.Disposable {
		return []Change{{Kind: Route, Link: link, Prefix: all, Via: via, Last: true}}
	}
	for half := range (Change{Prefix: netip.PrefixFrom(all.Addr(), 1), Number: 2}).Prefixes() {
		routes = append(routes, Change{Kind: Route, Link: link, Prefix: half, Via: via})
	}
	return routes
}

// caught reports whether a link, or a route through another side, would take
// a prefix away from the default route.
func (p *plan) caught(prefix netip.Prefix, own Side) bool {
	return slices.ContainsFunc(p.traffic(), func(other netip.Prefix) bool {
		return other.Bits() <= prefix.Bits() && other.Contains(prefix.Addr()) && !slices.Contains(own.Behind, other)
	})
}

// extraRoutes adds dut.routes in each family. As many as fit are host routes
// to the traffic's own destinations, so that look-ups really pass through
// them. The rest lead to reserved addresses, where they mislead no real packet.
func (p *plan) extraRoutes() error {
	sides, links := p.Out, p.out
	if len(sides) == 0 {
		sides, links = p.In, p.in
	}
	for _, version := range p.families() {
		left := p.Device.Routes
		if left == 0 {
			break
		}
		i := withPeer(sides, version)
		spare := ruleset.Unused(version, p.traffic())
		if i < 0 || !spare.IsValid() {
			return fault.Inputf("dut.routes needs the sink's IPv%d address, and traffic outside 240.0.0.0/4 and 3fff::/20",
				version)
		}
		add := func(block netip.Prefix, bits int) {
			if n := min(left, 1<<min(bits-block.Bits(), 30)); n > 0 {
				first := netip.PrefixFrom(block.Masked().Addr(), bits)
				p.add(Change{Kind: Routes, Link: links[i], Prefix: first, Number: n, Via: sides[i].Peer})
				left -= n
			}
		}
		for _, block := range sides[i].Behind {
			shared := func(other netip.Prefix) bool { return other != block && other.Overlaps(block) }
			if !block.IsSingleIP() && !block.Contains(sides[i].Peer) && !slices.ContainsFunc(p.traffic(), shared) {
				add(block, block.Addr().BitLen())
			}
		}
		add(spare, spare.Bits()+24)
	}
	return nil
}

// withPeer returns the index of the first side with a next hop of an IP version, or -1.
func withPeer(sides []Side, version int) int {
	return slices.IndexFunc(sides, func(s Side) bool { return s.Peer.IsValid() && Family(s.Peer) == version })
}

// listedRoutes leads those of dut.route_file towards the sink.
func (p *plan) listedRoutes() error {
	for _, version := range []int{4, 6} {
		routes := slices.DeleteFunc(slices.Clone(p.Listed), func(r netip.Prefix) bool { return Family(r.Addr()) != version })
		if len(routes) == 0 {
			continue
		}
		i := withPeer(p.Out, version)
		if i < 0 {
			return fault.Inputf("dut.route_file needs a next hop: give the sink an IPv%d address on the device's link", version)
		}
		p.add(Change{Kind: Routes, Link: p.out[i], Prefix: routes[0], Number: len(routes), Listed: routes, Via: p.Out[i].Peer})
	}
	return nil
}
