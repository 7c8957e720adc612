package judge

import (
	"maps"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"twice/internal/results"
)

// path is a simulated lab that loses so many frames at each place.
type path struct{ offered, ingress, dut, egress, cable, sink, foreign int64 }

func (p path) evidence() *Evidence {
	left := p.offered - p.ingress - p.dut - p.egress
	received := left - p.cable - p.sink
	return &Evidence{
		Streams: []Stream{{Name: "main", Offered: p.offered, Received: received}},
		Slices:  []results.Slice{{Seconds: 1, Offered: p.offered, Received: received}},
		Hops: []Hop{
			{Out: &Port{Packets: p.offered - p.ingress + p.foreign, Dropped: p.ingress, Virtual: true}},
			{Device: true, In: &Port{Packets: p.offered - p.ingress + p.foreign}, Out: &Port{Packets: left + 2*p.foreign, Dropped: p.egress}},
			{In: &Port{Packets: left - p.cable + 2*p.foreign}},
		},
		Foreign: 2 * p.foreign, SinkDrops: p.sink, Busy: time.Second,
	}
}

func TestLedgerFindsEveryPlace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := func(name string) int64 { return rapid.Int64Range(0, 1000).Draw(t, name) }
		p := path{10_000, n("ingress"), n("dut"), n("egress"), n("cable"), n("sink"), n("foreign")}
		want := map[string]int64{results.AtIngress: p.ingress, results.AtDUT: p.dut, results.AtEgress: p.egress, results.AtSink: p.sink}
		maps.DeleteFunc(want, func(_ string, n int64) bool { return n == 0 })
		if l := p.evidence().Ledger(); !maps.Equal(l.Dropped, want) || l.Unexplained != p.cable {
			t.Fatalf("%+v gave %+v", p, l)
		}
	})
}

