// Package rulesets tests users' own rule files, addresses and tunnels with the real binary.
package rulesets

import (
	"encoding/csv"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func newDesk(t *testing.T) *desk.Desk {
	testenv.Root(t)
	testenv.Tool(t, "nft")
	testenv.Tool(t, "iptables-nft-restore")
	return desk.New(t)
}

func run(d *desk.Desk, experiment string, flags ...string) *desk.Job {
	d.Write("x.toml", experiment)
	d.Check(os.RemoveAll(d.Path("out")))
	return d.Start(append([]string{"run", "x.toml", "--rounds=1", "--duration=20ms", "--out=out", "--json"}, flags...)...)
}

// failures runs cases of which no probe crosses, and returns each one's error.
// They are few enough to be live together, so all have failed when the run ends.
func failures(d *desk.Desk, experiment string) map[string]string {
	d.Helper()
	run(d, experiment).Exits(1, "no probe crossed the path")
	errs := map[string]string{}
	for _, trial := range d.Trials("out") {
		errs[trial.Case] = trial.Error
	}
	return errs
}

// corpus returns the rows of the public rule sets' table.
func corpus(t *testing.T) (rows []map[string]string) {
	text, err := os.ReadFile(testenv.Corpus(t, "rulesets", "expected.tsv"))
	reader := csv.NewReader(strings.NewReader(string(text)))
	reader.Comma, reader.LazyQuotes = '\t', true
	table, tableErr := reader.ReadAll()
	if err != nil || tableErr != nil {
		t.Fatal(err, tableErr)
	}
	for _, cells := range table[1:] {
		row := map[string]string{}
		for i, name := range table[0] {
			row[name] = cells[i]
		}
		row["file"] = testenv.Corpus(t, "rulesets", row["file"])
		rows = append(rows, row)
	}
	return rows
}

// flow makes a case of a row's flow, "pass" or "drop".
func flow(row map[string]string, which string) string {
	cell := func(name string) string { return row[which+"_"+name] }
	text := fmt.Sprintf("[[case]]\nname = %q\ndut.ruleset = %q\ndut.in = %q\ndut.out = %q\n", row["name"], row["file"], cell("in"), cell("out"))
	if cell("translation") == "destination" {
		text += fmt.Sprintf("dut.in_address = %q\n", cell("dst"))
	}
	return text + fmt.Sprintf("traffic = { src = %q, dst = %q, protocol = %q, dst_port = %s }\n", cell("src"), cell("dst"), cell("protocol"), cell("port"))
}

func checked(t *testing.T, which string) []map[string]string {
	return slices.DeleteFunc(corpus(t), func(row map[string]string) bool { return row["checked"] != "yes" || row[which+"_src"] == "-" })
}

// lineOf returns a line of a file.
func lineOf(d *desk.Desk, file string, line int) string {
	return strings.Split(d.Read(file), "\n")[line-1]
}

func TestPublicRuleSetsRunUnedited(t *testing.T) {
	for _, user := range []string{"root", "nobody"} {
		t.Run(user, func(t *testing.T) {
			d, rows, experiment := newDesk(t), checked(t, "pass"), ""
			if user == "nobody" {
				d.AsNobody()
				d.Check(os.CopyFS(d.Path("sets"), os.DirFS(testenv.Corpus(t, "rulesets"))))
			}
			for _, row := range rows {
				if user == "nobody" { // who may be unable to reach the corpus
					row["file"] = strings.Replace(row["file"], testenv.Corpus(t, "rulesets"), "sets", 1)
				}
				experiment += flow(row, "pass")
			}
			s := run(d, experiment).Completes()
			desk.Balanced(t, s)
			for _, row := range rows {
				c := s.Case(row["name"])
				if c.Delivery == nil || c.Rules == nil || c.Rules.DecidedBy == nil {
					t.Fatalf("%s: %+v, %+v", c.Name, c.Delivery, c.Rules)
				}
				by := c.Rules.DecidedBy
				if string(c.Delivery.Translation) != row["pass_translation"] || c.Delivery.Hops != 1 ||
					strconv.Itoa(c.Rules.Loaded) != row["rules"] || c.Rules.Verdict != "accept" || c.Rules.Evaluated == 0 ||
					!strings.Contains(strings.ToLower(lineOf(d, by.File, by.Line)), "accept") ||
					desk.Doubted(c, "rules-not-reached") || desk.Doubted(c, "device-discards") {
					t.Errorf("%s: %+v, %+v by %+v, %v", c.Name, c.Delivery, c.Rules, by, c.Doubts)
				}
			}
		})
	}
}

func TestWhatPublicRuleSetsDropNamesItsLine(t *testing.T) {
	d, place := newDesk(t), regexp.MustCompile(`at (\S+):(\d+) dropped it`)
	for rows := range slices.Chunk(checked(t, "drop"), 8) {
		experiment := ""
		for _, row := range rows {
			experiment += flow(row, "drop")
		}
		errs := failures(d, experiment)
		for _, row := range rows {
			m := place.FindStringSubmatch(errs[row["name"]])
			if m == nil {
				t.Fatalf("%s: %s", row["name"], errs[row["name"]])
			}
			line, _ := strconv.Atoi(m[2])
			if text := lineOf(d, m[1], line); !regexp.MustCompile(`(?i)drop|reject`).MatchString(text) {
				t.Errorf("%s: line %d is %q", row["name"], line, text)
			}
		}
	}
}

func TestPublicRuleSetsThatCannotLoadSayWhy(t *testing.T) {
	d := newDesk(t)
	for name, words := range map[string][]string{
		"nft-docker-xt-dump":   {"nft-ruleset.txt:138:", "Use the output of iptables-save"},
		"ipt-university-large": {"Invalid MAC address", "16-29-01:1826"},
		"pf-simple-nat":        {"pf.conf is for pf", "FreeBSD or OpenBSD as the device"},
	} {
		rows := corpus(t)
		row := rows[slices.IndexFunc(rows, func(row map[string]string) bool { return row["name"] == name })]
		run(d, fmt.Sprintf("dut.ruleset = %q", row["file"])).Exits(2, words...)
	}
}

func TestPublicRuleSetsKeepConnectionsEstablished(t *testing.T) {
	const flows = 200
	d := newDesk(t)
	testenv.Tool(t, "conntrack")
	names := []string{"nft-wireless-router", "nft-podman-dump", "ipt-ferm-dsl", "ipt-company", "nft-r2s-ipv6"}
	rows := slices.DeleteFunc(corpus(t), func(row map[string]string) bool { return !slices.Contains(names, row["name"]) })
	experiment := fmt.Sprintf("traffic = { state = 'established', direction = 'both', flows = %d }\n", flows)
	experiment += "steps.dut.collect = '{ conntrack -L -f ipv4; conntrack -L -f ipv6; conntrack -S; } >$TWICE_FILES/table'\n"
	for _, row := range rows {
		experiment += flow(row, "pass")
	}
	s := run(d, experiment).Completes()
	desk.Balanced(t, s)
	for i, c := range s.Cases {
		table := d.ReadOne(fmt.Sprintf("out/trials/%02d-*/*/files/dut/table", i+1))
		assured, invalid := strings.Count(table, "[ASSURED]"), regexp.MustCompile(`invalid=[1-9]\d*`).FindString(table)
		if assured != flows || invalid != "" || c.Ledger.Dropped["dut"] > 0 || string(c.Delivery.Translation) != rows[i]["pass_translation"] {
			t.Errorf("%s: %d assured, %s, %+v, %+v", c.Name, assured, invalid, c.Ledger, c.Delivery)
		}
	}
}
