package frame

import (
	"encoding/binary"
	"math/bits"
)

// Fill writes a frame for each element of lengths, the first at the start of b
// and the others stride bytes apart, and notes their lengths without FCS.
func (w *Writer) Fill(b []byte, stride int, lengths []uint16) {
	if w.irregular {
		for i := range lengths {
			lengths[i] = w.composeNext(headAt(b, i*stride), usual)
		}
		return
	}
	for done := 0; done < len(lengths); {
		s := w.take(len(lengths) - done)
		w.write(b[done*stride:], stride, lengths[done:][:s.frames], s)
		done += s.frames
		w.turnIfDue()
	}
}

// Edition changes whenever a frame to come may differ from the last in more than
// its flow and number. It is 0 for a mix of sizes, and for flows that are not regular.
func (w *Writer) Edition() uint64 {
	if len(w.templates) > 1 || w.irregular {
		return 0
	}
	return w.edition
}

// Refill is Fill for n buffers that hold frames of this writer's present
// edition. It writes only what differs between flows, which takes half the time.
func (w *Writer) Refill(b []byte, stride, n int) {
	t := &w.templates[0]
	for done := 0; done < n; {
		s := w.take(n - done)
		s.network.first += uint32(t.network)
		s.transport.first += uint32(t.transport)
		rewrite(b[done*stride:][:(s.frames-1)*stride+len(Head{})], stride, s, w.places)
		done += s.frames
		w.turnIfDue()
	}
}

// A stretch is a row of flows in which no field wraps, so that fields and
// checksums grow by constants.
type stretch struct {
	frames int
	// The ports follow the destination address, so rest has all three.
	src, rest growing[uint64]
	seq       uint32 // grows by one
	// Sums have their bytes swapped. They add up alike, and are stored without a swap.
	network, transport growing[uint32]
}

type growing[T any] struct{ first, step T }

// maxStretch keeps a stretch's sums within 32 bits.
const maxStretch = 1 << 14

// take returns the next stretch, of at most so many frames, and moves past it.
func (w *Writer) take(most int) stretch {
	n := min(w.left, uint64(most), maxStretch)
	var first, step [fields]uint64
	for field := range w.spans {
		s := &w.spans[field]
		first[field], n = s.at(w.offsets[field], n)
		step[field] = s.step
	}
	for field := range w.spans {
		w.offsets[field] = w.spans[field].advance(w.offsets[field], n)
	}
	seq := w.lap + w.next - w.left
	w.left -= n
	rest := func(v *[fields]uint64) uint64 { return v[dstAddr]<<32 | v[srcPort]<<16 | v[dstPort] }
	addresses, growth := first[srcAddr]+first[dstAddr], step[srcAddr]+step[dstAddr]
	return stretch{
		frames: int(n), seq: uint32(seq),
		src: growing[uint64]{first[srcAddr], step[srcAddr]}, rest: growing[uint64]{rest(&first), rest(&step)},
		network: growing[uint32]{swapped(addresses), swapped(growth)},
		transport: growing[uint32]{
			swapped(addresses + first[srcPort] + first[dstPort] + seq),
			swapped(growth + step[srcPort] + step[dstPort] + 1),
		},
	}
}

func swapped(sum uint64) uint32 { return uint32(bits.ReverseBytes16(fold(sum))) }

// renumber gives a stretch of one frame another Seq.
func (s *stretch) renumber(seq uint32) {
	s.transport.first += swapped(uint64(^s.seq) + uint64(seq))
	s.seq = seq
}

// places says where a frame's varying fields are. seq counts from byte 32.
type places struct {
	src, rest, seq, transport uint8
	network                   uint8  // for IPv6 the same as transport, which is written after it
	zero                      uint16 // how the transport writes a checksum of 0
}

// The masks change no offset, but spare the bounds checks.
func (p places) setFlow(head *Head, src, rest uint64, seq uint32) {
	be.PutUint32(head[p.src&63:][:4], uint32(src))
	be.PutUint64(head[p.rest&63:][:8], rest)
	be.PutUint32(head[32:][p.seq&63:][:4], seq)
}

func (p places) setSums(head *Head, network, transport uint32) {
	binary.LittleEndian.PutUint16(head[p.network&126:][:2], ^fold32(network))
	check := ^fold32(transport)
	if check == 0 {
		check = p.zero
	}
	binary.LittleEndian.PutUint16(head[p.transport&126:][:2], check)
}

func (w *Writer) write(b []byte, stride int, lengths []uint16, s stretch) {
	src, rest, network, transport := s.src.first, s.rest.first, s.network.first, s.transport.first
	for i := range lengths {
		t, head := &w.templates[w.size], headAt(b, i*stride)
		*(*[64]byte)(head[:]) = t.first
		if lengths[i] = t.length; t.length > 64 { // else spare the second cache line
			*(*[32]byte)(head[64:]) = t.second
		}
		w.places.setFlow(head, src, rest, s.seq+uint32(i))
		w.places.setSums(head, network+uint32(t.network), transport+uint32(t.transport))
		src, rest, network, transport = src+s.src.step, rest+s.rest.step, network+s.network.step, transport+s.transport.step
		if w.size++; w.size == len(w.templates) {
			w.size = 0
		}
	}
}

func rewrite(b []byte, stride int, s stretch, p places) {
	src, rest, network, transport := s.src.first, s.rest.first, s.network.first, s.transport.first
	for at, seq := 0, s.seq; at < len(b); at, seq = at+stride, seq+1 {
		head := headAt(b, at)
		p.setFlow(head, src, rest, seq)
		p.setSums(head, network, transport)
		src, rest, network, transport = src+s.src.step, rest+s.rest.step, network+s.network.step, transport+s.transport.step
	}
}

// headAt states the capacity too, which spares the compiler's guard against an empty one.
func headAt(b []byte, at int) *Head { return (*Head)(b[at : at+len(Head{}) : at+len(Head{})]) }
