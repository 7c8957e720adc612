package netconf

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/lab/host/agent"
	"twice/internal/plan/device"
	"twice/internal/plan/rulefile"
	"twice/internal/testenv"
)

// The test binary is its own agent, with a /run and a /sys of its own.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != "agent" {
		os.Exit(m.Run())
	}
	err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	if err == nil {
		err = unix.Mount("tmpfs", "/run", "tmpfs", 0, "")
	}
	if err == nil && !slices.Contains(os.Args, "user") {
		err = unix.Mount("sysfs", "/sys", "sysfs", 0, "")
	}
	if err == nil {
		options := agent.Options{Disposable: slices.Contains(os.Args, "disposable")}
		service, _ := Service()
		err = agent.Serve(context.Background(), os.Stdin, os.Stdout, options, service)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The ways in which a device is driven.
const (
	native   = "disposable" // system calls
	rootless = "user"       // the same, in a user namespace
	lasting  = "lasting"    // sh and a journal; the agent reads
	plain    = "sh"         // sh for everything
)

// withoutAgent hides that a host has one.
type withoutAgent struct{ host.Host }

// node is a host in a network namespace of its own.
type node struct {
	host.Host
	ns netns.NsHandle
}

func startNode(t testing.TB, name, kind string) node {
	t.Helper()
	testenv.Root(t)
	cmd := exec.Command(os.Args[0], "agent", kind)
	cmd.Env = append(os.Environ(), "TWICE_STATE="+t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWNS}
	if kind == rootless {
		cmd.Args = append(cmd.Args, native)
		own := []syscall.SysProcIDMap{{Size: 1}}
		cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings, cmd.SysProcAttr.GidMappings = own, own
	}
	a, err := host.Start(t.Context(), name, cmd)
	check(t, err)
	t.Cleanup(func() { a.Close() })
	ns, err := netns.GetFromPid(cmd.Process.Pid)
	check(t, err)
	t.Cleanup(func() { ns.Close() })
	check(t, a.Begin(t.Context(), host.Trial{}))
	if kind == plain {
		return node{withoutAgent{a}, ns}
	}
	return node{a, ns}
}

func (n node) within(t testing.TB, f func() error) {
	t.Helper()
	check(t, elsewhere(func() error { return netns.Set(n.ns) }, f))
}

func (n node) sh(t testing.TB, script string) string {
	t.Helper()
	output, err := run(t.Context(), n.Host, "set -e\n"+script, nil, time.Minute)
	check(t, err)
	return string(output)
}

func (n node) end(t testing.TB) {
	t.Helper()
	_, err := n.End(t.Context(), nil, t.TempDir())
	check(t, err)
}

// rig is a source, a device with the ports in0 and out0, and a sink.
type rig struct {
	source, dut, sink node
}

const sourceMAC, inMAC, outMAC, sinkMAC = "02:00:00:00:00:01", "02:00:00:00:00:02", "02:00:00:00:00:03", "02:00:00:00:00:04"

func newRig(t testing.TB, kind string) *rig {
	t.Helper()
	testenv.Tool(t, "ip")
	r := &rig{startNode(t, "source", native), startNode(t, "dut", kind), startNode(t, "sink", native)}
	cable := func(name, mac string, far node, farName, farMAC string) {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.PeerName, veth.PeerNamespace = name, farName, netlink.NsFd(far.ns)
		veth.HardwareAddr, _ = net.ParseMAC(mac)
		veth.PeerHardwareAddr, _ = net.ParseMAC(farMAC)
		veth.NumRxQueues, veth.NumTxQueues = 4, 4
		r.dut.within(t, func() error { return netlink.LinkAdd(veth) })
	}
	cable("in0", inMAC, r.source, "src0", sourceMAC)
	cable("out0", outMAC, r.sink, "snk0", sinkMAC)
	return r
}

// path is the addresses of one family.
type path struct{ source, in, out, sink, from, to string }

var paths = []path{
	{"198.18.0.2/24", "198.18.0.1/24", "198.19.0.1/24", "198.19.0.2/24", "198.18.16.0/20", "198.19.16.0/20"},
	{"2001:2::2/64", "2001:2::1/64", "2001:2:0:8000::1/64", "2001:2:0:8000::2/64", "2001:2:0:10::/64", "2001:2:0:8010::/64"},
}

func side(port, address, peer, mac, behind string) device.Side {
	return device.Side{Port: port, Address: netip.MustParsePrefix(address), Peer: netip.MustParsePrefix(peer).Addr(),
		PeerMAC: mac, Behind: []netip.Prefix{netip.MustParsePrefix(behind)}}
}

func firstOf(prefix string) netip.Addr { return netip.MustParsePrefix(prefix).Addr().Next() }

func (r *rig) setup(t testing.TB, d experiment.Device, rules string) device.Setup {
	disposable := r.dut.Info().Disposable
	s := device.Setup{System: device.Linux, Device: d, Flows: 100,
		Disposable: disposable, Namespace: disposable && !d.Jail && d.Cores == 0}
	if rules != "" {
		file := filepath.Join(t.TempDir(), "rules")
		check(t, os.WriteFile(file, []byte(rules), 0o666))
		var err error
		s.Rules, err = rulefile.Read(file, func(string) string { return d.Ruleset })
		check(t, err)
	}
	for _, p := range paths {
		s.In = append(s.In, side("in0", p.in, p.source, sourceMAC, p.from))
		s.Out = append(s.Out, side("out0", p.out, p.sink, sinkMAC, p.to))
	}
	return s
}

func (r *rig) apply(t testing.TB, s device.Setup) ([]string, error) {
	t.Helper()
	for _, tool := range device.Tools(device.Linux, s.Device) {
		testenv.Tool(t, tool.Name)
	}
	changes, err := device.Plan(s)
	check(t, err)
	return Apply(t.Context(), r.dut.Host, changes, nil)
}

// build sets up all three hosts.
func (r *rig) build(t testing.TB, d experiment.Device, rules string) []string {
	t.Helper()
	towardsSink, towardsSource := inMAC, outMAC
	if d.Mode == experiment.Bridge {
		towardsSink, towardsSource = sinkMAC, sourceMAC
	}
	for _, p := range paths {
		tester := func(n node, s device.Side, own string) {
			changes, err := device.Tester(device.Linux, []device.Side{s}, 0)
			check(t, err)
			addr := firstOf(own)
			changes = append(changes, device.Change{Kind: device.Address, Link: s.Port, Prefix: netip.PrefixFrom(addr, addr.BitLen())})
			_, err = Apply(t.Context(), n.Host, changes, nil)
			check(t, err)
		}
		tester(r.source, side("src0", p.source, p.in, towardsSink, p.to), p.from)
		tester(r.sink, side("snk0", p.sink, p.out, towardsSource, p.from), p.to)
	}
	notes, err := r.apply(t, r.setup(t, d, rules))
	check(t, err)
	return notes
}

// sockets returns one at the source and one at the sink.
func (r *rig) sockets(t testing.TB, p path, port int) (from, to *net.UDPConn) {
	t.Helper()
	listen := func(n node, addr netip.Addr, port int) (conn *net.UDPConn) {
		// An IPv6 address becomes local a moment after it is added.
		n.within(t, func() (err error) {
			for range 500 {
				if conn, err = net.ListenUDP("udp", &net.UDPAddr{IP: addr.AsSlice(), Port: port}); err == nil {
					break
				}
				time.Sleep(10 * time.Millisecond)
			}
			return err
		})
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	return listen(r.source, firstOf(p.from), 0), listen(r.sink, firstOf(p.to), port)
}

// cross sends until a datagram arrives, and returns the source that the sink saw.
func (r *rig) cross(t testing.TB, p path, port int, patience time.Duration) (seen netip.Addr) {
	t.Helper()
	from, to := r.sockets(t, p, port)
	defer to.Close()
	for start := time.Now(); time.Since(start) < patience; {
		from.WriteTo([]byte("probe"), to.LocalAddr()) // fails until the link is up
		to.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
		if _, sender, err := to.ReadFromUDPAddrPort(make([]byte, 16)); err == nil {
			return sender.Addr().Unmap()
		}
	}
	return netip.Addr{}
}

// passes checks that both families cross the device.
func (r *rig) passes(t testing.TB, nat bool) {
	t.Helper()
	for _, p := range paths {
		want := firstOf(p.from)
		if nat {
			want = netip.MustParsePrefix(p.out).Addr()
		}
		if got := r.cross(t, p, 9, 10*time.Second); got != want {
			t.Fatalf("the sink saw the source %v, want %v", got, want)
		}
	}
}

func (r *rig) count(t testing.TB) device.Counters {
	t.Helper()
	c, err := Count(t.Context(), r.dut.Host, []string{"in0", "out0"}, &experiment.Device{})
	check(t, err)
	return c
}

// flood sends one datagram of each of n flows.
func (r *rig) flood(t testing.TB, n int) {
	t.Helper()
	from, to := r.sockets(t, paths[0], 0)
	to.Close()
	for i := range n {
		_, err := from.WriteToUDPAddrPort(nil, netip.MustParseAddrPort("198.19.16.77:"+strconv.Itoa(1000+i)))
		check(t, err)
	}
}
