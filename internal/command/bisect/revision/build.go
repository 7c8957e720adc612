package revision

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/base/wording"
)

// Recipe says how a commit becomes what is measured.
type Recipe struct {
	Command string // for sh, in the top of the work tree; may be empty
	// Keep has the files and folders that are cached, relative to the top. With
	// ".", every build starts from a clean tree. Otherwise the last build's other
	// files stay, for make to reuse.
	Keep []string
}

// Builder builds commits, and caches them by commit and recipe.
type Builder struct {
	Recipe
	Repo     *Repo
	Cache    string // an absolute path
	Timeout  time.Duration
	Progress io.Writer

	proven string // the last commit that was built or found
}

// Broken is a commit that does not build, on a machine that builds others.
type Broken struct{ Reason string }

func (b *Broken) Error() string { return b.Reason }

// home is the part of the cache for this repository and recipe.
func (b *Builder) home() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", b.Repo.common, b.Command, slices.Sorted(slices.Values(b.Keep))))
	return filepath.Join(b.Cache, hex.EncodeToString(sum[:8]))
}

// work has a parent of its own, as some builds write beside their tree.
func (b *Builder) work() string { return filepath.Join(b.home(), "work", "tree") }

// Build returns the folder with what is kept of a commit. The error is a
// *Broken only where the commit is at fault.
func (b *Builder) Build(ctx context.Context, id string) (string, error) {
	kept := filepath.Join(b.home(), id)
	if !exists(kept) {
		unlock, err := b.lock(ctx)
		if err != nil {
			return "", err
		}
		defer unlock()
	}
	if !exists(kept) { // another search may have built it meanwhile
		err := b.make(ctx, id)
		if _, broken := errors.AsType[*Broken](err); broken && b.proven != "" && b.Command != "" {
			fmt.Fprintf(b.Progress, "%.12s did not build; checking that this machine still builds\n", id)
			if control := b.make(ctx, b.proven); control != nil {
				return "", fmt.Errorf("%.12s built before and no longer does, "+
					"so this machine is at fault, or what builds left in %s: %v", b.proven, b.work(), control)
			}
		}
		if err != nil {
			return "", err
		}
		if err := store(b.work(), b.Keep, kept); err != nil {
			return "", fmt.Errorf("can't cache the build: %w; make room, or choose another place with --cache", err)
		}
	}
	b.proven = id
	return kept, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// lock waits until no other search uses the work tree.
func (b *Builder) lock(ctx context.Context) (unlock func() error, err error) {
	if err := os.MkdirAll(b.work(), 0o777); err != nil {
		return nil, fault.Inputf("%w; choose another place with --cache", err)
	}
	file, err := os.Create(filepath.Join(b.home(), "lock"))
	if err != nil {
		return nil, fault.Inputf("%w; choose another place with --cache", err)
	}
	for waited := false; ; waited = true {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file.Close, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			if !waited {
				fmt.Fprintln(b.Progress, "Waiting for another bisection's build in", b.work())
			}
			err = clock.Sleep(ctx, 200*time.Millisecond)
		}
		if err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
}

// borrow makes the work tree a repository that reads the user's objects. Unlike
// 'git worktree', that leaves no trace in the user's.
func (b *Builder) borrow(ctx context.Context) error {
	format, err := b.Repo.git(ctx, "rev-parse", "--show-object-format")
	if err != nil {
		return err
	}
	own := filepath.Join(b.work(), ".git")
	os.Remove(filepath.Join(own, "index.lock")) // of a killed search; if it stays, git says so
	if _, err := git(ctx, b.work(), "init", "--quiet", "--template=", "--object-format="+format); err != nil {
		return err
	}
	tags, err := b.Repo.git(ctx, "for-each-ref", "--format=%(objectname) %(refname)%0a", "refs/tags") // for 'git describe'
	if err != nil {
		return err
	}
	files := map[string]string{
		"objects/info/alternates": filepath.Join(b.Repo.common, "objects") + "\n",
		"packed-refs":             strings.ReplaceAll(tags, "\n\n", "\n"),
	}
	if shallow, err := os.ReadFile(filepath.Join(b.Repo.common, "shallow")); err == nil {
		files["shallow"] = string(shallow)
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(own, name), []byte(text), 0o666); err != nil {
			return err
		}
	}
	return nil
}

