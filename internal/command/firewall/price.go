package firewall

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"twice/internal/base/lists"
	"twice/internal/base/stats"
	"twice/internal/lab/star"
	"twice/internal/packet/probe"
	"twice/internal/plan/device"
	"twice/internal/plan/listing"
	"twice/internal/plan/rulefile"
	"twice/internal/summary"
)

// A rule takes too little time to be timed alone. So each gets a gauge: a chain of copies
// of it, without their verdicts. A packet with the gauge's id is sent there from the top
// of the rule's base chain, and is then dropped. So is another, through an empty chain.
//
// Copies share the processor's caches better than different rules do. Hence one more gauge
// has each of a base chain's rules once. What that takes beyond their sum is shared out evenly.
//
// A processor's speed changes from second to second, and is another under load. So the whole
// firewall is timed in between, and each rule keeps its share of what the load showed that to cost.
type gauge struct {
	id    uint16
	rules []*listing.Rule
}

// bench is the gauges of a base chain. Their ids are consecutive.
type bench struct {
	base   *listing.Chain
	gauges []gauge // the empty one first
	of     map[*listing.Rule]int
	// For each state: the gauge with all its rules, and how often that has them.
	whole, laps [2]int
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
			b.gauges = append(b.gauges, gauge{id, rules})
			id++
			return len(b.gauges) - 1
		}
		add(nil)
		for _, r := range rules.Of[base] {
			copies := max(2, min(mostCopies, copiesInAll/len(rules.Of[base]), mostBytes/len(r.Copy)))
			b.of[r] = add(slices.Repeat([]*listing.Rule{r}, copies))
		}
		for state, meetings := range s.met {
			var whole []*listing.Rule
			for _, m := range meetings {
				if m.base == base && b.of[m.rule] > 0 {
					whole = append(whole, m.rule)
				}
			}
			b.laps[state] = 1 + mostCopies/max(1, len(whole))
			b.whole[state] = add(slices.Repeat(whole, b.laps[state]))
		}
		all = append(all, b)
	}
	return all
}

// changes adds the gauges to the loaded rules.
func (b *bench) changes(language rulefile.Language, ip int) []device.Change {
	table := b.base.Family + " " + b.base.Table
	key := "ip id"
	if ip == 6 {
		key = "ip6 flowlabel"
	}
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

// Price times each rule that the main path meets. measured is the files' run.
func (q *Inquiry) Price(ctx context.Context, measured *summary.Summary) error {
	nothing := &subject{file: new(rulefile.File)}
	for _, s := range q.subjects {
		err := q.inLab(ctx, s, func(gauged *star.Lab) error {
			return q.inLab(ctx, s, func(whole *star.Lab) error {
				return q.inLab(ctx, nothing, func(bare *star.Lab) error {
					return q.price(ctx, s, measured, [3]*star.Lab{gauged, whole, bare})
				})
			})
		})
		if err != nil {
			return err
		}
	}
	q.tally()
	return nil
}

// timers are those of three labs: with the gauges, with the file as it is, and without rules.
type timers [3]star.Timer

func newTimers(labs [3]*star.Lab, p probe.Packet, stage probe.Stage) (t timers, err error) {
	// Without its rules a port forward's packet would end in the device. The load has it forwarded.
	passing := p
	passing.Own = false
	for i, packet := range []probe.Packet{p, p, passing} {
		if t[i], err = labs[i].Timer(packet, stage); err != nil {
			break
		}
	}
	return t, err
}

func (q *Inquiry) noteUntimed(s *subject, err error) {
	cause, _, _ := strings.Cut(err.Error(), "\n")
	q.note("The rules of %s were not timed one by one: %s", s.file.Name, cause)
}

func (q *Inquiry) price(ctx context.Context, s *subject, measured *summary.Summary, labs [3]*star.Lab) error {
	benches := s.benches()
	for _, b := range benches {
		if err := labs[0].Apply(ctx, b.changes(s.file.Language, q.main.Version().IP)...); err != nil {
			q.noteUntimed(s, err)
			return context.Cause(ctx)
		}
	}
	// Established first, as rules may shut out a client that has opened many connections.
	for state, stage := range slices.Backward(timed[:]) {
		t, err := newTimers(labs, *q.main, stage)
		if errors.Is(err, star.ErrRefused) {
			q.noteUntimed(s, err)
			return nil
		} else if err != nil {
			return err
		}
		idle := map[*listing.Chain]float64{}
		for _, b := range benches {
			if idle[b.base], err = b.price(ctx, t, s.met[state], state); err != nil {
				return err
			}
		}
		name := stage.State(*q.main)
		if underLoad, known := measured.Added(s.name, name); known && measured.InState(s.name, name).Versus.Verdict == summary.Slower {
			scale(s.met[state], idle, underLoad)
		}
	}
	s.priced = true
	return nil
}

// longer returns by how many nanoseconds one packet outlasts another.
func longer(with star.Timer, id uint16, without star.Timer, other uint16) (float64, error) {
	less, err := without(other)
	more, moreErr := with(id)
	return float64(more - less), cmp.Or(err, moreErr)
}

// scale turns times on an idle machine into those under load. idle has what the whole firewall
// took while each base chain was timed. The tracker suffers more from a load than rules do,
// so the smaller their share, the less of the slowing is taken to be theirs.
func scale(meetings []meeting, idle map[*listing.Chain]float64, underLoad float64) {
	share := 0.0
	for _, m := range meetings {
		if m.ns != nil && idle[m.base] > 0 {
			share += *m.ns * m.times / idle[m.base]
		}
	}
	for _, m := range meetings {
		if m.ns != nil && idle[m.base] > 0 {
			*m.ns *= min(underLoad/idle[m.base]/max(1, share), 1+3*share*share)
		}
	}
}

// price fills in the times of the meetings in the bench's base chain, and returns that of the whole firewall.
func (b *bench) price(ctx context.Context, t timers, meetings []meeting, state int) (float64, error) {
	const fewest, most, enough = 9, 300, 400 * time.Millisecond
	whole := b.gauges[b.whole[state]]
	if len(whole.rules) == 0 {
		return 0, nil
	}
	rules := whole.rules[:len(whole.rules)/b.laps[state]]
	var turns []gauge
	for i, r := range rules {
		if i%32 == 0 { // it sets the sum, so it is timed more often
			turns = append(turns, whole)
		}
		turns = append(turns, b.gauges[b.of[r]])
	}
	var firewall []float64
	extra := map[uint16][]float64{}
	for round, start := 0, time.Now(); round < fewest || round < most && time.Since(start) < enough; round++ {
		for _, g := range turns {
			ns, err := longer(t[0], g.id, t[0], b.gauges[0].id)
			extra[g.id] = append(extra[g.id], ns)
			if err == nil && g.id == whole.id {
				ns, err = longer(t[1], 0, t[2], 0)
				firewall = append(firewall, ns)
			}
			if err = cmp.Or(err, context.Cause(ctx)); err != nil {
				return 0, err
			}
		}
	}
	alone, left := map[*listing.Rule]float64{}, stats.Median(extra[whole.id])/float64(b.laps[state])
	for _, r := range rules {
		g := b.gauges[b.of[r]]
		alone[r] = stats.Median(extra[g.id]) / float64(len(g.rules))
		left -= alone[r]
	}
	for i, m := range meetings {
		if ns, timed := alone[m.rule]; timed && m.base == b.base {
			meetings[i].ns = new(max(0, ns+left/float64(len(alone))))
		}
	}
	return stats.Median(firewall), nil
}
