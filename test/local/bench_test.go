//go:build linux

package local

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"twice/internal/base/stats"
	"twice/internal/cli"
	"twice/internal/experiment"
	"twice/internal/lab/local"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv/desk"
)

// BenchmarkVerdict runs whole experiments, and counts their verdicts. Give it
// -benchtime 20x.
func BenchmarkVerdict(b *testing.B) {
	for _, c := range []struct{ name, experiment string }{
		{"12-against-10", "dut.rules = [10, 12]"},
		{"10-against-10", "dut.rules = [10, 10]"},
		{"0-against-0", "dut.rules = [0, 0]\nmeasure.rounds = 12"},
		{"11-against-10", "dut.rules = [10, 11]\nmeasure = { margin = '0.5%', rounds = 10 }"},
		// Under 2% also on processors where one rule in ten costs more.
		{"31-against-30", "dut.rules = [30, 31]\nmeasure = { margin = '0.5%', rounds = 10 }"},
	} {
		b.Run(c.name, func(b *testing.B) {
			d := newDesk(b)
			verdicts := map[summary.Verdict]float64{}
			var longest time.Duration
			var changes, widths, shares []float64
			for b.Loop() {
				start := time.Now()
				s := measure(d, c.experiment)
				took := time.Since(start)
				v := s.Cases[1].Versus
				verdicts[v.Verdict]++
				fmt.Printf("  %-7s %s in %.1f s\n", v.Verdict, v.Size(), took.Seconds())
				longest = max(longest, took)
				changes, widths = append(changes, *v.Percent), append(widths, (*v.High-*v.Low)/2)
				shares = append(shares, 100*trafficSeconds(d, s)/took.Seconds())
			}
			for _, v := range []summary.Verdict{summary.Slower, summary.Faster, summary.Same, summary.Unclear} {
				b.ReportMetric(verdicts[v], string(v))
			}
			b.ReportMetric(longest.Seconds(), "longest-s")
			b.ReportMetric(stats.Median(changes), "change-%")
			b.ReportMetric(stats.Median(widths), "half-width-%")
			slices.Sort(widths)
			b.ReportMetric(widths[(9*len(widths)-1)/10], "half-width-of-9-in-10-%")
			b.ReportMetric(stats.Median(shares), "traffic-%")
		})
	}
}

// trafficSeconds counts only the slices that gave the samples, not the warm-up.
func trafficSeconds(d *desk.Desk, s *summary.Summary) (seconds float64) {
	for _, t := range d.Trials(s.Dir) {
		for _, slice := range t.Slices {
			seconds += slice.Seconds
		}
	}
	return seconds
}

// BenchmarkRules checks the verdicts, limits and ledgers of the first experiment.
func BenchmarkRules(b *testing.B) {
	d := newDesk(b)
	for b.Loop() {
		s := measure(d, "dut.rules = [0, 10, 100, 1000]")
		desk.BalancedExactly(b, s)
		for i, c := range s.Cases {
			b.ReportMetric(*c.Median/1000, fmt.Sprintf("kpps/%s", c.Name))
			if i > 0 && (c.Versus.Verdict != summary.Slower || c.Limit != results.LimitDUT || *c.Median >= *s.Cases[i-1].Median) {
				b.Errorf("%s: limit %s, %+v", c.Name, c.Limit, c.Versus)
			}
		}
	}
}

// BenchmarkDemo times the whole of 'twice demo'.
func BenchmarkDemo(b *testing.B) {
	for name, d := range map[string]*desk.Desk{"root": newDesk(b), "user": newDesk(b).AsNobody()} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				desk.BalancedExactly(b, d.Start("demo", "--json").Exits(0).Summary())
			}
		})
	}
}

