package firewall

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv/browser"
	"twice/internal/testenv/desk"
)

const hostile = "<img src=x onerror=alert(1)> ``` | @all \x1b[2J"

// slow has 250 rules that established packets need not meet, and among them a dear one at line 103.
func slow() string {
	return forward(
		numbered(100, "\tip daddr 203.0.113.%d counter drop"),
		"\tfib saddr type broadcast drop comment \""+hostile+"\"",
		numbered(150, "\ttcp dport %d counter drop"),
		"\tct state established,related ct status != dnat accept",
		"\tiifname \"lan\" accept")
}

func TestCostsAdviceAndReports(t *testing.T) {
	d, rules := newDesk(t), strings.ReplaceAll(slow(), "\n", "\r\n")
	var s *summary.Summary
	desk.Insist(t, func() []*summary.Case {
		s = start(d, []string{rules}, "--json", "--rounds=3", "--duration=60ms").Completes()
		return s.Cases
	}, func(c *summary.Case) string {
		offered := slices.ContainsFunc(s.Advice, func(a results.Advice) bool { return strings.Contains(a.Title, "as a set") })
		return desk.Unless(offered && s.Rules[0].Line == 103 && (c.Versus == nil || c.Versus.Verdict == summary.Slower),
			"the dearest is %+v, the verdict %+v, and the advice %v beside %v", s.Rules[0], c.Versus, len(s.Advice), s.Rejected)
	})
	if len(s.Cases) != 4 || len(s.Rules) != 253 || d.Read("a") != rules {
		t.Fatalf("%d cases and %d rules", len(s.Cases), len(s.Rules))
	}
	last := s.Rules[slices.IndexFunc(s.Rules, func(r results.RuleCost) bool { return r.Line == 255 })]
	if last.Evaluated != 1 || last.Matched != 1 || last.Established.Evaluated != 0 {
		t.Errorf("%+v", last)
	}
	for _, a := range s.Advice {
		d.Write("patched", rules)
		d.Launch(d.Command("patch", "--binary", "patched", "out/"+a.Patch)).Exits(0)
		if got := d.Read("patched"); got != strings.ReplaceAll(d.Read("out/"+a.Copy), "\n", "\r\n") {
			t.Errorf("%s: the patch gives other rules than were measured:\n%s", a.Title, got)
		}
	}

	for _, format := range []string{"text", "markdown"} {
		text := d.Start("report", "out", "--format", format).Exits(0).Stdout()
		desk.Contains(t, text, "lets through", "Twice guessed it", "Where the time goes", "Advice: ", "Coverage")
		outsideCode := strings.Join(slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return strings.HasPrefix(line, " ") }), "\n")
		if strings.Contains(text, "\x1b") || strings.Contains(text, "equivalent") || format == "markdown" && strings.Contains(outsideCode, "<img") {
			t.Errorf("%s:\n%s", format, text)
		}
	}
	tab := browser.New(t)
	tab.Open(d.Path("out/report.html"))
	got := browser.Eval[string](tab, `[document.images.length, document.querySelectorAll(".heat span").length, document.querySelector(".h5").title].join()`)
	if !strings.HasPrefix(got, "0,253,a:103") || !strings.Contains(got, "<img src=x") || len(tab.Problems()) > 0 {
		t.Errorf("the page has %q, and the problems %v", got, tab.Problems())
	}
}

func TestACureThatWouldChangeThingsIsNoAdvice(t *testing.T) {
	d := newDesk(t)
	// Accepting established packets first would let replies from port 25 in.
	rules := forward("tcp sport 25 drop", numbered(200, "ip daddr 203.0.113.%d counter"), "accept")
	s := start(d, []string{rules}, "--json", "--rounds=1", "--duration=20ms").Completes()
	if !strings.Contains(fmt.Sprint(s.Rejected), "established connections first it changes what becomes of tcp") || strings.Contains(fmt.Sprint(s.Advice), "established connections first") {
		t.Errorf("%+v beside %+v", s.Advice, s.Rejected)
	}
}

func TestTwoFilesGetASpeedVerdictWithoutRoot(t *testing.T) {
	d := newDesk(t).AsNobody()
	saved := "*filter\n:FORWARD ACCEPT [0:0]\n" + numbered(200, "-A FORWARD -p tcp -m multiport --dports %d,999 -j DROP") + "\nCOMMIT\n"
	rewritten := forward("meta nfproto ipv4 tcp dport { 1-200, 999 } drop", "accept")
	var s *summary.Summary
	desk.Insist(t, func() []*summary.Case {
		s = start(d, []string{saved, rewritten}, "--json", "--rounds=3", "--duration=40ms", "--no-advice", "--fail-if-different").Completes()
		return s.Cases
	}, func(*summary.Case) string {
		faster := len(s.Rewrite) == 2 && s.Rewrite[0].Verdict == summary.Faster && s.Rewrite[1].Verdict == summary.Faster
		return desk.Unless(faster && len(s.Cases) == 6 && s.Rules[0].Ns() > 0, "%+v, with %+v", s.Rewrite, s.Rules[0])
	})
}

func TestAFolderIsIncompleteUntilItsAdviceIsTried(t *testing.T) {
	d := newDesk(t)
	j := start(d, []string{slow()}, "--rounds=1", "--duration=20ms")
	d.Eventually("advice is being tried", func() bool { return strings.Contains(j.Stderr(), "Trying changes") })
	j.Kill()
	if d.Start("report", "out", "--json").Summary().Complete {
		t.Error("the folder passes for complete")
	}
}
