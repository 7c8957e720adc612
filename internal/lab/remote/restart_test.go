package remote

import (
	"os"
	"strings"
	"testing"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/plan/path"
)

func TestTrialIsCarriedOverAReboot(t *testing.T) {
	bothWays(t, func(t *testing.T, b *bench, dut *experiment.Host) {
		dut.Restart = "reboot"
		l := b.open(dut)
		for _, disk := range []string{"kept", "wiped"} {
			os.Remove(b.Dir + "/notes")
			rig := b.begin(l, &experiment.Case{}, host.Trial{Input: b.Write("set/rc.conf", "tuned"), Reset: []host.Command{{Script: note("reset")}}})
			before := rig.Nodes()[0].Host
			b.check(before.Journal(t.Context(), host.Undo{Script: note("lasting"), Lasting: true}))
			b.check(before.Journal(t.Context(), host.Undo{Script: note("fleeting")}))
			b.output(before, `echo early >"$TWICE_FILES/early"`)
			if disk == "wiped" {
				reboot := strings.Replace(b.Read("host-bin/reboot"), "\n", "\nrm -rf /var/tmp/twice-0/role-* /var/tmp/twice-0/sh-*\n", 1)
				b.Write("host-bin/reboot", reboot)
			}

			b.check(rig.Restart(t.Context(), nil))
			after := rig.Nodes()[0].Host
			if after.Info().BootID == before.Info().BootID {
				t.Fatal("the boot id is the old one")
			}
			if got := b.output(after, `cat "$TWICE_INPUT"`); got != "tuned" || b.Read("notes") != "" {
				t.Errorf("disk %s: the input is %q, and the reboot ran %q", disk, got, b.Read("notes"))
			}
			b.check(after.Journal(t.Context(), host.Undo{Script: note("later")}))
			b.end(rig)
			if got := b.Read("notes"); got != "reset\nlater\nlasting\n" || b.Read("files/early") != "early\n" {
				t.Errorf("disk %s: the end ran %q", disk, got)
			}
		}
	})
}

func TestRolesOfOneMachineRebootTogetherOnce(t *testing.T) {
	b := newBench(t, "tester")
	source, sink, peer := b.role("source", "tester"), b.role("sink", "tester"), b.role("peer", "tester")
	source.Restart, sink.Restart, peer.Restart = "reboot", "reboot", note("command")
	b.Write("host-bin/reboot", strings.Replace(b.Read("host-bin/reboot"), "\n", "\n"+note("reboot")+"\n", 1))
	l := b.open(source, sink, peer)
	rig := b.begin(l, &experiment.Case{}, host.Trial{Reset: []host.Command{{Script: note("reset")}}})
	b.check(rig.Restart(t.Context(), nil))
	b.end(rig)
	if got := b.Read("notes"); got != "reboot\ncommand\nreset\nreset\nreset\n" || l.Info().Reboots != 1 {
		t.Errorf("notes: %q; planned reboots: %d", got, l.Info().Reboots)
	}
}

func TestRestartCommands(t *testing.T) {
	bothWays(t, func(t *testing.T, b *bench, dut *experiment.Host) {
		l := b.open(dut)
		dut.Restart = "reboot; exec sh -c 'trap \"\" TERM; sleep 60'"
		rig := b.begin(l, &experiment.Case{}, host.Trial{Reset: []host.Command{{Script: note("reset")}}})
		b.check(rig.Restart(t.Context(), nil))
		if b.Read("notes") != "" {
			t.Error("a command that cut the connection reset the trial")
		}
		dut.Restart = "echo no such service; exit 5"
		wantError(t, rig.Restart(t.Context(), nil), fault.Device, "host dut", "lab.toml:1", "exit status 5: no such service")
		b.check(l.Close())
		if b.Read("notes") != "reset\n" {
			t.Errorf("closing ran %q", b.Read("notes"))
		}
	})
}

