package netconf

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/plan/device"
	"twice/internal/testenv"
)

// usersState gives a host settings of its own, some of them just what Twice wants.
const usersState = `ip link set in0 up
ip addr add 198.18.0.1/24 dev in0
ip addr add 192.0.2.1/24 dev in0
ip route add 198.18.16.0/20 via 192.0.2.9
ip neigh add 198.18.0.2 lladdr 02:00:00:00:00:99 dev in0 nud permanent
echo 1 >/proc/sys/net/ipv4/conf/lo/forwarding
echo 0 >/proc/sys/net/ipv4/conf/out0/send_redirects
nft 'add table inet mine; add chain inet mine c { type filter hook input priority 0; }; add rule inet mine c tcp dport 23 drop comment "it is mine"'
for p in iptables-nft iptables-legacy; do $p -A INPUT -p tcp --dport 23 -m comment --comment "it's mine" -j DROP; done
iptables-nft -A INPUT -p tcp --dport 22 -m recent --name seen --update --seconds 60 -j DROP
ip6tables-nft -t raw -A OUTPUT -d 2001:db8::/32 -j DROP`

// state leaves out what the kernel changes by itself, and the tables that
// iptables-legacy can empty but not remove.
const state = `ip -d link show | sed 's/<.*,UP.*>/UP/; s/<.*>//; s/ state [A-Z]*//; s/qdisc [a-z]*//; s/link-netns[a-z]* [0-9]*//'
ip -o addr show scope global | sed 's/valid_lft.*//'
ip -4 route show | sed 's/ linkdown//'; ip -6 route show | grep -v fe80 || :
ip neigh show nud permanent | sort
grep -rs . /proc/sys/net/ipv[46]/conf /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge /proc/sys/net/netfilter/*timeout* | sort
nft list tables | sort | while read -r table; do nft -s list $table 2>/dev/null; done
for p in iptables-legacy ip6tables-legacy iptables-nft ip6tables-nft; do $p-save 2>&1 | grep -v '^[#*]\|^COMMIT\|ACCEPT \[' || :; done
ipset list -n; ip netns list; ethtool -k in0; ethtool -l in0; tc filter show dev in0 ingress
conntrack -L 2>/dev/null`

// restores runs f on a host that outlives the trial, and checks that nothing of it stays.
func restores(t *testing.T, r *rig, f func()) {
	t.Helper()
	if r.dut.Info().Disposable {
		f()
		return
	}
	for _, tool := range []string{"nft", "iptables-legacy", "ipset", "ethtool", "conntrack"} {
		testenv.Tool(t, tool)
	}
	r.dut.sh(t, usersState)
	before := r.dut.sh(t, state)
	f()
	r.dut.end(t)
	if diff := cmp.Diff(strings.Split(before, "\n"), strings.Split(r.dut.sh(t, state), "\n")); diff != "" {
		t.Errorf("the undo left the host changed:\n%s", diff)
	}
}

func each(t *testing.T, kinds []string, test func(*testing.T, *rig)) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, kind))
		})
	}
}

var bothWays = []string{native, plain}

func TestEveryModeAndFirewallForwardsAndIsUndone(t *testing.T) {
	all := func(firewall string) experiment.Device {
		return experiment.Device{Mode: experiment.Route, Firewall: firewall, Rules: 20, Table: 1500, Stateful: true, NAT: true}
	}
	for name, d := range map[string]experiment.Device{
		"route":           {Mode: experiment.Route, Routes: 5000, Cores: 2},
		"bridge":          {Mode: experiment.Bridge, Rules: 5, Table: 5},
		"bridge-iptables": {Mode: experiment.Bridge, Firewall: "iptables", Rules: 5, Stateful: true},
		"bridge-route":    {Mode: experiment.BridgeRoute},
		"jail":            {Mode: experiment.Route, Jail: true, NAT: true},
		"nftables":        all("nftables"),
		"iptables":        all("iptables"),
		"iptables-legacy": all("iptables-legacy"),
	} {
		t.Run(name, func(t *testing.T) {
			each(t, bothWays, func(t *testing.T, r *rig) {
				restores(t, r, func() {
					r.build(t, d, "")
					r.passes(t, d.NAT)
					c := r.count(t)
					if c["in0.rx_packets"] < 2 || c["out0.tx_packets"] < 2 || (c["state.entries"] >= 2) != (d.Stateful || d.NAT) {
						t.Errorf("counters after two flows: %v", c)
					}
					if ports := r.dut.sh(t, "ip -o link"); strings.Contains(ports, "in0") == d.Jail {
						t.Errorf("with jail = %v the host has the ports\n%s", d.Jail, ports)
					}
				})
			})
		})
	}
}

