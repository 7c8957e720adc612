package firewall

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func TestPathsNameTheirLines(t *testing.T) {
	t.Parallel()
	for _, d := range []*desk.Desk{newDesk(t), newDesk(t).AsNobody()} {
		s := probed(d, office(t))
		var paths []string
		for _, p := range s.Paths {
			paths = append(paths, fmt.Sprintf("%s>%s %s: %s", p.In, p.Out, p.Service(), told(p.Outcome)))
		}
		for _, want := range []string{
			"lan>wan tcp 443: accept 15 masqueraded", "guest>wan tcp 443: accept 16 masqueraded", "wan>lan tcp 8443: accept 18 192.168.1.5:443",
			"wan>lan tcp 443: drop 6", "guest>lan tcp 443: drop 6", "lan>wan tcp 25: drop 14", "wan>lan icmpv6 128/0: accept 17",
		} {
			if !slices.Contains(paths, want) {
				t.Errorf("no %q in\n%s", want, strings.Join(paths, "\n"))
			}
		}
		main := s.MainPath
		if main.Out != "wan" || main.Translation != "source" || len(s.Guessed) != 6 || len(s.Cases) > 0 || !s.Complete {
			t.Errorf("the main path is %+v, of which %v is guessed", main, s.Guessed)
		}
		if c := s.Coverage; c.Rules != 14 || c.Matched != 14 || len(s.Unsteady) != 1 || s.Unsteady[0].Line != 17 {
			t.Errorf("%+v, %+v", c, s.Unsteady)
		}
		if !strings.HasSuffix(s.Title, " pass?") {
			t.Errorf("nothing was measured, but the title is %q", s.Title)
		}
	}
}

func TestFlagsChooseThePath(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	experiment := start(d, []string{office(t)}, "--print-experiment", "--in=wan", "--port=8443").Exits(0).Stdout()
	desk.Contains(t, experiment, `in = "wan"`, "dst_port = 8443", "dut.in_address")
	d.Write("x.toml", experiment)
	for _, c := range d.Start("run", "x.toml", "--rounds=1", "--duration=20ms", "--json").Completes().Cases[2:] {
		if c.Delivery.Translation != "destination" {
			t.Errorf("%s: %+v", c.Name, c.Delivery)
		}
	}
	experiment = start(d, []string{office(t)}, "--print-experiment", "--src=2001:db8:5::/64", "--protocol=UDP").Exits(0).Stdout()
	desk.Contains(t, experiment, `in = "lan"`, `src = "2001:db8:5::/64"`, `protocol = "udp"`)
}

func TestEachSlipIsOnePacketWithBothLines(t *testing.T) {
	t.Parallel()
	d, before := newDesk(t), office(t)
	for _, c := range []struct{ old, new, want string }{
		{"dport 25 ", "dport 26 ", "new tcp 25: drop 14 > accept 15 masqueraded"},
		{"192.168.1.0/24", "192.168.1.0/25", "new tcp 443: accept 15 masqueraded > drop 13"},
		{"saddr != ", "saddr ", "new tcp 443: drop 13 > accept 15 masqueraded"},
		{`oifname "wan" masquerade`, "", "new tcp 443: accept 15 masqueraded > accept 15"},
		{"1.5:443", "1.5:444", "new tcp 8443: accept 18 192.168.1.5:443 > accept 18 192.168.1.5:444"},
		{"established,related", "established", "related tcp 443: accept 12 masqueraded > drop 6"},
		{"established,related", "related", "reply tcp 443: accept 12 masqueraded > drop 6"},
		{"ct state invalid drop", "", "invalid tcp 443 flags FIN,SYN: drop 7 > accept 15"},
		{"echo-request limit", "echo-reply limit", "new icmpv6 128/0: accept 17 > drop 6"},
	} {
		var found []string
		for _, x := range probed(d, before, changed(t, before, c.old, c.new)).Differences {
			if x.State == "invalid" {
				x.TCPFlags = "FIN,SYN" // or any other
			}
			found = append(found, fmt.Sprintf("%s %s: %s > %s", x.State, x.Service(), told(x.Before), told(x.After)))
		}
		if !slices.Contains(found, c.want) {
			t.Errorf("%q for %q: no %q in\n%s", c.new, c.old, c.want, strings.Join(found, "\n"))
		}
	}
	start(d, []string{before, changed(t, before, "25", "26")}, "--probe-only", "--fail-if-different").Exits(3, "2 differences")
	desk.Contains(t, d.Start("report", "out", "--format=junit").Exits(0).Stdout(), `failures="1"`)
}

