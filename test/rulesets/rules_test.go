package rulesets

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

// forward returns a file whose rules start on line 4.
func forward(rules string, chains ...string) string {
	return "table inet f {\n chain c {\n  type filter hook forward priority 0; policy accept;\n" + rules + "\n }\n" + strings.Join(chains, "\n") + "\n}\n"
}

const forwards = `table inet n {
 chain pre {
  type nat hook prerouting priority dstnat
  ip daddr 203.0.113.9 udp dport 53 dnat ip to 192.168.0.77
  ip daddr 203.0.113.1 tcp dport 443 dnat ip to 10.9.9.9:8443
  ip6 daddr 2001:db8::1 udp dport 53 dnat ip6 to fd00::77
  udp dport 54 redirect
  udp dport 55 dnat ip to 203.0.113.50
 }
 chain post {
  type nat hook postrouting priority srcnat
  ip saddr 192.0.2.1 masquerade
 }
}`

// gateway is the keys of a case on such a router.
const gateway = `dut.ruleset = "forwards.nft"
dut.in_address = "203.0.113.1/24, 203.0.113.9/32, 2001:db8::1/64"
dut.out_address = "192.168.0.1/24, fd00::1/64"
`

func named(name, keys string) string { return fmt.Sprintf("[[case]]\nname = %q\n%s\n", name, keys) }

func TestDeliveryShowsWhatTheDeviceDid(t *testing.T) {
	d, experiment := newDesk(t), ""
	d.Write("forwards.nft", forwards)
	cases := []struct {
		keys        string
		translation results.Translation
		hops        int
	}{
		{gateway + `traffic = { dst = "203.0.113.9", dst_port = 53 }`, "destination", 1},
		{gateway + `traffic = { dst = "203.0.113.1", dst_port = 443, protocol = "tcp" }`, "destination", 1},
		{gateway + `traffic = { dst = "2001:db8::1", dst_port = 53 }`, "destination", 1},
		{gateway + `traffic = { src = "192.0.2.1", dst = "203.0.113.9", dst_port = 53 }`, "both", 1},
		// Both prefixes hold an address of the device's.
		{gateway + `traffic = { src = "203.0.113.0/24", dst = "192.168.0.0/24", dst_port = 9 }`, "none", 1},
		{`dut = { in = "out0", out = "in0", in_address = "fd00:1::1", nat = true }`, "source", 1},
		{"traffic.dst = '192.0.2.7'\nsteps.dut.startup = 'ip route add default via 198.19.0.2'", "none", 1},
		{`dut = { mode = "bridge", in = "fifteen.letters" }`, "none", 0},
	}
	for i, c := range cases {
		experiment += named(fmt.Sprint(i), c.keys)
	}
	s := run(d, experiment).Completes()
	desk.BalancedExactly(t, s)
	for i, c := range s.Cases {
		if got := c.Delivery; got.Translation != cases[i].translation || got.Hops != cases[i].hops || got.Damaged > 0 || c.Ledger.Dropped["dut"] != 0 {
			t.Errorf("%s\ngives %+v, and drops %v", cases[i].keys, c.Delivery, c.Ledger.Dropped)
		}
	}
}

