package connections

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv/desk"
)

func TestTheDevicesOwnTableAgrees(t *testing.T) {
	const flows = 1500
	strict := firewall(`ct state invalid counter drop comment "invalid"`, known, `tcp flags != syn counter drop comment "invalid"`, outward)
	for _, user := range []string{"root", "nobody"} {
		t.Run(user, func(t *testing.T) {
			d := newDesk(t)
			if user == "nobody" { // whose sink lets the testers' own stacks see the frames
				d.AsNobody()
			}
			d.Write("source.nft", strict+nat("postrouting", "masquerade random"))
			d.Write("destination.nft", strict+nat("prerouting", "meta l4proto { tcp, udp } dnat ip to 198.19.0.2:8080\n meta l4proto { tcp, udp } dnat ip6 to [2001:2:0:8000::2]:8080"))
			text := collect + fmt.Sprintf("traffic = { state = 'established', flows = %d }\n", flows)
			text += "dut.sysctl.'net.netfilter.nf_conntrack_tcp_loose' = 0\n"
			var translations []results.Translation
			for i := range 12 {
				ip, protocol, translation := 4+2*(i&1), []string{"udp", "tcp"}[i>>1&1], []results.Translation{"source", "destination", "source"}[i>>2]
				text += fmt.Sprintf("[[case]]\nname = '%d'\ndut.ruleset = '%s.nft'\ntraffic.ip = %d\ntraffic.protocol = '%s'\n", i, translation, ip, protocol)
				if i < 8 {
					text += "traffic.direction = 'both'\n"
				} else {
					text += "traffic.size = 'bdg'\ntraffic.spread = 'random'\n"
				}
				if translation == "destination" {
					text += fmt.Sprintf("traffic.dst = %q\n", map[int]string{4: "198.18.0.1", 6: "2001:2::1"}[ip])
				}
				translations = append(translations, translation)
			}
			s := run(d, text).Completes()
			desk.Balanced(t, s)
			for i, c := range s.Cases {
				table := left(d, i, "table")
				assured, invalid := strings.Count(table, "[ASSURED]"), counted(d, i, "invalid")
				if assured != flows || strings.Count(table, "\n") != flows || invalid != 0 || i&2 != 0 && strings.Count(table, "ESTABLISHED") != flows {
					t.Errorf("case %d: %d assured and %d invalid, in\n%.400s", i, assured, invalid, table)
				}
				if c.Delivery.Translation != translations[i] || c.Delivery.Damaged > 0 || c.Ledger.Dropped["dut"] > 0 || c.Rules.DecidedBy.Text != known || c.Doubts.Has(results.ConnectionsLost) {
					t.Errorf("case %d: %+v, %+v, %+v, %v", i, c.Delivery, c.Ledger, c.Rules.DecidedBy, c.Doubts)
				}
				if back := c.Delivery.Stream("main-back"); i < 8 && (back.Inspected == 0 || len(back.Aspects) != 1) {
					t.Errorf("case %d: the replies arrive as %+v", i, back)
				}
			}
		})
	}
}

func TestAcceptingKnownConnectionsFirstShowsOnlyWithThem(t *testing.T) {
	d := newDesk(t)
	filler := strings.Repeat("ip saddr 203.0.113.1 counter drop\n", 200)
	d.Write("first.nft", firewall(known, filler, outward))
	d.Write("last.nft", firewall(filler, known, outward))
	const cases = "dut.ruleset = ['last.nft', 'first.nft']\ntraffic.protocol = 'tcp'\n"
	c := run(d, cases+"measure.margin = '90%'", "--rounds=3").Completes().Cases[1]
	if !desk.Doubted(c, "never-established", "first.nft:4") || c.Versus.Verdict == summary.Same {
		t.Errorf("%+v, %v", c.Versus, c.Doubts)
	}
	desk.Insist(t, func() []*summary.Case {
		return run(d, cases+"traffic.state = 'established'", "--rounds=3").Completes().Cases[1:]
	}, func(c *summary.Case) string {
		return desk.Unless(*c.Versus.Percent > 80 && !c.Doubts.Has(results.NeverEstablished), "%s", c.Versus.Size())
	})
}

