//go:build linux

// Package guest tests Twice against real kernels in emulated guests.
package guest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"twice/internal/lab/guest/qemu"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/kernels"
)

const emulatedLab = "[hosts.dut.vm]\nargs = ['-accel', 'tcg']\nimage = '6.12.deb'\n"

// desk is a user's folder, with both kernels and a lab file.
type desk struct {
	*testing.T
	dir, binary string
	env         []string
}

func newDesk(t *testing.T) *desk {
	testenv.Root(t)
	for _, tool := range []string{qemu.Program, "busybox", "xz", "nft"} {
		testenv.Tool(t, tool)
	}
	older, newer := kernels.Package(t, kernels.Old), kernels.Package(t, kernels.New)
	dir, err := os.MkdirTemp("", "twice-guest-") // an ordinary user can't enter t.TempDir
	d := &desk{T: t, dir: dir, binary: testenv.Binary(t)}
	d.check(err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	d.env = []string{"TWICE_CACHE=" + unpacked, "DESK=" + dir}
	d.check(os.Symlink(older, d.path("6.1.deb")))
	d.check(os.Symlink(newer, d.path("6.12.deb")))
	d.write("lab.toml", emulatedLab)
	return d
}

// unpacked is a cache for all tests, beside their binary.
var unpacked = filepath.Join(testenv.Module(), "bin", "test", "guests")

func (d *desk) check(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *desk) path(name string) string { return filepath.Join(d.dir, name) }

func (d *desk) write(name, text string) {
	d.Helper()
	d.check(os.WriteFile(d.path(name), []byte(text), 0o644))
}

// read returns the one file that matches.
func (d *desk) read(pattern string) string {
	d.Helper()
	names, _ := filepath.Glob(d.path(pattern))
	if len(names) != 1 {
		d.Fatalf("%s matches %q", pattern, names)
	}
	text, err := os.ReadFile(names[0])
	d.check(err)
	return string(text)
}

func (d *desk) wants(text string, parts ...string) {
	d.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			d.Errorf("no %q in:\n%s", part, text)
		}
	}
}

type job struct {
	*desk
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
}

// start runs one short round of an experiment, or of a study, into the folder out.
func (d *desk) start(experiment string) *job {
	if strings.Contains(experiment, "=") {
		d.write("e.toml", "title = 'A guest'\n"+experiment)
		experiment = "e.toml"
	}
	d.check(os.RemoveAll(d.path("out")))
	j := &job{desk: d, cmd: exec.Command(d.binary, "run", experiment, "--lab=lab.toml", "--rounds=1", "--duration=400ms", "--out=out", "--json")}
	j.cmd.Dir, j.cmd.Env = d.dir, append(os.Environ(), d.env...)
	j.cmd.Stdout, j.cmd.Stderr = &j.stdout, &j.stderr
	d.check(j.cmd.Start())
	d.Cleanup(func() { j.cmd.Process.Kill() })
	return j
}

func (j *job) exits(status int) *job {
	j.Helper()
	if j.cmd.Wait(); j.cmd.ProcessState.ExitCode() != status {
		j.Fatalf("%v, want %d:\n%s\n%s", j.cmd.ProcessState, status, &j.stderr, &j.stdout)
	}
	if left := j.guests(); len(left) > 0 && status >= 0 {
		j.Errorf("QEMU outlived its run: %v", left)
	}
	return j
}

// forwarded requires that every case forwarded, and accounts for every frame.
func (j *job) forwarded(cases int) (s summary.Summary) {
	j.Helper()
	j.check(json.Unmarshal(j.exits(0).stdout.Bytes(), &s))
	if len(s.Cases) != cases || !s.Complete {
		j.Fatalf("want %d cases:\n%s", cases, &j.stdout)
	}
	for _, c := range s.Cases {
		j.Logf("%s: %.0f pps, limit %s, %+v", c.Name, *c.Median, c.Limit, *c.Ledger)
		if l := c.Ledger; l.Received == 0 || l.Unexplained != 0 || l.Dropped["dut-ingress"] == 0 {
			j.Errorf("%s: ledger %+v", c.Name, *l)
		}
		if !slices.ContainsFunc(c.Doubts, func(d results.Doubt) bool { return d.Code == "emulated" }) {
			j.Errorf("%s: doubts %v", c.Name, c.Doubts)
		}
	}
	return s
}

func (d *desk) trials() map[string]*results.Trial {
	d.Helper()
	folder, err := results.Open(d.path("out"))
	d.check(err)
	defer folder.Close()
	trials := map[string]*results.Trial{}
	d.check(folder.Each(func(t *results.Trial) error { trials[t.Case] = t; return nil }))
	return trials
}

// guests returns the live QEMU processes that were started from this desk.
func (d *desk) guests() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		pid, _ := strconv.Atoi(e.Name())
		cmdline, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		if bytes.Contains(cmdline, []byte(qemu.Program)) && bytes.Contains(env, []byte("DESK="+d.dir+"\x00")) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// await allows for a wait behind other runs, which hold the cores.
func (d *desk) await(what string, done func() bool) {
	d.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			d.Fatalf("gave up waiting for %s", what)
		}
	}
}
