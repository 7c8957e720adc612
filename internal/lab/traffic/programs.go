package traffic

import (
	"context"

	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/traffic/dpdk"
	"twice/internal/lab/traffic/netmap"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/sink"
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
	experiment.PktGen: {
		ipv6: true, maxSize: ether.MaxFrame, maxFlows: frame.MaxFlows, counting: netmap.Counting,
		source: openPktGenSource, sink: openPktGenSink,
	},
	experiment.TRex: {
		ownsPort: true, marks: true, duplex: true, punctual: true, tcp: true, vlan: true, mixes: true, ipv6: true,
		maxSize: min(ether.MaxFrame, 9216), maxFlows: frame.MaxFlows, counting: together,
		source: openServerSource, sink: openServerSink,
	},
	experiment.DPDKPktgen: {
		ownsPort: true, maxSize: dpdk.MaxSize, maxFlows: dpdk.MaxFlows, counting: together,
		source: openServerSource,
	},
}

func together(int) frame.Counting { return frame.Counting{Together: true} }

// Punctual reports whether a host's generator starts a slice at its Start.
func Punctual(h *experiment.Host) bool { return !h.Outside() || programs[h.Generator].punctual }
