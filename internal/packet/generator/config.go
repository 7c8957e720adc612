// Package generator sends streams of marked frames from a port, in slices, at a
// given rate or as fast as it can.
package generator

import (
	"math"
	"slices"
	"strings"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/guard"
)

// Config describes a generator.
type Config struct {
	Port string
	// CPUs each get a pinned thread and one of the port's queues. With none,
	// one thread runs anywhere.
	CPUs  []int
	Trial uint32
	// Streams with no SrcMAC get the port's own.
	Streams []frame.Stream
	// Weights, if set, has each stream's share among those at Max.
	Weights []float64
	// Notes has, by stream, what this host's sink has noted. A Reply answers those.
	Notes map[int]*frame.Notes `json:"-"`
	// Backend is one of Backends, or "" for the best that works.
	Backend string
	// Trains sends up to 64 frames of one flow at a time, through UDP
	// segmentation offload. That is faster, and different traffic.
	Trains bool
	// Probes allows slices to have latency probes.
	Probes bool
	// Ease lets streams at Max offer only a little more than a veth's far end takes.
	Ease bool
	// AnyDestination allows destinations outside the benchmark ranges.
	AnyDestination bool
	// DefaultRouteOK allows a port that carries a default route.
	DefaultRouteOK bool
}

// Max as a rate is as fast as possible.
const Max = -1.0

const (
	maxStreams = 256
	maxRate    = 1e10
	maxProbes  = 1 << 24
)

// Slice is a stretch of traffic whose frames carry one id.
type Slice struct {
	ID uint16
	// Start is when to begin, or 0 for straight after the previous slice. A
	// slice that begins late still ends at Start plus Duration, unless it has a Count.
	Start    clock.Time
	Duration time.Duration
	// Rates has frames a second, Max, or 0 for silence, for each stream.
	Rates []float64
	// Count, if set, ends each stream after so many frames. Duration is then the deadline.
	Count uint64
	// Skip, if set, is the most flows that are left out after each frame, by
	// chance, so that few frames can stand for many flows.
	Skip uint64
	// Step says what the frames are to their connections.
	Step frame.Step `json:",omitzero"`
	// Flows, if set, has each stream send only these, once each.
	Flows frame.Span `json:",omitzero"`
	// Allowed, if set, has the most frames of each stream since Send began, or 0
	// for no bound. A stream that reaches it ends the slice.
	Allowed []uint64 `json:",omitzero"`
	// Probes is how many frames of the first stream that sends are latency
	// probes. They are spread evenly and numbered from Seq.
	Probes int
	Seq    uint32
}

// Sent is what became of a slice.
type Sent struct {
	Start, End clock.Time
	// Frames and Bytes, with FCS, count for each stream all that was handed to
	// the port, even what a full veth ring then dropped.
	Frames, Bytes []uint64
	// Stalls is how often, and Stalled for how long, the pacer gave up frames
	// that were overdue rather than send them in a burst.
	Stalls  int
	Stalled time.Duration
	// Waited is how long a thread waited for its CPU, or 0 if unknown. Like
	// Stalled, it is that of the thread which fared worst.
	Waited time.Duration
	// Spent is set where Allowed ended the slice.
	Spent bool `json:",omitzero"`
	// Probes has the time at which each probe left, or 0 where that is unknown.
	Probes     []clock.Time
	Departures Departures `json:",omitzero"`
}

// emptySent has all the room that a slice needs, so that sending allocates nothing.
func emptySent(streams, probes int) Sent {
	return Sent{Frames: make([]uint64, streams), Bytes: make([]uint64, streams), Probes: make([]clock.Time, 0, probes)}
}

// merge adds another thread's part of the same slice.
func (s *Sent) merge(part Sent) {
	s.Start, s.End = min(s.Start, part.Start), max(s.End, part.End)
	for i := range s.Frames {
		s.Frames[i] += part.Frames[i]
		s.Bytes[i] += part.Bytes[i]
	}
	s.Stalls += part.Stalls
	s.Stalled = max(s.Stalled, part.Stalled)
	s.Waited = max(s.Waited, part.Waited)
	s.Spent = s.Spent || part.Spent
}

// Check finds the faults of a configuration that show without the port.
func (c Config) Check() error {
	switch {
	case c.Backend != "" && !slices.Contains(Backends, c.Backend):
		return fault.Inputf(`the generator has no backend %q; choose "%s"`, c.Backend, strings.Join(Backends, `" or "`))
	case c.Trains && c.Backend == "af_xdp":
		return fault.Inputf("AF_XDP can't send trains; leave out one of the two")
	case c.Weights != nil && (len(c.Weights) != len(c.Streams) || !(slices.Min(c.Weights) > 0)):
		return fault.Inputf("the generator needs a weight above zero for each stream")
	case len(c.Streams) == 0 || len(c.Streams) > maxStreams:
		return fault.Inputf("the generator got %d streams; give it 1 to %d", len(c.Streams), maxStreams)
	}
	for i, cpu := range c.CPUs {
		if slices.Contains(c.CPUs[:i], cpu) {
			return fault.Inputf("CPU %d is named twice; each thread needs its own", cpu)
		}
	}
	for _, s := range c.Streams {
		if err := s.Check(); err != nil {
			return err
		}
		if c.Trains && (s.TCP || slices.Min(s.Sizes) != slices.Max(s.Sizes)) {
			return fault.Inputf("trains are UDP frames of one size; send TCP or mixed sizes without trains")
		}
		if err := guard.Destination(s.Dst); err != nil && !c.AnyDestination {
			return err
		}
	}
	return nil
}

// checkMTU refuses frames that the port can't carry.
func (c Config) checkMTU(mtu int) error {
	for _, s := range c.Streams {
		size := slices.Max(s.Sizes)
		if need := frame.MTU(size, s.VLAN != 0); need > mtu {
			return fault.Inputf("a frame of %d bytes is too long for %s, whose MTU is %d; "+
				"send at most %d bytes, or raise the MTU to %d",
				size, c.Port, mtu, size-(need-mtu), need)
		}
	}
	return nil
}

// longest returns the length of the longest frame, without FCS.
func (c Config) longest() (length int) {
	for _, s := range c.Streams {
		length = max(length, slices.Max(s.Sizes)-ether.FCS)
	}
	return length
}

func (s Slice) check(of []frame.Stream) error {
	streams := len(of)
	switch {
	case len(s.Rates) != streams, s.Allowed != nil && len(s.Allowed) != streams:
		return fault.Inputf("slice %d has %d rates for %d streams", s.ID, len(s.Rates), streams)
	case s.Duration <= 0:
		return fault.Inputf("a duration of %v sends nothing; give one above zero", s.Duration)
	case s.Probes < 0 || s.Probes > maxProbes:
		return fault.Inputf("slice %d has %d probes; the most is %d", s.ID, s.Probes, maxProbes)
	}
	for i, rate := range s.Rates {
		if rate != 0 && s.Flows.First+s.Flows.Count > uint64(of[i].Flows) {
			return fault.Inputf("slice %d names flows that its stream lacks", s.ID)
		}
		if math.IsNaN(rate) || rate > maxRate || rate < 0 && rate != Max {
			return fault.Inputf("%g frames a second is no rate that a port can send; the most is %g", rate, maxRate)
		}
	}
	return nil
}
