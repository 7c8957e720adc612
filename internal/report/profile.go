package report

import (
	"fmt"
	"math"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/experiment"
	"twice/internal/report/flame"
	"twice/internal/results"
	"twice/internal/results/profile"
	"twice/internal/summary"
)

// Shares of a profile from which a remark points them out.
const (
	notableLockWait = 0.02
	notableOthers   = 0.05
)

// profileView is a case's profile, beside its baseline's where it has one.
type profileView struct {
	c, base *summary.Case
	lone    bool // no comparison shows this case's functions
}

func profileViews(s *summary.Summary) (views []profileView) {
	compared := map[*summary.Case]bool{}
	for _, c := range s.Cases {
		if c.Profile == nil {
			continue
		}
		v := profileView{c: c}
		if c.Versus != nil {
			if base := s.Case(c.Versus.Name); base != nil && base.Profile != nil {
				v.base = base
				compared[c], compared[base] = true, true
			}
		}
		views = append(views, v)
	}
	for i, v := range views {
		views[i].lone = !compared[v.c]
	}
	return views
}

func (v profileView) title() string {
	if v.base == nil {
		return name(v.c.Name)
	}
	return name(v.c.Name) + " against " + name(v.base.Name)
}

// cases has the baseline first.
func (v profileView) cases() []*summary.Case {
	if v.base == nil {
		return []*summary.Case{v.c}
	}
	return []*summary.Case{v.base, v.c}
}

// profileTables is what probing found, for text and Markdown. Some may have no rows.
func profileTables(s *summary.Summary) []table {
	views := profileViews(s)
	tables := []table{profileTotals(views)}
	for _, v := range views {
		switch {
		case v.base != nil && len(views) > briefly: // the page has room for more
			tables = append(tables, v.changeTable(5))
		case v.base != nil:
			tables = append(tables, v.changeTable(10), v.pathTable(false), v.timeTable())
		case v.lone:
			tables = append(tables, functionTable(v.c, 12), v.pathTable(false), v.timeTable())
		}
		tables = append(tables, lineTable(v.c, 5))
		tables = append(tables, counterTables(v.c, 5)...)
	}
	return append(tables, dropTable(s))
}

func ns(v float64) string { return flame.Number(math.Round(v*10) / 10) }

func nsChange(v float64) string { return flame.Signed(math.Round(v*10) / 10) }

func functionCell(function string) cell {
	switch text := wording.Printable(function); {
	case strings.HasSuffix(function, profile.LabSuffix), function == profile.Others:
		return muted(text)
	case profile.IsLockWait(function):
		return cell{text + " [lock wait]", classDoubt}
	default:
		return plain(text)
	}
}

func profileTotals(views []profileView) table {
	t := table{Title: "Profiles", Columns: []column{
		left("case"), right("ns a packet"), right("lab's part"), right("busy cores"), right("samples"), right("sampling cost"), right("tracing cost")}}
	var events []string
	for _, v := range views {
		p, row := v.c.Profile, make([]cell, len(t.Columns))
		row[0] = plain(name(v.c.Name))
		row[5], row[6] = costCell(p.SamplingCost), costCell(p.TracingCost)
		if len(p.Functions) > 0 {
			row[1], row[2] = plain(ns(p.NsPerPacket)), muted(ns(p.Lab))
			row[3], row[4] = plain(fmt.Sprintf("%.2f of %d", p.Busy, p.CPUs)), plain(wording.Thousands(p.Samples))
			events = lists.AppendNew(events, wording.Printable(p.Event))
		}
		t.Rows = append(t.Rows, row)
	}
	if events != nil {
		t.Legend = "Times are samples of " + wording.Series(events) + " × period ÷ packets, without idle time. "
	}
	t.Legend += "A cost is the share of the rate that the probe took, against unprobed loads beside it. The rates above are from unprobed slices."
	return t.pruned()
}

func costCell(c *summary.ProbeCost) cell {
	switch {
	case c == nil:
		return cell{}
	case c.Low == nil || c.High == nil:
		return plain(fmt.Sprintf("%.1f%%", c.Percent))
	}
	return plain(fmt.Sprintf("%.1f%% ±%.1f", c.Percent, (*c.High-*c.Low)/2))
}

func ownTimes(p *summary.Profile) map[string]float64 {
	own := map[string]float64{}
	for _, f := range p.Functions {
		own[f.Name] = f.NsPerPacket
	}
	return own
}

// changeTable ranks what got slower, and ends with what got faster.
func (v profileView) changeTable(most int) table {
	changes := v.c.Versus.Functions
	if len(changes) == 0 {
		return table{}
	}
	t := table{Title: "What got slower, in ns a packet: " + v.title(),
		Columns: []column{left("function"), right("change"), left(""), right("before"), right("after")}}
	before, after := ownTimes(v.base.Profile), ownTimes(v.c.Profile)
	total := v.c.Profile.NsPerPacket - v.base.Profile.NsPerPacket
	rest := total
	for _, f := range summary.Largest(changes, most) {
		change := muted(nsChange(f.NsPerPacket))
		switch {
		case f.NsPerPacket > f.Noise:
			change.Class = string(summary.Slower)
		case f.NsPerPacket < -f.Noise:
			change.Class = string(summary.Faster)
		}
		rest -= f.NsPerPacket
		t.Rows = append(t.Rows, []cell{functionCell(f.Name), change, muted("±" + ns(f.Noise)), plain(ns(before[f.Name])), plain(ns(after[f.Name]))})
	}
	if more := len(changes) - most; more > 0 {
		t.Rows = append(t.Rows, []cell{muted(wording.Thousands(int64(more)) + " more"), muted(nsChange(rest)), {}, {}, {}})
	}
	t.Rows = append(t.Rows, []cell{plain("all"), plain(nsChange(total)), {}, plain(ns(v.base.Profile.NsPerPacket)), plain(ns(v.c.Profile.NsPerPacket))})
	t.Legend = "Own times; ± is the chance of sampling alone."
	if a, b := v.base.NsPerPacket, v.c.NsPerPacket; a != nil && b != nil && v.base.Limit == results.LimitDUT && v.c.Limit == results.LimitDUT {
		t.Legend += fmt.Sprintf(" The unprobed rates give a change of %s ns a packet", nsChange(*b-*a))
		if v.c.Profile.Busy > 1.2 {
			t.Legend += ", which is elapsed time, while the profile adds up the time of all cores"
		}
		t.Legend += "."
	}
	return t
}

