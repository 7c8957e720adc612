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
		"dut.mode = 'custom'":                    {1, []string{"no probe crossed", "did not come out"}},
		"steps.dut.startup = 'ip link del out0'": {2, []string{"no port", "sink0"}},
	} {
		d := newDesk(t)
		d.write("bad.nft", "table inet t {\n  chian x {}\n}\n")
		j := d.start("run", d.write("x.toml", experiment+"\nvars.twice = [1, 2]"), "--out", "out").exits(want.status, want.words...)
		if strings.Contains(j.stderr.String(), "failed in round") || strings.Contains(d.read("out/trials.jsonl"), "metrics") || j.stdout.Len() > 0 {
			t.Errorf("%s: repeats itself, or measured:\n%s%s", experiment, &j.stderr, &j.stdout)
		}
		d.isClear()
	}
}

func TestFailedStartupIsResetAndNoSample(t *testing.T) {
	d := newDesk(t)
	d.write("x.toml", `measure = { rounds = 3, duration = "20ms" }
vars.V = ["good", "bad"]
[steps.dut]
startup = 'test "$V $TWICE_ROUND" != "bad 2" || test -e $DESK/mended || { echo no luck; exit 7; }'
reset = "echo >> $DESK/resets"`)
	s := d.start("run", "x.toml", "--out", "out", "--json").exits(1, "x.toml:4", "exit status 7", "no luck").summary()
	if s.Complete || len(s.Cases[0].Samples) != 3 || !slices.Equal(s.Cases[1].Rounds, []int{1, 3}) || len(s.Failures) != 1 || len(d.read("resets")) != 6 {
		t.Errorf("rounds %v, failures %v, %d resets", s.Cases[1].Rounds, s.Failures, len(d.read("resets")))
	}
	d.isClear()

	d.write("mended", "")
	s = d.start("run", "--resume", "out", "--json").exits(0).summary()
	if !s.Complete || len(s.Cases[1].Samples) != 3 || len(s.Failures) != 0 || len(d.read("resets")) != 7 {
		t.Errorf("after resuming: rounds %v, failures %v", s.Cases[1].Rounds, s.Failures)
	}
	d.write("x.toml", d.read("x.toml")+"\ncollect = 'true'")
	d.start("run", "--resume", "out").exits(2, "changed")
	d.start("run", "x.toml", "--out", "out").exits(2, "never overwritten")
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
				d.asNobody()
			}
			links, _ := net.Interfaces()
			j := d.start("run", "--out", "out", d.write("x.toml", `measure = { rounds = 2, duration = "20ms" }
[steps.dut]
startup = "setsid sleep 600 >/dev/null 2>&1 &"
run = "test $TWICE_ROUND = 1 || { touch $DESK/waiting; sleep 600; }"
reset = "echo >> $DESK/resets"`))
			d.eventually("round 2 runs", func() bool { _, err := os.Stat(d.path("waiting")); return err == nil })
			// The device's kernel thread lasts exactly as long as its port and namespace.
			threads := processes("comm", "napi/in0-")
			if c.root && len(threads) == 0 {
				t.Fatal("the device has no thread")
			}
			target := j.cmd.Process.Pid
			if c.signal == syscall.SIGINT { // as a terminal sends it
				target = -target
			}
			d.check(syscall.Kill(target, c.signal))
			j.exits(c.status)
			d.isClear()
			d.eventually("the device's namespace is gone", func() bool {
				return !slices.ContainsFunc(processes("comm", "napi/in0-"), func(pid int) bool { return slices.Contains(threads, pid) })
			})
			if now, _ := net.Interfaces(); len(now) != len(links) || len(d.read("resets")) != 2 {
				t.Errorf("%d interfaces for %d, and %d resets", len(now), len(links), len(d.read("resets")))
			}
			if s := d.start("report", "out", "--json").exits(0).summary(); s.Complete || len(s.Cases[0].Samples) != 1 {
				t.Errorf("complete %v, samples %v", s.Complete, s.Cases[0].Samples)
			}
		})
	}
}

func TestSecondInterruptLeavesTheResetToTheAgents(t *testing.T) {
	d := newDesk(t)
	j := d.start("run", d.write("x.toml", `[steps.dut]
run = "echo > $DESK/running; sleep 600"
reset = "until test -e $DESK/go; do sleep 0.1; done; echo > $DESK/reset"`))
	d.eventually("the run step runs", func() bool { return d.read("running") != "" })
	impatient := time.NewTicker(300 * time.Millisecond)
	defer impatient.Stop()
	go func() {
		for <-impatient.C; j.cmd.Process.Signal(os.Interrupt) == nil; <-impatient.C {
		}
	}()
	j.exits(130, "Interrupt again")
	d.write("go", "")
	d.eventually("the reset ends", func() bool { return d.read("reset") != "" })
	d.isClear()
}

