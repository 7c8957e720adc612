package fastpath

import (
	"bytes"
	"encoding/binary"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"twice/internal/packet/ethtool"
	"twice/internal/packet/port"
	"twice/internal/testenv"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func mac(n byte) net.HardwareAddr { return net.HardwareAddr{2, 0, 0, 0, 0, n} }

const sourceMAC, inMAC, outMAC, nextMAC = 1, 2, 3, 9

// router moves the test's thread, which dies with it, to a new namespace that
// routes from src through in and out to snk. It returns their indexes.
func router(t *testing.T) map[string]int {
	testenv.Root(t)
	runtime.LockOSThread()
	check(t, unix.Unshare(unix.CLONE_NEWNET))
	for _, file := range []string{"ipv4/ip_forward", "ipv6/conf/all/forwarding"} {
		check(t, os.WriteFile("/proc/sys/net/"+file, []byte("1"), 0))
	}
	for peer, end := range map[string]struct {
		name string
		mac  byte
	}{"src": {"in", inMAC}, "snk": {"out", outMAC}} {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.HardwareAddr, veth.PeerName = end.name, mac(end.mac), peer
		check(t, netlink.LinkAdd(veth))
	}
	tool, err := ethtool.Open()
	check(t, err)
	defer tool.Close()
	check(t, tool.Change("snk", map[string]bool{"rx-gro": true})) // lets XDP send to it
	index := map[string]int{}
	for _, name := range []string{"src", "in", "snk", "out"} {
		link, err := netlink.LinkByName(name)
		check(t, err)
		check(t, netlink.LinkSetUp(link))
		index[name] = link.Attrs().Index
	}
	for _, text := range []string{"198.19.0.2/32", "2001:2:0:8000::2/128"} {
		addr, prefix, _ := net.ParseCIDR(text)
		check(t, netlink.RouteAdd(&netlink.Route{LinkIndex: index["out"], Dst: prefix}))
		check(t, netlink.NeighAdd(&netlink.Neigh{LinkIndex: index["out"], IP: addr, HardwareAddr: mac(nextMAC), State: netlink.NUD_PERMANENT}))
	}
	return index
}

// socket is bound to one protocol, and so gets only what the program let pass.
func socket(t *testing.T, index int, protocol layers.EthernetType) int {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	check(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	check(t, unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: index, Protocol: uint16(wire(uint16(protocol)))}))
	check(t, unix.SetsockoptTimeval(fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Usec: 10_000}))
	return fd
}

var payload = []byte("a frame of this test")

func receive(fd int, patience time.Duration) []byte {
	buffer := make([]byte, 2000)
	for start := time.Now(); time.Since(start) < patience; {
		if n, err := unix.Read(fd, buffer); err == nil && bytes.HasSuffix(buffer[:n], payload) {
			return buffer[:n]
		}
	}
	return nil
}

func build(t *testing.T, kind layers.EthernetType, from, to, ttl byte, id uint16) []byte {
	var header gopacket.SerializableLayer = &layers.IPv4{Version: 4, TTL: ttl, Id: id, Protocol: 253,
		SrcIP: net.ParseIP("198.18.0.2"), DstIP: net.ParseIP("198.19.0.2")}
	if kind == layers.EthernetTypeIPv6 {
		header = &layers.IPv6{Version: 6, HopLimit: ttl, NextHeader: 253,
			SrcIP: net.ParseIP("2001:2::2"), DstIP: net.ParseIP("2001:2:0:8000::2")}
	}
	buffer := gopacket.NewSerializeBuffer()
	check(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.Ethernet{SrcMAC: mac(from), DstMAC: mac(to), EthernetType: kind}, header,
		gopacket.Payload(append(make([]byte, 20), payload...))))
	return buffer.Bytes()
}

func TestForwardsAsARouterWould(t *testing.T) {
	for name, attach := range map[string]func(index int) (*Forwarder, error){
		"XDP": func(int) (*Forwarder, error) { return Attach(XDP, []string{"in", "out"}) },
		"tc":  func(int) (*Forwarder, error) { return Attach(TC, []string{"in", "out"}) },
		"tc before Linux 6.6": func(index int) (*Forwarder, error) {
			prog, err := ebpf.NewProgram(program(TC))
			if err != nil {
				return nil, err
			}
			defer prog.Close()
			detach, err := port.AttachFilter(index, "twice_forward", prog)
			return &Forwarder{[]func() error{detach}}, err
		},
	} {
		t.Run(name, func(t *testing.T) {
			index := router(t)
			f, err := attach(index["in"])
			check(t, err)
			defer f.Close()
			source := socket(t, index["src"], 0)
			send := func(frame []byte) {
				_, err := unix.Write(source, frame)
				check(t, err)
			}
			for _, kind := range []layers.EthernetType{layers.EthernetTypeIPv4, layers.EthernetTypeIPv6} {
				stack, sink := socket(t, index["in"], kind), socket(t, index["snk"], kind)
				for try := 0; receive(sink, 20*time.Millisecond) == nil && try < 200; try++ { // until the links are up
					send(build(t, kind, sourceMAC, inMAC, 64, 0))
				}
				for receive(sink, 30*time.Millisecond) != nil || receive(stack, time.Millisecond) != nil {
				}
				// These ids put the checksum on both sides of its carry.
				first := binary.BigEndian.Uint16(build(t, layers.EthernetTypeIPv4, 0, 0, 64, 0)[v4Sum:]) - 300
				for i := range uint16(600) {
					id := first + i
					send(build(t, kind, sourceMAC, inMAC, 64, id))
					if got, want := receive(sink, 5*time.Second), build(t, kind, outMAC, nextMAC, 63, id); !bytes.Equal(got, want) {
						t.Fatalf("got  %x\nwant %x", got, want)
					}
				}
				dying := build(t, kind, sourceMAC, inMAC, 1, 0)
				send(dying)
				if got := receive(stack, 5*time.Second); !bytes.Equal(got, dying) {
					t.Errorf("the stack must get the dying packet, and no other: %x", got)
				}
			}
			check(t, f.Close())
			stack := socket(t, index["in"], layers.EthernetTypeIPv4)
			for try := 0; receive(stack, 20*time.Millisecond) == nil; try++ {
				if send(build(t, layers.EthernetTypeIPv4, sourceMAC, inMAC, 64, 0)); try == 200 {
					t.Fatal("the program is still attached")
				}
			}
		})
	}
}
