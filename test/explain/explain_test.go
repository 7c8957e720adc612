//go:build linux

package explain_test

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"twice/internal/base/stats"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/browser"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

// explain runs the desk's e.toml into its folder out.
func explain(d *desk.Desk) *summary.Summary {
	d.Helper()
	testenv.Root(d)
	testenv.Tool(d, "nft")
	s := d.Start("explain", "e.toml", "--out", "out", "--json").Exits(0).Summary()
	for _, c := range s.Cases {
		if c.Profile == nil {
			d.Fatalf("%s has no profile", c.Name)
		}
		for _, m := range c.Profile.Missing {
			if strings.Contains(m.Reason, "no permission") {
				testenv.Missing(d, m.Reason)
			}
			d.Fatalf("%s: missing %+v", c.Name, m)
		}
	}
	return s
}

// own sums the time of the functions whose names hold a part.
func own(functions []summary.Function, part string) (ns float64) {
	for _, f := range functions {
		if strings.Contains(f.Name, part) {
			ns += f.NsPerPacket
		}
	}
	return ns
}

const brief = "\n[measure]\nrounds = 2\nduration = \"300ms\"\n"

func TestRulesAndNATAreNamed(t *testing.T) {
	d := folder(t, map[string]string{"e.toml": `
[[case]]
name = "plain"
[[case]]
name = "rules"
dut.rules = 100
[[case]]
name = "nat"
dut.nat = true` + brief})
	s := explain(d)
	plain, rules, nat := s.Case("plain"), s.Case("rules"), s.Case("nat")

	// Other tests may share the cores.
	changes := slices.DeleteFunc(rules.Versus.Functions, func(f summary.Function) bool { return strings.HasPrefix(f.Name, "[") })
	if len(changes) == 0 || changes[0].Name != "nft_do_chain" {
		t.Errorf("the largest changes are %v, want nft_do_chain first", changes[:min(3, len(changes))])
	}
	for _, part := range []string{"conntrack", "nf_nat_"} {
		if own(nat.Versus.Functions, part) <= 0 {
			t.Errorf("no function like %s grew with NAT", part)
		}
	}
	// The labs are live together, and none may show in another's profile.
	if ns := own(plain.Profile.Functions, "nft_do_chain"); ns > 0.05*own(rules.Profile.Functions, "nft_do_chain") {
		t.Errorf("the case without rules spends %.0f ns in them", ns)
	}
	for _, c := range s.Cases {
		p := c.Profile
		if p.Lab <= 0 || p.SamplingCost == nil || p.TracingCost == nil || p.Time == nil || p.Path == nil {
			t.Fatalf("%s: incomplete: %+v", c.Name, p)
		}
		forwards := slices.ContainsFunc(p.Path.Steps, func(step summary.PathStep) bool { return strings.HasPrefix(step.Name, "ip_") })
		if p.Path.Method != "tracepoints" || !forwards {
			t.Errorf("%s: the path is %+v", c.Name, p.Path)
		}
		if n := c.Ledger.Reasons["NETFILTER_DROP"] + c.Ledger.Reasons["TC_INGRESS"]; n != 0 {
			t.Errorf("%s: the device dropped nothing, but the reasons are %v", c.Name, c.Ledger.Reasons)
		}
	}

	for _, file := range []string{"2-rules.folded", "2-rules.pprof"} {
		f := desk.Output[flameJSON](d.Start("flame", filepath.Join("out", "profiles", file), "--json"))
		if ns := float64(f.Samples) / 1000; math.Abs(ns/rules.Profile.NsPerPacket-1) > 0.01 {
			t.Errorf("%s holds %.0f ns a packet, the summary %.0f", file, ns, rules.Profile.NsPerPacket)
		}
	}
	desk.Contains(t, d.Start("report", "out").Exits(0).Stdout(), "What got slower", "nft_do_chain")

	t.Run("in a browser", func(t *testing.T) {
		tab := browser.New(t)
		tab.Open(d.Path("out/report.html"))
		tab.Screenshot("explain")
		if n := browser.Eval[int](tab, `document.querySelectorAll("svg.flame").length`); n != 5 {
			t.Fatalf("%d flame graphs, want two differences and three cases", n)
		}
		tab.Click(".flame input")
		browser.Eval[bool](tab, `document.activeElement.value = "nft_do_chain"; document.activeElement.dispatchEvent(new Event("input"))`)
		browser.Eval[string](tab, `[...document.querySelectorAll(".match")].sort((a, b) => b.dataset.weight - a.dataset.weight)[0].id = "found"`)
		tab.Click("#found rect")
		if width := browser.Eval[float64](tab, `parseFloat(document.querySelector("#found").getAttribute("width"))`); math.Round(width) != 100 {
			t.Errorf("the frame that was found and clicked is %v%% wide", width)
		}
	})
}

const dropQuarter = `table ip quarter {
	chain forward {
		type filter hook forward priority 0;
		meta l4proto udp numgen inc mod 4 0 drop
	}
}
`