func TestLimitsAndDoubts(t *testing.T) {
	const n = 1_000_000
	overloaded, lossless := path{offered: n, ingress: n / 2}, path{offered: n}
	closed := func(e *Evidence) { e.Hops[1] = Hop{Device: true} }
	wire := func(e *Evidence) { e.Hops = slices.Delete(e.Hops, 1, 2) }
	blocked := func(leaked int64) func(*Evidence) {
		return func(e *Evidence) {
			e.Streams[0].Intended = n
			e.Streams = append(e.Streams, Stream{Name: "probe", Drop: true, Offered: n, Received: leaked})
			e.Hops[0].Out.Packets, e.Hops[1].In.Packets, e.Hops[1].Out.Packets = 2*n, 2*n, n+leaked
		}
	}
	for _, c := range []struct {
		name   string
		path   path
		change func(*Evidence)
		limit  results.Limit
		doubts string
	}{
		{"overload", overloaded, nil, "dut", ""},
		{"no loss", lossless, nil, "generator", "generator-limited"},
		{"a few lost in a burst", path{offered: n, ingress: 300}, nil, "generator", "generator-limited"},
		{"bursts at an idle device", overloaded, func(e *Evidence) { e.Device = &CPU{Ran: time.Second / 2} }, "generator", "generator-limited"},
		{"the rate asked for", lossless, func(e *Evidence) { e.Streams[0].Intended = n }, "rate", ""},
		{"a generator that falls behind", lossless, func(e *Evidence) { e.Streams[0].Intended = 1.02 * n }, "generator", "generator-limited"},
		{"a queue that grows", lossless, func(e *Evidence) { e.Backlog = true }, "dut", ""},
		{"one that may be in the sink's ring", lossless, func(e *Evidence) { e.Backlog, e.Hops[2].In.Ringed = true, true }, "unknown", "testers-unproved"},
		{"one that overflows in the device", overloaded, func(e *Evidence) { e.Backlog, e.Hops[2].In.Ringed = true, true }, "dut", ""},
		{"line rate", lossless, func(e *Evidence) { e.LineRate = n }, "link", ""},
		{"the sink's own loss", path{offered: n, ingress: n / 2, sink: n / 10}, nil, "sink", "sink-drops"},
		{"loss in a cable", path{offered: n, cable: n / 10}, nil, "unknown", "unexplained-loss"},
		{"duplicates", path{offered: n, cable: -n / 10}, nil, "unknown", "unexplained-loss"},
		{"a peer", path{offered: n, cable: n / 10}, func(e *Evidence) { e.Hops = slices.Insert(e.Hops, 2, Hop{}) }, "peer", ""},
		{"a wire that overflows", overloaded, wire, "sink", "sink-drops"},
		{"a wire", lossless, func(e *Evidence) { wire(e); e.SharedCore = true }, "generator", ""},
		{"a shared core", lossless, func(e *Evidence) { e.SharedCore = true }, "shared-core", ""},
		{"a closed box", path{offered: n, dut: n / 2}, closed, "dut", ""},
		{"a closed box and no tester's counters", path{offered: n, dut: n / 2}, func(e *Evidence) { closed(e); e.Hops[2].In = nil }, "unknown", "unexplained-loss"},
		{"a closed box behind a switch that drops", path{offered: n, dut: n / 2},
			func(e *Evidence) { closed(e); e.Counters = map[string]int64{"switch.discards": n / 2, "switch.in": n} }, "peer", ""},
		{"a closed box and a sink that counts no full ring", path{offered: n, cable: n / 2},
			func(e *Evidence) { closed(e); e.Hops[2].In.Blind = "it counts none" }, "unknown", "testers-unproved"},
		{"a closed box and a hypervisor's port as the source", path{offered: n, cable: n / 2},
			func(e *Evidence) { closed(e); e.Hops[0].Out.Blind = "who knows" }, "unknown", "testers-unproved"},
		{"a closed box and a sink whose ring is full", path{offered: n, cable: n / 2},
			func(e *Evidence) { closed(e); e.Hops[2].In.Dropped = n / 2 }, "sink", "sink-drops"},
		{"a sink that pauses a closed box", path{offered: n, dut: n / 2},
			func(e *Evidence) { closed(e); e.PauseFrames, e.Hops[2].In.Pauses = 9, 9 }, "sink", "pause-frames"},
		{"a sink that pauses an open one", path{offered: n, egress: n / 2},
			func(e *Evidence) { e.PauseFrames, e.Hops[2].In.Pauses = 18, 9 }, "sink", "pause-frames"},
		{"a switch's own frames, which the sink's stack drops", path{offered: n, ingress: n / 2, foreign: 2},
			func(e *Evidence) { e.Hops[2].In.Loose, e.Hops[2].In.Dropped = true, 4 }, "dut", ""},
		{"a busy core", overloaded, func(e *Evidence) { e.Device = &CPU{time.Second / 2, time.Second / 2} }, "dut", "busy-cpu"},
		{"pause frames", lossless, func(e *Evidence) { e.PauseFrames = 9 }, "generator", "generator-limited pause-frames"},
		{"a full table", overloaded, func(e *Evidence) { e.State = State{Entries: 100, Limit: 100, Refused: 5} }, "dut", "state-table-full"},
		{"uneven queues", overloaded, func(e *Evidence) { e.Queues = []uint64{n / 2, 0} }, "dut", "uneven-queues"},
		{"a silent device", overloaded, func(e *Evidence) { e.Silence = time.Minute }, "dut", "stall"},
		{"an empty slice", overloaded, func(e *Evidence) { e.Slices = append(e.Slices, e.Slices[0], results.Slice{Seconds: 1, Offered: n}) }, "dut", "stall"},
		{"nothing arrives", path{offered: n, dut: n}, nil, "dut", "no-traffic"},
		{"a firewall that works", lossless, blocked(0), "rate", ""},
		{"a firewall that leaks", lossless, blocked(1), "rate", "firewall-leak"},
	} {
		e := c.path.evidence()
		if c.change != nil {
			c.change(e)
		}
		var codes []string
		for _, d := range e.Doubts() {
			if codes = append(codes, string(d.Code)); d.Remedy == "" {
				t.Errorf("%s: %s has no remedy", c.name, d.Code)
			}
		}
		if got := strings.Join(codes, " "); e.Limit() != c.limit || got != c.doubts {
			t.Errorf("%s: limit %s with doubts %q, want %s with %q", c.name, e.Limit(), got, c.limit, c.doubts)
		}
	}
}

