package runner_test

import (
	"context"
	"errors"
	"flag"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv/memlab"
	"twice/internal/trial/runner"
)

func TestMain(m *testing.M) {
	flag.Set("test.parallel", "8") // the slowest tests only wait
	m.Run()
}

// bench is an experiment in a lab in memory.
type bench struct {
	*testing.T
	lab     *memlab.Lab
	text    string
	dir     string
	options runner.Options
}

// costly makes each rule cost 1% of what plain forwarding does.
func costly(c *experiment.Case, _ int) memlab.Device {
	return memlab.Device{Capacity: 1e6 / (1 + float64(c.Device.Rules)/100), Noise: 0.02, Queue: 256}
}

func newBench(t *testing.T, text string) *bench {
	t.Parallel()
	return &bench{T: t, text: text, dir: t.TempDir(), lab: &memlab.Lab{Device: costly}, options: runner.Options{Seed: 7, Strict: true}}
}

func (b *bench) check(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) out() string { return filepath.Join(b.dir, "out") }

// run starts the experiment, or resumes it if it has a folder.
func (b *bench) run(ctx context.Context) error {
	b.Helper()
	err := b.lab.Run(ctx, b.dir, b.text, b.options)
	if up, _ := b.lab.Rigs(); up != 0 {
		b.Errorf("%d rigs are left", up)
	}
	return err
}

func (b *bench) summary() *summary.Summary {
	b.Helper()
	s, err := summary.Load(b.out())
	b.check(err)
	return s
}

func (b *bench) completes() *summary.Summary {
	b.Helper()
	b.check(b.run(b.Context()))
	s := b.summary()
	if !s.Complete || len(s.Failures) > 0 {
		b.Fatalf("complete: %v, failures: %v", s.Complete, s.Failures)
	}
	return s
}

func (b *bench) fails(blame fault.Blame, words string) {
	b.Helper()
	if err := b.run(b.Context()); err == nil || fault.Of(err) != blame || !strings.Contains(err.Error(), words) {
		b.Fatalf("got %v, want an error of the %s with %q", err, blame, words)
	}
}

func (b *bench) trials() (all []*results.Trial) {
	folder, err := results.Open(b.out())
	b.check(err)
	b.check(folder.Each(func(t *results.Trial) error {
		all = append(all, t)
		return nil
	}))
	return all
}

func (b *bench) near(what string, got, want, share float64) {
	b.Helper()
	if math.Abs(got-want) > share*math.Abs(want) {
		b.Errorf("%s is %g, want %g within %g%%", what, got, want, 100*share)
	}
}

const threeCases = "measure.rounds = 6\ndut.rules = [0, 10, 100]\n"

func TestRoundsGiveEachCaseItsRate(t *testing.T) {
	for name, live := range map[string]int{"alone": 1, "in turns": 2} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, threeCases)
			b.lab.Live = live
			for i, c := range b.completes().Cases {
				b.near(c.Name, *c.Median, []float64{1e6, 1e6 / 1.1, 5e5}[i], 0.01)
				if len(c.Samples) != 6 || c.Limit != results.LimitDUT || c.Ledger.Unexplained != 0 || i > 0 && c.Versus.Verdict != summary.Slower {
					t.Errorf("%s: %d samples, limit %s, ledger %+v, %+v", c.Name, len(c.Samples), c.Limit, c.Ledger, c.Versus)
				}
			}
			if _, most := b.lab.Rigs(); most != live {
				t.Errorf("%d cases were live together", most)
			}
		})
	}
}

func TestTheSeedFixesAnOrderThatChangesByRound(t *testing.T) {
	b := newBench(t, threeCases)
	order := func(seed uint64) (names []string) {
		b.dir, b.options.Seed = t.TempDir(), seed
		b.completes()
		for _, trial := range b.trials() {
			names = append(names, trial.Case)
		}
		return names
	}
	first := order(1)
	if !slices.Equal(first, order(1)) || slices.Equal(first, order(2)) || slices.Equal(first[:15], first[3:]) {
		t.Errorf("the order of seed 1 is %q", first)
	}
}

