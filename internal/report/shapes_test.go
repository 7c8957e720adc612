package report

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"twice/internal/packet/ether"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/summary/compare"
)

// simulation makes up the trials of an experiment, with seeded noise.
type simulation struct {
	results.Manifest
	trials []*results.Trial
	noise  *rand.Rand
}

func simulate(title string, axes ...results.Axis) *simulation {
	sim := &simulation{noise: rand.New(rand.NewPCG(1, 2)), Manifest: results.Manifest{
		Title: title, Complete: true, Kind: "forwarding", Margin: 0.01, Axes: axes, Lab: "local", Seed: 7, Version: "1.0",
		Started: time.Date(2026, 3, 4, 5, 6, 0, 0, time.UTC), Command: []string{"twice", "run", "my rules.toml", "--seed", "7"},
		Hosts: map[string]map[string]string{
			"dut": {"kernel": "Linux 6.12.9", "cpu": "AMD EPYC 9654 96-Core Processor"}, "source": {"kernel": "Linux 6.12.9"}},
	}}
	if axes != nil {
		sim.Compare = axes[0].Key
	}
	return sim
}

func (sim *simulation) near(v, spread float64) float64 {
	return v * (1 + spread*sim.noise.NormFloat64())
}

// add measures a case at about rate. values are its settings, in the order of the axes.
func (sim *simulation) add(name, baseline string, rounds int, rate float64, edit func(*results.Trial), values ...any) {
	settings := map[string]any{}
	for i, v := range values {
		settings[sim.Axes[i].Key] = v
	}
	if baseline == name {
		baseline = ""
	}
	sim.Cases = append(sim.Cases, results.Case{Name: name, Baseline: baseline, Settings: settings})
	for round := 1; round <= rounds; round++ {
		t := forwarded(sim, name, round, sim.near(rate, 0.012), 20)
		if edit != nil {
			edit(t)
		}
		sim.trials = append(sim.trials, t)
	}
}

func forwarded(sim *simulation, name string, round int, rate float64, slices int) *results.Trial {
	offered := max(int64(rate), 1_700_000)
	t := &results.Trial{
		Case: name, Round: round, Limit: results.LimitDUT, Facts: map[string]string{"generator": "af_xdp copy"},
		Metrics: []results.Metric{
			{Name: "forwarded", Unit: "pps", Value: rate, Better: results.Higher},
			{Name: results.Bits.Name, Unit: "bps", Value: 512 * rate}},
		Ledger: &results.Ledger{Offered: offered, Received: int64(rate), Dropped: map[string]int64{"dut-ingress": offered - int64(rate)}},
	}
	for i := range slices {
		t.Slices = append(t.Slices, results.Slice{At: 0.2 * float64(i), Seconds: 0.05, Offered: offered / 20, Received: int64(sim.near(rate, 0.02) / 20)})
	}
	return t
}

func (sim *simulation) summary() *summary.Summary { return summary.Of(sim.Manifest, sim.trials) }

func busy(t *results.Trial) {
	t.Doubts = []results.Doubt{{Code: "busy-cpu", Message: "another process took 31% of the device's core", Remedy: "stop it, or give the device another core"}}
}

func limited(l results.Limit) func(*results.Trial) { return func(t *results.Trial) { t.Limit = l } }

func firewalls() *summary.Summary {
	sim := simulate("What does a firewall cost?", results.Axis{Key: "case"})
	sim.add("plain", "plain", 8, 1.02e6, nil, "plain")
	sim.add("100 rules", "plain", 8, 3.1e5, busy, "100 rules")
	sim.add("set of 100", "plain", 8, 1.015e6, nil, "set of 100")
	sim.add("fast path", "plain", 8, 1.7e6, limited(results.LimitGenerator), "fast path")
	sim.Cases = append(sim.Cases, results.Case{Name: "flowtable", Skipped: "the kernel has no flowtables"})
	sim.trials = append(sim.trials, &results.Trial{Case: "plain", Round: 9, Error: "step 1 of startup failed:\nno such file"})
	sim.Notes = []string{"The sink counted through AF_PACKET."}
	return sim.summary()
}

func ruleCounts() *summary.Summary {
	sim := simulate("What do rules cost?", results.Axis{Key: "dut.rules"})
	for _, rules := range []float64{0, 10, 100, 1000} {
		sim.add(fmt.Sprint("rules=", rules), "rules=0", 8, 1e9/(1000+30*rules), limited(results.LimitSharedCore), rules)
	}
	return sim.summary()
}

func frameSizes() *summary.Summary {
	sim := simulate("Two rule sets over frame sizes", results.Axis{Key: "case"}, results.Axis{Key: "traffic.size"})
	for i, name := range []string{"today", "proposed"} {
		for _, size := range []float64{64, 128, 256, 512, 1024, 1518} {
			line := ether.LineRate(10e9, size)
			sim.add(fmt.Sprint(name, " size=", size), fmt.Sprint("today size=", size), 5, 3e6+1e6*float64(i), func(t *results.Trial) {
				if t.Metrics[0].Value > line {
					t.Metrics[0].Value, t.Limit = line, results.LimitLink
				}
				t.Metrics[1].Value = 8 * size * t.Metrics[0].Value
				t.Metrics = append(t.Metrics, results.Metric{Name: results.LineRate.Name, Unit: "pps", Value: line})
			}, name, size)
		}
	}
	return sim.summary()
}