// make checks a commit out, and runs the command.
func (b *Builder) make(ctx context.Context, id string) error {
	if err := b.borrow(ctx); err != nil {
		return err
	}
	// The last commit's product must never pass for this one's.
	checkout := []string{"checkout", "--quiet", "--force", "--detach", id, "--"}
	clean := append([]string{"clean", "-qffdx", "--"}, b.Keep...)
	for _, args := range [][]string{checkout, clean} {
		if _, err := git(ctx, b.work(), args...); err != nil {
			return err
		}
	}
	if b.Command == "" {
		return nil
	}
	log, err := os.Create(filepath.Join(b.home(), id+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	fmt.Fprintf(b.Progress, "Building %.12s\n", id)
	r, err := shell.Run(ctx, shell.Script{
		Text: b.Command, Dir: b.work(), Output: log, Timeout: b.Timeout, Tether: true,
		Env: environ(map[string]string{"TWICE_REVISION": id, "TWICE_TREE": b.work(), "PWD": b.work()}),
	})
	if err != nil || r.Failure == "" {
		return err
	}
	output := wording.Below(strings.TrimSpace(r.Tail))
	reason := strings.TrimSpace(fmt.Sprintf("the build failed (%s); its output is in %s%s", r.Failure, log.Name(), output))
	if starved(r) {
		return fmt.Errorf("%.12s: this machine ran out of space or memory, or the build was killed: %s", id, reason)
	}
	return &Broken{reason}
}

// starved reports whether a build failed for a reason that may pass by itself.
func starved(r shell.Result) bool {
	signs := []string{"No space left on device", "Disk quota exceeded", "Cannot allocate memory", "Killed signal"}
	killed := !r.TimedOut && r.Exit == 128+int(syscall.SIGKILL)
	return killed || slices.ContainsFunc(signs, func(s string) bool { return strings.Contains(r.Tail, s) })
}

// store copies the paths that exist from a work tree to a new folder, whole or not at all.
func store(work string, paths []string, to string) error {
	draft := to + ".new"
	if err := errors.Join(os.RemoveAll(draft), os.Mkdir(draft, 0o777)); err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	links := map[string]string{}
	for _, path := range paths {
		// Unlike filepath.WalkDir, this follows a link that was named.
		err := fs.WalkDir(os.DirFS(work), filepath.ToSlash(path), func(name string, d fs.DirEntry, err error) error {
			from, copied := filepath.Join(work, name), filepath.Join(draft, name)
			switch {
			case errors.Is(err, fs.ErrNotExist):
				return nil
			case err != nil:
			case name == ".git":
				return fs.SkipDir
			case d.IsDir():
				err = os.MkdirAll(copied, 0o777)
			case d.Type().IsRegular():
				err = copyFile(from, copied)
			case d.Type()&fs.ModeSymlink != 0:
				links[copied], err = os.Readlink(from)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := link(draft, links); err != nil {
		return err
	}
	return os.Rename(draft, to)
}

// link makes the links that lead to something within dir. The others would
// show another revision's files, or nothing.
func link(dir string, links map[string]string) error {
	for name, target := range links {
		if err := os.Symlink(target, name); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	for name := range links {
		target, err := filepath.EvalSymlinks(name)
		if err != nil || !strings.HasPrefix(target, resolved(dir)+string(filepath.Separator)) {
			if err := os.Remove(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func copyFile(from, to string) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(to), 0o777)); err != nil {
		return err
	}
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode().Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}
