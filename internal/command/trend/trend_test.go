package trend

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"twice/internal/base/fault"
	"twice/internal/results"
	"twice/internal/testenv"
	"twice/internal/testenv/fuzz"
)

// simulate measures n revisions five times each, with noise between and within them.
func simulate(rng *rand.Rand, n int, between, within float64, level func(i int) float64) *Series {
	s := &Series{Name: "simulated", Unit: "pps"}
	for i := range n {
		build, samples := level(i)*(1+between*rng.NormFloat64()), make([]float64, 5)
		for j := range samples {
			samples[j] = build * (1 + within*rng.NormFloat64())
		}
		s.Points = append(s.Points, NewPoint(fmt.Sprint(i), samples))
	}
	return s
}

func TestFlatSeriesRarelyChange(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 1))
	for _, n := range []int{4, 6, 10, 20, 50, 120} {
		for _, noise := range [][2]float64{{0.02, 0.02}, {0.03, 0.005}, {0.005, 0.03}} {
			alarms := 0
			for range 1000 {
				s := simulate(rng, n, noise[0], noise[1], func(int) float64 { return 1e6 })
				if s.Analyze(0); len(s.Changes) > 0 {
					alarms++
				}
			}
			t.Logf("%d revisions, noise %v: %d of 1000", n, noise, alarms)
			if alarms >= 70 {
				t.Errorf("%d revisions, noise %v: %d of 1000 flat series changed", n, noise, alarms)
			}
		}
	}
}

func TestStepsAreFoundAndCovered(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 2))
	placed, covered := 0, 0
	for range 500 {
		s := simulate(rng, 40, 0.007, 0.01, func(i int) float64 { return 1e6 * (1 - 0.05*float64(min(i/25, 1))) })
		s.Analyze(0.01)
		if i := slices.IndexFunc(s.Changes, func(c Change) bool { return c.After == "25" && c.Kind == Step && c.Verdict == "slower" }); i >= 0 {
			placed++
			if c := s.Changes[i]; *c.Low < -5 && *c.High > -5 {
				covered++
			}
		}
	}
	t.Logf("of 500 steps of 5%%: %d placed, %d inside their interval", placed, covered)
	if placed < 480 || covered < placed*90/100 {
		t.Errorf("%d placed, %d covered", placed, covered)
	}
}

func kinds(s *Series) string {
	s.Analyze(0.01)
	var words []string
	for _, c := range s.Changes {
		words = append(words, c.After+":"+string(c.Kind))
	}
	return strings.Join(words, " ")
}

func TestDipsAreToldFromSteps(t *testing.T) {
	for want, levels := range map[string][]float64{
		"5:dip 6:recovery":          {9, 9, 9, 9, 9, 6, 9, 9, 9, 9},
		"3:spike 4:recovery 8:step": {5, 5, 5, 9, 5, 5, 5, 5, 3, 3, 3, 3},
		"4:step 5:step":             {9, 9, 9, 9, 7, 5, 5, 5, 5, 5},
		"7:tentative":               {9, 9, 9, 9, 9, 9, 9, 6},
		"1:tentative":               {9, 6},
		"3:step":                    {9, 9, 9, 6, 6, 6},
		"4:dip 5:recovery":          {9, 9, 9, 9, 0, 9, 9, 9, 9},
		"":                          {9},
		"2:step":                    {9, 9, 6, 6},
		"3:step 6:step 9:step":      {9, 9, 9, 6, 6, 6, 9, 9, 9, 12, 12, 12},
	} {
		s := simulate(rand.New(rand.NewPCG(7, 3)), len(levels), 0.003, 0.01, func(i int) float64 { return levels[i] })
		if got := kinds(s); got != want {
			t.Errorf("%v: got %q, want %q", levels, got, want)
		}
		if _, err := json.Marshal(s); err != nil {
			t.Error(levels, err)
		}
	}
}

