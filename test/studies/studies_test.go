//go:build linux

// Package studies runs every built-in study in the local lab.
package studies

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"twice/internal/experiment"
	"twice/internal/experiment/study"
	"twice/internal/report"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

// Cases by name that no local lab runs, and those that depend on the machine.
var (
	never     = regexp.MustCompile(`\b(pf|ipfw|ipf|jail=true)$`)
	sometimes = regexp.MustCompile(`^(tagged|wireguard|ipsec)$|cores=[2-8]`)
)

func run(t testing.TB, name string, flags ...string) *summary.Summary {
	t.Helper()
	for _, tool := range []string{"nft", "iptables-restore", "iptables-legacy-restore", "iperf3"} {
		testenv.Tool(t, tool)
	}
	testenv.Root(t)
	s := desk.New(t).Start(append([]string{"run", "--json", name}, flags...)...).Completes()
	desk.Balanced(t, s)
	return s
}

// checks has what else must hold in a study's short form, however busy the machine.
var checks = map[string]func(*testing.T, *summary.Summary){
	"states": func(t *testing.T, s *summary.Summary) {
		c := s.Case("flows=200000")
		// A busy machine loses some of the flows' first frames.
		entries, memory := desk.Median(t, c, "state-entries"), desk.Median(t, c, "state-memory")
		if entries < 100_000 || entries > 200_010 || memory < 100*entries || desk.Doubted(c, "state-table-full") {
			t.Errorf("%v entries in %v bytes: %v", entries, memory, c.Doubts)
		}
	},
	"flood": func(t *testing.T, s *summary.Summary) {
		for _, c := range s.Cases[1:] {
			flood := c.Streams[1].Ledger
			if flood.Received != 0 || desk.Doubted(c, "firewall-leak") || c.Streams[0].Ledger.Received == 0 {
				t.Errorf("%s: %+v", c.Name, c.Streams)
			}
		}
	},
}

func TestEveryStudyRunsInItsShortForm(t *testing.T) {
	for _, name := range study.Names() {
		t.Run(name, func(t *testing.T) {
			text, _ := study.Text(name)
			e, err := experiment.Parse(name, ".", text)
			if err != nil {
				t.Fatal(err)
			}
			if !strings.HasPrefix(string(text), "# ") || !strings.HasSuffix(e.Title, "?") {
				t.Error("a study starts with a comment, and its title is a question")
			}
			file := name
			if name == "capacity" { // a search through all of this machine's table would take half a minute
				file = desk.New(t).Write("capacity.toml", strings.Replace(string(text), "[traffic]", "[traffic]\nflows = 20000", 1))
			}
			s := run(t, file, "--rounds=1", "--duration=20ms")
			skipped := map[string]string{}
			for _, c := range s.Skipped {
				skipped[c.Name] = c.Reason
			}
			for _, c := range e.Cases {
				switch ran := s.Case(c.Name); {
				case ran == nil && skipped[c.Name] == "":
					t.Errorf("%s is left out with no reason", c.Name)
				case ran == nil && !never.MatchString(c.Name) && !sometimes.MatchString(c.Name):
					t.Errorf("%s is skipped: %s", c.Name, skipped[c.Name])
				case ran == nil:
				case never.MatchString(c.Name):
					t.Errorf("%s ran in the local lab", c.Name)
				case e.Measure.Kind.Frames && ran.Ledger.Received == 0, *ran.Median <= 0 && len(ran.Doubts) == 0:
					t.Errorf("%s: %v, with %+v", c.Name, *ran.Median, ran.Ledger)
				}
			}
			for _, c := range s.Cases {
				if wrong := c.Doubts.Tripping(); wrong != nil || c.Doubts.Voiding() != nil || c.Doubts.Has(results.DeviceMemory) {
					t.Errorf("%s has the doubts %v", c.Name, c.Doubts)
				}
			}
			if check := checks[name]; check != nil {
				check(t, s)
			}
		})
	}
}

// moderate has the flags that bring a study to about ten seconds, where the usual ones don't.
var moderate = map[string][]string{
	"noise":       {"--rounds=10", "--duration=400ms"},
	"ipv6":        {"--rounds=10", "--duration=300ms"},
	"firewalls":   {"--rounds=6", "--duration=200ms"},
	"states":      {"--rounds=3", "--duration=300ms"},
	"tcp":         {"--rounds=3", "--duration=1s"},
	"udp":         {"--rounds=3", "--duration=1s"},
	"connections": {"--rounds=3", "--duration=50ms"},
	"capacity":    {"--rounds=1"},
	"rfc2544":     {"--rounds=1", "--duration=50ms"},
}

// BenchmarkStudies prints a row of a Markdown table for each study.
func BenchmarkStudies(b *testing.B) {
	rows := []string{"| Study | Result |", "|---|---|"}
	for _, name := range study.Names() {
		if name == study.Demo {
			continue
		}
		b.Run(name, func(b *testing.B) {
			flags := moderate[name]
			if flags == nil {
				flags = []string{"--rounds=6", "--duration=200ms"}
			}
			var s *summary.Summary
			for b.Loop() {
				s = run(b, name, flags...)
			}
			var findings []string
			for _, c := range s.Cases {
				findings = append(findings, finding(c))
			}
			if n := len(s.Skipped); n > 0 {
				findings = append(findings, fmt.Sprint(n, " skipped"))
			}
			rows = append(rows, fmt.Sprintf("| `%s` | %s |", name, strings.Join(findings, "; ")))
			b.Log(rows[len(rows)-1]) // in case the run is cut short
		})
	}
	fmt.Println(strings.Join(rows, "\n"))
}

func finding(c *summary.Case) string {
	text := report.Value(*c.Median, c.Unit)
	if c.AtLeast() {
		text = "≥ " + text
	}
	var notes []string
	if v := c.Versus; v != nil && v.Low != nil {
		notes = append(notes, fmt.Sprintf("%+.1f%% ±%.1f, %s", *v.Percent, (*v.High-*v.Low)/2, v.Verdict))
	}
	for _, m := range c.Metrics {
		if strings.HasPrefix(m.Metric, "state-") && c.Settings["traffic.flows"] != nil || m.Metric == "loss" || strings.HasPrefix(m.Metric, "throughput@") {
			notes = append(notes, m.Metric+" "+report.Value(*m.Median, m.Unit))
		}
	}
	if label := c.Facts["label"]; label != "" && c.Settings["traffic.direction"] != nil {
		notes = append(notes, label)
	}
	for _, d := range c.Doubts {
		notes = append(notes, string(d.Code))
	}
	if len(notes) > 0 {
		text += " (" + strings.Join(notes, ", ") + ")"
	}
	return c.Name + ": " + text
}
