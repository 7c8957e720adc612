package frame

import (
	"math/bits"
	"net/netip"
)

// Flow is the addresses and ports of a frame.
type Flow struct{ Src, Dst netip.AddrPort }

// Reversed returns the flow of an answer.
func (f Flow) Reversed() Flow { return Flow{f.Dst, f.Src} }

// Span is flows in a row, by their numbers.
type Span struct{ First, Count uint64 }

// Replayed is a packet of a capture. Its hosts are only a number, the same for each pair.
type Replayed struct {
	Hosts   uint32 `json:"h"`
	SrcPort uint16 `json:"s"`
	DstPort uint16 `json:"d"`
}

// picker works out any one flow of a stream.
type picker struct {
	Stream
	space
	room uint64 // the space's size
}

func newPicker(s Stream) picker {
	if s.Replay != nil { // which has ports of its own
		s.SrcPort, s.DstPort = [2]uint16{1, 1}, [2]uint16{1, 1}
	}
	sp := s.space()
	return picker{s, sp, uint64(sp.size())}
}

// regular reports whether each flow follows from the last by the space's steps.
func (s *Stream) regular() bool {
	return s.Seed == 0 && s.Targets == nil && s.Replay == nil && !s.Reply
}

func (s *Stream) addressLen() int { return s.Dst.Addr().BitLen() / 8 }

func (s *Stream) targets() int { return len(s.Targets) / s.addressLen() }

// flow returns flow n as its first sender has it, also for a Reply.
func (p *picker) flow(n uint64) Flow {
	place := n + uint64(p.Offset)
	if p.Replay != nil {
		place = uint64(p.Replay[n].Hosts)
	}
	var target uint64
	if targets := uint64(p.targets()); targets > 0 {
		target = place % targets
		place = place/targets + target
	}
	f := p.at(place % p.room)
	if p.Targets != nil {
		to, _ := netip.AddrFromSlice(p.Targets[int(target)*p.addressLen():][:p.addressLen()])
		f.Dst = netip.AddrPortFrom(to, f.Dst.Port())
	}
	if p.Replay != nil {
		f = Flow{netip.AddrPortFrom(f.Src.Addr(), p.Replay[n].SrcPort), netip.AddrPortFrom(f.Dst.Addr(), p.Replay[n].DstPort)}
	}
	return f
}

func (p *picker) at(place uint64) Flow {
	var values [fields]uint64
	if p.Seed == 0 {
		values, _ = p.locate(place)
	} else {
		values = p.draw(place)
	}
	for i := range values {
		values[i], _ = p.spans[i].at(values[i], 1)
	}
	src := p.address(p.Src, values[srcAddr], place<<1)
	dst := p.address(p.Dst, values[dstAddr], place<<1|1)
	return Flow{netip.AddrPortFrom(src, uint16(values[srcPort])), netip.AddrPortFrom(dst, uint16(values[dstPort]))}
}

// draw returns offsets at random. As many fields as fit in one number are
// shuffled together, which keeps any two flows apart.
func (p *picker) draw(place uint64) (offsets [fields]uint64) {
	size, together := uint64(1), 0
	for together < fields && bits.Len64(size)+bits.Len64(p.spans[together].count) < 64 {
		size *= p.spans[together].count
		together++
	}
	digits := shuffle(place, size, p.Seed)
	for i := range offsets {
		if i >= together {
			digits = scramble(scramble(p.Seed+uint64(i)) + place)
		}
		offsets[i], digits = digits%p.spans[i].count, digits/p.spans[i].count
	}
	return offsets
}

// address also draws the bits of a long prefix that its span doesn't reach.
func (p *picker) address(prefix netip.Prefix, low, salt uint64) netip.Addr {
	a := Address(prefix, uint32(low))
	const spanned = 96
	if p.Seed == 0 || a.Is4() || prefix.Bits() >= spanned {
		return a
	}
	b, chance := a.As16(), scramble(scramble(^p.Seed)+salt)
	high, middle := be.Uint64(b[:]), be.Uint32(b[8:])
	be.PutUint64(b[:], high|chance>>prefix.Bits())
	be.PutUint32(b[8:], middle|uint32(scramble(chance))>>max(0, prefix.Bits()-64))
	return netip.AddrFrom16(b)
}

// shuffle maps the numbers below size onto themselves. Each of its steps can be
// undone, and a result that is too large goes round again.
func shuffle(n, size, seed uint64) uint64 {
	width := bits.Len64(size - 1)
	mask := uint64(1)<<width - 1
	for {
		key := seed
		for range 4 {
			key = scramble(key)
			n = (n*(key|1) + key>>32) & mask
			n ^= n >> (width/2 + 1)
		}
		if n < size {
			return n
		}
	}
}

// scramble is a step of SplitMix64.
func scramble(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
