package bdd

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"net/netip"
)

// Number is unsigned, and wide enough for an IPv6 address.
type Number struct{ hi, lo uint64 }

// N returns a small Number.
func N[T ~int | ~uint8 | ~uint16 | ~uint32 | ~uint64](n T) Number { return Number{lo: uint64(n)} }

// Ones returns the largest Number of so many bits.
func Ones(n int) Number {
	if n > 64 {
		return Number{1<<(n-64) - 1, 1<<64 - 1}
	}
	return Number{lo: 1<<n - 1}
}

// FromBytes reads up to 16 bytes, the most significant first.
func FromBytes(b []byte) Number {
	var wide [16]byte
	copy(wide[len(wide)-len(b):], b)
	return Number{binary.BigEndian.Uint64(wide[:]), binary.BigEndian.Uint64(wide[8:])}
}

// Bytes returns the last n.
func (a Number) Bytes(n int) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, a.hi), a.lo)[16-n:]
}

// Small returns the lower 64 bits.
func (a Number) Small() uint64 { return a.lo }

// Compare is as cmp.Compare.
func (a Number) Compare(b Number) int {
	return cmp.Or(cmp.Compare(a.hi, b.hi), cmp.Compare(a.lo, b.lo))
}

// And is a & b.
func (a Number) And(b Number) Number { return Number{a.hi & b.hi, a.lo & b.lo} }

// Or is a | b.
func (a Number) Or(b Number) Number { return Number{a.hi | b.hi, a.lo | b.lo} }

// Without is a &^ b.
func (a Number) Without(b Number) Number { return Number{a.hi &^ b.hi, a.lo &^ b.lo} }

// Plus wraps around. n may be negative.
func (a Number) Plus(n int) Number {
	lo, carry := bits.Add64(a.lo, uint64(n), 0)
	return Number{a.hi + uint64(int64(n)>>63) + carry, lo}
}

func bit(n int) Number { return Ones(n).Plus(1) }

func (a Number) has(n int) bool { return a.And(bit(n)) != Number{} }

// Range includes both its ends.
type Range struct{ Low, High Number }

// Only returns the Range of one Number.
func Only(n Number) Range { return Range{n, n} }

// Block returns the Range of a prefix's addresses.
func Block(p netip.Prefix) Range {
	low := FromBytes(p.Masked().Addr().AsSlice())
	return Range{low, low.Or(Ones(p.Addr().BitLen() - p.Bits()))}
}

// Has reports whether n lies in r.
func (r Range) Has(n Number) bool { return r.Low.Compare(n) <= 0 && n.Compare(r.High) <= 0 }
