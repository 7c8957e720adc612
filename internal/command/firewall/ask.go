package firewall

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"twice/internal/lab/star"
	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
	"twice/internal/plan/reach"
	"twice/internal/plan/rulefile"
	"twice/internal/results"
	"twice/internal/trial/fate"
)

// subject is a rule file under inquiry.
type subject struct {
	file   *rulefile.File
	name   string
	rules  *listing.Ruleset
	models map[int]*reach.Model
	moody  map[*listing.Chain][]*listing.Rule // those that act

	witnessed map[int][]probe.Packet // by IP version, once asked for

	book    *fate.Book
	places  map[rulefile.Place]*results.Rule
	answers map[probe.Packet]conversation // the first to each probe
	matched map[*listing.Rule]bool
	met     [2][]meeting // by the main path's new and established packets
	priced  bool
}

// witnesses returns the model's, which take long to work out.
func (s *subject) witnesses(ip int) []probe.Packet {
	if _, known := s.witnessed[ip]; !known {
		s.witnessed[ip] = s.models[ip].Witnesses()
	}
	return slices.Clone(s.witnessed[ip])
}

// place is that of the outermost rule, for one in a chain without a name.
func (s *subject) place(r *listing.Rule) rulefile.Place {
	for r.Chain.Within != nil {
		r = r.Chain.Within
	}
	return s.book.Place(r.Chain.ChainID, r.Index)
}

// stretch is a fate.Stretch in the listing.
type stretch struct {
	rules   []*listing.Rule
	base    *listing.Chain
	matched bool // the last of them
}

// stretches also finds the chains that the kernel has named itself.
func (s *subject) stretches(way fate.Way) (all []stretch) {
	unnamed := map[listing.ChainID]*listing.Chain{}
	for _, met := range way.Stretches {
		chain := cmp.Or(s.rules.Chain(met.Chain), unnamed[met.Chain])
		if chain == nil || met.To > len(chain.Rules) {
			continue
		}
		all = append(all, stretch{chain.Rules[met.From:met.To], s.rules.Chain(met.Base), met.Matched})
		if last := chain.Rules[met.To-1]; met.Target != "" && len(last.Branches) == 1 {
			actions := last.Branches[0].Actions
			id := listing.ChainID{Family: chain.Family, Table: chain.Table, Name: met.Target}
			unnamed[id] = s.rules.Target(last, actions[len(actions)-1])
		}
	}
	return all
}

// line falls back on the rule's chain and its listing, where the file's lines could not be matched.
func (s *subject) line(r *listing.Rule) results.Rule {
	line := *cmp.Or(fate.RuleAt(s.place(r)), &results.Rule{File: s.file.Name, Text: "in the chain " + r.Chain.Name + ":" + r.Copy})
	if r.Chain.Within != nil {
		line.Text = fmt.Sprintf("rule %d within %s", r.Index+1, line.Text)
	}
	return line
}

// shared returns one value for each place, since there are many answers.
func (s *subject) shared(place rulefile.Place) *results.Rule {
	if s.places[place] == nil {
		s.places[place] = fate.RuleAt(place)
	}
	return s.places[place]
}

func (s *subject) packets() (n int) {
	for _, c := range s.answers {
		n += len(c)
	}
	return n
}

// send gives probes to a new lab, and shows what became of each.
func (q *Inquiry) send(ctx context.Context, s *subject, probes []probe.Packet, show func(probe.Packet, []star.Seen)) error {
	if len(probes) == 0 {
		return nil
	}
	return q.inLab(ctx, s, func(lab *star.Lab) error {
		chains, err := lab.Watch(ctx)
		if err != nil {
			return err
		}
		s.book = fate.NewBook(s.file, chains, q.versions[0], true)
		if s.places == nil {
			s.places = map[rulefile.Place]*results.Rule{}
		}
		for _, p := range probes {
			seen, err := lab.Converse(p)
			if err = cmp.Or(err, context.Cause(ctx)); err != nil {
				return err
			}
			show(p, seen)
		}
		return nil
	})
}

// ask sends those of the probes that a subject has not answered yet.
func (q *Inquiry) ask(ctx context.Context, s *subject, probes []probe.Packet) error {
	probes = slices.DeleteFunc(slices.Clone(probes), func(p probe.Packet) bool { return s.answers[p] != nil })
	if err := q.send(ctx, s, probes, func(p probe.Packet, seen []star.Seen) { s.answers[p] = s.hear(p, seen) }); err != nil {
		return err
	}
	// One that was merely unlucky would stand for a path that is closed.
	unlucky := slices.DeleteFunc(probes, func(p probe.Packet) bool {
		return !s.answers[p].chancy() || s.answers[p].answered() || !p.Plain()
	})
	return q.send(ctx, s, slices.Repeat(unlucky, 3), func(p probe.Packet, seen []star.Seen) {
		if c := s.hear(p, seen); c.answered() || c[0].passed && !s.answers[p][0].passed {
			s.answers[p] = c
		}
	})
}

// cover gives a subject a probe for each rule, and then more for those that none has matched. It returns them all.
func (q *Inquiry) cover(ctx context.Context, s *subject) ([]probe.Packet, error) {
	var all reach.List
	for _, ip := range q.versions {
		all.Add(s.witnesses(ip)...)
	}
	if err := q.ask(ctx, s, all.Probes); err != nil {
		return nil, err
	}
	for _, ip := range q.versions {
		rules := s.rules.Forwarding(ip)
		thieves := slices.DeleteFunc(slices.Clone(rules), func(r *listing.Rule) bool {
			return !s.matched[r] || !r.Delicate() || !r.Acts()
		})
		for _, r := range rules {
			if !s.matched[r] {
				all.Add(s.models[ip].Again(r, thieves)...)
			}
		}
	}
	return all.Probes, q.ask(ctx, s, all.Probes)
}
