// Package trex drives one port of a stateless TRex through its JSON-RPC interface.
package trex

import (
	"encoding/binary"
	"math"
	"slices"

	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
)

type object = map[string]any

// streams returns what add_stream takes for an order: one stream for each size.
// The frames have the marker, with slice 0.
func streams(s frame.Stream, g frame.Grid, trial uint32, o tally.Order) (list []object) {
	mix := s.Sizes
	if o.Count > 0 { // each stream would start at the first flow
		mix = ether.Sizes{slices.Max(mix)}
	}
	weights, whole := map[int]float64{}, 0.0
	for _, size := range mix {
		weights[size]++
		whole += float64(size + ether.Gap)
	}
	for _, size := range slices.Compact(slices.Sorted(slices.Values(mix))) {
		rate := object{"type": "pps", "value": o.Rate * weights[size] / float64(len(mix))}
		if o.Rate == generator.Max {
			rate = object{"type": "percentage", "value": 100 * weights[size] * float64(size+ether.Gap) / whole}
		}
		mode := object{"type": "continuous", "rate": rate}
		if o.Count > 0 {
			mode["type"], mode["total_pkts"] = "single_burst", min(o.Count, math.MaxUint32)
		}
		s.Sizes = ether.Sizes{size}
		packet := frame.Sample(s, trial, 0, 0)
		program := vary(s, g, packet)
		const dstMACFromPacket = 2 // and the source's from the port
		list = append(list, object{
			"enabled": true, "self_start": true, "flags": dstMACFromPacket, "action_count": 0, "isg": 0, "next_stream_id": -1,
			"packet": object{"binary": packet, "meta": ""}, "mode": mode,
			"vm": object{"instructions": program}, "flow_stats": object{"enabled": false},
		})
	}
	return list
}

// vary returns the field engine's program for a grid, and fits the packet to it.
func vary(s frame.Stream, g frame.Grid, packet []byte) []object {
	network, transport := s.Offsets()
	srcAt := transport - 8
	if s.IP() == 6 {
		srcAt = transport - 20
	}
	program := []object{}
	for _, f := range []struct {
		name     string
		values   frame.Range
		at, size int
	}{
		{"src", g.Src, srcAt, 4},
		{"dst", g.Dst, transport - 4, 4},
		{"sport", g.SrcPort, transport, 2},
		{"dport", g.DstPort, transport + 2, 2},
	} {
		if f.values.Count > 1 {
			program = append(program,
				object{"type": "flow_var", "name": f.name, "size": f.size, "op": "inc", "step": 1,
					"init_value": f.values.First, "min_value": f.values.First, "max_value": f.values.Last()},
				object{"type": "write_flow_var", "name": f.name, "pkt_offset": f.at, "add_value": 0, "is_big_endian": true})
		}
	}
	const udp, tcp = 11, 13
	inHardware := object{"type": "fix_checksum_hw", "l2_len": network, "l3_len": transport - network, "l4_type": udp}
	switch {
	case len(program) == 0:
		return program
	case s.TCP:
		inHardware["l4_type"] = tcp
	case s.IP() == 4: // where UDP may go without a checksum, which any port can do
		binary.BigEndian.PutUint16(packet[transport+6:], 0)
		return append(program, object{"type": "fix_checksum_ipv4", "pkt_offset": network})
	}
	return append(program, inHardware)
}
