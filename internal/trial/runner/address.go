package runner

import (
	"cmp"
	"net/netip"
	"slices"

	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/plan/device"
)

// Stream is a stream in one direction, as it runs in this lab.
type Stream struct {
	experiment.Stream
	Sender, Receiver *lab.Node
	Back             bool    // it goes from the sink to the source
	PPS              float64 // its rate, or generator.Max
}

// receiver returns the node at which forward streams end.
func (t *Trial) receiver() *lab.Node {
	if t.Case.Device.Mode == experiment.Receive {
		return t.Node(experiment.DUT)
	}
	return t.Node(experiment.Sink)
}

// sender returns the node at which a stream starts. A test on the device's own
// loopback leaves the path around it as it would be.
func (t *Trial) sender(s experiment.Stream) *lab.Node {
	if s.Dst.Addr().IsLoopback() {
		return t.Node(experiment.Source)
	}
	return t.Node(s.From)
}

// senders returns the nodes at which forward streams start.
func (t *Trial) senders() []*lab.Node {
	var nodes []*lab.Node
	for _, s := range t.Case.Streams {
		if n := t.sender(s); n != nil && !slices.Contains(nodes, n) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// oneLink reports whether source and sink are neighbours.
func (t *Trial) oneLink() bool {
	return t.Case.Device.Mode == experiment.Bridge || t.Case.Device.Mode == experiment.Wire
}

// stated returns the lab file's addresses of a host in one family.
func stated(n *lab.Node, ip int) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(n.Spec.Address), func(p netip.Prefix) bool { return p.Addr().Is6() != (ip == 6) })
}

// defaultAddress numbers a host on the link before or after the device.
func defaultAddress(ip int, after bool, number byte) netip.Prefix {
	addr := netip.AddrFrom4([4]byte{198, 18, 0, number})
	if after {
		addr = netip.AddrFrom4([4]byte{198, 19, 0, number})
	}
	if ip == 6 {
		bytes := [16]byte{0x20, 0x01, 0, 2, 15: number}
		if after {
			bytes[6] = 0x80
		}
		addr = netip.AddrFrom16(bytes)
	}
	return netip.PrefixFrom(addr, experiment.LinkBits(addr))
}

// Address returns the address of a source or sink, with its link's length. For
// the device it is that of its ingress.
func (t *Trial) Address(n *lab.Node, ip int) netip.Prefix {
	if own := stated(n, ip); len(own) > 0 {
		return own[0]
	}
	var p netip.Prefix
	switch n.Spec.Name {
	case experiment.DUT:
		if g := n.Spec.Gateway; g.IsValid() && g.Is6() == (ip == 6) {
			return netip.PrefixFrom(g, experiment.LinkBits(g))
		}
		return defaultAddress(ip, false, 1)
	case experiment.Source, experiment.Sink:
		p = defaultAddress(ip, n.Spec.Name == experiment.Sink, 2)
	default:
		p = defaultAddress(ip, false, byte(3+slices.Index(t.Rig.Nodes(), n)))
	}
	if t.oneLink() { // the benchmark range covers both
		p = netip.PrefixFrom(p.Addr(), map[int]int{4: 15, 6: 48}[ip])
	}
	return p
}

func (t *Trial) egressAddress(ip int) netip.Prefix {
	if own := stated(t.Node(experiment.DUT), ip); len(own) > 1 {
		return own[1]
	}
	return defaultAddress(ip, true, 1)
}

func single(p netip.Prefix) netip.Prefix { return netip.PrefixFrom(p.Addr(), p.Addr().BitLen()) }

