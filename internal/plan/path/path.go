// Package path plans the hosts that a case's frames cross, with their ports,
// addresses and routes. The dry run, the set-up, the ledger and the report all
// read the one value that Plan makes.
package path

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/plan/device"
)

// Lab is what a path takes from an experiment as a whole, and from its lab.
type Lab struct {
	Kind  experiment.Kind
	Hosts []*experiment.Host // as the lab file has them, or as they were found
	Own   bool               // Twice builds the hosts

	// What any case does holds for all, or their testers would cost unlike amounts.
	steps                  map[string]bool // by host
	bothWays, tagged, peer bool
}

// For describes a lab in which the given cases run.
func For(kind experiment.Kind, cases []*experiment.Case, hosts []*experiment.Host, own bool) Lab {
	l := Lab{Kind: kind, Hosts: hosts, Own: own, steps: map[string]bool{}}
	for _, c := range cases {
		for host := range c.Steps {
			l.steps[host] = true
		}
		_, tuned := c.Tuning[experiment.Peer]
		l.peer = l.peer || tuned || l.steps[experiment.Peer]
		for _, s := range c.Streams {
			l.bothWays = l.bothWays || s.Both || s.Answered(kind)
			l.tagged = l.tagged || s.VLAN != 0 || s.VLANOut != 0
		}
	}
	return l
}

// Path is a case in a lab.
type Path struct {
	Lab
	Case *experiment.Case
	// Hops has every host that takes part. Where Twice builds them, each is cabled to the next.
	Hops []*Hop
	// Device is nil on the wire, and Receiver, where forward streams end, in a lab without one.
	Device, Receiver *Hop
	// Peer is a router of Twice's making behind the device, or nil.
	Peer *Hop
	// Streams has one entry for each stream and direction, or none in a lab that has no path.
	Streams []Stream
	// Answers are the ways back of streams that are answered, but carry a load one way only.
	Answers []Stream
	MTU     int // that the frames need, or 0 where 1500 will do

	in, out []netip.Prefix // the addresses that the case gives a device which routes
}

// Hop is one host of a path.
type Hop struct {
	*experiment.Host
	// Before and After are its sides towards the source and towards the sink.
	Before, After []device.Side
	MTU           int
	// Answer has the addresses for which its sink answers neighbours' questions.
	Answer []netip.Prefix
}

// Addressed reports whether the host's own stack gets an address on the path.
func (h *Hop) Addressed() bool {
	return slices.ContainsFunc(slices.Concat(h.Before, h.After), func(s device.Side) bool { return s.Address.IsValid() })
}

// Stream is a stream in one direction, with its addresses chosen.
type Stream struct {
	experiment.Stream
	Sender, Receiver *Hop
	Back             bool // it goes from the sink to the source
	// Reply is set where its frames answer those of the stream ReplyTo.
	Reply   bool
	ReplyTo int
	// NextMAC is where its frames go. Where that is "", Gateway must be asked.
	NextMAC string
	Gateway netip.Addr
}

// Through returns the ports by which the stream enters and leaves a host that forwards it.
func (s Stream) Through(h *Hop) (in, out string) {
	if s.Back {
		return h.Out, h.In
	}
	return h.In, h.Out
}

// Plan returns the path of a case.
func Plan(l Lab, c *experiment.Case) *Path {
	p := &Path{Lab: l, Case: c}
	if !p.OneLink() {
		p.in, p.out = c.Device.InAddress, c.Device.OutAddress
	}
	for _, s := range c.Streams {
		if need := frame.MTU(slices.Max(s.Sizes), s.VLAN != 0); need > 1500 {
			p.MTU = max(p.MTU, need)
		}
	}
	for _, h := range l.hosts(c) {
		p.Hops = append(p.Hops, &Hop{Host: h, MTU: p.MTU})
	}
	p.Device, p.Receiver = p.Hop(experiment.DUT), p.Hop(experiment.Sink)
	if c.Device.Mode == experiment.Receive {
		p.Receiver = p.Device
	}
	if l.Own {
		p.Peer = p.Hop(experiment.Peer)
	}
	if p.Receiver != nil && !slices.ContainsFunc(c.Streams, func(s experiment.Stream) bool { return p.sender(s) == nil }) {
		for _, s := range c.Streams {
			p.addStream(s)
		}
	}
	for _, h := range p.Hops {
		p.addSides(h)
	}
	return p
}

// Hop returns the named host, or nil.
func (p *Path) Hop(name string) *Hop {
	if i := slices.IndexFunc(p.Hops, func(h *Hop) bool { return h.Name == name }); i >= 0 {
		return p.Hops[i]
	}
	return nil
}

// Peers returns the hosts that forward beside the device.
func (p *Path) Peers() []*Hop {
	return slices.DeleteFunc(slices.Clone(p.Hops), func(h *Hop) bool { return h == p.Device || h.In == "" || h.Out == "" })
}

// OneLink reports whether source and sink are neighbours.
func (p *Path) OneLink() bool {
	return p.Case.Device.Mode == experiment.Bridge || p.Case.Device.Mode == experiment.Wire
}

// Outside reports whether an outside generator sends or counts the frames.
func (p *Path) Outside() bool {
	return slices.ContainsFunc(p.Streams, func(s Stream) bool { return s.Sender.Outside() || s.Receiver.Outside() })
}

// Tagged reports whether a sink must look for VLAN tags.
func (p *Path) Tagged() bool { return p.tagged }

