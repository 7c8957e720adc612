package tune

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
)

// simulated is a bench with a made-up device. Its level drifts from round to round by far
// more than any setting moves it.
type simulated struct {
	rand   *rand.Rand
	noise  float64
	factor func(Choice) float64
	edit   func(Choice, *results.Trial)
	refuse func(Choice) error

	round  int
	stages map[int]string // by round
	trials map[string]int // by choice
}

func newDevice(seed int, noise float64, factor func(Choice) float64) *simulated {
	return &simulated{rand: rand.New(rand.NewPCG(uint64(seed), 6)), noise: noise, factor: factor, stages: map[int]string{}, trials: map[string]int{}}
}

func (d *simulated) Refuse(c Choice) error {
	if d.refuse == nil {
		return nil
	}
	return d.refuse(c)
}

func (d *simulated) Round(ctx context.Context, stage string, choices []Choice) (trials []*results.Trial, err error) {
	d.round++
	d.stages[d.round] = stage
	level := 1e6 * math.Exp(0.2*d.rand.NormFloat64())
	for _, c := range choices {
		d.trials[c.key()]++
		value := level * d.factor(c) * math.Exp(d.noise*d.rand.NormFloat64())
		t := &results.Trial{Case: c.key(), Round: d.round, Limit: results.LimitDUT,
			Metrics: []results.Metric{{Name: "forwarded", Unit: "pps", Value: value, Better: results.Higher}}}
		if d.edit != nil {
			d.edit(c, t)
		}
		trials = append(trials, t)
	}
	return trials, ctx.Err()
}

// effects multiplies the rate by a factor for each axis that is changed.
func effects(factors ...float64) func(Choice) float64 {
	return func(c Choice) float64 {
		product := 1.0
		for _, axis := range c.changed() {
			if axis < len(factors) {
				product *= factors[axis]
			}
		}
		return product
	}
}

var six = Space{Sizes: []int{2, 2, 2, 2, 2, 2}, Rounds: 8, Margin: 0.01}

