package summary

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"twice/internal/base/fault"
	"twice/internal/plan"
	"twice/internal/results"
)

func manifest(cases int, margin float64) results.Manifest {
	m := results.Manifest{Margin: margin, Complete: true, Cases: []results.Case{{Name: "0"}}}
	for i := 1; i < cases; i++ {
		m.Cases = append(m.Cases, results.Case{Name: fmt.Sprint(i), Baseline: "0"})
	}
	return m
}

func trial(c, round int, rate float64, limit results.Limit) *results.Trial {
	return &results.Trial{
		Case: fmt.Sprint(c), Round: round, Limit: limit,
		Metrics: []results.Metric{{Name: "forwarded", Unit: "pps", Value: rate, Better: results.Higher}},
	}
}

// pair returns trials of a baseline near 1000 and of a case at the given ratios to it.
func pair(base, limit results.Limit, ratios ...float64) (trials []*results.Trial) {
	for i, ratio := range ratios {
		level := 1000 + 50*float64(i)
		trials = append(trials, trial(0, i+1, level, base), trial(1, i+1, level*ratio, limit))
	}
	return trials
}

func TestVerdicts(t *testing.T) {
	const dut, generator, shared = results.LimitDUT, results.LimitGenerator, results.LimitSharedCore
	down, up, level := []float64{.9, .91, .89, .9}, []float64{1.1, 1.11, 1.09, 1.1}, []float64{1, 1.001, .999, 1}
	for _, c := range []struct {
		name        string
		base, limit results.Limit
		ratios      []float64
		want        Verdict
	}{
		{"slower", dut, dut, down, Slower},
		{"faster", dut, dut, up, Faster},
		{"same", dut, dut, level, Same},
		{"a certain change inside the margin", dut, dut, []float64{.995, .9951, .9949, .995}, Same},
		{"noise", dut, dut, []float64{.9, 1.1, .95, 1.05}, Unclear},
		{"one round", dut, dut, down[:1], Unclear},
		{"both on a shared core", shared, shared, down, Slower},
		{"both held to a rate", results.LimitRate, results.LimitRate, level, Unclear},
		{"both at line rate", results.LimitLink, results.LimitLink, level, Unclear},
		{"both at the generator's limit", generator, generator, down, Unclear},
		{"below a lower bound", generator, dut, down, Slower},
		{"above a lower bound", generator, dut, up, Unclear},
		{"a lower bound above", dut, generator, up, Faster},
		{"a lower bound below", dut, generator, down, Unclear},
		{"a shared core above", dut, shared, up, Unclear},
		{"below a shared core", shared, dut, down, Unclear},
		{"an unknown limit above", dut, results.LimitUnknown, up, Unclear},
		{"nothing forwarded", dut, dut, []float64{0, 0, 0, 0}, Slower},
	} {
		v := Of(manifest(2, 0.01), pair(c.base, c.limit, c.ratios...)).Cases[1].Versus
		if v.Verdict != c.want || (v.Settle != "") != (c.want == Unclear) {
			t.Errorf("%s: got %+v, want %s", c.name, v, c.want)
		}
	}
}

func TestIntervalIsPairedAndCorrected(t *testing.T) {
	trials := pair(results.LimitDUT, results.LimitDUT, math.Exp(-.11), math.Exp(-.1), math.Exp(-.09))
	// Student's t with 2 degrees of freedom, at 5% and at 5% / 5.
	for cases, quantile := range map[int]float64{2: 4.302653, 6: 9.924843} {
		v := Of(manifest(cases, 0), trials).Cases[1].Versus
		if want := 100 * math.Expm1(-.1-quantile*.01/math.Sqrt(3)); math.Abs(*v.Low-want) > 1e-4 {
			t.Errorf("%d cases: the low end is %v, want %v", cases, *v.Low, want)
		}
	}
}

func TestLowerIsBetter(t *testing.T) {
	trials := pair("", "", .9, .91, .89)
	for _, tr := range trials {
		tr.Metrics[0].Unit, tr.Metrics[0].Better = "ns", results.Lower
	}
	if v := Of(manifest(2, 0.01), trials).Cases[1].Versus; v.Verdict != Faster || *v.Percent > -9 {
		t.Errorf("got %+v", v)
	}
}