// BenchmarkLab builds and removes a local lab: three agents, two links and a
// pinned thread. BenchmarkTrial adds all else that a trial does beside its traffic.
func BenchmarkLab(b *testing.B) {
	d := newDesk(b)
	e, err := experiment.Parse("x", ".", []byte("title = 'x'"))
	d.Check(err)
	l, err := local.New(local.Options{})
	d.Check(err)
	release, err := l.Reserve(b.Context())
	d.Check(err)
	defer release()
	for b.Loop() {
		rig, err := l.Start(b.Context(), path.Plan(path.Lab{Kind: e.Measure.Kind, Own: true}, e.Cases[0]), d.Dir)
		d.Check(err)
		d.Check(rig.Stop())
	}
}

func BenchmarkTrial(b *testing.B) {
	const rounds = 20
	d := newDesk(b)
	for b.Loop() {
		start := time.Now()
		s := measure(d, fmt.Sprintf("measure = { rounds = %d, duration = '10ms' }", rounds))
		beside := time.Since(start).Seconds()
		for _, t := range d.Trials(s.Dir) {
			beside -= t.Seconds
		}
		b.ReportMetric(1000*beside/rounds, "ms/trial")
	}
}

// BenchmarkKilled kills a run at a random moment and resumes it. Give it -benchtime 100x.
func BenchmarkKilled(b *testing.B) {
	d, random, runs, partway := newDesk(b), rand.New(rand.NewPCG(2, 2)), 0, 0
	for b.Loop() {
		runs++
		if n := killAndResume(d, random, fmt.Sprint("out", runs)); n < 6 {
			partway++
		}
	}
	b.ReportMetric(float64(partway), "unfinished")
}

// usage is what a controller holds between two rounds.
type usage struct{ heap, descriptors, goroutines, namespaces float64 }

// watcher takes the usage whenever a run reports a round.
type watcher struct{ rounds []usage }

func (w *watcher) Write(line []byte) (int, error) {
	if bytes.HasPrefix(line, []byte("Round ")) {
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		open, _ := os.ReadDir("/proc/self/fd")
		w.rounds = append(w.rounds, usage{
			float64(memory.HeapAlloc), float64(len(open)), float64(runtime.NumGoroutine()),
			float64(len(desk.Processes("comm", "napi/in0-"))), // one for each device's namespace that is left
		})
	}
	return len(line), nil
}

// soak runs four cases inside this process, and compares the least usage of the
// second quarter of the rounds with that of the last.
func soak(t testing.TB, rounds int) (early, late usage) {
	d, w := newDesk(t), new(watcher)
	d.Write("x.toml", fmt.Sprintf("dut.rules = [0, 1, 2, 3]\nmeasure = { rounds = %d, duration = '10ms' }", rounds))
	status := cli.Main([]string{"run", d.Path("x.toml"), "--out", d.Path("out")}, nil, io.Discard, w)
	if status != 0 || len(w.rounds) != rounds {
		t.Fatalf("status %d after %d rounds", status, len(w.rounds))
	}
	least := func(rounds []usage) usage {
		u := rounds[0]
		for _, r := range rounds {
			u = usage{min(u.heap, r.heap), min(u.descriptors, r.descriptors), min(u.goroutines, r.goroutines), min(u.namespaces, r.namespaces)}
		}
		return u
	}
	early, late = least(w.rounds[rounds/4:rounds/2]), least(w.rounds[rounds*3/4:])
	// A leak of one for each trial would add 2×rounds.
	if late.descriptors > early.descriptors+2 || late.goroutines > early.goroutines+4 || late.namespaces > early.namespaces+12 {
		t.Errorf("usage grew from %+v to %+v", early, late)
	}
	return early, late
}

func TestShortSoak(t *testing.T) { soak(t, 16) }

// BenchmarkSoak runs 2,000 trials.
func BenchmarkSoak(b *testing.B) {
	for b.Loop() {
		early, late := soak(b, 500)
		b.Logf("after a quarter %+v, at the end %+v", early, late)
		// Only here: net/http keeps closed connections for seconds, which is all of a short soak.
		if late.heap > early.heap+512e3 {
			b.Error("the heap grew")
		}
	}
}
