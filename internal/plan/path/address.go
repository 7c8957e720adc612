package path

import (
	"cmp"
	"net/netip"
	"slices"

	"twice/internal/experiment"
)

// inFamily returns those of the addresses that are of an IP version.
func inFamily(addresses []netip.Prefix, ip int) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(addresses), func(p netip.Prefix) bool { return experiment.Family(p) != ip })
}

// neighbour returns the first free address on the link of a port's first one.
func neighbour(taken []netip.Prefix) netip.Prefix {
	link := taken[0].Masked()
	a := link.Addr()
	if link.Bits() < a.BitLen()-1 { // else a link of two, which has no network address
		a = a.Next()
	}
	for slices.ContainsFunc(taken, func(p netip.Prefix) bool { return p.Addr() == a }) {
		a = a.Next()
	}
	return netip.PrefixFrom(a, link.Bits())
}

// numbered is a host's usual address on the link before or after the device.
func numbered(ip int, after bool, number byte) netip.Prefix {
	v4, v6 := [4]byte{198, 18, 0, number}, [16]byte{0x20, 0x01, 0, 2, 15: number}
	if after {
		v4[1], v6[6] = 19, 0x80
	}
	if ip == 6 {
		return netip.PrefixFrom(netip.AddrFrom16(v6), 64)
	}
	return netip.PrefixFrom(netip.AddrFrom4(v4), 24)
}

// address returns that of a tester, or of a forwarder's ingress, with its link's length.
func (p *Path) address(h *Hop, ip int) netip.Prefix {
	in, out := inFamily(p.in, ip), inFamily(p.out, ip)
	switch own := inFamily(h.Address, ip); {
	case len(own) > 0:
		return own[0]
	case h == p.Device && len(in) > 0:
		return in[0]
	case h == p.Peer:
		return neighbour(append(out, p.egress(p.Device, ip)))
	case h.Name == experiment.Source && len(in) > 0:
		return neighbour(in)
	case h.Name == experiment.Sink && len(out) > 0 && p.Peer == nil:
		return neighbour(out)
	}
	if g := h.Gateway; h == p.Device && g.IsValid() && g.Is6() == (ip == 6) {
		return netip.PrefixFrom(g, experiment.LinkBits(g))
	}
	var a netip.Prefix
	switch h.Name {
	case experiment.DUT:
		return numbered(ip, false, 1)
	case experiment.Source, experiment.Sink:
		a = numbered(ip, h.Name == experiment.Sink, 2)
	default:
		a = numbered(ip, false, byte(3+slices.Index(p.Hosts, h.Host)))
	}
	if p.OneLink() { // the benchmark range covers both
		bits := 15
		if ip == 6 {
			bits = 48
		}
		a = netip.PrefixFrom(a.Addr(), bits)
	}
	return a
}

// egress returns the address of a forwarder's port towards the sink.
func (p *Path) egress(h *Hop, ip int) netip.Prefix {
	own, asked := inFamily(h.Address, ip), inFamily(p.out, ip)
	switch {
	case len(own) > 1:
		return own[1]
	case h == p.Device && len(asked) > 0:
		return asked[0]
	case h == p.Device && p.Peer != nil && ip == 6:
		return netip.MustParsePrefix("2001:2:0:200::1/64")
	case h == p.Device && p.Peer != nil:
		return netip.MustParsePrefix("198.18.200.1/24")
	}
	return numbered(ip, true, 1)
}

// owned returns the addresses of a device that routes.
func (p *Path) owned(ip int) (all []netip.Addr) {
	if p.Device == nil || p.OneLink() {
		return nil
	}
	for _, a := range inFamily(slices.Concat([]netip.Prefix{p.address(p.Device, ip), p.egress(p.Device, ip)}, p.in, p.out), ip) {
		all = append(all, a.Addr())
	}
	return all
}

// Owns reports whether a prefix is one of the device's own addresses.
func (p *Path) Owns(prefix netip.Prefix) bool {
	return prefix.IsSingleIP() && slices.Contains(p.owned(experiment.Family(prefix)), prefix.Addr())
}

func single(a netip.Addr) netip.Prefix { return netip.PrefixFrom(a, a.BitLen()) }

// ranges returns a stream's addresses: its own, or else those that need no
// route in this lab.
func (p *Path) ranges(s experiment.Stream, from *Hop) (src, dst netip.Prefix) {
	src, _ = experiment.DefaultRanges(s.IP)
	if own := p.address(from, s.IP).Addr(); own != numbered(s.IP, false, 2).Addr() || !p.Kind.Frames {
		src = single(own)
	}
	if s.Dst.Addr().IsLoopback() {
		s.Dst = netip.Prefix{}
	}
	return cmp.Or(s.Src, src), cmp.Or(s.Dst, single(p.address(p.Receiver, s.IP).Addr()))
}
