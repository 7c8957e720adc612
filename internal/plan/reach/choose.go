package reach

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"twice/internal/base/bdd"
	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
)

// List is probes in their order, each once.
type List struct {
	Probes []probe.Packet
	has    map[probe.Packet]bool
}

// Add appends those that are new.
func (l *List) Add(probes ...probe.Packet) {
	if l.has == nil {
		l.has = map[probe.Packet]bool{}
	}
	for _, p := range probes {
		if !l.has[p] {
			l.has[p] = true
			l.Probes = append(l.Probes, p)
		}
	}
}

// add adds the likeliest probe of a set, which is made in a Scratch.
func (s *Space) add(l *List, build func() bdd.Set) {
	s.Scratch(func() {
		if set := build(); set != bdd.None {
			l.Add(s.packet(s.pick(set)))
		}
	})
}

// Wish narrows the probes down. Its zero fields leave the choice open.
type Wish struct {
	In, Out  string
	Src, Dst netip.Prefix
	Protocol uint8
	Port     uint16
}

// Fits reports whether a wish can be met in an IP version.
func (w Wish) Fits(ip int) bool {
	fits := func(p netip.Prefix) bool { return !p.IsValid() || p.Addr().Is4() == (ip == 4) }
	return fits(w.Src) && fits(w.Dst)
}

// wished returns the probes that meet a wish, and that the generator could send as a load.
func (s *Space) wished(w Wish) bdd.Set {
	set := s.every(s.valid, s.opening(), s.among(listing.Protocol, probe.TCP, probe.UDP),
		s.among(listing.DSCP, 0), s.among(listing.TTL, probe.TTL), s.between(listing.Length, int(s.Shortest()), int(s.Shortest())),
		s.between(listing.SrcPort, ClientPort, ClientPort), s.within(listing.MAC, bdd.Only(bdd.FromBytes(DefaultMAC[:]))))
	for key, name := range map[listing.Key]string{listing.In: w.In, listing.Out: w.Out} {
		if name != "" {
			set = s.And(set, s.passing(view{routed: true}, listing.Test{Key: key, Name: name}))
		}
	}
	for key, prefix := range map[listing.Key]netip.Prefix{listing.Src: w.Src, listing.Dst: w.Dst} {
		if prefix.IsValid() {
			set = s.And(set, s.within(key, bdd.Block(prefix)))
		}
	}
	if w.Protocol != 0 {
		set = s.And(set, s.among(listing.Protocol, w.Protocol))
	}
	if w.Port != 0 {
		set = s.And(set, s.between(listing.DstPort, int(w.Port), int(w.Port)))
	}
	return set
}

// Usual returns probes that meet a wish, between each pair of ports. First comes the likeliest
// for each pair, and then the likeliest that the models expect to pass.
func (s *Space) Usual(w Wish, models ...*Model) []probe.Packet {
	const mostPairs = 1000
	if !w.Fits(s.IP) {
		return nil
	}
	wished := s.wished(w)
	goals := []bdd.Set{wished, wished} // the second is answered, too
	for _, m := range models {
		_, opened := m.outcomes(probe.Opening)
		_, answered := m.outcomes(probe.Reply)
		goals[0], goals[1] = s.And(goals[0], opened), s.every(goals[1], opened, answered)
	}
	for _, m := range models {
		goals = append(goals, s.And(goals[1], m.masked()))
	}
	var first, others List
	for _, in := range s.ports(false, -1) {
		for _, out := range s.ports(!s.outside[int(in.Small())], int(in.Small())) {
			if len(first.Probes) >= mostPairs {
				break
			}
			pair := s.And(s.within(listing.In, bdd.Only(in)), s.within(listing.Out, bdd.Only(out)))
			s.add(&first, func() bdd.Set { return s.And(wished, pair) })
			for _, goal := range goals {
				s.add(&others, func() bdd.Set { return s.And(goal, pair) })
			}
		}
	}
	first.Add(others.Probes...)
	return first.Probes
}

// Outside reports whether a port seems to lead to the Internet.
func (s *Space) Outside(port int) bool { return s.outside[port] }

// targets yields each branch of the rules that forwarded packets can meet.
func (m *Model) targets() iter.Seq[target] {
	return func(yield func(target) bool) {
		for _, r := range m.Rules.Forwarding(m.IP) {
			for b := range max(1, len(r.Branches)) {
				if !yield(target{r, b}) {
					return
				}
			}
		}
	}
}

