package path

import (
	"cmp"
	"net/netip"
	"slices"

	"twice/internal/experiment"
	"twice/internal/plan/device"
)

func (p *Path) addSides(h *Hop) {
	for _, s := range p.Streams {
		switch {
		case s.Back:
		case h == p.Device:
			p.addDevice(h, s)
		case h == p.Peer:
			p.addPeer(h, s)
		case h == s.Receiver:
			h.Before = merge(h.Before, p.testerSide(h, s))
		case slices.ContainsFunc(p.Streams, func(x Stream) bool { return x.Sender == h }):
			h.After = merge(h.After, p.testerSide(h, s))
		}
	}
	if h == p.Device {
		h.Before = withFurther(h.Before, p.in)
		h.After = withFurther(h.After, p.out)
	}
	if h == p.Device || h.Before != nil || h.After != nil {
		return
	}
	// A further host gets the lab file's addresses: in each family one for each port.
	for i, port := range h.Ports() {
		h.Before = append(h.Before, device.Side{Port: port})
		for _, ip := range []int{4, 6} {
			if own := inFamily(h.Address, ip); i < len(own) {
				h.Before = append(h.Before, device.Side{Port: port, Address: own[i]})
			}
		}
	}
}

// addDevice gives a device that Twice builds a default route towards the sink. The
// user's own routes then win, and a translated destination arrives wherever it points.
func (p *Path) addDevice(h *Hop, s Stream) {
	h.Before = merge(h.Before, p.towards(device.Side{Port: h.In, Address: p.address(h, s.IP), VLAN: s.VLAN}, s.Sender, s.Src))
	if h != s.Receiver {
		out := device.Side{Port: h.Out, Address: p.egress(h, s.IP), VLAN: s.VLANOut, Default: p.Own}
		h.After = merge(h.After, p.towards(out, cmp.Or(p.Peer, s.Receiver), s.Dst))
	}
}

// addPeer has the default route point back, where the user's routes lead into a tunnel.
func (p *Path) addPeer(h *Hop, s Stream) {
	h.Before = merge(h.Before, device.Side{
		Port: h.In, Address: p.address(h, s.IP), VLAN: s.VLANOut, Default: true,
		Peer: p.egress(p.Device, s.IP).Addr(), PeerMAC: p.Device.MACOut,
	})
	h.After = merge(h.After, p.towards(device.Side{Port: h.Out, Address: p.egress(h, s.IP), VLAN: s.VLANOut}, s.Receiver, s.Dst))
}

// towards routes a prefix through the next host. A tester beyond a host of the
// lab file's is reached by the user's own routes.
func (p *Path) towards(s device.Side, next *Hop, behind netip.Prefix) device.Side {
	addr := p.address(next, experiment.Family(s.Address)).Addr()
	if !s.Address.Contains(addr) {
		return s
	}
	s.Peer, s.PeerMAC = addr, next.MAC
	switch {
	case p.Owns(behind): // a port forward
	case p.Own && behind == s.Address.Masked() && behind.Bits() < addr.BitLen()-2:
		// The link's own route would make a neighbour of each address, and the machine has room for few.
		low := netip.PrefixFrom(behind.Addr(), behind.Bits()+1)
		s.Behind = slices.Collect(device.Change{Prefix: low, Number: 2}.Prefixes())
	default:
		s.Behind = []netip.Prefix{behind}
	}
	return s
}

// withFurther adds the addresses that no stream's side has to a port.
func withFurther(sides []device.Side, addresses []netip.Prefix) []device.Side {
	for _, a := range addresses {
		if len(sides) > 0 && !slices.ContainsFunc(sides, func(s device.Side) bool { return s.Address == a }) {
			sides = append(sides, device.Side{Port: sides[0].Port, VLAN: sides[0].VLAN, Address: a})
		}
	}
	return sides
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
		gateway = p.egress(cmp.Or(p.Peer, p.Device), s.IP).Addr()
	}
	if side.Address.Contains(gateway) {
		side.Peer, side.Behind = gateway, []netip.Prefix{p.address(far, s.IP).Masked()}
		side.Default = p.Own && isSink && p.Kind.Sockets // replies go to whatever NAT made of the source
	}
	return side
}

// merge adds a side to a list, or its routes to the side that is like it.
func merge(sides []device.Side, s device.Side) []device.Side {
	i := slices.IndexFunc(sides, func(x device.Side) bool { return x.Address == s.Address && x.VLAN == s.VLAN && x.Peer == s.Peer })
	if i < 0 {
		i = len(sides)
		sides = append(sides, s)
		sides[i].Behind = nil
		// Of a port's VLANs, the first has its family's default route.
		sides[i].Default = s.Default && !slices.ContainsFunc(sides[:i], func(x device.Side) bool {
			return x.Default && experiment.Family(x.Address) == experiment.Family(s.Address)
		})
	}
	for _, p := range s.Behind {
		routed := slices.ContainsFunc(sides, func(x device.Side) bool { return slices.Contains(x.Behind, p) })
		if !routed && p != single(s.Peer) && p != s.Address.Masked() {
			sides[i].Behind = append(sides[i].Behind, p)
		}
	}
	return sides
}