func TestFaithfulRewritesAndMoodyRulesMakeNoDifference(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	const hashed = "jhash ip saddr mod 3 map { 0 : 10.0.0.1, 1 : 10.0.0.2, 2 : 10.0.0.3 }"
	balanced := func(to string) string {
		return "table ip n {\n chain p { type nat hook prerouting priority -100;\n tcp dport 80 dnat to " + to + "\n }\n}\n"
	}
	for name, pair := range map[string][]string{
		"itself":              {office(t), office(t)},
		"as Windows saves it": {office(t), "\ufeff" + strings.ReplaceAll(office(t), "\n", "\r\n")},
		"a map": {
			forward("tcp dport 1 accept", "tcp dport 2 drop", "tcp dport 3-9 accept", "meta l4proto udp accept"),
			forward("meta l4proto udp accept", "tcp dport vmap { 1 : accept, 2 : drop, 3-9 : accept }"),
		},
		"a limit turned round": {
			forward(numbered(30, "tcp dport %d limit rate 1/hour burst 2 packets accept")),
			forward("tcp dport 1-30 limit rate over 1/hour burst 5 packets drop", "tcp dport 1-30 accept"),
		},
		"odds turned round": {forward("numgen random mod 10 < 5 drop", "accept"), forward("numgen random mod 10 < 5 accept")},
		"a list of callers": {
			forward("tcp dport 1-9 meter m { ip saddr limit rate over 1/hour burst 1 packets } drop", "accept"),
			forward("tcp dport 1-9 meter m { ip saddr limit rate over 1/hour burst 3 packets } drop", "tcp dport 5 accept", "accept"),
		},
		"servers by hash":   {balanced(hashed), balanced(hashed)},
		"one in a thousand": {forward("numgen inc mod 1000 0 drop", "accept"), forward("numgen inc mod 1000 999 drop", "accept")},
		"servers in turn":   {balanced("numgen inc mod 2 map { 0 : 10.0.0.1, 1 : 10.0.0.2 }"), balanced("numgen random mod 2 map { 0 : 10.0.0.2, 1 : 10.0.0.1 }")},
	} {
		if s := probed(d, pair...); len(s.Differences) > 0 || s.Coverage.Matched == 0 || strings.HasSuffix(name, "round") && len(s.Unsteady) == 0 {
			t.Errorf("%s: %+v, %+v, %+v", name, s.Differences, s.Coverage, s.Unsteady)
		}
	}
	// They hide no real one, either.
	for _, pair := range [][2]string{
		{"numgen inc mod 2 map { 0 : 10.0.0.1, 1 : 10.0.0.2 }", "numgen inc mod 2 map { 0 : 10.0.0.1, 1 : 10.0.0.22 }"},
		{"10.0.0.1-10.0.0.9", "10.0.1.1-10.0.1.9"},
	} {
		if s := probed(d, balanced(pair[0]), balanced(pair[1])); len(s.Differences) == 0 {
			t.Errorf("%v are alike", pair)
		}
	}
	for _, moody := range []string{"numgen random mod 100 < 1 drop", "limit rate over 1/hour burst 20 packets drop"} {
		s := probed(d, forward(moody, "tcp dport 1-99 accept"), forward(moody, "tcp dport 1-98 accept"))
		// The reply to a packet from port 99 differs too, and chance decides whether it is listed.
		unreal := func(d results.Difference) bool { return d.Port != 99 && (d.SrcPort != 99 || d.State != "reply") }
		if len(s.Differences) < 2 || s.Differences[0].Port != 99 || slices.ContainsFunc(s.Differences, unreal) {
			t.Errorf("after %s: %+v", moody, s.Differences)
		}
	}
}

