package rulefile

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"twice/internal/testenv"
)

// load gives Text to the real tool in a new network namespace, and returns the kernel's listing.
func load(t *testing.T, f *File) []byte {
	t.Helper()
	testenv.Root(t)
	restore, list := testenv.Tool(t, "nft")+" -f -", testenv.Tool(t, "nft")+" -j list ruleset"
	if f.Language == IPTables {
		tool := "iptables"
		if f.Family == 6 {
			tool = "ip6tables"
		}
		restore, list = testenv.Tool(t, tool+"-restore"), testenv.Tool(t, tool+"-save")
	}
	script := `n=0; for link; do "$0" link add name "$link" type veth peer name peer$((n += 1)); done; `
	args := []string{"-n", "sh", "-ec", script + restore + " >&2; " + list, testenv.Tool(t, "ip")}
	for _, i := range f.Interfaces {
		if i.MustExist {
			args = append(args, i.Name)
		}
	}
	var stderr bytes.Buffer
	cmd := exec.Command(testenv.Tool(t, "unshare"), args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(f.Text), &stderr
	listing, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &stderr)
	}
	return listing
}

// agreesWithKernel compares the number of rules in each chain that has any.
func agreesWithKernel(t *testing.T, f *File) {
	t.Helper()
	listing := load(t, f)
	got, want := map[string]int{}, map[string]int{}
	for _, c := range f.Chains {
		got[fmt.Sprint(c.Family, " ", c.Table, " ", c.Name)] = len(c.Rules)
	}
	maps.DeleteFunc(got, func(_ string, n int) bool { return n == 0 })
	if f.Language == IPTables {
		table := ""
		for line := range strings.Lines(string(listing)) {
			if strings.HasPrefix(line, "*") {
				table = strings.TrimSpace(line[1:])
			} else if strings.HasPrefix(line, "-A ") {
				want[" "+table+" "+strings.Fields(line)[1]]++
			}
		}
	} else {
		var ruleset struct {
			NFTables []struct {
				Rule *struct{ Family, Table, Chain string }
			}
		}
		check(t, json.Unmarshal(listing, &ruleset))
		for _, object := range ruleset.NFTables {
			if r := object.Rule; r != nil {
				want[r.Family+" "+r.Table+" "+r.Chain]++
			}
		}
	}
	equal(t, got, want)
}

func TestKernelAgrees(t *testing.T) {
	for _, test := range chainTests {
		t.Run(test.name, func(t *testing.T) { agreesWithKernel(t, read(t, test.text)) })
	}
	for _, test := range interfaceTests {
		t.Run(test.want, func(t *testing.T) { agreesWithKernel(t, read(t, test.text)) })
	}
}

func TestCorpus(t *testing.T) {
	index, err := os.ReadFile(testenv.Corpus(t, "rulesets", "expected.tsv"))
	check(t, err)
	rows := strings.Split(strings.TrimSpace(string(index)), "\n")
	for _, row := range rows[1:] {
		cell := func(column string) string {
			return strings.Split(row, "\t")[slices.Index(strings.Split(rows[0], "\t"), column)]
		}
		t.Run(cell("name"), func(t *testing.T) {
			f, err := Read(testenv.Corpus(t, "rulesets", cell("file")), filepath.Clean)
			check(t, err)
			equal(t, f.Language, Language(cell("firewall")))
			got := strings.Fields(strings.ReplaceAll(links(f), "!", ""))
			want := slices.DeleteFunc(strings.Split(cell("interfaces"), ","), func(s string) bool { return among(s, "lo", "lo0") })
			slices.Sort(got)
			slices.Sort(want)
			equal(t, got, want)
			// An absolute include stops nft alone, but not once it is spliced in.
			if cell("loads") == "yes" || len(f.Sources) > 1 {
				agreesWithKernel(t, f)
			}
		})
	}
}