// ranges returns a stream's addresses: its own, or else those that need no
// route in this lab.
func (t *Trial) ranges(s experiment.Stream) (src, dst netip.Prefix) {
	from := t.sender(s)
	src, _ = experiment.DefaultRanges(s.IP)
	if own := t.Address(from, s.IP); own.Addr() != defaultAddress(s.IP, false, 2).Addr() || !t.Measure.SendsFrames() {
		src = single(own)
	}
	if s.Dst.Addr().IsLoopback() {
		s.Dst = netip.Prefix{}
	}
	return cmp.Or(s.Src, src), cmp.Or(s.Dst, single(t.Address(t.receiver(), s.IP)))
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
		if !routed && p != single(netip.PrefixFrom(s.Peer, 0)) && p != s.Address.Masked() {
			sides[i].Behind = append(sides[i].Behind, p)
		}
	}
	return sides
}

// deviceSides describes the device's two ports for the case's streams.
func (t *Trial) deviceSides() (in, out []device.Side) {
	dut := t.Node(experiment.DUT)
	side := func(port string, own netip.Prefix, vlan, ip int, peer *lab.Node, behind netip.Prefix) device.Side {
		s := device.Side{Port: port, Address: own, VLAN: vlan}
		// A tester beyond another host is reached by the user's own routes.
		if addr := t.Address(peer, ip).Addr(); own.Contains(addr) {
			s.Peer, s.PeerMAC, s.Behind = addr, cmp.Or(t.port(peer, peer.Spec.Port).MAC, peer.Spec.MAC), []netip.Prefix{behind}
		}
		return s
	}
	for _, s := range t.Case.Streams {
		src, dst := t.ranges(s)
		in = merge(in, side(dut.Spec.In, t.Address(dut, s.IP), s.VLAN, s.IP, t.sender(s), src))
		if sink := t.receiver(); sink != dut {
			out = merge(out, side(dut.Spec.Out, t.egressAddress(s.IP), s.VLANOut, s.IP, sink, dst))
		}
	}
	return in, out
}

// testerSides describes a port of any host but the device.
func (t *Trial) testerSides(n *lab.Node, port string) []device.Side {
	isSink := n == t.receiver()
	if !isSink && !slices.Contains(t.senders(), n) {
		return t.peerSides(n, port)
	}
	// A sink that counts outside the kernel's path can't keep frames from the
	// stack, which would answer each with an ICMP error. Without an address the
	// stack drops them, and the sink itself answers for the address. Steps may
	// want to reach the host, though.
	if t.Measure.SendsFrames() && (isSink || t.Case.BothWays()) && (t.Info.Own && len(t.Case.Steps) == 0 || t.Outside() && len(t.Case.Steps[n.Spec.Name]) == 0) {
		return []device.Side{{Port: port}}
	}
	var sides []device.Side
	for _, s := range t.Case.Streams {
		side := device.Side{Port: port, Address: t.Address(n, s.IP)}
		if !t.Measure.SendsFrames() { // sockets need a VLAN interface; frames carry their own tags
			side.VLAN = s.VLAN
			if isSink {
				side.VLAN = s.VLANOut
			}
		}
		if dut := t.Node(experiment.DUT); dut != nil && t.receiver() != dut && !t.oneLink() {
			gateway, far := t.Address(dut, s.IP), t.Address(t.receiver(), s.IP)
			if isSink {
				gateway, far = t.egressAddress(s.IP), t.Address(t.sender(s), s.IP)
			}
			if side.Address.Contains(gateway.Addr()) {
				side.Peer, side.Behind = gateway.Addr(), []netip.Prefix{far.Masked()}
			}
		}
		sides = merge(sides, side)
	}
	return sides
}

// peerSides gives a further host the addresses of the lab file: in each family
// the first to its port or in, the second to its out.
func (t *Trial) peerSides(n *lab.Node, port string) []device.Side {
	sides := []device.Side{{Port: port}}
	for _, ip := range []int{4, 6} {
		if own, i := stated(n, ip), slices.Index(ports(n), port); i < len(own) {
			sides = append(sides, device.Side{Port: port, Address: own[i]})
		}
	}
	return sides
}

// ports lists the ports that the lab gives a host.
func ports(n *lab.Node) []string {
	return slices.Compact(slices.DeleteFunc([]string{n.Spec.Port, n.Spec.In, n.Spec.Out}, func(p string) bool { return p == "" }))
}
