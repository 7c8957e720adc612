package frame

import (
	"net/netip"
	"slices"

	"twice/internal/packet/ether"
)

const (
	typeARP = 0x0806
	// typeLocal is set aside by IEEE 802 for experiments, so no host acts on it.
	typeLocal = 0x88b5

	protoICMPv6   = 58
	solicitation  = 135
	advertisement = 136
)

// Answer returns the reply of the port mac to an ARP request or a neighbour
// solicitation for an address in owned, with the request's tags, or else nil.
// A host that only checks or announces its own address gets no reply.
func Answer(request []byte, mac MAC, owned []netip.Prefix) []byte {
	owns := func(b []byte) bool {
		addr, _ := netip.AddrFromSlice(b)
		return slices.ContainsFunc(owned, func(p netip.Prefix) bool { return p.Contains(addr) })
	}
	var body []byte
	kind, at := network(request)
	switch kind {
	case typeARP:
		body = answerARP(request[at:], mac, owns)
	case typeIPv6:
		body = answerSolicitation(request[at:], mac, owns)
	}
	if body == nil {
		return nil
	}
	return padded(slices.Concat(request[6:12], mac[:], request[12:at], body))
}

func answerARP(b []byte, mac MAC, owns func([]byte) bool) []byte {
	const ethernetIPv4 = "\x00\x01\x08\x00\x06\x04"
	if len(b) < 28 || string(b[:8]) != ethernetIPv4+"\x00\x01" {
		return nil
	}
	asker, target := b[14:18], b[24:28]
	if !owns(target) || be.Uint32(asker) == 0 || slices.Equal(asker, target) {
		return nil
	}
	return slices.Concat([]byte(ethernetIPv4+"\x00\x02"), mac[:], target, b[8:18])
}

func answerSolicitation(b []byte, mac MAC, owns func([]byte) bool) []byte {
	if len(b) < ipv6Len+24 || b[6] != protoICMPv6 || b[7] != 255 || b[ipv6Len] != solicitation {
		return nil
	}
	asker, target := b[8:24], b[ipv6Len+8:ipv6Len+24]
	if !owns(target) || [16]byte(asker) == [16]byte{} {
		return nil
	}
	const solicitedOverride, targetAddress = 0x60, 2
	icmp := slices.Concat([]byte{advertisement, 0, 0, 0, solicitedOverride, 0, 0, 0}, target, []byte{targetAddress, 1}, mac[:])
	be.PutUint16(icmp[2:], ^fold(sum(target)+sum(asker)+protoICMPv6+uint64(len(icmp))+sum(icmp)))
	return slices.Concat([]byte{0x60, 0, 0, 0, 0, byte(len(icmp)), protoICMPv6, 255}, target, asker, icmp)
}

// Learning returns a frame that teaches a switch where mac is. It is addressed
// to its sender, so the first switch has no reason to pass it on.
func Learning(mac MAC, vlan int) []byte {
	return Tagged(padded(be.AppendUint16(slices.Concat(mac[:], mac[:]), typeLocal)), uint16(vlan))
}

// Tagged returns the frame with an 802.1Q tag, or as it is where tag is 0.
func Tagged(b []byte, tag uint16) []byte {
	if tag == 0 {
		return b
	}
	return slices.Concat(b[:12], be.AppendUint32(nil, typeVLAN<<16|uint32(tag)), b[12:])
}

func padded(b []byte) []byte {
	return append(b, make([]byte, max(0, ether.MinFrame-ether.FCS-len(b)))...)
}
