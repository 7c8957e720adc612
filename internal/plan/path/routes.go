package path

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"slices"

	"twice/internal/base/fault"
	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/packet/guard"
)

// Listed returns the routes of dut.route_file that the device gets, and a note on
// the others: those of a family without traffic, and those that would take the
// lab's own addresses away from it.
func (p *Path) Listed() (routes []netip.Prefix, note string) {
	f := p.Case.Device.RouteFile
	if f == nil || p.Device == nil {
		return nil, ""
	}
	own := p.networks()
	routes = slices.DeleteFunc(slices.Clone(f.Prefixes), func(route netip.Prefix) bool {
		within := func(n netip.Prefix) bool { return n.Bits() <= route.Bits() && n.Contains(route.Addr()) }
		used := func(s Stream) bool { return s.IP == experiment.Family(route) }
		return slices.ContainsFunc(own, within) || !slices.ContainsFunc(p.Streams, used)
	})
	if left := len(f.Prefixes) - len(routes); left > 0 {
		note = fmt.Sprintf("Of the %s routes in %s, %s are not loaded: "+
			"they are of an IP version that has no traffic, or lie within the lab's own networks.",
			wording.Thousands(int64(len(f.Prefixes))), filepath.Base(f.Path), wording.Thousands(int64(left)))
	}
	return routes, note
}

// IdleRoutes is a note where no frame takes one of dut.routes, or "".
func (p *Path) IdleRoutes() string {
	spreads := func(s Stream) bool { return !s.Back && !s.ToRoutes && !s.Dst.IsSingleIP() }
	if p.Case.Device.Routes == 0 || !p.Kind.Frames || slices.ContainsFunc(p.Streams, spreads) {
		return ""
	}
	return "No packet takes one of dut.routes, so this shows only what a larger table costs other traffic. To send along them, make traffic.dst a prefix."
}

// networks returns the device's links, and what it routes by its own set-up.
func (p *Path) networks() (all []netip.Prefix) {
	for _, s := range slices.Concat(p.Device.Before, p.Device.After) {
		all = append(append(all, s.Address.Masked()), s.Behind...)
	}
	return all
}

// CheckRoutes says why dut.route_file can't be used. Unless the guard is lifted, a real host gets no routes to real networks.
func (p *Path) CheckRoutes(anyDestination bool) error {
	if p.Case.Device.RouteFile == nil {
		return nil
	}
	routes, note := p.Listed()
	at := p.Case.At("dut.route_file")
	if len(routes) == 0 {
		return fault.Inputf("%s has no route to load; give it some of the traffic's IP version. %s", at, note)
	}
	if p.Peer != nil && slices.ContainsFunc(p.Streams, func(s Stream) bool { return s.ToRoutes }) {
		return fault.Inputf(`%s: the peer has none of those routes, and would send the frames back; `+
			`set traffic.dst to a prefix, or do without the peer`, at)
	}
	if p.Own || anyDestination {
		return nil
	}
	for _, route := range routes {
		if guard.Destination(route) != nil {
			return fault.Inputf("%s: with a route to %s the device would send a real network's traffic to the sink, its own included; "+
				"keep the routes within 198.18.0.0/15 and 2001:2::/48, or pass --any-destination", at, route)
		}
	}
	return nil
}

// targets returns an address in each of up to so many routes, one after another.
// Both are drawn at random, so that the look-ups go all over the table.
func (p *Path) targets(s Stream, most int, seed uint64) (packed []byte) {
	routes, _ := p.Listed()
	random := rand.New(rand.NewPCG(seed, 0))
	own, taken := p.networks(), map[netip.Addr]bool{}
	isOwn := func(a netip.Addr) bool {
		return slices.ContainsFunc(own, func(n netip.Prefix) bool { return n.Contains(a) })
	}
	for i := 0; i < len(routes) && len(taken) < most; i++ {
		j := i + random.IntN(len(routes)-i)
		routes[i], routes[j] = routes[j], routes[i]
		const tries = 8
		for range tries {
			a := within(routes[i], random)
			if a.Is6() == (s.IP == 6) && routable(a) && !taken[a] && !isOwn(a) {
				taken[a] = true
				packed = append(packed, a.AsSlice()...)
				break
			}
		}
	}
	return packed
}

func within(p netip.Prefix, random *rand.Rand) netip.Addr {
	b := p.Addr().AsSlice()
	for i := p.Bits() / 8; i < len(b); i++ {
		b[i] |= byte(random.Uint32()) >> max(0, p.Bits()-8*i)
	}
	a, _ := netip.AddrFromSlice(b)
	return a
}

func routable(a netip.Addr) bool { return a.IsGlobalUnicast() && a.AsSlice()[0] != 0 }