func TestOnlyAStallThatOtherWorkExplainsIsLeftOut(t *testing.T) {
	for waited, want := range map[time.Duration]float64{0: 100_000 / 1.08, 5 * time.Millisecond: 100_000 / 1.08, 80 * time.Millisecond: 100_000} {
		e := &Evidence{Slices: slices.Repeat([]results.Slice{{Seconds: 0.01, Offered: 2000, Received: 1000}}, 100), Device: &CPU{Waited: waited}}
		e.Slices[7].Seconds = 0.09
		if e.MarkDisturbed(); math.Abs(e.Rate()-want) > 0.01 || e.stalledSlices() != 1 {
			t.Errorf("after waiting %v: %v pps with %d stalled slices, want %v with 1", waited, e.Rate(), e.stalledSlices(), want)
		}
	}
}

func TestWaitingSpreadOverAllSlicesSpoilsTheLoad(t *testing.T) {
	e := &Evidence{Slices: slices.Repeat([]results.Slice{{Seconds: 0.01, Received: 1000}}, 100), Busy: time.Second, Device: &CPU{Waited: 80 * time.Millisecond}}
	if e.MarkDisturbed() != 0 || !e.Spoilt() {
		t.Error("8% of waiting passed")
	}
	if e.Slices[7].Seconds = 0.09; e.MarkDisturbed() != 1 || e.Spoilt() {
		t.Error("waiting that one slice accounts for spoilt the rest")
	}
}

func TestStreamsGetOnlyThePlacesThatAreKnown(t *testing.T) {
	places := func(p path, lostA, lostB int64) (a, b []string) {
		e := p.evidence()
		e.Streams = []Stream{{Offered: 500, Received: 500 - lostA}, {Offered: 500, Received: 500 - lostB}}
		r := e.StreamRecords()
		return slices.Sorted(maps.Keys(r[0].Ledger.Dropped)), slices.Sorted(maps.Keys(r[1].Ledger.Dropped))
	}
	if a, b := places(path{offered: 1000, ingress: 10, dut: 20}, 0, 30); len(a) != 0 || !slices.Equal(b, []string{results.AtDUT, results.AtIngress}) {
		t.Errorf("one stream lost all: %v and %v", a, b)
	}
	if a, _ := places(path{offered: 1000, dut: 30}, 10, 20); !slices.Equal(a, []string{results.AtDUT}) {
		t.Errorf("one place lost all: %v", a)
	}
	if a, _ := places(path{offered: 1000, ingress: 10, dut: 20}, 10, 20); !slices.Equal(a, []string{results.AtShared}) {
		t.Errorf("two streams at two places: %v", a)
	}
}

func TestOnlyANameThatSaysLossExplainsIt(t *testing.T) {
	for want, names := range map[bool]string{
		true:  "drops rx_dropped iqdrops dropcount ifInDiscards imissed rx-missed-errors port1.lost PacketLoss drop.tail rx_fifo_misses",
		false: "transmissions retransmissions permissions dismissed cache_misses lookupMiss lossless dropbear_logins no_drop emissions rx_packets",
	} {
		for name := range strings.FieldsSeq(names) {
			if countsLoss(name) != want {
				t.Errorf("%s counts as loss: %v", name, !want)
			}
		}
	}
}

func TestOnlyAFullRingTakesTimeToEmpty(t *testing.T) {
	for dropped, want := range map[int64]time.Duration{0: 0, 1000: 512 * time.Microsecond} {
		e := Evidence{
			Busy: 10 * time.Millisecond, Streams: []Stream{{Offered: 5000 + dropped, Received: 5000}},
			Hops: []Hop{{Out: &Port{Packets: 5000, Dropped: dropped, Virtual: true}}, {Device: true}, {}},
		}
		if got := e.RingTime(); got != want {
			t.Errorf("with %d dropped: %v", dropped, got)
		}
	}
}
