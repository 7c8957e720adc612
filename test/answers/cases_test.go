package answers

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

// rule returns a case whose device has one chain.
func rule(name, family, hook, rules string) string {
	step := fmt.Sprintf("nft 'add table %s t; add chain %[1]s t c { type %s priority 0; %s; }'", family, hook, rules)
	return fmt.Sprintf("[[case]]\nname = %q\nsteps.dut.startup = %q\n", name, step)
}

var brief = []string{"--rounds=2", "--duration=50ms"}

func TestARewriteThatForgetsNATTripsTheGateUnlessAllowed(t *testing.T) {
	d := newDesk(t)
	masquerade := rule("today", "ip", "nat hook postrouting", "masquerade")
	job := run(d, masquerade+"[[case]]\nname = 'rewrite'\n[[case]]\nname = 'ours'\ndut.nat = true\n"+
		rule("elsewhere", "ip", "nat hook postrouting", "snat to 198.19.0.99"), brief...)
	s := job.Exits(3, `"rewrite" does not deliver as its baseline does`).Summary()
	if !desk.Doubted(s.Case("rewrite"), "different-delivery", "source translated") || !desk.Doubted(s.Case("elsewhere"), "different-delivery", "from 198.19.0.99") {
		t.Errorf("doubts %v and %v", s.Case("rewrite").Doubts, s.Case("elsewhere").Doubts)
	}
	if c := s.Case("ours"); c.Doubts.Tripping() != nil {
		t.Errorf("the same job by dut.nat has the doubts %v", c.Doubts)
	}
	text := d.Start("report", "out", "--fail-if-slower=100%", "--allow=different-delivery").Exits(0).Stdout()
	desk.Contains(t, strings.Join(strings.Fields(text), " "), "but frames are not delivered as the baseline delivers them")
}

func TestTwicesOwnSettingsAreNoFault(t *testing.T) {
	text := "[[case]]\nname = 'plain'\n"
	for i, keys := range []string{
		"dut.nat = true", "dut.mode = 'bridge'", "dut.mode = 'wire'", "dut.mode = 'receive'", "traffic.ip = 6",
		"traffic.trains = true", "traffic.size = 'imix'", "traffic.size = 9000", "traffic.direction = 'both'",
		"dut.nat = true\ntraffic = { trains = true, size = 1000 }",
	} {
		text += fmt.Sprintf("[[case]]\nname = '%d'\n%s\n", i, keys)
	}
	for _, d := range []*desk.Desk{newDesk(t), newDesk(t).AsNobody()} {
		for _, c := range run(d, text, "--rounds=1", "--duration=20ms").Completes().Cases {
			if c.Delivery.Inspected < 100 || c.Delivery.Damaged+c.Delivery.Duplicates > 0 {
				t.Errorf("case %s: %+v", c.Name, c.Delivery)
			}
		}
	}
}

func TestCopiesHideNoLoss(t *testing.T) {
	text := "traffic.rate = '10kpps'\n" +
		rule("a", "netdev", `filter hook egress device "out0"`, `meta mark 0 meta l4proto udp numgen inc mod 10 == 5 drop; `+
			`meta mark 0 meta l4proto udp numgen inc mod 9 == 0 meta mark set 1 dup to "out0"`)
	c := run(newDesk(t), text, brief...).Exits(3, "duplicates").Summary().Cases[0]
	l := c.Ledger
	tenth := func(n int64) bool { return math.Abs(float64(n)/float64(l.Offered)-0.1) < 0.005 }
	if !tenth(l.Offered-l.Received) || !tenth(c.Delivery.Duplicates) || l.Unexplained != 0 {
		t.Errorf("ledger %+v, %d duplicates", l, c.Delivery.Duplicates)
	}
}

func TestHalfOfASmallStreamIsMissed(t *testing.T) {
	text := "traffic = { rate = '50kpps', flows = 100, streams.dns = { dst_port = 53, rate = '500pps', flows = 126 } }\n[[case]]\nname = 'today'\n" +
		rule("blocks", "ip", "filter hook forward", "udp dport 53 ip saddr & 1 == 1 drop") +
		rule("limits", "ip", "filter hook forward", "udp dport != 53 limit rate over 20000/second burst 200 packets drop")
	s := run(newDesk(t), text, brief...).Exits(3).Summary()
	if c := s.Case("blocks"); !desk.Doubted(c, "over-blocking", `"dns"`) || c.Versus.Verdict != summary.Unclear {
		t.Errorf("%v, %+v", c.Doubts, c.Versus)
	}
	if c := s.Case("limits"); c.Doubts.Has(results.OverBlocking) {
		t.Errorf("overload passed for refusal: %v", c.Doubts)
	}
}

func TestJoinedFramesCountOneByOne(t *testing.T) {
	testenv.Tool(t, "ethtool")
	text := "traffic.flows = 1\ndut.rules = 100\n[[case]]\nname = 'off'\n"
	for _, feature := range []string{"rx-udp-gro-forwarding", "rx-gro-list"} {
		text += fmt.Sprintf("[[case]]\nname = '%s'\nsteps.dut.startup = 'ethtool -K in0 gro on %[1]s on'\n", feature)
	}
	s := run(newDesk(t), text, brief...).Completes()
	desk.BalancedExactly(t, s)
	for _, c := range s.Cases[1:] {
		if size := *c.BitsPerSecond / *c.Median / 8; c.Ledger.Dropped["dut"] > 0 || *c.Median < 2**s.Cases[0].Median || math.Abs(size-64) > 1 {
			t.Errorf("%s: %.0f pps of %.1f bytes, ledger %+v", c.Name, *c.Median, size, c.Ledger)
		}
	}
}

func TestForwardingOnTheGeneratorsCoreGetsNoVerdict(t *testing.T) {
	testenv.Tool(t, "ethtool")
	s := run(newDesk(t), "dut.rules = 30\n[[case]]\nname = 'a'\n[[case]]\nname = 'b'\nsteps.dut.startup = 'ethtool -K in0 gro off'", brief...).Completes()
	if c := s.Case("b"); c.Limit != results.LimitSharedCore || c.Versus.Verdict != summary.Unclear {
		t.Errorf("limit %s, %+v", c.Limit, c.Versus)
	}
	desk.Contains(t, strings.Join(s.Notes, "\n"), "forwarded on the generator's core")
}

func TestASearchThatABucketFlattersSaysSo(t *testing.T) {
	text := "measure.kind = 'throughput'\ntraffic.rate = '40kpps'\n" +
		rule("a", "ip", "filter hook forward", "limit rate over 5000/second burst 15000 packets drop")
	c := run(newDesk(t), text, "--rounds=1", "--duration=50ms").Completes().Cases[0]
	if *c.Median > 5250 && !c.Doubts.Has(results.DeviceMemory) {
		t.Errorf("%.0f pps, with the doubts %v", *c.Median, c.Doubts)
	}
}
