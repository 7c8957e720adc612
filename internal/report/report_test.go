package report

import (
	"encoding/csv"
	"encoding/xml"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/perf/benchfmt"

	"twice/internal/summary"
	"twice/internal/testenv"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

func TestGolden(t *testing.T) {
	all := shapes(t)
	for _, file := range []string{
		"firewalls.text", "rules.text", "sizes.text", "latency.text", "sparse.text", "single.text", "nothing.text", "machines.text", "runs.text",
		"firewalls.markdown", "firewalls.junit",
	} {
		shape, format, _ := strings.Cut(file, ".")
		// The version of a joined summary is the binary's.
		all[shape].Version = "1.0"
		got, path := render(t, format, all[shape]), filepath.Join("testdata", file)
		if *update {
			if err := os.WriteFile(path, []byte(got), 0o666); err != nil {
				t.Fatal(err)
			}
		}
		want, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(string(want), got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", file, diff)
		}
	}
}

func TestValue(t *testing.T) {
	for _, c := range []struct {
		v          float64
		unit, want string
	}{
		{1.234e6, "pps", "1.23 Mpps"}, {999_600, "pps", "1.00 Mpps"}, {999.6, "pps", "1.00 kpps"}, {0, "pps", "0 pps"},
		{41_200, "ns", "41.2 µs"}, {0.5, "ns", "0.500 ns"}, {2e12, "ns", "2000 s"}, {-2500, "bps", "-2.50 kbps"},
		{99.996, "%", "99.996%"}, {100, "%", "100%"}, {0.00012, "%", "0.000120%"},
		{1234567.8, "ops/s", "1,234,568 ops/s"}, {-123456, "", "-123,456"}, {3e-9, "s", "3e-09 s"},
	} {
		if got := Value(c.v, c.unit); got != c.want {
			t.Errorf("Value(%g, %q) = %q, want %q", c.v, c.unit, got, c.want)
		}
	}
	if got := Ticks("pps")(1.5e6) + " " + Ticks("%")(100) + " " + Ticks("")(3*0.1); got != "1.5 Mpps 100% 0.3" {
		t.Errorf("ticks read %q", got)
	}
}

// checkPlain fails on what would steer a terminal, or betrays a slip in formatting.
func checkPlain(t *testing.T, what, out string) {
	t.Helper()
	if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && unicode.IsControl(r) || r == '\u202e' }) {
		t.Errorf("%s holds control characters or broken UTF-8", what)
	}
}

func TestEveryShapeInEveryFormat(t *testing.T) {
	for shape, s := range shapes(t) {
		for _, format := range Formats {
			out, what := render(t, format, s), shape+" as "+format
			if format != "json" {
				checkPlain(t, what, out)
			}
			for _, slip := range []string{"%!", "NaN", "+Inf", "-Inf", "<nil>", "ZgotmplZ"} {
				if strings.Contains(out, slip) && (slip != "NaN" || format != "gnuplot") {
					t.Errorf("%s holds %q", what, slip)
				}
			}
		}
		for line := range strings.Lines(render(t, "text", s)) {
			if shape != "hostile" && columnsOf(line) > textWidth {
				t.Errorf("%s has a line of %d columns: %s", shape, columnsOf(line), line)
			}
		}
	}
}

func TestLimitsAndDoubtsStayInEveryFormat(t *testing.T) {
	s := firewalls()
	s.Cases[3].Limit, s.Complete = "peer", false
	for _, format := range Formats {
		out := render(t, format, s)
		for _, want := range []string{"busy-cpu", "peer", "at least", "complete"} {
			if !strings.Contains(out, want) {
				t.Errorf("%s lacks %q", format, want)
			}
		}
	}
}

