// Package small tests the builds for small routers as agents, under QEMU's user emulation.
package small

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

// router is an architecture, what uname -m says there, and its emulator.
type router struct{ arch, machine, qemu string }

var routers = []router{
	{"arm", "armv5tel", "qemu-arm"},
	{"mips", "mips", "qemu-mips"},
	{"mipsle", "mips", "qemu-mipsel"},
}

func TestControllerDrivesASmallRouter(t *testing.T) {
	for _, r := range routers {
		t.Run(r.arch, func(t *testing.T) {
			testenv.Tool(t, r.qemu)
			build := r.build(t)
			t.Run("steps", func(t *testing.T) { r.runsSteps(t, build) })
			t.Run("experiments", func(t *testing.T) { r.runsExperiments(t, build) })
		})
	}
}

// build makes twice as 'make dist' does, and returns its path.
func (r router) build(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "twice")
	cmd := exec.Command("go", "build", "-trimpath", "-o", path, "./cmd/twice")
	cmd.Dir = testenv.Module()
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOARCH="+r.arch, "GOARM=5", "GOMIPS=softfloat")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building twice for %s: %v\n%s", r.arch, err, out)
	}
	return path
}

// disguise lets a host pass for the router, if it has this name and host-bin first in its PATH.
func (r router) disguise(d *desk.Desk, name, build string) {
	// The kernel can't run the build, so the controller finds a script that starts the emulator.
	// It names no folder, as a controller keeps it for as long as its process lives.
	d.Write("dist/twice-linux-"+r.arch, "#!/bin/sh\nexec emulated"+` "$@"`)
	d.Write("host-bin/emulated", "#!/bin/sh\nexec "+shell.Join(testenv.Tool(d, r.qemu), build)+` "$@"`)
	// The byte order is to be the build's, in place of that of this machine's sh.
	d.Write("host-bin/dd", "#!/bin/sh\nexec "+shell.Quote(testenv.Tool(d, "dd"))+` "$@" <`+shell.Quote(build))
	d.Write("host-bin/uname", fmt.Sprintf(`#!/bin/sh
[ "$1" = -m ] && [ "$(%[1]s -n)" = %[2]s ] && exec echo %[3]s
exec %[1]s "$@"`, shell.Quote(testenv.Tool(d, "uname")), shell.Quote(name), r.machine))
}

func (r router) runsSteps(t *testing.T, build string) {
	d := desk.New(t)
	name, err := os.Hostname()
	d.Check(err)
	r.disguise(d, name, build)
	t.Chdir(d.Dir)
	prefix := []string{"env", "TWICE_STATE=" + d.Path("state"), "PATH=" + d.Path("host-bin") + ":" + os.Getenv("PATH")}
	h, err := host.Dialer{Spec: &experiment.Host{Name: "dut", Exec: prefix}}.Dial(t.Context())
	d.Check(err)
	defer h.Close()
	if _, served := h.(host.Served); !served || h.Info().Arch != r.arch {
		t.Fatalf("%+v, with the notes %q", h.Info(), h.Notes())
	}

	d.Write("set/name", "sent")
	d.Check(h.Begin(t.Context(), host.Trial{
		Env:   map[string]string{"ORDER": d.Path("order")},
		Input: d.Path("set"),
		Reset: []host.Command{{Script: `echo reset >>"$ORDER"`}},
	}))
	d.Check(h.Journal(t.Context(), host.Undo{What: "a change", Script: "echo undo >>" + shell.Quote(d.Path("order"))}))
	_, err = host.Output(t.Context(), h, `cp "$TWICE_INPUT/name" "$TWICE_FILES/seen" && echo step >>"$ORDER"`)
	d.Check(err)
	_, err = h.End(t.Context(), io.Discard, d.Path("files"))
	d.Check(err)
	if seen, order := d.Read("files/seen"), d.Read("order"); seen != "sent" || order != "step\nreset\nundo\n" {
		t.Errorf("the file came back as %q, and the order was %q", seen, order)
	}
}

const calls = `
measure = { kind = "syscall", rounds = 1, duration = "200ms" }

[steps.dut]
prepare = 'cat /proc/$PPID/comm >/var/tmp/parent'
collect = 'cp /var/tmp/parent "$TWICE_FILES"'
reset = 'rm /var/tmp/parent'
`

const rules = `
measure = { rounds = 1, duration = "200ms" }
traffic.rate = "5kpps"
dut = { firewall = "nftables", rules = 10 }
`

func (r router) runsExperiments(t *testing.T, build string) {
	if r.arch == "mips" {
		t.Skip("every trial lists the ports, and qemu-mips garbles netlink's answer, even for Go's net.Interfaces")
	}
	l := sshlab.Router(t, "")
	r.disguise(l.Desk, "dut", build)
	l.Start("run", l.Write("calls.toml", calls), "--lab", "lab.toml", "--out", "out", "--json").Completes()
	desk.Contains(t, l.ReadOne("out/trials/*/*/files/dut/parent"), r.qemu)

	s := l.Start("run", l.Write("rules.toml", rules), "--lab", "lab.toml", "--json").Completes()
	desk.BalancedExactly(t, s)
	if notes := strings.Join(s.Notes, "\n"); strings.Contains(notes, "plain sh") {
		t.Errorf("the agent was not used: %s", notes)
	}
	if left := l.On("dut", "find /var/tmp -name parent -o -name trial; nft list ruleset"); left != "" {
		t.Errorf("the resets left %s", left)
	}
}
