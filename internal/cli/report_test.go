package cli

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
)

// storeRun writes a run of the cases old and new, and returns its folder.
func storeRun(t *testing.T, name string, old, changed float64, edit func(*results.Manifest, []*results.Trial)) string {
	t.Helper()
	m := results.Manifest{Title: "A change", Complete: true, Margin: 0.01,
		Cases: []results.Case{{Name: "old"}, {Name: "new", Baseline: "old"}}, Hosts: map[string]map[string]string{"dut": {"kernel": name, "cpu": "same"}}}
	var trials []*results.Trial
	for round, noise := range []float64{0.002, -0.001, 0.001, -0.002, 0} {
		for i, rate := range []float64{old * (1 + noise), changed * (1 - noise)} {
			trials = append(trials, &results.Trial{Case: m.Cases[i].Name, Round: round + 1, Limit: results.LimitDUT,
				Metrics: []results.Metric{{Name: "forwarded", Unit: "pps", Value: rate, Better: results.Higher}}})
		}
	}
	if edit != nil {
		edit(&m, trials)
	}
	folder, err := results.Create(filepath.Join(t.TempDir(), name), m)
	if err != nil {
		t.Fatal(err)
	}
	defer folder.Close()
	if err := folder.Append(trials...); err != nil {
		t.Fatal(err)
	}
	return folder.Dir
}

func TestReportAndCompareExitStatuses(t *testing.T) {
	before, after := storeRun(t, "before", 1e6, 1e6, nil), storeRun(t, "after", 1e6, 0.95e6, nil)
	every := func(edit func(*results.Trial)) func(*results.Manifest, []*results.Trial) {
		return func(_ *results.Manifest, trials []*results.Trial) {
			for _, trial := range trials {
				edit(trial)
			}
		}
	}
	cut := storeRun(t, "cut", 1e6, 1e6, func(m *results.Manifest, _ []*results.Trial) { m.Complete = false })
	held := storeRun(t, "held", 5e5, 5e5, every(func(t *results.Trial) { t.Limit = results.LimitGenerator }))
	timed := storeRun(t, "timed", 5, 5, every(func(t *results.Trial) { t.Metrics[0].Name, t.Metrics[0].Unit = "latency", "ns" }))
	leaky := storeRun(t, "leaky", 1e6, 1e6, every(func(t *results.Trial) { t.Doubts = []results.Doubt{{Code: "firewall-leak"}} }))
	for _, c := range []struct {
		args           []string
		status         int
		stdout, stderr string
	}{
		{[]string{"report", after}, 0, "new is 5.0% slower than old", ""},
		{[]string{"report", after}, 0, "Results: " + after, ""},
		{[]string{"report", after, "--format", "CSV"}, 0, "case,metric", ""},
		{[]string{"report", after, "--format", "pdf"}, 2, "", "markdown"},
		{[]string{"report", after, "--format", "csv", "--json"}, 2, "", "json"},
		{[]string{"report", t.TempDir()}, 2, "", "no results folder"},
		{[]string{"report", cut}, 0, "incomplete", ""},
		{[]string{"report", after, "--fail-if-slower", "2%"}, 3, "slower", "5.0% slower"},
		{[]string{"compare", before}, 2, "", "at least 2"},
		{[]string{"compare", before, "absent"}, 2, "", "absent: no results folder"},
		{[]string{"compare", before, after}, 0, "The dut kernel differs: before (before); after (after).", ""},
		{[]string{"compare", before, before}, 0, "No recorded host fact differs.", ""},
		{[]string{"compare", before, after, "--margin", "10%"}, 0, "all are the same within 10%", ""},
		{[]string{"compare", "--machines", before, after}, 0, "new against old", ""},
		{[]string{"compare", before, timed}, 2, "", `measures "forwarded"`},
		{[]string{"compare", before, after, "--fail-if-slower", "2%"}, 3, "not interleaved", "new run=after"},
		{[]string{"compare", before, after, "--fail-if-slower", "6 %"}, 0, "slower", ""},
		{[]string{"compare", after, before, "--fail-if-slower", "0"}, 0, "faster", ""},
		{[]string{"compare", before, held, "--fail-if-slower", "2%"}, 0, "unclear", "warning"},
		{[]string{"compare", before, leaky, "--fail-if-slower", "2%"}, 3, "firewall-leak", "should drop"},
		{[]string{"compare", before, cut, "--fail-if-slower", "2%"}, 1, "cut: This run did not finish", "incomplete"},
		{[]string{"compare", before, after, "--fail-if-slower", "0.02"}, 2, "", "such as 2%"},
		{[]string{"compare", before, after, "--fail-if-slower", "-2%"}, 2, "", "such as 2%"},
		{[]string{"compare", before, after, "--fail-if-slower", "NaN%"}, 2, "", "such as 2%"},
	} {
		var stdout, stderr strings.Builder
		status := Main(c.args, nil, &stdout, &stderr)
		if status != c.status || !strings.Contains(stdout.String(), c.stdout) || !strings.Contains(stderr.String(), c.stderr) || status == 2 && stdout.Len() > 0 {
			t.Errorf("%v: status %d, want %d with %q and %q:\n%s%s", c.args, status, c.status, c.stdout, c.stderr, &stdout, &stderr)
		}
	}
	if files, _ := os.ReadDir(after); len(files) != 2 {
		t.Errorf("reports changed the folder: %v", files)
	}
}

func TestCompareGivesASummaryAsJSON(t *testing.T) {
	var stdout strings.Builder
	status := Main([]string{"compare", "--json", storeRun(t, "a", 1e6, 2e6, nil), storeRun(t, "b", 1e6, 1e6, nil)}, nil, &stdout, os.Stderr)
	var s summary.Summary
	if err := json.Unmarshal([]byte(stdout.String()), &s); err != nil || status != 0 {
		t.Fatal(status, err)
	}
	v := s.Case("new run=b").Versus
	if s.Paired || s.Case("new run=a").Versus != nil || v.Name != "new run=a" || v.Verdict != summary.Slower || *v.Low > -50 || *v.High < -50 {
		t.Errorf("got %s", &stdout)
	}
}
