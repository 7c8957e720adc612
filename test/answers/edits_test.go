package answers

import (
	"net"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
)

// edit is one change to a frame, as a statement for nftables and in Go.
type edit struct {
	name, statement string
	change          func(*headers)
	// after works on the bytes, once their lengths and checksums have been made right.
	after func(b []byte)
}

// headers are those of a frame of either family and protocol.
type headers struct {
	ether   layers.Ethernet
	ip4     layers.IPv4
	ip6     layers.IPv6
	udp     layers.UDP
	tcp     layers.TCP
	payload gopacket.Payload
}

func (t traffic) family() string { return map[int]string{4: "ip", 6: "ip6"}[t.ip] }
func (t traffic) ttl() string    { return map[int]string{4: "ip ttl", 6: "ip6 hoplimit"}[t.ip] }

func damages(t traffic) []edit {
	transport := map[int]int{4: 34, 6: 54}[t.ip]
	checksum := transport + map[bool]int{false: 6, true: 16}[t.tcp]
	edits := []edit{
		{name: "wrong MAC", statement: "ether daddr set 02:00:00:00:99:99", after: func(b []byte) { b[5] ^= 0x80 }},
		{name: "TTL 0", statement: t.ttl() + " set 0", change: func(h *headers) { h.ip4.TTL, h.ip6.HopLimit = 0, 0 }},
		{name: "wrong checksum", statement: t.protocol() + " checksum set 0x1234", after: func(b []byte) { b[checksum] ^= 0x10 }},
	}
	if !t.tcp {
		edits = append(edits, edit{name: "wrong length", statement: "udp length set 200", after: func(b []byte) { b[transport+4]++ }})
	}
	if t.ip == 4 {
		edits = append(edits, edit{name: "wrong IP checksum", statement: "ip checksum set 0x1234", after: func(b []byte) { b[24] ^= 1 }})
	}
	return edits
}

func rewrites(t traffic) []edit {
	elsewhere := map[int]string{4: "198.19.9.9", 6: "2001:2::99"}[t.ip]
	address := net.ParseIP(elsewhere)
	return []edit{
		{name: "new destination", statement: t.family() + " daddr set " + elsewhere, change: func(h *headers) { h.ip4.DstIP, h.ip6.DstIP = address, address }},
		{name: "new source", statement: t.family() + " saddr set " + elsewhere, change: func(h *headers) { h.ip4.SrcIP, h.ip6.SrcIP = address, address }},
		// This port is among those that are sent.
		{name: "new port", statement: t.protocol() + " dport set 20000", change: func(h *headers) { h.udp.DstPort, h.tcp.DstPort = 20000, 20000 }},
		{name: "new TTL", statement: t.ttl() + " set 9", change: func(h *headers) { h.ip4.TTL, h.ip6.HopLimit = 9, 9 }},
		{name: "new DSCP", statement: t.family() + " dscp set ef", change: func(h *headers) { h.ip4.TOS, h.ip6.TrafficClass = 46<<2, 46<<2 }},
	}
}

// apply rebuilds a frame with a library, so that no code of Twice's has a part in it.
func (e edit) apply(b []byte, t traffic) []byte {
	if e.after != nil {
		e.after(b)
		return b
	}
	var h headers
	var decoded []gopacket.LayerType
	gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, &h.ether, &h.ip4, &h.ip6, &h.udp, &h.tcp).DecodeLayers(b, &decoded)
	e.change(&h)
	var network interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &h.ip4
	if t.ip == 6 {
		network = &h.ip6
	}
	var transport gopacket.SerializableLayer = &h.udp
	if h.payload = h.udp.Payload; t.tcp {
		transport, h.payload = &h.tcp, h.tcp.Payload
	}
	h.udp.SetNetworkLayerForChecksum(network)
	h.tcp.SetNetworkLayerForChecksum(network)
	out := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	if err := gopacket.SerializeLayers(out, options, &h.ether, network, transport, h.payload); err != nil {
		panic(err)
	}
	return out.Bytes()
}