func TestSplitRoundKeepsSamplesAndGivesNoRatio(t *testing.T) {
	trials := pair(results.LimitDUT, results.LimitDUT, .9, .9, 5)
	trials[5].Sitting = 1
	c := Of(manifest(2, 0.01), trials).Cases[1]
	if len(c.Samples) != 3 || math.Abs(*c.Versus.Percent+10) > 1e-9 {
		t.Errorf("%d samples, %v%%", len(c.Samples), *c.Versus.Percent)
	}
}

func TestCaseResumedWithoutItsBaselineIsStillJudged(t *testing.T) {
	trials := pair(results.LimitDUT, results.LimitDUT, .5, .5, .5)
	for i := 1; i < len(trials); i += 2 {
		trials[i].Sitting = 1
	}
	if c := Of(manifest(2, 0.01), trials).Cases[1]; c.Versus.Verdict != Slower || len(c.Doubts) != 1 || c.Doubts[0].Code != "not-interleaved" {
		t.Errorf("%+v with %v", c.Versus, c.Doubts)
	}
}

func TestZeroBaselineAndNoSamplesStayJSON(t *testing.T) {
	trials := pair(results.LimitDUT, results.LimitDUT, 1, 1, 1)
	for i := 0; i < len(trials); i += 2 {
		trials[i].Metrics[0].Value = 0
	}
	trials = append(trials, &results.Trial{Case: "2", Round: 1, Error: "a step failed"})
	s := Of(manifest(3, 0.01), trials)
	if _, err := json.Marshal(s); err != nil {
		t.Fatal(err)
	}
	if v := s.Cases[1].Versus; v.Percent != nil || v.Verdict != Faster {
		t.Errorf("against zero: %+v", v)
	}
	if len(s.Cases[2].Samples) != 0 || len(s.Failures) != 1 {
		t.Errorf("a failed trial gave samples %v and failures %v", s.Cases[2].Samples, s.Failures)
	}
}

func TestCapacityNeedsMostTrials(t *testing.T) {
	trials := pair(results.LimitDUT, results.LimitDUT, 1, 1, 1, 1)
	trials[0].Limit, trials[1].Limit, trials[3].Limit = results.LimitGenerator, results.LimitGenerator, results.LimitGenerator
	if s := Of(manifest(2, 0), trials); s.Cases[0].Limit != results.LimitDUT || s.Cases[1].Limit != results.LimitGenerator {
		t.Errorf("limits %s and %s", s.Cases[0].Limit, s.Cases[1].Limit)
	}
}

func TestSeveralModes(t *testing.T) {
	var trials []*results.Trial
	for round := range 10 {
		trials = append(trials, trial(0, round, 1000+300*float64(round%2)+float64(round), results.LimitDUT))
	}
	if d := Of(manifest(1, 0), trials).Cases[0].Doubts; len(d) != 1 || d[0].Code != "several-modes" {
		t.Errorf("doubts %v", d)
	}
}

func TestIMIXLabels(t *testing.T) {
	for rate, want := range map[float64]string{654_700: "", 654_737: "Gigabit IMIX router", 6_547_300: "Gigabit IMIX router", 6_547_360: "10 Gigabit IMIX router"} {
		trials := []*results.Trial{trial(0, 1, rate, results.LimitDUT), trial(0, 2, rate, results.LimitDUT)}
		trials[0].Facts = map[string]string{results.FactMode: "route"}
		if got := Of(manifest(1, 0), trials).Cases[0].Facts["label"]; got != want {
			t.Errorf("%v pps: %q, want %q", rate, got, want)
		}
	}
}

func TestSpeedup(t *testing.T) {
	m := manifest(2, 0)
	m.Cases[0].Settings, m.Cases[1].Settings = map[string]any{"dut.cores": 1.0}, map[string]any{"dut.cores": 4.0}
	if got := Of(m, pair(results.LimitDUT, results.LimitDUT, 3, 3)).Cases[1].Speedup; got == nil || *got != 3 {
		t.Errorf("speed-up %v", got)
	}
}

