//go:build linux

package guest

import (
	"fmt"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func TestOneExperimentComparesTwoKernels(t *testing.T) {
	d := newRig(t)
	testenv.Tool(t, "ip")
	s := d.forwards(2, `
[dut]
image = ["6.1.deb", "6.12.deb"]
rules = 10
stateful = true
boot = { mitigations = "off", unheard_of = true }
sysctl."net.core.netdev_max_backlog" = 4321

[steps.dut]
collect = ["""
exec >$TWICE_FILES/facts
uname -r; cat /proc/cmdline; sysctl net.core.netdev_max_backlog; lsmod; nft list ruleset; ip -V
ip link add spare type dummy && echo autoloaded
modprobe loop && echo named
"""]
`)
	if v := s.Cases[1].Versus; v == nil || v.Name != "image=6.1.deb" || v.Percent == nil {
		t.Errorf("comparison %+v", v)
	}
	for trial, release := range map[string]string{"01-*": "6.1.", "02-*": "6.12."} {
		facts := d.ReadOne("out/trials/" + trial + "/*/files/dut/facts")
		if !strings.HasPrefix(facts, release) {
			t.Errorf("trial %s ran on %.20s", trial, facts)
		}
		desk.Contains(t, facts, "mitigations=off unheard_of", "netdev_max_backlog = 4321", "nf_conntrack", "ct state",
			"iproute2", "autoloaded", "named")
		desk.Contains(t, d.ReadOne("out/trials/"+trial+"/*/dut.console.log"), "Linux version "+release)
	}
}

func TestTheVLANStudy(t *testing.T) {
	d := newRig(t)
	d.forwards(2, "vlan")
	// Only a device with both VLAN interfaces passes tagged frames, and the module greets.
	desk.Contains(t, d.ReadOne("out/trials/*-tagged/*/dut.console.log"), "802.1Q VLAN Support")
}

func TestTwoQueuesInAJail(t *testing.T) {
	d := newRig(t)
	d.forwards(1, `
[dut]
image = "6.1.deb"   # later drivers keep the counts of queues out of ethtool
cores = 2
jail = true
[steps.dut]
collect = ["{ grep -c ^processor /proc/cpuinfo; ls /sys/class/net; } >$TWICE_FILES/facts"]
`)
	if facts := d.ReadOne("out/trials/*/*/files/dut/facts"); facts != "2\nlo\n" {
		t.Errorf("want two CPUs, and the ports gone into the jail:\n%s", facts)
	}
	for _, trial := range d.trials() {
		c := trial.Counters["dut"]
		if first, second := c["in0.rx_queue.0"], c["in0.rx_queue.1"]; min(first, second) < max(first, second)/20+1 {
			t.Errorf("the queues received %d and %d frames", first, second)
		}
	}
}

func TestAFilteringBridgeWithoutRoot(t *testing.T) {
	d := newRig(t)
	testenv.Tool(t, "iptables-legacy-restore")
	testenv.Tool(t, "setpriv")
	d.Write("kernel.deb", d.ReadOne("6.1.deb"))
	d.AsNobody()
	// udev lets any user open /dev/net/tun. A machine without it gets that node in
	// a mount namespace of this run's own, which takes root until setpriv.
	d.ProcAttr.Credential = nil
	d.Via = []string{"unshare", "-m", "sh", "-ec", `mount -t tmpfs net /dev/net; mknod -m 666 /dev/net/tun c 10 200
exec setpriv --reuid 65534 --regid 65534 --clear-groups "$@"`, "sh"}
	d.Write("lab.toml", strings.Replace(emulatedLab, "6.12.deb", "kernel.deb", 1))
	d.forwards(1, `
[dut]
mode = "bridge"
firewall = "iptables-legacy"
rules = 5
`)
}

func TestAGuestHasTheUsersPortsAndAPeer(t *testing.T) {
	d := newRig(t)
	d.Write("rules.nft", `table ip f {
 chain c {
  type filter hook forward priority 0; policy drop;
  iif eth9 drop
  iif lan goto allowed
 }
 chain allowed { tcp dport 23 drop; oifname "in0" accept; }
 chain nat { type nat hook postrouting priority srcnat; masquerade; }
}`)
	c := d.forwards(1, `
traffic = { src = "192.168.1.0/24", dst = "198.51.100.7" }
dut = { image = "6.1.deb", ruleset = "rules.nft", in = "lan", out = "in0", in_address = "192.168.1.1/24" }
steps.peer.collect = "true"
`).Cases[0]
	if c.Rules == nil || c.Rules.Evaluated != 4 || c.Rules.DecidedBy.Line != 7 || c.Delivery.Translation != results.SourceTranslated || c.Delivery.Hops != 2 {
		t.Errorf("%+v, %+v", c.Rules, c.Delivery)
	}
}

// Twice runs inside the guest, as a local lab needs a kernel with WireGuard and IPsec for these.
func TestEveryTunnelOfTheStudyCarriesFrames(t *testing.T) {
	d := newRig(t)
	testenv.Tool(t, "wg")
	d.ends(d.run(fmt.Sprintf(`
dut.files = %q
measure.kind = "command"
measure.command.run = """
: wg ip base64 # programs that the guest must have
$TWICE_INPUT run tunnel --rounds 1 --duration 20ms --out /tmp/out --json >$TWICE_FILES/tunnel.json && echo 1"""
`, d.Binary())), 0)
	s := desk.Decode[summary.Summary](t, d.ReadOne("out/trials/*/*/files/dut/tunnel.json"))
	for name, links := range map[string]string{"routed": "in0, out0", "vxlan": "in0, tunnel0", "wireguard": "in0, tunnel0", "ipsec": "in0"} {
		if c := s.Case(name); c == nil || c.Ledger.Received == 0 || c.Facts["links"] != links {
			t.Errorf("%s: %+v, with %v left out", name, c, s.Skipped)
		}
	}
}

func TestCapacityFindsTheSizeOfAGuestsTable(t *testing.T) {
	d := newRig(t)
	// This device accepts anything, so only its counters show that it forgot a connection.
	c := d.ends(d.run(`measure.kind = "capacity"
dut = { stateful = true, sysctl."net.netfilter.nf_conntrack_max" = 3000 }`), 0).Completes().Cases[0]
	if *c.Median < 2940 || *c.Median > 3000 || c.Limit != results.LimitDUT || c.Facts["ran out"] != "the table" {
		t.Errorf("%.0f, limit %s, %v, %v", *c.Median, c.Limit, c.Facts, c.Doubts)
	}
}
