package frame

import "twice/internal/packet/ether"

// composeNext writes the next frame of a stream whose flows are not regular. It
// works the whole of the headers out, which takes some five times as long.
func (w *Writer) composeNext(head *Head, seq func(usual uint32) uint32) uint16 {
	n := w.next - w.left
	for tries := w.end - w.first; w.notes != nil && !w.notes.Has(n) && tries > 1; tries-- {
		w.left--
		w.turnIfDue()
		n = w.next - w.left
	}
	if w.stream.Replay != nil {
		w.size = int(n)
	}
	length := w.stream.Sizes[w.size] - ether.FCS
	w.compose(head, w.flow(n), length, seq(uint32(w.lap+n)))
	if w.size++; w.size == len(w.stream.Sizes) {
		w.size = 0
	}
	w.left--
	w.turnIfDue()
	return uint16(length)
}

func usual(seq uint32) uint32 { return seq }

func (w *Writer) flow(n uint64) Flow {
	switch {
	case w.notes != nil && w.notes.Has(n):
		return w.notes.Flow(n).Reversed()
	case w.stream.Reply:
		return w.picker.flow(n).Reversed()
	}
	return w.picker.flow(n)
}

func (w *Writer) compose(head *Head, f Flow, length int, seq uint32) {
	t, l := &w.templates[0], w.layout
	*(*[64]byte)(head[:]), *(*[32]byte)(head[64:]) = t.first, t.second
	ip, transport := head[l.network:l.transport], head[l.transport:l.payload+MarkerLen]
	carried := uint16(length - l.transport)
	var addresses []byte
	if w.ipv4 {
		addresses = ip[12:]
		*(*[4]byte)(addresses), *(*[4]byte)(addresses[4:]) = f.Src.Addr().As4(), f.Dst.Addr().As4()
		be.PutUint16(ip[2:], uint16(length-l.network))
		be.PutUint16(ip[10:], ^fold(sum(ip)))
	} else {
		addresses = ip[8:]
		*(*[16]byte)(addresses), *(*[16]byte)(addresses[16:]) = f.Src.Addr().As16(), f.Dst.Addr().As16()
		be.PutUint16(ip[4:], carried)
	}
	be.PutUint16(transport, f.Src.Port())
	be.PutUint16(transport[2:], f.Dst.Port())
	be.PutUint32(head[l.payload+SeqAt:], seq)
	proto := uint64(protoTCP)
	if !w.stream.TCP {
		proto = protoUDP
		be.PutUint16(transport[4:], carried)
	}
	check := ^fold(sum(addresses) + proto + uint64(carried) + sum(transport))
	if check == 0 {
		check = w.places.zero
	}
	be.PutUint16(head[w.places.transport:], check)
}
