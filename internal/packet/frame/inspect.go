package frame

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"twice/internal/packet/ether"
)

// Expected is a stream as it was sent, and what its sink's port accepts.
type Expected struct {
	Stream
	// MACs are the destinations that a host at the port would take for its own.
	MACs []MAC
	// Tag is the VLAN in which the frames should arrive, or 0.
	Tag int
	// Offloaded is set at a virtual port, where a frame may lack the end of its checksum.
	Offloaded bool
}

// Caught is a frame as a sink got it.
type Caught struct {
	// Bytes may end early. What they leave out counts as the zeros that were sent.
	Bytes  []byte
	Length int // without FCS
	Tag    int // that the kernel took out of the bytes, or 0
	// Merged is set where several frames were joined behind one header.
	Merged bool
}

// The faults for which a host would discard a frame, and one that it would not notice.
const (
	wrongMAC      = "a wrong MAC address"
	wrongHeader   = "a malformed IP header"
	wrongLength   = "a wrong length"
	wrongIPSum    = "a wrong IP checksum"
	wrongChecksum = "a wrong UDP or TCP checksum"
	noTTL         = "TTL 0"
	wrongData     = "changed data"
)

// Inspector compares the frames of a stream with what was sent.
type Inspector struct {
	Expected
	writer *Writer
	sizes  []int // each once
}

// NewInspector returns one for a stream that passed Check.
func NewInspector(e Expected) *Inspector {
	return &Inspector{e, NewWriter(e.Stream, 0, 0, 1), slices.Compact(slices.Sorted(slices.Values(e.Sizes)))}
}

// Inspect adds a numbered frame that is no probe to a tally.
func (in *Inspector) Inspect(c Caught, tally *Shapes) {
	m, marked := Parse(c.Bytes)
	if !marked {
		return
	}
	tally.Inspected++
	got := dissect(c.Bytes)
	if fault := in.fault(c, got); fault != "" {
		tally.damage(fault, 1)
		return
	}
	var head Head
	in.writer.seek(m.flow(in.Flows))
	in.writer.Next(&head)
	sent := dissect(head[:])
	if sent.tcp {
		head[sent.transport+tcpFlagsAt] = in.tcpFlags(m.Flags)
	}
	in.compare(sent, got, c.Tag, func(a Aspect, value string) { tally.note(a, value, 1) })
}

// packet is a marked frame in its parts.
type packet struct {
	layout
	b         []byte
	ipv4, tcp bool
}

func dissect(b []byte) packet {
	l, _ := layoutIn(b)
	p := packet{layout: l, b: b, ipv4: be.Uint16(b[l.network-2:]) == typeIPv4}
	p.tcp = p.field(9, 6) == protoTCP
	return p
}

// field returns a byte of the IP header, by its place in either family.
func (p packet) field(inIPv4, inIPv6 int) byte {
	if p.ipv4 {
		return p.b[p.network+inIPv4]
	}
	return p.b[p.network+inIPv6]
}

func (p packet) ttl() int { return int(p.field(8, 7)) }

func (p packet) fragment() bool { return p.ipv4 && p.b[p.network+6]&0x20 != 0 }

func (p packet) dscp() int {
	if p.ipv4 {
		return int(p.b[p.network+1] >> 2)
	}
	return int(be.Uint16(p.b[p.network:]) >> 6 & 63)
}

// addresses returns the source's and then the destination's.
func (p packet) addresses() []byte {
	if p.ipv4 {
		return p.b[p.network+12:][:8]
	}
	return p.b[p.network+8:][:32]
}

func (p packet) ends() (src, dst netip.AddrPort) {
	both, ports := p.addresses(), p.b[p.transport:]
	from, _ := netip.AddrFromSlice(both[:len(both)/2])
	to, _ := netip.AddrFromSlice(both[len(both)/2:])
	return netip.AddrPortFrom(from, be.Uint16(ports)), netip.AddrPortFrom(to, be.Uint16(ports[2:]))
}

// end returns where the IP header says that the packet ends.
func (p packet) end() int {
	if p.ipv4 {
		return p.network + int(be.Uint16(p.b[p.network+2:]))
	}
	return p.transport + int(be.Uint16(p.b[p.network+4:]))
}

func (in *Inspector) fault(c Caught, p packet) string {
	version := p.b[p.network] >> 4
	switch {
	case !slices.Contains(in.MACs, MAC(p.b)):
		return wrongMAC
	case p.ipv4 && (version != 4 || p.transport < p.network+ipv4Len), !p.ipv4 && version != 6:
		return wrongHeader
	case p.ipv4 && fold(sum(p.b[p.network:p.transport])) != 0xffff:
		return wrongIPSum
	case p.ttl() == 0:
		return noTTL
	case c.Merged: // the kernel checked the rest before it joined them
		return ""
	case p.end() > c.Length, p.end() < p.payload+MarkerLen, p.tcp && p.payload < p.transport+tcpLen:
		return wrongLength
	case p.fragment():
		return ""
	case !p.tcp && int(be.Uint16(p.b[p.transport+4:])) != p.end()-p.transport:
		return wrongLength
	case !p.checksumHolds(in.Offloaded):
		return wrongChecksum
	}
	sentSize := p.end() - p.payload + in.writer.layout.payload + ether.FCS
	data := p.b[p.payload+MarkerLen : min(p.end(), len(p.b))]
	if !slices.Contains(in.sizes, sentSize) || slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
		return wrongData
	}
	return ""
}

func (p packet) checksumHolds(offloaded bool) bool {
	segment, at := p.b[p.transport:min(p.end(), len(p.b))], 6
	if p.tcp {
		at = 16
	}
	check := be.Uint16(segment[at:])
	if check == 0 && !p.tcp {
		return p.ipv4 // which may go without
	}
	pseudo := sum(p.addresses()) + uint64(p.field(9, 6)) + uint64(p.end()-p.transport)
	return fold(pseudo+sum(segment)) == 0xffff || offloaded && check == fold(pseudo)
}

// compare notes how a sound packet differs from the one that was sent.
func (in *Inspector) compare(sent, got packet, tag int, note func(Aspect, string)) {
	note(Hops, strconv.Itoa(sent.ttl()-got.ttl()))
	sentSrc, sentDst := sent.ends()
	src, dst := got.ends()
	if src != sentSrc {
		note(Source, Translated)
	}
	if src.Addr() != sentSrc.Addr() {
		note(From, src.Addr().String())
	}
	if dst != sentDst {
		note(Destination, Translated)
		if dst.Port() == sentDst.Port() {
			note(To, dst.Addr().String())
		} else {
			note(To, dst.String())
		}
	}
	if got.dscp() != sent.dscp() {
		note(DSCP, strconv.Itoa(got.dscp()))
	}
	if tag == 0 && got.network > ether.Header {
		tag = int(be.Uint16(got.b[ether.Header:]) & 0xfff)
	}
	if tag != in.Tag {
		note(VLAN, strconv.Itoa(tag))
	}
	if got.ipv4 != sent.ipv4 || got.tcp != sent.tcp {
		note(Protocol, Stream{Dst: netip.PrefixFrom(dst.Addr(), 0), TCP: got.tcp}.kind())
	} else if got.tcp && got.b[got.transport+tcpFlagsAt] != sent.b[sent.transport+tcpFlagsAt] {
		note(TCPFlags, fmt.Sprintf("%#02x", got.b[got.transport+tcpFlagsAt]))
	}
	if got.fragment() {
		note(Fragmented, "yes")
	}
}
