package report

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/summary"
)

// chapter is a part of a firewall's report, which each format draws in its own way. Its text is clean.
type chapter struct {
	Title  string
	Table  table
	Items  remarks
	Text   []string
	Diff   string
	Costly bool // a page draws the heat map here
}

// teller words a firewall's findings for a format.
type teller struct {
	*summary.Summary
	rows  int  // of each table
	chars int  // of a rule's text
	terse bool // a path has no room for its rule's text
}

// around returns the chapters before and after the table of rates.
func (t teller) around() (before, after []chapter) {
	if t.Firewall == nil {
		return nil, nil
	}
	if len(t.Files) > 1 {
		before = append(before, t.differences())
	}
	before = append(before, t.paths())
	if t.MainPath != nil {
		before = append(before, t.mainPath())
	}
	if len(t.Rewrite) > 0 {
		after = append(after, t.rewrite())
	}
	if slices.ContainsFunc(t.Rules, func(r results.RuleCost) bool { return r.NsPerPacket != nil }) {
		after = append(after, t.costs(), t.chains())
	}
	return before, append(append(after, t.advice()...), t.coverage())
}

func firewallAnswer(s *summary.Summary) string {
	last := s.Files[len(s.Files)-1].Name
	var sentences, speeds []string
	if len(s.Files) > 1 {
		found := "no difference in what is forwarded"
		if n := len(s.Differences); n > 0 {
			found = wording.Count(n, "difference")
		}
		sentences = append(sentences, fmt.Sprintf("%s, which matched %s of %s, found %s",
			wording.Count(s.Coverage.Probes, "probe"), wording.Thousands(int64(s.Coverage.Matched)), wording.Count(s.Coverage.Rules, "rule"), found))
	}
	for _, speed := range s.Rewrite {
		c := *s.InState(last, speed.State)
		c.Versus = speed.Comparison
		how := outcome(s, &c, "")
		if speed.Verdict == summary.Unclear {
			how = "not clearly faster or slower"
		}
		speeds = append(speeds, how+" for "+speed.State+" connections")
	}
	if speeds != nil {
		return strings.Join(append(sentences, fmt.Sprintf("Against %s, %s is %s", name(s.Files[0].Name), name(last), strings.Join(speeds, ", and "))), ". ")
	}
	for _, state := range summary.States {
		if c := s.InState(last, state); c != nil && c.Median != nil {
			speeds = append(speeds, fmt.Sprintf("%s for %s connections", reading(c, &c.Metric), state))
		}
	}
	if speeds != nil {
		sentences = append(sentences, name(last)+" forwards "+wording.Series(speeds))
	} else if sentences == nil {
		passing := slices.DeleteFunc(slices.Clone(s.Paths), func(p results.Path) bool { return p.Verdict != results.Accepted })
		sentences = append(sentences, fmt.Sprintf("%s passes %d of the %s that probes found. Nothing was measured", name(last), len(passing), wording.Count(len(s.Paths), "path")))
	}
	if n := len(s.Advice); n > 0 {
		sentences = append(sentences, "Twice found "+wording.Count(n, "change")+" that would make it faster")
	}
	return strings.Join(sentences, ". ")
}

// line names a rule's place as briefly as the files allow.
func (t teller) line(r *results.Rule) string {
	switch {
	case r == nil:
		return "no rule"
	case len(t.Files) == 1 && r.File == t.Files[0].File:
		return fmt.Sprint(r.Line)
	}
	file := filepath.Base(r.File)
	if i := slices.IndexFunc(t.Files, func(f results.RuleFile) bool { return f.File == r.File }); i >= 0 && t.Files[0].File != t.Files[len(t.Files)-1].File {
		file = t.Files[i].Name
	}
	return wording.Printable(fmt.Sprintf("%s:%d", file, r.Line))
}

func (t teller) text(r *results.Rule, chars int) string {
	if r == nil {
		return ""
	}
	return runewidth.Truncate(wording.Printable(r.Text), chars, "…")
}

// cite is a place and its text, within a sentence.
func (t teller) cite(r *results.Rule) string {
	if r == nil {
		return "no rule"
	}
	place := t.line(r)
	if !strings.Contains(place, ":") {
		place = "line " + place
	}
	return place + " (" + t.text(r, 2*t.chars) + ")"
}

// more says what a list leaves out.
func (t teller) more(shown, all int, noun string) []string {
	if all <= shown {
		return nil
	}
	return []string{fmt.Sprintf("The JSON format lists %s more %s.", wording.Thousands(int64(all-shown)), noun)}
}

func translated(o results.Outcome) string {
	var parts []string
	if o.NewDst != "" {
		parts = append(parts, "to "+o.NewDst)
	}
	if o.NewSrc == results.Masqueraded {
		parts = append(parts, o.NewSrc)
	} else if o.NewSrc != "" {
		parts = append(parts, "from "+o.NewSrc)
	}
	if parts == nil && o.Translation != results.Untranslated {
		return string(o.Translation) + " port"
	}
	return wording.Printable(strings.Join(parts, ", "))
}

var verdictClasses = map[string]string{results.Accepted: string(summary.Faster), results.Dropped: string(summary.Slower)}

