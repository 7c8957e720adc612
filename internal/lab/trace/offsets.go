//go:build linux || freebsd

package trace

// dataOffsets are those of UDP's and TCP's data in an IPv4 and an IPv6 packet. A
// filter must try the lowest first, as a load past the end refuses the packet.
var dataOffsets = []uint32{28, 40, 48, 60}
