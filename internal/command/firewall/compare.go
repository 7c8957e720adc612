package firewall

import (
	"cmp"
	"context"
	"slices"

	"twice/internal/lab/star"
	"twice/internal/packet/probe"
	"twice/internal/plan/reach"
	"twice/internal/results"
)

// unlike reports whether two answers differ. The source port is the kernel's choice.
func (a answer) unlike(b answer) bool {
	if a.passed != b.passed || a.out != b.out {
		return true
	}
	if a.varies || b.varies {
		return a.translation != b.translation
	}
	return a.src != b.src || a.dst != b.dst || a.port != b.port
}

// calm returns the stages before a rule was upset.
func (c conversation) calm() conversation {
	if i := slices.IndexFunc(c, func(a answer) bool { return a.upset }); i >= 0 {
		return c[:i]
	}
	return c
}

// parting returns the first stage in which two conversations differ, or -1.
func parting(before, after conversation) int {
	for stage := range min(len(before), len(after)) {
		if before[stage].unlike(after[stage]) {
			return stage
		}
	}
	return -1
}

// A cause is what differences have in common that are told as one.
type cause struct {
	state                   string
	decidedBy, translatedBy [2]*results.Rule
}

func causeOf(p probe.Packet, stage int, before, after conversation) cause {
	a, b := before[stage], after[stage]
	c := cause{state: probe.Stage(stage).State(p), translatedBy: [2]*results.Rule{a.translatedBy, b.translatedBy}}
	if !a.passed || !b.passed {
		c.decidedBy = [2]*results.Rule{a.decidedBy, b.decidedBy}
		c.translatedBy = [2]*results.Rule{}
	}
	return c
}

// A suspect is a probe that seemed to show a difference, with each side's calm answers so far.
type suspect struct {
	probe.Packet
	repeats int
	heard   [2][]conversation
}

// A probe that meets chance is sent so often. An outcome is a difference if one side has it at least
// so many times and the other never, which equal odds bring about once in a million.
const repeats, often = 96, 20

// judge returns two conversations that show a difference, and the stage in which they do, or -1.
func (s *suspect) judge() (shown [2]conversation, stage int) {
	for side, heard := range s.heard {
		for _, c := range heard {
			alike := func(other conversation) bool { return parting(c, other) < 0 }
			times := len(slices.DeleteFunc(slices.Clone(heard), func(other conversation) bool { return !alike(other) }))
			if times >= min(often, len(heard)) && !slices.ContainsFunc(s.heard[1-side], alike) {
				shown[side], shown[1-side] = c, s.heard[1-side][0]
				return shown, parting(shown[0], shown[1])
			}
		}
	}
	return shown, -1
}

// compare returns the differences, and how many packets it took.
func (q *Inquiry) compare(ctx context.Context, before, after *subject) (_ []results.Difference, packets int, err error) {
	var foreseen, all reach.List
	for _, ip := range q.versions {
		foreseen.Add(before.models[ip].Unlike(after.models[ip])...)
	}
	// Those that the user would recognize come first, so that they stand for their cause.
	all.Add(q.likely...)
	all.Add(foreseen.Probes...)
	for _, s := range []*subject{before, after} {
		covering, err := q.cover(ctx, s)
		if err != nil {
			return nil, 0, err
		}
		all.Add(covering...)
	}
	for _, ip := range q.versions {
		all.Add(before.models[ip].Edges()...)
		all.Add(after.models[ip].Edges()...)
	}
	for _, s := range []*subject{before, after} {
		if err := q.ask(ctx, s, all.Probes); err != nil {
			return nil, 0, err
		}
	}
	for _, p := range all.Probes {
		packets += min(len(before.answers[p]), len(after.answers[p]))
	}
	differences, err := q.confirm(ctx, suspects(all.Probes, foreseen.Probes, before, after), before, after)
	return differences, packets, err
}

// suspects returns a few probes for each cause. Where a rule was upset, a foreseen difference may have stayed hidden.
func suspects(probes, foreseen []probe.Packet, before, after *subject) (all []*suspect) {
	const eachCause, most = 3, 2000
	added := map[probe.Packet]bool{}
	add := func(p probe.Packet) {
		if added[p] {
			return
		}
		added[p] = true
		s := &suspect{Packet: p, repeats: 1}
		if before.answers[p].chancy() || after.answers[p].chancy() {
			s.repeats = repeats
		}
		all = append(all, s)
	}
	var upset []probe.Packet
	counts := map[cause]int{}
	for _, p := range probes {
		a, b := before.answers[p], after.answers[p]
		if stage := parting(a, b); stage >= 0 && len(all) < most {
			c := causeOf(p, stage, a, b)
			counts[c]++
			if counts[c] > eachCause {
				continue
			}
			if parting(a.calm(), b.calm()) < 0 {
				upset = append(upset, p)
			} else {
				add(p)
			}
		}
	}
	for _, p := range foreseen {
		if a, b := before.answers[p], after.answers[p]; parting(a, b) < 0 && len(a.calm())+len(b.calm()) < len(a)+len(b) {
			add(p)
		}
	}
	// Chance may hide one, too.
	luck := map[[2]*results.Rule]int{}
	for _, p := range probes {
		a, b := before.answers[p], after.answers[p]
		lines := [2]*results.Rule{cmp.Or(a[0].translatedBy, a[0].decidedBy), cmp.Or(b[0].translatedBy, b[0].decidedBy)}
		if (a.chancy() || b.chancy()) && parting(a, b) < 0 && luck[lines] < eachCause && len(all) < most {
			luck[lines]++
			add(p)
		}
	}
	for _, p := range upset {
		add(p)
	}
	return all
}

// confirm asks again in new labs, where no limit has been used up. It returns one difference for each cause.
func (q *Inquiry) confirm(ctx context.Context, open []*suspect, sides ...*subject) ([]results.Difference, error) {
	const attempts = 4
	differences, told := []results.Difference{}, map[cause]bool{}
	for range attempts {
		var probes []probe.Packet
		byPacket := map[probe.Packet]*suspect{}
		for _, s := range open {
			byPacket[s.Packet] = s
			probes = append(probes, slices.Repeat([]probe.Packet{s.Packet}, s.repeats)...)
		}
		for i, side := range sides {
			err := q.send(ctx, side, probes, func(p probe.Packet, seen []star.Seen) {
				if c := side.hear(p, seen).calm(); len(c) > 0 {
					byPacket[p].heard[i] = append(byPacket[p].heard[i], c)
				}
			})
			if err != nil {
				return nil, err
			}
		}
		open = slices.DeleteFunc(open, func(s *suspect) bool {
			if min(len(s.heard[0]), len(s.heard[1])) < s.repeats {
				return false
			}
			if shown, stage := s.judge(); stage >= 0 {
				before, after := shown[0], shown[1]
				if c := causeOf(s.Packet, stage, before, after); !told[c] {
					told[c] = true
					differences = append(differences, results.Difference{
						Probe: q.probe(s.Packet), State: c.state,
						Before: outcome(s.Packet, before[stage]), After: outcome(s.Packet, after[stage]),
					})
				}
			}
			return true
		})
	}
	later := func(d results.Difference) int {
		return slices.Index([]string{"new", "reply", "established", "related", "untracked", "invalid"}, d.State)
	}
	slices.SortStableFunc(differences, func(a, b results.Difference) int { return later(a) - later(b) })
	return differences, nil
}