func TestPrecisionPlansTheRoundsFromThePilot(t *testing.T) {
	b := newBench(t, "measure = { precision = '0.01%', max_rounds = 7 }\ndut.rules = [0, 10]")
	s := b.completes()
	if len(s.Cases[1].Samples) != 7 || !strings.Contains(strings.Join(s.Notes, ""), "measure.max_rounds allows 7") {
		t.Errorf("%d samples, and the notes %q", len(s.Cases[1].Samples), s.Notes)
	}
}

func TestAnInterruptedRunResumes(t *testing.T) {
	b := newBench(t, threeCases)
	ctx, interrupt := context.WithCancel(t.Context())
	ended := 0
	b.options.Progress = func(*results.Trial) {
		if ended++; ended == 7 {
			interrupt()
		}
	}
	if err := b.run(ctx); !errors.Is(err, context.Canceled) || b.summary().Complete || len(b.trials()) != 7 {
		t.Fatalf("%v, after %d trials", err, len(b.trials()))
	}

	b.text += "# changed\n"
	b.fails(fault.Input, "has changed since it started (experiment.toml)")
	b.text, b.lab.SharedCore = threeCases, true
	b.fails(fault.Input, "shared core")

	b.lab.SharedCore, b.options.Seed = false, 99
	if s := b.completes(); s.Seed != 7 || len(b.trials()) != 18 {
		t.Errorf("seed %d, and %d trials", s.Seed, len(b.trials()))
	}
	for i, trial := range b.trials() {
		if trial.Sitting != min(i/7, 1) || trial.Round != 1+i/3 {
			t.Errorf("trial %d is of round %d and sitting %d", i, trial.Round, trial.Sitting)
		}
	}
}

const allPhases = `measure.rounds = 1
[steps.dut]
prepare = "prepare"
startup = ["startup", { run = "optional", may_fail = true }]
run = "run"
collect = "collect"
reset = "reset"`

// phases returns what happened on the device, and where the source began to send.
func (b *bench) phases() (events []string) {
	for _, event := range b.lab.Events() {
		if what, ok := strings.CutPrefix(event, "default: dut: "); ok {
			events = append(events, what)
		} else if event == "default: source: send" && !slices.Contains(events, "probe") {
			events = append(events, "probe")
		}
	}
	return events
}

func failing(scripts ...string) func(memlab.Call) (string, error) {
	return func(c memlab.Call) (string, error) {
		if slices.Contains(scripts, c.Script) {
			return "", errors.New("exit status 1")
		}
		return "", nil
	}
}

