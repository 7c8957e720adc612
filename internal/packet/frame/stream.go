// Package frame builds and recognises test frames. It makes no system call.
package frame

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"twice/internal/base/fault"
	"twice/internal/packet/ether"
)

// MaxFlows is the most flows of one stream.
const MaxFlows = 10_000_000

// MaxDSCP is the highest code point.
const MaxDSCP = 63

const (
	tagLen  = 4
	ipv4Len = 20
	ipv6Len = 40
	udpLen  = 8
	tcpLen  = 20

	typeIPv4 = 0x0800
	typeIPv6 = 0x86dd
	typeVLAN = 0x8100
	typeQinQ = 0x88a8

	protoTCP = 6
	protoUDP = 17
)

// MAC is an Ethernet address.
type MAC [6]byte

// ParseMAC reads an address like 02:00:00:00:00:01.
func ParseMAC(s string) (MAC, error) {
	hw, err := net.ParseMAC(s)
	if err != nil || len(hw) != len(MAC{}) {
		return MAC{}, fault.Inputf("%q is no Ethernet address; write it like 02:00:00:00:00:01", s)
	}
	return MAC(hw), nil
}

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// MarshalText implements encoding.TextMarshaler.
func (m MAC) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *MAC) UnmarshalText(text []byte) (err error) {
	*m, err = ParseMAC(string(text))
	return err
}

// Stream describes frames that differ only in flow and size.
type Stream struct {
	ID    uint8
	Sizes ether.Sizes
	Flows int
	// TCP sends segments, with the marker as their data, in place of UDP. They are
	// SYNs, unless the stream is Established.
	TCP, Established bool
	DSCP             int
	Src, Dst         netip.Prefix
	// Except has addresses that a prefix leaves out while it has others. A Grid can't.
	Except []netip.Addr
	// SrcPort and DstPort hold the first and the last port, or zeros for the default.
	SrcPort, DstPort [2]uint16
	VLAN             int // 0 for no tag
	SrcMAC, DstMAC   MAC

	// Seed, if set, draws the flows at random from their whole prefixes and ranges.
	Seed uint64 `json:",omitzero"`
	// Offset is how many flows, which other streams use, come before this one's first.
	Offset int `json:",omitzero"`
	// Targets, if set, has the destinations one after another, in place of Dst.
	Targets []byte `json:",omitzero"`
	// Replay, if set, has a packet for each of the Flows, whose size is that of Sizes at its place.
	Replay []Replayed `json:",omitzero"`
	// Reply turns each flow round. The rest then describes the stream ReplyTo.
	Reply   bool  `json:",omitzero"`
	ReplyTo uint8 `json:",omitzero"`
}

// The ranges of RFC 4814, less the destination ports up to 10080, among which
// are those of the connection tracker's helpers and of most UDP tunnels.
var (
	defaultSrcPort = [2]uint16{1024, 65535}
	defaultDstPort = [2]uint16{10081, 49151}
)

// IP returns the stream's family, 4 or 6.
func (s Stream) IP() int {
	if s.Dst.Addr().Is4() {
		return 4
	}
	return 6
}

