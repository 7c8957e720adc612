// Package probe describes single packets that ask a firewall what it does, and
// the conversation that each of them opens.
package probe

import (
	"net/netip"
	"slices"
	"strconv"
)

// Protocols' numbers.
const (
	ICMP   = 1
	TCP    = 6
	UDP    = 17
	ICMPv6 = 58
	SCTP   = 132
)

// Protocols has the numbers of the names that iptables prints. The first name of a number is the usual one.
var Protocols = []struct {
	Name   string
	Number uint8
}{
	{"icmp", ICMP}, {"igmp", 2}, {"ipencap", 4}, {"tcp", TCP}, {"udp", UDP}, {"dccp", 33}, {"ipv6", 41}, {"gre", 47},
	{"esp", 50}, {"ah", 51}, {"icmpv6", ICMPv6}, {"ipv6-icmp", ICMPv6}, {"ospf", 89}, {"pim", 103}, {"vrrp", 112},
	{"l2tp", 115}, {"sctp", SCTP}, {"udplite", 136},
}

// ProtocolName returns the number itself where it knows no name.
func ProtocolName(number uint8) string {
	for _, p := range Protocols {
		if p.Number == number {
			return p.Name
		}
	}
	return strconv.Itoa(int(number))
}

// TCPFlags has their names, from the lowest bit.
var TCPFlags = []string{"FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR"}

// Some of those flags.
const (
	SYN = 0x02
	ACK = 0x10
)

// TTL is what a packet has unless a rule asks for another.
const TTL = 64

// Port is one of a firewall's.
type Port struct {
	Name  string
	Group uint32
	// Unnamed marks a port that stands for all those of which the rules say nothing.
	Unnamed bool
}

// Packet is what a firewall can tell a probe by.
type Packet struct {
	In, Out          int  // ports, by their index. Out is where the routes lead
	Own              bool // Dst is the firewall's own address, as for a port forward
	MAC              [6]byte
	Src, Dst         netip.Addr
	DSCP, TTL        uint8
	Length           uint16 // with the IP header
	Protocol         uint8
	SrcPort, DstPort uint16
	Flags            uint8 // of TCP
	Type, Code       uint8 // of ICMP
}

// Version is what differs between IPv4 and IPv6.
type Version struct {
	IP, Header int
	ICMP       uint8
	// ICMP's types, and its code for a closed port.
	Echo, EchoReply, Unreachable, NoPort uint8
	// Requests are the types that open a connection, and Untracked those that the tracker passes over.
	Requests, Untracked []uint8
	// Device is the address of each of the firewall's ports in the lab, and Gateway their neighbour.
	Device, Gateway netip.Addr
}

// Versions is indexed by 4 and 6. The types are those of the kernel's nf_conntrack_proto_icmp*.c.
var Versions = map[int]Version{
	4: {
		IP: 4, Header: 20, ICMP: ICMP, Echo: 8, EchoReply: 0, Unreachable: 3, NoPort: 3, Requests: []uint8{8, 13, 15, 17},
		Device: netip.MustParseAddr("198.19.255.254"), Gateway: netip.MustParseAddr("198.19.255.253"),
	},
	6: {
		IP: 6, Header: 40, ICMP: ICMPv6, Echo: 128, EchoReply: 129, Unreachable: 1, NoPort: 4, Requests: []uint8{128, 139},
		Untracked: []uint8{130, 131, 132, 133, 134, 135, 136, 143, 151, 152},
		Device:    netip.MustParseAddr("2001:2:0:ffff::1"), Gateway: netip.MustParseAddr("fe80::1"),
	},
}

// Shortest is the least Length. It leaves room for TCP's options, which no reset that a firewall makes has.
func (v Version) Shortest() uint16 { return uint16(v.Header + tcpHeader) }

// Version returns the packet's.
func (p Packet) Version() Version {
	if p.Src.Is4() {
		return Versions[4]
	}
	return Versions[6]
}

// HasPorts reports whether the packet's protocol has ports that a probe sets.
func (p Packet) HasPorts() bool { return p.Protocol == TCP || p.Protocol == UDP || p.Protocol == SCTP }

// IsICMP reports whether the packet is of its version's ICMP.
func (p Packet) IsICMP() bool { return p.Protocol == p.Version().ICMP }

// Tidy clears the fields that the packet's protocol lacks, so that equal probes are equal values.
func (p Packet) Tidy() Packet {
	if !p.HasPorts() {
		p.SrcPort, p.DstPort = 0, 0
	}
	if p.Protocol != TCP {
		p.Flags = 0
	}
	if !p.IsICMP() {
		p.Type, p.Code = 0, 0
	}
	return p
}

// IdleFlags are those of TCP's that play no part in whether the tracker opens a connection: PSH, URG, ECE and CWR.
const IdleFlags = 0xe8

// State is what the kernel's tracker makes of the packet if it comes first.
// By default it also picks a connection up from a lone ACK.
func (p Packet) State() string {
	flags := p.Flags &^ IdleFlags
	switch {
	case p.IsICMP() && slices.Contains(p.Version().Untracked, p.Type):
		return "untracked"
	case p.IsICMP() && !slices.Contains(p.Version().Requests, p.Type):
		return "invalid"
	case p.Protocol == TCP && flags != SYN && flags != ACK:
		return "invalid"
	}
	return "new"
}

// Opens reports whether the packet starts a conversation.
func (p Packet) Opens() bool {
	switch {
	case p.Protocol == TCP:
		return p.Flags == SYN
	case p.IsICMP():
		return p.Type == p.Version().Echo
	}
	return p.Protocol != SCTP
}

// Plain reports whether the packet is one that any program might begin with.
func (p Packet) Plain() bool {
	return (p.Opens() || p.Protocol == SCTP) && p.DSCP == 0 && p.TTL == TTL && p.Length == p.Version().Shortest()
}

// Stage is a packet's place in a conversation.
type Stage int

// The stages, in their order.
const (
	Opening     Stage = iota
	Reply             // from the far side
	Established       // in the opening's direction again
	Related           // an ICMP error from the far side
	Stages
)

// Back reports whether the stage's packet comes from the far side.
func (s Stage) Back() bool { return s == Reply || s == Related }

// State names the stage of the conversation that p opens.
func (s Stage) State(p Packet) string {
	return [...]string{p.State(), "reply", "established", "related"}[s]
}
