//go:build linux

// Package local tests the real binary in the local lab.
package local

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"twice/internal/cli"
	"twice/internal/summary"
	"twice/internal/testenv"
)

func TestMain(m *testing.M) {
	// A run inside this process starts this same binary as its agents.
	if len(os.Args) > 1 && os.Args[1] == "agent" {
		os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	m.Run()
}

// desk is a user's folder, in which twice runs.
type desk struct {
	testing.TB
	dir, binary string
	env         []string
	user        *syscall.Credential
}

func newDesk(t testing.TB) *desk {
	testenv.Root(t)
	testenv.Tool(t, "nft")
	// Not t.TempDir, whose parent an ordinary user can't enter.
	dir, err := os.MkdirTemp("", "twice-test-")
	d := &desk{TB: t, dir: dir, binary: testenv.Binary(t)}
	d.check(err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	d.check(os.Mkdir(d.path("tmp"), 0o777))
	d.env = []string{"DESK=" + dir, "TMPDIR=" + d.path("tmp")}
	return d
}

// asNobody makes the desk an ordinary user's, with such a user's PATH.
func (d *desk) asNobody() *desk {
	const nobody = 65534
	program, err := os.ReadFile(d.binary)
	d.check(err)
	d.binary, d.user = d.path("twice"), &syscall.Credential{Uid: nobody, Gid: nobody}
	syscall.ForkLock.RLock() // a child that inherited the open file would make it busy
	err = os.WriteFile(d.binary, program, 0o755)
	syscall.ForkLock.RUnlock()
	d.check(err)
	d.check(os.Chown(d.dir, nobody, nobody))
	d.check(os.Chown(d.path("tmp"), nobody, nobody))
	d.env = append(d.env, "PATH=/usr/bin:/bin", "HOME="+d.dir)
	return d
}

func (d *desk) check(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *desk) path(name string) string { return filepath.Join(d.dir, name) }

func (d *desk) write(name, text string) string {
	d.check(os.WriteFile(d.path(name), []byte(text), 0o644))
	return name
}

func (d *desk) read(name string) string {
	text, _ := os.ReadFile(d.path(name))
	return string(text)
}

// job is one run of a program.
type job struct {
	*desk
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
}

func (d *desk) start(args ...string) *job { return d.startProgram(d.binary, args...) }

func (d *desk) startProgram(program string, args ...string) *job {
	j := &job{desk: d, cmd: exec.Command(program, args...)}
	j.cmd.Dir, j.cmd.Env = d.dir, append(os.Environ(), d.env...)
	j.cmd.Stdout, j.cmd.Stderr = &j.stdout, &j.stderr
	j.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: d.user}
	d.check(j.cmd.Start())
	d.Cleanup(func() { j.cmd.Process.Kill() })
	return j
}

// exits waits for the given status, and for stderr to have each of the words.
func (j *job) exits(status int, words ...string) *job {
	j.Helper()
	j.cmd.Wait()
	missing := slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(j.stderr.String(), w) })
	if got := j.cmd.ProcessState.ExitCode(); got != status || missing {
		j.Fatalf("%v: status %d, want %d and %q\n%s%s", j.cmd.Args[1:], got, status, words, &j.stderr, &j.stdout)
	}
	return j
}

func (j *job) summary() *summary.Summary {
	j.Helper()
	s := new(summary.Summary)
	if err := json.Unmarshal(j.stdout.Bytes(), s); err != nil {
		j.Fatalf("%v in\n%s", err, &j.stdout)
	}
	return s
}

// measure runs an experiment to its end.
func (d *desk) measure(experiment string, flags ...string) *summary.Summary {
	d.Helper()
	return d.start(append([]string{"run", d.write("x.toml", experiment), "--json"}, flags...)...).exits(0).summary()
}

// eventually waits long, as a run may queue behind those of other tests.
func (d *desk) eventually(what string, holds func() bool) {
	d.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			d.Fatalf("gave up waiting until %s", what)
		}
	}
}

// processes lists the ids of those whose file in /proc has the text.
func processes(file, text string) (pids []int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/" + file)
	for _, path := range paths {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
			pid, _ := strconv.Atoi(strings.Split(path, "/")[2])
			pids = append(pids, pid)
		}
	}
	return pids
}

// isClear waits until nothing is left of the desk's runs.
func (d *desk) isClear() {
	d.Helper()
	d.eventually("the run's processes end", func() bool { return len(processes("environ", "DESK="+d.dir+"\x00")) == 0 })
	if left, _ := os.ReadDir(d.path("tmp")); len(left) > 0 {
		d.Errorf("temporary files are left: %v", left)
	}
}

// balanced checks that each case has samples, and that its ledger explains every frame.
func balanced(t testing.TB, s *summary.Summary) {
	t.Helper()
	for _, c := range s.Cases {
		l := c.Ledger
		if len(c.Samples) == 0 || l == nil {
			t.Fatalf("%s has no sample", c.Name)
		}
		sum := l.Received
		for _, n := range l.Dropped {
			sum += n
		}
		if l.Received == 0 || sum != l.Offered || l.Unexplained != 0 {
			t.Errorf("%s: ledger %+v", c.Name, l)
		}
	}
}
