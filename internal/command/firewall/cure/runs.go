package cure

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/plan/listing"
	"twice/internal/plan/rulefile"
)

// member is a rule in a run, with the word that tells it from the others.
type member struct {
	*listing.Rule
	at    spot
	text  string
	words []string
	key   int // the value follows it
}

func (m member) value() string { return m.words[m.key+1] }
func (m member) head() string  { return strings.Join(m.words[:m.key+1], " ") }
func (m member) tail() string  { return strings.Join(m.words[m.key+2:], " ") }

var (
	incidental = regexp.MustCompile(` packets \d+ bytes \d+| comment "[^"]*"| -m comment --comment ("(\\.|[^"])*"|\S+)|;$`)
	verdict    = regexp.MustCompile(`^(?:counter )?(accept|drop|return|(?:jump|goto) \S+)$`)
)

// readings returns the ways to see a rule as a member of a run, by what its fellows must share.
func (p Patient) readings(r *listing.Rule, keys []string, shared func(member) []string) map[string]member {
	text, at, alone := p.line(r)
	if !alone {
		return nil
	}
	all, words := map[string]member{}, rulefile.Words(incidental.ReplaceAllString(p.Place(r).Text, ""))
	for key := len(words) - 2; key > 0 || key == 0 && !p.iptables(); key-- {
		m := member{r, at, text, words, key}
		negated := key > 0 && words[key-1] == "!"
		single := !strings.ContainsAny(m.value(), "!={@<>&,") && m.value() != "." && m.value() != "vmap"
		if slices.Contains(keys, words[key]) && !negated && single {
			for _, shape := range shared(m) {
				all[shape] = m
			}
		}
	}
	return all
}

// runs returns the longest rows of at least so many rules that share something, of which a way meets most.
func (p Patient) runs(fewest int, keys []string, shared func(member) []string) (all [][]member) {
	var chains []*listing.Chain
	met := map[*listing.Rule]bool{}
	for _, m := range slices.Concat(p.Ways[:]...) {
		chains, met[m.Rule] = lists.AppendNew(chains, m.Rule.Chain), true
	}
	for _, chain := range chains {
		var readings []map[string]member
		for _, r := range chain.Rules {
			readings = append(readings, p.readings(r, keys, shared))
		}
		for from := 0; from < len(readings); from++ {
			var longest []member
			for _, shape := range slices.Sorted(maps.Keys(readings[from])) {
				var run []member
				for i := from; i < len(readings) && readings[i][shape].Rule != nil; i++ {
					run = append(run, readings[i][shape])
				}
				if len(run) > len(longest) {
					longest = run
				}
			}
			if len(longest) >= fewest && met[longest[fewest-1].Rule] {
				all = append(all, longest)
				from = from + len(longest) - 1
			}
		}
	}
	return all
}

// replace puts lines in the place of a run, which leave a way about so many rules' work.
func (p Patient) replace(c *Cure, run []member, rules float64, lines ...string) {
	for _, m := range run {
		c.remove(m.at)
	}
	c.insert(run[0].at, lines...)
	first, last := run[0], run[len(run)-1]
	p.spare(c, max(0, 1-rules/float64(len(run))), func(m Met) bool {
		return m.Rule.Chain == first.Chain && first.Index <= m.Rule.Index && m.Rule.Index <= last.Index
	})
}

func places(runs [][]member) string {
	var spans []string
	for _, run := range runs {
		spans = append(spans, fmt.Sprintf("%d-%d", run[0].at.line, run[len(run)-1].at.line))
	}
	return "lines " + wording.Some(spans, 4)
}

var nftKeys = []string{"saddr", "daddr", "sport", "dport", "iifname", "oifname", "iif", "oif"}

const merged = "The merged rules share one counter, and lose their comments."

// sets makes one rule of those that differ in one value. iptables has that only for 15 ports at a time.
func (p Patient) sets(c *Cure) {
	keys := nftKeys
	if p.iptables() {
		keys = []string{"--sport", "--dport"}
	}
	runs := p.runs(4, keys, func(m member) []string {
		if m.Delicate() || m.Mood != listing.Steady || !m.Acts() {
			return nil
		}
		return []string{m.head() + "\n" + m.tail()}
	})
	for _, run := range runs {
		var values, lines []string
		for _, m := range run {
			values = lists.AppendNew(values, m.value())
		}
		first := run[0]
		if !p.iptables() {
			p.replace(c, run, 2, fmt.Sprintf("%s { %s } %s", first.head(), strings.Join(values, ", "), first.tail()))
			continue
		}
		most := 15
		if strings.Contains(strings.Join(values, ""), ":") { // a range counts as two
			most = 7
		}
		rest := slices.Delete(slices.Clone(first.words), first.key, first.key+2)
		target := slices.IndexFunc(rest, func(word string) bool { return word == "-j" || word == "-g" })
		for some := range slices.Chunk(values, most) {
			match := []string{"-m", "multiport", first.words[first.key] + "s", strings.Join(some, ",")}
			lines = append(lines, strings.Join(slices.Concat(rest[:max(0, target)], match, rest[max(0, target):]), " "))
		}
		p.replace(c, run, 2*float64(len(lines)), lines...)
	}
	c.Name = "sets"
	c.Title = "Match the values of " + places(runs) + " as a set"
	c.Caveats = []string{merged}
}