func TestLargeRuleSetsLoadWithoutRoot(t *testing.T) {
	r := newRig(t, rootless)
	r.build(t, experiment.Device{Mode: experiment.Route, Rules: 3000, Table: 20_000, NAT: true, Routes: 1000}, "")
	r.passes(t, true)
	if got := r.dut.sh(t, "nft list chain ip twice forward | grep -c drop; ip route show proto 214 | wc -l"); got != "3001\n1000\n" {
		t.Errorf("rules and routes: %q", got)
	}
}

// A packet that the very last rule and the table's last entry describe must be
// dropped, which shows that the rules are in the path and are reached.
func TestGeneratedRulesAreInThePath(t *testing.T) {
	for _, mode := range []experiment.Mode{experiment.Route, experiment.Bridge} {
		for _, firewall := range []string{"nftables", "iptables", "iptables-legacy"} {
			t.Run(fmt.Sprint(mode, "/", firewall), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, native)
				r.build(t, experiment.Device{Mode: mode, Firewall: firewall, Rules: 3, Table: 3}, "")
				for _, n := range []node{r.dut, r.sink} {
					n.sh(t, "for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done")
				}
				for source, passes := range map[string]bool{"240.0.0.5": false, "240.122.18.5": false, "240.122.18.7": true} {
					r.source.sh(t, "ip addr add "+source+"/32 dev src0")
					p := paths[0]
					p.from = netip.MustParseAddr(source).Prev().String() + "/32"
					patience := map[bool]time.Duration{true: 10 * time.Second, false: 60 * time.Millisecond}[passes]
					r.passes(t, false)
					if r.cross(t, p, 9, patience).IsValid() != passes {
						t.Errorf("from %s: passed = %v", source, !passes)
					}
				}
			})
		}
	}
}

func TestUsersRulesLoadBesideTheGenerated(t *testing.T) {
	for firewall, rules := range map[string]string{
		"nftables": "\ufeffflush ruleset\r\ntable inet f {\r\n chain c {\r\n type filter hook forward priority 5;\r\n udp dport 23 drop\r\n }\r\n}",
		"iptables": "*filter\n:FORWARD ACCEPT [0:0]\n-A FORWARD -p udp --dport 23 -j DROP\nCOMMIT\n*raw\n:OUTPUT DROP [0:0]\nCOMMIT",
	} {
		t.Run(firewall, func(t *testing.T) {
			each(t, bothWays, func(t *testing.T, r *rig) {
				restores(t, r, func() {
					r.build(t, experiment.Device{Mode: experiment.Route, Firewall: firewall, Ruleset: "my rules", Rules: 2}, rules)
					r.passes(t, false)
					if r.cross(t, paths[0], 23, 60*time.Millisecond).IsValid() {
						t.Error("the user's rule dropped nothing")
					}
					if got := r.dut.sh(t, "nft list ruleset 2>/dev/null | grep -c 'saddr 240'"); got != "2\n" {
						t.Errorf("generated rules: %q", got)
					}
				})
			})
		})
	}
}

func TestATableThatNoToolCanPutBackIsRefused(t *testing.T) {
	r := newRig(t, plain)
	r.dut.sh(t, `iptables-nft -t mangle -A FORWARD -m recent --name seen --rcheck -j DROP
nft add rule ip mangle FORWARD ct mark set numgen inc mod 2`)
	restores(t, r, func() {
		_, err := r.apply(t, r.setup(t, experiment.Device{Mode: experiment.Route, Ruleset: "mine"}, "flush ruleset"))
		wantError(t, err, fault.Input, "table ip mangle", "no tool here could put it back")
	})
}

