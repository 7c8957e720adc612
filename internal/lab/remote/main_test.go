package remote

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/host/agent"
	"twice/internal/plan/path"
	"twice/internal/testenv/sshlab"
)

// The test binary is what gets copied to the hosts as their agent.
func TestMain(m *testing.M) {
	switch strings.Join(os.Args[1:], " ") {
	case "--version":
	case "agent":
		if err := agent.Serve(context.Background(), os.Stdin, os.Stdout, agent.Options{}); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	default:
		leave, err := sshlab.Join()
		if err != nil {
			panic(err)
		}
		defer leave()
		flag.Set("test.parallel", "6") // these tests mostly wait
		m.Run()
	}
}

// bench is a lab under test, on hosts of its own.
type bench struct {
	*sshlab.Lab
	t           *testing.T
	progress    shell.Tail
	lease, boot time.Duration
}

func newBench(t *testing.T, hosts ...string) *bench {
	t.Parallel()
	hostLab := sshlab.New(t, sshlab.Options{Hosts: hosts, ShiftClocks: true})
	return &bench{Lab: hostLab, t: t, lease: host.DefaultLease, boot: time.Minute}
}

func (b *bench) role(name, machine string) *experiment.Host {
	return &experiment.Host{Name: name, Place: "lab.toml:1", SSH: machine, SSHConfig: b.SSHConfig}
}

func (b *bench) open(hosts ...*experiment.Host) lab.Lab {
	b.t.Helper()
	l, err := open(&experiment.Lab{Name: "lab.toml", Dir: b.Dir, Hosts: hosts}, &b.progress, b.lease, b.boot)
	b.check(err)
	b.t.Cleanup(func() { l.Close() })
	return l
}

// begin starts a rig and opens the trial on each of its hosts.
func (b *bench) begin(l lab.Lab, c *experiment.Case, trial host.Trial) lab.Rig {
	b.t.Helper()
	rig, err := l.Start(b.t.Context(), &path.Path{Case: c}, b.Dir+"/logs")
	b.check(err)
	trial.Env = map[string]string{"NOTES": b.Dir + "/notes"}
	for _, n := range rig.Nodes() {
		b.check(n.Host.Begin(b.t.Context(), trial))
	}
	return rig
}

func (b *bench) end(rig lab.Rig) {
	b.t.Helper()
	for _, n := range rig.Nodes() {
		_, err := n.Host.End(b.t.Context(), nil, b.Dir+"/files")
		b.check(err)
	}
	b.check(rig.Stop())
}

func (b *bench) output(h host.Host, script string) string {
	b.t.Helper()
	out, err := host.Output(b.t.Context(), h, script)
	b.check(err)
	return strings.TrimSpace(string(out))
}

func (b *bench) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, blame fault.Blame, texts ...string) {
	t.Helper()
	if err == nil || fault.Of(err) != blame {
		t.Fatalf("got %v, blaming %s; want an error that blames %s", err, fault.Of(err), blame)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("the error lacks %q: %v", text, err)
		}
	}
	t.Log(err)
}

func note(word string) string { return "echo " + word + ` >>"$NOTES"` }

// bothWays runs a test on a device with the agent, and on one without.
func bothWays(t *testing.T, test func(t *testing.T, b *bench, dut *experiment.Host)) {
	t.Parallel()
	for _, way := range []string{"agent", "sh"} {
		t.Run(way, func(t *testing.T) {
			b := newBench(t, "router")
			dut := b.role("dut", "router")
			dut.NoAgent = way == "sh"
			test(t, b, dut)
		})
	}
}
