package frame

// Fill writes a frame for each element of lengths, the first at the start of b
// and the others stride bytes apart, and notes their lengths without FCS.
func (w *Writer) Fill(b []byte, stride int, lengths []uint16) {
	for done := 0; done < len(lengths); {
		n := min(w.left, uint64(len(lengths)-done), maxStretch)
		for field := range w.spans {
			n = w.spans[field].straight(w.offsets[field], n)
		}
		slots := b[done*stride:][:int(n-1)*stride+len(Head{})]
		w.copyHeads(slots, stride, lengths[done:][:n])
		w.setFlows(slots, stride)
		for field := range w.spans {
			w.offsets[field] = w.spans[field].advance(w.offsets[field], n)
		}
		done += int(n)
		if w.left -= n; w.left == 0 {
			w.turn()
		}
	}
}

// A stretch is a row of flows in which no field wraps, so that fields and
// checksums grow by constants. maxStretch keeps its frames in the first-level
// cache between the loops below, and their sums within 32 bits.
const maxStretch = 128

// copyHeads and the loops after it are kept apart, and out of line, so that each
// holds its state in registers.
//
//go:noinline
func (w *Writer) copyHeads(b []byte, stride int, lengths []uint16) {
	size, templates, at := w.size, w.templates, 0
	for i := range lengths {
		t, head := &templates[size], headAt(b, at)
		// In pieces that the compiler moves inline.
		*(*[16]byte)(head[0:]) = t.head[0]
		*(*[16]byte)(head[16:]) = t.head[1]
		*(*[16]byte)(head[32:]) = t.head[2]
		*(*[16]byte)(head[48:]) = t.head[3]
		if lengths[i] = t.length; t.length > 64 { // else spare the second cache line
			*(*[16]byte)(head[64:]) = t.head[4]
			*(*[16]byte)(head[80:]) = t.head[5]
		}
		if size++; size == len(templates) {
			size = 0
		}
		at += stride
	}
	w.size = size
}

func (w *Writer) setFlows(b []byte, stride int) {
	var first, step [fields]uint64
	for field, s := range &w.spans {
		first[field], step[field] = s.first+w.offsets[field], s.step
	}
	// The ports follow the destination address, so one store sets all three.
	rest := func(v *[fields]uint64) uint64 { return v[dstAddr]<<32 | v[srcPort]<<16 | v[dstPort] }
	setFields(b, stride, w.srcAt, w.dstAt, first[srcAddr], step[srcAddr], rest(&first), rest(&step))
	total, growth := first[srcAddr]+first[dstAddr], step[srcAddr]+step[dstAddr]
	if w.ipv4 {
		addToSums(b, stride, w.srcAt-2, fold(total), uint32(growth), 0)
	}
	total, growth = total+first[srcPort]+first[dstPort], growth+step[srcPort]+step[dstPort]
	addToSums(b, stride, w.sumAt, fold(total), uint32(growth), w.zeroSum)
}

//go:noinline
func setFields(b []byte, stride int, srcAt, dstAt uint8, src, srcStep, rest, restStep uint64) {
	// The masks change no offset, but let the compiler drop its bounds checks.
	i, j := int(srcAt&63), int(dstAt&63)
	for at := 0; ; at += stride {
		head := headAt(b, at)
		be.PutUint32(head[i:i+4], uint32(src))
		be.PutUint64(head[j:j+8], rest)
		if src, rest = src+srcStep, rest+restStep; at+len(Head{}) == len(b) {
			return
		}
	}
}

// addToSums turns the templates' partial sums into checksums, with zero for 0.
//
//go:noinline
func addToSums(b []byte, stride int, sumAt uint8, first uint16, growth uint32, zero uint16) {
	i := int(sumAt & 126)
	for at, total := 0, uint32(first); ; at, total = at+stride, total+growth {
		field := headAt(b, at)[i : i+2]
		check := ^fold32(uint32(be.Uint16(field)) + total)
		if check == 0 {
			check = zero
		}
		if be.PutUint16(field, check); at+len(Head{}) == len(b) {
			return
		}
	}
}

// headAt states the capacity too, which spares the compiler's guard against an empty one.
func headAt(b []byte, at int) *Head { return (*Head)(b[at : at+len(Head{}) : at+len(Head{})]) }
