//go:build linux

// Package kinds tests the standard tests against real devices whose behaviour
// follows from arithmetic. Their rates are low, so that a busy machine keeps up.
package kinds

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

// measure runs one round in the local lab, whose links have the given speed or none.
func measure(t testing.TB, speed, experiment string, flags ...string) *summary.Summary {
	t.Helper()
	d := desk.New(t)
	s := start(d, speed, experiment, append([]string{"--rounds=1"}, flags...)...).Completes()
	desk.Balanced(t, s)
	s.Dir = d.Path(s.Dir)
	return s
}

func start(d *desk.Desk, speed, experiment string, flags ...string) *desk.Job {
	d.Helper()
	testenv.Root(d)
	testenv.Tool(d, "nft")
	d.Write("e.toml", experiment)
	if speed != "" {
		d.Write("lab.toml", fmt.Sprintf("speed = %q\n", speed))
		flags = append(flags, "--lab=lab.toml")
	}
	return d.Start(append([]string{"run", "--json", "e.toml"}, flags...)...)
}

// rule gives the device one rule for the packets that it forwards.
func rule(text string) string {
	return fmt.Sprintf("\nsteps.dut.startup = [\"nft 'table inet t { chain c { type filter hook forward priority 0; %s; }; }'\"]\n", text)
}

func limiter(pps, burst int) string {
	return rule(fmt.Sprintf("limit rate over %d/second burst %d packets drop", pps, burst))
}

func near(t testing.TB, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance*want) {
		t.Errorf("%s is %.6g, want %.6g within %g%%", what, got, want, 100*tolerance)
	}
}

func TestThroughputOfALimiter(t *testing.T) {
	// In 200 ms the bucket's 100 packets add 500 a second.
	s := measure(t, "", limiter(2000, 100)+`measure = { kind = "throughput", loss = ["0%", "20%"], duration = "200ms" }`)
	c := s.Cases[0]
	lower, upper := desk.Median(t, c, "lower-bound"), desk.Median(t, c, "upper-bound")
	if c.Limit != results.LimitDUT || *c.Median > lower || lower >= upper || upper > 1.006*lower || c.Ledger.Dropped["dut"] == 0 {
		t.Errorf("limit %s, %v within %v to %v, %+v", c.Limit, *c.Median, lower, upper, c.Ledger)
	}
	// Loads that follow each other closely find the bucket part empty.
	near(t, "the throughput", *c.Median, 2250, 0.15)
	near(t, "the load that loses a fifth", desk.Median(t, c, "lower-bound@20%"), 2250/0.8, 0.15)
	desk.Median(t, c, "confirming-loss")
	if fact := c.Facts["rfc2544"]; !strings.HasPrefix(fact, "does not conform") || !strings.Contains(fact, "measure.rfc2544") {
		t.Errorf("rfc2544: %s", fact)
	}
	if files, _ := filepath.Glob(filepath.Join(s.Dir, "*", "*", "*", "loads.csv")); len(files) != 1 {
		t.Errorf("loads.csv: %v", files)
	}
}

func TestThroughputThatIsNotTheDevices(t *testing.T) {
	s := measure(t, "1Mbps", `
measure = { kind = "throughput", duration = "50ms" }
[[case]]
name = "link"
traffic.direction = "both"
[[case]]
name = "rate"
traffic.rate = "50%"`)
	for name, want := range map[string]float64{"link": 2 * 1488, "rate": 744} {
		c := s.Case(name)
		if string(c.Limit) != name {
			t.Errorf("%s: limit %s", name, c.Limit)
		}
		near(t, name, *c.Median, want, 0.03)
	}
	// No generator fills this link, and half of its frames would be loss enough.
	c := measure(t, "400Gbps", `
measure = { kind = "throughput", loss = "99%", duration = "20ms" }`).Cases[0]
	if c.Limit == results.LimitDUT || c.Limit == results.LimitLink || len(c.Doubts) == 0 || *c.Median == 0 {
		t.Errorf("a slow generator: %v, limit %s, %v", *c.Median, c.Limit, c.Doubts)
	}
}

