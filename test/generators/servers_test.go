//go:build linux

package generators

import (
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"twice/internal/base/shell"
	"twice/internal/testenv"
	"twice/internal/testenv/runs"
)

const (
	tRex       = "generator = \"trex\"\nport = \"0\"\n"
	tRexSink   = tRex + "mac = \"" + sinkMAC + "\"\n"
	dpdkPktgen = "generator = \"dpdk-pktgen\"\nport = \"0\"\n"
)

// serve starts a stand-in in a host's network, on its loopback.
func (r rig) serve(host, program, port string) {
	argv := append(r.Prefix(host), r.Dir+"/host-bin/"+program, port)
	r.keepRunning(exec.Command(argv[0], argv[1:]...))
	r.Eventually(program+" listens", func() bool { return r.Read("ready "+port) != "" })
}

func (r rig) keepRunning(cmd *exec.Cmd) {
	said := new(shell.Tail)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = said, said, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(cmd.Start())
	r.t.Cleanup(func() {
		cmd.Process.Kill()
		if cmd.Wait(); r.t.Failed() {
			r.t.Logf("%v said:\n%s", cmd.Args, said)
		}
	})
}

func TestDPDKPktgenToOwnSink(t *testing.T) {
	r := newRig(t, dpdkPktgen, ownSink)
	r.serve("source", "dpdk-pktgen", "s0")
	r.start(gentle + "size = 100\n" + recording).forwards(4000)
	r.recorded(2000, 100)
}

func TestTRexThatFallsBehindIsDoubted(t *testing.T) {
	r := newRig(t, tRex, ownSink)
	r.misbehave("slow")
	r.serve("source", "trex", "s0")
	if c := r.start(gentle).result(); !runs.Doubted(c, "generator-limited") || c.Limit == "rate" {
		t.Errorf("the limit is %q, with the doubts %v", c.Limit, c.Doubts)
	}
}

func TestLossBesideATRexThatStallsIsDoubted(t *testing.T) {
	r := newRig(t, tRex, ownSink)
	r.misbehave("stalls")
	r.serve("source", "trex", "s0")
	// On a busy machine the stand-in may be behind too, and then no rate misses the goal.
	if c := r.start(limited + "kind = \"throughput\"\n").result(); c.Limit == "dut" && !runs.Doubted(c, "stall") {
		t.Errorf("the doubts are %v", c.Doubts)
	}
}

func TestTRexFaultsAndGuards(t *testing.T) {
	r := newRig(t, tRex, ownSink)
	r.start(once).fails("it must run stateless")
	r.serve("source", "trex", "s0")
	r.misbehave("taken")
	r.start(once).fails("already taken by 'root'")
	r.misbehave("crash")
	r.start(gentle + "dst = \"192.0.2.77\"\n").fails("outside the benchmark ranges")
	r.On("source", "ip route add default dev s0")
	r.start(once).fails("port s0 carries a default route")
	r.start(once, "--default-route").fails("no answer to")
}

func TestAKilledControllerLeavesTRexFree(t *testing.T) {
	r := newRig(t, tRex, ownSink)
	r.serve("source", "trex", "s0")
	j := r.start("[measure]\nwarmup = \"100s\"\n[traffic]\nrate = \"1kpps\"\n")
	r.Eventually("the load runs", func() bool { return r.Read("traffic") == "100000 frames" })
	j.cmd.Process.Kill()
	r.Eventually("the port is free and silent", func() bool { return r.Read("port s0") == "released" && r.Read("traffic") == "stopped" })
}

func TestExampleLabsPassADryRun(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"pkt-gen", "trex", "dpdk-pktgen"} {
		cmd := exec.Command(testenv.Binary(t), "run", "rules", "--dry-run", "--lab", filepath.Join(testenv.Module(), "examples", "labs", name+".toml"))
		cmd.Dir = t.TempDir()
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", name, err, out)
		}
	}
}

func TestRefusalsNameWhatWouldWork(t *testing.T) {
	r := newRig(t, dpdkPktgen, ownSink)
	for experiment, why := range map[string]string{
		"[traffic]\nsize = \"imix\"":      "the mix's mean, 362",
		"[traffic]\nflows = 9000":         "at most 8192 flows",
		"[traffic]\nip = 6":               "sends no IPv6",
		"[traffic]\ndirection = \"both\"": "one-way",
		"[traffic]\nargs = \"-z\"":        "remove",
		"[measure]\nkind = \"latency\"":   "serves the kinds",
		"[measure]\nduration = \"50ms\"":  "1s or more",
	} {
		r.start(experiment, "--dry-run").fails(why)
	}
}
