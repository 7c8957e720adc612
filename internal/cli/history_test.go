package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func wantStatus(t *testing.T, want int, words string, args ...string) {
	t.Helper()
	if status, stdout, stderr := runData("", args...); status != want || !strings.Contains(stdout+stderr, words) {
		t.Errorf("%q: status %d, want %d with %q\n%s%s", args, status, want, words, stdout, stderr)
	}
}

func TestTrendFailsABuild(t *testing.T) {
	var nights []string
	for i, machine := range []float64{1e6, 1.1e6, 0.9e6, 1e6, 0.7e6} {
		nights = append(nights, storeRun(t, string(rune('a'+i)), machine, 0.8*machine, nil))
	}
	trend := func(more ...string) []string {
		return slices.Concat([]string{"trend", "--fail-if-slower", "2%", "--out", t.TempDir()}, nights, more)
	}
	wantStatus(t, 0, "new against old: no lasting change", trend()...)
	wantStatus(t, exitGate, `"new against old" is 5.0% slower since f`, trend(storeRun(t, "f", 1.2e6, 0.76*1.2e6, nil))...)
}

// The first release wrote this folder, so its manifest has no count of samples.
func TestAFolderWithTrialsMissingFailsEveryGate(t *testing.T) {
	whole := filepath.Join(testenv.Module(), "test/manual/testdata/format-1")
	wantStatus(t, 0, `"complete": true`, "report", whole, "--json")
	for name, lose := range map[string]func(lines []string) []string{
		"line": func(lines []string) []string { return lines[1:] },
		"end":  func(lines []string) []string { return append(lines[:3], lines[3][:50]) },
		"file": func([]string) []string { return nil },
		"case": func(lines []string) []string {
			return slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, `"case":"proposed"`) })
		},
	} {
		d := desk.New(t)
		d.Check(os.CopyFS(d.Path(name), os.DirFS(whole)))
		dir, trials := d.Path(name), name+"/trials.jsonl"
		left := lose(strings.SplitAfter(d.Read(trials), "\n"))
		d.Check(os.Remove(d.Path(trials)))
		if left != nil {
			d.Write(trials, strings.Join(left, ""))
		}
		for _, args := range [][]string{{"report", dir}, {"compare", whole, dir}, {"trend", whole, dir, "--out", t.TempDir()}} {
			wantStatus(t, exitFailed, "incomplete, so the gate can't pass", append(args, "--fail-if-slower", "99%")...)
		}
	}
}

func TestLongTimesDoNotOverflow(t *testing.T) {
	file := desk.New(t).Write("long.toml", "dut.rules = [1, 2]\nmeasure = { rounds = 100000, duration = '24h' }")
	wantStatus(t, 0, "about 548 years", "run", file, "--dry-run")
	wantStatus(t, exitUsage, "over a hundred years", "queues", "lo", "--interval", "2562047h")
}
