package remote

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"twice/internal/command/doctor"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

// untranslatable are rules of iptables-nft that nft can list, but not load again.
const untranslatable = `iptables-nft -A INPUT -p tcp --dport 2222 -m recent --name seen --update --seconds 60 -j DROP
iptables-nft -t mangle -A OUTPUT -p udp -m string --string "it's" --algo bm -j DROP
ip6tables-nft -A INPUT -m hashlimit --hashlimit-above 9/min --hashlimit-name few -j DROP`

// The hosts have the first nft on the test's PATH, so an older one can be tried by putting it there.
func TestAHostKeepsItsIptablesHoweverATrialEnds(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "iptables-nft")
	for _, name := range []string{"run", "failure", "kill", "kill, plain sh"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			end, _, plain := strings.Cut(name, ",")
			l := sshlab.Router(t, fmt.Sprint("agent = ", !plain))
			l.Check(os.Symlink(testenv.Tool(t, "nft"), l.Path("host-bin/nft")))
			l.On("dut", untranslatable)
			saved := func() string {
				return l.On("dut", `{ iptables-nft-save; ip6tables-nft-save; } 2>&1 | sed '/^# [GC]/d; s/ \[[0-9:]*\]$//'`)
			}
			before, awaitClean := saved(), watchHosts(t, l, "source", "sink")
			desk.Contains(t, before, "-m recent", "-m string", "-m hashlimit")

			l.Write("rules.nft", "flush ruleset\ntable ip mine { chain c { type filter hook forward priority 0; accept; }; }")
			step := map[string]string{"run": ":", "failure": "exit 1", "kill": "sleep 987"}[end]
			j := run(l, brief+"[dut]\nruleset = 'rules.nft'\n[steps.dut]\nrun = '{ nft -v; iptables-nft-save; } >$LAB/during; "+step+"'")
			switch l.AwaitFiles("during"); end {
			case "run":
				measured(t, j, 2)
			case "failure":
				j.Exits(1)
			case "kill":
				j.Kill()
			}
			l.Eventually("the device has cleaned up", func() bool { return len(l.Processes("dut")) == 0 })
			if after := saved(); after != before || strings.Contains(l.Read("during"), "recent") {
				t.Errorf("before:\n%s\nduring:\n%s\nafter:\n%s", before, l.Read("during"), after)
			}
			if left := l.On("dut", "find /var/tmp -name 'found-*' -o -name 'not-restored-*'"); left != "" {
				t.Errorf("the proof left %s", left)
			}
			t.Log(l.Read("during"))
			awaitClean()
		})
	}
}

// careless leaves one thing of each kind behind.
const careless = `[measure]
rounds = 1
duration = "100ms"
[traffic]
rate = "5kpps"
[steps.dut]
startup = """
nft add rule ip own c tcp dport 99 drop
ip address add 203.0.113.9/32 dev lo
ip route add blackhole 203.0.113.128/25
sysctl net.ipv4.ip_default_ttl=77
ip link set d1 mtu 1400
ethtool -K d0 gro on"""
`

func TestAHostThatIsNotAsItWasFoundIsAnError(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "ethtool")
	for _, dutLines := range []string{"", "agent = false", "may_differ = true"} {
		t.Run(dutLines, func(t *testing.T) {
			t.Parallel()
			l := sshlab.Router(t, dutLines)
			l.On("dut", "nft 'table ip own { chain c { tcp dport 98 drop; }; }'")
			j := run(l, careless)
			if strings.HasPrefix(dutLines, "may_differ") {
				desk.Contains(t, strings.Join(measured(t, j, 1).Notes, "\n"), "did not leave host dut as it found it")
			} else {
				j.Exits(1, "host dut", "not as it was found", "tcp dport 99 drop", "may_differ")
				desk.Contains(t, l.On("dut", "cat /var/tmp/*/not-restored-*/nftables"), "tcp dport 98 drop")
			}
			desk.Contains(t, strings.Join(kept(l, "files/dut/not-restored.txt"), ""), "tcp dport 99 drop", "203.0.113.9", "203.0.113.128/25",
				"was: sysctl net/ipv4/ip_default_ttl = 64", "mtu 1400", "now: port d0 -k generic-receive-offload: on")
		})
	}
}

func TestAStepsShaperIsRemovedAndTheHostsOwnStays(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "tc")
	l := sshlab.Router(t, "")
	l.On("dut", "tc qdisc add dev d0 root handle 7: pfifo limit 77")
	before := l.On("dut", "tc qdisc show")
	measured(t, run(l, `measure = { rounds = 2, duration = "50ms" }
traffic.rate = "5kpps"
steps.dut.startup = "tc qdisc add dev $TWICE_OUT root tbf rate 20mbit burst 50000 limit 200000"`), 2)
	if after := l.On("dut", "tc qdisc show"); after != before {
		t.Errorf("the host had\n%s\nand now has\n%s", before, after)
	}
}

func TestAManagedHostIsNamedByDoctorAndBeforeARun(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "iptables-nft")
	l := sshlab.Router(t, "")
	l.On("dut", "iptables-nft -N DOCKER-USER; iptables-nft -N ufw-before-forward; nft 'table inet firewalld { chain c { }; }'")
	// These are the states that nmcli prints for a port with no connection, and for one that it leaves alone.
	l.Write("host-bin/nmcli", "#!/bin/sh\ncase $5 in d0) echo '30 (disconnected)' ;; *) echo '10 (unmanaged)' ;; esac\n")
	remedies := []string{"nmcli device set d0 managed no", "systemctl stop firewalld", "ufw disable", "systemctl disable docker"}

	var fixes []string
	for _, f := range desk.Output[doctor.Report](l.Start("doctor", "--lab", "lab.toml", "--json")).Findings {
		if f.Code == string(results.ManagedHost) {
			fixes = append(fixes, f.Fix)
		}
	}
	if desk.Contains(t, strings.Join(fixes, "\n"), remedies...); len(fixes) != len(remedies) {
		t.Errorf("doctor advises %q", fixes)
	}
	j := l.Start("run", l.Write("e.toml", brief), "--lab", "lab.toml").Exits(0)
	desk.Contains(t, j.Stderr(), remedies...)
	desk.Contains(t, j.Stdout(), string(results.ManagedHost))
}

func TestAClosedBoxIsTheLimitOnlyBesideTestersThatCount(t *testing.T) {
	testenv.Tool(t, "ethtool")
	l := exampleLab(t, "tester", "router")
	l.Wire("router", "ens2f1", "tester", "ens1f1")
	l.On("router", `ip address add 198.18.0.1/16 dev ens2f0; ip address add 198.19.0.1/16 dev ens2f1; sysctl -w net.ipv4.ip_forward=1
		ethtool -K ens2f1 tso off
		nft 'table ip own { chain c { type filter hook forward priority 0; numgen inc mod 2 0 udp length > 1000 drop; }; }'`)
	// With GRO a veth has a ring, and only its other end counts what that has no room for.
	for gro, limit := range map[bool]results.Limit{false: results.LimitDUT, true: results.LimitUnknown} {
		file := l.Write("e.toml", brief+fmt.Sprintf("size = 1518\n[host.sink]\nnic.gro = %v", gro))
		desk.Insist(t, func() []*summary.Case {
			return l.Start("run", file, "--lab", example("appliance.toml"), "--rounds=1", "--json").Completes().Cases
		}, func(c *summary.Case) string {
			ok := c.Limit == limit && c.Doubts.Has(results.TestersUnproved) == gro
			return desk.Unless(ok, "with GRO %v: limit %s, %+v", gro, c.Limit, c.Ledger)
		})
	}
}
