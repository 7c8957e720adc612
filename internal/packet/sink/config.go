// Package sink counts the marked frames that arrive at a port, by slice and stream.
package sink

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/packet/frame"
)

// Slices bounds the slice ids. An id can be used again after Take.
const Slices = 4096

const (
	maxStreams = 256
	maxProbes  = 1 << 22
)

// Config describes a sink.
type Config struct {
	Port  string
	Trial uint32
	// AnyTrial counts the frames of every trial, so that none is late.
	AnyTrial bool
	// Streams bounds the stream ids.
	Streams int
	// Merge counts every marked frame as slice 0 and stream 0.
	Merge bool
	// Expected, if set, has an entry for each stream, whose generator must stay
	// open. Copies are then told apart, and frames are sampled and inspected.
	// The port's own MAC address is always accepted.
	Expected []frame.Expected
	// Noted has those of the Expected streams whose frames may ask to be noted.
	Noted []int
	// Probes is how many probes may arrive between two calls of Take.
	Probes int
	// Backend is one of Backends, or "" for the best that works.
	Backend string
	// CPUs are where the thread may run that counts, unless the kernel does.
	CPUs []int
	// Answer has the addresses for which ARP and neighbour solicitations are answered.
	Answer []netip.Prefix
	// Untagged promises that no frame has a VLAN tag. Answering then adds nothing to the cost of
	// the marked frames. Otherwise the port is promiscuous, as most cards drop the tags that they don't know.
	Untagged bool
	// Learn, if set, is how often the sink sends a learning frame, starting at
	// Open, so that switches keep its address. LearnVLAN is that frame's tag.
	Learn     time.Duration
	LearnVLAN int
}

// Count is what arrived of one stream in one slice.
type Count struct {
	// Frames counts those that arrived joined one by one, and copies once.
	Frames uint64
	Bytes  uint64 // with FCS and tags
	// Duplicates are the copies.
	Duplicates uint64
	// First and Last are when those frames arrived. The BPF backend reads the
	// clock for only some, and may have reckoned Last from those.
	First, Last clock.Time
}

// Counts is what a sink has seen.
type Counts struct {
	// Slices has a row for each id that was asked for, and in it a Count for each stream.
	Slices [][]Count
	// Since Open: frames with no marker, frames of another trial, and frames
	// that the sink had no room for.
	Foreign, Late, Drops uint64
	// Probes came since the last Take, in this order. ProbesLost came too, but
	// Config.Probes left no room for their times.
	Probes     []Arrival
	ProbesLost uint64
	// Shapes has, by stream, a fair sample of the frames since the last Take. Peek leaves it out.
	Shapes []frame.Shapes
}

// Arrival is the arrival of a latency probe.
type Arrival struct {
	Seq uint32
	At  clock.Time
}

func (c Config) check() error {
	switch {
	case c.Backend != "" && !slices.Contains(Backends, c.Backend):
		return fault.Inputf(`the sink has no backend %q; choose "%s"`, c.Backend, strings.Join(Backends, `" or "`))
	case c.Streams < 1 || c.Streams > maxStreams:
		return fault.Inputf("the sink got %d streams; give it 1 to %d", c.Streams, maxStreams)
	case c.Expected != nil && (len(c.Expected) != c.Streams || c.Merge):
		return fault.Inputf("the sink can inspect only streams that it tells apart, and needs to know each")
	case slices.ContainsFunc(c.Noted, func(stream int) bool { return stream < 0 || stream >= len(c.Expected) }):
		return fault.Inputf("the sink can take notes only of streams that it expects")
	case c.Probes < 0 || c.Probes > maxProbes:
		return fault.Inputf("the sink can't keep %d probes; the most is %d", c.Probes, maxProbes)
	case c.Learn != 0 && c.Learn < time.Millisecond:
		return fault.Inputf("a learning frame every %v is too often; the least is 1ms", c.Learn)
	case c.LearnVLAN < 0 || c.LearnVLAN > 4094:
		return fault.Inputf("there is no VLAN %d; ids run from 1 to 4094", c.LearnVLAN)
	}
	return nil
}
