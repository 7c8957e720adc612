package compare

import (
	"slices"
	"strings"
	"testing"

	"twice/internal/base/fault"
	"twice/internal/results"
	"twice/internal/summary"
)

// run measures each case at about rate, with the first as the others' baseline.
func run(dir string, rate float64, names ...string) *summary.Summary {
	m := results.Manifest{Complete: true, Margin: 0.01}
	var trials []*results.Trial
	for i, name := range names {
		m.Cases = append(m.Cases, results.Case{Name: name})
		if i > 0 {
			m.Cases[i].Baseline = names[0]
		}
		for round := range 4 {
			v := rate / float64(1+i) * (1 + 0.001*float64(round))
			trials = append(trials, &results.Trial{Case: name, Round: round + 1, Limit: results.LimitDUT, Metrics: []results.Metric{
				{Name: "forwarded", Unit: "pps", Value: v, Better: results.Higher}, {Name: "p99", Unit: "ns", Value: 1e12 / v, Better: results.Lower}}})
		}
	}
	s := summary.Of(m, trials)
	s.Dir = dir
	return s
}

func verdicts(s *summary.Summary) (all []string) {
	for _, c := range s.Cases {
		if v := c.Versus; v != nil {
			all = append(all, c.Name+" "+string(v.Verdict)+" than "+v.Name+", p99 "+string(c.Metrics[0].Versus.Verdict)+" than "+c.Metrics[0].Versus.Name)
		}
	}
	return all
}

func TestRunsMatchesCasesByName(t *testing.T) {
	first := run("x/results", 1e6, "a", "b")
	s, err := Runs([]*summary.Summary{first, run("y/results/", 4e6, "c", "b")}, 1)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"b run=y/results faster than b run=x/results, p99 faster than b run=x/results"}
	if got := verdicts(s); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	for _, note := range []string{"not interleaved", "a run=x/results and c run=y/results.", "No host facts were recorded"} {
		if !strings.Contains(strings.Join(s.Notes, "\n"), note) {
			t.Errorf("no %q in %q", note, s.Notes)
		}
	}
	if c := first.Cases[1]; c.Name != "b" || c.Metrics[0].Versus.Name != "a" || len(c.Settings) > 0 {
		t.Errorf("the run was changed: %+v", c)
	}
}

func TestLoneCasesMatchWhateverTheirNames(t *testing.T) {
	s, err := Runs([]*summary.Summary{run("x", 2e6, "linux.log"), run("y", 1e6, "freebsd.log")}, 1)
	if err != nil || s.Cases[1].Versus.Verdict != summary.Slower {
		t.Errorf("%+v, %v", s, err)
	}
}

func TestMoreComparisonsWidenEachInterval(t *testing.T) {
	width := func(runs ...*summary.Summary) float64 {
		s, err := Runs(runs, 1)
		if err != nil {
			t.Fatal(err)
		}
		return *s.Cases[1].Versus.High - *s.Cases[1].Versus.Low
	}
	x, y, z := run("x", 1e6, "a"), run("y", 1e6, "a"), run("z", 1e6, "a")
	if one, two := width(x, y), width(x, y, z); two <= one {
		t.Errorf("%g with one comparison, %g with two", one, two)
	}
}

func TestMachinesKeepTheirOwnBaselines(t *testing.T) {
	s, err := Machines([]*summary.Summary{run("xeon", 1e7, "a", "b"), run("atom", 1e6, "a", "b")})
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"b machine=xeon slower than a machine=xeon, p99 slower than a machine=xeon",
		"b machine=atom slower than a machine=atom, p99 slower than a machine=atom",
	}
	if got := verdicts(s); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestRefusals(t *testing.T) {
	_, disjoint := Runs([]*summary.Summary{run("x", 1, "a", "b"), run("y", 1, "c", "d")}, 1)
	_, unchanged := Machines([]*summary.Summary{run("x", 1, "a", "b"), run("y", 1, "a")})
	other := run("y", 1, "a")
	other.Cases[0].Unit = "bps"
	_, unlike := Runs([]*summary.Summary{run("x", 1, "a"), other}, 1)
	for want, err := range map[string]error{"no case in common": disjoint, "y: no case has a baseline": unchanged, `"bps"`: unlike} {
		if err == nil || fault.Of(err) != fault.Input || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
