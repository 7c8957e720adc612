//go:build linux

package local

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"twice/internal/results"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func TestBadInputGivesOneErrorBeforeAnyLoad(t *testing.T) {
	for experiment, want := range map[string]struct {
		status int
		words  []string
	}{
		"[dut]\nrulez = 1":                       {2, []string{"x.toml:2", `"rules"`}},
		"traffic.size = 60":                      {2, []string{"x.toml:1", "64"}},
		"traffic.rate = '50%'":                   {2, []string{"x.toml:1", "speed"}},
		"dut.ruleset = 'bad.nft'":                {2, []string{"bad.nft:2", "syntax error"}},
		"dut.sysctl.'net.ipv4.no_such' = 1":      {2, []string{"net.ipv4.no_such"}},
		"dut.sysctl.'vm.swappiness' = 1":         {2, []string{"x.toml:1", "--host-wide"}},
		"steps.dutt.run = 'true'":                {2, []string{"x.toml:1", `"dut"`}},
		"dut.firewall = 'pf'":                    {2, []string{"x.toml:1", "pf", "nftables"}},
		"dut.mode = 'custom'":                    {1, []string{"no probe crossed", "did not route it"}},
		"steps.dut.startup = 'ip link del out0'": {2, []string{"no port", "sink0"}},
	} {
		d := newDesk(t)
		d.Write("bad.nft", "table inet t {\n  chian x {}\n}\n")
		j := run(d, experiment+"\nvars.twice = [1, 2]", "--out", "out").Exits(want.status, want.words...)
		if strings.Contains(j.Stderr(), "failed in round") ||
			strings.Contains(d.Read("out/trials.jsonl"), "metrics") || j.Stdout() != "" {
			t.Errorf("%s: repeats itself, or measured:\n%s%s", experiment, j.Stderr(), j.Stdout())
		}
		isClear(d)
	}
}

func TestFailedStartupIsResetAndNoSample(t *testing.T) {
	d := newDesk(t)
	d.Write("x.toml", `measure = { rounds = 3, duration = "20ms" }
vars.V = ["good", "bad"]
[steps.dut]
startup = 'test "$V $TWICE_ROUND" != "bad 2" || test -e $DESK/mended || { echo no luck; exit 7; }'
reset = "echo >> $DESK/resets"`)
	s := d.Start("run", "x.toml", "--out", "out", "--json").Exits(1, "x.toml:4", "exit status 7", "no luck").Summary()
	if s.Complete || len(s.Cases[0].Samples) != 3 || !slices.Equal(s.Cases[1].Rounds, []int{1, 3}) ||
		len(s.Failures) != 1 || len(d.Read("resets")) != 6 {
		t.Errorf("rounds %v, failures %v, %d resets", s.Cases[1].Rounds, s.Failures, len(d.Read("resets")))
	}
	isClear(d)

	d.Write("mended", "")
	s = d.Start("run", "--resume", "out", "--json").Exits(0).Summary()
	if !s.Complete || len(s.Cases[1].Samples) != 3 || len(s.Failures) != 0 || len(d.Read("resets")) != 7 {
		t.Errorf("after resuming: rounds %v, failures %v", s.Cases[1].Rounds, s.Failures)
	}
	d.Write("x.toml", d.Read("x.toml")+"\ncollect = 'true'")
	d.Start("run", "--resume", "out").Exits(2, "changed")
	d.Start("run", "x.toml", "--out", "out").Exits(2, "never overwritten")
}

