package path

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"twice/internal/experiment"
	"twice/internal/plan/device"
)

const realHosts = `[hosts.source]
ssh = "a"
port = "s0"
[hosts.sink]
ssh = "a"
port = "k0"
[hosts.dut]
ssh = "b"
in = "ix0"
out = "ix1"
`

// plans returns the path of each case. Without a lab file Twice builds the hosts.
func plans(t *testing.T, text, labText string) (paths []*Path) {
	t.Helper()
	e, err := experiment.Parse("x.toml", ".", []byte("title = 'x'\n"+text))
	if err != nil {
		t.Fatal(err)
	}
	file := &experiment.Lab{}
	if labText != "" {
		if file, err = experiment.ParseLab("lab.toml", ".", []byte(labText)); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range e.Cases {
		paths = append(paths, Plan(For(e.Measure.Kind, e.Cases, file.Hosts, labText == ""), c))
	}
	return paths
}

// routes lists those that the device gets.
func routes(t *testing.T, p *Path) (all []string) {
	changes, err := device.Plan(device.Setup{System: device.Linux, Device: p.Case.Device, In: p.Device.Before, Out: p.Device.After, Disposable: p.Own})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range changes {
		if c.Kind == device.Route {
			all = append(all, fmt.Sprint(c.Prefix, " ", c.Via))
		}
	}
	return all
}

func TestPathsAndTheDevicesRoutes(t *testing.T) {
	const source, sink = "198.18.0.128/25 198.18.0.2", "0.0.0.0/0 198.19.0.2"
	for _, c := range []struct {
		text, lab, path string
		routes          []string
	}{
		{"", "", "198.18.0.128/25 > in0 198.18.0.1 [dut] out0 198.19.0.1 > 198.19.0.2", []string{source, sink}},
		{"traffic.dst = '198.19.1.2'", "", "", []string{source, sink}},
		{"traffic.dst = '198.19.1.2'", realHosts, "198.18.0.128/25 > ix0 198.18.0.1 [dut] ix1 198.19.0.1 > 198.19.1.2", []string{source, "198.19.1.2/32 198.19.0.2"}},
		{"traffic.dst = '198.18.0.1'", "", "", []string{source, sink}},
		{"traffic = { src = '10.0.0.0/8', dst = '10.1.1.1' }", "", "", []string{"10.0.0.0/8 198.18.0.2", sink, "10.1.1.1/32 198.19.0.2"}},
		{
			"dut = { in = 'lan', out = 'wan', in_address = '192.168.1.1', out_address = '203.0.113.1/31' }", "",
			"192.168.1.2 > lan 192.168.1.1 [dut] wan 203.0.113.1 > 203.0.113.0", []string{"0.0.0.0/0 203.0.113.0"},
		},
		{
			"dut.in_address = '10.0.0.2/16, 10.0.0.1/32'\ntraffic.src = '10.0.0.0/16'", "", "",
			[]string{"10.0.0.0/17 10.0.0.3", "10.0.128.0/17 10.0.0.3", sink},
		},
		{
			"dut.out_address = 'fd00::1'", "", "2001:2::80/121 > in0 2001:2::1 [dut] out0 fd00::1 > fd00::2",
			[]string{"2001:2::80/121 2001:2::2", "::/0 fd00::2"},
		},
		{
			"steps.peer.startup = 'true'", "",
			"198.18.0.128/25 > in0 198.18.0.1 [dut] out0 198.18.200.1 > in0 198.18.200.2 [peer] out0 198.19.0.1 > 198.19.0.2",
			[]string{source, "0.0.0.0/0 198.18.200.2"},
		},
		{"dut.mode = 'bridge'", "", "198.18.0.128/25 > in0 [dut] out0 > 198.19.0.2", nil},
		{"dut.mode = 'receive'", "", "198.18.0.128/25 > in0 198.18.0.1 [dut] > 198.18.0.1", []string{source}},
	} {
		p := plans(t, c.text, c.lab)[0]
		if err := p.Check(); err != nil || c.path != "" && p.String() != c.path {
			t.Errorf("%s\ngives %s, %v", c.text, p, err)
		}
		if diff := cmp.Diff(c.routes, routes(t, p)); diff != "" {
			t.Errorf("%s\n%s", c.text, diff)
		}
	}
}

// A sink with an address answers every frame, which costs a shared core a third.
func TestTestersAreAlikeInAllCases(t *testing.T) {
	for _, second := range []string{"steps.dut.collect = 'true'", "traffic.direction = 'both'", "traffic.vlan = 5", "steps.peer.run = 'true'"} {
		paths := plans(t, "[[case]]\nname = 'a'\n[[case]]\nname = 'b'\n"+second, "")
		testers := func(p *Path) string { return fmt.Sprint(p.Hops[0].After, p.Receiver.Before, p.Tagged(), len(p.Hops)) }
		if a, b := testers(paths[0]), testers(paths[1]); a != b {
			t.Errorf("%s:\n%s\n%s", second, a, b)
		}
	}
	if side := plans(t, "", "")[0].Receiver.Before[0]; side.Address.IsValid() {
		t.Errorf("without steps the sink has %s", side.Address)
	}
}

func TestWhatALabCannotBeIsRefusedAtItsKey(t *testing.T) {
	closed := realHosts[:strings.Index(realHosts, "[hosts.dut]")] + "[hosts.dut]\ngateway = '198.18.0.1'"
	for _, c := range [][3]string{
		{"dut.in = 'lan'", realHosts, `x.toml:2: dut.in is "lan", and lab.toml:8 names that port "ix0"`},
		{"dut.in = 'ix0'", realHosts, ""},
		{"dut.in = 'out0'", "", "x.toml:2: the device's other port has that name too"},
		{"dut.in_address = '10.0.0.1'", realHosts + "address = '10.1.0.1'", "keep them in one place"},
		{"dut.in_address = '10.0.0.1'", closed, "needs a way into the host dut"},
		{"dut.in_address = '198.19.0.7'", "", "overlap"},
		{"dut.in_address = '10.0.0.1'\ntraffic.src = '10.0.0.1'", "", "x.toml:3: traffic.src is the device's own address"},
		{"dut.mode = 'bridge'\nsteps.peer.run = 'true'", "", "x.toml:2: dut.mode: a peer routes"},
	} {
		err := plans(t, c[0], c[1])[0].Check()
		if (err == nil) != (c[2] == "") || !strings.Contains(fmt.Sprint(err), c[2]) {
			t.Errorf("%s\ngives %v, want %q", c[0], err, c[2])
		}
	}
}
