package importer

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"twice/internal/base/fault"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv/fuzz"
)

// pktGenLog writes a log with a line for each rate.
func pktGenLog(function string, rates ...int) string {
	var b strings.Builder
	fmt.Fprintf(&b, "CMD: pkt-gen -N -f %s -i ix0\n", function)
	for i, rate := range rates {
		fmt.Fprintf(&b, "%03d.000000 main_thread [2786] %d pps (%d pkts %d bps in 1000000 usec) 3.42 avg_batch 0 min_space\n", i, rate, rate, 480*rate)
	}
	if function == "tx" {
		b.WriteString("Sent 80000000 packets 4800000000 bytes 1 events 60 bytes each in 54.45 seconds.\n")
	}
	return b.String()
}

func flat(rate, n int) []int { return slices.Repeat([]int{rate}, n) }

func folder(t testing.TB, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func imported(t *testing.T, opts Options, paths ...string) *summary.Summary {
	t.Helper()
	m, trials, err := Import(t.Context(), paths, opts)
	if err != nil {
		t.Fatal(err)
	}
	return summary.Of(m, trials)
}

func codes(c *summary.Case) string {
	var all []string
	for _, d := range c.Doubts {
		all = append(all, string(d.Code))
	}
	return strings.Join(all, " ")
}

func TestTheSenderTellsTheLimit(t *testing.T) {
	for want, rates := range map[string][2]int{
		"dut ": {1488095, 400000}, "link ": {1488095, 1488000},
		"generator generator-limited": {900000, 899000}, "unknown foreign-traffic": {900000, 950000},
	} {
		dir := folder(t, map[string]string{"a.sender": pktGenLog("tx", flat(rates[0], 20)...), "a.receiver": pktGenLog("rx", flat(rates[1], 20)...)})
		if c := imported(t, Options{}, dir).Cases[0]; fmt.Sprint(c.Limit, " ", codes(c)) != want || *c.Median != float64(rates[1]) {
			t.Errorf("want %s: %s %s %g", want, c.Limit, codes(c), *c.Median)
		}
	}
}

func TestAStallStaysVisible(t *testing.T) {
	sender := pktGenLog("tx", flat(1488095, 60)...)
	for name, c := range map[string]struct {
		rates        []int
		sender, want string
	}{
		"in the trimmed head": {slices.Concat(flat(500, 3), flat(0, 2), flat(500, 55)), sender, "stall"},
		"in the middle":       {slices.Concat(flat(500, 30), flat(0, 5), flat(500, 25)), "", "stall"},
		"the device died":     {slices.Concat(flat(500, 30), flat(0, 30)), sender, "stall"},
		"it may have died":    {slices.Concat(flat(500, 30), flat(0, 30)), "", "zero-seconds"},
		"waiting":             {slices.Concat(flat(0, 20), flat(500, 60), flat(0, 1)), sender, ""},
	} {
		files := map[string]string{"bench.a.1.receiver": pktGenLog("rx", c.rates...)}
		if c.sender != "" {
			files["bench.a.1.sender"] = c.sender
		}
		for _, trim := range []Trim{Steady, Netbenches} {
			if got := imported(t, Options{Trim: trim}, folder(t, files)).Cases[0]; codes(got) != c.want || !slices.Equal(got.Samples, []float64{500}) {
				t.Errorf("%s, %s: %q, %v", name, trim, codes(got), got.Samples)
			}
		}
	}
}

func TestSteadyPartLeavesOutRamps(t *testing.T) {
	dir := folder(t, map[string]string{"a.log": pktGenLog("rx", 0, 0, 100, 500, 1001, 1002, 1003, 1004, 1005, 300, 0)})
	if c := imported(t, Options{}, dir).Cases[0]; *c.Median != 1003 || codes(c) != "" {
		t.Error(*c.Median, codes(c))
	}
}

func TestNamesGiveAxesAndBaselines(t *testing.T) {
	for _, c := range []struct{ files, baseline, want string }{
		{"off.inet4 off.inet6 on.inet4 on.inet6", "", "config: on.inet4/off.inet4 on.inet6/off.inet6"},
		{"off.inet4 off.inet6 on.inet4 on.inet6", "on", "config: off.inet4/on.inet4 off.inet6/on.inet6"},
		{"off.inet4 off.inet6 on.inet4 on.inet6", "4", "traffic.ip: off.inet6/off.inet4 on.inet6/on.inet4"},
		{"303642.pf 303643.pf", "", "revision: 303643.pf/303642.pf"},
		{"1024 128 64", "", "case: 128/64 1024/64"},
		{"2048 4096-default", "", "case: 2048/4096-default"},
		{"linux-6.1 linux-6.12", "linux-6.12", "case: linux-6.1/linux-6.12"},
		{"a/pf a/ipfw b/pf b/ipfw", "", "folder: b/ipfw/a/ipfw b/pf/a/pf"},
	} {
		files := map[string]string{}
		for name := range strings.FieldsSeq(c.files) {
			files[name+".pps"] = "100\n101\n102\n"
		}
		s := imported(t, Options{Baseline: c.baseline}, folder(t, files))
		got := s.Compare + ":"
		for _, c := range s.Cases {
			if c.Versus != nil {
				got += " " + c.Name + "/" + c.Versus.Name
			}
		}
		if got != c.want {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}

func TestSampleFilesNeedEvidenceForAVerdict(t *testing.T) {
	dir := folder(t, map[string]string{"a.pps": "100\n101\n102\n", "b.pps": "200\n201\n202\n"})
	for limit, want := range map[results.Limit]summary.Verdict{"": summary.Unclear, results.LimitDUT: summary.Faster} {
		if got := imported(t, Options{Limit: limit}, dir).Cases[1].Versus.Verdict; got != want {
			t.Errorf("--limit %q: %s", limit, got)
		}
	}
}

func TestRunsAreGroupedAndFailuresKept(t *testing.T) {
	dir := folder(t, map[string]string{
		"RAW/bench.pf.10.receiver": pktGenLog("rx", flat(10, 40)...), "RAW/bench.pf.2.receiver": pktGenLog("rx", flat(2, 40)...),
		"RAW/bench.pf.3.receiver": pktGenLog("rx", flat(0, 40)...), "RAW/bench.pf.4.sender": pktGenLog("tx", flat(99, 40)...),
		"pf.pps": "2\n12\n", "notes": "prose\n",
	})
	s := imported(t, Options{}, dir)
	if c := s.Cases[0]; len(s.Cases) != 1 || !slices.Equal(c.Samples, []float64{2, 10}) || !slices.Equal(c.Rounds, []int{2, 10}) || codes(c) != "samples-differ" {
		t.Errorf("%+v", c)
	}
	if len(s.Failures) != 2 || !strings.Contains(strings.Join(s.Notes, ""), "notes: no known format") {
		t.Error(s.Failures, s.Notes)
	}
	dir = folder(t, map[string]string{"x.log": pktGenLog("rx", flat(5, 9)...), "y.log": pktGenLog("rx", flat(5, 9)...)})
	if c := imported(t, Options{}, "both="+filepath.Join(dir, "*.log")).Cases[0]; c.Name != "both" || len(c.Samples) != 2 || codes(c) != "duplicate" {
		t.Errorf("%+v", c)
	}
}

func TestBadInputNamesItsPlace(t *testing.T) {
	dir := folder(t, map[string]string{"a.pps": "1\n2,5\n", "wide": "1 2\n", "prose": "hello\n", "empty.pps": "", "zero.pps": "0\n", "s.data": "1 1 1 1\n"})
	for name, want := range map[string]string{
		"a.pps": "a.pps:2", "": "a.pps:2", "wide": "-C", "prose": "no known format", "empty.pps": "no samples",
		"zero.pps": "no traffic", "s.data": "twice trend", "absent": "check the path",
	} {
		if _, _, err := Import(t.Context(), []string{filepath.Join(dir, name)}, Options{}); fault.Of(err) != fault.Input || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzImport(f *testing.F) {
	fuzz.Add(f, pktGenLog("tx", 5, 6, 7, 8)+pktGenLog("rx", 0, 1, 0, 2, 2), true)
	fuzz.Add(f, "[ 4] 0.00-1.00 sec 1 MBytes 8 Mbits/sec 0 sender\nTHROUGHPUT=1\nTHROUGHPUT_UNITS=Trans/s\n", false)
	fuzz.Add(f, "1 Mpps\n2 Mpps\n", false)
	f.Fuzz(func(t *testing.T, text string, netbenches bool) {
		opts := Options{Stdin: func() ([]byte, error) { return []byte(text), nil }}
		if netbenches {
			opts.Trim = Netbenches
		}
		if m, trials, err := Import(t.Context(), []string{"-"}, opts); err == nil {
			if _, err := json.Marshal([]any{trials, summary.Of(m, trials)}); err != nil {
				t.Fatal(err)
			}
		}
	})
}
