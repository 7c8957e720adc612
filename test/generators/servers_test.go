//go:build linux

package generators

import (
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

const (
	tRex       = "generator = \"trex\"\nport = \"0\"\n"
	tRexSink   = tRex + "mac = \"" + sinkMAC + "\"\n"
	dpdkPktgen = "generator = \"dpdk-pktgen\"\nport = \"0\"\n"
)

// serve starts a stand-in in a host's network, on its loopback.
func (r rig) serve(host, program, port string) {
	r.Launch(r.daemon(host, r.Path("host-bin/"+program), port))
	r.AwaitFiles("ready " + port)
}

// daemon returns a command for a host's network, which dies with the test's process.
func (r rig) daemon(host string, args ...string) *exec.Cmd {
	argv := append(r.Prefix(host), args...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func TestDPDKPktgenToOwnSink(t *testing.T) {
	r := newRig(t, dpdkPktgen, ownSink)
	r.serve("source", "dpdk-pktgen", "s0")
	r.forwards(gentle+"size = 100\n"+recording, 4000)
	r.recorded(2000, 100)
}

func TestTRexThatFallsBehindIsDoubted(t *testing.T) {
	r := newRig(t, tRex, ownSink)
	r.misbehave("slow")
	r.serve("source", "trex", "s0")
	if c := r.result(gentle); !desk.Doubted(c, "generator-limited") || c.Limit == "rate" {
		t.Errorf("the limit is %q, with the doubts %v", c.Limit, c.Doubts)
	}
}

func TestLossBesideATRexThatStallsIsDoubted(t *testing.T) {
	r := newRig(t, tRex, ownSink)
	r.misbehave("stalls")
	r.serve("source", "trex", "s0")
	r.insist(limited+"kind = \"throughput\"\n", func(c *summary.Case) string {
		if c.Limit == "dut" && !desk.Doubted(c, "stall") {
			t.Errorf("the doubts are %v", c.Doubts)
		}
		return desk.Unless(c.Limit == "dut", "no rate missed the goal, and the limit is %q", c.Limit)
	})
}

func TestTRexFaultsAndGuards(t *testing.T) {
	r := newRig(t, tRex, ownSink)
	r.fails(once, "it must run stateless")
	r.serve("source", "trex", "s0")
	r.misbehave("taken")
	r.fails(once, "already taken by 'root'")
	r.misbehave("crash")
	r.fails(gentle+"dst = \"192.0.2.77\"\n", "outside the benchmark ranges")
	r.On("source", "ip route add default dev s0")
	r.fails(once, "port s0 carries a default route")
	r.fails(once, "no answer to", "--default-route")
}

func TestAKilledControllerLeavesTRexFree(t *testing.T) {
	r := newRig(t, tRex, ownSink)
	r.serve("source", "trex", "s0")
	j := r.start("[measure]\nwarmup = \"100s\"\n[traffic]\nrate = \"1kpps\"\n")
	r.Eventually("the load runs", func() bool { return r.Read("traffic") == "100000 frames" })
	j.Kill()
	r.Eventually("the port is free and silent", func() bool { return r.Read("port s0") == "released" && r.Read("traffic") == "stopped" })
}

func TestExampleLabsPassADryRun(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"pkt-gen", "trex", "dpdk-pktgen"} {
		lab := filepath.Join(testenv.Module(), "examples", "labs", name+".toml")
		desk.New(t).Start("run", "rules", "--dry-run", "--lab", lab).Exits(0)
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
		"traffic.state = 'established'":   "opens and answers no connections",
		"traffic.state = 'new'":           "opens and answers no connections",
		"traffic.spread = 'random'":       "only counts through its ranges",
		"traffic.dscp = 'ef'":             "sets no DSCP",
		"measure.kind = 'capacity'":       "serves the kinds",
		"[measure]\nkind = \"latency\"":   "serves the kinds",
		"[measure]\nduration = \"50ms\"":  "1s or more",
	} {
		r.fails(experiment, why, "--dry-run")
	}
}
