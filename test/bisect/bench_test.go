package bisect

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/command/bisect"
	"twice/internal/testenv"
	"twice/internal/testenv/gitrepo"
)

// ruleSets has n commits of rules.nft. Each changes an address in ten rules, the
// culprit adds so many more, and the broken ones don't load.
func ruleSets(t testing.TB, n, culprit, more int, broken []int) *gitrepo.Repo {
	return gitrepo.New(t, n, func(i int) map[string]string {
		var text strings.Builder
		text.WriteString("table ip filter {\n  chain forward {\n    type filter hook forward priority 0; policy accept;\n")
		rules := 10
		if i >= culprit {
			rules += more
		}
		for rule := range rules {
			fmt.Fprintf(&text, "    meta l4proto udp ip saddr 10.%d.%d.%d drop\n", i, rule/250, 1+rule%250)
		}
		if slices.Contains(broken, i) {
			text.WriteString("    jump nowhere\n")
		}
		return map[string]string{"rules.nft": text.String() + "  }\n}\n"}
	})
}

// BenchmarkBisect searches 64 commits of a rule set, of which three don't load.
// In "found" one costs about 5%. The share of right answers should be at least
// 0.9, and no run should take 180 s. Run it on a quiet machine, with -benchtime 10x.
func BenchmarkBisect(b *testing.B) {
	const commits = 64
	testenv.Tool(b, "nft")
	testenv.Binary(b)
	for _, c := range []struct {
		verdict bisect.Verdict
		rules   int
	}{{bisect.Found, 2}, {bisect.None, 0}} {
		b.Run(string(c.verdict), func(b *testing.B) {
			var runs, right, rounds, cost, longest float64
			for b.Loop() {
				runs++
				random := rand.New(rand.NewPCG(7, uint64(runs)))
				culprit := 1 + random.IntN(commits-1)
				// The first is where every search begins. Were the culprit or its
				// parent broken, the right answer would be a range.
				broken := slices.DeleteFunc(append([]int{31}, random.Perm(commits)...), func(i int) bool {
					return i == 0 || i == commits-1 || i == culprit || i == culprit-1
				})
				broken = append(broken[:1], slices.DeleteFunc(broken[1:], func(i int) bool { return i == broken[0] })[:2]...)
				repo := ruleSets(b, commits, culprit, c.rules, broken)
				d := newDesk(b, `steps.dut.startup = ['nft -f "$TWICE_TREE/rules.nft"']`+
					"\n[measure]\nduration = \"250ms\"\nslice = \"10ms\"\n")
				began := time.Now()
				r := decode[bisect.Result](d, over(repo)...)
				longest, rounds = max(longest, time.Since(began).Seconds()), rounds+float64(r.Rounds)
				fmt.Printf("  %s in %.0f s and %d rounds; the ends differ by %s\n", r.Verdict, time.Since(began).Seconds(), r.Rounds, r.Ends.Size())
				// A run that could not have seen a change earns nothing for finding none.
				sighted := r.Ends.Low != nil && *r.Ends.Low > -5 && len(r.Limits) == 1 && r.Limits[0] == "dut"
				if r.Verdict == c.verdict && (r.Verdict == bisect.None && sighted || slices.Equal(r.Commits, repo.IDs[culprit:culprit+1])) {
					right++
				} else {
					b.Logf("commit %d, with %v broken:\n%s", culprit, broken, r.Text())
				}
				if r.Ends.Percent != nil {
					cost += math.Abs(*r.Ends.Percent)
				}
			}
			b.ReportMetric(right/runs, "right/run")
			b.ReportMetric(longest, "longest-s")
			b.ReportMetric(rounds/runs, "rounds/run")
			b.ReportMetric(cost/runs, "ends-%")
		})
	}
}
