//go:build linux

package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"twice/internal/lab/guest/qemu"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func TestAPanicUnderLoadFailsOnlyItsTrial(t *testing.T) {
	d := newRig(t)
	j := d.run(`
[[case]]
name = "panics"
steps.dut.run = ["sleep 0.1; echo c >/proc/sysrq-trigger"]
[[case]]
name = "wire"
dut.mode = "wire"
`)
	d.ends(j, 1)
	trials := d.trials()
	if failed := trials["panics"]; failed == nil || failed.Blame != "device" || len(failed.Metrics) > 0 {
		t.Fatalf("got %+v", failed)
	}
	desk.Contains(t, trials["panics"].Error, "the guest panicked (Kernel panic - not syncing: sysrq triggered crash)",
		"dut.console.log", "Kernel Offset")
	if other := trials["wire"]; other == nil || other.Error != "" {
		t.Errorf("the other case gave %+v", other)
	}
}

// With a console and no agent, the kernel waits for ever.
const neverBoots = "[dut]\nboot.rdinit = '/bin/cat'\n"

func TestAGuestThatNeverBootsFailsInsideItsDeadline(t *testing.T) {
	d := newRig(t)
	d.Env = append(d.Env, "TWICE_BOOT_TIMEOUT=6s")
	d.ends(d.run(neverBoots), 1)
	trials := d.trials()
	for _, trial := range trials {
		if strings.Contains(trial.Error, "other work left the guest too little") {
			t.Skip("the machine was too busy: ", trial.Error)
		}
		desk.Contains(t, trial.Blame+"\n"+trial.Error, "device\n", "did not come up within 6s",
			"The console of the guest ends", "\n    [ ")
	}
	if len(trials) != 1 {
		t.Errorf("%d trials", len(trials))
	}
}

// running waits until the guest has been let go, and returns QEMU's id.
func (d rig) running() int {
	d.Eventually("the guest speaks", func() bool {
		logs := d.Glob("out/trials/*/*/dut.console.log")
		return len(logs) == 1 && d.Read(logs[0]) != ""
	})
	pids := d.guests()
	if len(pids) != 1 {
		d.Fatalf("guests: %v", pids)
	}
	return pids[0]
}

func TestAGuestIsPinnedAndPrivateAndDiesWithItsOwner(t *testing.T) {
	d := newRig(t)
	j := d.run(neverBoots)
	pid := d.running()
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
	pinned := 0
	for _, name := range threads {
		text, _ := os.ReadFile(name)
		_, cpus, _ := strings.Cut(string(text), "Cpus_allowed_list:")
		if cpus, _, _ = strings.Cut(cpus, "\n"); strings.HasPrefix(string(text), "Name:\tCPU 0/") && !strings.ContainsAny(cpus, ",-") {
			pinned++
		}
	}
	if pinned != 1 {
		t.Errorf("%d pinned CPU threads among %d", pinned, len(threads))
	}
	own, _ := os.Readlink("/proc/self/ns/net")
	if its, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid)); err != nil || its == own {
		t.Errorf("QEMU is on the machine's network (%v)", err)
	}
	j.Signal(os.Kill)
	j.Exits(-1)
	d.Eventually("QEMU ends", func() bool { return len(d.guests()) == 0 })
}

func TestCtrlCEndsABoot(t *testing.T) {
	d := newRig(t)
	j := d.run(neverBoots)
	d.running()
	j.Signal(os.Interrupt)
	d.ends(j, 130)
	if trials := d.trials(); len(trials) > 0 {
		t.Errorf("recorded %v", trials)
	}
}

func TestFaultsOfTheRigAreNotTheDevices(t *testing.T) {
	d := newRig(t)
	blameless := func(j *desk.Job, want string) {
		t.Helper()
		d.ends(j, 1, want)
		for _, trial := range d.trials() {
			if trial.Blame != "rig" {
				t.Errorf("blamed the %s for: %s", trial.Blame, trial.Error)
			}
		}
	}
	j := d.run(neverBoots)
	d.Check(syscall.Kill(d.running(), syscall.SIGTERM)) // on which QEMU exits with 0
	blameless(j, "terminating on signal 15")

	d.Write("lab.toml", strings.Replace(emulatedLab, "'tcg'", "'tcg', '-no-such-option'", 1))
	blameless(d.run(neverBoots), "-no-such-option: invalid option")

	// An empty file hides QEMU from this run alone.
	script := `mount --bind "$0" "$1" && shift && exec "$@"`
	empty, program := d.Write("empty", ""), testenv.Tool(t, qemu.Program)
	d.Via = []string{testenv.Tool(t, "unshare"), "-m", "sh", "-c", script, empty, program}
	d.ends(d.run(neverBoots), 1, "install the package qemu-system-x86")
}

func TestBadInputIsRefusedBeforeABoot(t *testing.T) {
	d := newRig(t)
	d.Write("notes.txt", "no kernel")
	d.Write("cut.deb", d.ReadOne("6.1.deb")[:1<<20])
	for _, c := range []struct{ lab, experiment, want string }{
		{emulatedLab, "dut.image = 'notes.txt'", "notes.txt is no x86 Linux kernel"},
		{emulatedLab, "dut.image = 'cut.deb'", "damaged or cut short"},
		{emulatedLab, "host.sink.sysctl.'net.core.netdev_max_backlog' = 1", "would change this whole machine"},
		{emulatedLab + "memory = '64M'", "dut.rules = 1", "vm.memory is too small"},
		{"[hosts.dut.vm]\nargs = ['-accel', 'tcg']", "dut.rules = 1", "nothing to boot"},
		{"[hosts.dut]\nin = 'eth0'\n" + emulatedLab, "dut.rules = 1", "Twice makes and names the ports"},
		{"[hosts.dut]\ncpus = '1'\n" + emulatedLab, "dut.rules = 1", "for both source and dut"},
	} {
		d.Write("lab.toml", c.lab)
		d.ends(d.run(c.experiment), 2, c.want)
	}
}
