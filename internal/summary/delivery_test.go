package summary

import (
	"slices"
	"testing"

	"twice/internal/packet/frame"
	"twice/internal/results"
)

func clearlySlower() []*results.Trial {
	return pair(results.LimitDUT, results.LimitDUT, .5, .51, .49, .5, .5, .51)
}

func TestUnlikeUnitsGiveNoChange(t *testing.T) {
	trials := clearlySlower()
	for i := 1; i < len(trials); i += 2 {
		trials[i].Metrics[0].Name, trials[i].Metrics[0].Unit = "transactions", "1/s"
	}
	if v := Of(manifest(2, 0.01), trials).Cases[1].Versus; v.Verdict != Unclear || v.Percent != nil || v.Settle == "" {
		t.Errorf("got %+v", v)
	}
}

func TestANegativeLedgerVoidsTheVerdict(t *testing.T) {
	trials := clearlySlower()
	trials[1].Ledger = &results.Ledger{Offered: 100_000, Received: 100_200, Unexplained: -200}
	trials[3].Ledger = &results.Ledger{Offered: 100_000, Received: 99_800, Unexplained: 200} // which cancels it in the sum
	if c := Of(manifest(2, 0.01), trials).Cases[1]; c.Versus.Verdict != Unclear || !c.Doubts.Has(results.NegativeLedger) {
		t.Errorf("got %+v with %v", c.Versus, c.Doubts)
	}
}

func TestDisturbedTrialsCountOnlyBesideTheirBaseline(t *testing.T) {
	for disturbed, want := range map[int]Verdict{1: Same, 3: Same, 4: Unclear} {
		var trials []*results.Trial
		for round := range 6 {
			quiet, busy := trial(0, round+1, 1000+float64(round), results.LimitDUT), trial(1, round+1, 1000+float64(round), results.LimitDUT)
			if round < disturbed {
				busy.Metrics[0].Value = 500
				busy.Doubts.Raise(results.BusyCPU, "other work")
			}
			trials = append(trials, quiet, busy)
		}
		s := Of(manifest(2, 0.01), trials)
		if v := Unpaired(s.Cases[0], s.Cases[1], 0.01, 1); v.Verdict != want || *s.Cases[1].Versus.Percent > -5 {
			t.Errorf("with %d disturbed trials: %+v, and in rounds %+v", disturbed, v, s.Cases[1].Versus)
		}
	}
}

func TestContrast(t *testing.T) {
	type aspects = map[frame.Aspect]map[string]int64
	type plan = map[frame.Aspect]string
	stream := func(a aspects, p plan, refused int64) results.StreamDelivery {
		return results.StreamDelivery{Name: "main", Shapes: frame.Shapes{Inspected: 1000, Aspects: a}, Planned: p, Survey: results.Survey{Offered: 2000, Refused: refused}}
	}
	nat := func(n int64) aspects {
		return aspects{frame.Source: {frame.Translated: n}, frame.From: {"198.19.0.1": n}}
	}
	ours, plain := plan{frame.Source: frame.Translated}, stream(nil, nil, 0)
	hops := func(got, planned string) results.StreamDelivery {
		return stream(aspects{frame.Hops: {got: 1000}}, plan{frame.Hops: planned}, 0)
	}
	for _, c := range []struct {
		name     string
		was, now results.StreamDelivery
		want     results.Code
	}{
		{"NAT in both", stream(nat(1000), nil, 0), stream(nat(1000), nil, 0), ""},
		{"NAT lost", stream(nat(1000), nil, 0), plain, results.DifferentDelivery},
		{"NAT lost in one of twenty", stream(nat(1000), nil, 0), stream(nat(950), nil, 0), results.DifferentDelivery},
		{"half of the flows, as overload picks them", stream(nat(490), nil, 0), stream(nat(525), nil, 0), ""},
		{"dut.nat", plain, stream(nat(1000), ours, 0), ""},
		{"dut.nat against the same by rules", stream(nat(1000), nil, 0), stream(nat(1000), ours, 0), ""},
		{"dut.nat that works for some", plain, stream(nat(600), ours, 0), results.DifferentDelivery},
		{"a bridge", hops("1", "1"), hops("0", "0"), ""},
		{"a router that keeps the TTL", hops("1", "1"), hops("0", "1"), results.DifferentDelivery},
		{"the user's own forwarder", hops("1", "1"), hops("0", frame.Any), ""},
		{"one flow refused", plain, stream(nil, nil, 1), ""},
		{"one client refused", plain, stream(nil, nil, 16), results.OverBlocking},
		{"as much refused as before", stream(nil, nil, 190), stream(nil, nil, 215), ""},
		{"more refused than before", stream(nil, nil, 200), stream(nil, nil, 600), results.OverBlocking},
		{"less refused than before", stream(nil, nil, 600), plain, results.DifferentDelivery},
	} {
		of := func(s results.StreamDelivery) *Case {
			return &Case{Delivery: &results.Delivery{Streams: []results.StreamDelivery{s}}}
		}
		got := Contrast(of(c.was), of(c.now))
		if want := slices.DeleteFunc([]results.Code{c.want}, func(c results.Code) bool { return c == "" }); !slices.Equal(got.Tripping(), want) {
			t.Errorf("%s: %v", c.name, got)
		}
	}
}
