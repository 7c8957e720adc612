package frame

import (
	"math"
	"math/bits"
	"slices"

	"twice/internal/packet/ether"
)

// Head is the start of a frame's buffer. A Writer writes nothing beyond it, and
// counts on the rest of the buffer being zeros.
type Head = [128]byte

// template is the headers and the marker of a frame of one size. The fields that
// vary hold zeros.
type template struct {
	first  [64]byte
	second [32]byte // of the next cache line
	length uint16   // without FCS
	// The checksums' sums of everything that doesn't vary, with their bytes swapped.
	network, transport uint16
}

// Writer writes a stream's frames one after another, cycling through its flows
// and sizes. It keeps nothing for each flow and never allocates.
type Writer struct {
	space
	offsets [fields]uint64
	left    uint64 // flows before the next turn
	size    int    // index into the stream's sizes

	templates []template
	edition   uint64
	ipv4      bool
	places    places

	stream      Stream
	layout      layout
	marker      Marker
	part, parts int
	covers      Span   // the flows of all parts
	first, end  uint64 // this writer's flows
	next        uint64 // the flow at which left runs out
	// A frame's Seq is its flow plus lap, which grows by stride with each pass.
	lap, stride uint64
	// Where flows and sizes would fall into step, the sizes slip by one
	// after every so many passes over the flows.
	passes, slipAfter uint64

	// Flows that are not regular are picked one by one. A Reply may have them from notes.
	irregular bool
	picker    picker
	notes     *Notes
}

// NewWriter returns a writer for one of so many parts of a stream that passed
// Check. The parts divide the flows among them as Share does.
func NewWriter(s Stream, trial uint32, part, parts int) *Writer {
	l := layoutOf(s.IP(), s.TCP, s.VLAN != 0)
	w := &Writer{
		space:     s.space(),
		templates: make([]template, len(s.Sizes)),
		ipv4:      s.IP() == 4,
		places:    placesOf(s, l),
		stream:    s,
		layout:    l,
		marker:    Marker{Trial: trial, Stream: s.ID, Flags: Numbered | s.flags(Load)},
		part:      part,
		parts:     parts,
		irregular: !s.regular(),
		picker:    newPicker(s),
	}
	if w.irregular {
		w.templates = make([]template, 1)
	}
	flows := uint64(s.Flows)
	w.stride = flows
	if uint64(parts) > flows { // parts share flows, so they must not share numbers
		w.lap, w.stride = uint64(part)*flows, uint64(parts)*flows
	}
	w.cover(Span{0, flows})
	w.SetSlice(0)
	return w
}

func placesOf(s Stream, l layout) places {
	at := uint8(l.transport)
	p := places{rest: at - 4, seq: uint8(l.payload + SeqAt - 32)}
	if s.TCP {
		p.transport = at + 16
	} else {
		p.transport = at + 6
		p.zero = 0xffff // to UDP, 0 means no checksum
	}
	if s.IP() == 4 {
		p.src, p.network = at-8, at-10
	} else {
		p.src, p.network = at-20, p.transport
	}
	return p
}

func (w *Writer) cover(flows Span) {
	w.covers, w.first = flows, 0
	for earlier := range w.part {
		w.first += Share(flows.Count, earlier, w.parts)
	}
	if uint64(w.parts) > flows.Count {
		w.first = uint64(w.part) % flows.Count
	}
	w.first += flows.First
	w.end = w.first + max(1, Share(flows.Count, w.part, w.parts))
	w.passes, w.slipAfter = 0, 0
	sizes := uint64(len(w.stream.Sizes))
	if common := gcd(w.end-w.first, sizes); common > 1 {
		w.slipAfter = sizes / common
	}
	w.seek(w.first)
}

// Cover starts a pass over some of the flows, and returns this part's frames in it.
func (w *Writer) Cover(flows Span) uint64 {
	all := uint64(w.stream.Flows)
	if w.stride == all && w.parts > 1 { // from now on parts may send one another's flows
		w.stride *= uint64(w.parts)
		w.lap += w.stride - w.lap%w.stride + uint64(w.part)*all
	}
	w.nextLap()
	w.cover(flows)
	frames := Share(flows.Count, w.part, w.parts)
	for flow := w.first; w.notes != nil && flow < w.end && frames > 0; flow++ {
		if !w.notes.Has(flow) {
			frames--
		}
	}
	return frames
}

