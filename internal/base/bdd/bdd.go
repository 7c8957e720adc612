// Package bdd holds huge sets of bit strings, such as all the packets that reach
// a rule, as binary decision diagrams (Bryant, 1986).
//
// The libraries for these work bit by bit. This one builds a field's ranges at
// once, picks members near a given value, and stays within a fixed memory.
package bdd

import (
	"math"
	"slices"
)

// Set is a set of bit strings in a Space. Equal sets are the same value.
type Set uint32

// The sets of no strings, and of all.
const (
	None Set = iota
	All
)

// Field is a run of bits in the strings, the most significant first.
type Field struct{ First, Bits int }

type node struct {
	level     uint32
	zero, one Set
}

type operation uint32

const (
	and operation = iota + 1
	or
	minus
)

type outcome struct {
	operation operation
	a, b, is  Set
	scratch   uint32 // the one in which it was found, or 0
}

// Space holds sets. It forgets only those of a Scratch.
type Space struct {
	// Full is set once there was no room for a set. Those made since may lack members.
	Full bool

	limit  int
	nodes  []node
	unique []Set // a hash table of the nodes
	recent []outcome

	scratch, scratches uint32 // the number of the present one or 0, and of the last
}

// NewSpace returns a Space of at most so many nodes, which take about 20 bytes each.
func NewSpace(limit int) *Space {
	leaf := node{level: math.MaxUint32}
	return &Space{limit: limit, nodes: []node{leaf, leaf}, unique: make([]Set, 1<<12), recent: make([]outcome, 1<<18)}
}

func hash(x uint32, a, b Set, size int) int {
	const odd1, odd2 = 0x9e3779b97f4a7c15, 0xc2b2ae3d27d4eb4f
	h := (uint64(a)<<32|uint64(b))*odd1 + uint64(x)*odd2
	return int((h^h>>29)*odd1>>33) & (size - 1)
}

// slot returns where a node is in the hash table, or would be.
func (s *Space) slot(n node) *Set {
	for i := hash(n.level, n.zero, n.one, len(s.unique)); ; i = (i + 1) & (len(s.unique) - 1) {
		if s.unique[i] == None || s.nodes[s.unique[i]] == n {
			return &s.unique[i]
		}
	}
}

func (s *Space) join(n node) Set {
	if n.zero == n.one {
		return n.zero
	}
	slot := s.slot(n)
	if *slot != None {
		return *slot
	}
	if len(s.nodes) >= s.limit {
		s.Full = true
		return None
	}
	made := Set(len(s.nodes))
	*slot, s.nodes = made, append(s.nodes, n)
	if 3*len(s.nodes) > 2*len(s.unique) {
		s.unique = make([]Set, 2*len(s.unique))
		for i := All + 1; i <= made; i++ {
			*s.slot(s.nodes[i]) = i
		}
	}
	return made
}

// Scratch forgets the sets that f makes.
func (s *Space) Scratch(f func()) {
	if s.Scratching() {
		f()
		return
	}
	kept, full := len(s.nodes), s.Full
	s.scratches++
	s.scratch = s.scratches
	f()
	// The newest go first, so that no search in the hash table meets a gap.
	for ; len(s.nodes) > kept; s.nodes = s.nodes[:len(s.nodes)-1] {
		*s.slot(s.nodes[len(s.nodes)-1]) = None
	}
	s.scratch, s.Full = 0, full
}

// Scratching reports whether new sets will be forgotten.
func (s *Space) Scratching() bool { return s.scratch != 0 }

// And returns the strings that are in both sets.
func (s *Space) And(a, b Set) Set { return s.apply(and, a, b) }

// Or returns the strings that are in either set.
func (s *Space) Or(a, b Set) Set { return s.apply(or, a, b) }

// Minus returns the strings of a that are not in b.
func (s *Space) Minus(a, b Set) Set { return s.apply(minus, a, b) }

func (s *Space) apply(op operation, a, b Set) Set {
	if op != minus && a > b {
		a, b = b, a
	}
	switch {
	case op == minus && (a == None || a == b || b == All):
		return None
	case op == minus && b == None, a == b, op == and && a == None, op == or && a == All:
		return a
	case op == and && a == All, op == or && a == None:
		return b
	case s.Full:
		return None
	}
	known := &s.recent[hash(uint32(op), a, b, len(s.recent))]
	if known.operation == op && known.a == a && known.b == b && (known.scratch == 0 || known.scratch == s.scratch) {
		return known.is
	}
	level := min(s.nodes[a].level, s.nodes[b].level)
	x, y := s.at(a, level), s.at(b, level)
	is := s.join(node{level, s.apply(op, x.zero, y.zero), s.apply(op, x.one, y.one)})
	*known = outcome{op, a, b, is, s.scratch}
	return is
}

// at returns a set as a choice at a level, on which it need not depend.
func (s *Space) at(a Set, level uint32) node {
	if n := s.nodes[a]; n.level == level {
		return n
	}
	return node{level, a, a}
}

// Within returns the strings whose field, less the ignored bits, lies in one of the ranges.
func (s *Space) Within(f Field, ignored Number, ranges ...Range) Set {
	ranges = slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return a.Low.Compare(b.Low) })
	var apart []Range
	for _, r := range ranges {
		switch last := len(apart) - 1; {
		case r.Low.Compare(r.High) > 0:
		case last < 0 || apart[last].High.Compare(r.Low) < 0:
			apart = append(apart, r)
		case apart[last].High.Compare(r.High) < 0:
			apart[last].High = r.High
		}
	}
	return s.within(f, ignored, Number{}, apart)
}

// within is for the values that start as low does, and are free in the field's bits.
func (s *Space) within(f Field, ignored, low Number, ranges []Range) Set {
	high := low.Or(Ones(f.Bits))
	from, _ := slices.BinarySearchFunc(ranges, low, func(r Range, n Number) int { return r.High.Compare(n) })
	ranges = ranges[from:]
	switch {
	case len(ranges) == 0 || ranges[0].Low.Compare(high) > 0:
		return None
	case ranges[0].Has(low) && ranges[0].Has(high):
		return All
	}
	rest := Field{f.First + 1, f.Bits - 1}
	zero := s.within(rest, ignored, low, ranges)
	if ignored.has(rest.Bits) {
		return zero
	}
	return s.join(node{uint32(f.First), zero, s.within(rest, ignored, low.Or(bit(rest.Bits)), ranges)})
}

// Nearest returns the field's value in a that shares the longest start with want,
// and what a then allows in the later fields. a is not None, and leaves the earlier fields free.
func (s *Space) Nearest(a Set, f Field, want Number) (value Number, rest Set) {
	value = want.And(Ones(f.Bits))
	for end := uint32(f.First + f.Bits); s.nodes[a].level < end; {
		n := s.nodes[a]
		place := int(end - 1 - n.level)
		if n.zero == None || value.has(place) && n.one != None {
			value, a = value.Or(bit(place)), n.one
		} else {
			value, a = value.Without(bit(place)), n.zero
		}
	}
	return value, a
}
