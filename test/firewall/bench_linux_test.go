package firewall

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

// BenchmarkCorpus runs the whole command on each public rule set, and then measures its best advice afresh.
func BenchmarkCorpus(b *testing.B) {
	for _, user := range []string{"root", "nobody"} {
		b.Run(user, func(b *testing.B) {
			d := newDesk(b)
			files, random, held := corpus(d), rand.New(rand.NewPCG(1, 1)), 0
			masked := read(b, testenv.Corpus(b, "rulesets", "ipt-university-large", "iptables-save-2016-06-27_16-29-01"))
			files["largest"] = d.Write("largest", regexp.MustCompile(`XX(:XX){5}`).ReplaceAllStringFunc(masked, func(string) string {
				return fmt.Sprintf("02:00:00:%02x:%02x:%02x", 1+random.IntN(255), random.IntN(256), random.IntN(256))
			}))
			if user == "nobody" {
				d.AsNobody()
			}
			for _, name := range slices.Sorted(maps.Keys(files)) {
				cmd, began := d.Command(d.Binary(), "firewall", files[name], "--json", "--results", name+".out"), time.Now()
				s := d.Launch(cmd).Completes()
				line := fmt.Sprintf("%s: %.0f s, %d MB, %+v", name, time.Since(began).Seconds(), cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss>>10, s.Costs)
				for _, c := range s.Cases {
					for _, doubt := range c.Doubts {
						line += " " + string(doubt.Code)
					}
				}
				if len(s.Advice) > 0 && user == "root" {
					a := s.Advice[0]
					again := d.Start("firewall", files[name], name+".out/"+a.Copy, "--json", "--no-advice", "--fail-if-different",
						"--in", s.MainPath.In, "--out", s.MainPath.Out, "--src", s.MainPath.Src, "--dst", s.MainPath.Dst).Completes()
					if slices.ContainsFunc(again.Rewrite, func(v summary.Speed) bool { return v.Verdict == summary.Faster }) {
						held++
					}
					line += fmt.Sprintf("\n\t%s: %.1f; afresh %s and %s", a.Title, []float64{a.Gains[0].Percent, a.Gains[1].Percent}, again.Rewrite[0].Size(), again.Rewrite[1].Size())
				}
				fmt.Fprintln(os.Stderr, line, s.Rejected)
			}
			if b.ReportMetric(float64(held), "advice-held"); held < 3 && user == "root" {
				b.Errorf("advice held for %d sets", held)
			}
		})
	}
}

// BenchmarkDearRule plants a rule among 200 of four kinds, in each language in turn.
func BenchmarkDearRule(b *testing.B) {
	d, random := newDesk(b), rand.New(rand.NewPCG(4, 4))
	var first, runs int
	var worst float64
	for ; b.Loop(); runs++ {
		usual := []string{"ip saddr 10.9.0.%d drop", "tcp dport %d counter drop", `iifname "x" udp sport %d drop`, "ip daddr { 10.8.0.%d, 10.7.0.1 } drop"}
		dear, head, wrap := "fib saddr type broadcast drop", 2, forward
		if runs%2 == 1 {
			usual = []string{"-s 10.9.0.%d", "-p tcp --dport %d", "-i x -p udp --sport %d", "-m iprange --dst-range 10.8.0.0-10.8.0.%d"}
			dear = "-m addrtype --src-type BROADCAST"
			wrap = func(rules ...string) string {
				return "*filter\n:FORWARD ACCEPT [0:0]\n-A FORWARD " + strings.Join(rules[:len(rules)-1], " -j DROP\n-A FORWARD ") + " -j DROP\nCOMMIT\n"
			}
		}
		var rules []string
		for i := range 200 {
			rules = append(rules, fmt.Sprintf(usual[random.IntN(len(usual))], i+1))
		}
		at := random.IntN(len(rules))
		s := desk.Output[*summary.Summary](start(d, []string{wrap(append(slices.Insert(rules, at, dear), "accept")...)}, "--json", "--no-advice").Exits(0))
		if s.Rules[0].Line == head+at+1 {
			first++
		}
		for _, c := range s.Costs {
			worst = max(worst, math.Abs(100*c.Rest/c.Measured))
		}
		b.Logf("line %d: %.0f ns, then %.0f; %.0f", s.Rules[0].Line, s.Rules[0].Ns(), s.Rules[1].Ns(), []float64{s.Costs[0].InRules, s.Costs[0].Measured, s.Costs[1].InRules, s.Costs[1].Measured})
	}
	b.ReportMetric(float64(first), "first")
	b.ReportMetric(worst, "%off-at-worst")
	if 10*first < 9*runs || worst > 25 {
		b.Errorf("first in %d of %d runs, and the sum is off by up to %.0f%%", first, runs, worst)
	}
}
