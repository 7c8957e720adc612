package trend

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"twice/internal/base/fault"
	"twice/internal/results"
	"twice/internal/summary"
)

// nights simulates a nightly run of pf beside its baseline, in 8 rounds. The machine wanders
// by 3% a night and by 5% a round. A case has 0.5% of its own each night, and 1.5% each trial.
// edit sees each trial, with the number of nights that come after it.
func nights(t *testing.T, rng *rand.Rand, n int, edit func(age int, trial *results.Trial)) *Report {
	m := results.Manifest{Complete: true, Margin: 0.01, Cases: []results.Case{{Name: "plain"}, {Name: "pf", Baseline: "plain"}}}
	noise := func(size float64) float64 { return math.Exp(size * rng.NormFloat64()) }
	l, machine := newLoader(Options{}), 1.0
	for night := range n {
		machine *= noise(0.03)
		levels := []float64{1e6 * noise(0.005), 7e5 * noise(0.005)}
		var trials []*results.Trial
		for round := 1; round <= 8; round++ {
			speed := machine * noise(0.05)
			for i, c := range m.Cases {
				rate := results.Forwarded.Of(levels[i] * speed * noise(0.015))
				trial := &results.Trial{Case: c.Name, Round: round, Limit: results.LimitDUT, Metrics: []results.Metric{rate}}
				edit(n-1-night, trial)
				trials = append(trials, trial)
			}
		}
		s := summary.Of(m, trials)
		s.Dir = fmt.Sprint("night", night)
		if err := l.addRun(s, []string{s.Dir, "another"}); err != nil {
			t.Fatal(err)
		}
	}
	l.report.Analyze(0.01)
	return &l.report
}

// scaled changes the rate of pf in the nights of the ages from first down to last.
func scaled(factor float64, first, last int) func(int, *results.Trial) {
	return func(age int, trial *results.Trial) {
		if trial.Case == "pf" && age <= first && age >= last {
			trial.Metrics[0].Value *= factor
		}
	}
}

func TestGateCatchesAStepOnADriftingMachine(t *testing.T) {
	trips := func(seed uint64, edit func(int, *results.Trial)) (n int) {
		rng := rand.New(rand.NewPCG(7, seed))
		for range 200 {
			if _, err := nights(t, rng, 20, edit).Gate(2); err != nil {
				n++
			}
		}
		return n
	}
	// The first night of a step is the hardest, as only one revision shows it.
	caught, alarms := trips(10, scaled(0.95, 0, 0)), trips(11, scaled(1, 0, 0))
	t.Logf("of 200 series: %d steps caught on their first night, %d flat ones tripped", caught, alarms)
	if caught < 190 || alarms > 14 {
		t.Fail()
	}
}

func TestWhatTripsTheGate(t *testing.T) {
	halved := scaled(0.5, 0, 0)
	tonight := func(name string, edit func(*results.Trial)) func(int, *results.Trial) {
		return func(age int, trial *results.Trial) {
			if age == 0 && strings.HasPrefix(trial.Case, name) {
				edit(trial)
			}
		}
	}
	both := func(a, b func(int, *results.Trial)) func(int, *results.Trial) {
		return func(age int, trial *results.Trial) {
			a(age, trial)
			b(age, trial)
		}
	}
	doubt := func(name string, code results.Code) func(int, *results.Trial) {
		return tonight(name, func(trial *results.Trial) { trial.Doubts.Raise(code, "seen") })
	}
	for name, c := range map[string]struct {
		edit    func(int, *results.Trial)
		allowed results.Code
		trips   bool
		says    string
	}{
		"a step":          {edit: scaled(0.5, 2, 0), trips: true, says: "slower since night9"},
		"an old step":     {edit: scaled(0.5, 3, 0)},
		"a gain":          {edit: scaled(2, 0, 0)},
		"a dip":           {edit: scaled(0.5, 1, 1)},
		"a spike":         {edit: scaled(2, 1, 1)},
		"a small step":    {edit: scaled(0.95, 2, 0)},
		"a slow machine":  {edit: tonight("", func(trial *results.Trial) { trial.Metrics[0].Value /= 2 }), says: "the machine may have changed"},
		"a busy machine":  {edit: both(halved, doubt("", results.BusyCPU)), trips: true},
		"a void baseline": {edit: both(halved, doubt("plain", results.NegativeLedger)), says: "negative-ledger"},
		"a limit":         {edit: both(halved, tonight("pf", func(trial *results.Trial) { trial.Limit = results.LimitGenerator })), says: "the generator held"},
		"a leak":          {edit: doubt("pf", results.FirewallLeak), trips: true, says: "at night11 (firewall-leak)"},
		"a leak, allowed": {edit: doubt("pf", results.FirewallLeak), allowed: results.FirewallLeak},
		"a lost case":     {edit: tonight("pf", func(trial *results.Trial) { trial.Case = "gone" }), says: "not in the newest folder"},
	} {
		warnings, err := nights(t, rand.New(rand.NewPCG(7, 12)), 12, c.edit).Gate(10, c.allowed)
		if said := fmt.Sprint(err, warnings); (fault.Of(err) == fault.Gate) != c.trips || !strings.Contains(said, c.says) {
			t.Errorf("%s: %s", name, said)
		}
	}
}

func TestGateJudgesASeriesWithoutABaseline(t *testing.T) {
	for _, n := range []int{2, 3, 4, 30} {
		for _, better := range []results.Better{results.Higher, results.Lower} {
			s := simulate(rand.New(rand.NewPCG(7, 13)), n, 0.002, 0.01, func(i int) float64 { return 100 + 30*float64(i/(n-1)) })
			s.Better = better
			if _, err := (&Report{Series: []*Series{s}}).Gate(2); (err != nil) != (better == results.Lower) {
				t.Errorf("%d revisions, where %s is better: %v", n, better, err)
			}
		}
	}
}

func TestACaseKeepsItsSeriesWhenItsNameIsSpeltAnew(t *testing.T) {
	var names Namesakes
	for _, name := range []string{"rules=1000", "rules=1e3"} {
		run := summary.Of(results.Manifest{Cases: []results.Case{
			{Name: name, Settings: map[string]any{"dut.rules": 1000}},
			{Name: name + "#2", Settings: map[string]any{"dut.rules": 1000}, Baseline: name},
		}}, nil)
		names.Align(run)
		if got := run.Cases[0].Name + " " + run.Cases[1].Versus.Name; got != "rules=1000 rules=1000" || run.Cases[1].Name == "rules=1000" {
			t.Errorf("%s, beside %s", got, run.Cases[1].Name)
		}
	}
}