// telling returns the paths that a table has room for. Refusals get a third of it.
func (t teller) telling() (shown []results.Path) {
	accepted, told := 0, map[string]bool{}
	for _, p := range t.Paths {
		outcome := p.Verdict + t.line(p.DecidedBy)
		unnamed := slices.Contains(t.UnnamedPorts, p.In) || slices.Contains(t.UnnamedPorts, p.Out)
		if len(shown) == t.rows || unnamed && told[outcome] && p.TranslatedBy == nil || p.Verdict == results.Accepted && accepted > t.rows*2/3 {
			continue
		}
		shown = append(shown, p)
		told[outcome] = true
		if p.Verdict == results.Accepted {
			accepted++
		}
	}
	return shown
}

func (t teller) paths() chapter {
	file := t.Files[len(t.Files)-1]
	shown := t.telling()
	c := chapter{Title: "What " + t.subject(file.Name) + " lets through", Text: t.more(len(shown), len(t.Paths), "paths")}
	c.Table.Columns = []column{left("from"), left("to"), left("what"), left("verdict"), left("translation"), left("lines"), left("rule")}
	alone := t
	alone.Summary = &summary.Summary{Firewall: &summary.Firewall{Firewall: results.Firewall{Files: []results.RuleFile{file}}}}
	var unnamed []string
	for _, p := range shown {
		to := p.Out + " " + p.Dst
		if p.ToDevice {
			to = p.Dst + " (its own)"
		}
		for _, port := range t.UnnamedPorts {
			if p.In == port || p.Out == port && !p.ToDevice {
				unnamed = lists.AppendNew(unnamed, port)
			}
		}
		verdict := cell{p.Verdict, verdictClasses[p.Verdict]}
		lines := alone.line(p.DecidedBy)
		if p.TranslatedBy != nil {
			lines += ", " + alone.line(p.TranslatedBy)
		}
		if p.Local {
			verdict = plain("local")
		}
		var rule cell
		if !t.terse {
			rule = muted(t.text(p.DecidedBy, t.chars))
		}
		c.Table.Rows = append(c.Table.Rows, []cell{
			plain(wording.Printable(p.In + " " + p.Src)), plain(wording.Printable(to)), plain(wording.Printable(p.Service())), verdict,
			plain(translated(p.Outcome)), plain(lines), rule,
		})
	}
	c.Table = c.Table.pruned()
	if unnamed != nil {
		slices.Sort(unnamed)
		c.Text = append(c.Text, "Any port that the rules don't name is shown as "+wording.Printable(strings.Join(unnamed, " or "))+".")
	}
	return c
}

func (t teller) mainPath() chapter {
	c := chapter{Title: "How fast it is", Text: []string{"The main path is " + wording.Printable(t.MainPath.Words()) + "."}}
	if len(t.Cases) == 0 {
		c.Title = "What would be measured"
	}
	if len(t.Guessed) > 0 {
		c.Text[0] += " Twice guessed it; change it with " + wording.Series(t.Guessed) + "."
	}
	return c
}

func (t teller) fate(o results.Outcome) string {
	switch {
	case o.Local:
		return "goes to the firewall itself"
	case o.Verdict != results.Accepted:
		return "dropped by " + t.cite(o.DecidedBy)
	case translated(o) == "":
		return "accepted by " + t.cite(o.DecidedBy)
	}
	how := translated(o)
	if how != results.Masqueraded {
		how = "translated " + how
	}
	return fmt.Sprintf("accepted by %s, and %s by %s", t.cite(o.DecidedBy), how, t.cite(o.TranslatedBy))
}

var stateWords = map[string]string{
	"new": "New ", "invalid": "Invalid ", "untracked": "Untracked ",
	"reply": "The reply to ", "established": "Established ", "related": "An ICMP error about ",
}

func (t teller) differences() chapter {
	shown := t.Differences[:min(t.rows, len(t.Differences))]
	c := chapter{Title: "Where they differ", Text: t.more(len(shown), len(t.Differences), "differences")}
	for _, d := range shown {
		c.Items.Items = append(c.Items.Items, remark{
			Lead: stateWords[d.State] + wording.Printable(d.Words()), Lines: []string{"before: " + t.fate(d.Before), "after: " + t.fate(d.After)},
		})
	}
	if len(shown) == 0 {
		c.Title = "No difference found"
		c.Text = []string{"No probe showed a difference in its verdict, the port that it left by, or its translation. " +
			"Other changes to a packet, and how it is refused, are not compared."}
	}
	return c
}

func (t teller) rewrite() chapter {
	c := chapter{Title: name(t.Files[1].Name) + " against " + name(t.Files[0].Name)}
	c.Table.Columns = append([]column{left("connections")}, versusColumns...)
	for _, speed := range t.Rewrite {
		c.Table.Rows = append(c.Table.Rows, append([]cell{plain(speed.State)}, versusCells(speed.Comparison)...))
		if speed.Settle != "" {
			c.Text = append(c.Text, wording.Printable("For "+speed.State+" connections "+speed.Settle+"."))
		}
	}
	return c
}

