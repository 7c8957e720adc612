package ruleset

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"twice/internal/base/fault"
	"twice/internal/experiment"
)

// addressesIn returns the addresses of a rule set, line by line.
func addressesIn(text []byte) (lines [][]netip.Addr) {
	for line := range strings.Lines(string(text)) {
		var found []netip.Addr
		for _, word := range strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\n,/", r) }) {
			if addr, err := netip.ParseAddr(word); err == nil {
				found = append(found, addr)
			}
		}
		if found != nil {
			lines = append(lines, found)
		}
	}
	return lines
}

func TestEveryFirewallGetsTheSameUnusedAddresses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		family := rapid.SampledFrom([]int{4, 6}).Draw(t, "family")
		s := Spec{Rules: rapid.IntRange(0, 200).Draw(t, "rules"), Families: []int{family}, Links: []string{"a", "b"},
			Table: rapid.SampledFrom([]int{0, 1, 999, 1000, 1001}).Draw(t, "table"), Stateful: rapid.Bool().Draw(t, "stateful")}
		for _, text := range rapid.SliceOf(rapid.SampledFrom([]string{
			"198.18.0.0/15", "240.0.0.0/6", "244.0.0.1/32", "3fff::/22", "2001:2::/48"})).Draw(t, "traffic") {
			s.Traffic = append(s.Traffic, netip.MustParsePrefix(text))
		}
		if err := s.Check(); err != nil {
			t.Fatal(err)
		}
		for name, text := range map[string][]byte{
			"nftables": NFTables(s), "iptables": append(IPSet(s), IPTables(s, family)...),
			"pf": PF(s, false), "OpenBSD's pf": PF(s, true), "ipfw": IPFW(s), "ipf": append(IPPool(s), IPF(s)...),
		} {
			seen, lines := map[netip.Addr]bool{}, addressesIn(text)
			for i, line := range lines {
				if i >= len(lines)-s.Rules && len(line) != 1 {
					t.Fatalf("%s: a filler rule has the addresses %v", name, line)
				}
				for _, addr := range line {
					for _, used := range s.Traffic {
						if used.Contains(addr) {
							t.Fatalf("%s: %s matches the traffic", name, addr)
						}
					}
					// A repeat would let pf skip a rule, and a neighbour be merged with one.
					if seen[addr] || seen[addr.Prev()] || addr.Is6() != (family == 6) {
						t.Fatalf("%s: %s is a repeat, a neighbour or of the wrong family", name, addr)
					}
					seen[addr] = true
				}
			}
			if len(seen) != s.Rules+s.Table {
				t.Fatalf("%s has %d addresses, want %d", name, len(seen), s.Rules+s.Table)
			}
		}
	})
}

func TestTheLargestSetStaysInsideItsBlock(t *testing.T) {
	s := Spec{Rules: experiment.MaxRules, Table: experiment.MaxTable}
	rules, entries := slices.Collect(s.filler(4)), slices.Collect(s.entries(4))
	all := slices.Concat(entries, rules)
	if !slices.IsSortedFunc(all, netip.Addr.Compare) || !Unused(4, nil).Contains(all[len(all)-1]) {
		t.Errorf("the table ends at %s, and the rules run from %s to %s", entries[len(entries)-1], rules[0], rules[len(rules)-1])
	}
}

func TestTrafficMustLeaveRoomForTheRules(t *testing.T) {
	s := Spec{Rules: 1, Families: []int{4}, Traffic: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0")}}
	if err := s.Check(); fault.Of(err) != fault.Input {
		t.Errorf("%+v gives %v", s, err)
	}
}
