package bdd

import (
	"math/rand/v2"
	"net/netip"
	"testing"
)

var first, second = Field{0, 5}, Field{5, 4}

func has(s *Space, a Set, x, y int) bool {
	if a == None {
		return false
	}
	gotX, rest := s.Nearest(a, first, N(x))
	gotY, _ := s.Nearest(rest, second, N(y))
	return gotX == N(x) && gotY == N(y)
}

func TestSetsAgreeWithPlainTables(t *testing.T) {
	type known struct {
		set   Set
		table [32][16]bool
	}
	s, random := NewSpace(1<<20), rand.New(rand.NewPCG(1, 2))
	var all []known
	for round := range 600 {
		var k known
		var member func(x, y int) bool
		if round < 40 {
			f, ignored := []Field{first, second}[round%2], random.IntN(32)*random.IntN(2)
			r := []Range{{N(random.IntN(32)), N(random.IntN(40))}, {N(random.IntN(32)), N(random.IntN(32))}}
			k.set = s.Within(f, N(ignored), r...)
			member = func(x, y int) bool { v := N([]int{x, y}[round%2] &^ ignored); return r[0].Has(v) || r[1].Has(v) }
		} else {
			a, b := all[random.IntN(round)], all[random.IntN(round)]
			k.set = []func(a, b Set) Set{s.And, s.Or, s.Minus}[round%3](a.set, b.set)
			member = func(x, y int) bool {
				p, q := a.table[x][y], b.table[x][y]
				return []bool{p && q, p || q, p && !q}[round%3]
			}
		}
		before := len(s.nodes)
		s.Scratch(func() {
			s.Minus(s.Or(k.set, s.Within(second, Number{}, Only(N(round%16)))), s.Within(first, Number{}, Only(N(round%31))))
		})
		if len(s.nodes) != before {
			t.Fatalf("round %d: the scratch left nodes", round)
		}
		for i := range 32 * 16 {
			x, y := i/16, i%16
			if k.table[x][y] = member(x, y); k.table[x][y] != has(s, k.set, x, y) {
				t.Fatalf("round %d: %d, %d", round, x, y)
			}
		}
		for _, other := range all {
			if (other.set == k.set) != (other.table == k.table) {
				t.Fatalf("round %d: equal sets differ in value, or the reverse", round)
			}
		}
		all = append(all, k)
	}
}

func TestWideFieldsAndAFullSpace(t *testing.T) {
	s, f := NewSpace(100), Field{3, 128}
	block := Block(netip.MustParsePrefix("2001:db8::/48"))
	if got, _ := s.Nearest(s.Within(f, Number{}, block), f, N(7)); got != block.Low.Plus(7) || s.Full {
		t.Errorf("picked %x", got.Bytes(16))
	}
	if block.High.Plus(1) != Block(netip.MustParsePrefix("2001:db8:1::/48")).Low || block.High.Plus(1).Plus(-1) != block.High {
		t.Error("no carry")
	}
	if s.Within(f, Number{}, Only(N(1))); !s.Full {
		t.Error("128 more nodes fitted")
	}
}
