package connections

import (
	"fmt"
	"math"
	"testing"
	"time"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv/desk"
)

func limited(rate, burst int) string {
	return firewall(known, fmt.Sprintf("ct state new limit rate over %d/second burst %d packets drop", rate, burst), outward)
}

func TestConnectionsFindsALimitAndSaysWhatRanOut(t *testing.T) {
	d := newDesk(t)
	d.Write("limit.nft", limited(10_000, 100))
	d.Write("burst.nft", limited(10_000, 1000))
	d.Write("ports.nft", firewall(known, outward)+nat("postrouting", "meta l4proto tcp masquerade to :5000-5099"))
	const kind = "measure = { kind = 'connections', loss = '0.5%' }\ntraffic = { protocol = 'tcp', dst_port = 443 }\n"
	desk.Insist(t, func() []*summary.Case {
		return run(d, kind+"dut.ruleset = ['limit.nft', 'burst.nft', 'ports.nft']", "--duration=100ms").Completes().Cases
	}, func(c *summary.Case) string {
		// A load of a tenth of a second also gets what there is of a burst, or the ports, ten times over.
		want := map[any]struct {
			least, most float64
			ranOut      string
			doubt       results.Code
		}{
			"limit.nft": {9700, 11_100, "what a rule or a queue allows", ""},
			"burst.nft": {11_000, 20_200, "what a rule or a queue allows", results.DeviceMemory},
			"ports.nft": {950, 1020, "NAT's ports", results.NATFull},
		}[c.Settings["dut.ruleset"]]
		right := *c.Median > want.least && *c.Median < want.most && c.Unit == "conn/s" && c.Limit == results.LimitDUT
		return desk.Unless(right && c.Facts["ran out"] == want.ranOut && (want.doubt == "" || c.Doubts.Has(want.doubt)) && !c.Doubts.Has(results.StateTableFull),
			"%.0f %s, with the limit %s, as %s ran out", *c.Median, c.Unit, c.Limit, c.Facts["ran out"])
	})
}

func TestAConnectionWithoutAnAnswerDoesNotCount(t *testing.T) {
	d := newDesk(t)
	d.Write("r.nft", firewall(`iifname "out0" ip daddr 198.18.0.200 drop`, known, outward))
	c := run(d, "measure.kind = 'connections'\ndut.ruleset = 'r.nft'\ntraffic.rate = '20kpps'", "--duration=20ms").Completes().Cases[0]
	if *c.Median > 10_000 || c.Facts["ran out"] != "the way back for answers" && len(c.Doubts) == 0 {
		t.Errorf("%.0f %s, as %s ran out; %v", *c.Median, c.Unit, c.Facts["ran out"], c.Doubts)
	}
}

func TestCapacitySaysWhatRanOut(t *testing.T) {
	d := newDesk(t)
	d.Write("ports.nft", firewall(known, outward)+nat("postrouting", "meta l4proto udp masquerade to :5000-6499"))
	d.Write("open.nft", firewall(known, outward))
	s := run(d, "measure.kind = 'capacity'\ntraffic = { dst_port = 53, flows = 5000 }\ndut.ruleset = ['ports.nft', 'open.nft']").Completes()
	desk.BalancedExactly(t, s)
	// The kernel tries only so many ports at random, so it may miss the last few.
	if c := s.Cases[0]; *c.Median < 1420 || *c.Median > 1500 || c.Limit != results.LimitDUT || c.Facts["ran out"] != "NAT's ports" {
		t.Errorf("%.0f, limit %s, %v, %v", *c.Median, c.Limit, c.Facts, c.Doubts)
	}
	if c := s.Cases[1]; *c.Median != 5000 || !c.AtLeast() || !desk.Doubted(c, "stopped-short", "no more flows") {
		t.Errorf("%.0f, limit %s, %v", *c.Median, c.Limit, c.Doubts)
	}
	run(d, "measure.kind = 'capacity'").Exits(2, "measure.kind", "tracks no connections", "dut.stateful")
}

// BenchmarkLimited is a round of the kind connections against a known limit.
func BenchmarkLimited(b *testing.B) {
	const limit = 50_000
	d := newDesk(b)
	d.Write("r.nft", limited(limit, 100))
	for _, protocol := range []string{"udp", "tcp"} {
		start := time.Now()
		c := run(d, fmt.Sprintf("measure.kind = 'connections'\ndut.ruleset = 'r.nft'\ntraffic.protocol = %q", protocol), "--duration=1s").Completes().Cases[0]
		b.ReportMetric(100*(*c.Median/limit-1), protocol+"-%-off")
		b.ReportMetric(time.Since(start).Seconds(), protocol+"-s")
		if math.Abs(*c.Median/limit-1) > 0.03 {
			b.Errorf("%s reads %.0f, with the doubts %v", protocol, *c.Median, c.Doubts)
		}
	}
}