func TestIPTablesAgainstItsTranslation(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	for program, network := range map[string]string{"iptables": "10.1.0.0/16", "ip6tables": "2001:db8:7::/48"} {
		saved := strings.ReplaceAll(`*mangle
:PREROUTING ACCEPT [0:0]
-A PREROUTING -i vpn+ -j MARK --set-xmark 0x10/0xf0
COMMIT
*filter
:FORWARD DROP [0:0]
:inside - [0:0]
-A FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A FORWARD -p tcp -m tcp ! --tcp-flags FIN,SYN,RST,ACK SYN -j DROP
-A FORWARD -s NET -m comment --comment "-j DROP" -g inside
-A FORWARD -m mark --mark 0x10/0xf0 -p udp -m udp --dport 53 -j ACCEPT
-A inside -m mac --mac-source 02:11:22:33:44:55 -j RETURN
-A inside ! -o eth0 -p tcp -m multiport --dports 22,8000:8010 -j ACCEPT
COMMIT
`, "NET", network)
		translated, err := exec.Command(testenv.Tool(t, program+"-restore-translate"), "-f", d.Write("saved", saved)).Output()
		d.Check(err)
		if s := probed(d, saved, string(translated)); len(s.Differences) > 0 || s.Coverage.Matched != 14 {
			t.Errorf("%s: %+v, %+v", program, s.Differences, s.Coverage)
		}
		s := probed(d, saved, changed(t, string(translated), "02:11:22:33:44:55", "02:11:22:33:44:56"))
		if len(s.Differences) != 2 || !strings.HasPrefix(s.Differences[0].SrcMAC, "02:11:22:33:44:5") {
			t.Errorf("%s: %+v", program, s.Differences)
		}
	}
}

func TestPublicRuleSetsGetAnAnswerWithoutFlags(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	files := corpus(d)
	d.AsNobody()
	for name, file := range files {
		s := desk.Output[*summary.Summary](d.Start("firewall", file, "--probe-only", "--json").Exits(0))
		if c := s.Coverage; s.MainPath == nil || s.MainPath.DecidedBy == nil || 3*c.Matched < 2*c.Rules {
			t.Errorf("%s: %+v, with %d of %d rules", name, s.MainPath, c.Matched, c.Rules)
		}
	}
}

