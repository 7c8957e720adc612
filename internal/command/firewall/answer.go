package firewall

import (
	"cmp"
	"net/netip"
	"slices"

	"twice/internal/lab/star"
	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
	"twice/internal/results"
)

// answer is what the kernel did with one packet.
type answer struct {
	passed, local bool
	out           uint8
	src, dst      netip.Addr
	port          uint16
	translation   results.Translation

	decidedBy, translatedBy *results.Rule

	// upset is set where the answer says nothing for sure, mostly as a rule of the
	// mood Rate did not do what it does for a first packet.
	upset bool
	// limiter is such a rule that may change its mind under load.
	limiter   *listing.Rule
	alters    bool
	untracked bool
	chancy    bool // it met a rule of the mood Chance
	varies    bool // its translation may be another in each lab
	rules     int32
}

// conversation has an answer for each stage that was sent.
type conversation []answer

func (c conversation) chancy() bool {
	return slices.ContainsFunc(c, func(a answer) bool { return a.chancy })
}

// answered reports whether a connection can be established.
func (c conversation) answered() bool {
	return len(c) > int(probe.Established) && c[probe.Reply].passed && c[probe.Established].passed
}

// limiter returns a rule that may turn a load of such conversations away, or nil.
// One that recalls does that only if the packets also alter what it recalls.
func (c conversation) limiter() *listing.Rule {
	for _, a := range c[:min(len(c), int(probe.Related))] {
		if a.limiter != nil && (a.alters || !a.limiter.Recalls) {
			return a.limiter
		}
	}
	return nil
}

func (s *subject) hear(p probe.Packet, seen []star.Seen) conversation {
	c := make(conversation, len(seen))
	for stage, got := range seen {
		a, way := &c[stage], s.book.Follow(got.Steps)
		a.passed, a.local, a.translation = got.Passed, way.Local, results.Untranslated
		if !a.local {
			a.decidedBy = s.shared(way.DecidedBy)
		}
		for _, stretch := range s.stretches(way) {
			s.read(a, p, probe.Stage(stage), stretch)
		}
		if !got.Passed {
			continue
		}
		// Later packets are translated as the first was.
		first := seen[0].Arrival
		a.out, a.src, a.dst, a.port = uint8(got.Arrival.Out), first.Src, first.Dst, first.DstPort
		newSrc := first.Src != p.Src || first.SrcPort != p.SrcPort
		newDst := first.Dst != p.Dst || first.DstPort != p.DstPort
		a.translation = results.TranslationOf(newSrc, newDst)
		a.varies, a.translatedBy = c[0].varies, c[0].translatedBy
	}
	return c
}

func (s *subject) read(a *answer, p probe.Packet, stage probe.Stage, met stretch) {
	a.rules += int32(len(met.rules))
	first, last := met.rules[0], met.rules[len(met.rules)-1]
	if met.matched {
		s.matched[last] = true
		a.alters = a.alters || last.Alters
		a.untracked = a.untracked || last.Does(listing.NoTrack)
		if last.Does(listing.DNAT, listing.SNAT) {
			a.translatedBy = cmp.Or(a.translatedBy, s.shared(s.place(last)))
			a.varies = a.varies || last.Seeded
		}
		if a.local && last.Does(listing.Drop) { // as a redirection does
			a.decidedBy = s.shared(s.place(last))
		}
	}
	for _, r := range s.moody[last.Chain] {
		if r.Index < first.Index || r.Index > last.Index {
			continue
		}
		matched, expected := met.matched && r == last, s.models[p.Version().IP].Expects(r, stage, p)
		switch r.Mood {
		case listing.Rate:
			a.upset = a.upset || matched != (expected && !r.Restless)
			if expected && (a.limiter == nil || a.limiter.Recalls) {
				a.limiter = r
			}
		case listing.Chance:
			a.chancy = true
			a.upset = a.upset || expected && r.Seeded && !r.Does(listing.DNAT, listing.SNAT)
		}
	}
}
