// Package explain_test runs 'twice explain' and 'twice flame' as a user would.
package explain_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/testenv"
)

type result struct {
	stdout, stderr string
	status         int
}

func run(t testing.TB, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func twice(t testing.TB, dir string, args ...string) result {
	t.Helper()
	cmd := exec.Command(testenv.Binary(t), args...)
	cmd.Dir = dir
	return run(t, cmd)
}

func decode[T any](t testing.TB, r result) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &v); err != nil || r.status != 0 {
		t.Fatalf("exit status %d, %v\n%s", r.status, err, r.stderr)
	}
	return v
}

// folder makes a folder of files.
func folder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

type flameJSON struct {
	Kind      string
	Entries   int
	Declared  int `json:"declared_samples"`
	Samples   int64
	Functions []struct {
		Name    string
		Samples float64
	}
	Histograms []struct{ Buckets []struct{ Count string } }
	Versus     *flameJSON `json:"versus_baseline"`
}

func TestFlameReadsTheCorpus(t *testing.T) {
	dir := testenv.Corpus(t, "profiles")
	table, err := os.ReadFile(filepath.Join(dir, "expected.tsv"))
	if err != nil {
		t.Fatal(err)
	}
	rows := strings.Split(strings.TrimSpace(string(table)), "\n")[1:]
	if len(rows) == 0 {
		t.Fatal("expected.tsv has no rows")
	}
	for _, row := range rows {
		want := strings.Split(row, "\t")[:7]
		f := decode[flameJSON](t, twice(t, dir, "flame", want[0], "--json"))
		got := []string{want[0], f.Kind, fmt.Sprint(f.Entries), "-", "", "-", "-"}
		if f.Declared > 0 {
			got[3] = fmt.Sprint(f.Declared)
		}
		sum := big.NewInt(f.Samples)
		for _, h := range f.Histograms {
			for _, b := range h.Buckets {
				count, _ := new(big.Int).SetString(b.Count, 10)
				sum.Add(sum, count)
			}
		}
		if got[4] = sum.String(); len(f.Functions) > 0 {
			got[5], got[6] = f.Functions[0].Name, fmt.Sprint(f.Functions[0].Samples)
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("got  %v\nwant %v", got, want)
		}
	}
}

func TestFlameReadsRealPerf(t *testing.T) {
	testenv.Root(t)
	perf, dir := testenv.Tool(t, "perf"), t.TempDir()
	shell := func(script string) string {
		cmd := exec.Command("sh", "-ec", script, perf)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "HOME="+dir)
		r := run(t, cmd)
		if r.status != 0 {
			t.Fatalf("%s: %s", script, r.stderr)
		}
		return r.stdout
	}
	for _, stacks := range []string{"-g", ""} {
		samples := shell(`"$0" record -o perf.data -q -N --no-bpf-event -e cpu-clock ` + stacks + ` -- dd if=/dev/zero of=/dev/null bs=1M count=2000
			"$0" script -i perf.data --header > script.txt; "$0" script -i perf.data -G -F tid | wc -l`)
		f := decode[flameJSON](t, twice(t, dir, "flame", "script.txt", "--json"))
		if f.Kind != "perf" || fmt.Sprint(f.Samples) != strings.TrimSpace(samples) || f.Functions[0].Name == "dd" {
			t.Errorf("perf record %s took %s samples; got %+v", stacks, samples, f)
		}
	}
}

func TestFlameSubtractsShares(t *testing.T) {
	dir := folder(t, map[string]string{"a": "rx;route 10\nrx;old 10\n", "b": "rx;route 100\nrx;filter 100\n"})
	changes := decode[flameJSON](t, twice(t, dir, "flame", "a", "b", "--json")).Versus.Functions
	if got := fmt.Sprint(changes); got != "[{filter 100} {old -100}]" {
		t.Errorf("got %s", got)
	}
	if r := twice(t, dir, "flame", "a", "b"); !strings.HasPrefix(r.stdout, "<svg") || !strings.Contains(r.stdout, "old: 100 → 0") {
		t.Errorf("stdout has no differential graph: %.200s", r.stdout)
	}
}

func TestFlameRefuses(t *testing.T) {
	dir := folder(t, map[string]string{"a.folded": "rx;route 10\n", "letter": "Dear reader\n"})
	for args, want := range map[string]string{
		"letter":                         "letter:1:",
		"absent":                         "check the path",
		"a.folded --out a.folded":        "the profile itself",
		"a.folded --out a.png":           "names no format",
		"a.folded --event cycles":        "names no events",
		"a.folded a.folded -o ab.folded": "can't hold a difference",
	} {
		if r := twice(t, dir, strings.Fields("flame "+args)...); r.status != 2 || !strings.Contains(r.stderr, want) {
			t.Errorf("%s: exit status %d, %s", args, r.status, r.stderr)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) != 2 {
		t.Errorf("files were left: %v", left)
	}
}
