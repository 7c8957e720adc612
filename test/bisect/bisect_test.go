// Package bisect tests 'twice bisect' through the binary.
package bisect

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"twice/internal/command/bisect"
	"twice/internal/command/trend"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/gitrepo"
	"twice/internal/testenv/sshlab"
)

// newDesk holds the experiment e.toml, and a cache of its own.
func newDesk(t testing.TB, experiment string) *desk.Desk {
	testenv.Root(t)
	d := desk.New(t)
	d.Env = append(d.Env, "XDG_CACHE_HOME="+d.Path("cache"))
	d.Write("e.toml", experiment)
	return d
}

func decode[T any](d *desk.Desk, args ...string) T {
	d.Helper()
	return desk.Output[T](d.Start(append(args, "--json")...))
}

func over(repo *gitrepo.Repo, more ...string) []string {
	return append([]string{"bisect", "e.toml", "--repo", repo.Dir, "--good", repo.IDs[0], "--bad", "main", "--out", "out"}, more...)
}

// noisy measures the number in a file, off by up to 1% by a hash of the revision and round.
func noisy(file string) string {
	return fmt.Sprintf(`[measure]
kind = "command"
rounds = 4
[measure.command]
host = "dut"
run = '''n=$(cat "%s") && echo "$TWICE_REVISION $TWICE_ROUND" | md5sum | cksum | awk -v n="$n" '{ print n * (0.99 + 0.02 * $1 / 2^32) }' '''
pattern = '([0-9.]+)'
unit = "ops/s"
better = "higher"
`, file)
}

// speeds has commits whose file "speed" halves at the culprit.
func speeds(t *testing.T, n, culprit int) *gitrepo.Repo {
	return gitrepo.New(t, n, func(i int) map[string]string {
		return map[string]string{"n": fmt.Sprint(i), "speed": fmt.Sprint(1000 - 500*min(1, i/culprit))}
	})
}

func TestBuildsSkipsAndResumesAfterAFaultOfTheMachine(t *testing.T) {
	repo, d := speeds(t, 9, 6), newDesk(t, noisy("$TWICE_TREE/built"))
	before := repo.Fingerprint()
	d.Write("full", "")
	build := fmt.Sprintf(`echo $TWICE_REVISION >>%[1]s/builds; case $(cat n) in 4) exit 2;; `+
		`5) [ ! -e %[1]s/full ] || { echo No space left on device; exit 2; };; esac; cp speed built`, d.Dir)
	if out := d.Start(over(repo, "--build", build)...).Exits(1, "twice bisect --resume out").Stdout(); out != "" {
		t.Fatal(out)
	}
	if repo.Fingerprint() != before {
		t.Error("the repository changed")
	}
	os.Remove(d.Path("full"))
	repo.Git("reset", "--hard", repo.IDs[1]) // the branch may move meanwhile
	r := decode[bisect.Result](d, "bisect", "--resume", "out")
	if r.Verdict != bisect.Found || r.Commits[0] != repo.IDs[6] || len(r.Skipped) != 1 || r.Skipped[0].ID != repo.IDs[4] {
		t.Fatal(r.Text())
	}
	builds := d.Read("builds")
	if strings.Count(builds, repo.IDs[0]) != 1 || strings.Count(builds, repo.IDs[4]) != 1 {
		t.Errorf("built again:\n%s", builds)
	}
	if again := d.Start("bisect", "--resume", "out").Exits(0).Stdout(); again != r.Text() {
		t.Errorf("a finished search reads differently:\n%s", again)
	}
	s := decode[summary.Summary](d, "report", "out")
	if v := s.Case(repo.IDs[6][:12]).Versus; !s.Complete || v.Name != repo.IDs[5][:12] || v.Verdict != summary.Slower {
		t.Errorf("the report has %+v", v)
	}
}

func TestNone(t *testing.T) {
	repo := speeds(t, 4, 9)
	d := newDesk(t, strings.Replace(noisy("$TWICE_TREE/speed"), "rounds = 4", "margin = \"10%\"", 1))
	desk.Contains(t, d.Start(over(repo, "--json")...).Exits(0).Stdout(), `"verdict": "none"`, `"commits": []`)
}

func TestSampleFeedsTrend(t *testing.T) {
	repo, d := speeds(t, 15, 7), newDesk(t, noisy("$TWICE_TREE/speed"))
	for _, args := range [][]string{over(repo, "--sample", "8", "--rounds", "2"), {"trend", "out"}} {
		changes := decode[trend.Report](d, args...).Series[0].Changes
		if len(changes) != 1 || changes[0].Before != repo.IDs[6][:12] || changes[0].After != repo.IDs[8][:12] || changes[0].Confirmed {
			t.Errorf("%s: %+v", args[0], changes)
		}
	}
}

