package conductor_test

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func TestOutputIsConductors(t *testing.T) {
	r := withPlayers(t, "[Run]\nspawn1: sleep 60\nstep1: echo @; echo aside >&2", "[Run]\nstep1: echo @")
	text := r.conduct("-p", "run", "-o", "out.txt").Exits(0, "aside").Stdout()
	if want := "0 phase received\n0 phase received\n0 Spawned\n0 p0\n\n65535 phases complete\n0 p1\n\n65535 phases complete\n"; text != want {
		t.Errorf("got %q", text)
	}
	desk.Contains(t, r.Read("out.txt"), "End Time: 2",
		"Trial 1:\n  Phase: run\n    Worker: worker_0\n      Results: 3\n        Code: 0, Message: Spawned\n")

	r.Write("test.cfg",
		strings.Replace(r.Read("test.cfg"), "trials: 1", "trials: 2\nformat: json\noutput: out.json", 1))
	if quiet := r.conduct("-q").Exits(0); quiet.Stdout()+quiet.Stderr() != "" {
		t.Errorf("printed %q and %q", quiet.Stdout(), quiet.Stderr())
	}
	doc := desk.Decode[document](t, r.Read("out.json"))
	if m := doc.Metadata; m.Trials != 2 || m.Workers != 2 || m.End == "" || !m.Complete || doc.Trials[1].Number != 2 ||
		!slices.Equal(doc.results(1, "run", 1), []result{{0, "p1\n"}, done}) || !slices.Equal(doc.results(0, "reset", 0), []result{done}) {
		t.Errorf("got %+v", doc)
	}
}

// A way makes a rig whose hosts have these phases, and returns the flags that reach them.
type way func(t *testing.T, phases ...string) (*rig, []string)

func viaPlayers(t *testing.T, phases ...string) (*rig, []string) {
	return withPlayers(t, phases...), []string{"--json"}
}

func bothWays(t *testing.T, test func(*testing.T, way)) {
	t.Run("player", func(t *testing.T) { test(t, viaPlayers) })
	t.Run("ssh", func(t *testing.T) { test(t, viaSSH) })
}

func TestFailedStepsAreListedWithTheirOutput(t *testing.T) {
	bothWays(t, func(t *testing.T, via way) {
		const failing = "echo out; echo err >&2; exit 3"
		r, flags := via(t, "[Startup]\na: "+failing+"\nb: echo next\n[Reset]\na: echo once >> resets")
		p := r.conduct(append(flags, "-t", "2")...)
		p.Exits(1, "2 steps failed",
			"trial 1 and 1 more: p0 (p0.cfg), startup step 1, exit status 3: "+enter(r)+failing)
		got := desk.Decode[document](t, p.Stdout()).results(1, "startup", 0)
		if !slices.Equal(got, []result{{3, enter(r) + failing + "\nout\nerr\n"}, {0, "next\n"}, done}) ||
			r.Read("resets") != "once\nonce\n" {
			t.Errorf("got %+v and resets %q", got, r.Read("resets"))
		}
	})
}

const printsTotals = "trap 'echo totals; exit 9' INT; echo begun; sleep 60"

func TestExplicitTimeoutIsAPlannedEnd(t *testing.T) {
	bothWays(t, func(t *testing.T, via way) {
		r, flags := via(t, "[Run]\ntimeout1: "+printsTotals)
		got := desk.Output[document](r.conduct(flags...)).results(0, "run", 0)
		if !slices.Equal(got, []result{{0, "begun\ntotals\n"}, done}) {
			t.Errorf("got %+v", got)
		}
	})
}

const spawns = "[Startup]\nspawn1: sleep 60 & echo $! > @.spawned; wait\nstep1: until [ -s @.spawned ]; do sleep 0.01; done\n"

func TestSpawnedStepsLastThroughReset(t *testing.T) {
	bothWays(t, func(t *testing.T, via way) {
		r, flags := via(t, spawns+"[Reset]\nstep1: kill -0 $(cat @.spawned)")
		if r.conduct(flags...).Exits(0); r.alive("p0.spawned") {
			t.Error("a process outlived the trial")
		}
	})
}

