// Package revision reads a git repository's history, and builds its commits
// in a work tree of its own. It never writes to the repository.
package revision

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
)

// Repo is the user's repository.
type Repo struct {
	Dir    string // the top of its checkout, or a bare repository
	common string // the folder with its objects and refs
}

// Commit is one step of a history.
type Commit struct {
	ID, Subject string
	Parents     []string
}

// environ leaves out the variables that would point git at another repository
// than its folder's, as they do in a hook.
func environ(overrides ...map[string]string) []string {
	pointers := []string{
		"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY",
		"GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_NAMESPACE", "GIT_PREFIX", "GIT_SHALLOW_FILE",
	}
	return slices.DeleteFunc(shell.Environ(overrides...), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return slices.Contains(pointers, name)
	})
}

func git(ctx context.Context, dir string, args ...string) (string, error) {
	program, err := shell.Look("git")
	if err != nil {
		return "", err
	}
	quiet := []string{
		"-C", dir, "--literal-pathspecs",
		"-c", "core.hooksPath=" + os.DevNull, "-c", "core.fsmonitor=false", "-c", "gc.auto=0",
	}
	cmd := exec.CommandContext(ctx, program, append(quiet, args...)...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr = environ(), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", cmp.Or(context.Cause(ctx), fmt.Errorf("git %s: %s", args[0], cmp.Or(strings.TrimSpace(stderr.String()), err.Error())))
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

func (r *Repo) git(ctx context.Context, args ...string) (string, error) {
	return git(ctx, r.Dir, args...)
}

// Open finds the repository that holds dir.
func Open(ctx context.Context, dir string) (*Repo, error) {
	if _, err := shell.Look("git"); err != nil {
		return nil, err
	}
	common, err := git(ctx, dir, "rev-parse", "--git-common-dir")
	if err != nil {
		return nil, fault.Inputf("%s: %w; name a git repository with --repo", dir, err)
	}
	if !filepath.IsAbs(common) {
		common = filepath.Join(resolved(dir), common)
	}
	top, _ := git(ctx, dir, "rev-parse", "--show-toplevel") // a bare one has none
	return &Repo{Dir: resolved(cmp.Or(top, common)), common: resolved(common)}, nil
}

// resolved makes a path absolute, and follows its links if it exists.
func resolved(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		path = abs
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// Inside returns a path relative to the checkout, if it lies there.
func (r *Repo) Inside(path string) (rel string, ok bool) {
	// A link in the checkout is taken as each revision has it.
	for _, abs := range []string{filepath.Join(resolved(filepath.Dir(path)), filepath.Base(path)), resolved(path)} {
		if rel, err := filepath.Rel(r.Dir, abs); err == nil && filepath.IsLocal(rel) {
			return rel, true
		}
	}
	return "", false
}

// Tracks reports whether a commit has a file or folder.
func (r *Repo) Tracks(ctx context.Context, id, rel string) (bool, error) {
	out, err := r.git(ctx, "ls-tree", id, "--", rel)
	return out != "", err
}

// Resolve returns the full id of the commit that a user named.
func (r *Repo) Resolve(ctx context.Context, name string) (string, error) {
	id, err := r.git(ctx, "rev-parse", "--verify", "--quiet", "--end-of-options", name+"^{commit}")
	if err != nil || strings.HasPrefix(id, "^") {
		return "", fault.Inputf("%s has no commit %q; give an id, a branch or a tag, and fetch it if need be", r.Dir, name)
	}
	return id, nil
}

// History returns the commits from good to bad, each a parent of the next. At
// a merge it follows the first parent that descends from good.
func (r *Repo) History(ctx context.Context, good, bad string) ([]Commit, error) {
	goodID, err := r.Resolve(ctx, good)
	if err != nil {
		return nil, err
	}
	badID, err := r.Resolve(ctx, bad)
	if err != nil {
		return nil, err
	}
	if goodID == badID {
		return nil, fault.Inputf("%q and %q are the same commit; give --good an older one", good, bad)
	}
	commits := map[string]Commit{}
	for _, which := range [][]string{{"--max-count=1", goodID}, {"--ancestry-path", goodID + ".." + badID}} {
		out, err := r.git(ctx, slices.Concat([]string{"rev-list", "--encoding=UTF-8", "--format=%H %P%x00%s"}, which, []string{"--"})...)
		if err != nil {
			return nil, err
		}
		for line := range strings.SplitSeq(out, "\n") {
			if ids, subject, ok := strings.Cut(line, "\x00"); ok {
				words := strings.Fields(ids)
				commits[words[0]] = Commit{ID: words[0], Subject: subject, Parents: words[1:]}
			}
		}
	}
	var history []Commit
	for next := []string{badID}; len(history) == 0 || history[len(history)-1].ID != goodID; {
		i := slices.IndexFunc(next, func(id string) bool { return commits[id].ID != "" })
		if i < 0 {
			return nil, r.unrelated(ctx, good, bad, goodID, badID)
		}
		history = append(history, commits[next[i]])
		next = commits[next[i]].Parents
	}
	slices.Reverse(history)
	return history, nil
}

func (r *Repo) unrelated(ctx context.Context, good, bad, goodID, badID string) error {
	remedy := "they share no history here, so check the names, or deepen a shallow clone"
	switch base, _ := r.git(ctx, "merge-base", goodID, badID); base {
	case "":
	case badID:
		remedy = "swap them: --good is the older one, also in a search for a gain"
	default:
		remedy = "give --good the commit where they part, " + base
	}
	return fault.Inputf("--good %q is no ancestor of --bad %q; %s", good, bad, remedy)
}

// Branch returns the ends of what a merge brought in beside the given parent.
// They are empty for any other commit.
func (r *Repo) Branch(ctx context.Context, merge, parent string) (base, tip string, err error) {
	out, err := r.git(ctx, "rev-parse", merge+"^@")
	others := slices.DeleteFunc(strings.Fields(out), func(id string) bool { return id == parent })
	if err != nil || len(others) == 0 {
		return "", "", err
	}
	base, _ = r.git(ctx, "merge-base", parent, others[0]) // unrelated histories have none
	return base, others[0], nil
}