func TestRealRuleSet(t *testing.T) {
	testenv.Tool(t, "nft")
	repo := ruleSets(t, 5, 3, 1000, []int{2})
	d := newDesk(t, fmt.Sprintf("[dut]\nruleset = %q\n[measure]\nduration = \"60ms\"\nrounds = 6\n",
		filepath.Join(repo.Dir, "rules.nft")))
	r := decode[bisect.Result](d, over(repo, "--shared-core")...)
	if r.Verdict != bisect.Range || !slices.Equal(r.Commits, repo.IDs[2:4]) || !strings.Contains(r.Skipped[0].Reason, "rejects") {
		t.Fatal(r.Text())
	}
	if text := r.Text(); !strings.Contains(text, "nft_") && !strings.Contains(text, "No profile") {
		t.Error(text)
	}
}

func remoteDesk(t *testing.T, dutLines, experiment string) (*desk.Desk, string) {
	lab := sshlab.Router(t, dutLines)
	d := newDesk(t, experiment)
	d.Via = lab.Via
	return d, lab.Path("lab.toml")
}

func TestTheTreeReachesARemoteDeviceBesideItsInput(t *testing.T) {
	for name, lines := range map[string]string{"agent": "", "plain sh": "agent = false\n"} {
		t.Run(name, func(t *testing.T) {
			repo := speeds(t, 2, 1)
			d, lab := remoteDesk(t, lines, "dut.files = \"name\"\n"+
				`steps.dut.startup = ['case $TWICE_TREE in */cache/twice/bisect/*) exit 1;; esac']`+"\n"+noisy(`$TWICE_TREE/$(cat "$TWICE_INPUT")`))
			d.Write("name", "speed")
			if r := decode[bisect.Result](d, over(repo, "--lab", lab)...); !slices.Equal(r.Commits, repo.IDs[1:]) {
				t.Error(r.Text())
			}
		})
	}
}

func TestImages(t *testing.T) {
	installed := filepath.Join(t.TempDir(), "installed")
	install := fmt.Sprintf("install = 'cp \"$TWICE_IMAGE\" %s'\nrestart = \"true\"\n", installed)
	t.Run("listed", func(t *testing.T) {
		d, lab := remoteDesk(t, install, "dut.image = \"v*.img\"\n"+noisy(installed))
		for name, speed := range map[string]string{"v8.img": "1", "v9.img": "500", "v10.img": "1000", "v11.img": "1000"} {
			d.Write(name, speed)
		}
		r := decode[bisect.Result](d, "bisect", "e.toml", "--lab", lab, "--good", "v9.img")
		if !slices.Equal(r.Commits, []string{"v10.img"}) || r.Versus.Verdict != summary.Faster {
			t.Error(r.Text())
		}
	})
	t.Run("built", func(t *testing.T) {
		repo := speeds(t, 2, 1)
		d, lab := remoteDesk(t, install, noisy(installed))
		args := over(repo, "--lab", lab, "--build", "mkdir -p boot; cp speed boot/image", "--image", "boot/image")
		if r := decode[bisect.Result](d, args...); !slices.Equal(r.Commits, repo.IDs[1:]) {
			t.Error(r.Text())
		}
	})
}

func TestRefusals(t *testing.T) {
	repo, d := speeds(t, 3, 1), newDesk(t, noisy("$TWICE_TREE/speed"))
	d.Write("plain.toml", "dut.rules = 1")
	d.Write("two.toml", "dut.rules = [1, 2]")
	other := func(file string) []string { return slices.Replace(over(repo), 1, 2, file) }
	for want, args := range map[string][]string{
		"no history":            {"bisect", "e.toml"},
		"needs --good":          {"bisect", "e.toml", "--repo", repo.Dir},
		"name a git repository": over(repo, "--repo", "absent"),
		"swap them":             over(repo, "--good", "main", "--bad", "main~1"),
		"--sample 1":            over(repo, "--sample", "1"),
		"outside":               over(repo, "--keep", "../x"),
		"depends on the":        other("plain.toml"),
		`"rules=2"`:             other("two.toml"),
	} {
		d.Start(args...).Exits(2, want)
	}
	d.Start(over(repo, "--image", "speed", "--build", "false")...).Exits(2, "machine's kernel")
	d.Start(over(repo, "--build", "echo no compiler; false")...).Exits(1, "no compiler")
}