func TestPhasesOneCallAtATime(t *testing.T) {
	r := withPlayers(t, spawns)
	if r.conduct("-p", "startup").Exits(0); !r.alive("p0.spawned") {
		t.Error("Startup's process did not wait for the later phases")
	}
	if r.conduct("-p", "reset").Exits(0); r.alive("p0.spawned") {
		t.Error("Reset left Startup's process")
	}
}

const (
	resets  = "[Collect]\na: echo > @.late\n[Reset]\na: echo once >> @.reset\n"
	longRun = spawns + "[Run]\ntimeout300: echo so far; echo $$ > @.running; exec sleep 300\nb: echo > @.late\n" + resets
)

func (r *rig) wasReset(name string) {
	r.Helper()
	if r.Read(name+".reset") != "once\n" || r.Read(name+".late") != "" || r.alive(name+".spawned") ||
		r.alive(name+".running") {
		r.Errorf("%s: resets %q, later steps %q, or a process is left", name, r.Read(name+".reset"),
			r.Read(name+".late"))
	}
}

func TestInterruptRunsResetAndEndsEveryGroup(t *testing.T) {
	bothWays(t, func(t *testing.T, via way) {
		r, flags := via(t, longRun, longRun)
		p := r.conduct(append(flags, "-t", "3")...)
		r.AwaitFiles("p0.running", "p1.running")
		p.Signal(os.Interrupt)
		doc := desk.Decode[document](t, p.Exits(130).Stdout())
		r.wasReset("p0")
		r.wasReset("p1")
		desk.Contains(t, doc.results(0, "run", 1)[0].Message, "stopped", "so far")
		if doc.Metadata.Complete || len(doc.Trials) != 1 {
			t.Errorf("got %+v", doc)
		}
	})
}

func TestSecondInterruptGivesUpOnReset(t *testing.T) {
	r := withPlayers(t, "[Run]\na: echo > running; sleep 20\n[Reset]\na: echo > resetting; until [ -e go ]; do sleep 0.05; done; echo > finished")
	p := r.conduct()
	r.AwaitFiles("running")
	p.Signal(os.Interrupt)
	r.AwaitFiles("resetting")
	time.Sleep(500 * time.Millisecond)
	p.Signal(os.Interrupt)
	p.Exits(130)
	r.Write("go", "")
	r.AwaitFiles("finished")
}

func TestKilledConductorsHostsResetThemselves(t *testing.T) {
	bothWays(t, func(t *testing.T, via way) {
		r, flags := via(t, longRun)
		p := r.conduct(flags...)
		r.AwaitFiles("p0.running")
		p.Kill()
		r.AwaitFiles("p0.reset")
		r.Eventually("the processes end", func() bool { return !r.alive("p0.spawned") })
		r.wasReset("p0")
	})
}

func TestDeadPlayerIsNamedAndTheOthersReset(t *testing.T) {
	for state, phases := range map[string]string{
		"busy": "[Run]\na: echo > @.running; while echo; do sleep 0.05; done", // ends with its player's pipe
		"idle": "[Run]\na: echo > @.running",
	} {
		t.Run(state, func(t *testing.T) {
			r := withPlayers(t, longRun, phases)
			p := r.conduct()
			r.AwaitFiles("p0.running", "p1.running")
			r.players[1].Kill()
			p.Exits(1, "player p1 (p1.cfg, 127.0.0.1): it died")
			r.wasReset("p0")
		})
	}
}

func TestAbsentPlayerStopsTheTestBeforeAnyStep(t *testing.T) {
	r := newRig(t)
	r.files("[Startup]\na: echo > ran\n[Reset]\na: echo > ran", "")
	r.startPlayer("p0.cfg")
	if r.conduct().Exits(1, "player p1", "refused", "twice player --no-auth p1.cfg"); r.Read("ran") != "" {
		t.Error("a step ran")
	}
}