func TestADeviceThatAlwaysLosesHasNoThroughput(t *testing.T) {
	lossy := rule("numgen inc mod 4 0 drop")
	c := measure(t, "1Mbps", lossy+`measure = { kind = "throughput", duration = "50ms" }`).Cases[0]
	if *c.Median != 0 || !desk.Doubted(c, "no-throughput") {
		t.Errorf("%v, %v", *c.Median, c.Doubts)
	}
	j := start(desk.New(t), "1Mbps", lossy+`measure = { kind = "latency", duration = "50ms", rounds = 1 }`)
	j.Exits(1, "no throughput", "traffic.rate")
}

func TestLossCurveOfALimiter(t *testing.T) {
	const line = 4464.29
	c := measure(t, "3Mbps", limiter(2000, 60)+`measure = { kind = "loss", duration = "300ms" }`).Cases[0]
	points := c.Curves[0].Points
	if n := len(points); c.Curves[0].Name != "loss" || n < 5 || points[0][1] != 0 || points[1][1] != 0 || c.Limit != results.LimitDUT {
		t.Fatalf("limit %s, %+v", c.Limit, c.Curves)
	}
	for _, p := range points {
		if want := max(0, 100*(1-2100/p[0])); math.Abs(p[1]-want) > 8 {
			t.Errorf("%.1f%% lost at %.0f pps, want %.1f%%", p[1], p[0], want)
		}
	}
	near(t, "the top load", desk.Median(t, c, "top-offered"), line, 0.1)
	near(t, "the peak", *c.Median, 2100, 0.1)
}

func TestLossCurveWithoutALineRate(t *testing.T) {
	c := measure(t, "", limiter(2000, 20)+`measure = { kind = "loss", duration = "20ms" }`).Cases[0]
	points := c.Curves[0].Points
	if len(points) < 3 || points[0][0] != 1000 || points[len(points)-1][1] < 20 {
		t.Errorf("%+v", c.Curves)
	}
}

func TestBurstOfAQueue(t *testing.T) {
	testenv.Tool(t, "tc")
	// The queue holds 100 frames and the bucket 2. At 20 times the rate at which it
	// drains, it overflows with the frame 102/(1-1/20).
	c := measure(t, "", `
measure = { kind = "burst", duration = "50ms" }
traffic = { size = 1004, rate = "100kpps" }
steps.dut.startup = ["tc qdisc add dev $TWICE_OUT root tbf rate 40mbit burst 2000 limit 100000"]`).Cases[0]
	if c.Limit != results.LimitDUT || c.Unit != "frames" || c.Ledger.Dropped["dut-egress"] == 0 {
		t.Errorf("limit %s, unit %s, %+v", c.Limit, c.Unit, c.Ledger)
	}
	near(t, "the shortest burst", desk.Median(t, c, "shortest"), 107, 0.1)
}

func TestBurstThatNeverLoses(t *testing.T) {
	c := measure(t, "1Mbps", `measure = { kind = "burst", duration = "20ms" }`).Cases[0]
	if !c.AtLeast() || *c.Median < 1 || *c.Median > 30 {
		t.Errorf("%v frames, limit %s", *c.Median, c.Limit)
	}
}

// fullQueue overloads a queue of 200 frames of 1000 bytes, which drains in 80 ms.
const fullQueue = `
measure = { kind = "latency", duration = "500ms" }
traffic = { size = 1004, rate = "5kpps" }
steps.dut.startup = ["tc qdisc add dev $TWICE_OUT root tbf rate 20mbit burst 50000 limit 200000"]`

func TestLatencyOfAQueue(t *testing.T) {
	testenv.Tool(t, "tc")
	s := measure(t, "", fullQueue)
	c := s.Cases[0]
	near(t, "the median delay", *c.Median, 80e6, 0.1)
	near(t, "the lost probes", desk.Median(t, c, "lost-probes"), 50, 0.2)
	if c.Limit != "" || c.Better != results.Lower || desk.Median(t, c, "p99.9") < *c.Median ||
		desk.Median(t, c, "reordered-probes") != 0 ||
		!strings.Contains(c.Facts["clock"], "one clock") || !strings.Contains(c.Facts["latency"], "RFC 1242") {
		t.Errorf("%+v", c)
	}
	files, _ := filepath.Glob(filepath.Join(s.Dir, "*", "*", "*", "latency.hgrm"))
	if len(files) != 1 {
		t.Fatalf("histograms: %v", files)
	}
	if text, _ := os.ReadFile(files[0]); !strings.Contains(string(text), "Percentile") {
		t.Errorf("the histogram is %q", text)
	}
}