// CoverAll goes back to all flows, after Cover.
func (w *Writer) CoverAll() {
	if all := (Span{0, uint64(w.stream.Flows)}); w.covers != all {
		w.nextLap()
		w.cover(all)
	}
}

// Answer has a Reply answer the flows as they arrived, and pass over those that did not.
func (w *Writer) Answer(notes *Notes) { w.notes = notes }

// SetStep takes effect with the next SetSlice.
func (w *Writer) SetStep(step Step) { w.marker.Flags = Numbered | w.stream.flags(step) }

// SetSlice sets the slice id of the frames to come.
func (w *Writer) SetSlice(id uint16) {
	w.marker.Slice = id
	w.edition++
	for i := range w.templates {
		w.templates[i] = w.build(w.stream.Sizes[i]-ether.FCS, w.marker)
	}
}

func (w *Writer) build(length int, m Marker) template {
	var head Head
	s, l, b := &w.stream, w.layout, head[:]
	copy(b, s.DstMAC[:])
	copy(b[6:], s.SrcMAC[:])
	if s.VLAN != 0 {
		be.PutUint16(b[12:], typeVLAN)
		be.PutUint16(b[14:], uint16(s.VLAN))
	}
	ip, transport, carried := b[l.network:l.transport], b[l.transport:], length-l.transport
	proto := byte(protoUDP)
	if s.TCP {
		proto = protoTCP
		s.putTCP(transport, m.Flags)
	} else {
		be.PutUint16(transport[4:], uint16(carried))
	}
	m.put(b[l.payload:])
	total := uint64(proto) + uint64(carried) + sum(transport)

	const hops = 64
	t := template{length: uint16(length)}
	if w.ipv4 {
		be.PutUint16(b[l.network-2:], typeIPv4)
		ip[0], ip[6], ip[8], ip[9] = 0x45, 0x40, hops, proto // don't fragment, so the id may stay 0
		ip[1] = byte(s.DSCP << 2)
		be.PutUint16(ip[2:], uint16(length-l.network))
		t.network = bits.ReverseBytes16(fold(sum(ip)))
	} else {
		be.PutUint16(b[l.network-2:], typeIPv6)
		be.PutUint16(ip, uint16(6<<12|s.DSCP<<6))
		ip[6], ip[7] = proto, hops
		be.PutUint16(ip[4:], uint16(carried))
		src, dst := s.Src.Masked().Addr().As16(), s.Dst.Masked().Addr().As16()
		copy(ip[8:], src[:12])
		copy(ip[24:], dst[:12])
		total += sum(ip[8:])
	}
	t.first, t.second, t.transport = [64]byte(b), [32]byte(b[64:]), bits.ReverseBytes16(fold(total))
	return t
}

func (w *Writer) seek(flow uint64) {
	w.left = w.end - flow
	if !w.irregular {
		var run uint64
		w.offsets, run = w.locate(flow + uint64(w.stream.Offset))
		w.left = min(w.left, run)
	}
	w.next = flow + w.left
}

// turnIfDue starts the next run of flows, or the next pass over them.
func (w *Writer) turnIfDue() {
	if w.left > 0 {
		return
	}
	if w.next < w.end {
		w.seek(w.next)
		return
	}
	if w.first == 0 && w.stream.Offset == 0 && !w.irregular { // spare a short cycle the divisions
		w.offsets, w.left = [fields]uint64{}, min(w.end, w.spans[w.widest].count)
		w.next = w.left
	} else {
		w.seek(w.first)
	}
	w.nextLap()
	if w.passes++; w.passes == w.slipAfter {
		w.passes, w.size = 0, (w.size+1)%len(w.stream.Sizes)
	}
}

func (w *Writer) nextLap() {
	if w.lap += w.stride; w.lap+w.stride > math.MaxUint32 {
		w.lap %= w.stride
	}
}