func TestBadInputSaysWhereAndWhy(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	rules := func() string { return string(must(exec.Command("nft", "list", "ruleset").Output())) }
	before := rules()
	for _, c := range []struct {
		files, flags, words []string
	}{
		{[]string{forward("tcp dprot 1 accept")}, nil, []string{"a:3:", "syntax error"}},
		{[]string{office(t), "*filter\n-A FORWARD --dprot 1\nCOMMIT\n"}, nil, []string{"b:2"}},
		{[]string{forward("ct state established accept")}, nil, []string{"forward nothing", "a:2 (policy drop)"}},
		{[]string{"set skip on lo0\nblock drop all\n"}, nil, []string{"a is written for pf", "'twice run' with a BSD"}},
		{[]string{forward("log level audit", "accept")}, nil, []string{"a:3 writes to the machine's audit log"}},
		{[]string{"*filter\n-A FORWARD --modprobe=/bin/true -j ACCEPT\nCOMMIT\n"}, nil, []string{"a:2 names a program"}},
		{[]string{"*filter\n-A FORWARD -s 10.0.0.1\nCOMMIT\n", "*filter\n-A FORWARD -s ::2\nCOMMIT\n"}, nil, []string{"a is for IPv4 and b for IPv6"}},
		{[]string{office(t)}, []string{"--in=lan", "--port=25", "--protocol=tcp"}, []string{"nothing passes on that path", "a:14"}},
		{[]string{office(t)}, []string{"--src=lan"}, []string{"--src lan: give an address"}},
		{[]string{office(t)}, []string{"--dst=224.0.0.1"}, []string{"unicast"}},
		{[]string{office(t)}, []string{"--out=results/x"}, []string{"--results"}},
		{[]string{office(t)}, []string{"--fail-if-different"}, []string{"name the second"}},
	} {
		start(d, c.files, c.flags...).Exits(2, c.words...)
		if d.Read("a") != c.files[0] || len(d.Glob("out")) > 0 {
			t.Errorf("%v left something behind", c.words)
		}
	}
	if diff := cmp.Diff(before, rules()); diff != "" || len(d.Running()) > 0 {
		t.Errorf("%v still run, and the machine's rules changed so: %s", d.Running(), diff)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// No usual packet matches any of these, so each needs a probe that was made for it.
func TestEveryKindOfMatchGetsItsProbe(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	nft := forward(
		"tcp flags & (fin|ack) == fin|ack counter", "tcp flags syn / syn,ack tcp dport > 60000 counter", "udp sport <= 3 counter",
		"ip saddr & 255.0.0.255 == 9.0.0.9 counter", "ip6 daddr 2001:db8:9::1-2001:db8:9::5 counter", "ip dscp ef ip ttl 7 counter",
		"meta length 900 counter", "ip6 hoplimit 200 ip6 nexthdr gre counter", "icmp type 11 icmp code 1 counter", "sctp dport 7 counter",
		"ether saddr 02:00:00:00:07:07 counter", "meta protocol ip6 udp dport 8 counter", "meta nfproto ipv4 meta l4proto esp counter",
		`iifname "v*" oifgroup 3 counter`, `iifname . th dport { "a" . 9, "b" . 10-12 } counter`, "ct direction reply tcp sport 13 counter",
		"ct original ip daddr 9.9.9.9 ct state related counter", "tcp dport 14 ct mark set 5", "ct mark 5 ct direction reply meta mark set ct mark | 8",
		"meta mark 13 counter", "udp dport vmap { 15 : accept, 16 : drop }", "accept")
	saved := "*filter\n:FORWARD ACCEPT [0:0]\n-A FORWARD " + strings.Join([]string{
		"-m iprange --src-range 9.0.0.3-9.0.0.4", "-p udp -m multiport --ports 7,9:11", "-m ttl --ttl-lt 5", "-m length --length 700:800",
		"-m dscp --dscp 10", "-p icmp --icmp-type 3/4", "-p 99", "-s 9.0.0.9/255.0.0.255", "-m devgroup --src-group 4",
		"-m conntrack --ctorigdstport 77 --ctdir REPLY", "-p tcp --dport 14 -j CONNMARK --set-mark 5",
		"-m conntrack --ctdir REPLY -j CONNMARK --restore-mark", "-m mark --mark 5",
	}, "\n-A FORWARD ") + "\nCOMMIT\n"
	for _, rules := range []string{nft, saved} {
		if c := probed(d, rules).Coverage; len(c.Unmatched) > 0 || c.Rules < 13 {
			t.Errorf("%+v", c)
		}
	}
}

func TestChainsWithoutNamesAreProbedToo(t *testing.T) {
	t.Parallel()
	d, rules := newDesk(t), forward("iifname wan jump {\n tcp dport 22 accept\n }", "ip daddr 10.0.0.6 goto {\n udp dport 53 accept\n }", "ct state established accept")
	s := probed(d, rules, changed(t, rules, "53", "54"))
	if c := s.Coverage; len(s.Differences) != 2 || s.Differences[0].Protocol != "udp" || c.Rules != 10 || c.Matched != 10 {
		t.Errorf("%+v, %+v", s.Differences, c)
	}
}

func TestAPathWithALimitIsNamedInPlaceOfANumber(t *testing.T) {
	t.Parallel()
	s := start(newDesk(t), []string{forward("ct state established accept", "limit rate 10/second accept")}, "--json").Exits(0).Summary()
	if desk.Contains(t, fmt.Sprint(s.Notes), "a:4 (limit rate 10/second accept) limits the rate"); len(s.Cases) > 0 || len(s.Paths) == 0 {
		t.Errorf("%d cases, and %d paths", len(s.Cases), len(s.Paths))
	}
}

func TestAPortIsNoFolder(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.Write("wan/notes", "a folder that has a port's name")
	start(d, []string{office(t)}, "--print-experiment", "--out=wan").Exits(0)
	start(d, []string{office(t)}, "--print-experiment", "--results=wan").Exits(2, "wan: not empty")
}
