// Package pcaps writes captures for tests.
package pcaps

import (
	"bytes"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// Secret fills every packet's data.
const Secret = "hunter2-"

// Frame returns an Ethernet frame that has so many bytes with its FCS, which it lacks.
func Frame(t testing.TB, tcp bool, from, to string, size int) []byte {
	src, dst := netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
	link := &layers.Ethernet{SrcMAC: make(net.HardwareAddr, 6), DstMAC: make(net.HardwareAddr, 6), EthernetType: layers.EthernetTypeIPv4}
	var transport gopacket.SerializableLayer = &layers.UDP{SrcPort: layers.UDPPort(src.Port()), DstPort: layers.UDPPort(dst.Port())}
	protocol, headers := layers.IPProtocolUDP, 18+20+8
	if tcp {
		transport = &layers.TCP{SrcPort: layers.TCPPort(src.Port()), DstPort: layers.TCPPort(dst.Port()), ACK: true}
		protocol, headers = layers.IPProtocolTCP, headers+12
	}
	var network gopacket.SerializableLayer = &layers.IPv4{Version: 4, TTL: 60, Protocol: protocol, SrcIP: src.Addr().AsSlice(), DstIP: dst.Addr().AsSlice()}
	if src.Addr().Is6() {
		network = &layers.IPv6{Version: 6, HopLimit: 60, NextHeader: protocol, SrcIP: src.Addr().AsSlice(), DstIP: dst.Addr().AsSlice()}
		link.EthernetType, headers = layers.EthernetTypeIPv6, headers+20
	}
	b, data := gopacket.NewSerializeBuffer(), bytes.Repeat([]byte(Secret), size)[:size-headers]
	if err := gopacket.SerializeLayers(b, gopacket.SerializeOptions{FixLengths: true}, link, network, transport, gopacket.Payload(data)); err != nil {
		t.Fatal(err)
	}
	return b.Bytes()
}

// File returns a pcap or pcapng file that has up to snap bytes of each frame.
func File(t testing.TB, ng bool, link layers.LinkType, snap int, frames ...[]byte) []byte {
	var file bytes.Buffer
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	old := pcapgo.NewWriter(&file)
	write, flush := old.WritePacket, func() error { return nil }
	if ng {
		w, err := pcapgo.NewNgWriter(&file, link)
		check(err)
		write, flush = w.WritePacket, w.Flush
	} else {
		check(old.WriteFileHeader(uint32(snap), link))
	}
	for _, b := range frames {
		kept := b[:min(len(b), snap)]
		check(write(gopacket.CaptureInfo{Timestamp: time.Unix(1, 0), CaptureLength: len(kept), Length: len(b)}, kept))
	}
	check(flush())
	return file.Bytes()
}
