package frame

import (
	"net/netip"

	"twice/internal/base/fault"
)

// Range is consecutive values of a field. Of an address it holds the last 32 bits.
type Range struct{ First, Count uint32 }

// Last returns the range's last value.
func (r Range) Last() uint32 { return r.First + r.Count - 1 }

// Grid lays flows out for a generator that can only count through ranges.
// Every combination of the four is a flow.
type Grid struct{ Src, Dst, SrcPort, DstPort Range }

// Counting is how a generator goes through its ranges.
type Counting struct {
	// Together is set where all fields step with each frame, so that they meet
	// in every combination only if their lengths share no factor.
	Together bool
	// Addresses, if set, is the most addresses in a range.
	Addresses uint32
}

// Grid returns ranges that give exactly the flows of a stream that passed Check,
// with as many addresses as can be. Its error names a number that would do.
func (s Stream) Grid(c Counting) (Grid, error) {
	spans := s.space().spans
	var room [fields]int
	for i, f := range spans {
		room[i] = int(min(f.count, MaxFlows))
		if c.Addresses > 0 && i <= dstAddr {
			room[i] = min(room[i], int(c.Addresses))
		}
	}
	lengths, ok := factor(s.Flows, room, c.Together)
	if !ok {
		near := s.Flows
		for !ok {
			near = max(1, near-1-(s.Flows-near)/100)
			_, ok = factor(near, room, c.Together)
		}
		return Grid{}, fault.Unsupportedf("no ranges within these addresses and ports give exactly %d flows; "+
			"ask for %d, or widen a prefix", s.Flows, near)
	}
	of := func(i int) Range { return Range{uint32(spans[i].first), uint32(lengths[i])} }
	return Grid{of(srcAddr), of(dstAddr), of(srcPort), of(dstPort)}, nil
}

// factor splits n into a length for each field.
func factor(n int, room [fields]int, coprime bool) (lengths [fields]int, ok bool) {
	var small, divisors []int // the latter falling
	for d := 1; d*d <= n; d++ {
		if n%d == 0 {
			small, divisors = append(small, d), append(divisors, n/d)
		}
	}
	for i := range small {
		divisors = append(divisors, small[len(small)-1-i])
	}
	suits := func(a, b int) bool { return !coprime || gcd(uint64(a), uint64(b)) == 1 }
	// pair splits m between a field and the next.
	pair := func(m, field int) bool {
		for _, d := range divisors {
			if m%d == 0 && d <= room[field] && m/d <= room[field+1] && suits(d, m/d) {
				lengths[field], lengths[field+1] = d, m/d
				return true
			}
		}
		return false
	}
	for _, d := range divisors {
		if suits(d, n/d) && pair(d, srcAddr) && pair(n/d, srcPort) {
			return lengths, true
		}
	}
	return lengths, false
}

// Address returns the address in p whose last 32 bits are low.
func Address(p netip.Prefix, low uint32) netip.Addr {
	b := p.Masked().Addr().As16()
	be.PutUint32(b[12:], low)
	if p.Addr().Is4() {
		return netip.AddrFrom16(b).Unmap()
	}
	return netip.AddrFrom16(b)
}

// Offsets returns where the stream's IP header and its UDP or TCP header start.
func (s Stream) Offsets() (network, transport int) {
	l := layoutOf(s.IP(), s.TCP, s.VLAN != 0)
	return l.network, l.transport
}
