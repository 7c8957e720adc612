//go:build linux

package freebsd

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"twice/internal/experiment/study"
	"twice/internal/testenv/desk"
)

func TestEveryStudyRunsAndLeavesTheDeviceAsItWas(t *testing.T) {
	m := boot(t, 1)
	differences := m.unchanged()
	apart := []string{"wire", "tunnel", "established"} // the first has no device, and the others' steps are for Linux
	for _, name := range slices.DeleteFunc(study.Names(), func(name string) bool { return slices.Contains(apart, name) }) {
		t.Run(name, func(t *testing.T) {
			d := *m.Desk
			d.TB = t
			j := run(&d, "run", name)
			if j.Wait() != 0 {
				t.Errorf("exit status %d", j.Wait())
			} else {
				s := j.Summary()
				forwarded(t, s)
				t.Log(j.Stderr())
			}
			if diff := differences(); diff != "" {
				t.Errorf("the device has changed:\n%s", diff)
				differences = m.unchanged()
			}
		})
	}
}

// ownRules are a host's, which it must have again afterwards.
const ownRules = `kldload pf
kenv net.inet.ip.fw.default_to_accept=1; kldload ipfw ipfw_nat; kenv -u net.inet.ip.fw.default_to_accept
printf '%s\n' 'table <friends> persist { 192.0.2.7 }' 'set skip on { lo0 vtnet0 }' 'set limit states 12345' 'pass from <friends> label "mine"' | pfctl -qef -
ipfw -q nat 7 config ip 192.0.2.1
ipfw -q table 3 add 192.0.2.0/24
ipfw -q add 100 count ip from 'table(3)' to any
ifconfig vtnet1 inet 192.0.2.1/24 alias
route -q add 203.0.113.0/24 192.0.2.9`

const ipfwScript = `#!/bin/sh
add="/sbin/ipfw -q add"
ipfw -q -f flush
ipfw -q nat 1 config if vtnet2
$add 100 deny tcp from any to any in via vtnet1
$add nat 1 ip from any to any via vtnet2
$add allow udp from any to any in via vtnet1
`

func TestTheDeviceIsRestoredAfterAKill(t *testing.T) {
	m := boot(t, 1)
	m.sh(ownRules)
	differences := m.unchanged()
	m.Write("pf.conf", "block all\npass on { vtnet1 vtnet2 } keep state\n")
	m.Write("fw.sh", ipfwScript)
	m.Write("ipf.rules", "block in all\npass in on vtnet1 all\n")
	for _, device := range []string{
		"traffic.ip = 6\ndut = { stateful = true, nat = true, table = 100, routes = 10, sysctl = { 'net.inet.ip.ttl' = 33 } }",
		"dut.ruleset = 'pf.conf'",
		"dut.ruleset = 'fw.sh'",
		"dut = { ruleset = 'ipf.rules', firewall = 'ipf' }",
		"dut = { jail = true, rules = 10 }",
	} {
		j := run(m.Desk, "run", device+"\nsteps.source.collect = ['echo >$DESK/collecting', 'sleep 600']")
		m.AwaitFiles("collecting") // so frames have crossed, and ssh has outlived the rules
		if differences() == "" {
			t.Errorf("%s changes nothing", device)
		}
		j.Signal(os.Kill)
		j.Exits(-1)
		m.Check(os.Remove(m.Path("collecting")))
		m.Eventually("the agent has ended", func() bool { return m.sh("pgrep -f '/agent-[0-9a-f]* agent' || :") == "" })
		if diff := differences(); diff != "" {
			t.Errorf("after %s, the device has changed:\n%s", device, diff)
			differences = m.unchanged()
		}
	}
}

func TestAStepsLeftoversAreNamed(t *testing.T) {
	m := boot(t, 1)
	m.sh(ownRules)
	const rules = "traffic.rate = '1kpps'\ndut = { rules = 2, stateful = true }\n"
	forwarded(t, run(m.Desk, "run", rules).Completes())
	careless := "steps.dut.startup = 'ipfw -q add 200 count tcp from any to any; route -q add 198.51.100.0/24 192.0.2.9'"
	run(m.Desk, "run", rules+careless).Exits(1, "not as it was found", "count tcp", "route 198.51.100.0/24")
}

func TestLoaderSettingsHoldForOneRebootOnly(t *testing.T) {
	m := boot(t, 1)
	m.sh("echo 'mine=\"1\"' >/boot/loader.conf.local")
	differences := m.unchanged()
	m.Write("lab.toml", strings.Replace(m.Read("lab.toml"), "[hosts.dut]\n", "[hosts.dut]\nrestart = 'reboot'\n", 1))
	s := run(m.Desk, "run", `steps.dut.collect = ["sysctl -n net.isr.defaultqlimit >$TWICE_FILES/limit"]
[[case]]
name = "longer"
dut.boot."net.isr.defaultqlimit" = 1234
[[case]]
name = "usual"`).Completes()
	forwarded(t, s)
	for i, want := range []string{"1234\n", "256\n"} {
		if got := m.ReadOne(fmt.Sprintf("out/trials/0%d*/*/files/dut/limit", i+1)); got != want {
			t.Errorf("%s ran with %q", s.Cases[i].Name, got)
		}
	}
	// Where the setting came last, it holds until the next boot.
	if diff := differences(); diff != "" && !strings.Contains(diff, "1234") || strings.Contains(m.sh("cat /boot/loader.conf.local"), "1234") {
		t.Errorf("the device has changed:\n%s", diff)
	}
}

func TestExplainPutsPFOnTopAndNamesItsDrops(t *testing.T) {
	m := boot(t, 1)
	const experiment = "dut = { rules = 200, ruleset = 'pf.conf' }\ntraffic.rate = '3kpps'\n" +
		"traffic.streams.bad = { src = '198.18.77.0/24', expect = 'drop', rate = '500pps' }"
	m.Write("pf.conf", "block in quick from 198.18.77.0/24\n")
	missing := run(m.Desk, "explain", experiment).Exits(0).Summary().Cases[0].Profile.Missing
	desk.Contains(t, fmt.Sprint(missing), "module dtrace is not loaded", "kldload dtraceall")

	doctor := m.Start("doctor", "--lab=lab.toml")
	doctor.Wait() // which has something to say of any guest
	desk.Contains(t, doctor.Stdout(), "dut: FreeBSD 1", "vtnet1")
	m.sh("kldload dtraceall")
	c := run(m.Desk, "explain", experiment).Completes().Cases[0]
	p := c.Profile
	if len(p.Functions) < 5 || p.Path == nil || p.Time == nil {
		t.Fatalf("%+v", *p)
	}
	// Ringing an emulated port may cost as much, where QEMU has no other core.
	desk.Contains(t, fmt.Sprint(p.Functions[:3]), "pf_test_rule", "pfi_kkif_match")
	desk.Contains(t, strings.Join(p.Stacks.Keys(), "\n"), "pfil_run_hooks;pf_check_in;pf_test;pf_test_rule")
	if blocked := c.Ledger.Dropped["dut"]; blocked == 0 || 10*c.Ledger.Reasons["PF"] < 9*blocked {
		t.Errorf("%+v", *c.Ledger)
	}
	if got := m.sh("sysctl -n kern.dtrace.profile.aframes; pgrep dtrace || :"); got == "0\n" || strings.Count(got, "\n") != 1 {
		t.Errorf("left behind: %q", got)
	}
}
