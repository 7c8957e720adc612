package measure

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/packet/ether"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/load"
)

func stream(pps float64, drop, back bool) path.Stream {
	s := path.Stream{Stream: experiment.Stream{Sizes: ether.Sizes{105}, Drop: drop}, Back: back}
	if pps != generator.Max {
		s.Rate = ether.Rate{Value: pps, Unit: ether.Packets}
	}
	s.Weight = 1
	return s
}

func TestMix(t *testing.T) {
	const speed = 1e6 // 1000 frames of 105 bytes a second
	free := stream(generator.Max, false, false)
	heavy := free
	heavy.Weight, heavy.Sizes = 4, ether.Sizes{230} // twice as long on the wire
	for name, c := range map[string]struct {
		streams []path.Stream
		top     float64
		ceiling results.Limit
		at300   []float64
	}{
		"both ways":        {[]path.Stream{free, stream(generator.Max, false, true)}, 2000, results.LimitLink, []float64{150, 150}},
		"sharing a link":   {[]path.Stream{free, free}, 1000, results.LimitLink, []float64{150, 150}},
		"by weight":        {[]path.Stream{free, heavy}, 1000 / 1.8, results.LimitLink, []float64{60, 240}},
		"beside others":    {[]path.Stream{free, stream(100, false, false), stream(50, true, false)}, 950, results.LimitLink, []float64{200, 100, 50}},
		"all with a rate":  {[]path.Stream{stream(400, false, false), stream(200, false, false)}, 600, results.LimitRate, []float64{200, 100}},
		"at the line rate": {[]path.Stream{stream(1000, false, false)}, 1000, results.LimitLink, []float64{300}},
		"beside a flood":   {[]path.Stream{stream(600, false, false), stream(generator.Max, true, false)}, 600, results.LimitRate, []float64{300, generator.Max}},
	} {
		var rates []float64
		for _, s := range c.streams {
			rates = append(rates, cmp.Or(s.Rate.Value, generator.Max))
		}
		m := newMix(c.streams, rates, speed)
		near := func(a, b float64) bool { return math.Abs(a-b) < 1e-6 }
		if got := m.rates(300); !near(m.top, c.top) || m.ceiling != c.ceiling || !slices.EqualFunc(got, c.at300, near) {
			t.Errorf("%s: up to %v by %s, and %v", name, m.top, m.ceiling, got)
		}
	}
}

func TestDelays(t *testing.T) {
	d := newDelays()
	sent := []clock.Time{1000, 2000, 3000, 4000, 0}
	// The third is lost, the second overtaken, the fourth doubled, and the last never left.
	d.add(sent, []sink.Arrival{{Seq: 0, At: 1110}, {Seq: 3, At: 4210}, {Seq: 1, At: 4410}, {Seq: 3, At: 5000}, {Seq: 4, At: 6000}},
		func(clock.Time) time.Duration { return 10 })
	if d.percentile(50) != 200 || d.Min() != 100 || d.lostPercent() != 25 || d.reordered != 1 || d.jitter() != (100+2200)/2 {
		t.Errorf("median %v, least %v, %v%% lost, %d reordered, jitter %v", d.percentile(50), d.Min(), d.lostPercent(), d.reordered, d.jitter())
	}
}

func TestSkew(t *testing.T) {
	if got := skew(clocks{at: 100, offset: 70}, clocks{at: 200, offset: 90})(150); got != -70 {
		t.Errorf("one clock: %v", got)
	}
	if got := skew(clocks{100, 5000, 9}, clocks{200, 5040, 9})(175); got != 30 {
		t.Errorf("two clocks that drift: %v", got)
	}
}

func TestTheSwitchGivesTheRFCsDurations(t *testing.T) {
	m := experiment.Measure{RFC2544: true, Rounds: 8, Duration: time.Second, Loss: []float64{0, 0}}
	if g := goals(m); len(g) != 1 || g[0].Final != time.Minute || g[0].Sum != time.Minute || g[0].Exceed != 0 {
		t.Errorf("goals %+v", g)
	}
	if n := repeats(m, burstRuns, rfcBurstRuns); n != 7 {
		t.Errorf("%d searches for a burst in each of 8 rounds", n)
	}
	c := &experiment.Case{Streams: []experiment.Stream{stream(1000, false, false).Stream}}
	if needs, _ := (latency{}).Plan(&path.Path{Case: c}, m, lab.Info{}); needs.Traffic != 3*127*time.Second || needs.Longest < needs.Traffic {
		t.Errorf("latency needs %+v", needs)
	}
}

func TestConformance(t *testing.T) {
	for _, c := range []struct {
		on      bool
		speed   float64
		found   found
		want    string
		doubted bool
	}{
		{true, 1e9, found{limit: results.LimitDUT}, "conforms", false},
		{true, 1e9, found{limit: results.LimitLink}, "conforms", false},
		{false, 1e9, found{limit: results.LimitDUT}, "measure.rfc2544", false},
		{true, 0, found{limit: results.LimitDUT}, "speed", false},
		{true, 1e9, found{Goal: goals(experiment.Measure{Loss: []float64{0.01}})[0], limit: results.LimitDUT}, "tolerates loss", false},
		{true, 1e9, found{limit: results.LimitGenerator}, "limit is generator", true},
		{true, 1e9, found{limit: results.LimitRate}, "traffic.rate", true},
	} {
		s := series{Subject: &Subject{Measure: experiment.Measure{RFC2544: c.on}, Site: load.Site{Speed: c.speed}}, Result: newResult()}
		c.found.Settled = true
		planned, met := s.searchGaps(c.found)
		s.conform(planned, met, "")
		if fact := s.Facts["rfc2544"]; !strings.Contains(fact, c.want) || len(s.Doubts) > 0 != c.doubted {
			t.Errorf("want %q: %s, %v", c.want, fact, s.Doubts)
		}
	}
}

func TestLatencyConformsOnlyWhereItIsTheDevices(t *testing.T) {
	const median = time.Millisecond
	for name, c := range map[string]struct {
		generator.Departures
		twoClocks, doubted, conforms bool
	}{
		"stamped as it left":       {Departures: generator.Departures{Exact: true}, conforms: true},
		"on two clocks":            {Departures: generator.Departures{Exact: true}, twoClocks: true},
		"behind a short queue":     {Departures: generator.Departures{Queued: median / 20}},
		"behind a long queue":      {Departures: generator.Departures{Queued: median / 2}, doubted: true},
		"on a card that keeps up":  {Departures: generator.Departures{Queued: median / 8, Spaced: true}},
		"on one that falls behind": {Departures: generator.Departures{Queued: median / 2, Spaced: true}, doubted: true},
	} {
		s := series{Result: newResult()}
		if c.twoClocks {
			s.Doubts.Raise(results.ClockError, "they differ")
		}
		probed := []offered{{Load: new(load.Load)}, {Load: new(load.Load)}}
		probed[0].Departures, probed[1].Departures = generator.Departures{Exact: true}, c.Departures
		s.describeDepartures(median, probed)
		if gaps := s.timingGaps(probed); (len(gaps) == 0) != c.conforms || s.Doubts.Has(results.GeneratorQueue) != c.doubted {
			t.Errorf("%s: %q, %v", name, gaps, s.Doubts)
		}
	}
}
