package profile

import (
	"bytes"
	"compress/gzip"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"twice/internal/base/fault"
	"twice/internal/testenv/fuzz"
)

const (
	callgraphText = `@ cpu_clk_unhalted.core_p [10 samples]

70.00%  [7]        ipfw_chk @ /boot/kernel/ipfw.ko
 57.14%  [4]         ip_tryforward @ /boot/kernel/kernel
  100.0%  [4]          ip_input
 28.57%  [2]         ip_output

30.00%  [3]        ip_input @ /boot/kernel/kernel
@ llc-misses [5 samples]

100.0%  [5]        rn_match @ /boot/kernel/kernel
`
	perfText = `# captured on: a router
napi/eth0-0   412 [001]   100.000100:     250000 cpu-clock:ppp: 
	ffffffff81a00010 nft_do_chain+0x1f ([kernel.kallsyms])
	ffffffff81b00020 ip_forward+0x2a0 ([kernel.kallsyms])

my router  77/78 [001]   100.000350:     250000 cpu-clock:ppp: 
	    55d0c0de0010 Table<int>::find(int, char (*)(int))+0x4 (/usr/bin/router (deleted))
	    7f00deadbeef [unknown] (/usr/lib/libc.so.6)
	               0 [unknown] ([unknown])

              dd  9 [000]   100.000600:     250000 cpu-clock:ppp:  ffffffff81c00000 clear_user+0x5 ([kernel.kallsyms])
              dd  9 [000]   100.000700:          1 page-faults:  ffffffff81c00000 clear_user+0x5 ([kernel.kallsyms])
`
	dtraceText = "dtrace: description 'profile-997' matched 1 probe\nCPU     ID                    FUNCTION:NAME\n  0  61234                        :tick-1s \n\n" +
		"              kernel`ether_output+0x1f\n              kernel`ip_input+0x20\n               12\n\n" +
		"              if_ix.ko`0xffffffff82a\n                3\n\n" +
		`      100
           value  ------------- Distribution ------------- count    
             < 0                     |                     0        
               1           @@@@@@@@@@|                     -5       
           >= 10                     |@@@@@@@@@@           9223372036854775807
`
	foldedText = "main;a b;c 3\nmain;a b;c 1.5\n# a comment\nmain\t2\nunused 0\n"
)

func TestParse(t *testing.T) {
	for _, c := range []struct {
		name, text, event, format, warning string
		want                               Stacks
	}{
		{"folded", foldedText, "", "folded", "", Stacks{"main;a b;c": 4.5, "main": 2}},
		{"folded from Windows", "\ufeffa;b 1\r\na 2\r\n", "", "folded", "", Stacks{"a;b": 1, "a": 2}},
		{"folded, cut off", "a;b 1\na;", "", "folded", "cut off in line 2", Stacks{"a;b": 1}},
		{"callgraph", callgraphText, "", "callgraph", "choose another with --event",
			Stacks{"ip_input;ip_tryforward;ipfw_chk": 4, "ip_output;ipfw_chk": 2, "ipfw_chk": 1, "ip_input": 3}},
		{"callgraph, second event", callgraphText, "llc-misses", "callgraph", "", Stacks{"rn_match": 5}},
		{"perf", perfText, "", "perf", "cpu-clock:ppp, page-faults", Stacks{
			"napi/eth0-0;ip_forward;nft_do_chain": 1, "dd;clear_user": 1,
			"my router;[unknown];[libc.so.6];Table<int>::find(int, char (*)(int))": 1}},
		{"dtrace", dtraceText, "", "dtrace", "", Stacks{"ip_input;ether_output": 12, "[if_ix.ko]": 3}},
	} {
		t.Run(c.name, func(t *testing.T) {
			f, err := Parse("p", []byte(c.text), c.event)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(c.want, f.Stacks); diff != "" || f.Format != c.format {
				t.Errorf("read as %s: %s", f.Format, diff)
			}
			if warnings := strings.Join(f.Warnings, "\n"); !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
				t.Errorf("warnings %q, want %q", warnings, c.warning)
			}
		})
	}
}

func TestHistogram(t *testing.T) {
	f, err := Parse("p", []byte(dtraceText), "")
	if err != nil {
		t.Fatal(err)
	}
	want := []Histogram{{"100", "9223372036854775802", []Bucket{{"< 0", "0"}, {"1", "-5"}, {">= 10", "9223372036854775807"}}}}
	if diff := cmp.Diff(want, f.Histograms); diff != "" {
		t.Error(diff)
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                      "holds no samples",
		"Dear reader,\n":        "p:1: \"Dear reader,\" starts no known profile",
		"a;b 1\na;c NaN\nb 2\n": "p:2:",
		"a;b 1\na;c -1\n":       "p:2:",
		"  1 |@@ 2\n  2 |@ 1\n": "Distribution",
		"a;b 1 2\na;c 3 4\n":    "two counts",
		"PERFILE2\x00\x00":      "perf script",
		"\x00\x01\x02":          "pmcstat -R",
		"\x1f\x8bnot really":    "damaged gzip",
		"@ e [1 samples]\n10% [1] f\njunk\n 10% [1] g\n": "p:3:",
		strings.Repeat("f;", MaxDepth) + "f 1\n":         "more than 4096 frames",
	} {
		_, err := Parse("p", []byte(text), "")
		if err == nil || !strings.Contains(err.Error(), want) || fault.Of(err) != fault.Input {
			t.Errorf("%.30q: got %v, want an input error with %q", text, err, want)
		}
	}
}

func TestRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		stacks := Stacks{}
		for range rapid.IntRange(1, 20).Draw(t, "stacks") {
			frames := rapid.SliceOfN(rapid.StringMatching(`[a-z<\[][a-z0-9 ;<>\n"]{0,6}[a-z]`), 1, 6).Draw(t, "frames")
			stacks.Add(frames, float64(rapid.IntRange(1, 1e9).Draw(t, "weight")))
		}
		var pprof, packed bytes.Buffer
		if err := stacks.WritePprof(&pprof, "samples", "count"); err != nil {
			t.Fatal(err)
		}
		z := gzip.NewWriter(&packed)
		z.Write(stacks.Folded())
		z.Close()
		for _, data := range [][]byte{stacks.Folded(), packed.Bytes(), pprof.Bytes()} {
			f, err := Parse("p", data, "")
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(stacks, f.Stacks); diff != "" {
				t.Fatal(f.Format, diff)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	var pprof bytes.Buffer
	Stacks{"a;b": 2}.WritePprof(&pprof, "samples", "count")
	unpacked, _ := gunzip("", pprof.Bytes())
	for _, seed := range []string{callgraphText, perfText, dtraceText, foldedText, "@[\n a+1\n, b]: 3\n", pprof.String(), string(unpacked)} {
		fuzz.Add(f, []byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Parse("p", data, "")
		if err != nil {
			if fault.Of(err) != fault.Input {
				t.Fatalf("not blamed on the input: %v", err)
			}
			return
		}
		sum, total := 0.0, file.Stacks.Total()
		for _, fn := range file.Stacks.Functions() {
			sum += fn.Weight
		}
		if !(math.Abs(sum-total) <= 1e-9*total) {
			t.Fatalf("the functions have %g samples, the stacks %g", sum, total)
		}
	})
}
