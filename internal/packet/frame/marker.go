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
	ProbeAt   = 11 // 1 byte: 1 in a latency probe, else 0
	SeqAt     = 12 // 4 bytes: the probe's number
	MarkerLen = 16

	Magic = 0xd4_54_77_32
)

// MaxTags is the most VLAN tags that a marked frame may have in its bytes.
const MaxTags = 2

// Marker says where a frame belongs.
type Marker struct {
	Trial  uint32
	Slice  uint16
	Stream uint8
	Probe  bool
	Seq    uint32
}

var be = binary.BigEndian

func (m Marker) put(b []byte) {
	be.PutUint32(b[MagicAt:], Magic)
	be.PutUint32(b[TrialAt:], m.Trial)
	be.PutUint16(b[SliceAt:], m.Slice)
	b[StreamAt], b[ProbeAt] = m.Stream, 0
	if m.Probe {
		b[ProbeAt] = 1
	}
	be.PutUint32(b[SeqAt:], m.Seq)
}

// Parse finds the marker in a frame, which may be cut off after it.
func Parse(b []byte) (m Marker, ok bool) {
	kind, at := network(b)
	var proto byte
	switch {
	case len(b) < at+ipv4Len:
		return m, false
	case kind == typeIPv4 && be.Uint16(b[at+6:])&0x1fff == 0: // not a later fragment
		proto, at = b[at+9], at+int(b[at]&15)*4
	case kind == typeIPv6:
		proto, at = b[at+6], at+ipv6Len
	}
	switch {
	case proto == protoUDP:
		at += udpLen
	case proto == protoTCP && len(b) >= at+tcpLen:
		at += int(b[at+12]>>4) * 4
	default:
		return m, false
	}
	if len(b) < at+MarkerLen || be.Uint32(b[at+MagicAt:]) != Magic {
		return m, false
	}
	b = b[at:]
	return Marker{
		Trial: be.Uint32(b[TrialAt:]), Slice: be.Uint16(b[SliceAt:]), Stream: b[StreamAt],
		Probe: b[ProbeAt] != 0, Seq: be.Uint32(b[SeqAt:]),
	}, true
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
	src, dst, ports, ttl := ip[12:16], ip[16:20], ip[ipv4Len:], ip[8]
	if ip[0]>>4 == 6 {
		src, dst, ports, ttl = ip[8:24], ip[24:40], ip[ipv6Len:], ip[7]
	}
	end := func(address, port []byte) netip.AddrPort {
		a, _ := netip.AddrFromSlice(address)
		return netip.AddrPortFrom(a, be.Uint16(port))
	}
	return Header{end(src, ports), end(dst, ports[2:]), int(ttl)}, true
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

// sum adds up b as 16-bit words, for the Internet checksum.
func sum(b []byte) (total uint64) {
	for ; len(b) >= 2; b = b[2:] {
		total += uint64(be.Uint16(b))
	}
	if len(b) == 1 {
		total += uint64(b[0]) << 8
	}
	return total
}

// fold reduces a sum of up to 47 bits to 16, with end-around carry.
func fold(total uint64) uint16 { return fold32(uint32(total>>16 + total&0xffff)) }

func fold32(total uint32) uint16 { return uint16((total + (total<<16 | total>>16)) >> 16) }
