package porttest

import (
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"twice/internal/packet/frame"
	"twice/internal/packet/port"
	"twice/internal/testenv"
)

// The two ends of the pair. They have the Ethernet addresses of Stream.
const (
	Near = "near"
	Far  = "far"
)

// Pair moves the test's goroutine into a new network namespace that holds a
// silent veth pair with two queues. Commands that it starts run there too. The
// namespace ends with the goroutine; a subtest needs its own.
func Pair(t testing.TB, mtu int) {
	t.Helper()
	testenv.Root(t)
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		testenv.Missing(t, "network namespaces: "+err.Error())
	}
	Must(t, os.WriteFile("/proc/sys/net/ipv6/conf/default/addr_gen_mode", []byte("1"), 0))
	s := Stream(4, false, 0)
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.HardwareAddr, attrs.NumTxQueues, attrs.NumRxQueues = Near, mtu, s.SrcMAC[:], 2, 2
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr = Far, s.DstMAC[:]
	Must(t, netlink.LinkAdd(veth))
	Must(t, netlink.LinkSetUp(Link(t, Near)))
	Must(t, netlink.LinkSetUp(Link(t, Far)))
	Link(t, Near) // asking makes the kernel finish bringing it up
	Link(t, Far)
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

// Link returns a port as netlink sees it now, with its counters.
func Link(t testing.TB, name string) netlink.Link {
	t.Helper()
	link, err := netlink.LinkByName(name)
	Must(t, err)
	return link
}

// Run runs a tool with the words of args, and returns its output.
func Run(t testing.TB, tool, args string) string {
	t.Helper()
	out, err := exec.Command(testenv.Tool(t, tool), strings.Fields(args)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", tool, args, err, out)
	}
	return string(out)
}

// Tap is a plain packet socket on a port.
type Tap struct {
	t  testing.TB
	fd int
}

// Listen keeps the frames that arrive at a port from now on.
func Listen(t testing.TB, name string) *Tap {
	t.Helper()
	p, err := port.Open(name)
	Must(t, err)
	defer p.Close()
	fd, err := p.Socket()
	Must(t, err)
	t.Cleanup(func() { unix.Close(fd) })
	Must(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 256<<20))
	Must(t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1))
	Must(t, unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1))
	Must(t, p.Bind(fd, unix.ETH_P_ALL))
	return &Tap{t, fd}
}

// Send sends frames from the port.
func (tap *Tap) Send(frames ...[]byte) {
	tap.t.Helper()
	for _, b := range frames {
		_, err := unix.Write(tap.fd, b)
		Must(tap.t, err)
	}
}

// Frames returns what has arrived since the last call, with tags back in place.
func (tap *Tap) Frames() (frames [][]byte) {
	tap.t.Helper()
	buf, control := make([]byte, 1<<17), make([]byte, 64)
	for {
		n, _, _, _, err := unix.Recvmsg(tap.fd, buf, control, 0)
		if err == unix.EAGAIN {
			return frames
		}
		Must(tap.t, err)
		aux := (*unix.TpacketAuxdata)(unsafe.Pointer(&control[unix.CmsgLen(0)]))
		frames = append(frames, frame.Tagged(slices.Clone(buf[:n]), aux.Vlan_tci))
	}
}