func TestEmptyHookOnlyWhenNamed(t *testing.T) {
	for firewall, want := range map[string]bool{"": false, "nftables": true} {
		r := newRig(t, native)
		r.build(t, experiment.Device{Mode: experiment.Route, Firewall: firewall}, "")
		testenv.Tool(t, "nft")
		if got := r.dut.sh(t, "nft list ruleset"); strings.Contains(got, "hook forward") != want {
			t.Errorf("firewall %q loads %q", firewall, got)
		}
	}
}

func wantError(t *testing.T, err error, blame fault.Blame, parts ...string) {
	t.Helper()
	if err == nil || fault.Of(err) != blame {
		t.Fatalf("got %v, want an error blamed on the %s", err, blame)
	}
	for _, part := range append(parts, "host dut: ") {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q lacks %q", err, part)
		}
	}
}

func TestRejectedRuleFile(t *testing.T) {
	each(t, bothWays, func(t *testing.T, r *rig) {
		restores(t, r, func() {
			d := experiment.Device{Mode: experiment.Route, Ruleset: "rules/it's new.nft", Rules: 1}
			_, err := r.apply(t, r.setup(t, d, "flush ruleset\ntable ip t {\n  nonsense here\n}\n"))
			wantError(t, err, fault.Device, "rules/it's new.nft", "it's new.nft:3:", "nonsense here")
		})
	})
}

func TestVLANOrWhyNot(t *testing.T) {
	each(t, bothWays, func(t *testing.T, r *rig) {
		restores(t, r, func() {
			s := r.setup(t, experiment.Device{Mode: experiment.Route}, "")
			s.Out[0].VLAN, s.Out[1].VLAN = 7, 7
			if _, err := r.apply(t, s); err == nil {
				r.dut.sh(t, "ip route get 198.19.16.1 | grep -F out0.7")
			} else if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "8021q") {
				t.Error(err)
			}
		})
	})
}

func TestFastPathForwardsAheadOfTheStack(t *testing.T) {
	testenv.Tool(t, "nft")
	fast := experiment.Device{Mode: experiment.Fast}
	each(t, []string{native, lasting}, func(t *testing.T, r *rig) {
		restores(t, r, func() {
			if notes := r.build(t, fast, ""); len(notes) != 1 || !strings.Contains(notes[0], "at tc") {
				t.Errorf("notes: %q", notes)
			}
			r.dut.sh(t, "nft 'add table inet wall; add chain inet wall c { type filter hook forward priority 0; policy drop; }'")
			r.passes(t, false)
			r.dut.sh(t, "nft delete table inet wall")
		})
	})
	each(t, []string{rootless, plain}, func(t *testing.T, r *rig) {
		if _, err := r.apply(t, r.setup(t, fast, "")); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want a refusal", err)
		}
	})
}

func (r *rig) tune(t *testing.T, tuning experiment.Tuning) ([]string, error) {
	changes, err := device.Tune(device.Linux, []string{"in0"}, tuning)
	check(t, err)
	return Apply(t.Context(), r.dut.Host, changes, nil)
}

