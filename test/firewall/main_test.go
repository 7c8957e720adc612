// Package firewall tests 'twice firewall' with the real binary and the real kernel.
package firewall

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"twice/internal/cli"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "agent" { // of a lab that a benchmark builds itself
		os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	flag.Set("test.parallel", "4") // probing mostly waits for the kernel
	m.Run()
}

func newDesk(t testing.TB) *desk.Desk {
	testenv.Root(t)
	testenv.Tool(t, "nft")
	testenv.Tool(t, "iptables-nft-restore")
	return desk.New(t)
}

func read(t testing.TB, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func office(t testing.TB) string { return read(t, "testdata/office.nft") }

// changed replaces the first of each old text, which must be there.
func changed(t testing.TB, text string, oldNew ...string) string {
	t.Helper()
	for pair := range slices.Chunk(oldNew, 2) {
		if !strings.Contains(text, pair[0]) {
			t.Fatalf("no %q to change", pair[0])
		}
		text = strings.Replace(text, pair[0], pair[1], 1)
	}
	return text
}

// start writes the rules into the files a and b, and runs the command on them.
func start(d *desk.Desk, rules []string, flags ...string) *desk.Job {
	d.Check(os.RemoveAll(d.Path("out")))
	args := append([]string{"firewall", "--results=out"}, flags...)
	for i, text := range rules {
		d.Write("ab"[i:i+1], text)
		args = append(args, "ab"[i:i+1])
	}
	return d.Start(args...)
}

func probed(d *desk.Desk, rules ...string) *summary.Summary {
	d.Helper()
	return desk.Output[*summary.Summary](start(d, rules, "--probe-only", "--json").Exits(0))
}

func lineOf(r *results.Rule) int {
	if r == nil {
		return 0
	}
	return r.Line
}

func told(o results.Outcome) string {
	return strings.Join(strings.Fields(fmt.Sprint(o.Verdict, " ", lineOf(o.DecidedBy), " ", o.NewSrc, " ", o.NewDst)), " ")
}

func forward(rules ...string) string {
	return "table inet t {\n chain f { type filter hook forward priority 0; policy drop;\n" + strings.Join(rules, "\n") + "\n }\n}\n"
}

// numbered returns n lines, each with its number from 1 on.
func numbered(n int, format string) string {
	var lines []string
	for i := range n {
		lines = append(lines, fmt.Sprintf(format, i+1))
	}
	return strings.Join(lines, "\n")
}

// corpus returns the public rule sets that load, by name, from a copy that any user can read.
func corpus(d *desk.Desk) map[string]string {
	root := testenv.Corpus(d, "rulesets")
	d.Check(os.CopyFS(d.Path("sets"), os.DirFS(root)))
	files := map[string]string{}
	for line := range strings.Lines(read(d, filepath.Join(root, "expected.tsv"))) {
		if cells := strings.Split(line, "\t"); cells[8] == "yes" || cells[0] == "nft-absolute-include" {
			files[cells[0]] = filepath.Join("sets", cells[1])
		}
	}
	return files
}
