package capture

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// conversation is a flow of one protocol.
type conversation struct {
	frame.Flow
	tcp bool
}

// seen is a packet of a capture. Its conversation is zero where it has none.
type seen struct {
	conversation
	link            layers.LinkType
	length, headers int  // from the IP header on
	answer          bool // to a SYN
}

func decode(data []byte, info gopacket.CaptureInfo, link layers.LinkType) seen {
	s := seen{link: link}
	var network gopacket.NetworkLayer
	var payload []byte
	var protocol layers.IPProtocol
	packet := gopacket.NewPacket(data, link, gopacket.DecodeOptions{Lazy: true, NoCopy: true})
	switch ip := packet.NetworkLayer().(type) {
	case *layers.IPv4:
		if ip.FragOffset == 0 {
			network, payload, protocol, s.length = ip, ip.Payload, ip.Protocol, int(ip.Length)
		}
	case *layers.IPv6:
		network, payload, protocol, s.length = ip, ip.Payload, ip.NextHeader, len(ip.Contents)+int(ip.Length)
	}
	// The headers are read in place: a short snap length may cut TCP's options off.
	const udpLen, tcpLen, tcpFlags, synAck = 8, 20, 13, 0x12
	switch {
	case protocol == layers.IPProtocolUDP && len(payload) >= udpLen:
		s.headers = udpLen
	case protocol == layers.IPProtocolTCP && len(payload) > tcpFlags:
		s.tcp = true
		s.headers = max(tcpLen, int(payload[12]>>4)*4)
		s.answer = payload[tcpFlags]&synAck == synAck
	default:
		return s
	}
	header := network.LayerContents()
	s.headers += len(header)
	// An offloaded packet may state no length, and then seems to end where the capture does.
	if header[0]>>4 == 4 && binary.BigEndian.Uint16(header[2:]) == 0 {
		linkLen := cap(data) - cap(header)
		s.length = min(info.Length-linkLen, longestJoined)
	}
	src, dst := network.NetworkFlow().Endpoints()
	from, _ := netip.AddrFromSlice(src.Raw())
	to, _ := netip.AddrFromSlice(dst.Raw())
	s.Src = netip.AddrPortFrom(from, binary.BigEndian.Uint16(payload))
	s.Dst = netip.AddrPortFrom(to, binary.BigEndian.Uint16(payload[2:]))
	return s
}

// longestJoined is what Linux can hand to a port as one packet.
const longestJoined = 8 << 16

type gatherer struct {
	Mix
	link   layers.LinkType
	hosts  map[[2]netip.Addr]uint32
	began  map[conversation]bool
	random *rand.Rand
}

func (g *gatherer) add(s seen) {
	g.Packets++
	g.link = s.link
	if !s.Src.IsValid() {
		g.LeftOut++
		return
	}
	c, back := s.conversation, conversation{s.Reversed(), s.tcp}
	if !g.began[c] && (g.began[back] || s.answer) {
		c = back
	}
	g.began[c] = true
	pair := [2]netip.Addr{c.Src.Addr(), c.Dst.Addr()}
	if _, known := g.hosts[pair]; !known {
		g.hosts[pair] = uint32(len(g.hosts))
	}
	flow := frame.Replayed{Hosts: g.hosts[pair], SrcPort: c.Src.Port(), DstPort: c.Dst.Port()}
	part := &g.UDP
	if s.tcp {
		part = &g.TCP
	}
	// A host captures what its offloads have joined, or have yet to cut.
	const mtu = 1500
	length := s.length
	if length > mtu {
		g.Cut++
	}
	for ; length > mtu; length -= mtu - s.headers {
		g.keep(part, flow, mtu)
	}
	g.keep(part, flow, length)
}

func (g *gatherer) keep(part *Part, flow frame.Replayed, length int) {
	p := Packet{flow, max(ether.MinFrame, ether.Header+length+ether.FCS)}
	part.Frames++
	if len(part.Kept) < mostKept {
		part.Kept = append(part.Kept, p)
	} else if i := g.random.IntN(part.Frames); i < mostKept {
		part.Kept[i] = p
	}
}