func wantQuarterDropped(t *testing.T, c *summary.Case) {
	t.Helper()
	l := c.Ledger
	taken, filtered := l.Offered-l.Dropped["dut-ingress"], l.Reasons["NETFILTER_DROP"]
	t.Logf("%s: %d of %d packets are under the netfilter reason", c.Name, filtered, taken)
	// Each round's load may end anywhere in the rule's count of four.
	if taken < 500 || math.Abs(float64(filtered)-float64(taken)/4) > 2 {
		t.Errorf("want a quarter: %+v", l)
	}
	if filtered != l.Dropped["dut"] || len(l.Reasons) != 1 || l.Unexplained != 0 {
		t.Errorf("the reasons are not the device's drops: %+v", l)
	}
	// The ledger's reasons are cut to fit, so the kernel's own count must agree too.
	if d := c.Profile.Drops; !slices.ContainsFunc(d, func(d results.Drop) bool { return d.Packets == filtered }) {
		t.Errorf("the kernel counted %+v", d)
	}
}

func TestDropsHaveTheirReason(t *testing.T) {
	d := folder(t, map[string]string{"e.toml": "[dut]\nruleset = \"quarter.nft\"\n" + brief})
	d.Write("quarter.nft", dropQuarter)
	c := explain(d).Cases[0]
	wantQuarterDropped(t, c)
	// Neither the sink nor a full ring at the ingress is the device.
	if slices.ContainsFunc(c.Profile.Drops[1:], func(d results.Drop) bool { return d.Packets > 10 }) {
		t.Errorf("the lab's drops were counted: %+v", c.Profile.Drops)
	}
}

func TestOverSSH(t *testing.T) {
	lab := sshlab.Router(t, "")
	lab.Write("quarter.nft", dropQuarter)
	lab.Write("e.toml", "[traffic]\nrate = \"50kpps\"\n[dut]\nruleset = \"quarter.nft\"\njail = [false, true]\n")
	j := lab.Start("explain", "e.toml", "--lab", "lab.toml", "--rounds", "1", "--duration", "200ms", "--json")
	s := j.Exits(0).Summary()
	for _, c := range s.Cases {
		if p := c.Profile; p == nil || len(p.Missing) > 0 || len(p.Functions) == 0 || p.Time == nil || p.Path.Method != "tracepoints" {
			t.Fatalf("%s: incomplete: %+v", c.Name, p)
		}
		wantQuarterDropped(t, c)
	}
}

func TestWithoutPermissionTheRatesStillCome(t *testing.T) {
	testenv.Root(t)
	if level, _ := os.ReadFile("/proc/sys/kernel/perf_event_paranoid"); strings.HasPrefix(string(level), "0") || strings.HasPrefix(string(level), "-") {
		t.Skip("this host lets everyone profile")
	}
	d := folder(t, map[string]string{"e.toml": brief}).AsNobody()
	c := d.Start("explain", "e.toml", "--out", "out", "--json").Exits(0).Summary().Cases[0]
	if c.Median == nil || *c.Median <= 0 || len(c.Samples) != 2 || len(c.Profile.Functions) != 0 {
		t.Errorf("got %+v", c)
	}
	text := strings.Join(strings.Fields(d.Start("report", "out").Exits(0).Stdout()), " ")
	desk.Contains(t, text, "no permission to sample", "perf_event_paranoid", "Remedy: run as root")
}

func TestExplainRefusesBeforeItStarts(t *testing.T) {
	d := folder(t, map[string]string{"e.toml": brief})
	for args, want := range map[string]string{
		"--event cache-mises":              "cache-misses",
		"--event cycles --event cpu-clock": "choose one",
		"--frequency 0":                    "from 100",
	} {
		d.Start(strings.Fields("explain e.toml "+args)...).Exits(2, want)
	}
	if left := d.Glob("*"); len(left) != 1 {
		t.Errorf("files were left: %v", left)
	}
}

// BenchmarkProfileAddsUp reports the sum of the functions' changes over the
// change that the unprobed rates give, for 100 rules. It should be within 20% of 1.
func BenchmarkProfileAddsUp(b *testing.B) {
	for b.Loop() {
		s := explain(folder(b, map[string]string{"e.toml": "[dut]\nrules = [0, 100]\n"}))
		base, c := s.Cases[0], s.Cases[1]
		b.ReportMetric(own(c.Versus.Functions, "")/(*c.NsPerPacket-*base.NsPerPacket), "profile/measured")
		b.ReportMetric(base.Profile.SamplingCost.Percent, "sampling-cost-%")
		b.ReportMetric(base.Profile.TracingCost.Percent, "tracing-cost-%")
	}
}

// BenchmarkLabShare gives the lab's own part of the device's core in plain routing. Give it -benchtime 9x.
func BenchmarkLabShare(b *testing.B) {
	var shares []float64
	for b.Loop() {
		d := folder(b, map[string]string{"e.toml": "measure.rounds = 2"})
		var lab, all float64
		for _, f := range explain(d).Cases[0].Profile.Functions {
			if all += f.NsPerPacket; f.Lab {
				lab += f.NsPerPacket
			}
		}
		fmt.Printf("  %.0f of %.0f ns\n", lab, all)
		shares = append(shares, 100*lab/all)
	}
	b.ReportMetric(slices.Min(shares), "least-%")
	b.ReportMetric(stats.Median(shares), "median-%")
	b.ReportMetric(slices.Max(shares), "most-%")
}
