package frame

import (
	"math"
	"net/netip"
)

// Notes has the addresses and ports with which each flow of a stream arrived. A
// sink takes them, and its host's generator answers them, whatever NAT has done.
type Notes struct {
	IP int
	// Bytes has a note for each flow: its two addresses, its two ports, and its marks.
	Bytes []byte
}

// A note's marks say that the flow has arrived at all, and since the last roll call.
const (
	NotePortsLen = 4
	known        = 0
	present      = 1
)

// NoteLayout returns the bytes of a note's addresses, and of the whole note.
func NoteLayout(ip int) (addresses, size int) {
	if ip == 4 {
		return 8, 16
	}
	return 32, 40
}

// NotesLen returns the bytes that a stream's notes take.
func NotesLen(s Stream) int {
	_, size := NoteLayout(s.IP())
	return size * s.Flows
}

func (n *Notes) note(flow uint64) (addresses, ports, marks []byte) {
	length, size := NoteLayout(n.IP)
	b := n.Bytes[int(flow)*size:][:size]
	return b[:length], b[length:][:NotePortsLen], b[length+NotePortsLen:]
}

// Take notes a marked frame of the stream, unless it has changed its family.
func (n *Notes) Take(b []byte, m Marker) {
	_, size := NoteLayout(n.IP)
	p := dissect(b)
	addresses, ports, marks := n.note(m.flow(len(n.Bytes) / size))
	if len(p.addresses()) == len(addresses) {
		copy(addresses, p.addresses())
		copy(ports, b[p.transport:])
		marks[known], marks[present] = 1, 1
	}
}

// Has reports whether a flow has arrived.
func (n *Notes) Has(flow uint64) bool {
	_, _, marks := n.note(flow)
	return marks[known] != 0
}

// Flow returns a flow as it arrived.
func (n *Notes) Flow(flow uint64) Flow {
	addresses, ports, _ := n.note(flow)
	src, _ := netip.AddrFromSlice(addresses[:len(addresses)/2])
	dst, _ := netip.AddrFromSlice(addresses[len(addresses)/2:])
	return Flow{netip.AddrPortFrom(src, be.Uint16(ports)), netip.AddrPortFrom(dst, be.Uint16(ports[2:]))}
}

// RollCall asks which of some flows have arrived.
type RollCall struct {
	Stream int
	Flows  Span
	// Restart first takes them all for absent. Erase also drops their addresses.
	Restart, Erase bool
}

// Roll is the answer to a RollCall.
type Roll struct {
	Present uint64
	// Absent covers the others, and where they are scattered also some between them.
	Absent []Span
	// Example is the first that is present, as it arrived.
	Example Flow
}

// mostSpans bounds a Roll's Absent.
const mostSpans = 200

// Call answers a roll call.
func (n *Notes) Call(c RollCall) (r Roll) {
	// Absent flows that lie closer than this share a span.
	near := uint64(math.Ceil(float64(c.Flows.Count) / mostSpans))
	for flow := c.Flows.First; flow < c.Flows.First+c.Flows.Count; flow++ {
		_, _, marks := n.note(flow)
		if c.Erase {
			marks[known] = 0
		}
		if c.Restart || c.Erase {
			marks[present] = 0
		}
		last := len(r.Absent) - 1
		switch {
		case marks[present] != 0:
			r.Present++
			if r.Present == 1 {
				r.Example = n.Flow(flow)
			}
		case last >= 0 && (flow < r.Absent[last].First+near || flow == r.Absent[last].First+r.Absent[last].Count):
			r.Absent[last].Count = flow + 1 - r.Absent[last].First
		default:
			r.Absent = append(r.Absent, Span{flow, 1})
		}
	}
	return r
}
