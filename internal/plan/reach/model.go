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

// both is the probes that are in two sets. Working that out for every rule would take too much room.
type both [2]bdd.Set

// Model is what a rule set is expected to do with each probe, as long as no limit is used up.
type Model struct {
	*Space
	Rules *listing.Ruleset
	// Crowded is set where some probes were not followed to the end.
	Crowded bool

	hits   [probe.Stages]map[target][]both // the probes that come to each, and match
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
	view         // less its world
	natted crowd // by the chains of NAT in hand

	effects  map[entry]*effect
	finished []*effect // each after those that it calls
}

// The priorities at which the kernel tracks and translates. All of NAT's chains run there, whatever their own.
const trackAt, dnatAt, snatAt = -200, -100, 100

func (m *Model) follow(stage probe.Stage, c crowd) {
	j := &journey{Model: m, view: view{stage: stage}, natted: crowd{}, effects: map[entry]*effect{}}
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
	j.record()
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
	j.natted = crowd{}
	return j.merge(c, fresh)
}

// base returns the probes that a base chain accepts.
func (j *journey) base(chain *listing.Chain, c crowd) crowd {
	accepted := crowd{}
	if chain.Devices != nil {
		key := listing.In
		if chain.Hook == "egress" {
			key = listing.Out
		}
		var ports []listing.Test
		for _, name := range chain.Devices {
			ports = append(ports, listing.Test{Key: key, Name: name})
		}
		here, all := j.passing(j.view, ports...), c
		c = crowd{}
		for w, set := range all {
			j.join(c, w, j.And(set, here))
			j.join(accepted, w, j.Minus(set, here))
		}
	}
	for w, set := range c {
		e := j.effect(chain, w)
		e.entering = j.Or(e.entering, set)
		j.narrow(accepted, e.accepted, set)
		j.narrow(j.natted, e.natted, set)
		if !chain.Drops {
			j.narrow(accepted, e.returned, set)
		}
	}
	return accepted
}

// narrow adds those of some probes to c that are in a set.
func (m *Model) narrow(c, some crowd, set bdd.Set) {
	for w, others := range some {
		m.join(c, w, m.And(others, set))
	}
}

// record works out who enters the chains that others call, and so who hits each rule.
func (j *journey) record() {
	hits := map[target][]both{}
	for _, e := range slices.Backward(j.finished) { // callers first
		if e.entering == bdd.None {
			continue
		}
		for called, when := range e.calls {
			called.entering = j.Or(called.entering, j.And(e.entering, when))
		}
		for t, set := range e.hits {
			hits[t] = append(hits[t], both{e.entering, set})
		}
	}
	j.hits[j.stage] = hits
}
