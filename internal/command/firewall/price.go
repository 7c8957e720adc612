package firewall

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"twice/internal/base/lists"
	"twice/internal/base/stats"
	"twice/internal/lab/star"
	"twice/internal/plan/device"
	"twice/internal/plan/listing"
	"twice/internal/plan/rulefile"
)

// A rule takes too little time to be timed alone. So each gets a gauge: a chain of copies
// of it, without their verdicts. A packet with the gauge's id is sent there from the top
// of the rule's base chain, and is then dropped. So is another, through an empty chain.
//
// Copies share the processor's caches better than different rules do. Hence one more gauge
// has each of a base chain's rules once. What that takes beyond their sum is shared out evenly.
type gauge struct {
	id    uint16
	rules []*listing.Rule
}

// bench is the gauges of a base chain. Their ids are consecutive.
type bench struct {
	base   *listing.Chain
	gauges []gauge // the empty one first
	of     map[*listing.Rule]int
	whole  [2]int // for each state
}

func (s *subject) benches() (all []*bench) {
	const copiesInAll, mostCopies, mostBytes = 8000, 48, 64 << 10
	var rules lists.Groups[*listing.Chain, *listing.Rule]
	known := map[[2]any]bool{}
	for _, m := range slices.Concat(s.met[:]...) {
		if key := [2]any{m.base, m.rule}; m.rule.Copy != "" && !known[key] && len(known) < star.FirstGauge/2 {
			known[key] = true
			rules.Add(m.base, m.rule)
		}
	}
	id := uint16(star.FirstGauge)
	for _, base := range rules.Keys {
		b := &bench{base: base, of: map[*listing.Rule]int{}}
		add := func(rules []*listing.Rule) int {
			b.gauges, id = append(b.gauges, gauge{id, rules}), id+1
			return len(b.gauges) - 1
		}
		add(nil)
		for _, r := range rules.Of[base] {
			b.of[r] = add(slices.Repeat([]*listing.Rule{r}, max(2, min(mostCopies, copiesInAll/len(rules.Of[base]), mostBytes/len(r.Copy)))))
		}
		for state, meetings := range s.met {
			var whole []*listing.Rule
			for _, m := range meetings {
				if m.base == base && b.of[m.rule] > 0 {
					whole = append(whole, m.rule)
				}
			}
			b.whole[state] = add(whole)
		}
		all = append(all, b)
	}
	return all
}

// changes adds the gauges to the loaded rules.
func (b *bench) changes(language rulefile.Language, ip int) []device.Change {
	table, key := b.base.Family+" "+b.base.Table, map[int]string{4: "ip id", 6: "ip6 flowlabel"}[ip]
	first, last := b.gauges[0].id, b.gauges[len(b.gauges)-1].id
	declare, rule := "add chain "+table+" twice_%d\n", "add rule "+table+" twice_%d%s\n"
	chains := device.Change{Argv: []string{"nft", "-f", "-"}}
	if language == rulefile.IPTables {
		declare, rule = ":twice_%d - [0:0]\n", "-A twice_%d%s\n"
		chains = device.Change{Argv: []string{device.IPTables(ip) + "-restore", "--noflush"}, Stdin: []byte("*" + b.base.Table + "\n")}
	}
	gates := fmt.Appendf(nil, "add map %s twice_%d { typeof %s : verdict; }\n", table, first, key)
	for _, g := range b.gauges {
		chains.Stdin = fmt.Appendf(chains.Stdin, declare, g.id)
		for _, r := range g.rules {
			chains.Stdin = fmt.Appendf(chains.Stdin, rule, g.id, r.Copy)
		}
		gates = fmt.Appendf(gates, "add element %s twice_%d { %d : jump twice_%[3]d }\n", table, first, g.id)
	}
	if language == rulefile.IPTables {
		chains.Stdin = append(chains.Stdin, "COMMIT\n"...)
	}
	gates = fmt.Appendf(gates, "insert rule %s %s %s %d-%d drop\n", table, b.base.Name, key, first, last)
	gates = fmt.Appendf(gates, "insert rule %s %s %s vmap @twice_%d\n", table, b.base.Name, key, first)
	changes := []device.Change{chains, {Argv: []string{"nft", "-f", "-"}, Stdin: gates}}
	for i := range changes {
		changes[i].Kind, changes[i].Name, changes[i].Divisible = device.Command, "add copies of the rules", true
	}
	return changes
}

// Price times each rule that the main path meets.
func (q *Inquiry) Price(ctx context.Context) error {
	for _, s := range q.subjects {
		err := q.inLab(ctx, s, func(lab *star.Lab) error {
			benches := s.benches()
			for _, b := range benches {
				if err := lab.Apply(ctx, b.changes(s.file.Language, q.main.Version().IP)...); err != nil {
					q.note("The rules of %s were not timed one by one: %v", s.file.Name, err)
					return context.Cause(ctx)
				}
			}
			for state, stage := range timed {
				timer, err := lab.Timer(*q.main, stage)
				for i := 0; err == nil && i < len(benches); i++ {
					err = benches[i].price(ctx, timer, s.met[state], state)
				}
				if err != nil {
					return err
				}
			}
			s.priced = true
			return nil
		})
		if err != nil {
			return err
		}
	}
	q.tally()
	return nil
}

// price fills in the times of the meetings in the bench's base chain.
func (b *bench) price(ctx context.Context, timer func(id uint16) (time.Duration, error), meetings []meeting, state int) error {
	const fewest, most, enough = 9, 300, 700 * time.Millisecond
	whole := b.gauges[b.whole[state]]
	if len(whole.rules) == 0 {
		return nil
	}
	var turns []gauge
	for i, r := range whole.rules {
		if i%32 == 0 { // it sets the sum, so it is timed more often
			turns = append(turns, whole)
		}
		turns = append(turns, b.gauges[b.of[r]])
	}
	extra := map[uint16][]float64{}
	for round, start := 0, time.Now(); round < fewest || round < most && time.Since(start) < enough; round++ {
		for _, g := range turns {
			without, err := timer(b.gauges[0].id)
			with, withErr := timer(g.id)
			if err = cmp.Or(err, withErr, context.Cause(ctx)); err != nil {
				return err
			}
			extra[g.id] = append(extra[g.id], float64(with-without))
		}
	}
	alone, left := map[*listing.Rule]float64{}, stats.Median(extra[whole.id])
	for _, r := range whole.rules {
		g := b.gauges[b.of[r]]
		alone[r] = stats.Median(extra[g.id]) / float64(len(g.rules))
		left -= alone[r]
	}
	for i, m := range meetings {
		if ns, timed := alone[m.rule]; timed && m.base == b.base {
			meetings[i].ns = new(max(0, ns+left/float64(len(alone))))
		}
	}
	return nil
}