// Check says why the stream can't be sent. It ignores the Ethernet addresses.
func (s Stream) Check() error {
	switch {
	case !s.Src.IsValid() || !s.Dst.IsValid():
		return fault.Inputf("the stream lacks a source or a destination; give each an address or a prefix")
	case s.Src.Addr().Is4() != s.Dst.Addr().Is4():
		return fault.Inputf("source %s and destination %s are of different families; make both IPv4 or both IPv6", s.Src, s.Dst)
	case s.VLAN < 0 || s.VLAN > 4094:
		return fault.Inputf("there is no VLAN %d; ids run from 1 to 4094", s.VLAN)
	case s.Flows < 1 || s.Flows > MaxFlows:
		return fault.Inputf("%d flows is out of range; give 1 to %d", s.Flows, MaxFlows)
	case s.DSCP < 0 || s.DSCP > MaxDSCP:
		return fault.Inputf("there is no DSCP %d; they run from 0 to %d", s.DSCP, MaxDSCP)
	case s.Replay != nil && (len(s.Replay) != s.Flows || len(s.Sizes) != s.Flows):
		return fault.Inputf("a replay needs a size and a flow for each of its packets")
	case len(s.Sizes) == 0:
		return fault.Inputf("the stream has no frame size; give one")
	}
	for _, ports := range [][2]uint16{s.SrcPort, s.DstPort} {
		if ports[0] > ports[1] {
			return fault.Inputf("the ports %d-%d run backwards; put the lower first", ports[0], ports[1])
		}
	}
	if size := slices.Max(s.Sizes); size > ether.MaxFrame {
		return fault.Inputf("a frame of %d bytes is impossible; the most is %d", size, ether.MaxFrame)
	}
	if size, least := slices.Min(s.Sizes), MinSize(s.IP(), s.TCP, s.VLAN != 0); size < least {
		remedy := fmt.Sprintf("use %d or more", least)
		if len(s.Sizes) > 1 {
			remedy = fmt.Sprintf(`the least is %d, so use a genome without "a", such as "bdbdbgbdbdbb"`, least)
		}
		return fault.Inputf("a frame of %d bytes can't hold the headers of %s, the marker and the FCS; %s",
			size, s.kind(), remedy)
	}
	if room := s.Room(); room < s.Flows && s.Replay == nil {
		return fault.Inputf("the addresses and ports hold only %d of the %d flows; "+
			"widen a prefix or a port range, or ask for fewer flows", room, s.Flows)
	}
	return nil
}

// Room returns the most flows that the stream could have.
func (s Stream) Room() int {
	room := min(uint64(s.space().size())*uint64(max(1, s.targets())), MaxFlows)
	return max(0, int(room)-s.Offset)
}

// Overlaps reports whether the two could have a flow in common.
func (s Stream) Overlaps(other Stream) bool {
	meet := func(a, b, otherwise [2]uint16) bool {
		a, b = cmp.Or(a, otherwise), cmp.Or(b, otherwise)
		return a[0] <= b[1] && b[0] <= a[1]
	}
	return s.TCP == other.TCP && s.Src.Overlaps(other.Src) && s.Dst.Overlaps(other.Dst) &&
		meet(s.SrcPort, other.SrcPort, defaultSrcPort) && meet(s.DstPort, other.DstPort, defaultDstPort)
}

func (s Stream) kind() string {
	kind := fmt.Sprintf("IPv%d UDP", s.IP())
	if s.TCP {
		kind = fmt.Sprintf("IPv%d TCP", s.IP())
	}
	if s.VLAN != 0 {
		kind += " with a VLAN tag"
	}
	return kind
}

// MinSize returns the smallest frame, with FCS, that holds the marker. A tagged
// one is still a legal frame once its tag is gone.
func MinSize(ip int, tcp, vlan bool) int {
	size := max(ether.MinFrame, layoutOf(ip, tcp, false).payload+MarkerLen+ether.FCS)
	if vlan {
		size += tagLen
	}
	return size
}

// layout is where a frame's headers start.
type layout struct{ network, transport, payload int }

func layoutOf(ip int, tcp, vlan bool) layout {
	l := layout{network: ether.Header}
	if vlan {
		l.network += tagLen
	}
	l.transport = l.network + ipv4Len
	if ip == 6 {
		l.transport = l.network + ipv6Len
	}
	l.payload = l.transport + udpLen
	if tcp {
		l.payload = l.transport + tcpLen
	}
	return l
}

// MTU returns what a frame of a size needs. A tag comes on top of the MTU.
func MTU(size int, tagged bool) int {
	if tagged {
		size -= tagLen
	}
	return size - ether.Header - ether.FCS
}
