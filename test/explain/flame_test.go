// Package explain_test runs 'twice explain' and 'twice flame' as a user would.
package explain_test

import (
	"fmt"
	"math/big"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

// folder makes a desk with files.
func folder(t testing.TB, files map[string]string) *desk.Desk {
	t.Helper()
	d := desk.New(t)
	for name, text := range files {
		d.Write(name, text)
	}
	return d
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
	d := desk.New(t)
	dir, err := filepath.Abs(testenv.Corpus(t, "profiles"))
	d.Check(err)
	rows := strings.Split(strings.TrimSpace(d.Read(filepath.Join(dir, "expected.tsv"))), "\n")[1:]
	if len(rows) == 0 {
		t.Fatal("expected.tsv has no rows")
	}
	for _, row := range rows {
		want := strings.Split(row, "\t")[:7]
		f := desk.Output[flameJSON](d.Start("flame", filepath.Join(dir, want[0]), "--json"))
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
	perf, d := testenv.Tool(t, "perf"), desk.New(t)
	d.Env = append(d.Env, "HOME="+d.Dir)
	shell := func(script string) string { return d.Launch(d.Command("sh", "-ec", script, perf)).Exits(0).Stdout() }
	for _, stacks := range []string{"-g", ""} {
		samples := shell(`"$0" record -o perf.data -q -N --no-bpf-event -e cpu-clock ` + stacks + ` -- dd if=/dev/zero of=/dev/null bs=1M count=2000
			"$0" script -i perf.data --header > script.txt; "$0" script -i perf.data -G -F tid | wc -l`)
		f := desk.Output[flameJSON](d.Start("flame", "script.txt", "--json"))
		if f.Kind != "perf" || fmt.Sprint(f.Samples) != strings.TrimSpace(samples) || f.Functions[0].Name == "dd" {
			t.Errorf("perf record %s took %s samples; got %+v", stacks, samples, f)
		}
	}
}

func TestFlameSubtractsShares(t *testing.T) {
	d := folder(t, map[string]string{"a": "rx;route 10\nrx;old 10\n", "b": "rx;route 100\nrx;filter 100\n"})
	changes := desk.Output[flameJSON](d.Start("flame", "a", "b", "--json")).Versus.Functions
	if got := fmt.Sprint(changes); got != "[{filter 100} {old -100}]" {
		t.Errorf("got %s", got)
	}
	svg := d.Start("flame", "a", "b").Exits(0).Stdout()
	if !strings.HasPrefix(svg, "<svg") || !strings.Contains(svg, "old: 100 → 0") {
		t.Errorf("stdout has no differential graph: %.200s", svg)
	}
}

func TestFlameRefuses(t *testing.T) {
	d := folder(t, map[string]string{"a.folded": "rx;route 10\n", "letter": "Dear reader\n"})
	for args, want := range map[string]string{
		"letter":                         "letter:1:",
		"absent":                         "check the path",
		"a.folded --out a.folded":        "the profile itself",
		"a.folded --out a.png":           "names no format",
		"a.folded --event cycles":        "names no events",
		"a.folded a.folded -o ab.folded": "can't hold a difference",
	} {
		d.Start(strings.Fields("flame "+args)...).Exits(2, want)
	}
	if left := d.Glob("*"); len(left) != 2 {
		t.Errorf("files were left: %v", left)
	}
}
