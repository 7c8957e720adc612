// Package gitrepo makes git repositories for tests.
package gitrepo

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/testenv"
)

// Repo is a repository with the branch main checked out.
type Repo struct {
	Dir string
	IDs []string // oldest first
	t   testing.TB
}

// New makes a repository of n commits, which each write the given files.
func New(t testing.TB, n int, files func(commit int) map[string]string) *Repo {
	t.Helper()
	testenv.Tool(t, "git")
	r := &Repo{Dir: filepath.Join(t.TempDir(), "my repo"), t: t}
	if err := os.Mkdir(r.Dir, 0o777); err != nil {
		t.Fatal(err)
	}
	var stream strings.Builder
	for i := range n {
		subject := fmt.Sprint("Change ", i)
		fmt.Fprintf(&stream, "commit refs/heads/main\ncommitter Test <test@example.com> %d +0000\ndata %d\n%s\n", 1_000_000_000+i, len(subject), subject)
		for name, text := range files(i) {
			fmt.Fprintf(&stream, "M 644 inline %s\ndata %d\n%s\n", name, len(text), text)
		}
	}
	r.Git("init", "-q", "-b", "main")
	r.feed(stream.String(), "fast-import", "--quiet")
	r.Git("reset", "-q", "--hard")
	r.IDs = strings.Fields(r.Git("rev-list", "--reverse", "main"))
	return r
}

// Git runs git in the repository, and returns its output.
func (r *Repo) Git(args ...string) string { return r.feed("", args...) }

func (r *Repo) feed(stdin string, args ...string) string {
	r.t.Helper()
	cmd := exec.Command("git", append([]string{"-c", "user.name=Test", "-c", "user.email=test@example.com"}, args...)...)
	cmd.Dir, cmd.Stdin = r.Dir, strings.NewReader(stdin)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Fatalf("git %v: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

// Fingerprint changes with any file of the checkout or of .git.
func (r *Repo) Fingerprint() string {
	sum := sha256.New()
	err := filepath.WalkDir(r.Dir, func(path string, d fs.DirEntry, err error) error {
		fmt.Fprintln(sum, path)
		if err != nil || d.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		sum.Write(data)
		return err
	})
	if err != nil {
		r.t.Fatal(err)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}
