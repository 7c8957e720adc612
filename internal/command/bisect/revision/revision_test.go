package revision

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/base/fault"
	"twice/internal/testenv/gitrepo"
)

func numbered(t *testing.T, n int) (*gitrepo.Repo, *Repo) {
	made := gitrepo.New(t, n, func(i int) map[string]string { return map[string]string{"src/n": fmt.Sprint(i)} })
	repo, err := Open(t.Context(), filepath.Join(made.Dir, "src"))
	if err != nil {
		t.Fatal(err)
	}
	return made, repo
}

func TestHistoryThroughAMerge(t *testing.T) {
	made, repo := numbered(t, 3)
	made.Git("checkout", "-qb", "side", made.IDs[1])
	made.Git("commit", "--allow-empty", "-m", "Side 1")
	made.Git("commit", "--allow-empty", "-m", "Side 2")
	made.Git("checkout", "-q", "main")
	made.Git("merge", "-m", "Merge", "side")
	for good, want := range map[string][]string{
		made.IDs[0]: {"Change 0", "Change 1", "Change 2", "Merge"},
		"side~1":    {"Side 1", "Side 2", "Merge"},
	} {
		history, err := repo.History(t.Context(), good, "main")
		var got []string
		for _, c := range history {
			got = append(got, c.Subject)
		}
		if !slices.Equal(got, want) {
			t.Errorf("from %s: %q, %v", good, got, err)
		}
	}
	if base, tip, err := repo.Branch(t.Context(), "main", made.IDs[2]); base != made.IDs[1] || tip != made.Git("rev-parse", "side") {
		t.Error(base, tip, err)
	}
	for _, c := range [][3]string{
		{"main", made.IDs[0], "swap them"}, {"side", made.IDs[2], made.IDs[1]}, {"main", "HEAD", "same commit"},
		{"nothing", "main", "no commit"}, {"--all", "main", "no commit"},
	} {
		if _, err := repo.History(t.Context(), c[0], c[1]); fault.Of(err) != fault.Input || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%v: %v", c, err)
		}
	}
}

func builder(t *testing.T, repo *Repo, command string, keep ...string) *Builder {
	return &Builder{Recipe: Recipe{command, keep}, Repo: repo, Cache: t.TempDir(), Timeout: time.Minute, Progress: io.Discard}
}

func read(t *testing.T, b *Builder, id, name string) string {
	t.Helper()
	tree, err := b.Build(t.Context(), id)
	if err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(filepath.Join(tree, name))
	return strings.TrimSpace(string(data))
}

func TestBuildsAreCachedAndLeaveTheRepositoryAlone(t *testing.T) {
	made, repo := numbered(t, 3)
	made.Git("tag", "-am", "First", "v1", made.IDs[0])
	made.Git("tag", "light", made.IDs[0])
	t.Setenv("GIT_DIR", filepath.Join(made.Dir, ".git")) // as in a hook
	before := made.Fingerprint()
	b := builder(t, repo, `echo >>count; [ $(cat src/n) = 2 ] || echo $(git describe --abbrev=0) $(cat src/n) $(wc -l <count) >out`, "out")
	for _, c := range []struct {
		commit int
		want   string
	}{{0, "v1 0 1"}, {1, "v1 1 2"}, {0, "v1 0 1"}, {2, ""}} { // the last makes nothing, and inherits nothing
		if got := read(t, b, made.IDs[c.commit], "out"); got != c.want {
			t.Errorf("commit %d: %q, want %q", c.commit, got, c.want)
		}
	}
	b.Recipe = Recipe{"echo x >>count; ln -s src/n near; ln -s $PWD/src/n far", []string{"."}}
	if got := read(t, b, made.IDs[0], "count") + read(t, b, made.IDs[1], "count") + read(t, b, made.IDs[1], "near") + read(t, b, made.IDs[1], "far"); got != "xx1" {
		t.Errorf("whole trees: %q", got)
	}
	if made.Fingerprint() != before {
		t.Error("the repository changed")
	}
}

func TestOnlyACommitsOwnFailureIsBroken(t *testing.T) {
	made, repo := numbered(t, 2)
	for command, broken := range map[string]bool{
		`[ $(cat src/n) = 0 ]`:           true,
		`[ ! -e ../used ] && : >../used`: false, // nothing builds any more
		`[ $(cat src/n) = 0 ] || { echo No space left on device; exit 1; }`: false,
	} {
		b := builder(t, repo, command, ".")
		read(t, b, made.IDs[0], "src/n")
		if _, err := b.Build(t.Context(), made.IDs[1]); err == nil || errors.As(err, new(*Broken)) != broken {
			t.Errorf("%s: %v", command, err)
		}
	}
}
