//go:build linux

// Package guest tests Twice against real kernels in emulated guests.
package guest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/lab/guest/qemu"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/kernels"
)

const emulatedLab = "[hosts.dut.vm]\nargs = ['-accel', 'tcg']\nimage = '6.12.deb'\n"

// rig is a desk with both kernels and a lab file.
type rig struct{ *desk.Desk }

func newRig(t *testing.T) rig {
	testenv.Root(t)
	for _, tool := range []string{qemu.Program, "busybox", "xz", "nft"} {
		testenv.Tool(t, tool)
	}
	older, newer := kernels.Package(t, kernels.Old), kernels.Package(t, kernels.New)
	d := rig{desk.New(t)}
	d.Patience = 5 * time.Minute // other runs may hold the cores
	d.Env = append(d.Env, "TWICE_CACHE="+unpacked)
	d.Check(os.Symlink(older, d.Path("6.1.deb")))
	d.Check(os.Symlink(newer, d.Path("6.12.deb")))
	d.Write("lab.toml", emulatedLab)
	return d
}

// unpacked is a cache for all tests, beside their binary.
var unpacked = filepath.Join(testenv.Module(), "bin", "test", "guests")

// run starts one short round of an experiment, or of a study, into the folder out.
func (d rig) run(experiment string) *desk.Job {
	if strings.Contains(experiment, "=") {
		d.Write("e.toml", "title = 'A guest'\n"+experiment)
		experiment = "e.toml"
	}
	d.Check(os.RemoveAll(d.Path("out")))
	return d.Start("run", experiment, "--lab=lab.toml", "--rounds=1", "--duration=400ms", "--out=out", "--json")
}

// ends is Exits for a run that must take its guests with it.
func (d rig) ends(j *desk.Job, status int, words ...string) *desk.Job {
	d.Helper()
	j.Exits(status, words...)
	if left := d.guests(); len(left) > 0 {
		d.Errorf("QEMU outlived its run: %v", left)
	}
	return j
}

// forwards requires that every case forwards, and accounts for every frame.
func (d rig) forwards(cases int, experiment string) *summary.Summary {
	d.Helper()
	s := d.ends(d.run(experiment), 0).Completes()
	if len(s.Cases) != cases {
		d.Fatalf("%d cases, want %d", len(s.Cases), cases)
	}
	for _, c := range s.Cases {
		d.Logf("%s: %.0f pps, limit %s, %+v", c.Name, *c.Median, c.Limit, *c.Ledger)
		if l := c.Ledger; l.Received == 0 || l.Unexplained != 0 || l.Dropped["dut-ingress"] == 0 {
			d.Errorf("%s: ledger %+v", c.Name, *l)
		}
		if !desk.Doubted(c, "emulated") {
			d.Errorf("%s: doubts %v", c.Name, c.Doubts)
		}
	}
	return s
}

func (d rig) trials() map[string]*results.Trial {
	d.Helper()
	trials := map[string]*results.Trial{}
	for _, t := range d.Trials("out") {
		trials[t.Case] = t
	}
	return trials
}

// guests returns the live QEMU processes that were started from this desk.
func (d rig) guests() []int {
	all := desk.Processes("cmdline", qemu.Program)
	return slices.DeleteFunc(d.Running(), func(pid int) bool { return !slices.Contains(all, pid) })
}