func TestADoubtIsSaidOnce(t *testing.T) {
	out := render(t, "text", hundreds())
	if said, marked := strings.Count(out, "another process took"), strings.Count(out, "[1]"); said != 1 || marked != 301 {
		t.Errorf("the doubt of 300 cases is said %d times and marked %d times", said, marked)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, io.ErrShortWrite }

func TestWriteErrorsSurface(t *testing.T) {
	for _, format := range Formats {
		if err := Write(fullDisk{}, format, firewalls()); !errors.Is(err, io.ErrShortWrite) {
			t.Errorf("%s: %v", format, err)
		}
	}
}

func readCSV(t *testing.T, s *summary.Summary) [][]string {
	t.Helper()
	rows, err := csv.NewReader(strings.NewReader(render(t, "csv", s))).ReadAll()
	if err != nil || len(rows) != 1+len(s.Cases)+len(s.Skipped) {
		t.Fatalf("%d rows: %v", len(rows), err)
	}
	return rows
}

func TestCSV(t *testing.T) {
	s := firewalls()
	rows := readCSV(t, s)
	for head, want := range map[string]string{
		"case": "100 rules", "median": exact(*s.Cases[1].Median), "percent": exact(*s.Cases[1].Versus.Percent),
		"verdict": "slower", "limit": "dut", "doubts": "busy-cpu", "n": "8",
	} {
		if got := rows[2][slices.Index(rows[0], head)]; got != want {
			t.Errorf("%s is %q, want %q", head, got, want)
		}
	}
	for _, row := range readCSV(t, hostile(hostileNames...)) {
		for _, field := range row {
			if strings.HasPrefix(field, "=") || strings.HasPrefix(field, "@") {
				t.Errorf("a spreadsheet would compute %q", field)
			}
		}
	}
}

func TestMarkdownKeepsNamesAsText(t *testing.T) {
	out := render(t, "markdown", hostile(hostileNames...))
	columns := 0
	for line := range strings.Lines(out) {
		if strings.HasPrefix(line, "    ") {
			continue // a code block
		}
		bare := strings.NewReplacer(`\\`, "", `\|`, "", "\\`", "", `\*`, "").Replace(line)
		for _, markup := range []string{"<script", "<img", "`", "*c*", "@all"} {
			if strings.Contains(bare, markup) {
				t.Errorf("%q is live in: %s", markup, line)
			}
		}
		n := strings.Count(bare, "|")
		if n > 0 && columns > 0 && n != columns {
			t.Errorf("a name split a cell: %s", line)
		}
		columns = n
	}
	if n := len(render(t, "markdown", hundreds())); n > 65536 {
		t.Errorf("%d bytes are too many for a comment", n)
	}
}

// readBenchstat checks that Go's own reader finds every sample, under a name for each case.
func readBenchstat(t *testing.T, s *summary.Summary) (found []*benchfmt.Result) {
	t.Helper()
	names := map[string]bool{}
	for r := benchfmt.NewReader(strings.NewReader(render(t, "benchstat", s)), "report"); r.Scan(); {
		switch record := r.Result().(type) {
		case *benchfmt.SyntaxError:
			t.Error(record)
		case *benchfmt.Result:
			found, names[record.Name.String()] = append(found, record.Clone()), true
		}
	}
	samples, cases := 0, 0
	for _, c := range s.Cases {
		cases += min(1, len(c.Samples))
		for _, m := range metrics(c) {
			samples += len(m.Samples)
		}
	}
	if len(found) != samples || len(names) != cases {
		t.Errorf("read %d samples of %d cases, want %d of %d", len(found), len(names), samples, cases)
	}
	return found
}

func TestBenchstat(t *testing.T) {
	for _, s := range shapes(t) {
		readBenchstat(t, s)
	}
	readBenchstat(t, hostile("a/b", "a_b", "linux-6", "linux_6"))
	s := firewalls()
	r := readBenchstat(t, s)[16]
	if v, _ := r.Value("pps"); r.Name.String() != "Forwarded/case=100_rules" || v != s.Cases[1].Samples[0] || r.GetConfig("doubts") != "busy-cpu" || r.GetConfig("limit") != "dut" {
		t.Errorf("read %s, %v, %v", r.Name, r.Values, r.Config)
	}
}

func wellFormed(t *testing.T, document string) (text string) {
	t.Helper()
	var all strings.Builder
	for d := xml.NewDecoder(strings.NewReader(document)); ; {
		token, err := d.Token()
		if err == io.EOF {
			return all.String()
		} else if err != nil {
			t.Fatal(err)
		}
		if data, ok := token.(xml.CharData); ok {
			all.Write(data)
		}
	}
}

func TestJUnitCounts(t *testing.T) {
	all := shapes(t)
	for shape, want := range map[string]string{
		"latency": `tests="2" failures="1" errors="0"`, // faster, but it leaks
		"sparse":  `tests="5" failures="0" errors="2"`,
		"hostile": `skipped="8"`,
	} {
		out := render(t, "junit", all[shape])
		if wellFormed(t, out); !strings.Contains(out, want) {
			t.Errorf("%s lacks %s:\n%s", shape, want, out)
		}
	}
}

func TestGnuplotDrawsEveryShape(t *testing.T) {
	gnuplot := testenv.Tool(t, "gnuplot")
	wants := map[string]string{"firewalls": "at least 1.7", "hostile": "<script>alert(1)</script>", "sparse": "(incomplete)"}
	for shape, s := range shapes(t) {
		var complaints strings.Builder
		cmd := exec.Command(gnuplot)
		cmd.Dir, cmd.Stdin, cmd.Stderr = t.TempDir(), strings.NewReader(render(t, "gnuplot", s)), &complaints
		svg, err := cmd.Output()
		if err != nil || len(svg) > 0 && complaints.Len() > 0 {
			t.Errorf("%s: %v\n%s", shape, err, &complaints)
		}
		if made, _ := os.ReadDir(cmd.Dir); len(made) > 0 {
			t.Errorf("%s: gnuplot ran a name as a command", shape)
		}
		if !strings.Contains(wellFormed(t, string(svg)), wants[shape]) {
			t.Errorf("%s: the drawing lacks %q", shape, wants[shape])
		}
	}
}

func FuzzTextStaysText(f *testing.F) {
	for _, name := range hostileNames {
		f.Add(name, 1e6)
	}
	f.Fuzz(func(t *testing.T, text string, v float64) {
		s := hostile("plain", "x"+text)
		if v >= -1e100 && v <= 1e100 { // as summary.Load admits
			s.Cases[1].Samples[0], *s.Cases[1].Median = v, v
		}
		for _, format := range Formats {
			if format != "json" {
				checkPlain(t, format, render(t, format, s))
			}
		}
		if n := strings.Count(render(t, "html", s), "<script"); n != 1 {
			t.Errorf("the page has %d scripts", n)
		}
		readCSV(t, s)
		readBenchstat(t, s)
		wellFormed(t, render(t, "junit", s))
	})
}
