//go:build linux

package generators

import (
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"
)

// wire is a stand-in's port.
type wire struct {
	*net.Interface
	fd             int
	sent, received atomic.Uint64
}

func openWire(name string) *wire {
	port, err := net.InterfaceByName(name)
	must(err)
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
	must(err)
	must(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20))
	must(unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	must(unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: port.Index, Protocol: unix.ETH_P_ALL << 8}))
	return &wire{Interface: port, fd: fd}
}

// receive counts frames for ever. each may be nil.
func (w *wire) receive(each func([]byte)) {
	for b := make([]byte, 1<<14); ; {
		if n, err := unix.Read(w.fd, b); err == nil {
			if w.received.Add(1); each != nil {
				each(b[:n])
			}
		}
	}
}

// topRate stands for a generator's best, and leaves the machine to other tests.
const topRate = 8000

// send paces frames against absolute time, until there were count or until stop.
func (w *wire) send(pps float64, count uint64, stop func() bool, frame func(n uint64) []byte) {
	pps = min(pps, topRate)
	if fault() == "slow" {
		pps *= 0.8
	}
	mute := fault() == "mute"
	for start, n := time.Now(), uint64(0); (count == 0 || n < count) && !stop(); {
		if mute || float64(n+1) > pps*time.Since(start).Seconds() {
			time.Sleep(time.Millisecond)
			continue
		}
		if _, err := unix.Write(w.fd, frame(n)); err == nil {
			w.sent.Add(1)
		}
		n++
	}
}

// udpFrame builds a frame of a length without the FCS.
func udpFrame(srcMAC, dstMAC string, src, dst netip.AddrPort, length int) []byte {
	from, err := net.ParseMAC(srcMAC)
	must(err)
	to, err := net.ParseMAC(dstMAC)
	must(err)
	var ip interface {
		gopacket.SerializableLayer
		gopacket.NetworkLayer
	} = &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: src.Addr().AsSlice(), DstIP: dst.Addr().AsSlice()}
	kind, headers := layers.EthernetTypeIPv4, 42
	if src.Addr().Is6() {
		ip = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolUDP, SrcIP: src.Addr().AsSlice(), DstIP: dst.Addr().AsSlice()}
		kind, headers = layers.EthernetTypeIPv6, 62
	}
	udp := &layers.UDP{SrcPort: layers.UDPPort(src.Port()), DstPort: layers.UDPPort(dst.Port())}
	must(udp.SetNetworkLayerForChecksum(ip))
	b := gopacket.NewSerializeBuffer()
	must(gopacket.SerializeLayers(b, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.Ethernet{SrcMAC: from, DstMAC: to, EthernetType: kind}, ip, udp, gopacket.Payload(make([]byte, length-headers))))
	return b.Bytes()
}
