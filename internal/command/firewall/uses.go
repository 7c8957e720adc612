package firewall

import (
	"cmp"
	"context"
	"math"
	"net/netip"
	"slices"

	"twice/internal/base/bdd"
	"twice/internal/base/lists"
	"twice/internal/lab/star"
	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
	"twice/internal/results"
)

// timed has the stages that stand for new and for established connections.
var timed = [2]probe.Stage{probe.Opening, probe.Established}

// meeting is a rule that the main path's packets come to from a base chain.
type meeting struct {
	rule *listing.Rule
	base *listing.Chain
	// How often a packet does that, and matches, on average.
	times, matches float64
	ns             *float64 // each time
}

// countUses follows some of the load's flows through each file.
func (q *Inquiry) countUses(ctx context.Context) error {
	const flows = 16
	var probes []probe.Packet
	for i := 0; i < flows && q.main != nil; i++ {
		p := *q.main
		p.SrcPort = uint16(firstClientPort + i*(lastClientPort-firstClientPort)/flows)
		p.Src = spread(q.wish.Src, p.Src, i, flows)
		if !p.Own { // the device has only the one address
			p.Dst = spread(q.wish.Dst, p.Dst, i, flows)
		}
		probes = append(probes, p)
	}
	for _, s := range q.subjects {
		index := map[visit]int{}
		err := q.send(ctx, s, probes, func(_ probe.Packet, seen []star.Seen) {
			for state, stage := range timed {
				if int(stage) < len(seen) {
					s.meet(state, seen[stage], 1.0/flows, index)
				}
			}
		})
		if err != nil {
			return err
		}
	}
	q.tally()
	return nil
}

// spread returns the i-th of n addresses across a prefix. The first is a, as are all without a prefix.
func spread(prefix netip.Prefix, a netip.Addr, i, n int) netip.Addr {
	if !prefix.IsValid() || i == 0 {
		return a
	}
	size := 1 << min(a.BitLen()-prefix.Bits(), 30)
	a, _ = netip.AddrFromSlice(bdd.Block(prefix).Low.Plus(size/n*i + size%n*i/n).Bytes(a.BitLen() / 8))
	return a
}

// visit tells one meeting from the others.
type visit struct {
	state int
	rule  *listing.Rule
	base  *listing.Chain
}

// meet adds a packet's way to a state's meetings, which index finds.
func (s *subject) meet(state int, seen star.Seen, weight float64, index map[visit]int) {
	for _, met := range s.stretches(s.book.Follow(seen.Steps)) {
		for i, r := range met.rules {
			key := visit{state, r, met.base}
			if _, known := index[key]; !known {
				index[key] = len(s.met[state])
				s.met[state] = append(s.met[state], meeting{rule: r, base: met.base})
			}
			known := &s.met[state][index[key]]
			known.times += weight
			if met.matched && i == len(met.rules)-1 {
				known.matches += weight
			}
		}
	}
}

func add(sum *results.Use, evaluated, matched float64, ns *float64, times float64) {
	sum.Evaluated, sum.Matched = min(1, evaluated), min(1, matched)
	if ns != nil {
		sum.NsPerPacket = new(math.Round(10*(sum.Ns()+*ns*times)) / 10)
	}
}

// addToChain adds a rule's use to its chain's. Among rules that were priced, one that no packet meets costs nothing.
func (s *subject) addToChain(total, use *results.Use) {
	if s.priced && use.Evaluated == 0 {
		use.NsPerPacket = new(0.0)
	}
	add(total, max(total.Evaluated, use.Evaluated), max(total.Matched, use.Matched), use.NsPerPacket, 1)
}

// tally lists the rules and chains, dearest first.
func (q *Inquiry) tally() {
	q.Rules, q.Chains = []results.RuleCost{}, []results.ChainCost{}
	for _, s := range q.subjects {
		uses := map[*listing.Rule]*results.Uses{}
		var chains lists.Groups[*listing.Chain, *listing.Rule]
		for _, r := range s.rules.Forwarding(q.versions...) {
			uses[r] = new(results.Uses)
			chains.Add(r.Chain, r)
		}
		for state, meetings := range s.met {
			for _, m := range meetings {
				if u := uses[m.rule]; u != nil {
					use := []*results.Use{&u.Use, &u.Established}[state]
					add(use, use.Evaluated+m.times, use.Matched+m.matches, m.ns, m.times)
				}
			}
		}
		for _, c := range chains.Keys {
			sum := results.ChainCost{Of: s.name, Table: c.Family + " " + c.Table, Chain: c.Name, Rules: len(c.Rules)}
			for _, r := range c.Rules {
				u := uses[r]
				s.addToChain(&sum.Use, &u.Use)
				s.addToChain(&sum.Established, &u.Established)
				q.Rules = append(q.Rules, results.RuleCost{Rule: s.line(r), Of: s.name, Table: sum.Table, Chain: c.Name, Uses: *u})
			}
			q.Chains = append(q.Chains, sum)
		}
	}
	slices.SortStableFunc(q.Rules, func(a, b results.RuleCost) int { return dearer(a.Uses, b.Uses) })
	slices.SortStableFunc(q.Chains, func(a, b results.ChainCost) int { return dearer(a.Uses, b.Uses) })
}

func dearer(a, b results.Uses) int {
	return cmp.Or(cmp.Compare(b.Ns(), a.Ns()), cmp.Compare(b.Established.Ns(), a.Established.Ns()), cmp.Compare(b.Evaluated, a.Evaluated))
}