func TestRebootThatDoesNotHappen(t *testing.T) {
	b := newBench(t, "router")
	b.boot = time.Second
	dut := b.role("dut", "router")
	dut.Restart = "reboot"
	l := b.open(dut)
	rig := b.begin(l, &experiment.Case{}, host.Trial{Reset: []host.Command{{Script: note("reset")}}})
	b.Write("host-bin/reboot", "#!/bin/sh\necho must be superuser; exit 1")
	wantError(t, rig.Restart(t.Context(), nil), fault.Rig, "host dut", "must be superuser")
	b.Write("host-bin/reboot", "#!/bin/sh\n")
	wantError(t, rig.Restart(t.Context(), nil), fault.Rig, "host dut", "old boot id")
	b.check(l.Close())
	if b.Read("notes") != "reset\n" {
		t.Errorf("closing ran %q", b.Read("notes"))
	}
}

func TestTheControllersOwnMachineIsNeverRebooted(t *testing.T) {
	b := newBench(t, "router")
	b.Write("own-bin/reboot", "#!/bin/sh\n"+note("rebooted"))
	dut := &experiment.Host{Name: "dut", Restart: "reboot", NoAgent: true,
		Exec: append(b.Prefix("router"), "env", "TWICE_STATE="+t.TempDir(), "PATH="+b.Dir+"/own-bin:"+os.Getenv("PATH"))}
	rig := b.begin(b.open(dut), &experiment.Case{}, host.Trial{})
	wantError(t, rig.Restart(t.Context(), nil), fault.Input, "shares the controller's kernel")
	if b.Read("notes") != "" {
		t.Error("reboot ran")
	}
}

func TestDeviceThatStaysDownIsBlamedAndRecovered(t *testing.T) {
	b := newBench(t, "router")
	b.boot = time.Second
	b.lease = 3 * time.Second
	dut := b.role("dut", "router")
	dut.Restart, dut.Recover, dut.Console = "reboot", "rm router.off", `echo "panic on $TWICE_HOST"; cat`
	l := b.open(dut)
	rig := b.begin(l, &experiment.Case{}, host.Trial{})
	b.check(rig.Nodes()[0].Host.Journal(t.Context(), host.Undo{Script: note("lasting"), Lasting: true}))
	b.Write("router.off", "")
	err := rig.(lab.Explainer).Explain(rig.Restart(t.Context(), nil))
	wantError(t, err, fault.Device, "host dut", "did not come back", "panic on dut")
	if strings.Count(err.Error(), "panic on") != 1 || b.Read("logs/dut.console.log") != "panic on dut\n" {
		t.Errorf("the console is repeated, or its log is %q", b.Read("logs/dut.console.log"))
	}
	b.check(rig.Stop())

	l.(*remoteLab).boot = defaultBootTimeout
	b.end(b.begin(l, &experiment.Case{}, host.Trial{}))
	if b.Read("notes") != "lasting\n" || !strings.Contains(b.progress.String(), "recover") {
		t.Errorf("notes: %q; progress: %s", b.Read("notes"), &b.progress)
	}
}

func TestImageIsInstalledOnlyWhenItChanges(t *testing.T) {
	b := newBench(t, "router")
	dut := b.role("dut", "router")
	dut.NoAgent, dut.Install = true, `cat "$TWICE_IMAGE" >>installed && [ "$(cat "$TWICE_IMAGE")" != bad ]`
	l := b.open(dut)
	with := func(image string) *experiment.Case { return &experiment.Case{Device: experiment.Device{Image: image}} }
	one, two := b.Write("it's one", "1"), b.Write("two", "2")
	for _, image := range []string{one, one, two, one} {
		b.end(b.begin(l, with(image), host.Trial{}))
	}
	b.end(b.begin(l, with(b.Write("it's one", "rebuilt")), host.Trial{}))
	if got := b.Read("installed"); got != "121rebuilt" {
		t.Errorf("installed %q", got)
	}
	_, err := l.Start(t.Context(), &path.Path{Case: with("")}, b.Dir)
	wantError(t, err, fault.Input, "has no dut.image")
	_, err = l.Start(t.Context(), &path.Path{Case: with(b.Write("bad", "bad"))}, b.Dir)
	wantError(t, err, fault.Rig, "host dut", "install command", "exit status 1")
}