func nanoseconds(u results.Use) cell {
	switch {
	case u.Evaluated == 0:
		return muted("-")
	case u.NsPerPacket == nil:
		return muted("not timed")
	}
	return plain(wording.Thousands(int64(u.Ns() + 0.5)))
}

func (t teller) costs() chapter {
	c := chapter{Title: "Where the time goes", Costly: true}
	c.Table.Columns = []column{right("line"), right("new"), right("established"), left("rule")}
	for _, r := range t.Rules {
		if len(c.Table.Rows) < t.rows/2 && r.Evaluated+r.Established.Evaluated > 0 {
			c.Table.Rows = append(c.Table.Rows, []cell{plain(t.line(&r.Rule)), nanoseconds(r.Use), nanoseconds(r.Established), muted(t.text(&r.Rule, t.chars))})
		}
	}
	c.Text = []string{"Nanoseconds for each packet of the main path."}
	for _, cost := range t.Costs {
		c.Text[0] += fmt.Sprintf(" For %s connections %s adds %s, of which its rules take %s.", cost.State, t.subject(cost.Of),
			wording.Thousands(int64(cost.Measured+0.5)), wording.Thousands(int64(cost.InRules+0.5)))
	}
	if len(t.Costs) > 0 {
		c.Text[0] += " The rest goes to tracking, NAT and the hooks."
	}
	return c
}

// subject names a file only where there are two.
func (t teller) subject(file string) string {
	if len(t.Files) == 1 {
		return "the firewall"
	}
	return name(file)
}

func (t teller) chains() (c chapter) {
	c.Table.Columns = []column{left("chain"), left("file"), right("rules"), right("new"), right("established")}
	for _, chain := range t.Chains {
		if len(c.Table.Rows) < t.rows/2 && chain.Evaluated+chain.Established.Evaluated > 0 {
			var file cell
			if len(t.Files) > 1 {
				file = plain(name(chain.Of))
			}
			c.Table.Rows = append(c.Table.Rows, []cell{
				plain(wording.Printable(chain.Table + " " + chain.Chain)), file,
				plain(wording.Thousands(int64(chain.Rules))), nanoseconds(chain.Use), nanoseconds(chain.Established),
			})
		}
	}
	c.Table = c.Table.pruned()
	return c
}

func (t teller) advice() (all []chapter) {
	for _, a := range t.Advice {
		var gains []string
		for _, g := range a.Gains {
			gains = append(gains, fmt.Sprintf("%s connections %s (%s to %s)", g.State, wording.Change(g.Percent), wording.Change(g.Low), wording.Change(g.High)))
		}
		text := fmt.Sprintf("Measured: %s. %s found no difference.", wording.Series(gains), wording.Count(a.Probes, "probe"))
		c := chapter{Title: "Advice: " + wording.Printable(a.Title), Text: []string{wording.Printable(strings.Join(append([]string{text}, a.Caveats...), " "))}}
		lines := strings.Split(strings.TrimSuffix(strings.NewReplacer("\r", "", "\t", "    ").Replace(a.Diff), "\n"), "\n")
		if c.Diff = wording.PrintableLines(strings.Join(lines[:min(len(lines), 2*t.rows)], "\n")); len(lines) > 2*t.rows {
			c.Diff += fmt.Sprintf("\n… and %s", wording.Count(len(lines)-2*t.rows, "line"))
		}
		c.Text = append(c.Text, "The whole change is in "+wording.Printable(filepath.Join(t.Dir, a.Patch))+".")
		all = append(all, c)
	}
	tried := chapter{Title: "Tried in vain"}
	for _, r := range t.Rejected {
		tried.Items.Items = append(tried.Items.Items, remark{Lines: []string{wording.Printable(r.Title + ": " + r.Reason + ".")}})
	}
	if len(t.Rejected) > 0 {
		all = append(all, tried)
	}
	return all
}

func (t teller) coverage() chapter {
	cover := t.Coverage
	text := fmt.Sprintf("%s matched %s of the %s that forwarded packets can meet.",
		wording.Count(cover.Probes, "probe"), wording.Thousands(int64(cover.Matched)), wording.Count(cover.Rules, "rule"))
	var unmatched []string
	for _, r := range cover.Unmatched {
		unmatched = lists.AppendNew(unmatched, t.line(&r))
	}
	if unmatched != nil {
		text += " Lines that none matched: " + wording.Some(unmatched, t.rows) + "."
	}
	c := chapter{Title: "Coverage", Text: []string{text}}
	var moody lists.Groups[string, string]
	for _, r := range t.Unsteady {
		moody.Add(r.DependsOn, t.line(&r.Rule))
	}
	for _, mood := range moody.Keys {
		c.Text = append(c.Text, fmt.Sprintf("Lines that depend on %s: %s. %s", wording.Printable(mood), wording.Some(moody.Of[mood], t.rows), moodWords[mood]))
	}
	return c
}

var moodWords = map[string]string{
	"rate":   "They were judged as a first packet finds them.",
	"time":   "They were judged as they stand now.",
	"chance": "Only what one file does often and the other never counts as a difference.",
}
