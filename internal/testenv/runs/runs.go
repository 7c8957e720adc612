// Package runs runs experiments with the real binary, and reads their results.
package runs

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
)

// Command returns 'twice run' in a new folder that holds the given files.
func Command(t testing.TB, files map[string]string, args ...string) *exec.Cmd {
	t.Helper()
	testenv.Root(t)
	cmd := exec.Command(testenv.Binary(t), append([]string{"run", "--json"}, args...)...)
	cmd.Dir = t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(cmd.Dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return cmd
}

// Summary runs a command that must complete, with every frame accounted for.
func Summary(t testing.TB, cmd *exec.Cmd) *summary.Summary {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	s := new(summary.Summary)
	if err == nil {
		err = json.Unmarshal(stdout, s)
	}
	if err != nil || !s.Complete || len(s.Failures) > 0 {
		t.Fatalf("%v: %v\n%s%s", cmd.Args[1:], err, &stderr, stdout)
	}
	if !filepath.IsAbs(s.Dir) {
		s.Dir = filepath.Join(cmd.Dir, s.Dir)
	}
	for _, c := range s.Cases {
		if len(c.Samples) == 0 {
			t.Fatalf("%s has no sample", c.Name)
		}
		if c.Ledger != nil {
			balanced(t, c.Name, *c.Ledger)
		}
		for _, stream := range c.Streams {
			balanced(t, c.Name+", stream "+stream.Name, stream.Ledger)
		}
	}
	return s
}

func balanced(t testing.TB, name string, l results.Ledger) {
	t.Helper()
	sum := l.Received + l.Unexplained
	for _, n := range l.Dropped {
		sum += n
	}
	if l.Offered == 0 || sum != l.Offered || max(l.Unexplained, -l.Unexplained) > l.Offered/1000 {
		t.Errorf("%s: the ledger is out: %+v", name, l)
	}
}

// Doubted reports whether a case has a doubt.
func Doubted(c *summary.Case, code string) bool {
	return slices.ContainsFunc(c.Doubts, func(d results.Doubt) bool { return d.Code == code })
}

// Median returns that of one of a case's further metrics, which must be there.
func Median(t testing.TB, c *summary.Case, metric string) float64 {
	t.Helper()
	i := slices.IndexFunc(c.Metrics, func(m *summary.Metric) bool { return m.Metric == metric })
	if i < 0 || len(c.Metrics[i].Samples) != len(c.Samples) {
		t.Fatalf("%s lacks the metric %s in some trial", c.Name, metric)
	}
	return *c.Metrics[i].Median
}