func TestAWireIsNoSlowerAtTheGeneratorsFullRate(t *testing.T) {
	var low float64
	desk.Insist(t, func() []*summary.Case {
		s := measure(t, "", `dut.mode = "wire"
traffic.rate = ["20kpps", "100Mpps"]
measure = { kind = "latency", duration = "400ms" }`)
		low = *s.Cases[0].Median
		return s.Cases[1:]
	}, func(c *summary.Case) string {
		t.Logf("%.0f ns at 20 kpps, and %.0f ns at %.0f pps", low, *c.Median, desk.Median(t, c, "load"))
		return desk.Unless(*c.Median <= 2*low, "%.0f ns, and %.0f ns at a low rate", *c.Median, low)
	})
}

func TestLatencyAtTheThroughput(t *testing.T) {
	c := measure(t, "", limiter(2000, 100)+`measure = { kind = "latency", duration = "200ms" }`).Cases[0]
	near(t, "the load", desk.Median(t, c, "load"), 2250, 0.2)
	if *c.Median <= 0 || *c.Median > 20e6 || !desk.Doubted(c, "few-probes") {
		t.Errorf("%v ns, %v", *c.Median, c.Doubts)
	}
}

func overSSH(t testing.TB, speed, experiment string) *summary.Case {
	l := sshlab.Router(t, "")
	l.Write("lab.toml", fmt.Sprintf("speed = %q\n%s", speed, l.Read("lab.toml")))
	l.Write("e.toml", experiment)
	s := l.Start("run", "e.toml", "--lab=lab.toml", "--rounds=1", "--json").Completes()
	desk.Balanced(t, s)
	return s.Cases[0]
}

func TestLatencyBetweenTwoHostsStatesTheClockError(t *testing.T) {
	testenv.Tool(t, "tc")
	c := overSSH(t, "1Gbps", fullQueue)
	clockError := desk.Median(t, c, "clock-error")
	near(t, "the median delay", *c.Median, 80e6, 0.1+clockError/80e6)
	if clockError <= 0 || !strings.Contains(c.Facts["clock"], "two clocks") {
		t.Errorf("an error of %v ns: %v", clockError, c.Facts)
	}
}

func refused(t *testing.T, speed, experiment string, words ...string) {
	t.Helper()
	d := desk.New(t)
	start(d, speed, experiment).Exits(2, words...)
	if left := d.Glob("results/*"); len(left) > 0 {
		t.Errorf("a refused run left results: %v", left)
	}
}

func TestBadInputIsRefusedUpFront(t *testing.T) {
	for experiment, words := range map[string][]string{
		`traffic.rate = "2Mpps"`:                                   {"e.toml:1", `"1488095pps"`},
		`traffic.rate = "2Gbps"`:                                   {"e.toml:1", `"100%"`},
		`traffic.size = 70000`:                                     {"e.toml:1"},
		"measure.kind = 'burst'\ntraffic.streams.b.rate = '1kpps'": {"traffic.streams.b"},
		"measure.kind = 'latency'\ntraffic.expect = 'drop'\ntraffic.streams.b.rate = '1kpps'": {"e.toml:2", "must pass"},
	} {
		refused(t, "1Gbps", experiment, words...)
	}
}

func TestAnotherSystemsFirewallIsRefusedUpFront(t *testing.T) {
	refused(t, "", `dut.firewall = "pf"`, `Linux has no pf: set dut.firewall to "nftables"`)
}

func TestASizeAboveTheMTUIsRefused(t *testing.T) {
	l := sshlab.Router(t, "")
	l.Write("e.toml", "traffic = { size = 9000, rate = '1kpps' }\ndut.mode = 'custom'\nmeasure = { rounds = 1, duration = '20ms' }")
	j := l.Start("run", "e.toml", "--lab=lab.toml")
	if j.Wait() == 0 {
		t.Error("the run succeeded")
	}
	desk.Contains(t, j.Stderr(), "MTU", "1518")
}