func latencies() *summary.Summary {
	sim := simulate("Latency under load", results.Axis{Key: "case"})
	for i, name := range []string{"fifo", "fq_codel"} {
		sim.add(name, "fifo", 6, 1e5, func(t *results.Trial) {
			median := sim.near(41200/float64(1+i), 0.03)
			t.Limit, t.Metrics = "", []results.Metric{{Name: "latency", Unit: "ns", Value: median, Better: results.Lower}}
			latency := results.Curve{Name: "latency", XLabel: "percentile", XUnit: "percentile", YUnit: "ns"}
			for k, p := range []float64{50, 90, 99, 99.9, 100} {
				v := median * math.Pow(2, float64(k))
				latency.Points = append(latency.Points, [2]float64{p, math.Round(41200/float64(1+i)) * math.Pow(2, float64(k))})
				t.Metrics = append(t.Metrics, results.Metric{Name: fmt.Sprint("p", p), Unit: "ns", Value: v, Better: results.Lower})
			}
			loss := results.Curve{Name: "loss", XLabel: "offered load", XUnit: "pps", YUnit: "%"}
			for load := 1e6; load > 0; load -= 1e5 {
				loss.Points = append(loss.Points, [2]float64{load, max(0, 100*(1-(4e5+2e5*float64(i))/load))})
			}
			t.Curves = []results.Curve{latency, loss}
			t.Streams = []results.Stream{{Name: "main", Expect: "pass", Rate: 1e5, Ledger: *t.Ledger},
				{Name: "probe", Expect: "drop", Rate: float64(i), Ledger: results.Ledger{Offered: 1000, Received: int64(i), Dropped: map[string]int64{"dut": int64(1000 - i)}}}}
			if i == 1 {
				t.Doubts = []results.Doubt{{Code: "firewall-leak", Message: "stream probe got through", Remedy: "fix the rule set"}}
			}
		}, name)
	}
	return sim.summary()
}

var hostileNames = []string{
	"<script>alert(1)</script>", "=1+1", "a|b `touch pwned` *c*", "two\nlines\r\x1b[2J\u202e", `"';system('touch pwned');\`, "</svg><img src=x>", "@all", "\xff\x00\uffff日本語",
}

// hostile has text in every place that a user or an imported file can fill.
func hostile(texts ...string) *summary.Summary {
	all := strings.Join(texts, " ")
	sim := simulate(all, results.Axis{Key: all})
	sim.Notes, sim.Command, sim.Lab, sim.Version = texts, texts, all, all
	sim.Hosts = map[string]map[string]string{all: {all: all}}
	for _, text := range texts {
		sim.add(text, texts[0], 3, 1e6, func(t *results.Trial) {
			t.Metrics[0].Name, t.Metrics[0].Unit = all, all
			t.Metrics = append(t.Metrics, results.Metric{Name: text, Unit: text, Value: 1, Better: results.Lower})
			t.Doubts, t.Facts = []results.Doubt{{Code: results.Code(text), Message: text, Remedy: text}}, map[string]string{text: text}
			t.Ledger.Dropped[text] = 1
			t.Streams = []results.Stream{{Name: text, Expect: text}}
			t.Curves = []results.Curve{{Name: text, XLabel: text, XUnit: text, YUnit: text, Points: [][2]float64{{1, 2}}}}
		}, text)
		sim.trials = append(sim.trials, &results.Trial{Case: text, Round: 4, Error: text})
		sim.Cases = append(sim.Cases, results.Case{Name: text + "2", Skipped: text})
	}
	return sim.summary()
}

func sparse() *summary.Summary {
	sim := simulate("Interrupted", results.Axis{Key: "case"})
	sim.Complete = false
	sim.add("dead", "dead", 3, 0, nil, "dead")
	sim.add("once", "dead", 1, 5e5, nil, "once")
	sim.add("two", "once", 2, 5e5, nil, "two")
	sim.add("never", "dead", 0, 0, nil, "never")
	return sim.summary()
}

func single(rounds int) *summary.Summary {
	sim := simulate("")
	sim.add("default", "", rounds, 1.23e6, limited(results.LimitGenerator))
	return sim.summary()
}

func hundreds() *summary.Summary {
	sim := simulate("Many", results.Axis{Key: "vars.mode"}, results.Axis{Key: "vars.a"}, results.Axis{Key: "vars.b"})
	for i := range 300 {
		mode, a, b := fmt.Sprint("m", i/100), fmt.Sprint("a-rather-long-value-", i/10%10), fmt.Sprint("another-long-value-", i%10)
		sim.add("mode="+mode+" a="+a+" b="+b, "mode=m0 a="+a+" b="+b, 3, 1e6+1e3*float64(i), busy, mode, a, b)
	}
	return sim.summary()
}

func joined(t testing.TB, join func([]*summary.Summary) (*summary.Summary, error)) *summary.Summary {
	a, b := firewalls(), firewalls()
	a.Dir, b.Dir, b.Hosts["dut"]["kernel"] = "xeon", "atom", "FreeBSD 15.0"
	s, err := join([]*summary.Summary{a, b})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func shapes(t testing.TB) map[string]*summary.Summary {
	return map[string]*summary.Summary{
		"firewalls": firewalls(), "rules": ruleCounts(), "sizes": frameSizes(), "latency": latencies(),
		"hostile": hostile(hostileNames...), "sparse": sparse(), "single": single(1), "nothing": single(0), "empty": {}, "hundreds": hundreds(),
		"machines": joined(t, compare.Machines),
		"runs":     joined(t, func(runs []*summary.Summary) (*summary.Summary, error) { return compare.Runs(runs, 1) }),
	}
}

func render(t testing.TB, format string, s *summary.Summary) string {
	t.Helper()
	var out strings.Builder
	if err := Write(&out, format, s); err != nil {
		t.Fatal(err)
	}
	return out.String()
}
