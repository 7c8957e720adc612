package conductor_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

type plan struct {
	Trials  int
	Players []struct {
		Name, File string
		Steps      map[string][]struct {
			Command string
			Spawn   bool
			Timeout int
		}
	}
}

// columns returns the plan as the corpus writes its steps and its run limits.
func (p plan) columns() (steps, limits string) {
	var allSteps, allLimits []string
	for _, player := range p.Players {
		s := player.Steps
		allSteps = append(allSteps, fmt.Sprintf("%s=%d/%d/%d/%d", player.File, len(s["startup"]), len(s["run"]), len(s["collect"]), len(s["reset"])))
		var run []string
		for _, step := range s["run"] {
			if step.Spawn {
				run = append(run, "spawn")
			} else {
				run = append(run, fmt.Sprint(step.Timeout))
			}
		}
		if run == nil {
			run = []string{"none"}
		}
		allLimits = append(allLimits, player.File+"="+strings.Join(run, ","))
	}
	return strings.Join(allSteps, ";"), strings.Join(allLimits, ";")
}

// The corpus holds real administration commands: only ever give it to --dry-run.
func TestCorpus(t *testing.T) {
	dir, _ := filepath.Abs(testenv.Corpus(t, "conductor"))
	table, err := os.ReadFile(filepath.Join(dir, "expected.tsv"))
	rows := strings.Split(strings.TrimSpace(string(table)), "\n")[1:]
	if err != nil || len(rows) == 0 {
		t.Fatal("no rows: ", err)
	}
	duplicate := regexp.MustCompile(`(.*) of (\S+) line (\d+)`)
	for _, row := range rows {
		want := strings.Split(row, "\t")
		t.Run(want[0]+"/"+want[1], func(t *testing.T) {
			dry := newRig(t).Start("conduct", "--dry-run", "--format", "json", filepath.Join(dir, want[0], want[1]))
			if errs, bad := strings.CutPrefix(want[5], "error: "); bad {
				errs = duplicate.ReplaceAllString(strings.ReplaceAll(errs, "; ", "\n"), "$2:$3: $1")
				dry.Exits(2, strings.Split(errs, "\n")...)
				return
			}
			got := desk.Output[plan](dry)
			steps, limits := got.columns()
			if fmt.Sprint(got.Trials) != want[3] || steps != want[5] || limits != want[6] || dry.Stderr() != "" {
				t.Errorf("got %d %s %s %s\nwant %v", got.Trials, steps, limits, dry.Stderr(), want[3:7])
			}
		})
	}
}

func TestPlayerFileOfThe2015Slides(t *testing.T) {
	slides, err := os.ReadFile(testenv.Corpus(t, "..", "papers", "neville-neil-thompson-2015-slides.txt"))
	if err != nil {
		testenv.Missing(t, "the 2015 slides, in papers beside the corpus")
	}
	r := newRig(t)
	r.Write("test.cfg", "[Clients]\ndut: dut.cfg\n")
	file := regexp.MustCompile(`(?s)\[Master\].*?goodbye"`).FindString(string(slides))
	r.Write("dut.cfg", strings.ReplaceAll(file, "```", ""))
	if steps, _ := desk.Output[plan](r.conduct("--dry-run", "--json")).columns(); steps != "dut.cfg=4/2/6/1" {
		t.Error(steps)
	}
}

func TestDryRunTouchesNothing(t *testing.T) {
	r := newRig(t)
	l := listen(t, r.files("[Run]\ntimeout5: echo > ran")[0])
	r.Write("old.txt", "kept")
	desk.Contains(t, r.conduct("--dry-run", "-o", "old.txt").Exits(0).Stdout(), "1 trial with 1 player", "for 5 s",
		"echo > ran")
	l.(*net.TCPListener).SetDeadline(time.Now().Add(50 * time.Millisecond))
	if _, err := l.Accept(); err == nil || r.Read("ran") != "" || r.Read("old.txt") != "kept" {
		t.Error("a dry run connected, ran a step or wrote a file")
	}
}

func TestSeveralWordsAfterAFlag(t *testing.T) {
	r := newRig(t)
	all := "[Startup]\na: :\n[Run]\na: :\n[Collect]\na: :\n[Reset]\na: :"
	r.files(all, all, all)
	for _, args := range []string{
		"test.cfg -p startup run -c p0 p2",
		"-p run startup -c p2 P0 test.cfg",
		"-p startup run test.cfg --clients p0 p2",
		"--workers p0 p2 -v test.cfg --phases=startup,run",
		"-c p0 -p run -c p2 -p startup -- test.cfg",
	} {
		got := desk.Output[plan](r.Start(strings.Fields("conduct --dry-run -f json -t 7 " + args)...))
		if steps, _ := got.columns(); steps != "p0.cfg=1/1/0/0;p2.cfg=1/1/0/0" || got.Trials != 7 {
			t.Errorf("%s: %d trials of %s", args, got.Trials, steps)
		}
	}
	for args, want := range map[string]string{
		"test.cfg -p run rest":          `"rest"`,
		"-p run rest test.cfg":          `"rest"`,
		"test.cfg -c p0 p9":             `no player is called "p9"`,
		"-p startup run":                "no test file",
		"test.cfg p0.cfg":               "give one test file",
		"none.cfg":                      "none.cfg",
		"test.cfg -t 0":                 "--trials",
		"test.cfg -f xml":               "text or json",
		"test.cfg --via rsh":            "player or ssh",
		"test.cfg -o p1.cfg":            "would overwrite",
		"test.cfg --max-message-size 0": "--max-message-size",
	} {
		r.Start(strings.Fields("conduct "+args)...).Exits(2, want)
	}
}