func functionTable(c *summary.Case, most int) table {
	t := table{Title: "Where the time went: " + name(c.Name), Columns: []column{left("function"), right("ns a packet"), left(""), right("share")}}
	p := c.Profile
	for _, f := range p.Functions[:min(most, len(p.Functions))] {
		t.Rows = append(t.Rows, []cell{functionCell(f.Name), plain(ns(f.NsPerPacket)), muted("±" + ns(f.Noise)), plain(wording.Percent(100 * f.NsPerPacket / p.NsPerPacket))})
	}
	return t
}

func lineTable(c *summary.Case, most int) table {
	t := table{Title: "The hottest lines of source: " + name(c.Name), Columns: []column{left("function"), left("line"), right("share")}}
	for _, l := range c.Profile.Lines[:min(most, len(c.Profile.Lines))] {
		t.Rows = append(t.Rows, []cell{functionCell(l.Function), plain(wording.Printable(fmt.Sprintf("%.70s", l.Text))), plain(wording.Percent(l.Percent))})
	}
	return t
}

func counterTables(c *summary.Case, most int) (tables []table) {
	for _, counter := range c.Profile.Counters {
		t := table{Title: wording.Printable(counter.Event) + ": " + name(c.Name), Columns: []column{left("function"), right("for 1,000 packets")}}
		for _, f := range counter.Functions[:min(most, len(counter.Functions))] {
			t.Rows = append(t.Rows, []cell{functionCell(f.Name), plain(flame.Number(1000 * f.PerPacket))})
		}
		t.Rows = append(t.Rows, []cell{plain("all"), plain(flame.Number(1000 * counter.PerPacket))})
		tables = append(tables, t)
	}
	return tables
}

// dropTable has the ledger's reasons. A search's ledger has none, so there it has the kernel's counts.
func dropTable(s *summary.Summary) table {
	t := table{Title: "Drops in the device, by the kernel's reason",
		Columns: []column{left("case"), left("reason"), left("dropped in"), right("packets"), right("of offered")}}
	for _, v := range profileViews(s) {
		l, reasons := v.c.Ledger, profile.Stacks{}
		inLedger := l != nil && len(l.Reasons) > 0
		if inLedger {
			for reason, packets := range l.Reasons {
				reasons.Add([]string{reason}, float64(packets))
			}
		} else if !experiment.KindNamed(s.Kind).Steady {
			for _, d := range v.c.Profile.Drops {
				reasons.Add([]string{d.Reason}, float64(d.Packets))
			}
		}
		for _, r := range reasons.Functions() {
			var functions []string
			for _, d := range v.c.Profile.Drops {
				if d.Reason == r.Name {
					functions = append(functions, wording.Printable(d.Function))
				}
			}
			var part cell
			if inLedger {
				part = plain(share(int64(r.Weight), l))
			}
			t.Rows = append(t.Rows, []cell{plain(name(v.c.Name)), plain(wording.Printable(r.Name)), plain(wording.Some(functions, 2)), plain(wording.Thousands(int64(r.Weight))), part})
		}
	}
	return t.pruned()
}

// profileRemarks says once what holds for several cases.
func profileRemarks(s *summary.Summary) remarks {
	views := profileViews(s)
	var said lists.Groups[[2]string, string] // a line and its remedy
	for _, v := range views {
		p := v.c.Profile
		say := func(line, remedy string) {
			said.Add([2]string{wording.Printable(line), wording.Printable(remedy)}, name(v.c.Name))
		}
		for _, m := range p.Missing {
			say("No "+m.What+": "+m.Reason+".", m.Remedy)
		}
		waited := 0.0
		for _, f := range p.LockWaits {
			waited += f.NsPerPacket
		}
		if waited > notableLockWait*p.NsPerPacket {
			say(fmt.Sprintf("Lock contention: %s of the time, %s ns a packet, is spent waiting for locks, most of it in %s.",
				wording.Percent(100*waited/p.NsPerPacket), ns(waited), p.LockWaits[0].Name),
				"give each core a transmit queue of its own, or spread the flows over more of what that function locks")
		}
		if p.Others > notableOthers*p.NsPerPacket {
			say("Other processes took "+wording.Percent(100*p.Others/p.NsPerPacket)+" of the time on the device's cores.", "end them, or keep them off those cores")
		}
		if p.PerDropped {
			say("Nothing got through, so times are for each dropped packet.", "")
		}
		for _, note := range p.Notes {
			say(note, "")
		}
	}
	list := remarks{Title: "About the profiles"}
	for _, key := range said.Keys {
		item := remark{Lines: []string{key[0]}}
		if cases := said.Of[key]; len(cases) < len(views) {
			item.Lead = wording.Some(cases, briefly)
		}
		if key[1] != "" {
			item.Remedies = []string{key[1]}
		}
		list.Items = append(list.Items, item)
	}
	return list
}