func TestNothingOutlivesARun(t *testing.T) {
	for _, c := range []struct {
		name   string
		root   bool
		signal syscall.Signal
		status int
	}{
		{"Ctrl-C", true, syscall.SIGINT, 130}, {"kill -9", true, syscall.SIGKILL, -1},
		{"Ctrl-C without root", false, syscall.SIGINT, 130}, {"kill -9 without root", false, syscall.SIGKILL, -1},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := newDesk(t)
			if !c.root {
				d.AsNobody()
			}
			links, _ := net.Interfaces()
			j := run(d, `measure = { rounds = 2, duration = "20ms" }
[steps.dut]
startup = "setsid sleep 600 >/dev/null 2>&1 &"
run = "test $TWICE_ROUND = 1 || { touch $DESK/waiting; sleep 600; }"
reset = "echo >> $DESK/resets"`, "--out", "out")
			d.Eventually("round 2 runs", func() bool { return len(d.Glob("waiting")) > 0 })
			// The device's kernel thread lasts exactly as long as its port and namespace.
			threads := desk.Processes("comm", "napi/in0-")
			if c.root && len(threads) == 0 {
				t.Fatal("the device has no thread")
			}
			target := j.Cmd.Process.Pid
			if c.signal == syscall.SIGINT { // as a terminal sends it
				target = -target
			}
			d.Check(syscall.Kill(target, c.signal))
			j.Exits(c.status)
			isClear(d)
			d.Eventually("the device's namespace is gone", func() bool {
				now := desk.Processes("comm", "napi/in0-")
				return !slices.ContainsFunc(now, func(pid int) bool { return slices.Contains(threads, pid) })
			})
			if now, _ := net.Interfaces(); len(now) != len(links) || len(d.Read("resets")) != 2 {
				t.Errorf("%d interfaces for %d, and %d resets", len(now), len(links), len(d.Read("resets")))
			}
			if s := d.Start("report", "out", "--json").Exits(0).Summary(); s.Complete || len(s.Cases[0].Samples) != 1 {
				t.Errorf("complete %v, samples %v", s.Complete, s.Cases[0].Samples)
			}
		})
	}
}

func TestSecondInterruptLeavesTheResetToTheAgents(t *testing.T) {
	d := newDesk(t)
	j := run(d, `[steps.dut]
run = "echo > $DESK/running; sleep 600"
reset = "until test -e $DESK/go; do sleep 0.1; done; echo > $DESK/reset"`)
	d.AwaitFiles("running")
	impatient := time.NewTicker(300 * time.Millisecond)
	defer impatient.Stop()
	go func() {
		for <-impatient.C; j.Cmd.Process.Signal(os.Interrupt) == nil; <-impatient.C {
		}
	}()
	j.Exits(130, "Interrupt again")
	d.Write("go", "")
	d.AwaitFiles("reset")
	isClear(d)
}

func TestTwoRunsAtOnce(t *testing.T) {
	d := newDesk(t)
	d.Write("x.toml", "dut.rules = [0, 100]\nmeasure = { rounds = 2, duration = '50ms' }")
	first, second := d.Start("run", "x.toml", "--json"), d.Start("run", "x.toml", "--json")
	a, b := first.Exits(0).Summary(), second.Exits(0).Summary()
	desk.BalancedExactly(t, a)
	desk.BalancedExactly(t, b)
	if a.Dir == b.Dir || a.Cases[0].Ledger.Late+b.Cases[0].Ledger.Late > 0 {
		t.Errorf("the runs met: folders %s and %s", a.Dir, b.Dir)
	}
}

const sixTrials = "vars.V = [1, 2]\nmeasure = { rounds = 3, duration = '10ms' }\n"

// resumes checks that the run in dir can be completed, and keeps what it had.
func resumes(d *desk.Desk, dir string) {
	d.Helper()
	before := d.Read(dir + "/trials.jsonl")
	before = before[:strings.LastIndexByte(before, '\n')+1]
	s := d.Start("run", "--resume", dir, "--json").Exits(0).Summary()
	for _, c := range s.Cases {
		if rounds := slices.Sorted(slices.Values(c.Rounds)); !s.Complete || !slices.Equal(rounds, []int{1, 2, 3}) {
			d.Fatalf("%s has the rounds %v", c.Name, rounds)
		}
	}
	if !strings.HasPrefix(d.Read(dir+"/trials.jsonl"), before) {
		d.Fatal("a finished trial was lost")
	}
}

