package reach

import (
	"cmp"
	"maps"
	"slices"

	"twice/internal/base/bdd"
	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
)

// maxWorlds bounds the work where rules give out thousands of translations or marks.
const maxWorlds = 400

// crowd is probes, by the world that they are in.
type crowd map[world]bdd.Set

// A target is one branch of a rule. A rule without branches has one, too.
type target struct {
	rule   *listing.Rule
	branch int
}

// Model is what a rule set is expected to do with each probe, while its moody rules are calm.
type Model struct {
	*Space
	Rules *listing.Ruleset
	// Crowded is set where some probes were not followed to the end.
	Crowded bool

	hits   [probe.Stages]map[target]bdd.Set // the probes that come to each, and match
	passed [probe.Stages]crowd
}

// Model follows all probes through a rule set.
func (s *Space) Model(rules *listing.Ruleset) *Model {
	m := &Model{Space: s, Rules: rules}
	m.follow(probe.Opening, crowd{{state: listing.Invalid}: s.valid})
	for stage := probe.Reply; stage < probe.Stages; stage++ {
		opened := crowd{}
		for w, set := range m.passed[probe.Opening] {
			if w.state == listing.New {
				w.state, w.mark = listing.Invalid, 0
				m.join(opened, w, s.And(set, s.opening()))
			}
		}
		m.follow(stage, opened)
	}
	return m
}

func (m *Model) join(c crowd, w world, set bdd.Set) {
	if _, known := c[w]; !known && len(c) >= maxWorlds {
		m.Crowded = true
	} else if set != bdd.None {
		c[w] = m.Or(c[w], set)
	}
}

func (m *Model) merge(c, more crowd) crowd {
	for w, set := range more {
		m.join(c, w, set)
	}
	return c
}

// A journey takes one stage's packets through the hooks.
type journey struct {
	*Model
	view                   // less its world
	accepted, natted crowd // by the base chain in hand
}

// The priorities at which the kernel tracks and translates. All of NAT's chains run there, whatever their own.
const trackAt, dnatAt, snatAt = -200, -100, 100

func (m *Model) follow(stage probe.Stage, c crowd) {
	m.hits[stage] = map[target]bdd.Set{}
	j := &journey{Model: m, view: view{stage: stage}}
	for _, hook := range listing.Hooks {
		var filters, nats []*listing.Chain
		for _, chain := range m.Rules.Chains {
			switch {
			case chain.Hook != hook || !chain.Sees(m.IP):
			case chain.NAT:
				nats = append(nats, chain)
			default:
				filters = append(filters, chain)
			}
		}
		for _, chains := range [][]*listing.Chain{filters, nats} {
			slices.SortStableFunc(chains, func(a, b *listing.Chain) int { return cmp.Compare(a.Priority, b.Priority) })
		}
		upTo := func(priority int) {
			for ; len(filters) > 0 && filters[0].Priority < priority; filters = filters[1:] {
				c = j.base(filters[0], c)
			}
		}
		switch hook {
		case "prerouting":
			upTo(trackAt)
			c = j.track(c)
			upTo(dnatAt)
			c, j.pastDNAT = j.translate(nats, c), true
		case "forward":
			c, j.routed = j.route(c), true
		case "postrouting":
			upTo(snatAt)
			c, j.pastSNAT = j.translate(nats, c), true
		}
		upTo(1<<31 - 1)
	}
	m.passed[stage] = c
}

func (j *journey) in(w world) view {
	v := j.view
	v.world = w
	return v
}

func (j *journey) track(c crowd) crowd {
	tracked := crowd{}
	invalid, untracked := j.states()
	for w, set := range c {
		become := func(state int, set bdd.Set) {
			w := w
			w.state = state
			j.join(tracked, w, set)
		}
		switch {
		case w.state == listing.Untracked:
			become(listing.Untracked, set)
		case j.stage == probe.Related:
			become(listing.Related, set)
		case j.stage != probe.Opening:
			become(listing.Established, set)
		default:
			become(listing.Invalid, j.And(set, invalid))
			become(listing.Untracked, j.And(set, untracked))
			become(listing.New, j.Minus(set, j.Or(invalid, untracked)))
		}
	}
	return tracked
}

// route leaves out what the device takes for itself.
func (j *journey) route(c crowd) crowd {
	forwarded := crowd{}
	for w, set := range c {
		j.join(forwarded, w, j.Minus(set, j.passing(j.in(w), listing.Test{Key: listing.Own, Range: bdd.Only(bdd.N(1))})))
	}
	return forwarded
}

// translate takes new connections through NAT's chains, until one of them translates.
func (j *journey) translate(chains []*listing.Chain, c crowd) crowd {
	fresh := maps.Clone(c)
	maps.DeleteFunc(fresh, func(w world, _ bdd.Set) bool { return w.state != listing.New })
	maps.DeleteFunc(c, func(w world, _ bdd.Set) bool { return w.state == listing.New })
	j.natted = c
	for _, chain := range chains {
		fresh = j.base(chain, fresh)
	}
	return j.merge(c, fresh)
}

// base returns the probes that a base chain accepts.
func (j *journey) base(chain *listing.Chain, c crowd) crowd {
	j.accepted = crowd{}
	if chain.Devices != nil {
		var ports []listing.Test
		for _, name := range chain.Devices {
			ports = append(ports, listing.Test{Key: map[string]listing.Key{"ingress": listing.In, "egress": listing.Out}[chain.Hook], Name: name})
		}
		here, all := j.passing(j.view, ports...), c
		c = crowd{}
		for w, set := range all {
			j.join(c, w, j.And(set, here))
			j.join(j.accepted, w, j.Minus(set, here))
		}
	}
	if c = j.enter(chain, c); !chain.Drops {
		j.merge(j.accepted, c)
	}
	return j.accepted
}

