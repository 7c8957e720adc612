package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"twice/internal/summary"
	"twice/internal/testenv"
)

func runData(stdin string, args ...string) (status int, stdout, stderr string) {
	var out, errs bytes.Buffer
	status = Main(args, strings.NewReader(stdin), &out, &errs)
	return status, out.String(), errs.String()
}

// corpusRows reads a folder's expected.tsv.
func corpusRows(t *testing.T, folder string) (dir string, rows []map[string]string) {
	dir = testenv.Corpus(t, folder)
	text, err := os.ReadFile(filepath.Join(dir, "expected.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	for _, line := range lines[1:] {
		row, cells := map[string]string{}, strings.Split(line, "\t")
		for i, name := range strings.Split(lines[0], "\t") {
			row[name] = cells[i]
		}
		rows = append(rows, row)
	}
	t.Logf("%d rows", len(rows))
	return dir, rows
}

func corpusNumbers(t *testing.T, list string) (xs []float64) {
	for text := range strings.SplitSeq(list, ",") {
		x, err := strconv.ParseFloat(text, 64)
		if err != nil {
			t.Fatal(err)
		}
		xs = append(xs, x)
	}
	return xs
}

// importJSON returns nil if the input was refused.
func importJSON(t *testing.T, args ...string) *summary.Summary {
	status, out, errs := runData("", append([]string{"import", "--json", "--out", t.TempDir()}, args...)...)
	if status == exitUsage {
		return nil
	}
	s := new(summary.Summary)
	if err := json.Unmarshal([]byte(out), s); err != nil || status != 0 {
		t.Fatal(args, status, err, errs)
	}
	return s
}

func TestStatsOnTheCorpus(t *testing.T) {
	dir, rows := corpusRows(t, "ministat")
	var baseline string
	for _, row := range rows {
		path := filepath.Join(dir, row["group"], row["file"])
		if row["role"] == "baseline" {
			baseline = path
		}
		status, out, errs := runData("", "stats", "--json", baseline, path)
		if strings.HasPrefix(row["verdict"], "error") {
			if status != exitUsage || !strings.Contains(errs, row["file"]) {
				t.Error(path, status, errs)
			}
			continue
		}
		var got struct{ Sets []map[string]any }
		if err := json.Unmarshal([]byte(out), &got); err != nil {
			t.Fatal(path, err, errs)
		}
		check := func(figures map[string]any, digits int, names ...string) {
			for _, name := range names {
				want := corpusNumbers(t, row[name])[0]
				if v := figures[name].(float64); math.Abs(v-want) > 0.51*math.Pow10(int(math.Floor(math.Log10(math.Abs(want))))+1-digits) {
					t.Errorf("%s: %s is %v, want %v", path, name, v, want)
				}
			}
		}
		check(got.Sets[1], 8, "n", "min", "max", "median", "mean", "stddev")
		if versus := got.Sets[1]["versus_baseline"].(map[string]any); row["role"] != "baseline" {
			check(versus, 6, "difference", "half_width", "percent", "percent_half_width", "pooled_s")
			if versus["significant"] != (row["verdict"] == "difference") {
				t.Errorf("%s: want %s", path, row["verdict"])
			}
		}
	}
}

func TestImportOfTheCorpusLogs(t *testing.T) {
	dir, rows := corpusRows(t, "pktgen")
	doubts := map[string]string{
		"source-and-sink.txt": "mixed-log", "poll-timeout.sender": "stall", "short-format-poll-timeout.sender": "stall",
		"collapse.receiver": "unsteady", "latest.receiver": "zero-seconds", "unsteady.receiver": "zero-seconds",
		"short-format-late-start.receiver": "zero-seconds", "port-range.sender": "zero-seconds",
	}
	for _, row := range rows {
		name := row["file"]
		s := importJSON(t, "--trim", "netbenches", filepath.Join(dir, name))
		if (s == nil) != (row["pipeline_median"] == "none") {
			t.Fatalf("%s: want %s, got %+v", name, row["pipeline_median"], s)
		}
		steady := importJSON(t, filepath.Join(dir, name))
		if s == nil {
			if steady != nil && len(steady.Cases[0].Doubts) == 0 && name != "bare-rate-lines.txt" {
				t.Errorf("%s gave a plain number", name)
			}
			continue
		}
		c, want, codes := s.Cases[0], corpusNumbers(t, row["pipeline_median"])[0], ""
		for _, d := range c.Doubts {
			codes += string(d.Code)
		}
		if math.Abs(*c.Median-want) > 0.5 || codes != doubts[name] {
			t.Errorf("%s: %v with %q, want %v", name, *c.Median, codes, want)
		}
		if got := *steady.Cases[0].Median; math.Abs(got/want-1) > 0.02 && codes != "unsteady" {
			t.Errorf("%s: the steady part gives %v, far from %v", name, got, want)
		}
	}
}

func TestImportOfTheCorpusFolders(t *testing.T) {
	dir, rows := corpusRows(t, "netbenches")
	for _, row := range rows {
		want := row["run_medians_if_averaged"]
		if want == "-" {
			want = row["run_medians"]
		}
		c := importJSON(t, filepath.Join(dir, row["directory"])).Case(row["case"])
		if c == nil || !slices.Equal(c.Samples, corpusNumbers(t, want)) || c.Limit != "dut" {
			t.Errorf("%s: %+v, want %s", row["case"], c, want)
		}
	}
}

func TestImportOfTheCorpusIperf(t *testing.T) {
	dir, rows := corpusRows(t, "iperf")
	for _, row := range rows {
		unit, factor := "bps", map[string]float64{"Gbits/sec": 1e9, "10^6bits/s": 1e6, "bits/s": 1, "Trans/s": 1}[row["unit"]]
		if row["unit"] == "Trans/s" {
			unit = "trans/s"
		}
		var got []float64
		for _, c := range importJSON(t, filepath.Join(dir, row["file"])).Cases {
			if m := &c.Metric; c.Unit == unit {
				if strings.Contains(row["field"], "sen") {
					m = c.Metrics[slices.IndexFunc(c.Metrics, func(m *summary.Metric) bool { return m.Metric == "sent" })]
				}
				got = append(got, m.Samples...)
			}
		}
		if !slices.EqualFunc(got, corpusNumbers(t, row["values"]), func(a, b float64) bool { return math.Abs(a/factor/b-1) < 1e-12 }) {
			t.Errorf("%v: got %v", row, got)
		}
	}
}

func TestDataCommands(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("a.data", []byte("1 9 9 9\n2 9 9 9\n3 9 9 9\n4 6 6 6\n5 6 6 6\n"), 0o666); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args, want string
		status     int
	}{
		{"stats -nq -C2", "x   3            10            30            20            20            10\n", 0},
		{"stats -c 97", "99.5", 2},
		{"stats -w 1", "width", 2},
		{"import - -C 2 --unit Mpps --out one", "20.0 Mpps", 0},
		{"import - -C 2 --out one", "never overwritten", 2},
		{"import - -C 2 --baseline nope", "no such case", 2},
		{"trend a.data --out two", "3 and 4  -33.3% slower", 0},
		{"trend a.data --better lower --json", `"verdict": "faster"`, 0},
		{"trend a.data --margin 40%", "no lasting change", 0},
		{"trend one", "several results folders", 2},
		{"calc line-rate 10G 64", "14,880,952   67.2 ns", 0},
		{"calc line-rate --speed 10Gbps --size 1518 --json", `"pps": 812743,`, 0},
		{"calc line-rate 10G 60", "FCS", 2},
		{"calc goodput 1GbE 64 --ipv6", "smallest that can has 66", 2},
		{"calc rate 20Mpps 64 --speed 10G", "14880952pps", 2},
		{"calc rate 1.9Mpps 64 --speed 10G", "12.8%", 0},
		{"calc imix", "6,547,359 both ways", 0},
		{"calc hash 66.9.149.187:2794 161.142.100.80:1766", "0x51ccc178", 0},
		{"calc hash 66.9.149.187 ::1", "one family", 2},
		{"calc spread --src 198.18.0.1 --dst 198.19.0.1 --src-port 1-99 --addresses-only", "12.5% of an even", 0},
		{"calc spread --src 198.18.0.0/16 --dst 198.19.0.0/16", "narrow", 2},
		{"calc states 5M", "states_hashsize=33554432", 0},
		{"calc nonsense", "unknown command", 2},
	} {
		status, out, errs := runData("1 10\n2 20\n3 30\n", strings.Fields(c.args)...)
		if status != c.status || !strings.Contains(out+errs, c.want) {
			t.Errorf("%s: status %d\n%s%s", c.args, status, out, errs)
		}
	}
	for _, page := range []string{"one/report.html", "two/report.html"} {
		if _, err := os.Stat(page); err != nil {
			t.Error(err)
		}
	}
}

// BenchmarkImport imports 10,000 receivers' logs of a minute each, report included.
func BenchmarkImport(b *testing.B) {
	dir := b.TempDir()
	for i := range 10_000 {
		log := []byte("CMD: pkt-gen -N -f rx -i ix1 -w 2\n")
		for second := range 70 {
			rate := 1e6 + (i*7919+second*104729)%20011
			log = fmt.Appendf(log, "%03d.026253 main_thread [2786] %d pps (%d pkts %d bps in 1001011 usec) 3.42 avg_batch 1007 min_space\n", second, rate, rate+i%999, 480*rate)
		}
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("bench.config%d.%d.receiver", i/10, i%10+1)), log, 0o666); err != nil {
			b.Fatal(err)
		}
	}
	for b.Loop() {
		if status, _, errs := runData("", "import", dir, "--out", b.TempDir()); status != 0 {
			b.Fatal(errs)
		}
	}
}