// killAndResume reports how many trials the run had finished when it was killed.
func killAndResume(d *desk.Desk, random *rand.Rand, dir string) int {
	j := run(d, sixTrials, "--out", dir)
	d.Eventually("the folder is there", func() bool { return results.Is(d.Path(dir)) })
	time.Sleep(time.Duration(random.Int64N(int64(800 * time.Millisecond))))
	j.Kill()
	finished := strings.Count(d.Read(dir+"/trials.jsonl"), "\n")
	if announced := strings.Count(j.Stderr(), " done: "); finished < 2*announced {
		d.Fatalf("%d rounds were announced, and %d trials stored", announced, finished)
	}
	resumes(d, dir)
	isClear(d)
	return finished
}

func TestKilledAtRandomMoments(t *testing.T) {
	d, random := newDesk(t), rand.New(rand.NewPCG(1, 1))
	for i := range 5 {
		killAndResume(d, random, fmt.Sprint("out", i))
	}
}

func TestFullDisk(t *testing.T) {
	d := newDesk(t)
	d.Check(os.Mkdir(d.Path("disk"), 0o777))
	// The step leaves no room for a second page of trials.
	d.Write("x.toml", sixTrials+
		"steps.sink.reset = 'test $TWICE_ROUND = 1 || cat /dev/zero 2>/dev/null > $DESK/disk/filler || true'\n"+
		"[[case]]\nname = '"+strings.Repeat("n", 500)+"'")
	script := `mount -t tmpfs -o size=1m small disk && { "$0" run x.toml --out disk/out; status=$?; cp -r disk/out out; exit $status; }`
	cmd := d.Command(testenv.Tool(t, "unshare"), "-m", "sh", "-c", script, d.Binary())
	d.Launch(cmd).Exits(1, "no space left", "--resume")
	if s := d.Start("report", "out", "--json").Exits(0).Summary(); s.Complete || len(s.Cases[1].Samples) == 0 {
		t.Fatalf("complete %v, samples %v", s.Complete, s.Cases[1].Samples)
	}
	d.Check(os.Remove(d.Path("disk"))) // so that the step fills nothing now
	resumes(d, "out")
}

// Past a limit comes a refusal, within the caps on memory and CPU time.
func TestLimitsRefuseQuickly(t *testing.T) {
	d := newDesk(t)
	d.Write("nested.toml", "vars.a = "+strings.Repeat("[", 400_000))
	d.Write("dotted.toml", "dut.sysctl"+strings.Repeat(".a", 400_000)+" = 1")
	d.Write("flows.toml", "traffic.flows = 10_000_001")
	axes := ""
	for i := range 64 {
		axes += fmt.Sprintf("vars.v%d = [1, 2]\n", i)
	}
	var keys []byte
	for i := range 50_000 {
		keys = fmt.Appendf(keys, "vars.v%d = 1\n", i)
	}
	d.Write("cases.toml", axes)
	d.Write("keys.toml", string(keys))
	d.Write("long/manifest.json", `{"format": 1}`)
	d.Check(os.Symlink("/dev/zero", d.Path("long/trials.jsonl")))
	d.Write("huge", "")
	d.Check(os.Truncate(d.Path("huge"), 64<<30))
	for command, words := range map[string]string{
		"run /dev/zero": "limit", "run demo --lab /dev/zero": "limit", "run nested.toml": "nested.toml", "run dotted.toml": "dotted.toml",
		"run flows.toml": "10000000", "run cases.toml": "10000 cases", "run keys.toml": "keys", "report long": "trials.jsonl:1",
		"stats huge": "limit", "import huge": "limit", "flame huge": "limit", "conduct --dry-run huge": "limit", "trend huge": "limit",
	} {
		script := `ulimit -d 524288; ulimit -t 10; exec "$0" ` + command
		d.Launch(d.Command("sh", "-c", script, d.Binary())).Exits(2, words)
	}
}
