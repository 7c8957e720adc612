package explain

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"twice/internal/experiment"
	"twice/internal/lab/probe"
	"twice/internal/results"
	"twice/internal/trial"
	"twice/internal/trial/measure"
)

func TestSplit(t *testing.T) {
	type counts = map[string]int64
	for name, c := range map[string]struct {
		places, kernel, want counts
		excess               int64
	}{
		"exact":        {counts{"dut": 9, "dut-ingress": 50}, counts{"NETFILTER_DROP": 9}, counts{"NETFILTER_DROP": 9}, 0},
		"in XDP":       {counts{"dut": 9}, counts{"IP_INHDR": 2}, counts{"IP_INHDR": 2, unreported: 7}, 0},
		"at egress":    {counts{"dut": 9, "dut-egress": 40}, counts{"NETFILTER_DROP": 9, "QDISC_DROP": 40}, counts{"NETFILTER_DROP": 9}, 0},
		"as the sink":  {counts{"dut": 9}, counts{"NETFILTER_DROP": 9, "TC_INGRESS": 100}, counts{"NETFILTER_DROP": 9}, 0},
		"a stray ping": {counts{"dut": 9}, counts{"NETFILTER_DROP": 9, "OTHERHOST": 1}, counts{"NETFILTER_DROP": 9}, 1},
	} {
		var drops []results.Drop
		for reason, n := range c.kernel {
			drops = append(drops, results.Drop{Reason: reason, Packets: n})
		}
		got, excess := split(results.Ledger{Received: 100, Dropped: c.places}, drops)
		if diff := cmp.Diff(c.want, got); diff != "" || excess != c.excess {
			t.Errorf("%s: excess %d, %s", name, excess, diff)
		}
	}
}

func TestReasonsAlwaysAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64Range(0, 50)
		ledger := results.Ledger{Dropped: map[string]int64{"dut": n.Draw(t, "dut"), "dut-egress": n.Draw(t, "out"), "dut-ingress": n.Draw(t, "in")}}
		var drops []results.Drop
		for _, reason := range rapid.SliceOf(rapid.SampledFrom([]string{"QDISC_DROP", "CPU_BACKLOG", "NETFILTER_DROP"})).Draw(t, "reasons") {
			drops = append(drops, results.Drop{Reason: reason, Packets: 1 + n.Draw(t, "packets")})
		}
		reasons, _ := split(ledger, drops)
		left := ledger.Dropped["dut"]
		for reason, packets := range reasons {
			if left -= packets; packets <= 0 {
				t.Fatalf("%s has %d", reason, packets)
			}
		}
		if left != 0 {
			t.Fatalf("%v leaves %d", reasons, left)
		}
	})
}

func TestCasesTakeShortTurns(t *testing.T) {
	var subjects []*subject
	for range 3 {
		one := &trial.Trial{Record: new(results.Trial), Subject: measure.Subject{Measure: experiment.Measure{Duration: time.Second}}}
		subjects = append(subjects, &subject{Trial: one, device: &linux{frequency: DefaultFrequency}, opened: probe.Opened{Sample: true, Trace: true}})
	}
	sampled := map[*subject]time.Duration{}
	for _, turn := range new(Prober).schedule(subjects) {
		if turn.mode != probe.Sample {
			continue
		}
		for _, other := range subjects {
			if sampled[turn.subject] > sampled[other] {
				t.Fatal("a case was sampled again before another had its turn")
			}
		}
		if sampled[turn.subject] += turn.length; turn.length > 100*time.Millisecond {
			t.Fatalf("a turn of %s", turn.length)
		}
	}
	if got := sampled[subjects[0]]; got != 500*time.Millisecond {
		t.Errorf("sampled for %s, want half the trial", got)
	}
}
