package report

import (
	"fmt"
	"html"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
)

// flowing returns a report as one line, whatever its format wraps or escapes.
func flowing(t *testing.T, format string, s *summary.Summary) string {
	text := strings.ReplaceAll(html.UnescapeString(render(t, format, s)), `\`, "")
	return strings.Join(strings.Fields(text), " ")
}

func TestEveryFormatSaysWhatWasSentAndOnWhat(t *testing.T) {
	const rest = "-byte UDP over IPv4, one way, 2,000 flows, unreplied"
	sim := simulate("Sizes", results.Axis{Key: "traffic.size"})
	for _, size := range []int{64, 512, 1518} {
		sim.add(fmt.Sprint("size=", size), "", 4, 1e6, func(t *results.Trial) {
			t.Traffic, t.Device.Ports = fmt.Sprint(size, rest), "ix0 and ix1 (ixgbe, 10Gbps)"
		}, size)
	}
	for _, format := range Formats {
		for _, want := range []string{"1518" + rest, "Linux 6.12.9", "AMD EPYC 9654", "ix0 and ix1 (ixgbe, 10Gbps)"} {
			if !strings.Contains(flowing(t, format, sim.summary()), want) {
				t.Errorf("%s lacks %q", format, want)
			}
		}
	}
	if text := flowing(t, "text", sim.summary()); !strings.Contains(text, "traffic: 64-byte, 512-byte or 1518"+rest) {
		t.Error(text)
	}
}

func TestEachImageHasItsOwnKernel(t *testing.T) {
	sim := simulate("Kernels", results.Axis{Key: "dut.image"})
	sim.add("a", "", 2, 1e6, func(t *results.Trial) { t.Device.Kernel = "Linux 6.1" }, "a")
	sim.add("b", "a", 2, 1e6, nil, "b") // as the first release recorded it
	if c := sim.summary().Cases; c[0].Device.Kernel != "Linux 6.1" || c[1].Device.Kernel != "" {
		t.Errorf("%v and %v", c[0].Device, c[1].Device)
	}
}

func TestHeadlineTableChartAndGateAgree(t *testing.T) {
	latency := func(t *results.Trial) {
		t.Metrics, t.Limit = []results.Metric{{Name: "latency", Unit: results.Nanos, Value: t.Metrics[0].Value, Better: results.Lower}}, ""
	}
	fixedRate := func(t *results.Trial) {
		t.Metrics = []results.Metric{results.Forwarded.Of(1e5), results.CPU.Of(t.Metrics[0].Value)}
		t.Limit = results.LimitRate
	}
	for name, c := range map[string]struct {
		before, after   float64
		edit            func(*results.Trial)
		headline, table string
		trips           bool
	}{
		"a lower rate":        {1e6, 5e5, nil, "is 50.0% slower than", "-50.0%", true},
		"a far lower rate":    {1e6, 1e4, nil, "is 100 times slower than", "100 times lower", true},
		"a longer delay":      {100, 150, latency, "(latency is 50.0% higher)", "+50.0%", true},
		"a far shorter delay": {103e6, 34e3, latency, "(latency is 3,000 times lower)", "3,000 times lower", false},
		"more work":           {40, 60, fixedRate, "its use of the processor is 50.0% higher)", "cpu +50.0%", true},
	} {
		sim := simulate(name, results.Axis{Key: "case"})
		sim.add("old", "", 4, c.before, nil, "old")
		sim.add("new", "old", 4, c.after, nil, "new")
		for i, trial := range sim.trials {
			trial.Metrics[0].Value = []float64{c.before, c.after}[i/4] * (1 + float64(i%4)/100)
			if c.edit != nil {
				c.edit(trial)
			}
		}
		s := sim.summary()
		_, gate := s.Gate(2)
		if !strings.Contains(Answer(s), c.headline) || (gate != nil) != c.trips || c.trips && !strings.Contains(gate.Error(), c.headline) {
			t.Errorf("%s: the headline is %q, and the gate says %v", name, Answer(s), gate)
		}
		for what, shown := range map[string]string{
			"table": fmt.Sprint(resultTable(s, s.Cases, doubtsByCode).Rows), "bars": string(barChart(s, s.Cases)), "changes": string(changeChart(s)),
		} {
			if shown = html.UnescapeString(shown); !strings.Contains(shown, c.table) || strings.Contains(shown, "slower") != c.trips {
				t.Errorf("%s: the %s lacks %q, or has another verdict", name, what, c.table)
			}
		}
		if fails := strings.Contains(render(t, "junit", s), "<failure"); fails != c.trips {
			t.Errorf("%s: JUnit fails: %v", name, fails)
		}
	}
}

func TestAnIntervalTooWideToTellSaysSo(t *testing.T) {
	sim := simulate("Two rounds", results.Axis{Key: "case"})
	sim.add("old", "", 2, 1e6, nil, "old")
	sim.add("new", "old", 2, 1e3, func(t *results.Trial) { t.Metrics[0].Value *= float64(10 * t.Round * t.Round) }, "new")
	s := sim.summary()
	for _, format := range []string{"text", "markdown", "html", "junit"} {
		if text := flowing(t, format, s); !strings.Contains(text, "too wide to tell") || strings.Contains(text, "times higher") {
			t.Errorf("%s: %.900s", format, text)
		}
	}
}

func TestTheHeadlineQuotesNoMediansThatContradictIt(t *testing.T) {
	sim := simulate("Drift", results.Axis{Key: "case"})
	sim.add("old", "", 21, 1, nil, "old")
	sim.add("new", "old", 21, 1, nil, "new")
	for i, trial := range sim.trials {
		// The machine has two speeds, and the new case is 5% slower in all rounds but the middle one.
		round := i % 21
		trial.Metrics[0].Value = []float64{500, 700, 1000}[min(2, max(0, round-9))]
		if trial.Case == "new" {
			trial.Metrics[0].Value *= map[bool]float64{false: 0.95, true: 1.02}[round == 10]
		}
	}
	if answer := Answer(sim.summary()); !strings.Contains(answer, "slower") || strings.Contains(answer, "against") {
		t.Error(answer)
	}
}

func TestALeakComesBeforeAnyRate(t *testing.T) {
	sim := simulate("Leak", results.Axis{Key: "case"})
	sim.add("old", "", 5, 1e6, nil, "old")
	sim.add("new", "old", 5, 2e6, func(t *results.Trial) { t.Doubts.Raise(results.FirewallLeak, "a stream got through") }, "new")
	const want = "With new, the device lets through what it should drop. new is "
	if got := Answer(sim.summary()); !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want it to start with %q", got, want)
	}
}

func TestLossIsListedAlongThePath(t *testing.T) {
	l := &results.Ledger{Dropped: map[string]int64{"sink": 1, "peer": 1, "dut": 1, "source": 1, "dut-egress": 0}}
	if got := strings.Join(places(l), " "); got != "source dut peer sink" {
		t.Errorf("got %s", got)
	}
}
