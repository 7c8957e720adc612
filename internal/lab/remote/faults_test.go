package remote

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/plan/path"
)

func (b *bench) stepRuns(machine string) bool {
	for _, p := range b.Processes(machine) {
		if p.Command == "sleep 987" {
			return true
		}
	}
	return false
}

// busy opens a trial with a reset step, an undo script and a background step.
func (b *bench) busy(dut *experiment.Host, load time.Duration) (*remoteLab, *rig, host.Remote) {
	l := b.open(dut)
	r := b.begin(l, &experiment.Case{}, host.Trial{Load: load, Reset: []host.Command{{Script: note("reset")}}})
	h := r.Nodes()[0].Host
	b.check(h.Journal(b.t.Context(), host.Undo{Script: note("undo")}))
	_, err := h.Run(b.t.Context(), host.Batch{Commands: []host.Command{{Script: "sleep 987 & wait", Background: true}}})
	b.check(err)
	b.Eventually("the step runs", func() bool { return b.stepRuns(dut.SSH) })
	return l.(*remoteLab), r.(*rig), h.(host.Remote)
}

func TestCutLinkIsAnErrorAndTheHostResetsItself(t *testing.T) {
	bothWays(t, func(t *testing.T, b *bench, dut *experiment.Host) {
		b.lease = 3 * time.Second
		l, rig, h := b.busy(dut, 0)
		b.Cut("router")
		_, err := host.Output(t.Context(), h, "true")
		wantError(t, err, fault.Rig, "host dut", "no answer for 3s", "management link")
		b.check(rig.Stop())
		b.Eventually("the host resets", func() bool { return b.Read("notes") == "reset\nundo\n" && !b.stepRuns("router") })
		b.Mend("router")
		b.end(b.begin(l, &experiment.Case{}, host.Trial{}))
		if got := b.Read("notes"); got != "reset\nundo\n" {
			t.Errorf("the reset ran again: %q", got)
		}
	})
}

func TestSilenceUnderLoadIsNoDeath(t *testing.T) {
	bothWays(t, func(t *testing.T, b *bench, dut *experiment.Host) {
		b.lease = 3 * time.Second
		_, rig, h := b.busy(dut, time.Minute)
		b.Cut("router")
		b.Eventually("the silence outlasts two leases", func() bool { return h.Silence() > 2*b.lease })
		b.Mend("router")
		if b.output(h, "echo alive") != "alive" || b.Read("notes") != "" || !b.stepRuns("router") {
			t.Errorf("the trial did not survive: %q", b.Read("notes"))
		}
		b.end(rig)
	})
}

func TestDeadAgentsJournalIsReplayed(t *testing.T) {
	b := newBench(t, "router")
	_, rig, h := b.busy(b.role("dut", "router"), 0)
	for _, p := range b.Processes("router") {
		if strings.HasSuffix(p.Command, " agent") {
			b.check(syscall.Kill(p.PID, syscall.SIGKILL))
		}
	}
	_, err := h.End(t.Context(), nil, "")
	wantError(t, err, fault.Rig, "host dut", "lost contact with its agent")
	b.check(rig.Stop())
	if b.Read("notes") != "reset\nundo\n" || b.stepRuns("router") || !strings.Contains(b.progress.String(), "left it unfinished") {
		t.Errorf("notes: %q; processes: %v; progress: %s", b.Read("notes"), b.Processes("router"), &b.progress)
	}
}

func TestHostThatCannotBeReached(t *testing.T) {
	b := newBench(t, "router")
	b.lease = 3 * time.Second
	dut := b.role("dut", "router")
	dut.Recover = "echo >recovered; false"
	start := func() error {
		_, err := b.open(dut).Start(t.Context(), &path.Path{Case: &experiment.Case{}}, b.Dir)
		return err
	}
	b.Write("user_key.pub", b.Read("host_key.pub"))
	wantError(t, start(), fault.Rig, "host dut", "refused the key")
	b.Write("known_hosts", "")
	wantError(t, start(), fault.Rig, "host dut", "host key of router is unknown")
	if b.Read("recovered") != "" {
		t.Error("a refusal led to a power cycle")
	}
	dut.SSHConfig = b.Dir + "/absent"
	wantError(t, start(), fault.Input, "host dut", "absent")
	dut.SSH = "-V"
	wantError(t, start(), fault.Input, "host dut", "not a destination")
	dut.SSH, dut.SSHConfig = "router", b.SSHConfig
	b.On("router", "nft 'table ip t { chain c { type filter hook input priority 0; tcp dport 22 reject; }; }'")
	wantError(t, start(), fault.Rig, "host dut", "unreachable as router", "recover command")
}

