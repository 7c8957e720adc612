// Package desk runs the real binary and other programs as a user would, from a
// folder of the test's own, and reads what they leave.
package desk

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"twice/internal/testenv"
)

// Desk is a user's folder. Its fields apply to the jobs that start afterwards.
type Desk struct {
	testing.TB
	Dir      string
	Env      []string // beyond the test's own; DESK names the folder
	Via      []string // a command that runs each program, such as nsenter
	ProcAttr syscall.SysProcAttr
	Patience time.Duration // of Eventually; a job gets three times as long

	binary string
}

// New makes an empty desk. It is patient, as a run may queue behind those of other tests.
func New(t testing.TB) *Desk {
	t.Helper()
	dir, err := os.MkdirTemp("", "twice-test-") // an ordinary user can't enter t.TempDir
	d := &Desk{TB: t, Dir: dir, Env: []string{"DESK=" + dir}, Patience: 3 * time.Minute}
	d.Check(err)
	t.Cleanup(func() { d.Check(os.RemoveAll(dir)) })
	return d
}

// AsNobody gives the desk and its files to an ordinary user, with such a user's PATH.
func (d *Desk) AsNobody() *Desk {
	d.Helper()
	testenv.Root(d)
	const nobody = 65534
	program, err := os.ReadFile(d.Binary())
	d.Check(err)
	d.binary = d.Write("twice", string(program))
	d.Check(os.Chmod(d.binary, 0o755))
	for _, path := range append(d.Glob("*"), d.Dir) {
		d.Check(os.Lchown(path, nobody, nobody))
	}
	d.ProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	d.Env = append(d.Env, "PATH=/usr/bin:/bin", "HOME="+d.Dir, "TWICE_CACHE=", "XDG_CACHE_HOME=")
	return d
}

// Binary returns the path of a twice that the desk's user can run.
func (d *Desk) Binary() string {
	if d.binary != "" {
		return d.binary
	}
	return testenv.Binary(d)
}

// Check ends the test on an error.
func (d *Desk) Check(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

// Path resolves a name as a job would.
func (d *Desk) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(d.Dir, name)
}

// Write makes a file and its folders, and returns its path. A script is made executable.
func (d *Desk) Write(name, text string) string {
	d.Helper()
	path, mode := d.Path(name), os.FileMode(0o644)
	if strings.HasPrefix(text, "#!") {
		mode = 0o755
	}
	d.Check(os.MkdirAll(filepath.Dir(path), 0o755))
	// A process forked meanwhile would hold the file open, and it could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	d.Check(os.WriteFile(path, []byte(text), mode))
	return path
}

// Read returns a file, or "" if there is none.
func (d *Desk) Read(name string) string {
	text, _ := os.ReadFile(d.Path(name))
	return string(text)
}

// ReadOne returns the file that matches, and there must be exactly one.
func (d *Desk) ReadOne(pattern string) string {
	d.Helper()
	paths := d.Glob(pattern)
	if len(paths) != 1 {
		d.Fatalf("%s matches %q", pattern, paths)
	}
	text, err := os.ReadFile(paths[0])
	d.Check(err)
	return string(text)
}

// Glob returns the paths that match.
func (d *Desk) Glob(pattern string) []string {
	d.Helper()
	paths, err := filepath.Glob(d.Path(pattern))
	d.Check(err)
	return paths
}

// Eventually waits for a condition.
func (d *Desk) Eventually(what string, holds func() bool) {
	d.Helper()
	for deadline := time.Now().Add(d.Patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			d.Fatalf("gave up waiting until %s", what)
		}
	}
}

// AwaitFiles waits until each file has some text.
func (d *Desk) AwaitFiles(names ...string) {
	d.Helper()
	for _, name := range names {
		d.Eventually(name+" is written", func() bool { return d.Read(name) != "" })
	}
}

// Running returns the live processes that stem from the desk's jobs.
func (d *Desk) Running() []int { return Processes("environ", "DESK="+d.Dir+"\x00") }

// Processes returns the ids of those whose file in /proc has the text.
func Processes(file, text string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/" + file)
	for _, path := range paths {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
			pid, _ := strconv.Atoi(strings.Split(path, "/")[2])
			pids = append(pids, pid)
		}
	}
	return pids
}

// Contains checks that the text has each of the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.3000s", part, text)
		}
	}
}
