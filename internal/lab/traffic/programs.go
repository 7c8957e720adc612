package traffic

import (
	"context"
	"slices"

	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/traffic/dpdk"
	"twice/internal/lab/traffic/netmap"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/sink"
)

// The outside generators, as the lab file names them.
const (
	pktGen     = "pkt-gen"
	tRex       = "trex"
	dpdkPktgen = "dpdk-pktgen"
)

// program is what an outside generator can do. Each sends one stream from a port.
type program struct {
	// ownsPort is set for a server that has taken its ports from the kernel and
	// numbers them. The host's agent talks to it.
	ownsPort bool
	marks    bool // its frames have the marker, with slice 0
	duplex   bool // it sends and counts on one port
	punctual bool // it starts when it is told to

	tcp, vlan, mixes, ipv6 bool
	maxSize, maxFlows      int
	counting               func(ip int) frame.Counting

	source func(context.Context, *lab.Node, sending) (sender, error)
	sink   func(context.Context, *lab.Node, sink.Config) (Sink, error) // nil if it can't count
}

var programs = map[string]program{
	pktGen: {
		ipv6: true, maxSize: ether.MaxFrame, maxFlows: frame.MaxFlows, counting: netmap.Counting,
		source: openPktGenSource, sink: openPktGenSink,
	},
	tRex: {
		ownsPort: true, marks: true, duplex: true, punctual: true, tcp: true, vlan: true, mixes: true, ipv6: true,
		maxSize: min(ether.MaxFrame, 9216), maxFlows: frame.MaxFlows, counting: together,
		source: openServerSource, sink: openServerSink,
	},
	dpdkPktgen: {
		ownsPort: true, maxSize: dpdk.MaxSize, maxFlows: dpdk.MaxFlows, counting: together,
		source: openServerSource,
	},
}

func together(int) frame.Counting { return frame.Counting{Together: true} }

func outside(h *experiment.Host) bool { return h != nil && h.Generator != "" && h.Generator != "twice" }

// Outside reports whether any of the hosts uses an outside generator. A stream
// between such hosts is cut into slices by the clock, not by its markers.
func Outside(hosts ...*experiment.Host) bool { return slices.ContainsFunc(hosts, outside) }

// Punctual reports whether a host's generator starts a slice at its Start.
func Punctual(h *experiment.Host) bool { return !outside(h) || programs[h.Generator].punctual }

// MTU returns what a tester's port needs for a case, or 0 for the usual.
func MTU(h *experiment.Host, c *experiment.Case) int {
	mtu := c.MTU()
	for _, s := range c.Streams {
		// pkt-gen holds the whole frame against the MTU, with its Ethernet header.
		if length := slices.Max(s.Sizes) - ether.FCS; h.Generator == pktGen && s.From == h.Name && length > 1500 {
			mtu = max(mtu, length)
		}
	}
	return mtu
}