func TestTune(t *testing.T) {
	testenv.Tool(t, "ethtool")
	each(t, bothWays, func(t *testing.T, r *rig) {
		restores(t, r, func() {
			notes, err := r.tune(t, experiment.Tuning{
				Sysctl: map[string]string{"net.ipv4.conf.all.rp_filter": "2", "net/ipv4/conf/in0/arp_ignore": "1"},
				NIC: experiment.NIC{Queues: 3, Ring: 512, CPUs: "0", TSO: new(false), GRO: new(true), LRO: new(true),
					Pause: new(false), Moderation: "off"},
			})
			check(t, err)
			got := r.dut.sh(t, `cat /proc/sys/net/ipv4/conf/all/rp_filter /proc/sys/net/ipv4/conf/in0/arp_ignore
ethtool -k in0 | grep -E '^(tcp-seg|generic-rec)'; ls /sys/class/net/in0/queues | grep -c rx`)
			if want := "2\n1\ntcp-segmentation-offload: off\ngeneric-receive-offload: on\n3\n"; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
			pins, err := Apply(t.Context(), r.dut.Host, device.Pins(device.Linux, []string{"in0"}, device.Pinning{Asked: "0"}), nil)
			check(t, err)
			notes = append(notes, pins...)
			skipped := []string{"nic.ring", "nic.lro", "nic.pause", "nic.moderation", "interrupts of in0"}
			if len(notes) != len(skipped) {
				t.Fatalf("notes: %q", notes)
			}
			for _, name := range skipped {
				if !strings.Contains(strings.Join(notes, "\n"), name) {
					t.Errorf("%q doesn't name %s", notes, name)
				}
			}

			sysctl := func(name, value string) error {
				_, err := r.tune(t, experiment.Tuning{Sysctl: map[string]string{name: value}})
				return err
			}
			wantError(t, sysctl("net.ipv4.ip_forwrd", "1"), fault.Input, "net.ipv4.ip_forwrd")
			wantError(t, sysctl("net.ipv4.conf", "1"), fault.Input, "net.ipv4.conf")
			wantError(t, sysctl("net.ipv4.ip_default_ttl", `'$(echo 5)`), fault.Input, "ip_default_ttl", "$(echo 5)")
			wantError(t, sysctl("net.ipv4.ip_default_ttl", "5 6"), fault.Input, "ip_default_ttl")
			_, err = r.tune(t, experiment.Tuning{NIC: experiment.NIC{Queues: 64}})
			wantError(t, err, fault.Input, "nic.queues")
		})
	})
}

func TestTuneFollowsThePortsIntoTheJail(t *testing.T) {
	each(t, []string{native, lasting}, func(t *testing.T, r *rig) {
		r.build(t, experiment.Device{Mode: experiment.Route, Jail: true}, "")
		r.passes(t, false)
		_, err := r.tune(t, experiment.Tuning{Sysctl: map[string]string{"net.ipv4.conf.in0.forwarding": "0"}})
		check(t, err)
		if r.cross(t, paths[0], 9, 60*time.Millisecond).IsValid() || r.count(t)["in0.rx_packets"] < 3 {
			t.Error("the sysctl or the counters missed the jail")
		}
	})
}

func TestThePortWithTheDefaultRouteIsSpared(t *testing.T) {
	r := newRig(t, plain)
	r.dut.sh(t, "ip link set in0 up; ip route add default dev in0")
	for _, d := range []experiment.Device{{Mode: experiment.Bridge}, {Mode: experiment.Route, Jail: true}} {
		_, err := r.apply(t, r.setup(t, d, ""))
		wantError(t, err, fault.Input, "in0 carries a default route")
	}
}

func TestBootSettingsNeverReachTheLocalMachine(t *testing.T) {
	changes := []device.Change{{Kind: device.Command, Name: "edit the boot loader", Script: "exit 1", Lasting: true}}
	if _, err := Apply(t.Context(), startNode(t, "dut", native).Host, changes, nil); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want a refusal", err)
	}
}

// Namespaces of the local lab are set up by netlink, and other hosts by ip.
func TestBothWaysOfSettingUpLeaveTheSameKernel(t *testing.T) {
	const own = "ip link set in0 up; ip addr add 198.18.0.1/24 dev in0; ip route add 198.18.16.0/20 via 198.18.0.9\n"
	for name, d := range map[string]experiment.Device{
		"route":        {Mode: experiment.Route, Routes: 300, Rules: 3, NAT: true},
		"bridge":       {Mode: experiment.Bridge, Rules: 3},
		"bridge-route": {Mode: experiment.BridgeRoute},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var changes []device.Change
			var states [][]string
			for _, way := range bothWays {
				r := newRig(t, way)
				if changes == nil {
					s := r.setup(t, d, "")
					s.MTU = 4000
					var err error
					changes, err = device.Plan(s)
					check(t, err)
				}
				r.dut.sh(t, own)
				_, err := Apply(t.Context(), r.dut.Host, changes, nil)
				check(t, err)
				// Timers run, and the peers' numbers are their namespaces'.
				now := regexp.MustCompile(`_timer +[0-9.]+|@if[0-9]+`).ReplaceAllString(r.dut.sh(t, state), "")
				states = append(states, strings.Split(now, "\n"))
			}
			if diff := cmp.Diff(states[0], states[1]); diff != "" {
				t.Errorf("netlink (-) and ip (+) differ:\n%s", diff)
			}
		})
	}
}
