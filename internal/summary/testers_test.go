package summary

import (
	"testing"

	"twice/internal/results"
)

func TestAFasterCaseVouchesForTheTesters(t *testing.T) {
	for name, c := range map[string]struct {
		pps, bits float64 // of the baseline, over the other's
		key       string  // in which they differ
		want      results.Limit
	}{
		"clearly faster":         {1.5, 1.5, "dut.rules", results.LimitDUT},
		"as fast":                {1.05, 1.05, "dut.rules", results.LimitUnknown},
		"more, but small frames": {5, 0.5, "traffic.size", results.LimitUnknown},
		"with other flows":       {1.5, 1.5, "traffic.flows", results.LimitUnknown},
	} {
		m := manifest(2, 0.01)
		m.Cases[1].Settings = map[string]any{c.key: 1}
		var trials []*results.Trial
		for round := range 4 {
			for i, factor := range [][2]float64{{c.pps, c.bits}, {1, 1}} {
				one := trial(i, round+1, (1000+float64(round))*factor[0], results.LimitUnknown)
				one.Metrics = append(one.Metrics, results.Bits.Of(512_000*factor[1]))
				one.Doubts.Raise(results.TestersUnproved, "")
				trials = append(trials, one)
			}
		}
		s := Of(m, trials)
		fast, slow := s.Cases[0], s.Cases[1]
		if slow.Limit != c.want || slow.Doubts.Has(results.TestersUnproved) == (c.want == results.LimitDUT) || fast.Limit != results.LimitUnknown {
			t.Errorf("%s: the limits are %s and %s, with %v", name, fast.Limit, slow.Limit, slow.Doubts)
		}
		if slow.Versus.Verdict != Unclear && slow.Versus.Bound == "" {
			t.Errorf("%s: %+v", name, slow.Versus)
		}
	}
}
