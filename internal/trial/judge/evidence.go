package judge

import (
	"cmp"
	"slices"
	"time"

	"twice/internal/packet/frame"
	"twice/internal/results"
)

// Evidence is what was counted over one load, after draining.
type Evidence struct {
	Streams []Stream
	Slices  []results.Slice

	// What the sinks saw beside the streams, and lost themselves.
	Foreign, Late, SinkDrops int64

	// Hops are the hosts in the order of the path, from those that send to
	// those that count. With traffic both ways, each end sums both testers.
	Hops []Hop
	// Counters is the change in what the lab's counters commands print, as "host.name".
	Counters map[string]int64

	SharedCore bool
	LineRate   float64 // of the streams that should pass, packets a second, or 0

	// Backlog is set where frames arrived ever later, as behind a queue that fills.
	Backlog bool
	// Throttled is set where the device is known to let no more pass, however fast its core.
	Throttled bool

	Busy        time.Duration // how long frames were on offer
	Device      *CPU          // the threads that forward, where they can be seen
	Generator   CPU           // Ran is unused
	Stalled     time.Duration // given up by the pacer
	Stolen      float64       // the share of the device's CPUs that a hypervisor took
	Silence     time.Duration // the longest that the device failed to answer
	PauseFrames int64
	State       State
	Queues      []uint64 // packets by receive queue of the device
}

// Stream is the counts of one stream.
type Stream struct {
	Name              string
	Drop              bool    // the device should drop it
	Intended          float64 // frames that its rate asked for; 0 for "max"
	Offered, Received int64
	Duplicates        int64   // not among Received
	Rate              float64 // received a second
	Shapes            frame.Shapes
}

// Hop has the change in a host's port counters, nil where there are none.
type Hop struct {
	Device  bool
	In, Out *Port
}

func (e *Evidence) device() Hop {
	if i := slices.IndexFunc(e.Hops, func(h Hop) bool { return h.Device }); i >= 0 {
		return e.Hops[i]
	}
	return Hop{}
}

// Wire reports whether the path has no device.
func (e *Evidence) Wire() bool { return !e.device().Device }

// Port is the change in a port's counters, in the direction of the traffic.
type Port struct {
	Packets int64
	Dropped int64 // and not among Packets
	// Virtual is set on a veth or tap, where a frame that the far end had no
	// room for counts as dropped by the sender.
	Virtual bool
	// Loose is set where Dropped may also have frames for which the stack had no use.
	Loose bool
	// Blind says why a tester's port may lose frames uncounted, or is "".
	Blind string
	// Ringed is set on a card, where frames wait until their host takes them.
	Ringed bool
	// Pauses is how often a sink's port asked its link to wait.
	Pauses int64
}

// Beside adds another port that stands in the same place, or nil.
func (p *Port) Beside(other *Port) *Port {
	if other == nil {
		return p
	}
	return &Port{
		Packets: p.Packets + other.Packets, Dropped: p.Dropped + other.Dropped, Pauses: p.Pauses + other.Pauses,
		Virtual: p.Virtual || other.Virtual, Loose: p.Loose || other.Loose, Ringed: p.Ringed || other.Ringed,
		Blind: cmp.Or(p.Blind, other.Blind),
	}
}

// lost returns those of the dropped frames that can be among the missing ones.
func (p *Port) lost(missing, foreign int64) int64 {
	if p.Loose {
		return min(p.Dropped-foreign, missing)
	}
	return p.Dropped
}

// CPU is how long threads ran, and waited for their CPU.
type CPU struct{ Ran, Waited time.Duration }

// State is the device's table of connections.
type State struct {
	Entries, Limit int64
	// Refused found the table full, and Clashed found no addresses and ports that were free.
	Refused, Clashed int64
}

// totals sums the streams that match.
func (e *Evidence) totals(match func(Stream) bool) (sum Stream) {
	for _, s := range e.Streams {
		if match(s) {
			sum.Offered += s.Offered
			sum.Received += s.Received
			sum.Duplicates += s.Duplicates
			sum.Intended += s.Intended
		}
	}
	return sum
}

func (e *Evidence) all() Stream { return e.totals(func(Stream) bool { return true }) }

func passes(s Stream) bool { return !s.Drop }

// Passing sums the counts of the streams that should pass.
func (e *Evidence) Passing() Stream { return e.totals(passes) }

// Meant returns the loss of the streams that should be dropped, which is no
// sign of overload.
func (e *Evidence) Meant() int64 {
	blocked := e.totals(func(s Stream) bool { return s.Drop })
	return blocked.Offered - blocked.Received
}
