package frame

import (
	"encoding/binary"
	"net/netip"

	"twice/internal/packet/ether"
)

// The marker opens the UDP or TCP data, where address translation and tags
// leave it alone. These are its fields' offsets; numbers are big-endian.
const (
	MagicAt   = 0  // 4 bytes
	TrialAt   = 4  // 4 bytes
	SliceAt   = 8  // 2 bytes
	StreamAt  = 10 // 1 byte
	FlagsAt   = 11 // 1 byte
	SeqAt     = 12 // 4 bytes: the frame's number
	MarkerLen = 16

	Magic = 0xd4_54_77_32
)

// Flags say what a marker's Seq is.
type Flags uint8

const (
	// Probe marks a latency probe, whose Seq counts the probes.
	Probe Flags = 1 << iota
	// Numbered promises that no recent frame of the stream had these flags and this Seq.
	// Unless the frame is a probe, Seq modulo the stream's flows is its flow.
	Numbered
	// InTrain shifts that number by trainBits, which give the frame's place in its train.
	InTrain
	// Noted asks the sink to note the addresses and ports with which the frame arrives.
	Noted
	// Open marks a frame that follows its connection's handshake.
	Open
)

const (
	trainBits = 6
	// MaxTrain is the most frames in a train.
	MaxTrain = 1 << trainBits
)

// MaxTags is the most VLAN tags that a marked frame may have in its bytes.
const MaxTags = 2

// Marker says where a frame belongs.
type Marker struct {
	Trial  uint32
	Slice  uint16
	Stream uint8
	Flags  Flags
	Seq    uint32
}

var be = binary.BigEndian

func (m Marker) put(b []byte) {
	be.PutUint32(b[MagicAt:], Magic)
	be.PutUint32(b[TrialAt:], m.Trial)
	be.PutUint16(b[SliceAt:], m.Slice)
	b[StreamAt], b[FlagsAt] = m.Stream, byte(m.Flags)
	be.PutUint32(b[SeqAt:], m.Seq)
}

// flow returns which of so many flows a numbered frame belongs to.
func (m Marker) flow(flows int) uint64 {
	if m.Flags&InTrain != 0 {
		m.Seq >>= trainBits
	}
	return uint64(m.Seq) % uint64(flows)
}

// Parse finds the marker in a frame, which may be cut off after it.
func Parse(b []byte) (m Marker, ok bool) {
	l, ok := layoutIn(b)
	if !ok {
		return m, false
	}
	b = b[l.payload:]
	return Marker{
		Trial: be.Uint32(b[TrialAt:]), Slice: be.Uint16(b[SliceAt:]), Stream: b[StreamAt],
		Flags: Flags(b[FlagsAt]), Seq: be.Uint32(b[SeqAt:]),
	}, true
}

// PlainUDP reports whether a frame is UDP, and has no marker.
func PlainUDP(b []byte) bool {
	l, marked := layoutIn(b)
	return !marked && l.payload == l.transport+udpLen
}

// Headers returns the bytes before the marker of a frame that has one.
func Headers(b []byte) int {
	l, _ := layoutIn(b)
	return l.payload
}

// layoutIn finds the headers of a marked frame.
func layoutIn(b []byte) (l layout, ok bool) {
	kind, at := network(b)
	var proto byte
	switch l.network = at; {
	case len(b) < at+ipv4Len:
		return l, false
	case kind == typeIPv4 && be.Uint16(b[at+6:])&0x1fff == 0: // not a later fragment
		proto, l.transport = b[at+9], at+int(b[at]&15)*4
	case kind == typeIPv6:
		proto, l.transport = b[at+6], at+ipv6Len
	}
	switch at = l.transport; {
	case proto == protoUDP:
		l.payload = at + udpLen
	case proto == protoTCP && len(b) >= at+tcpLen:
		l.payload = at + int(b[at+12]>>4)*4
	default:
		return l, false
	}
	return l, len(b) >= l.payload+MarkerLen && be.Uint32(b[l.payload+MagicAt:]) == Magic
}

// Header is what a router may change in a marked packet.
type Header struct {
	Src, Dst netip.AddrPort
	TTL      int
}

// ReadHeader reads a UDP or TCP packet from its IP header on, which has no options.
func ReadHeader(ip []byte) (h Header, ok bool) {
	if len(ip) < ipv4Len+udpLen+MarkerLen {
		return h, false
	}
	p := packet{b: ip, ipv4: ip[0]>>4 != 6, layout: layout{transport: ipv6Len}}
	if p.ipv4 {
		p.transport = ipv4Len
	}
	src, dst := p.ends()
	return Header{src, dst, p.ttl()}, true
}

// HeaderOf is ReadHeader for a whole frame of a Writer's.
func HeaderOf(b []byte) Header {
	_, at := network(b)
	h, _ := ReadHeader(b[at:])
	return h
}

// network returns the type and the offset of what follows a frame's tags.
func network(b []byte) (kind uint16, at int) {
	for at = ether.Header; at <= len(b) && at <= ether.Header+MaxTags*tagLen; at += tagLen {
		if kind = be.Uint16(b[at-2:]); kind != typeVLAN && kind != typeQinQ {
			return kind, at
		}
	}
	return 0, 0
}
