package memlab

import (
	"encoding/binary"
	"slices"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// sampled is the most frames of a load that are really made.
const sampled = 256

// inspect makes some of the frames that arrived, as the device would deliver
// them, and has the sink's own inspector look at them.
func (m *machine) inspect() (shapes []frame.Shapes) {
	r := m.rig
	for id, e := range m.expected {
		var tally frame.Shapes
		writer, inspector := frame.NewWriter(e.Stream, 0, 0, 1), frame.NewInspector(e)
		b := make([]byte, max(len(frame.Head{}), slices.Max(e.Sizes)))
		for range min(m.arrived[id], sampled) {
			clear(b)
			writer.Skip(r.noise.Uint64N(uint64(e.Flows)))
			got := b[:writer.Next((*frame.Head)(b))]
			if r.path.Routes(r.path.Lanes()[id]) {
				route(got, e, 1+len(r.path.Peers()))
			}
			if r.device.Alter != nil {
				got = r.device.Alter(got, r.noise)
			}
			inspector.Inspect(frame.Caught{Bytes: got, Length: len(got)}, &tally)
		}
		m.arrived[id], shapes = 0, append(shapes, tally)
	}
	return shapes
}

// route does to an untagged frame what so many routers would, by RFC 1141.
func route(b []byte, e frame.Expected, hops int) {
	copy(b, e.MACs[0][:])
	ip := b[ether.Header:]
	if e.IP() == 6 {
		ip[7] -= byte(hops)
		return
	}
	ip[8] -= byte(hops)
	sum := uint32(binary.BigEndian.Uint16(ip[10:])) + uint32(hops)<<8
	binary.BigEndian.PutUint16(ip[10:], uint16(sum+sum>>16))
}