func TestRulesCountsWhatAProbeMeets(t *testing.T) {
	d, experiment := newDesk(t), ""
	d.Write("etc/nftables/more.nft", "chain more {\r\n iif eth7 drop\r\n udp dport != $PORT accept\r\n}")
	cases := map[string]struct {
		text, keys              string
		loaded, evaluated, line int
		file                    string
	}{
		// 2 rules of c, 2 of a, 2 more of c, 2 of b, 2 of a, and then the policy.
		"jumps": {text: forward("tcp dport 1 drop\njump a\ncounter\ngoto b\ndrop",
			"chain a { tcp dport 2 drop; return; drop; }", "chain b { tcp dport 3 drop; jump a; }"), loaded: 10, evaluated: 10, line: 3},
		"insert":  {text: forward("drop") + "insert rule inet f c tcp dport 1 drop\ninsert rule inet f c accept\n", loaded: 3, evaluated: 1, line: 9},
		"flush":   {text: forward("drop") + "flush ruleset\n" + forward("accept"), loaded: 1, evaluated: 1, line: 12},
		"include": {text: "define PORT = 23\n" + forward("jump more", `include "/etc/nftables/*.nft"`), loaded: 3, evaluated: 3, line: 3, file: "etc/nftables/more.nft", keys: "dut.out = 'eth7'"},
		"some":    {text: forward("ip saddr 198.18.0.129-198.18.0.133 drop\naccept"), loaded: 2, evaluated: 2, line: 5},
		"netdev":  {text: "table netdev n {\n chain i {\n type filter hook ingress devices = { in0, eth7 } priority 0\n counter\n }\n}\n" + forward("accept"), loaded: 2, evaluated: 2, line: 10},
		"iptables": {text: "# saved\r\n*filter\r\n:FORWARD DROP [9:9]\r\n[1:2] -A FORWARD -s 192.0.2.1,192.0.2.2 -j DROP\r\n" +
			"-A FORWARD -p udp -m comment --comment \"<b>-i x</b>\" -j ACCEPT\r\n-I FORWARD -p tcp -j DROP\r\nCOMMIT\r\n",
			keys: "dut.rules = 5", loaded: 4, evaluated: 4, line: 5},
	}
	for name, c := range cases {
		d.Write(name, c.text)
		experiment += named(name, fmt.Sprintf("dut.ruleset = %q\n%s", name, c.keys))
	}
	for _, c := range run(d, experiment).Completes().Cases {
		want, got := cases[c.Name], c.Rules
		if want.file == "" {
			want.file = c.Name
		}
		if got == nil || got.DecidedBy == nil || got.Loaded != want.loaded || got.Evaluated != want.evaluated ||
			got.DecidedBy.Line != want.line || got.DecidedBy.File != want.file || desk.Doubted(c, "rules-not-reached") {
			t.Errorf("%s: %s, %v", c.Name, cmp.Diff(&results.Rules{}, got), c.Doubts)
		}
	}

	// An include is stored with the results, and a run can't go on once it has changed.
	desk.Contains(t, d.Read("out/inputs/etc/nftables/more.nft"), "iif eth7")
	d.Write("etc/nftables/more.nft", "chain more {\n}")
	d.Start("run", "--resume", "out").Exits(2, "has changed since it started (etc/nftables/more.nft)")
}

func TestAProbeThatDoesNotCrossSaysWhatBecameOfIt(t *testing.T) {
	d, experiment := newDesk(t), ""
	d.Write("forwards.nft", forwards)
	d.Write("inline.nft", forward("meta l4proto udp jump {\n tcp dport 1 accept\n drop\n}"))
	d.Write("egress.nft", "table netdev n {\n chain e {\n type filter hook egress device wan priority 0\n policy drop\n }\n}")
	d.Write("rules.v4", "*filter\n-A FORWARD -p udp -j DROP\nCOMMIT\n")
	cases := map[string][]string{
		gateway + `traffic = { dst = "203.0.113.9", dst_port = 99 }`:                                         {"took it for itself: 203.0.113.9 is its own address", "traffic.dst_port"},
		gateway + `traffic = { dst = "192.0.2.7", dst_port = 54 }`:                                           {"took it for itself, by the rule at forwards.nft:7", "udp dport 54 redirect"},
		gateway + `traffic = { dst = "192.0.2.7", dst_port = 55 }`:                                           {"routed back to in0", "dut.out_address"},
		`dut.ruleset = "inline.nft"`:                                                                         {"the rule at inline.nft:4 dropped it on its way to out0"},
		`dut = { ruleset = "egress.nft", out = "wan" }`:                                                      {"the policy of the chain e at egress.nft:4", "dut.in and dut.out: the rules name wan"},
		`dut = { ruleset = "rules.v4", firewall = "iptables-legacy" }`:                                       {"could not be traced", `"iptables"`},
		`steps.dut.startup = "nft 'table ip x { chain c { type filter hook forward priority 0; drop; }; }'"`: {"of the chain c in the table ip x dropped it"},
		"traffic.dst = '192.0.2.7'\nsteps.dut.startup = 'ip route add blackhole 192.0.2.0/24'":               {"did not route it", "traffic.dst"},
		// The user's route is shorter than the traffic's prefix, and still wins.
		`traffic.dst = "198.19.1.2"
steps.sink.startup = "ip link add t0 up address 02:00:00:00:01:77 type vxlan id 42 remote 198.19.0.1 dstport 4789"
steps.dut.startup = """ip link add t0 up type vxlan id 42 remote 198.19.0.2 dstport 4789
ip neigh add 198.19.1.1 lladdr 02:00:00:00:01:77 dev t0; ip route add 198.19.1.0/24 dev t0 via 198.19.1.1 onlink"""`: {"left the device by t0, not by out0", "steps.peer.startup"},
	}
	var keys []string
	for text := range cases {
		experiment, keys = experiment+named(fmt.Sprint(len(keys)), text), append(keys, text)
	}
	errs := failures(d, experiment)
	for i, text := range keys {
		desk.Contains(t, errs[fmt.Sprint(i)], cases[text]...)
	}
}