func TestEveryNewFrameOpensAConnection(t *testing.T) {
	d := newDesk(t)
	// NAT's chains see only the first packet of a connection.
	d.Write("r.nft", firewall(`ct state established counter accept comment "known"`, `counter accept comment "other"`)+nat("postrouting", `counter masquerade comment "first"`))
	const experiment = collect + `dut.ruleset = "r.nft"
traffic = { state = "new", protocol = "tcp" }
[[case]]
name = "usual"
[[case]]
name = "paced, with few at once"
traffic = { flows = 700, rate = "30kpps", ip = 6, protocol = "udp" }
[[case]]
name = "few tuples"
traffic = { src = "198.18.0.9", src_port = "1-3000", dst_port = 80 }
[[case]]
name = "beside established ones"
traffic.streams.old = { state = "established", flows = 300, weight = 3 }`
	var s *summary.Summary
	desk.Insist(t, func() []*summary.Case {
		s = run(d, experiment, "--duration=200ms").Completes()
		desk.BalancedExactly(t, s)
		return s.Cases
	}, func(c *summary.Case) string {
		i := slices.Index(s.Cases, c)
		first, other, entries := counted(d, i, "first"), counted(d, i, "other"), strings.Count(left(d, i, "table"), "\n")
		// A frame that is held up until its table has been emptied leaves an entry, which few tuples soon meet again.
		// The established stream's handshake may send a SYN again too.
		allowed := map[int]int{2: other / 1000, 3: 1000}[i]
		again, behind := other-first, i == 1 && c.Doubts.Has(results.GeneratorLimited) && !c.Doubts.Has(results.BusyCPU)
		return desk.Unless(again >= 0 && again <= allowed && first >= 3000 && entries <= 20_300 && !behind,
			"%d of %d frames opened a connection; %d entries", first, other, entries)
	})
	mixed := s.Cases[3]
	if ratio := mixed.Streams[1].Rate / mixed.Streams[0].Rate; ratio < 2.7 || ratio > 3.3 || counted(d, 3, "known") < int(mixed.Streams[1].Ledger.Received) || mixed.Doubts.Has(results.ConnectionsLost) {
		t.Errorf("%+v, %v", mixed.Streams, mixed.Doubts)
	}
}

func TestConnectionsOutlastAPauseOrAreDoubted(t *testing.T) {
	d := newDesk(t)
	d.Write("r.nft", firewall(known, `iifname "in0" counter accept comment "new"`))
	const brief = "dut.ruleset = 'r.nft'\ndut.sysctl.net.netfilter = { nf_conntrack_udp_timeout = 1, nf_conntrack_udp_timeout_stream = 1 }\n"
	// The first case waits for the second's warm-up.
	s := run(d, collect+brief+"traffic = { state = 'established', flows = 100 }\nmeasure.warmup = '1200ms'\nvars.twice = [1, 2]").Completes()
	for i, c := range s.Cases {
		if opened := counted(d, i, "new"); opened > 400 || c.Doubts.Has(results.ConnectionsLost) {
			t.Errorf("%s: %d frames were new; %v", c.Name, opened, c.Doubts)
		}
	}
	c := run(d, brief+"traffic = { state = 'established', flows = 3000, rate = '1kpps' }", "--duration=1500ms").Completes().Cases[0]
	if !c.Doubts.Has(results.ConnectionsLost) {
		t.Errorf("flows that expire between their frames have the doubts %v", c.Doubts)
	}
}

func TestConnectionsThatCannotBeSayWhy(t *testing.T) {
	for _, c := range []struct {
		rules, keys string
		status      int
		words       []string
	}{
		{firewall(known, outward) + nat("postrouting", "meta l4proto udp masquerade to :5000-5099"), "traffic.dst_port = 53\ntraffic.flows = 500",
			1, []string{"x.toml:4: traffic.flows", "only 100 of the 500", "NAT has no more ports", "use fewer flows"}},
		{firewall("ct state invalid drop", outward), "", 1, []string{"no answer came back", "came in by out0", "policy of the chain forward at r.nft:3", "ct state established accept"}},
		{firewall(known, "ip saddr 198.18.0.128/26 accept"), "", 1, []string{"of the 2,000 flows", "A rule that blocks"}},
		{firewall(known, outward), "traffic.flows = 9_000_000", 2, []string{"x.toml:3: traffic.flows", "this whole machine", "guest"}},
	} {
		d := newDesk(t)
		d.Write("r.nft", c.rules)
		run(d, "dut.ruleset = 'r.nft'\ntraffic.state = 'established'\n"+c.keys).Exits(c.status, c.words...)
	}
}
