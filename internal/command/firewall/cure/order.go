package cure

import (
	"fmt"
	"slices"

	"twice/internal/base/wording"
	"twice/internal/plan/listing"
	"twice/internal/plan/rulefile"
)

// establishedFirst accepts known connections at the top of the forward chain that costs them most.
func (p Patient) establishedFirst(c *Cure) {
	var base *listing.Chain
	costs := map[*listing.Chain]float64{}
	for _, m := range p.Ways[established] {
		costs[m.Base] += m.Share
		if m.Base.Hook == "forward" && (base == nil || costs[m.Base] > costs[base]) {
			base = m.Base
		}
	}
	if base == nil {
		return
	}
	way := slices.DeleteFunc(slices.Clone(p.Ways[established]), func(m Met) bool { return m.Base != base })
	// What must still see those connections, like a change of MSS, stays in front.
	for i, m := range slices.Backward(way) {
		if m.Rule.Delicate() && p.Follows(m.Rule) {
			way = way[i+1:]
			break
		}
	}
	first := slices.IndexFunc(way, func(m Met) bool { return m.Rule.Chain == base })
	if first < 0 || len(way)-first < 3 {
		return
	}
	_, top, alone := p.line(way[first].Rule)
	if !alone {
		return
	}
	text := "ct state established,related accept"
	if p.iptables() {
		text = fmt.Sprintf("-A %s -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT", base.Name)
	} else if words := rulefile.Words(p.Place(way[first].Rule).Text); len(words) > 1 && words[1] == "rule" {
		text = fmt.Sprintf("add rule %s %s %s %s", base.Family, base.Table, base.Name, text)
	}
	if last := way[len(way)-1].Rule; last.Chain == base && acceptsByState(last) {
		if own, at, alone := p.line(last); alone {
			text = own
			c.remove(at)
		}
	}
	c.Name, c.Title = "established first", "Accept established connections first"
	c.insert(top, text)
	for _, m := range way[first : len(way)-1] {
		c.Spares[established] += m.Share
	}
}

func acceptsByState(r *listing.Rule) bool {
	if len(r.Conditions) != 1 || len(r.Conditions[0].Choices) == 0 || !r.Does(listing.Accept) {
		return false
	}
	tests := r.Conditions[0].Choices[0] // none, where every probe meets the condition
	return len(tests) > 0 && tests[0].Key == listing.State
}

// hotRulesUp moves each rule that takes the main path out of a chain above those that have nothing in common with it.
func (p Patient) hotRulesUp(c *Cure) {
	var hot []*listing.Rule
	for _, m := range slices.Concat(p.Ways[:]...) {
		if m.Matched && !slices.Contains(hot, m.Rule) {
			hot = append(hot, m.Rule)
		}
	}
	var moved []string
	for _, r := range hot {
		last := !slices.ContainsFunc(hot, func(other *listing.Rule) bool { return other.Chain == r.Chain && other.Index > r.Index })
		text, from, alone := p.line(r)
		if !alone || !r.Acts() || r.Delicate() || !last && !r.Does(listing.Accept) {
			continue
		}
		to := r.Index
		for to > 0 && !slices.Contains(hot, r.Chain.Rules[to-1]) && p.swaps(r.Chain.Rules[to-1], r) {
			to--
		}
		if _, top, alone := p.line(r.Chain.Rules[to]); alone && r.Index-to >= 3 {
			c.remove(from)
			c.insert(top, text)
			moved = append(moved, fmt.Sprint(from.line))
			p.spare(c, 1, func(m Met) bool { return m.Rule.Chain == r.Chain && to <= m.Rule.Index && m.Rule.Index < r.Index })
		}
	}
	c.Name = "hot rules up"
	c.Title = "Move what the main path matches up, from line " + wording.Some(moved, 4)
	c.Caveats = []string{"Packets on other paths may meet a rule more."}
}

// swaps reports whether two rules may change places.
func (p Patient) swaps(earlier, later *listing.Rule) bool {
	accepts := func(r *listing.Rule) bool {
		return len(r.Branches) == 1 && len(r.Branches[0].Actions) == 1 && r.Does(listing.Accept) && !r.Observes && !r.Delicate()
	}
	return accepts(earlier) && accepts(later) || !p.Crosses(earlier, later)
}
