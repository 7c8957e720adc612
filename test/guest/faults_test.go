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
)

func TestAPanicUnderLoadFailsOnlyItsTrial(t *testing.T) {
	d := newDesk(t)
	d.start(`
[[case]]
name = "panics"
steps.dut.run = ["sleep 0.1; echo c >/proc/sysrq-trigger"]
[[case]]
name = "wire"
dut.mode = "wire"
`).exits(1)
	trials := d.trials()
	if failed := trials["panics"]; failed == nil || failed.Blame != "device" || len(failed.Metrics) > 0 {
		t.Fatalf("got %+v", failed)
	}
	d.wants(trials["panics"].Error, "the guest panicked (Kernel panic - not syncing: sysrq triggered crash)", "dut.console.log", "Kernel Offset")
	if other := trials["wire"]; other == nil || other.Error != "" {
		t.Errorf("the other case gave %+v", other)
	}
}

// With a console and no agent, the kernel waits for ever.
const neverBoots = "[dut]\nboot.rdinit = '/bin/cat'\n"

func TestAGuestThatNeverBootsFailsInsideItsDeadline(t *testing.T) {
	d := newDesk(t)
	d.env = append(d.env, "TWICE_BOOT_TIMEOUT=6s")
	d.start(neverBoots).exits(1)
	trials := d.trials()
	for _, trial := range trials {
		d.wants(trial.Blame+"\n"+trial.Error, "device\n", "did not come up within 6s", "The console of the guest ends", "\n    [ ")
	}
	if len(trials) != 1 {
		t.Errorf("%d trials", len(trials))
	}
}

// running waits until the guest has been let go, and returns QEMU's id.
func (j *job) running() int {
	j.await("the guest's first words", func() bool {
		names, _ := filepath.Glob(j.path("out/trials/*/*/dut.console.log"))
		return len(names) == 1 && j.read("out/trials/*/*/dut.console.log") != ""
	})
	pids := j.guests()
	if len(pids) != 1 {
		j.Fatalf("guests: %v", pids)
	}
	return pids[0]
}

func TestAGuestIsPinnedAndPrivateAndDiesWithItsOwner(t *testing.T) {
	d := newDesk(t)
	j := d.start(neverBoots)
	pid := j.running()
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
	d.check(j.cmd.Process.Kill())
	j.exits(-1)
	d.await("QEMU to end", func() bool { return len(d.guests()) == 0 })
}

func TestCtrlCEndsABoot(t *testing.T) {
	j := newDesk(t).start(neverBoots)
	j.running()
	j.check(j.cmd.Process.Signal(os.Interrupt))
	if trials := j.exits(130).trials(); len(trials) > 0 {
		t.Errorf("recorded %v", trials)
	}
}

func TestFaultsOfTheRigAreNotTheDevices(t *testing.T) {
	d := newDesk(t)
	blameless := func(j *job, want string) {
		t.Helper()
		d.wants(j.exits(1).stderr.String(), want)
		for _, trial := range d.trials() {
			if trial.Blame != "rig" {
				t.Errorf("blamed the %s for: %s", trial.Blame, trial.Error)
			}
		}
	}
	j := d.start(neverBoots)
	d.check(syscall.Kill(j.running(), syscall.SIGTERM)) // on which QEMU exits with 0
	blameless(j, "terminating on signal 15")

	d.write("lab.toml", strings.Replace(emulatedLab, "'tcg'", "'tcg', '-no-such-option'", 1))
	blameless(d.start(neverBoots), "-no-such-option: invalid option")

	// An empty file hides QEMU from this run alone.
	program, unshare := testenv.Tool(t, qemu.Program), testenv.Tool(t, "unshare")
	script := fmt.Sprintf("#!/bin/sh\nexec %s -m sh -c 'mount --bind %s %s && exec \"$0\" \"$@\"' %s \"$@\"\n", unshare, d.path("empty"), program, d.binary)
	d.write("empty", "")
	d.check(os.WriteFile(d.path("without"), []byte(script), 0o755))
	d.binary = d.path("without")
	d.wants(d.start(neverBoots).exits(1).stderr.String(), "install the package qemu-system-x86")
}

func TestBadInputIsRefusedBeforeABoot(t *testing.T) {
	d := newDesk(t)
	d.write("notes.txt", "no kernel")
	d.write("cut.deb", d.read("6.1.deb")[:1<<20])
	for _, c := range []struct{ lab, experiment, want string }{
		{emulatedLab, "dut.image = 'notes.txt'", "notes.txt is no x86 Linux kernel"},
		{emulatedLab, "dut.image = 'cut.deb'", "damaged or cut short"},
		{emulatedLab, "host.sink.sysctl.'net.core.netdev_max_backlog' = 1", "would change this whole machine"},
		{emulatedLab + "memory = '64M'", "dut.rules = 1", "vm.memory is too small"},
		{"[hosts.dut.vm]\nargs = ['-accel', 'tcg']", "dut.rules = 1", "nothing to boot"},
		{"[hosts.dut]\nin = 'eth0'\n" + emulatedLab, "dut.rules = 1", "Twice makes and names the ports"},
		{"[hosts.dut]\ncpus = '1'\n" + emulatedLab, "dut.rules = 1", "for both source and dut"},
	} {
		d.write("lab.toml", c.lab)
		d.wants(d.start(c.experiment).exits(2).stderr.String(), c.want)
	}
}
