// Package porttest gives tests a veth pair in a private network namespace, and
// an independent decoder for the frames that cross it.
package porttest

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// Stream returns a stream of the smallest frames of a kind, between prefixes.
func Stream(ip int, tcp bool, vlan int) frame.Stream {
	s := frame.Stream{
		Sizes: ether.Sizes{frame.MinSize(ip, tcp, vlan != 0)}, Flows: 100, TCP: tcp, VLAN: vlan,
		Src: netip.MustParsePrefix("198.18.0.0/24"), Dst: netip.MustParsePrefix("198.19.0.0/16"),
		SrcMAC: frame.MAC{2, 0, 0, 0, 0, 1}, DstMAC: frame.MAC{2, 0, 0, 0, 0, 2},
	}
	if ip == 6 {
		s.Src, s.Dst = netip.MustParsePrefix("2001:2:0:1::/120"), netip.MustParsePrefix("2001:2:0:2::/64")
	}
	return s
}

// Kinds returns a stream of each family and protocol, with and without a tag,
// numbered from 0.
func Kinds() (streams []frame.Stream) {
	for i := range 8 {
		s := Stream([]int{4, 6}[i&1], i&2 != 0, i/4*100)
		s.ID = uint8(i)
		streams = append(streams, s)
	}
	return streams
}

// Flow is the addresses and ports of a frame.
type Flow struct{ Src, Dst netip.AddrPort }

// Decoded is a frame as gopacket reads it.
type Decoded struct {
	Flow
	Size, VLAN     int
	TCP            bool
	Checksum       uint16
	SrcMAC, DstMAC frame.MAC
	Data           []byte
}

// Decode reads a test frame, and fails the test unless its lengths and checksums are right.
func Decode(t testing.TB, b []byte) Decoded {
	d, err := decode(b)
	if err != nil {
		t.Helper()
		t.Fatalf("frame %x: %v", b[:min(len(b), 128)], err)
	}
	return d
}

func decode(b []byte) (Decoded, error) {
	var (
		eth  layers.Ethernet
		tag  layers.Dot1Q
		ip4  layers.IPv4
		ip6  layers.IPv6
		udp  layers.UDP
		tcp  layers.TCP
		seen []gopacket.LayerType
	)
	parser := gopacket.NewDecodingLayerParser(layers.LayerTypeEthernet, &eth, &tag, &ip4, &ip6, &udp, &tcp)
	parser.IgnoreUnsupported = true
	if err := parser.DecodeLayers(b, &seen); err != nil || parser.Truncated || len(seen) < 3 {
		return Decoded{}, fmt.Errorf("layers %v, truncated %v, error %v", seen, parser.Truncated, err)
	}
	d := Decoded{
		Size: len(b) + ether.FCS, VLAN: int(tag.VLANIdentifier), TCP: slices.Contains(seen, layers.LayerTypeTCP),
		SrcMAC: frame.MAC(eth.SrcMAC), DstMAC: frame.MAC(eth.DstMAC),
	}
	var network gopacket.NetworkLayer = &ip6
	var checked []gopacket.LayerWithChecksum
	if slices.Contains(seen, layers.LayerTypeIPv4) {
		network, checked = &ip4, append(checked, &ip4)
	}
	var srcPort, dstPort uint16
	var headers int
	var err error
	if d.TCP {
		if !tcp.SYN || tcp.RST || tcp.FIN {
			return d, fmt.Errorf("no SYN")
		}
		checked, err = append(checked, &tcp), tcp.SetNetworkLayerForChecksum(network)
		srcPort, dstPort = uint16(tcp.SrcPort), uint16(tcp.DstPort)
		d.Checksum, d.Data, headers = tcp.Checksum, tcp.Payload, len(tcp.Contents)
	} else {
		if udp.Checksum == 0 {
			return d, fmt.Errorf("no UDP checksum")
		}
		checked, err = append(checked, &udp), udp.SetNetworkLayerForChecksum(network)
		srcPort, dstPort = uint16(udp.SrcPort), uint16(udp.DstPort)
		d.Checksum, d.Data, headers = udp.Checksum, udp.Payload, len(udp.Contents)
	}
	if err != nil {
		return d, err
	}
	for _, layer := range checked {
		// 0xffff is how UDP writes a checksum of 0.
		if err, result := layer.VerifyChecksum(); err != nil || !result.Valid && result.Correct+0xffff != result.Actual {
			return d, fmt.Errorf("checksum of %T: %+v, error %v", layer, result, err)
		}
	}
	stated := len(eth.Contents) + len(tag.Contents) + len(network.LayerContents()) + headers + len(d.Data)
	if stated != len(b) {
		return d, fmt.Errorf("the headers account for %d of %d bytes", stated, len(b))
	}
	src, _ := netip.AddrFromSlice(network.NetworkFlow().Src().Raw())
	dst, _ := netip.AddrFromSlice(network.NetworkFlow().Dst().Raw())
	d.Flow = Flow{netip.AddrPortFrom(src, srcPort), netip.AddrPortFrom(dst, dstPort)}
	return d, nil
}

// Belongs fails the test unless the frame is one that the stream describes.
func (d Decoded) Belongs(t testing.TB, s frame.Stream) {
	within := func(port uint16, r [2]uint16) bool { return r == [2]uint16{} || r[0] <= port && port <= r[1] }
	addresses := s.Src.Contains(d.Src.Addr()) && s.Dst.Contains(d.Dst.Addr())
	ports := within(d.Src.Port(), s.SrcPort) && within(d.Dst.Port(), s.DstPort)
	link := d.VLAN == s.VLAN && d.SrcMAC == s.SrcMAC && d.DstMAC == s.DstMAC
	zeros := !slices.ContainsFunc(d.Data[frame.MarkerLen:], func(b byte) bool { return b != 0 })
	if !addresses || !ports || !link || !zeros || d.TCP != s.TCP || !slices.Contains(s.Sizes, d.Size) {
		t.Helper()
		t.Fatalf("frame %+v is not of stream %+v", d, s)
	}
}
