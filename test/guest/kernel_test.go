//go:build linux

package guest

import (
	"strings"
	"testing"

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