// Witnesses returns a probe for each rule and stage, which should come to the rule and match.
// Where there is such a probe that passes, it returns that too.
func (m *Model) Witnesses() []probe.Packet {
	var l List
	_, passed := m.outcomes(probe.Opening)
	for t := range m.targets() {
		for stage := range probe.Stages {
			m.add(&l, func() bdd.Set { return m.hitting(t, stage) })
		}
		if t.rule.Does(listing.DNAT, listing.SNAT, listing.SetMark, listing.NoTrack) {
			m.add(&l, func() bdd.Set { return m.And(m.hitting(t, probe.Opening), passed) })
		}
		if t.rule.Does(listing.DNAT) { // which is mostly meant for the device's own address
			m.add(&l, func() bdd.Set { return m.every(m.hitting(t, probe.Opening), passed, m.among(listing.Own, 1)) })
		}
	}
	return l.Probes
}

// alone returns the probes that would match a target if they came to it as they were sent.
func (m *Model) alone(t target) bdd.Set {
	v := view{world: world{state: listing.New}, routed: true}
	set := m.And(m.valid, m.matching(v, t.rule))
	if t.branch < len(t.rule.Branches) {
		set = m.And(set, m.remembered(v, t.rule.Branches[t.branch].When))
	}
	return set
}

// Again returns further probes for a rule that none has matched. They keep clear of the
// rules that took earlier probes against the model's expectation.
func (m *Model) Again(r *listing.Rule, thieves []*listing.Rule) []probe.Packet {
	var l List
	for stage := range probe.Stages {
		m.Scratch(func() {
			set := m.hit(r, stage)
			for i := 0; i < len(thieves) && set != bdd.None; i++ {
				set = cmp.Or(m.Minus(set, m.hit(thieves[i], stage)), set)
			}
			if set != bdd.None {
				first := m.pick(set)
				l.Add(m.packet(first))
				// Some rules remember addresses.
				m.add(&l, func() bdd.Set { return m.Minus(set, m.within(listing.Src, bdd.Only(first[listing.Src]))) })
			}
		})
	}
	m.add(&l, func() bdd.Set { return m.alone(target{rule: r}) })
	return l.Probes
}

// tests yields a condition's. Of a large set it yields a sample.
func tests(c *listing.Condition) iter.Seq[listing.Test] {
	const sample = 32
	return func(yield func(listing.Test) bool) {
		for i := 0; c != nil && i < len(c.Choices); i += 1 + len(c.Choices)/sample {
			for _, t := range c.Choices[i] {
				if !yield(t) {
					return
				}
			}
		}
	}
}

// witness returns the first that Witnesses has for a target, or else a probe that would match it alone.
func (m *Model) witness(t target) (v values, stage probe.Stage, found bool) {
	m.Scratch(func() {
		set := bdd.None
		for stage = range probe.Stages {
			set = m.hitting(t, stage)
			if set != bdd.None {
				break
			}
		}
		if set == bdd.None {
			set, stage = m.alone(t), probe.Opening
		}
		if found = set != bdd.None; found {
			v = m.pick(set)
		}
	})
	return v, stage, found
}

// Edges returns probes that differ from a rule's witness in one field, and there lie
// at the ends of the rule's ranges or just beyond them. They need no model to be right.
func (m *Model) Edges() []probe.Packet {
	var l List
	for t := range m.targets() {
		witness, stage, found := m.witness(t)
		if !found || !t.rule.Acts() {
			continue
		}
		l.Add(m.packet(witness))
		conditions := t.rule.Conditions
		if t.branch < len(t.rule.Branches) {
			conditions = append(slices.Clip(conditions), t.rule.Branches[t.branch].When)
		}
		for _, c := range conditions {
			for test := range tests(c) {
				from := m.source(view{stage: stage}, test.Key)
				if from.fixed || from.field >= listing.Fields {
					continue
				}
				for _, edge := range m.edges(test) {
					v := witness
					v[from.field] = edge
					if m.has(m.valid, v) {
						l.Add(m.packet(v))
					}
				}
			}
		}
	}
	return l.Probes
}

func (s *Space) edges(t listing.Test) []bdd.Number {
	switch t.Key {
	case listing.In, listing.Out:
		return numbers(len(s.Ports)-2, len(s.Ports)-1) // which no rule names
	case listing.Protocol:
		return numbers(probe.TCP, probe.UDP, int(s.ICMP))
	case listing.Flags:
		return numbers(probe.SYN, probe.ACK, probe.SYN|probe.ACK)
	}
	return []bdd.Number{t.Low.Plus(-1), t.Low, t.High, t.High.Plus(1)}
}

// Unlike returns probes with which two models do different things, spread over their rules.
func (m *Model) Unlike(other *Model) []probe.Packet {
	const most = 3000
	var l List
	unlike := m.unlike(other)
	m.add(&l, func() bdd.Set { return unlike })
	for _, model := range []*Model{m, other} {
		for t := range model.targets() {
			if unlike == bdd.None || !t.rule.Acts() {
				continue
			}
			for stage := probe.Opening; stage < probe.Stages && len(l.Probes) < most; stage++ {
				m.add(&l, func() bdd.Set { return m.And(unlike, model.hitting(t, stage)) })
			}
		}
	}
	return l.Probes
}