// sender returns where a stream starts. A test on a host's own loopback leaves
// the path around it as it would be.
func (p *Path) sender(s experiment.Stream) *Hop {
	if s.Dst.Addr().IsLoopback() {
		return p.Hop(experiment.Source)
	}
	return p.Hop(s.From)
}

func (p *Path) addStream(s experiment.Stream) {
	from := p.sender(s)
	s.Src, s.Dst = p.ranges(s, from)
	s.ToRoutes = s.ToRoutes && p.Case.Device.RouteFile != nil // a wire has none
	back := Stream{Stream: s, Sender: p.Receiver, Receiver: from, Back: true, Reply: s.Answered(p.Kind), ReplyTo: len(p.Streams)}
	back.Name += "-back"
	back.Src, back.Dst = s.Dst, s.Src
	back.SrcPort, back.DstPort = s.DstPort, s.SrcPort
	back.VLAN, back.VLANOut = s.VLANOut, s.VLAN
	p.Streams = append(p.Streams, p.addressed(Stream{Stream: s, Sender: from, Receiver: p.Receiver}))
	if s.Both {
		p.Streams = append(p.Streams, p.addressed(back))
	} else if back.Reply {
		p.Answers = append(p.Answers, p.addressed(back))
	}
}

// addressed gives a stream its next hop, and has its receiver answer for it.
func (p *Path) addressed(s Stream) Stream {
	switch dut := p.Device; {
	case dut == nil || p.OneLink():
		s.NextMAC = cmp.Or(s.Receiver.MAC, "ff:ff:ff:ff:ff:ff")
	case s.Back:
		s.NextMAC, s.Gateway = cmp.Or(p.Peer, dut).MACOut, p.egress(dut, s.IP).Addr()
	default:
		s.NextMAC, s.Gateway = dut.MAC, dut.Gateway
	}
	own := p.address(s.Receiver, s.IP)
	s.Receiver.Answer = append(s.Receiver.Answer, s.Dst, single(own.Addr()))
	if p.Own && s.Receiver != p.Device && !p.OneLink() { // a port forward may point anywhere on its link
		s.Receiver.Answer = append(s.Receiver.Answer, own.Masked())
	}
	// pkt-gen holds the whole frame against the MTU, with its Ethernet header.
	if length := slices.Max(s.Sizes) - ether.FCS; s.Sender.Generator == experiment.PktGen && length > 1500 {
		s.Sender.MTU = max(s.Sender.MTU, length)
	}
	return s
}

// String draws the path of the main stream, as in
// "198.18.0.128/25 > in0 198.18.0.1 [dut] out0 198.19.0.1 > 198.19.0.2".
func (p *Path) String() string {
	if len(p.Streams) == 0 {
		return ""
	}
	s := p.Streams[0]
	short := func(prefix netip.Prefix) string {
		return strings.TrimSuffix(prefix.String(), fmt.Sprint("/", prefix.Addr().BitLen()))
	}
	port := func(name string, sides []device.Side) string {
		i := slices.IndexFunc(sides, func(x device.Side) bool { return x.Port == name && experiment.Family(x.Address) == s.IP })
		if i < 0 || p.OneLink() || p.Case.Device.Mode == experiment.Custom {
			return name
		}
		return name + " " + sides[i].Address.Addr().String()
	}
	parts := []string{short(s.Src)}
	for _, h := range slices.Concat([]*Hop{p.Device}, p.Peers()) {
		if h != nil {
			sides := slices.Concat(h.Before, h.After)
			parts = append(parts, strings.TrimSpace(port(h.In, sides)+" ["+h.Name+"] "+port(h.Out, sides)))
		}
	}
	end := short(s.Dst)
	if s.ToRoutes {
		end = "routes"
	}
	return strings.Join(append(parts, end), " > ")
}

// Rates returns each stream's packets a second, or generator.Max, on links of
// a speed. Only a physical port is held to that speed by its wire.
func (p *Path) Rates(speed float64, physical bool) (rates []float64, err error) {
	for _, s := range p.Streams {
		pps, err := s.Rate.PPS(s.Sizes.Mean(), speed)
		if err != nil {
			key := "traffic.streams." + s.Name + ".rate"
			if p.Case.Places[key] == "" {
				key = "traffic.rate"
			}
			return nil, fault.Inputf("%s: %w", p.Case.At(key), err)
		}
		if pps == 0 && speed > 0 && !physical {
			pps = ether.LineRate(speed, s.Sizes.Mean())
			rivals := slices.DeleteFunc(slices.Clone(p.Streams), func(r Stream) bool {
				return r.Sender != s.Sender || r.Rate.Unit != ether.Max
			})
			if share, weighted := s.LinkShare(rivals); weighted {
				pps *= share
			}
		}
		rates = append(rates, cmp.Or(pps, generator.Max))
	}
	return rates, nil
}

// LinkShare returns the share of a link's bits that a stream at "max" has among its
// rivals, itself included. Weights count frames. It reports false where none is set.
func (s Stream) LinkShare(rivals []Stream) (share float64, weighted bool) {
	var all float64
	for _, r := range rivals {
		all += r.Weight * (r.Sizes.Mean() + ether.Gap)
		weighted = weighted || r.Weight != 1
	}
	if !weighted {
		return 1 / float64(len(rivals)), false
	}
	return s.Weight * (s.Sizes.Mean() + ether.Gap) / all, true
}
