// Package manual holds the project to its word: the manual's commands run, its
// links lead somewhere, and old results open.
package manual

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"twice/internal/report"
	"twice/internal/results"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages() []string {
	paths, _ := filepath.Glob(filepath.Join(testenv.Module(), "docs", "*.md"))
	return append(paths, filepath.Join(testenv.Module(), "README.md"))
}

// A page's sh blocks run in turn, in one empty folder.
func TestCommandsRun(t *testing.T) {
	testenv.Root(t)
	block, ran := regexp.MustCompile("(?ms)^```sh\n(.*?)^```$"), 0
	for _, page := range pages() {
		script := ""
		for _, m := range block.FindAllStringSubmatch(read(t, page), -1) {
			script += m[1]
		}
		if script == "" {
			continue
		}
		ran++
		t.Run(filepath.Base(page), func(t *testing.T) {
			d := desk.New(t)
			d.Env = append(d.Env, "XDG_CACHE_HOME="+t.TempDir())
			d.Env = append(d.Env, "PATH="+filepath.Dir(d.Binary())+":"+os.Getenv("PATH"))
			d.Launch(d.Command("sh", "-ex", "-c", script)).Exits(0)
		})
	}
	if ran == 0 {
		t.Error("no page has commands")
	}
}

func TestLinksAndNamedTestsExist(t *testing.T) {
	var tests strings.Builder
	filepath.WalkDir(testenv.Module(), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, "_test.go") {
			tests.WriteString(read(t, path))
		}
		return err
	})
	link, named := regexp.MustCompile(`\]\(([^):#]+)[^):]*\)`), regexp.MustCompile("`((?:Test|Benchmark)[A-Z]\\w+)")
	for _, page := range pages() {
		text := read(t, page)
		for _, m := range link.FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), m[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
		for _, m := range named.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "func "+m[1]+"(") {
				t.Errorf("%s: there is no %s", page, m[1])
			}
		}
	}
}

// kept returns what want has of got, so that new fields may come and none may go.
func kept(want, got any) any {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		shared := map[string]any{}
		for name, v := range want {
			shared[name] = kept(v, fields[name])
		}
		return shared
	case []any:
		items, _ := got.([]any)
		for i := range min(len(want), len(items)) {
			items[i] = kept(want[i], items[i])
		}
		return items
	}
	return got
}

// Each sample is a folder that a released format's Twice wrote, beside the JSON that it printed.
func TestEveryReleasedFormatOpens(t *testing.T) {
	for _, dir := range []string{"testdata/format-1"} {
		for _, format := range report.Formats {
			cmd := exec.Command(testenv.Binary(t), "report", dir, "--format", format)
			out := desk.New(t).Launch(cmd).Exits(0).Stdout()
			desk.Contains(t, out, "proposed")
			if format != "json" {
				continue
			}
			want, got := desk.Decode[any](t, read(t, dir+".json")), desk.Decode[any](t, out)
			near := cmp.Comparer(func(a, b float64) bool { return (a-b)*(a-b) <= 1e-18*a*a })
			if diff := cmp.Diff(want, kept(want, got), near); diff != "" {
				t.Errorf("%s:\n%s", dir, diff)
			}
		}
	}
}

// The first release wrote this folder, and was killed after two of its four rounds.
func TestARunThatAReleaseLeftHalfwayResumes(t *testing.T) {
	testenv.Root(t)
	testenv.Tool(t, "nft")
	d := desk.New(t)
	d.Check(os.CopyFS(d.Path("out"), os.DirFS("testdata/format-1-killed")))
	d.Write("x.toml", d.Read("out/inputs/experiment.toml"))
	d.Write("rules.nft", d.Read("out/inputs/rules.nft"))
	for _, c := range d.Start("run", "--resume", "out", "--json").Completes().Cases {
		if !slices.Equal(c.Rounds, []int{1, 2, 3, 4}) || c.Limit != results.LimitSharedCore {
			t.Errorf("%s has the rounds %v, and the limit %s", c.Name, c.Rounds, c.Limit)
		}
	}
}
