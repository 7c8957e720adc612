package path

import (
	"cmp"
	"net/netip"
	"slices"

	"twice/internal/experiment"
	"twice/internal/plan/device"
)

// stated returns the lab file's addresses of a host in one family.
func stated(h *Hop, ip int) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(h.Address), func(p netip.Prefix) bool { return p.Addr().Is6() != (ip == 6) })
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

// address returns that of a tester, or of the device's ingress, with its link's length.
func (p *Path) address(h *Hop, ip int) netip.Prefix {
	if own := stated(h, ip); len(own) > 0 {
		return own[0]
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
		a = netip.PrefixFrom(a.Addr(), map[int]int{4: 15, 6: 48}[ip])
	}
	return a
}

func (p *Path) egress(h *Hop, ip int) netip.Prefix {
	if own := stated(h, ip); len(own) > 1 {
		return own[1]
	}
	return numbered(ip, true, 1)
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

func (p *Path) addSides(h *Hop) {
	for _, s := range p.Streams {
		switch {
		case s.Back:
		case h == p.Device:
			h.Before = merge(h.Before, p.towards(h.In, p.address(h, s.IP), s.VLAN, s.Sender, s.Src))
			if h != s.Receiver {
				h.After = merge(h.After, p.towards(h.Out, p.egress(h, s.IP), s.VLANOut, s.Receiver, s.Dst))
			}
		case h == s.Receiver:
			h.Before = merge(h.Before, p.testerSide(h, s))
		case slices.ContainsFunc(p.Streams, func(x Stream) bool { return x.Sender == h }):
			h.After = merge(h.After, p.testerSide(h, s))
		}
	}
	if h == p.Device || h.Before != nil || h.After != nil {
		return
	}
	// A further host gets the lab file's addresses: in each family one for each port.
	for i, port := range h.Ports() {
		h.Before = append(h.Before, device.Side{Port: port})
		for _, ip := range []int{4, 6} {
			if own := stated(h, ip); i < len(own) {
				h.Before = append(h.Before, device.Side{Port: port, Address: own[i]})
			}
		}
	}
}

// towards describes a port of the device. A tester beyond another host is
// reached by the user's own routes.
func (p *Path) towards(port string, own netip.Prefix, vlan int, tester *Hop, behind netip.Prefix) device.Side {
	s := device.Side{Port: port, Address: own, VLAN: vlan}
	if addr := p.address(tester, device.Family(own.Addr())).Addr(); own.Contains(addr) {
		s.Peer, s.PeerMAC, s.Behind = addr, tester.MAC, []netip.Prefix{behind}
	}
	return s
}

func (p *Path) testerSide(h *Hop, s Stream) device.Side {
	side, isSink := device.Side{Port: h.Port}, h == s.Receiver
	// A sink that counts outside the kernel's path can't keep frames from the
	// stack, which would answer each with an ICMP error. Without an address the
	// stack drops them, and the sink itself answers for the address. Steps may
	// want to reach the host, though.
	unvisited := p.Own && len(p.steps) == 0 || p.Outside() && !p.steps[h.Name]
	if p.Kind.Frames && (isSink || p.bothWays) && unvisited {
		return side
	}
	side.Address = p.address(h, s.IP)
	vlan, far := s.VLAN, s.Receiver
	if isSink {
		vlan, far = s.VLANOut, s.Sender
	}
	if !p.Kind.Frames { // sockets need a VLAN interface; frames carry their own tags
		side.VLAN = vlan
	}
	if p.Device == nil || p.Device == p.Receiver || p.OneLink() {
		return side
	}
	gateway := p.address(p.Device, s.IP).Addr()
	if isSink {
		gateway = p.egress(p.Device, s.IP).Addr()
	}
	if side.Address.Contains(gateway) {
		side.Peer, side.Behind = gateway, []netip.Prefix{p.address(far, s.IP).Masked()}
	}
	return side
}

// merge adds a side to a list, or its routes to the side that is like it.
func merge(sides []device.Side, s device.Side) []device.Side {
	i := slices.IndexFunc(sides, func(x device.Side) bool { return x.Address == s.Address && x.VLAN == s.VLAN && x.Peer == s.Peer })
	if i < 0 {
		i, sides = len(sides), append(sides, s)
		sides[i].Behind = nil
	}
	for _, p := range s.Behind {
		routed := slices.ContainsFunc(sides, func(x device.Side) bool { return slices.Contains(x.Behind, p) })
		if !routed && p != single(s.Peer) && p != s.Address.Masked() {
			sides[i].Behind = append(sides[i].Behind, p)
		}
	}
	return sides
}