func TestFrozenPlayerIsNamed(t *testing.T) {
	r := withPlayers(t, "")
	r.players[0].Signal(syscall.SIGSTOP)
	defer r.players[0].Signal(syscall.SIGCONT)
	r.conduct("--silence", "1s").Exits(1, "player p0", "no answer for 1s")
}

func TestSixtyFourPlayersFinishFiftyTrials(t *testing.T) {
	r := withPlayers(t, slices.Repeat([]string{"[Run]\nstep1: echo @"}, 64)...)
	doc := desk.Output[document](r.conduct("-t", "50", "--json"))
	for trial := range 50 {
		for i := range 64 {
			if got := doc.results(trial, "run", i); !slices.Equal(got, []result{{0, fmt.Sprintf("p%d\n", i)}, done}) {
				t.Fatalf("trial %d, player %d: %+v", trial+1, i, got)
			}
		}
	}
}

func TestAGigabyteOfOutputLeavesBothEndsSmall(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("reads /proc")
	}
	bothWays(t, func(t *testing.T, via way) {
		// A child's rusage starts from this test's own size, so ask /proc while both ends live.
		r, flags := via(t, "[Run]\ntimeout150: echo first; head -c 1000000000 /dev/zero; echo last\n"+
			"[Collect]\na: grep VmHWM /proc/$PPID/status > host.peak; until [ -e go ]; do sleep 0.01; done")
		p := r.conduct(flags...)
		r.AwaitFiles("host.peak")
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Cmd.Process.Pid))
		r.Write("go", "")
		for end, text := range map[string]string{"conductor": string(status), "host": r.Read("host.peak")} {
			_, text, _ = strings.Cut(text, "VmHWM:")
			kB, err := strconv.Atoi(strings.Fields(text)[0])
			if t.Logf("%s: %d MB", end, kB/1000); err != nil || kB > 100_000 {
				t.Errorf("the %s grew to %d kB (%v)", end, kB, err)
			}
		}
		got := desk.Decode[document](t, p.Exits(0, "were left out").Stdout()).results(0, "run", 0)[0].Message
		if !strings.HasPrefix(got, "first\n") || !strings.HasSuffix(got, "last\n") || !strings.Contains(got, "bytes left out") {
			t.Error("the output lacks an end, or the note of what is missing")
		}
	})
}

// BenchmarkStartSkew reports the time from the first to the last of three
// players' run steps, by a clock that each step reads. With fewer than three
// cores, most of the figure for date is one date waiting for another.
func BenchmarkStartSkew(b *testing.B) {
	b.Run("date", func(b *testing.B) { startSkew(b, "date +%s%N") })
	b.Run("builtin", func(b *testing.B) {
		testenv.Root(b)
		startSkew(b, "{ read _; read _; read _ _ ns _; } < /proc/timer_list; echo $ns")
	})
}

func startSkew(b *testing.B, readClock string) {
	const trials = 200
	r := withPlayers(b, slices.Repeat([]string{"[Run]\nstep1: " + readClock}, 3)...)
	var skews []int64
	for b.Loop() {
		doc := desk.Output[document](r.conduct("-t", fmt.Sprint(trials), "--json"))
		for trial := range trials {
			var starts []int64
			for i := range r.players {
				start, err := strconv.ParseInt(strings.TrimSpace(doc.results(trial, "run", i)[0].Message), 10, 64)
				if err != nil {
					b.Skip("this system cannot read its clock so")
				}
				starts = append(starts, start)
			}
			skews = append(skews, slices.Max(starts)-slices.Min(starts))
		}
	}
	slices.Sort(skews)
	median := time.Duration(skews[len(skews)/2])
	b.ReportMetric(median.Seconds()*1e3, "median-ms")
	b.ReportMetric(float64(skews[len(skews)*9/10])/1e6, "p90-ms")
	if median > time.Millisecond {
		b.Errorf("the median skew is %v, and the target 1ms", median)
	}
}
