package firewall

import (
	"cmp"
	"context"
	"net/netip"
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

	book    *fate.Book
	places  map[rulefile.Place]*results.Rule
	answers map[probe.Packet]conversation // the first to each probe
	matched map[*listing.Rule]bool
	met     [2][]meeting // by the main path's new and established packets
	priced  bool
}

// answer is what the kernel did with one packet.
type answer struct {
	passed, local bool
	out           uint8
	src, dst      netip.Addr
	port          uint16
	translation   results.Translation

	decidedBy, translatedBy *results.Rule

	// upset is set where a rule of the mood Rate did not do what it does for a first packet.
	upset bool
	// limited is set where such a rule would change its mind under load. One that
	// recalls does that only if the packet also alters what it recalls.
	limited, recalled, alters bool
	untracked                 bool
	chancy                    bool // it met a rule of the mood Chance
	varies                    bool // the kernel chose its translation
	rules                     int32
}

// conversation has an answer for each stage that was sent.
type conversation []answer

func (s *subject) place(r *listing.Rule) rulefile.Place {
	return s.book.Place(r.Chain.ChainID, r.Index)
}

// line falls back on the rule's place in its chain, as nft makes rules that no line stands for alone.
func (s *subject) line(r *listing.Rule) results.Rule {
	return *cmp.Or(fate.RuleAt(s.place(r)), &results.Rule{File: s.file.Name, Text: "in the chain " + r.Chain.Name + ":" + r.Copy})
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
		if s.book = fate.NewBook(s.file, chains, q.versions[0], true); s.places == nil {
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
	return q.send(ctx, s, probes, func(p probe.Packet, seen []star.Seen) { s.answers[p] = s.hear(p, seen) })
}

func (s *subject) hear(p probe.Packet, seen []star.Seen) conversation {
	c := make(conversation, len(seen))
	for stage, got := range seen {
		a, way := &c[stage], s.book.Follow(got.Steps)
		a.passed, a.local, a.translation = got.Passed, way.Local, results.Untranslated
		if !a.local {
			a.decidedBy = s.shared(way.DecidedBy)
		}
		for _, stretch := range way.Stretches {
			s.read(a, p, probe.Stage(stage), stretch)
		}
		if !got.Passed {
			continue
		}
		// Later packets are translated as the first was.
		first := seen[0].Arrival
		a.out, a.src, a.dst, a.port = uint8(got.Arrival.Out), first.Src, first.Dst, first.DstPort
		a.translation = results.TranslationOf(first.Src != p.Src || first.SrcPort != p.SrcPort, first.Dst != p.Dst || first.DstPort != p.DstPort)
		a.varies, a.translatedBy = c[0].varies, c[0].translatedBy
	}
	return c
}

func (s *subject) read(a *answer, p probe.Packet, stage probe.Stage, stretch fate.Stretch) {
	chain := s.rules.Chain(stretch.Chain)
	if chain == nil || stretch.To > len(chain.Rules) { // one without a name
		return
	}
	a.rules += int32(stretch.To - stretch.From)
	last := chain.Rules[stretch.To-1]
	if stretch.Matched {
		s.matched[last] = true
		a.alters, a.untracked = a.alters || last.Alters, a.untracked || last.Does(listing.NoTrack)
	}
	if stretch.Matched && last.Does(listing.DNAT, listing.SNAT) {
		a.translatedBy, a.varies = cmp.Or(a.translatedBy, s.shared(s.place(last))), a.varies || last.Varies
	}
	if stretch.Matched && a.local {
		a.decidedBy = nil
		if last.Does(listing.Drop) { // as a redirection does
			a.decidedBy = s.shared(s.place(last))
		}
	}
	for _, r := range s.moody[chain] {
		if r.Index < stretch.From || r.Index >= stretch.To {
			continue
		}
		matched, expected := stretch.Matched && r == last, s.models[p.Version().IP].Expects(r, stage, p)
		switch r.Mood {
		case listing.Rate:
			a.upset = a.upset || matched != (expected && !r.Restless)
			a.limited, a.recalled = a.limited || expected && !r.Recalls, a.recalled || expected
		case listing.Chance:
			a.chancy = true
		}
	}
}

// cover gives a subject a probe for each rule, and then more for those that none has matched. It returns them all.
func (q *Inquiry) cover(ctx context.Context, s *subject) ([]probe.Packet, error) {
	var all reach.List
	for _, ip := range q.versions {
		all.Add(s.models[ip].Witnesses()...)
	}
	if err := q.ask(ctx, s, all.Probes); err != nil {
		return nil, err
	}
	for _, ip := range q.versions {
		rules := s.rules.Forwarding(ip)
		thieves := slices.DeleteFunc(slices.Clone(rules), func(r *listing.Rule) bool { return !s.matched[r] || !r.Delicate() || !r.Acts() })
		for _, r := range rules {
			if !s.matched[r] {
				all.Add(s.models[ip].Again(r, thieves)...)
			}
		}
	}
	return all.Probes, q.ask(ctx, s, all.Probes)
}