func TestOneBadRunIsNoChange(t *testing.T) {
	s := simulate(rand.New(rand.NewPCG(7, 4)), 30, 0.01, 0.01, func(int) float64 { return 1e6 })
	s.Points[12].Samples[0] /= 3
	s.Points[12] = NewPoint("12", s.Points[12].Samples)
	if got := kinds(s); got != "" {
		t.Error(got)
	}
}

func TestCorpusSeries(t *testing.T) {
	root := testenv.Corpus(t, "series")
	table, err := os.ReadFile(filepath.Join(root, "expected.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	for _, line := range strings.Split(strings.TrimSpace(string(table)), "\n")[1:] {
		row := strings.Split(line, "\t")
		dir, config := filepath.Join(root, row[0]), row[1]
		paths := []string{filepath.Join(dir, "gnuplot.data")}
		if strings.HasSuffix(config, "forwarding") {
			paths = append(paths, dir)
		}
		for _, path := range paths {
			r, err := Load([]string{path}, Options{})
			if err != nil {
				t.Fatal(err)
			}
			r.Analyze(0.01)
			s := r.Series[max(slices.IndexFunc(r.Series, func(s *Series) bool { return s.Name == config }), 0)]
			i := slices.IndexFunc(s.Changes, func(c Change) bool { return c.Before == row[4] && c.After == row[5] })
			if i < 0 {
				t.Errorf("%s %s: no change at %s among %s", path, config, row[5], kinds(s))
				continue
			}
			c := s.Changes[i]
			adjacent := *position(row[5])-*position(row[4]) == 1
			if (*c.Percent > 0) != (row[6] == "up") || fmt.Sprintf("%.1f", *c.Adjacent) != row[9] ||
				c.Confirmed != adjacent || (c.Kind != Step) != strings.Contains(row[10], "dip") {
				t.Errorf("%s %s: %+v", path, config, c)
			}
			t.Logf("%s %s %s: %.1f%% (adjacent %s%%) of %s", row[0], config, row[5], *c.Percent, row[9], kinds(s))
		}
	}
}

func writeFiles(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func revisions(s *Series) string {
	var names []string
	for _, p := range s.Points {
		names = append(names, p.Revision)
	}
	return strings.Join(names, " ")
}

func TestRevisionsComeInOrder(t *testing.T) {
	for _, want := range []string{"9 10 100", "v6.1 v6.2-rc1 v6.2 v6.12.3", "99999 100000 100000patched"} {
		files := map[string]string{"README": "prose"}
		for revision := range strings.FieldsSeq(want) {
			files[revision+".pf.inet4.pps"] = "\ufeffpps\r\n1,000,000\r\n"
		}
		r, err := Load([]string{writeFiles(t, files)}, Options{})
		if err != nil || len(r.Series) != 1 || r.Series[0].Name != "pf.inet4" || revisions(r.Series[0]) != want || len(r.Notes) != 1 {
			t.Errorf("%s: %+v, %v", want, r, err)
		}
	}
}

func TestBadInputNamesItsPlace(t *testing.T) {
	dir := writeFiles(t, map[string]string{"a.data": "1 5 4 6\n2 5 4\n", "b.data": "1 4 5 6\n", "c.data": "1 5 4 6\n1 5 4 6\n", "7.pps": "1\nx\n"})
	for name, want := range map[string]string{"a.data": "a.data:2", "b.data": "b.data:1", "c.data": "c.data:2", "": "7.pps:2", "none": "none"} {
		if _, err := Load([]string{filepath.Join(dir, name)}, Options{}); fault.Of(err) != fault.Input || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := Load([]string{writeFiles(t, map[string]string{"3fa9c01.pps": "1\n"})}, Options{}); err == nil {
		t.Error("hashes were put in an order")
	}
}

// store writes a results folder of eight rounds, in each of which the machine has another speed.
func store(t *testing.T, dir string, rng *rand.Rand, drift float64, cases []results.Case, level func(i int) float64) string {
	folder, err := results.Create(dir, results.Manifest{Complete: true, Cases: cases})
	if err != nil {
		t.Fatal(err)
	}
	defer folder.Close()
	var trials []*results.Trial
	for round := 1; round <= 8; round++ {
		speed := math.Exp(drift * rng.NormFloat64())
		for i, c := range cases {
			trials = append(trials, &results.Trial{Case: c.Name, Round: round, Limit: results.LimitGenerator, Metrics: []results.Metric{
				{Name: "forwarded", Unit: "pps", Value: level(i) * speed * (1 + 0.007*rng.NormFloat64()), Better: results.Higher}}})
		}
	}
	if err := folder.Append(trials...); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestResultsFolders(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 5))
	level := func(i int) float64 { return 1e6 * (1 - 0.05*float64(i/5)) }
	var cases []results.Case
	var nightly []string
	for i := range 10 {
		cases = append(cases, results.Case{Name: fmt.Sprint(i), Settings: map[string]any{RevisionKey: fmt.Sprintf("c%dffee0", i), PositionKey: i, "traffic.size": 64}})
		nightly = append(nightly, store(t, filepath.Join(t.TempDir(), fmt.Sprint("night", i)), rng, 0, []results.Case{{Name: "pf"}}, func(int) float64 { return level(i) }))
	}
	for want, paths := range map[string][]string{
		"size=64 c5ffee0 true": {store(t, t.TempDir(), rng, 0.2, cases, level)},
		"pf night5 false":      nightly,
	} {
		r, err := Load(paths, Options{})
		if err != nil {
			t.Fatal(err)
		}
		r.Analyze(0.01)
		s := r.Series[0]
		if len(s.Changes) != 1 || fmt.Sprint(s.Name, " ", s.Changes[0].After, " ", s.Changes[0].Confirmed) != want || !slices.Equal(s.Changes[0].Doubts, []string{"limit: generator"}) {
			t.Errorf("want %s: %s %+v", want, s.Name, s.Changes)
		}
	}
}

func FuzzSummary(f *testing.F) {
	fuzz.Add(f, "#index median minimum maximum\npf 1 5 4 6\n2 5 4 6\n3 0 0 0\n4 9 8 1e99\n5.x 1 1 1\n")
	path := filepath.Join(f.TempDir(), "a.data")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
		if r, err := Load([]string{path}, Options{}); err == nil {
			r.Analyze(0.01)
			if _, err := json.Marshal(r); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestAStepThatADoubtOrALimitExplainsIsUnclear(t *testing.T) {
	for name, change := range map[string]func(*results.Trial){
		"":               func(*results.Trial) {},
		"busy-cpu":       func(t *results.Trial) { t.Doubts.Raise(results.BusyCPU, "other work") },
		"damaged-frames": func(t *results.Trial) { t.Doubts.Raise(results.DamagedFrames, "TTL 0") },
		"shared core":    func(t *results.Trial) { t.Limit = results.LimitSharedCore },
	} {
		var nights []string
		for night := range 8 {
			dir := filepath.Join(t.TempDir(), fmt.Sprint("night", night))
			folder, err := results.Create(dir, results.Manifest{Complete: true, Cases: []results.Case{{Name: "a"}}})
			for round := 1; round <= 4 && err == nil; round++ {
				trial := &results.Trial{Case: "a", Round: round, Limit: results.LimitDUT, Metrics: []results.Metric{results.Forwarded.Of(1000 + float64(round))}}
				if night >= 4 {
					trial.Metrics[0].Value /= 2
					change(trial)
				}
				err = folder.Append(trial)
			}
			if err != nil {
				t.Fatal(err)
			}
			folder.Close()
			nights = append(nights, dir)
		}
		r, err := Load(nights, Options{})
		if err != nil {
			t.Fatal(err)
		}
		r.Analyze(0.01)
		s := r.Series[0]
		if len(s.Changes) != 1 || (s.Changes[0].Verdict == "slower") != (name == "") || !strings.Contains(s.Changes[0].Settle, name) {
			t.Errorf("%q: %+v", name, s.Changes)
		}
		if lasting := strings.Contains(s.Answer(), "1 lasting change"); lasting != (name == "") {
			t.Errorf("%q: %s", name, s.Answer())
		}
	}
}
