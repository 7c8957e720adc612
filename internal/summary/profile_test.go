package summary

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"twice/internal/results"
)

// profileOf sums one trial for each text of folded stacks. Each has 1000
// packets and a period of 1000 ns, so a sample is 1 ns a packet.
func profileOf(t *testing.T, change func(*results.Probes), folded ...string) *Profile {
	t.Helper()
	var p profiler
	for _, text := range folded {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "p"), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
		probes := &results.Probes{
			Unprobed: results.ProbedLoad{Seconds: 0.002, Received: 2500},
			Sampling: &results.Sampling{ProbedLoad: results.ProbedLoad{Seconds: 0.001, Received: 1000}, Event: "cpu-clock", CPUs: 1, Period: 1000, File: "p"},
		}
		if change != nil {
			change(probes)
		}
		if err := p.add(dir, &results.Trial{Probes: probes}); err != nil {
			t.Fatal(err)
		}
	}
	return p.profile()
}

func TestProfileIsSamplesTimesPeriodOverPackets(t *testing.T) {
	base := profileOf(t, nil, "rx;route 300\nrx;old 50\n", "rx;route 500\nrx;old 50\n")
	p := profileOf(t, nil, "rx;route 400\nrx;filter 100\n[lab overhead];route 25\n")
	// The rate says 1000 ns a packet, and must not leak in.
	if base.NsPerPacket != 450 || p.NsPerPacket != 525 || p.Lab != 25 || math.Abs(p.Busy-0.525) > 1e-9 {
		t.Errorf("got %g and %g ns, %g of the lab, %g busy", base.NsPerPacket, p.NsPerPacket, p.Lab, p.Busy)
	}
	want := []Function{{"filter", 100, 19.6, false}, {"route [lab]", 25, 9.8, true}, {"old", -50, 9.8, false}}
	if diff := cmp.Diff(want, profileChange(base, p), cmpopts.EquateApprox(1e-9, 0)); diff != "" {
		t.Error(diff)
	}
	if math.Abs(base.SamplingCost.Percent-20) > 1e-9 || base.SamplingCost.Low == nil || p.SamplingCost.Low != nil {
		t.Errorf("costs %+v and %+v, want 20%%, with an interval only from two trials", base.SamplingCost, p.SamplingCost)
	}
}

func TestProfileSaysWhyItIsEmpty(t *testing.T) {
	for want, p := range map[string]*Profile{
		"idle":         profileOf(t, nil, ""),
		"no packet":    profileOf(t, func(p *results.Probes) { p.Sampling.Received = 0 }, "f 1\n"),
		"no such file": profileOf(t, func(p *results.Probes) { p.Sampling.File = "../gone" }, "f 1\n"),
	} {
		if len(p.Functions) > 0 || len(p.Missing) != 1 || !strings.Contains(p.Missing[0].Reason, want) {
			t.Errorf("%s: got %+v", want, p)
		}
		if change := profileChange(p, profileOf(t, nil, "f 1\n")); change != nil {
			t.Errorf("%s: a missing baseline gave the change %v", want, change)
		}
	}
}

func TestTracesAddUp(t *testing.T) {
	p := profileOf(t, func(p *results.Probes) {
		p.Tracing = &results.Tracing{Method: "tracepoints", Paths: map[string]float64{"rx;route;tx": 3, "rx;arp;tx": 1},
			Times: []results.TimeBucket{{Low: 100, High: 200, Packets: 25}, {Low: 200, High: 400, Packets: 75}},
			Drops: []results.Drop{{Reason: "NETFILTER_DROP", Function: "filter", Packets: 7}}}
	}, "rx;route;filter 10\n", "rx;route;filter 30\n")
	if p.Time.Packets != 200 || math.Round(p.Time.Median) != 267 || p.Drops[0].Packets != 14 {
		t.Errorf("got %+v and %+v", p.Time, p.Drops)
	}
	if step := p.Path.Steps[1]; p.Path.Percent != 75 || step.Name != "route" || step.NsPerPacket != 20 || step.Calls[0].Name != "filter" {
		t.Errorf("got %+v", p.Path)
	}
}