func TestRulesThatTheTrafficPassesByVoidTheVerdict(t *testing.T) {
	d := newDesk(t)
	d.Write("lan.nft", forward(`iifname "lan" jump many`, "chain many {\n"+strings.Repeat("ip saddr 203.0.113.1 counter drop\n", 400)+"}"))
	d.Write("any.v4", "*filter\n-A FORWARD -i la+ -s 203.0.113.1 -j DROP\nCOMMIT\n")
	s := run(d, named("none", "")+
		named("missed", "dut.ruleset = 'lan.nft'")+
		named("named", "dut = { ruleset = 'lan.nft', in = 'lan' }")+
		named("wildcard", "dut = { ruleset = 'any.v4', in = 'lan' }")+
		named("other family", "dut = { ruleset = 'any.v4', in = 'lan' }\ntraffic.ip = 6")+
		named("bridged", "dut = { ruleset = 'lan.nft', in = 'lan', mode = 'bridge' }"),
		"--rounds=3", "--fail-if-slower=100%").Exits(3, `"missed" never reached its rules (rules-not-reached)`).Summary()
	for name, words := range map[string]string{"missed": "lan.nft names lan", "other family": "only for the family ip,", "bridged": "family inet"} {
		if c := s.Case(name); !desk.Doubted(c, "rules-not-reached", words) || c.Versus.Verdict != summary.Unclear {
			t.Errorf("%s: %v, %+v", name, c.Doubts, c.Versus)
		}
	}
	if c := s.Case("named"); desk.Doubted(c, "rules-not-reached") || c.Rules.Evaluated != 401 || desk.Doubted(s.Case("wildcard"), "rules-not-reached") {
		t.Errorf("%+v, %v, %v", c.Rules, c.Doubts, s.Case("wildcard").Doubts)
	}
	d.Start("report", "out", "--fail-if-slower=100%", "--allow=firewall-leak").Exits(3)
	d.Start("report", "out", "--fail-if-slower=100%", "--allow=firewall-leak", "--allow=rules-not-reached").Exits(0, "is unclear")
	d.Start("report", "out", "--allow=rules-not-read").Exits(2, "rules-not-reached")
}

func TestAFileThatDoesNotLoadNamesItsLineAndCause(t *testing.T) {
	d := newDesk(t)
	d.Write("d/a.nft", "\n\ntable ip x {\n nonsense here\n}")
	for text, words := range map[string][]string{
		"# mine\ninclude \"d/*.nft\"\n":                                  {"d/a.nft:4:", "nonsense here"},
		"include \"d/none*\"\n\ninclude \"gone.nft\"\n" + forward(""):    {"rules:3:", `the include "gone.nft" was not found`},
		"*filter\n\n-A FORWARD --nonsense\nCOMMIT\n":                     {"rules:3", "--nonsense"},
		"*filter\n-A FORWARD -m set --match-set x src -j DROP\nCOMMIT\n": {"rules:2", "steps.dut.prepare"},
	} {
		d.Write("rules", text)
		run(d, "dut.ruleset = 'rules'").Exits(2, words...)
	}
	d.Write("rules", "*filter\nCOMMIT\n")
	run(d, "\ndut = { ruleset = 'rules', firewall = 'nftables' }").Exits(2, "x.toml:2", "written for iptables")
	d.Eventually("the runs' processes end", func() bool { return len(d.Running()) == 0 })
}

