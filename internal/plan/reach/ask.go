package reach

import (
	"maps"
	"slices"
	"twice/internal/base/bdd"
	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
)

// Expects reports whether a probe comes to a rule in a stage, and meets its conditions.
func (m *Model) Expects(r *listing.Rule, stage probe.Stage, p probe.Packet) bool {
	v := valuesOf(p)
	for b := range max(1, len(r.Branches)) {
		if slices.ContainsFunc(m.hits[stage][target{r, b}], func(b both) bool { return m.has(b[0], v) && m.has(b[1], v) }) {
			return true
		}
	}
	return false
}

// hitting returns the probes that come to a target and match. It is for a Scratch.
func (m *Model) hitting(t target, stage probe.Stage) (set bdd.Set) {
	for _, b := range m.hits[stage][t] {
		set = m.Or(set, m.And(b[0], b[1]))
	}
	return set
}

// hit is hitting for all of a rule's branches.
func (m *Model) hit(r *listing.Rule, stage probe.Stage) (set bdd.Set) {
	for b := range max(1, len(r.Branches)) {
		set = m.Or(set, m.hitting(target{r, b}, stage))
	}
	return set
}

// AlikeAt reports whether the same probes match some kind of rules in two models.
func (m *Model) AlikeAt(other *Model, kind func(*listing.Rule) bool) (alike bool) {
	matching := func(hits map[target][]both) (all bdd.Set) {
		byEntering := map[bdd.Set]bdd.Set{}
		for t, sets := range hits {
			for i := 0; i < len(sets) && kind(t.rule); i++ {
				byEntering[sets[i][0]] = m.Or(byEntering[sets[i][0]], sets[i][1])
			}
		}
		for entering, set := range byEntering {
			all = m.Or(all, m.And(entering, set))
		}
		return all
	}
	for stage := range probe.Stages {
		m.Scratch(func() { alike = matching(m.hits[stage]) == matching(other.hits[stage]) && !m.Full })
		if !alike {
			break
		}
	}
	return alike
}

// Follows reports whether packets after a connection's first come to a rule and match.
func (m *Model) Follows(r *listing.Rule) (follows bool) {
	for stage := probe.Reply; stage < probe.Stages && !follows; stage++ {
		m.Scratch(func() { follows = m.hit(r, stage) != bdd.None })
	}
	return follows
}

// Crosses reports whether any probe that matches the earlier of two rules in a chain could match the later.
func (m *Model) Crosses(earlier, later *listing.Rule) (crosses bool) {
	for stage, states := range [probe.Stages][]int{
		{listing.Invalid, listing.New, listing.Untracked}, {listing.Established}, {listing.Established}, {listing.Related},
	} {
		for _, state := range states {
			m.Scratch(func() {
				v := view{world: world{state: state}, stage: probe.Stage(stage), routed: true}
				shared := m.And(m.matching(v, earlier), m.matching(v, later))
				crosses = crosses || shared != bdd.None && m.And(shared, m.hit(earlier, v.stage)) != bdd.None
			})
		}
	}
	return crosses
}

// outcomes returns the probes that surely pass in a stage, by their translation, and all that may.
func (m *Model) outcomes(stage probe.Stage) (sure map[translation]bdd.Set, all bdd.Set) {
	sure = map[translation]bdd.Set{}
	for w, set := range m.passed[stage] {
		all = m.Or(all, set)
		if !w.unsure {
			sure[w.translation] = m.Or(sure[w.translation], set)
		}
	}
	return sure, all
}

// masked returns the probes that pass with another source.
func (m *Model) masked() (all bdd.Set) {
	for w, set := range m.passed[probe.Opening] {
		if w.src.IsValid() {
			all = m.Or(all, set)
		}
	}
	return all
}

// unlike returns the probes with which two models do different things in some stage.
func (m *Model) unlike(other *Model) (set bdd.Set) {
	for stage := range probe.Stages {
		mine, myAll := m.outcomes(stage)
		theirs, theirAll := other.outcomes(stage)
		set = m.Or(set, m.Or(m.Minus(myAll, theirAll), m.Minus(theirAll, myAll)))
		for _, t := range slices.Concat(slices.Collect(maps.Keys(mine)), slices.Collect(maps.Keys(theirs))) {
			set = m.Or(set, m.Or(m.Minus(mine[t], theirs[t]), m.Minus(theirs[t], mine[t])))
		}
	}
	return set
}