func TestFullDisk(t *testing.T) {
	bothWays(t, func(t *testing.T, b *bench, dut *experiment.Host) {
		_, rig, h := b.busy(dut, 0)
		b.On("router", "mount -o remount,size=$(($(du -sk /var/tmp | cut -f1) + 64))k /var/tmp; ! cat /dev/zero >/var/tmp/filler")
		err := h.Journal(t.Context(), host.Undo{Script: strings.Repeat(note("never")+"\n", 1000)})
		wantError(t, err, fault.Rig, "host dut", "o space left on device")
		b.end(rig)
		if got := b.Read("notes"); got != "reset\nundo\n" || b.stepRuns("router") {
			t.Errorf("the reset ran %q", got)
		}
		err = h.Begin(t.Context(), host.Trial{Input: b.Write("large", strings.Repeat("x", 1<<20))})
		wantError(t, err, fault.Rig, "host dut", "o space left on device")
	})
}

func TestSecondControllerIsRefused(t *testing.T) {
	bothWays(t, func(t *testing.T, b *bench, dut *experiment.Host) {
		b.lease = 3 * time.Second
		_, rig, _ := b.busy(dut, time.Minute)
		_, err := b.open(dut).Start(t.Context(), &path.Path{Case: &experiment.Case{}}, b.Dir)
		wantError(t, err, fault.Rig, "host dut", "in use by \"process ")
		if !errors.Is(err, host.ErrBusy) || b.Read("notes") != "" {
			t.Errorf("the rival reset the trial: %q", b.Read("notes"))
		}
		b.end(rig)
	})
}

func TestNamespacesOnOneDiskKeepTheirOwnJournals(t *testing.T) {
	b := newBench(t, "one", "two")
	state := "TWICE_STATE=" + t.TempDir()
	for _, noAgent := range []bool{false, true} {
		for _, machine := range []string{"one", "two"} {
			dut := &experiment.Host{Name: "dut", NoAgent: noAgent, Exec: append(b.Prefix(machine), "env", state)}
			b.begin(b.open(dut), &experiment.Case{}, host.Trial{Reset: []host.Command{{Script: note("reset")}}})
		}
	}
	if b.Read("notes") != "" {
		t.Error("one namespace replayed the other's journal")
	}
}

func TestAgentIsCopiedOnceAndClocksAreMeasured(t *testing.T) {
	b := newBench(t, "router")
	for range 2 {
		l := b.open(b.role("dut", "router"))
		h := b.begin(l, &experiment.Case{}, host.Trial{}).Nodes()[0].Host.(*host.Agent)
		now := clock.Now()
		if wrong := (h.ToHost(now).Sub(now) - b.Shift("router")).Abs(); h.ClockError() == 0 || wrong > h.ClockError()+5*time.Microsecond {
			t.Errorf("the offset is wrong by %v, but claims %v", wrong, h.ClockError())
		}
		outcomes, err := h.Run(t.Context(), host.Batch{At: now.Add(100 * time.Millisecond), Commands: []host.Command{{Script: ":"}}})
		b.check(err)
		if late := outcomes[0].Started.Sub(now); late < 100*time.Millisecond || late > time.Minute {
			t.Errorf("started after %v", late)
		}
		b.check(l.Close())
	}
	if n := strings.Count(b.progress.String(), "copying the agent"); n != 1 {
		t.Errorf("copied %d times", n)
	}
	b.Eventually("no process is left", func() bool { return len(b.Processes("router")) == 0 })
}

func TestCheckRefusesWhatTheLabCannotDo(t *testing.T) {
	file := &experiment.Lab{Name: "lab.toml", Hosts: []*experiment.Host{{Name: "source", SSH: "tester"}, {Name: "dut", Place: "lab.toml:7"}}}
	l, err := New(file, nil)
	if err != nil || l.Check(&experiment.Case{Device: experiment.Device{Mode: experiment.Route}}) != nil {
		t.Fatalf("a plain case is refused: %v", err)
	}
	for want, c := range map[string]experiment.Case{
		"dut.rules needs a way into the host dut": {Device: experiment.Device{Rules: 10}},
		"dut.image needs an install command":      {Device: experiment.Device{Image: "kernel"}},
		"boot settings need a reboot":             {Tuning: map[string]experiment.Tuning{"source": {Boot: map[string]string{"a": "1"}}}},
	} {
		if err := l.Check(&c); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