func TestPhasesComeInOrderAndResetAlwaysRuns(t *testing.T) {
	for fails, want := range map[string]string{
		"optional": "prepare, restart, set up, startup, optional, probe, run, collect, reset",
		"prepare":  "prepare, reset",
		"startup":  "prepare, restart, set up, startup, reset",
		"run":      "prepare, restart, set up, startup, optional, probe, run, reset",
		"collect":  "prepare, restart, set up, startup, optional, probe, run, collect, reset",
		"reset":    "prepare, restart, set up, startup, optional, probe, run, collect, reset",
	} {
		t.Run(fails, func(t *testing.T) {
			b := newBench(t, allPhases)
			b.lab.Shell = failing(fails)
			if fails == "optional" {
				b.completes()
			} else if b.fails(fault.Rig, "the "+fails+" step"); b.trials()[0].Blame != string(fault.Device) || b.trials()[0].Metrics != nil {
				t.Errorf("the record is %+v", b.trials()[0])
			}
			if diff := cmp.Diff(want, strings.Join(b.phases(), ", ")); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestStepsGetTheirTrialInTheEnvironment(t *testing.T) {
	b := newBench(t, "measure.rounds = 2\nvars.X = 'a b'\nsteps.dut.collect = 'look'")
	var last map[string]string
	b.lab.Shell = func(c memlab.Call) (string, error) {
		if c.Script == "look" {
			last = c.Env
		}
		return "", nil
	}
	b.completes()
	want := map[string]string{"X": "a b", "TWICE_CASE": "default", "TWICE_ROUND": "2", "TWICE_IN": "in0", "TWICE_OUT": "out0"}
	if diff := cmp.Diff(want, last); diff != "" {
		t.Error(diff)
	}
}

func TestACaseThatKeepsFailingIsLeftOutAndCanBeMadeUpFor(t *testing.T) {
	b := newBench(t, "measure.rounds = 4\n[[case]]\nname = 'good'\n[[case]]\nname = 'bad'\nsteps.dut.startup = 'break'")
	b.lab.Live, b.lab.Shell = 2, failing("break")
	b.fails(fault.Rig, "2 trials failed")
	if s := b.summary(); s.Complete || len(s.Failures) != 2 || len(s.Case("good").Samples) != 4 {
		t.Fatalf("failures %v, and %d good samples", s.Failures, len(s.Case("good").Samples))
	}
	b.lab.Shell = nil
	if bad := b.completes().Case("bad"); len(bad.Samples) != 4 || !bad.Doubts.Has(results.NotInterleaved) {
		t.Errorf("%d samples, with the doubts %v", len(bad.Samples), bad.Doubts)
	}
}

func TestASetUpThatNeverWorkedEndsTheRun(t *testing.T) {
	for name, c := range map[string]struct {
		device memlab.Device
		blame  fault.Blame
		words  string
	}{
		"rules":   {memlab.Device{Rejects: func(c device.Change) bool { return c.Stdin != nil }}, fault.Input, "rejects"},
		"a block": {memlab.Device{Drops: func(path.Stream) bool { return true }}, fault.Device, "no probe crossed"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, "dut.ruleset = 'r.nft'")
			b.check(os.WriteFile(filepath.Join(b.dir, "r.nft"), []byte("flush ruleset\n"), 0o666))
			b.lab.Device = func(*experiment.Case, int) memlab.Device { return c.device }
			if b.fails(c.blame, c.words); len(b.trials()) != 1 {
				t.Errorf("it went on for %d trials", len(b.trials()))
			}
		})
	}
}

func TestAStepCanShowThatTheLabLacksSomething(t *testing.T) {
	b := newBench(t, "[[case]]\nname = 'a'\n[[case]]\nname = 'b'\nsteps.peer.startup = { run = 'wg', needs = 'WireGuard' }")
	b.lab.Shell, b.options.SkipUnsupported = failing("wg"), true
	if s := b.completes(); len(s.Skipped) != 1 || !strings.Contains(s.Skipped[0].Reason, "x.toml:5: host peer lacks WireGuard") || s.Cases[0].Delivery.Hops != 2 {
		t.Errorf("skipped %v, delivery %+v", s.Skipped, s.Cases[0].Delivery)
	}
}

func TestStepsOfAHostThatNoCaseHasAreRefused(t *testing.T) {
	newBench(t, "dut.mode = 'receive'\nsteps.sink.run = 'look'").fails(fault.Input, "x.toml:2: steps.sink has no effect")
}

func TestWhatTheLabLacksIsRefusedOrLeftOut(t *testing.T) {
	b := newBench(t, threeCases)
	b.lab.Refuse = func(c *experiment.Case) error {
		if c.Device.Rules == 100 {
			return fault.Unsupportedf("too many rules")
		}
		return nil
	}
	b.fails(fault.Input, "too many rules")
	b.options.SkipUnsupported = true
	if s := b.completes(); len(s.Cases) != 2 || len(s.Skipped) != 1 || len(b.trials()) != 12 {
		t.Errorf("%d cases, and skipped %v", len(s.Cases), s.Skipped)
	}
}

func TestRoutesThatNoPacketTakesAreSaidToBeIdle(t *testing.T) {
	for traffic, idle := range map[string]bool{"": true, "direction = 'both'": true, "dst = '198.19.4.0/24'": false} {
		t.Run(traffic, func(t *testing.T) {
			s := newBench(t, "measure.rounds = 1\ndut.routes = 10\n[traffic]\n"+traffic).completes()
			if said := strings.Contains(strings.Join(s.Notes, "\n"), "No packet takes one of dut.routes"); said != idle {
				t.Errorf("the notes are %q", s.Notes)
			}
		})
	}
}