func TestGate(t *testing.T) {
	slower := Of(manifest(2, 0.01), pair(results.LimitDUT, results.LimitDUT, .95, .951, .949))
	if _, err := slower.Gate(2); fault.Of(err) != fault.Gate {
		t.Errorf("5%% slower at a gate of 2%%: %v", err)
	}
	if _, err := slower.Gate(10); err != nil {
		t.Errorf("5%% slower at a gate of 10%%: %v", err)
	}
	slower.Cases[0].Doubts = []results.Doubt{{Code: "firewall-leak"}}
	if _, err := slower.Gate(10); fault.Of(err) != fault.Gate {
		t.Errorf("a leak: %v", err)
	}
	unclear := Of(manifest(2, 0.01), pair(results.LimitDUT, results.LimitDUT, .5, 1.2))
	if warnings, err := unclear.Gate(2); err != nil || !strings.Contains(strings.Join(warnings, ""), "unclear") {
		t.Errorf("unclear: %v, %v", warnings, err)
	}
	unclear.Complete = false
	if _, err := unclear.Gate(2); err == nil || fault.Of(err) == fault.Gate {
		t.Errorf("incomplete: %v", err)
	}
}

// machine is a device whose speed drifts, and jumps between two levels.
type machine struct {
	*rand.Rand
	fast  bool
	drift float64
}

func (m *machine) speed(d time.Duration) float64 {
	if m.Float64() < d.Seconds()/4 {
		m.fast = !m.fast
	}
	m.drift += 0.01*math.Sqrt(d.Seconds())*m.NormFloat64() + 0.003*d.Seconds()
	level := 510e3
	if m.fast {
		level = 700e3
	}
	return level * math.Exp(m.drift+0.02*m.NormFloat64())
}

// simulate runs the real schedule against a machine. cost slows the last case.
func simulate(seed uint64, cases int, cost, precision float64) *Summary {
	m := &machine{Rand: rand.New(rand.NewPCG(seed, 99))}
	planned := manifest(cases, 0)
	planned.Precision = precision
	rounds := 8
	var trials []*results.Trial
	for round := 1; round <= rounds; round++ {
		frames := make([]float64, cases)
		for _, turn := range plan.Turns(plan.Random(seed, round), make([]time.Duration, cases), time.Second, 10*time.Millisecond) {
			frames[turn.Case] += m.speed(turn.Duration) * turn.Duration.Seconds()
		}
		frames[cases-1] *= 1 - cost
		for c, n := range frames {
			rebuilt := math.Exp(0.005 * m.NormFloat64())
			trials = append(trials, trial(c, round, n*rebuilt, results.LimitDUT))
		}
		if precision > 0 && round == results.PilotRounds {
			rounds = Of(planned, trials).RoundsFor(precision)
		}
	}
	return Of(planned, trials)
}

func TestFalseAlarmsUnderDriftingTwoLevelNoise(t *testing.T) {
	const experiments = 2000
	for _, c := range []struct {
		cases     int
		precision float64
	}{{2, 0}, {5, 0}, {2, 0.01}} {
		alarms := 0
		for seed := range uint64(experiments) {
			for _, x := range simulate(seed, c.cases, 0, c.precision).Cases[1:] {
				if x.Versus.Verdict != Unclear {
					alarms++
					break
				}
			}
		}
		share := 100 * float64(alarms) / experiments
		if t.Logf("%+v: %.2f%% false alarms", c, share); share >= 6 {
			t.Error("want under 6%")
		}
	}
}

func TestThreePercentIsFoundUnderThatNoise(t *testing.T) {
	found := 0
	for seed := range uint64(200) {
		if simulate(seed, 2, 0.03, 0).Cases[1].Versus.Verdict == Slower {
			found++
		}
	}
	if found < 190 {
		t.Errorf("found in %d of 200", found)
	}
}