// Skip leaves out the next n flows.
func (w *Writer) Skip(n uint64) {
	flow := w.next - w.left + n
	if flow >= w.end {
		flow = w.first + (flow-w.first)%(w.end-w.first)
		w.nextLap()
	}
	w.seek(flow)
}

// Next writes the next frame and returns its length without FCS.
func (w *Writer) Next(b *Head) int {
	var length [1]uint16
	w.Fill(b[:], len(b), length[:])
	return int(length[0])
}

// Probe is Next for a frame that is marked as latency probe number seq.
func (w *Writer) Probe(b *Head, seq uint32) int { return w.single(b, Probe|Numbered, seq) }

// single is Next for a frame with flags and a Seq of its own.
func (w *Writer) single(b *Head, flags Flags, seq uint32) int {
	t, m := &w.templates[w.size%len(w.templates)], w.marker
	before := *t
	m.Flags = flags | m.Flags&Open
	*t = w.build(int(before.length), m)
	var length [1]uint16
	if w.irregular {
		length[0] = w.composeNext(b, func(uint32) uint32 { return seq })
	} else {
		s := w.take(1)
		s.renumber(seq)
		w.write(b[:], len(b), length[:], s)
		w.turnIfDue()
	}
	*t = before
	w.edition++
	return int(length[0])
}

// Cut tells segmentation offload how to cut a train into frames.
type Cut struct {
	Transport int // where the UDP header starts
	Headers   int // bytes that each frame repeats
	Data      int // bytes of data in each frame
}

// Cut describes the trains of a UDP stream of one size.
func (w *Writer) Cut() Cut {
	return Cut{w.layout.transport, w.layout.payload, int(w.templates[0].length) - w.layout.payload}
}

// Train writes up to MaxTrain frames of the next flow as one long UDP datagram, whose
// checksum covers only the pseudo-header, and returns its length. Unlike Next
// it needs no zeros in b.
func (w *Writer) Train(b []byte, n int) int {
	l, cut := w.layout, w.Cut()
	length := cut.Headers + n*cut.Data
	clear(b[:length])
	w.Next((*Head)(b))
	const numbers = 1 << (32 - trainBits)
	m, number := w.marker, uint64(be.Uint32(b[cut.Headers+SeqAt:]))
	m.Flags, m.Seq = Numbered|InTrain, uint32(number%(numbers-numbers%w.stride))<<trainBits
	for i := range n {
		m.put(b[cut.Headers+i*cut.Data:])
		m.Seq++
	}
	ip, udp, carried := b[l.network:l.transport], b[l.transport:], length-l.transport
	addresses := ip[8:]
	if w.ipv4 {
		addresses = ip[12:]
		be.PutUint16(ip[2:], uint16(length-l.network))
		be.PutUint16(ip[10:], 0)
		be.PutUint16(ip[10:], ^fold(sum(ip)))
	} else {
		be.PutUint16(ip[4:], uint16(carried))
	}
	be.PutUint16(udp[4:], uint16(carried))
	be.PutUint16(udp[6:], fold(sum(addresses)+protoUDP+uint64(carried)))
	return length
}

// Sample returns one marked frame, without FCS, of a stream that passed Check.
// flow counts from 0, and also picks the size from a mix. The frame is not
// numbered, so it may be sent again and again.
func Sample(s Stream, trial uint32, slice uint16, flow int) []byte {
	w := NewWriter(s, trial, 0, 1)
	w.SetSlice(slice)
	w.seek(uint64(flow) % w.end)
	w.size = flow % len(s.Sizes)
	b := make([]byte, max(len(Head{}), slices.Max(s.Sizes)))
	return b[:w.single((*Head)(b), 0, 0)]
}

// SampleOf is Sample for a frame with the given addresses and ports.
func SampleOf(s Stream, trial uint32, f Flow) []byte {
	b := Sample(s, trial, 0, 0)
	w := NewWriter(s, trial, 0, 1)
	w.marker.Flags &= Open
	w.SetSlice(0)
	w.compose((*Head)(b[:len(Head{})]), f, len(b), 0)
	return b
}