// verdictMaps makes one rule of those that differ in their last value and their verdict.
func (p Patient) verdictMaps(c *Cure) {
	runs := p.runs(4, nftKeys, func(m member) []string {
		if p.iptables() || m.Delicate() || !verdict.MatchString(m.tail()) {
			return nil
		}
		return []string{m.head()}
	})
	runs = slices.DeleteFunc(runs, func(run []member) bool {
		return !slices.ContainsFunc(run, func(m member) bool { return m.tail() != run[0].tail() })
	})
	for _, run := range runs {
		var values, elements []string
		for _, m := range run {
			if !slices.Contains(values, m.value()) {
				values = append(values, m.value())
				elements = append(elements, m.value()+" : "+verdict.FindStringSubmatch(m.tail())[1])
			}
		}
		p.replace(c, run, 2, fmt.Sprintf("%s vmap { %s }", run[0].head(), strings.Join(elements, ", ")))
	}
	c.Name, c.Title = "verdict maps", "Look "+places(runs)+" up in a verdict map"
	c.Caveats = []string{"The merged rules lose their counters and comments."}
}

func (m member) prefix() netip.Prefix {
	if a, err := netip.ParseAddr(m.value()); err == nil {
		return netip.PrefixFrom(a, a.BitLen())
	}
	prefix, _ := netip.ParsePrefix(m.value())
	return prefix.Masked()
}

// branches sorts a run of iptables' rules into chains by their networks, since its sets live outside the file.
func (p Patient) branches(c *Cure) {
	runs := p.runs(12, []string{"-s", "-d"}, func(m member) []string {
		if !m.prefix().IsValid() || m.words[0] != "-A" || m.Does(listing.Return, listing.Goto) {
			return nil
		}
		// Rules for sources and for destinations may pass one another only where they do the same.
		return []string{m.words[m.key], "either " + strings.Join(m.words[:m.key], " ") + m.tail()}
	})
	for _, run := range runs {
		var sides lists.Groups[string, member]
		for _, m := range run {
			sides.Add(m.words[m.key], m)
		}
		var declared, own, moved []string
		chain, size := run[0].words[1], int(math.Sqrt(float64(len(run))))
		for _, side := range sides.Keys {
			for _, group := range split(sides.Of[side], size) {
				name := chain
				if len(group) > 2 {
					name = fmt.Sprintf("net-%d-%d", run[0].at.line, len(declared)+1)
					declared = append(declared, ":"+name+" - [0:0]")
					own = append(own, fmt.Sprintf("-A %s %s %s -j %s", chain, side, around(group), name))
				}
				for _, m := range group {
					if line := "-A " + name + strings.TrimPrefix(strings.TrimLeft(m.text[len("-A"):], " \t"), chain); name == chain {
						own = append(own, line)
					} else {
						moved = append(moved, line)
					}
				}
			}
		}
		if len(declared) > 0 {
			p.replace(c, run, float64(len(own)+size), slices.Concat(declared, own, moved)...)
		}
	}
	c.Name = "chains by network"
	c.Title = "Sort " + places(runs) + " into a chain for each network"
}

// around returns the smallest network that holds those of all the rules.
func around(rules []member) netip.Prefix {
	all := rules[0].prefix()
	for _, m := range rules {
		for p := m.prefix(); all.Bits() > p.Bits() || !all.Contains(p.Addr()); {
			all, _ = all.Addr().Prefix(all.Bits() - 1)
		}
	}
	return all
}

// split halves the rules' network until each part has few. Rules whose networks overlap stay together, in their order.
func split(rules []member, few int) [][]member {
	all := around(rules)
	if len(rules) <= few || slices.ContainsFunc(rules, func(m member) bool { return m.prefix() == all }) {
		return [][]member{rules}
	}
	var halves lists.Groups[bool, member]
	for _, m := range rules {
		halves.Add(netip.PrefixFrom(all.Addr(), all.Bits()+1).Contains(m.prefix().Addr()), m)
	}
	return slices.Concat(split(halves.Of[true], few), split(halves.Of[false], few))
}