func TestThousandsOfIptablesRulesLoadWithoutRoot(t *testing.T) {
	d := newDesk(t).AsNobody()
	rule := "-A FORWARD -p udp -m multiport --dports 1,2 -m comment --comment no -j DROP\n"
	d.Write("rules", "*nat\n-A POSTROUTING -j MASQUERADE\nCOMMIT\n*filter\n:FORWARD DROP [0:0]\n"+strings.Repeat(rule, 2000)+"-A FORWARD -j ACCEPT\nCOMMIT\n")
	c := run(d, "dut.ruleset = 'rules'\ntraffic.flows = 10").Completes().Cases[0]
	if r := c.Rules; r.Loaded != 2002 || r.Evaluated != 2001 || r.DecidedBy.Line != 2006 || c.Delivery.Translation != results.SourceTranslated {
		t.Errorf("%+v by %+v, %+v", r, r.DecidedBy, c.Delivery)
	}
}

func TestTheTunnelExampleNeedsNoLabFile(t *testing.T) {
	for _, user := range []string{"root", "nobody"} {
		d := newDesk(t)
		if user == "nobody" {
			d.AsNobody()
		}
		s := run(d, d.Read(filepath.Join(testenv.Module(), "examples", "labs", "tunnel-cost.toml"))).Completes()
		desk.Balanced(t, s)
		for name, links := range map[string]string{"routed": "in0, out0", "vxlan": "in0, tunnel0"} {
			if c := s.Case(name); c.Facts["links"] != links || c.Delivery.Hops != 2 {
				t.Errorf("%s as %s: %v, %+v", name, user, c.Facts, c.Delivery)
			}
		}
	}
}

func TestAPeerCarriesRepliesAndConnections(t *testing.T) {
	testenv.Tool(t, "iperf3")
	d := newDesk(t)
	const peer = "host.peer.sysctl.'net.ipv4.ip_forward' = 1\n"
	desk.Balanced(t, run(d, peer+"traffic = { direction = 'both', ip = [4, 6] }").Completes())
	d.Write("snat.nft", "table ip n { chain q { type nat hook postrouting priority srcnat; snat to 198.18.200.1; }; }")
	if c := run(d, peer+"measure.kind = 'iperf3'\ndut.ruleset = 'snat.nft'").Completes().Cases[0]; *c.Median <= 0 {
		t.Errorf("%v, %v", *c.Median, c.Doubts)
	}
}

func TestBlanksThatNobodySeesChangeNothing(t *testing.T) {
	d := newDesk(t)
	d.Write("blanks.rules", "*filter \n:FORWARD DROP [0:0]\t\n-A FORWARD -p udp -j ACCEPT \nCOMMIT \n  \n")
	d.Write("empty.nft", " \n")
	d.Write("x.toml", named("blanks", "dut.ruleset = 'blanks.rules'")+named("empty", "dut.ruleset = 'empty.nft'"))
	s := d.Start("run", "x.toml", "--rounds", "1", "--duration", "10ms", "--json").Completes()
	if by := s.Cases[0].Rules.DecidedBy; by == nil || by.Line != 3 {
		t.Errorf("decided by %+v, want line 3", by)
	}
	desk.Contains(t, strings.Join(s.Notes, "\n"), "empty.nft is empty")
}

func TestARuleThatActsOutsideTheLabIsNamedBeforeTheRun(t *testing.T) {
	d := newDesk(t)
	d.Write("rules", forward("accept\nip saddr 192.0.2.77 log level audit"))
	run(d, "dut.ruleset = 'rules'").Exits(0, "rules:5 writes to the machine's audit log, outside the lab")
}
