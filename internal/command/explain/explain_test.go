package explain

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/lab/probe"
	"twice/internal/results"
	"twice/internal/results/profile"
	"twice/internal/trial"
	"twice/internal/trial/judge"
	"twice/internal/trial/load"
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

// fakeFreeBSD answers as the tools would. Each command takes took.
type fakeFreeBSD struct {
	host.Host
	hwpmc, dtrace bool
	took          time.Duration
}

func (f fakeFreeBSD) Run(_ context.Context, b host.Batch) ([]host.Outcome, error) {
	c, o := b.Commands[0], host.Outcome{Started: b.At, Took: f.took}
	switch {
	case c.Script == cpuFacts:
		o.Stdout = []byte("4\n2000\n")
	case c.Script == pmcCheck && !f.hwpmc, c.Script == dtraceCheck && !f.dtrace:
		o.Failure, o.Tail = "exit status 1", "Operation not permitted"
	case c.Script == pmcRead:
		o.Stdout = []byte("@ cpu_clk_unhalted.core_p [8 samples]\n\n100.0%  [8]  ipfw_chk @ /boot/kernel/ipfw.ko\n 100.0%  [8]   ip_input\n" +
			"@ llc-misses [1 samples]\n\n100.0%  [1]  rn_match @ /boot/kernel/kernel\n")
	case strings.Contains(c.Env["SCRIPT"], "profile-3989 /arg0 && timestamp < end && (cpu == 2 || cpu == 3)/"):
		o.Stdout = []byte("\n    ipfw.ko`ipfw_chk+0x10\n    kernel`ip_input+0x20\n      8\n")
	case strings.Contains(c.Env["SCRIPT"], "fbt::"):
		o.Stdout = []byte("\n   value  ------------- Distribution ------------- count\n     512 |    0\n    1024 |@@@ 70\n\n    kernel`ip_tryforward+0x1\n      3\n")
	}
	return []host.Outcome{o}, nil
}

// probeFreeBSD probes a device that forwards 1000 packets a second, and 800 for the 2 s that a probe is on.
func probeFreeBSD(t *testing.T, h fakeFreeBSD) (probe.Opened, probe.Findings, error) {
	f := &freeBSD{host: h, lead: freeBSDLead}
	opened, err := f.open(t.Context(), probe.Request{CPUs: []int{2, 3}, Frequency: 4000, Counters: []string{"llc-misses"}})
	offer := func(_ context.Context, at clock.Time, d time.Duration) (*load.Load, error) {
		l := &load.Load{Start: at, End: at.Add(d), Evidence: judge.Evidence{
			Hops: make([]judge.Hop, 2), Slices: []results.Slice{{Seconds: d.Seconds()}},
			Streams: []judge.Stream{{Offered: d.Milliseconds(), Received: d.Milliseconds()}},
		}}
		if at != 0 {
			l.Streams[0].Received -= 400
		}
		return l, nil
	}
	for mode, works := range map[probe.Mode]bool{probe.Sample: opened.Sample, probe.Trace: opened.Trace} {
		if err == nil && works {
			var probed results.ProbedLoad
			if _, probed, err = f.load(t.Context(), mode, 2*time.Second, offer); err == nil && probed.Received != 1600 {
				t.Errorf("%d packets in the probe's window, want 1600", probed.Received)
			}
		}
	}
	return opened, f.found, err
}

func TestFreeBSD(t *testing.T) {
	for _, hwpmc := range []bool{true, false} {
		_, found, err := probeFreeBSD(t, fakeFreeBSD{hwpmc: hwpmc, dtrace: true, took: 3 * time.Second})
		want := probe.Findings{Event: "DTrace's profile provider", CPUs: 2, Period: 1e9 / 3989.0, Stacks: profile.Stacks{"ip_input;ipfw_chk": 8},
			Method: "DTrace", Paths: profile.Stacks{"ip_tryforward;ether_output": 3}, Times: []results.TimeBucket{{Low: 1024, High: 2048, Packets: 70}}, Notes: found.Notes}
		if hwpmc {
			want.Event, want.Period, want.Counters = "cycles", 250000.5, map[string]profile.Stacks{"llc-misses": {"rn_match": 65536}}
		}
		if diff := cmp.Diff(want, found); diff != "" || err != nil {
			t.Errorf("hwpmc %t: %v %s", hwpmc, err, diff)
		}
	}
}

func TestFreeBSDWithoutPermission(t *testing.T) {
	opened, _, err := probeFreeBSD(t, fakeFreeBSD{})
	if err != nil || opened.Sample || opened.Trace || len(opened.Missing) != 3 {
		t.Fatalf("got %+v, %v", opened, err)
	}
	if m := opened.Missing[2]; !strings.Contains(m.Reason, "not permitted") || !strings.Contains(m.Remedy, "root") {
		t.Errorf("got %+v", m)
	}
}

func TestFreeBSDProfileThatMissedTheLoadIsRefused(t *testing.T) {
	if _, found, err := probeFreeBSD(t, fakeFreeBSD{hwpmc: true, took: time.Minute}); err == nil || found.Stacks != nil {
		t.Errorf("got %v, %v", found.Stacks, err)
	}
}
