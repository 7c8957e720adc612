package frame

import (
	"encoding/binary"
	"net/netip"
	"slices"
)

// The fields that tell flows apart. Of an address, the last 32 bits vary.
const (
	srcAddr = iota
	dstAddr
	srcPort
	dstPort
	fields
)

// span is the values of one field, and the step from one flow's to the next's.
type span struct {
	first, count, step uint64
	gaps               []uint64 // rising offsets before which a value is left out
}

// at returns the value at an offset, and how many of n values from there on come
// before the span wraps or has a gap.
func (s *span) at(offset, n uint64) (value, straight uint64) {
	value, end := s.first+offset, s.count
	for _, gap := range s.gaps {
		if gap > offset {
			end = gap
			break
		}
		value++
	}
	if offset+(n-1)*s.step < end {
		return value, n
	}
	return value, (end-1-offset)/s.step + 1
}

// advance returns the offset after n values that are straight.
func (s *span) advance(offset, n uint64) uint64 {
	if offset += n * s.step; offset >= s.count {
		offset -= s.count
	}
	return offset
}

// space numbers the flows. Within a run, which is as long as the widest span,
// every field takes its step from one flow to the next. The widest field thus
// gives a flow's place in its run, the offsets at which the others started give
// the run, and no two flows are alike.
type space struct {
	spans  [fields]span
	widest int
}

func (s Stream) space() space {
	// Ports cross their ranges in under 2,000 flows, and in unlike steps, so
	// that a symmetric RSS hash can't cancel one field against another.
	sp := space{spans: [fields]span{
		srcAddr: addresses(s.Src, s.Except),
		dstAddr: addresses(s.Dst, s.Except),
		srcPort: ports(s.SrcPort, defaultSrcPort, 1021),
		dstPort: ports(s.DstPort, defaultDstPort, 1657),
	}}
	for i, f := range sp.spans {
		if f.count == 1 {
			sp.spans[i].step = 0
		}
		if f.count > sp.spans[sp.widest].count {
			sp.widest = i
		}
	}
	return sp
}

func addresses(p netip.Prefix, except []netip.Addr) span {
	low := func(a netip.Addr) uint64 {
		bytes := a.As16()
		return uint64(binary.BigEndian.Uint32(bytes[12:]))
	}
	varying := min(p.Addr().BitLen()-p.Bits(), 32)
	s := span{first: low(p.Masked().Addr()), count: 1 << varying, step: 1}
	if s.count > 2 { // leave out the network and the broadcast address
		s.first, s.count = s.first+1, s.count-2
	}
	used := netip.PrefixFrom(p.Masked().Addr(), p.Addr().BitLen()-varying)
	for _, a := range slices.Compact(slices.SortedFunc(slices.Values(except), netip.Addr.Compare)) {
		if !used.Contains(a) || s.count == 1 {
			continue
		}
		if offset := low(a) - s.first - uint64(len(s.gaps)); offset < s.count {
			s.gaps, s.count = append(s.gaps, offset), s.count-1
		}
	}
	return s
}

func ports(given, otherwise [2]uint16, steps uint64) span {
	if given == [2]uint16{} {
		given = otherwise
	}
	s := span{first: uint64(given[0]), count: uint64(given[1]-given[0]) + 1}
	s.step = max(1, s.count/steps)
	for gcd(s.step, s.count) != 1 {
		s.step--
	}
	return s
}

func gcd(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// size returns the number of flows that the space holds, up to MaxFlows.
func (sp space) size() int {
	n := uint64(1)
	for _, s := range sp.spans {
		n = min(n*s.count, MaxFlows)
	}
	return int(n)
}

// locate returns a flow's offset in each span, and how many flows from it on
// belong to its run.
func (sp *space) locate(flow uint64) (offsets [fields]uint64, left uint64) {
	length := sp.spans[sp.widest].count
	run, place := flow/length, flow%length
	for i, s := range sp.spans {
		offsets[i] = place * s.step
		if i != sp.widest {
			offsets[i] += run % s.count
			run /= s.count
		}
		offsets[i] %= s.count
	}
	return offsets, length - place
}

// Share returns part's share of n things that are dealt out to so many parts.
func Share(n uint64, part, parts int) uint64 {
	return (n + uint64(parts-1-part)) / uint64(parts)
}