// enter returns the probes that come back from a chain. It uses c up.
func (j *journey) enter(chain *listing.Chain, c crowd) crowd {
	returned := crowd{}
	for i := 0; chain != nil && i < len(chain.Rules) && len(c) > 0; i++ {
		r := chain.Rules[i]
		taken := make([]crowd, max(1, len(r.Branches)))
		for w, set := range c {
			j.sort(r, w, set, c, taken)
		}
		for b, some := range taken {
			if some != nil {
				j.merge(c, j.act(r, r.Branches[b].Actions, some, returned))
			}
		}
	}
	return j.merge(returned, c)
}

// sort moves the probes of one world that a rule acts on from c to its branches.
func (j *journey) sort(r *listing.Rule, w world, set bdd.Set, c crowd, taken []crowd) {
	v := j.in(w)
	matching := j.matching(v, r)
	for b := range taken {
		test := matching
		if b < len(r.Branches) && test != bdd.None {
			test = j.And(test, j.remembered(v, r.Branches[b].When))
		}
		hit := j.And(set, test)
		if hit == bdd.None {
			continue
		}
		j.hits[j.stage][target{r, b}] = j.Or(j.hits[j.stage][target{r, b}], hit)
		if !r.Acts() {
			continue
		}
		went := w
		if r.Unsure || r.Restless || r.Mood == listing.Time || r.Mood == listing.Chance {
			went.unsure = true
		} else if c[w] = j.Minus(c[w], test); c[w] == bdd.None {
			delete(c, w)
		}
		if taken[b] == nil {
			taken[b] = crowd{}
		}
		j.join(taken[b], went, hit)
	}
}

// act returns the probes that go on to the next rule.
func (j *journey) act(r *listing.Rule, actions []listing.Action, c, returned crowd) crowd {
	for _, a := range actions {
		before := c
		c = crowd{}
		for w, set := range before {
			j.join(c, j.changed(w, a), set)
		}
		switch a.Verb {
		case listing.Jump:
			c = j.enter(j.Rules.Target(r, a), c)
		case listing.Goto:
			j.merge(returned, j.enter(j.Rules.Target(r, a), c))
		case listing.Return:
			j.merge(returned, c)
		case listing.Accept:
			j.merge(j.accepted, c)
		case listing.DNAT, listing.SNAT:
			j.merge(j.natted, c)
		}
		if a.Verb >= listing.Accept && a.Verb != listing.Jump {
			return nil
		}
	}
	return c
}

func (j *journey) changed(w world, a listing.Action) world {
	switch a.Verb {
	case listing.NoTrack:
		if w.state == listing.Invalid { // as each is before the tracker
			w.state = listing.Untracked
		}
	case listing.DNAT:
		w.dst, w.port = a.Address, a.Port
	case listing.SNAT:
		if w.src = a.Address; a.Masquerade {
			w.src = j.Device
		}
	case listing.SetMark:
		marks := map[listing.Key]*uint32{listing.Mark: &w.mark, listing.ConnMark: &w.connMark}
		to := marks[a.To]
		*to = *to&a.Keep ^ *cmp.Or(marks[a.From], to)&a.Take ^ a.Flip
	}
	return w
}

// Expects reports whether a probe comes to a rule in a stage, and meets its conditions.
func (m *Model) Expects(r *listing.Rule, stage probe.Stage, p probe.Packet) bool {
	return m.has(m.hit(r, stage), valuesOf(p))
}

func (m *Model) hit(r *listing.Rule, stage probe.Stage) (set bdd.Set) {
	for b := range max(1, len(r.Branches)) {
		set = m.Or(set, m.hits[stage][target{r, b}])
	}
	return set
}

// Reaching returns, for each stage, the probes that come to any of some rules and match.
// Two models of one Space agree where these are equal.
func (m *Model) Reaching(some func(*listing.Rule) bool) (sets [probe.Stages]bdd.Set) {
	for stage, hits := range m.hits {
		for t, set := range hits {
			if some(t.rule) {
				sets[stage] = m.Or(sets[stage], set)
			}
		}
	}
	return sets
}

// Follows reports whether packets after a connection's first come to a rule and match.
func (m *Model) Follows(r *listing.Rule) bool {
	return m.hit(r, probe.Reply) != bdd.None || m.hit(r, probe.Established) != bdd.None || m.hit(r, probe.Related) != bdd.None
}

// Crosses reports whether any probe that matches the earlier of two rules in a chain could match the later.
func (m *Model) Crosses(earlier, later *listing.Rule) bool {
	for stage := range probe.Stages {
		for _, state := range []int{listing.Invalid, listing.Established, listing.Related, listing.New, listing.Untracked} {
			possible := (stage == probe.Opening) == (state != listing.Established && state != listing.Related)
			v := view{world: world{state: state}, stage: stage, routed: true}
			if possible && m.And(m.hit(earlier, stage), m.And(m.matching(v, earlier), m.matching(v, later))) != bdd.None {
				return true
			}
		}
	}
	return false
}

// outcomes returns the probes that surely pass in a stage, by their translation, and all that may.
func (m *Model) outcomes(stage probe.Stage) (sure map[translation]bdd.Set, all bdd.Set) {
	sure = map[translation]bdd.Set{}
	for w, set := range m.passed[stage] {
		if all = m.Or(all, set); !w.unsure {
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