func TestTwoRunsAtOnce(t *testing.T) {
	d := newDesk(t)
	d.write("x.toml", "dut.rules = [0, 100]\nmeasure = { rounds = 2, duration = '50ms' }")
	first, second := d.start("run", "x.toml", "--json"), d.start("run", "x.toml", "--json")
	a, b := first.exits(0).summary(), second.exits(0).summary()
	balanced(t, a)
	balanced(t, b)
	if a.Dir == b.Dir || a.Cases[0].Ledger.Late+b.Cases[0].Ledger.Late > 0 {
		t.Errorf("the runs met: folders %s and %s", a.Dir, b.Dir)
	}
}

const sixTrials = "vars.V = [1, 2]\nmeasure = { rounds = 3, duration = '10ms' }\n"

// resumes checks that the run in dir can be completed, and keeps what it had.
func (d *desk) resumes(dir string) {
	d.Helper()
	before := d.read(dir + "/trials.jsonl")
	before = before[:strings.LastIndexByte(before, '\n')+1]
	s := d.start("run", "--resume", dir, "--json").exits(0).summary()
	for _, c := range s.Cases {
		if rounds := slices.Sorted(slices.Values(c.Rounds)); !s.Complete || !slices.Equal(rounds, []int{1, 2, 3}) {
			d.Fatalf("%s has the rounds %v", c.Name, rounds)
		}
	}
	if !strings.HasPrefix(d.read(dir+"/trials.jsonl"), before) {
		d.Fatal("a finished trial was lost")
	}
}

// killAndResume reports how many trials the run had finished when it was killed.
func killAndResume(d *desk, random *rand.Rand, dir string) int {
	j := d.start("run", d.write("x.toml", sixTrials), "--out", dir)
	d.eventually("the folder is there", func() bool { return results.Is(d.path(dir)) })
	time.Sleep(time.Duration(random.Int64N(int64(800 * time.Millisecond))))
	j.cmd.Process.Kill()
	j.cmd.Wait()
	finished := strings.Count(d.read(dir+"/trials.jsonl"), "\n")
	if announced := strings.Count(j.stderr.String(), " done: "); finished < 2*announced {
		d.Fatalf("%d rounds were announced, and %d trials stored", announced, finished)
	}
	d.resumes(dir)
	d.isClear()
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
	d.check(os.Mkdir(d.path("disk"), 0o777))
	// The step leaves no room for a second page of trials.
	d.write("x.toml", sixTrials+"steps.sink.reset = 'test $TWICE_ROUND = 1 || cat /dev/zero 2>/dev/null > $DESK/disk/filler || true'\n[[case]]\nname = '"+strings.Repeat("n", 500)+"'")
	script := `mount -t tmpfs -o size=1m small disk && { "$0" run x.toml --out disk/out; status=$?; cp -r disk/out out; exit $status; }`
	d.startProgram(testenv.Tool(t, "unshare"), "-m", "sh", "-c", script, d.binary).exits(1, "no space left", "--resume")
	if s := d.start("report", "out", "--json").exits(0).summary(); s.Complete || len(s.Cases[1].Samples) == 0 {
		t.Fatalf("complete %v, samples %v", s.Complete, s.Cases[1].Samples)
	}
	d.check(os.Remove(d.path("disk"))) // so that the step fills nothing now
	d.resumes("out")
}

// Past a limit comes a refusal, within the caps on memory and CPU time.
func TestLimitsRefuseQuickly(t *testing.T) {
	d := newDesk(t)
	d.write("nested.toml", "vars.a = "+strings.Repeat("[", 400_000))
	d.write("dotted.toml", "dut.sysctl"+strings.Repeat(".a", 400_000)+" = 1")
	d.write("flows.toml", "traffic.flows = 10_000_001")
	axes := ""
	for i := range 64 {
		axes += fmt.Sprintf("vars.v%d = [1, 2]\n", i)
	}
	var keys []byte
	for i := range 50_000 {
		keys = fmt.Appendf(keys, "vars.v%d = 1\n", i)
	}
	d.write("cases.toml", axes)
	d.write("keys.toml", string(keys))
	d.check(os.Mkdir(d.path("long"), 0o777))
	d.write("long/manifest.json", `{"format": 1}`)
	d.check(os.Symlink("/dev/zero", d.path("long/trials.jsonl")))
	d.write("huge", "")
	d.check(os.Truncate(d.path("huge"), 64<<30))
	for command, words := range map[string]string{
		"run /dev/zero": "limit", "run demo --lab /dev/zero": "limit", "run nested.toml": "nested.toml", "run dotted.toml": "dotted.toml",
		"run flows.toml": "10000000", "run cases.toml": "10000 cases", "run keys.toml": "keys", "report long": "trials.jsonl:1",
		"stats huge": "limit", "import huge": "limit", "flame huge": "limit", "conduct --dry-run huge": "limit", "trend huge": "limit",
	} {
		d.startProgram("sh", "-c", `ulimit -d 524288; ulimit -t 10; exec "$0" `+command, d.binary).exits(2, words)
	}
}