func search(t *testing.T, d *simulated, space Space) *Outcome {
	t.Helper()
	out, err := Search(t.Context(), d, space)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

func TestSearchOverManySeeds(t *testing.T) {
	const runs = 200
	for _, c := range []struct {
		name   string
		noise  float64
		factor func(Choice) float64
		want   []Choice // any of them
		share  float64  // of the runs
		trials int      // at most, on average; all 64 cases would take 512
	}{
		{"one of six helps", 0.02, effects(1, 1, 1.1), []Choice{{0, 0, 1, 0, 0, 0}}, 0.95, 130},
		{"one helps by little more than the noise", 0.03, effects(1, 1, 1.05), []Choice{{0, 0, 1, 0, 0, 0}}, 0.9, 180},
		{"one helps and two harm", 0.02, effects(0.8, 1, 1, 1, 0.9, 1.1), []Choice{{0, 0, 0, 0, 0, 1}}, 0.95, 110},
		{"none helps", 0.02, effects(), []Choice{{0, 0, 0, 0, 0, 0}}, 0.97, 80},
		{"none helps on a noisy machine", 0.15, effects(), []Choice{{0, 0, 0, 0, 0, 0}}, 0.97, 110},
		{"a gain inside the margin", 0.001, effects(1.005), []Choice{{0, 0, 0, 0, 0, 0}}, 1, 40},
		{"no noise at all", 0, effects(1, 1.02), []Choice{{0, 1, 0, 0, 0, 0}}, 1, 60},
		{"three add up", 0.02, effects(1.1, 1, 1.2, 1, 1.08), []Choice{{1, 0, 1, 0, 1, 0}}, 0.95, 200},
		{"one helps only after another", 0.02, func(c Choice) float64 { return 1 + 0.1*float64(c[0]+c[0]*c[3]) }, []Choice{{1, 0, 0, 1, 0, 0}}, 0.95, 200},
		{"two help only together", 0.02, func(c Choice) float64 { return 1 + 0.2*float64(c[1]*c[4]) }, []Choice{{0, 1, 0, 0, 1, 0}}, 0.9, 200},
		{"two help only together and one harms", 0.02, func(c Choice) float64 { return 1 + 0.2*float64(c[1]*c[4]) - 0.3*float64(c[0]) }, []Choice{{0, 1, 0, 0, 1, 0}}, 0.9, 200},
		{"two do the same job", 0.02, func(c Choice) float64 { return 1 + 0.1*float64(c[0]|c[1]) }, []Choice{{1, 0, 0, 0, 0, 0}, {0, 1, 0, 0, 0, 0}}, 0.95, 140},
		{"two help but clash", 0.02, func(c Choice) float64 { return 1 + 0.2*float64(c[0]) + 0.1*float64(c[1]) - 0.5*float64(c[0]*c[1]) }, []Choice{{1, 0, 0, 0, 0, 0}}, 0.95, 130},
	} {
		t.Run(c.name, func(t *testing.T) {
			right, trials := 0, 0
			for seed := range runs {
				out := search(t, newDevice(seed, c.noise, c.factor), six)
				trials += out.Trials
				if slices.ContainsFunc(c.want, func(want Choice) bool { return slices.Equal(want, out.Best) }) {
					right++
				}
			}
			t.Logf("right in %d of %d runs, with %d trials on average", right, runs, trials/runs)
			if float64(right) < c.share*runs || trials/runs > c.trials {
				t.Errorf("want at least %.0f right, with at most %d trials", c.share*runs, c.trials)
			}
		})
	}
}

func TestAHugeProductTakesFewTrials(t *testing.T) {
	space := Space{Sizes: slices.Repeat([]int{4}, 12), Rounds: 8, Margin: 0.01} // 16 million cases
	out := search(t, newDevice(1, 0.01, func(c Choice) float64 {
		return []float64{1, 1.1, 1.25, 0.9}[c[3]] * []float64{1, 0.7, 1, 1.1}[c[9]]
	}), space)
	if want := make(Choice, 12).with(3, 2).with(9, 3); !slices.Equal(out.Best, want) || out.Trials > 600 {
		t.Errorf("got %v in %d trials, want %v in at most 600", out.Best, out.Trials, want)
	}
}

func TestClearLosersAreDroppedEarly(t *testing.T) {
	d := newDevice(1, 0.02, effects(0.7, 1.1))
	out := search(t, d, six)
	for choice, n := range d.trials {
		if strings.HasPrefix(choice, "[1") && n > firstLook {
			t.Errorf("%s had %d trials", choice, n)
		}
	}
	if fate := out.Fates[Value{0, 1}]; fate.Kind != Worse || math.Abs(*fate.Percent+30) > 5 {
		t.Errorf("the loser's fate is %+v", fate)
	}
}

func TestTheReportedGainIsFromFreshRoundsAndCoversTheTruth(t *testing.T) {
	covered := 0
	for seed := range 100 {
		d := newDevice(seed, 0.02, effects(1.1))
		out := search(t, d, six)
		for _, round := range out.Winner.Rounds {
			if !strings.HasPrefix(d.stages[round], "confirmation") {
				t.Fatalf("seed %d: round %d was of %s", seed, round, d.stages[round])
			}
		}
		if v := out.Winner.Versus; *v.Low < 10 && 10 < *v.High {
			covered++
		}
	}
	if covered < 95 {
		t.Errorf("the interval held the true gain in %d of 100 runs", covered)
	}
}

func TestLuckInTheSearchIsNotKept(t *testing.T) {
	d := newDevice(1, 0.01, nil)
	d.factor = func(c Choice) float64 {
		if strings.HasPrefix(d.stages[d.round], "search") {
			return effects(1.2, 1.2)(c)
		}
		return effects(1, 1.2)(c)
	}
	out := search(t, d, six)
	if !slices.Equal(out.Best, Choice{0, 1, 0, 0, 0, 0}) || out.Fates[Value{0, 1}].Kind != Unconfirmed {
		t.Errorf("got %v with fates %+v", out.Best, out.Fates)
	}
}

func TestLowerIsBetter(t *testing.T) {
	for name, factor := range map[string]float64{"less": 0.8, "down to zero": 0} {
		d := newDevice(1, 0.02, effects(1.3, factor))
		d.edit = func(_ Choice, t *results.Trial) {
			t.Limit, t.Metrics[0].Unit, t.Metrics[0].Better = "", "ns", results.Lower
		}
		out := search(t, d, six)
		if !slices.Equal(out.Best, Choice{0, 1, 0, 0, 0, 0}) || *out.Winner.Versus.Percent > -15 || out.Winner.Versus.Verdict != summary.Faster {
			t.Errorf("%s: got %v", name, out.Best)
		}
	}
}

func TestAGainBetweenGeneratorLimitedCasesProvesNothing(t *testing.T) {
	d := newDevice(1, 0.01, effects(1.2))
	d.edit = func(_ Choice, t *results.Trial) { t.Limit = results.LimitGenerator }
	out := search(t, d, six)
	if out.Winner != nil || !strings.Contains(out.Blind, "generator") || d.round > firstLook {
		t.Errorf("got %v after %d rounds, blind: %q", out.Best, d.round, out.Blind)
	}
}

func TestOneDisturbedTrialDoesNotEndTheSearch(t *testing.T) {
	d := newDevice(1, 0.01, effects(1.2))
	d.edit = func(_ Choice, t *results.Trial) {
		if t.Round == 2 {
			t.Limit = results.LimitGenerator
		}
	}
	if out := search(t, d, six); !slices.Equal(out.Best, Choice{1, 0, 0, 0, 0, 0}) || out.Blind != "" {
		t.Errorf("got %v, blind: %q", out.Best, out.Blind)
	}
}

func TestAWinnerThatOutrunsTheGeneratorGainsAtLeastThat(t *testing.T) {
	d := newDevice(1, 0.01, func(c Choice) float64 { return 1 + 0.3*float64(c[0]) + 0.1*float64(c[0]*c[1]) })
	d.edit = func(c Choice, t *results.Trial) {
		if c[0] == 1 {
			t.Limit = results.LimitGenerator
		}
	}
	out := search(t, d, six)
	if !slices.Equal(out.Best, Choice{1, 0, 0, 0, 0, 0}) || out.Winner.Versus.Bound != "at least" {
		t.Errorf("got %v, %+v", out.Best, out.Winner)
	}
}

func TestValuesThatFailOrLeakAreSkippedByName(t *testing.T) {
	d := newDevice(1, 0.01, effects(1.5, 1.5, 1.5, 1.1, 1.5))
	d.refuse = func(c Choice) error {
		if c[2] == 1 {
			return errors.New("no such knob")
		}
		return nil
	}
	d.edit = func(c Choice, t *results.Trial) {
		switch {
		case c[0] == 1, c[4] == 1 && strings.HasPrefix(d.stages[d.round], "confirmation"):
			t.Error, t.Blame = "the kernel panicked", "device"
		case c[1] == 1:
			t.Doubts = []results.Doubt{{Code: "firewall-leak"}}
		case t.Round == 2:
			t.Error, t.Blame = "ssh dropped", "rig"
		}
	}
	out := search(t, d, six)
	if !slices.Equal(out.Best, Choice{0, 0, 0, 1, 0, 0}) {
		t.Errorf("got %v", out.Best)
	}
	for axis, reason := range map[int]string{0: "panicked", 1: "let through", 2: "no such knob", 4: "panicked"} {
		if fate := out.Fates[Value{axis, 1}]; fate.Kind != Skipped || !strings.Contains(fate.Reason, reason) {
			t.Errorf("axis %d: %+v", axis, fate)
		}
	}
}

func TestTodayMustRun(t *testing.T) {
	d := newDevice(1, 0.01, effects())
	d.edit = func(_ Choice, t *results.Trial) { t.Error = "no route" }
	if _, err := Search(t.Context(), d, six); err == nil || !strings.Contains(err.Error(), "no route") {
		t.Errorf("got %v", err)
	}
}

func TestAnInterruptedSearchProposesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	d := newDevice(1, 0.01, effects(1.5))
	d.edit = func(_ Choice, t *results.Trial) {
		if t.Round == 5 {
			cancel()
		}
	}
	if out, err := Search(ctx, d, six); out != nil || !errors.Is(err, context.Canceled) || d.round != 5 {
		t.Errorf("got %v, %v after %d rounds", out, err, d.round)
	}
}
