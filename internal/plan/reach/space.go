// Package reach works out which packets reach each rule of a listing, and chooses
// probes from them. It takes values and returns values.
//
// Its sets are of opening packets: a later stage of a conversation is told by the
// packet that began it.
package reach

import (
	"net/netip"

	"twice/internal/base/bdd"
	"twice/internal/packet/probe"
	"twice/internal/plan/listing"
)

// maxNodes keeps a Space to about 200 MB.
const maxNodes = 5_000_000

// Space is all the probes of one IP version between some ports.
type Space struct {
	probe.Version
	Ports []probe.Port

	*sets
	fields  [listing.Fields]bdd.Field
	valid   bdd.Set
	answers map[question]bdd.Set
	taste
}

type sets = bdd.Space

// NewSpace takes at most 256 ports.
func NewSpace(ip int, ports []probe.Port) *Space {
	s := &Space{Version: probe.Versions[ip], Ports: ports, sets: bdd.NewSpace(maxNodes), answers: map[question]bdd.Set{}}
	address := s.Device.BitLen()
	widths := [listing.Fields]int{
		listing.DSCP: 6, listing.TTL: 8, listing.Length: 16, listing.Protocol: 8, listing.Flags: 8, listing.Own: 1,
		listing.In: 8, listing.Out: 8, listing.Dst: address, listing.Type: 8, listing.Code: 8,
		listing.DstPort: 16, listing.SrcPort: 16, listing.Src: address, listing.MAC: 48,
	}
	first := 0
	for key, bits := range widths {
		s.fields[key] = bdd.Field{First: first, Bits: bits}
		first += bits
	}
	s.valid = s.forwardable()
	return s
}

// unroutable has the addresses that the kernel forwards nothing from or to.
var unroutable = map[int][]string{
	4: {"0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/4", "255.255.255.255/32", "198.19.255.252/30"},
	6: {"::/16", "fe80::/10", "ff00::/8", "2001:2:0:ffff::/64"},
}

// forwardable returns the probes that a device without rules would forward, or take for itself.
func (s *Space) forwardable() bdd.Set {
	const mtu = 1500
	set := s.every(
		s.between(listing.TTL, 2, 255), s.between(listing.Length, int(s.Shortest()), mtu),
		s.between(listing.In, 0, len(s.Ports)-1), s.between(listing.Out, 0, len(s.Ports)-1),
		s.between(listing.SrcPort, 1, 65535), s.between(listing.DstPort, 1, 65535))
	for _, text := range unroutable[s.IP] {
		block := bdd.Block(netip.MustParsePrefix(text))
		set = s.Minus(set, s.Or(s.within(listing.Src, block), s.within(listing.Dst, block)))
	}
	if s.IP == 6 { // these would announce further headers
		set = s.Minus(set, s.among(listing.Protocol, 0, 43, 44, 51, 59, 60))
	}
	return set
}

func (s *Space) within(key listing.Key, ranges ...bdd.Range) bdd.Set {
	return s.Within(s.fields[key], bdd.Number{}, ranges...)
}

func (s *Space) between(key listing.Key, low, high int) bdd.Set {
	return s.within(key, bdd.Range{Low: bdd.N(low), High: bdd.N(high)})
}

func (s *Space) among(key listing.Key, values ...uint8) bdd.Set {
	var ranges []bdd.Range
	for _, v := range values {
		ranges = append(ranges, bdd.Only(bdd.N(v)))
	}
	return s.within(key, ranges...)
}

func (s *Space) every(sets ...bdd.Set) bdd.Set {
	all := bdd.All
	for _, set := range sets {
		all = s.And(all, set)
	}
	return all
}

// states splits the probes as Packet.State does.
func (s *Space) states() (invalid, untracked bdd.Set) {
	icmp, tcp := s.among(listing.Protocol, s.ICMP), s.among(listing.Protocol, probe.TCP)
	untracked = s.And(icmp, s.among(listing.Type, s.Untracked...))
	opening := s.Within(s.fields[listing.Flags], bdd.N(probe.IdleFlags), bdd.Only(bdd.N(probe.SYN)), bdd.Only(bdd.N(probe.ACK)))
	invalid = s.Or(s.Minus(icmp, s.among(listing.Type, s.Requests...)), s.Minus(tcp, opening))
	return s.Minus(invalid, untracked), untracked
}

// opening returns the probes of which Packet.Opens holds.
func (s *Space) opening() bdd.Set {
	tcp := s.Minus(s.among(listing.Protocol, probe.TCP), s.among(listing.Flags, probe.SYN))
	icmp := s.Minus(s.among(listing.Protocol, s.ICMP), s.among(listing.Type, s.Echo))
	return s.Minus(s.Minus(s.Minus(bdd.All, tcp), icmp), s.among(listing.Protocol, probe.SCTP))
}

// values is a probe, field by field.
type values [listing.Fields]bdd.Number

func numberOf(a netip.Addr) bdd.Number { return bdd.FromBytes(a.AsSlice()) }

func valuesOf(p probe.Packet) values {
	v := values{
		listing.DSCP: bdd.N(p.DSCP), listing.TTL: bdd.N(p.TTL), listing.Length: bdd.N(p.Length), listing.Protocol: bdd.N(p.Protocol),
		listing.Flags: bdd.N(p.Flags), listing.In: bdd.N(p.In), listing.Out: bdd.N(p.Out),
		listing.Type: bdd.N(p.Type), listing.Code: bdd.N(p.Code),
		listing.Src: numberOf(p.Src), listing.Dst: numberOf(p.Dst), listing.MAC: bdd.FromBytes(p.MAC[:]),
		listing.SrcPort: bdd.N(p.SrcPort), listing.DstPort: bdd.N(p.DstPort),
	}
	if p.Own {
		v[listing.Own] = bdd.N(1)
	}
	// What Tidy cleared must be valid again, for a change of protocol.
	if !p.HasPorts() {
		v[listing.SrcPort], v[listing.DstPort] = bdd.N(ClientPort), bdd.N(serverPort)
	}
	if p.Protocol != probe.TCP {
		v[listing.Flags] = bdd.N(probe.SYN)
	}
	if !p.IsICMP() {
		v[listing.Type] = bdd.N(p.Version().Echo)
	}
	return v
}

func (s *Space) address(n bdd.Number) netip.Addr {
	a, _ := netip.AddrFromSlice(n.Bytes(s.Device.BitLen() / 8))
	return a
}

func (s *Space) packet(v values) probe.Packet {
	of := func(key listing.Key) uint64 { return v[key].Small() }
	return probe.Packet{
		In: int(of(listing.In)), Out: int(of(listing.Out)), Own: of(listing.Own) == 1, MAC: [6]byte(v[listing.MAC].Bytes(6)),
		Src: s.address(v[listing.Src]), Dst: s.address(v[listing.Dst]),
		DSCP: uint8(of(listing.DSCP)), TTL: uint8(of(listing.TTL)),
		Length: uint16(of(listing.Length)), Protocol: uint8(of(listing.Protocol)),
		SrcPort: uint16(of(listing.SrcPort)), DstPort: uint16(of(listing.DstPort)),
		Flags: uint8(of(listing.Flags)), Type: uint8(of(listing.Type)), Code: uint8(of(listing.Code)),
	}.Tidy()
}

func (s *Space) has(set bdd.Set, v values) bool {
	for key, want := range v {
		if set == bdd.None {
			return false
		}
		var got bdd.Number
		got, set = s.Nearest(set, s.fields[key], want)
		if got != want {
			return false
		}
	}
	return set != bdd.None
}
