package probe

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

const (
	tcpHeader  = 32
	icmpHeader = 8
	// Each side's first sequence number.
	nearStart, farStart = 1000, 5000
	// EchoID is the identifier of every ICMP request.
	EchoID = 0x7477
)

// Arrival is a packet as it left the firewall.
type Arrival struct {
	Packet
	Bytes []byte // from the IP header on
}

// At returns the packet of a stage in the conversation that p opens, and its bytes
// from the IP header on. opened is p as it arrived. id goes into IPv4's
// identification or IPv6's flow label, which rules hardly ever test.
func (p Packet) At(stage Stage, opened Arrival, id uint16) (Packet, []byte) {
	v := p.Version()
	data := uint32(p.Length - v.Shortest())
	seq, ack := uint32(nearStart), uint32(0)
	if stage.Back() {
		p.In, p.Out = opened.Out, p.In
		p.Src, p.SrcPort = opened.Dst, opened.DstPort
		p.Dst, p.DstPort = opened.Src, opened.SrcPort
	}
	var quoted []byte
	switch stage {
	case Reply:
		p.Flags, p.Type = SYN|ACK, v.EchoReply
		seq, ack = farStart, nearStart+1+data
	case Established:
		p.Flags = ACK
		seq, ack = nearStart+1+data, farStart+1+data
	case Related:
		p.Protocol, p.Type, p.Code = v.ICMP, v.Unreachable, v.NoPort
		quoted = opened.Bytes[:v.Shortest()]
		p.Length = uint16(v.Header + icmpHeader + len(quoted))
	}
	p = p.Tidy()
	return p, p.bytes(id, seq, ack, quoted)
}

type network interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func (p Packet) header(id uint16) network {
	src, dst, protocol := net.IP(p.Src.AsSlice()), net.IP(p.Dst.AsSlice()), layers.IPProtocol(p.Protocol)
	if p.Src.Is4() {
		return &layers.IPv4{
			Version: 4, TOS: p.DSCP << 2, Id: id, Flags: layers.IPv4DontFragment,
			TTL: p.TTL, Protocol: protocol, SrcIP: src, DstIP: dst,
		}
	}
	return &layers.IPv6{
		Version: 6, TrafficClass: p.DSCP << 2, FlowLabel: uint32(id),
		HopLimit: p.TTL, NextHeader: protocol, SrcIP: src, DstIP: dst,
	}
}

func (p Packet) bytes(id uint16, seq, ack uint32, quoted []byte) []byte {
	ip, body := p.header(id), make(gopacket.Payload, int(p.Length)-p.Version().Header)
	var inner gopacket.SerializableLayer = gopacket.Payload{}
	switch {
	case p.Protocol == TCP:
		inner, body = p.tcp(seq, ack), body[tcpHeader:]
	case p.Protocol == UDP:
		inner, body = &layers.UDP{SrcPort: layers.UDPPort(p.SrcPort), DstPort: layers.UDPPort(p.DstPort)}, body[8:]
	case p.Protocol == SCTP:
		inner, body = &layers.SCTP{SrcPort: layers.SCTPPort(p.SrcPort), DstPort: layers.SCTPPort(p.DstPort)}, body[12:]
		const initChunk = 1
		binary.BigEndian.PutUint32(body, initChunk<<24|uint32(len(body)))
		binary.BigEndian.PutUint32(body[4:], nearStart) // its tag
	case p.IsICMP() && p.Src.Is4():
		inner, body = &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(p.Type, p.Code), Id: EchoID}, body[icmpHeader:]
		copy(body, quoted)
	case p.IsICMP():
		inner, body = &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(p.Type, p.Code)}, body[4:]
		binary.BigEndian.PutUint16(body, EchoID)
		copy(body[4:], quoted)
	}
	if summed, ok := inner.(interface {
		SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
	}); ok {
		summed.SetNetworkLayerForChecksum(ip)
	}
	buffer := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(buffer, options, ip, inner, body); err != nil {
		panic(err) // only for addresses of two versions
	}
	return buffer.Bytes()
}

func (p Packet) tcp(seq, ack uint32) *layers.TCP {
	t := &layers.TCP{SrcPort: layers.TCPPort(p.SrcPort), DstPort: layers.TCPPort(p.DstPort), Seq: seq, Ack: ack, Window: 65535}
	for i, flag := range []*bool{&t.FIN, &t.SYN, &t.RST, &t.PSH, &t.ACK, &t.URG, &t.ECE, &t.CWR} {
		*flag = p.Flags>>i&1 == 1
	}
	t.Options = slices.Repeat([]layers.TCPOption{{OptionType: layers.TCPOptionKindNop}}, tcpHeader-20)
	if t.SYN {
		mss := layers.TCPOption{OptionType: layers.TCPOptionKindMSS, OptionData: []byte{1400 >> 8, 1400 & 0xff}}
		t.Options = append(t.Options[4:], mss)
	}
	return t
}

// Recognize reports whether b, from the IP header on, is p with that id, however it was translated.
func (p Packet) Recognize(b []byte, id uint16) (Arrival, bool) {
	v := p.Version()
	if len(b) != int(p.Length) || int(b[0]>>4) != v.IP {
		return Arrival{}, false
	}
	label, protocol, addresses := b[4:], b[9], b[12:20]
	if v.IP == 6 {
		label, protocol, addresses = b[2:], b[6], b[8:40]
	}
	if binary.BigEndian.Uint16(label) != id || protocol != p.Protocol {
		return Arrival{}, false
	}
	p.Src, _ = netip.AddrFromSlice(addresses[:len(addresses)/2])
	p.Dst, _ = netip.AddrFromSlice(addresses[len(addresses)/2:])
	p.SrcPort, p.DstPort = binary.BigEndian.Uint16(b[v.Header:]), binary.BigEndian.Uint16(b[v.Header+2:])
	return Arrival{p.Tidy(), slices.Clone(b)}, true
}
