package profile

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func parsed(t *testing.T, text string) *File {
	t.Helper()
	f, err := Parse("p", []byte(text), "")
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return f
}

func TestPerfWeighsByPeriod(t *testing.T) {
	for _, header := range []string{
		"fwd  42 [001]  9.5: P cycles: ", "fwd 42/43 K 9.5: P cycles:u:", "fwd  42  9.5: P", "fwd        P cycles:", "fwd 4242 P cycles:", "fwd        P ",
	} {
		for _, frame := range []string{"\n\tffffffff81000010 F+0x1 ([kernel.kallsyms])\n\n", "  ffffffff81000010 F\n"} {
			sample := func(period, name string) string {
				return strings.NewReplacer("P", period, "F", name).Replace(header + frame)
			}
			f := parsed(t, sample("100", "idle")+sample("100", "idle")+sample("800", "filter"))
			weights := cmp.Diff(Stacks{"fwd;idle": 200, "fwd;filter": 800}, f.Stacks)
			counts := cmp.Diff(Stacks{"fwd;idle": 2, "fwd;filter": 1}, f.Samples())
			if weights+counts != "" {
				t.Errorf("%q: %s%s", header+frame, weights, counts)
			}
		}
	}
}

func TestLayouts(t *testing.T) {
	const (
		head = "fwd 42 9.5: cycles:\n"
		a    = "\tffffffff81000010 a ([kernel.kallsyms])\n"
		b    = "\tffffffff81000020 b ([kernel.kallsyms])\n"
		side = "fwd 42 9.4: PERF_RECORD_NAMESPACES 42/42 - nr_namespaces: 7\n\t\t[0/net: 4/0xf0, 1/uts: 4/0xef]\nPERF_RECORD_FINISHED_ROUND\n"
	)
	for text, want := range map[string]Stacks{
		side + head + a + b + "\n" + side:                        {"fwd;b;a": 1},
		head + "\n" + a + "\n" + b + "\n\n":                      {"fwd;b;a": 1},
		strings.ReplaceAll(head+a+b+"\n"+head+b, "\t", ""):       {"fwd;b;a": 1, "fwd;b": 1},
		"\n" + a + b + "\n\n" + b:                                {"b;a": 1, "b": 1},
		" ffffffff81000010 a\n ffffffff81000020 b\n":             {"a": 1, "b": 1},
		"Thread 2 12345 cycles:\n" + a + "dd 777 cycles:\n" + b:  {"Thread 2;a": 1, "dd;b": 1},
		"Attaching 1 probe...\n@[\n    a+1\n    b+20\n]: 3\n":    {"b;a": 3},
		"@n[7]: 9\n@s[]: 1\n@s[\n\tffff10 a+1 (/bin/x)\n]: 3\n":  {"a": 3, Unknown: 1},
		"@[\n    a+1\n, \n    main+2\n, fwd]: 3\n":               {"fwd;main;a": 3},
		"@[fwd, \n main+2\n, \n a+1\n entry_SYSCALL_64\n]: 3\n":  {"fwd;main;entry_SYSCALL_64;a": 3},
		`{"type": "map", "data": {"@": {"\n a+1\n b+2\n": 3}}}`:  {"b;a": 3},
		"  fwd\n      k`a+0x1\n\n      libc`b\n        3\n":      {"fwd;b;a": 3},
		"      k`a\n        1\n\n      k`b\n  fwd           3\n": {"a": 1, "fwd;b": 3},
	} {
		if diff := cmp.Diff(want, parsed(t, text).Stacks); diff != "" {
			t.Errorf("%q: %s", text, diff)
		}
	}
}

func TestLostSamplesAreAWarning(t *testing.T) {
	for _, text := range []string{
		"fwd 42 9.4: PERF_RECORD_LOST lost 7\nfwd 42 9.5: cycles:\n\t10 a (x)\n",
		"Lost 7 events\n@[\n a+1\n]: 3\n",
		"@[\n a+1\n]: 3\n@[\n b+1\n",
	} {
		if f := parsed(t, text); len(f.Warnings) != 1 || f.Entries != 1 {
			t.Errorf("%q: %+v", text, f)
		}
	}
}
