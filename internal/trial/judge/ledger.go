// Package judge decides what the counts of a load mean: the ledger, the limit
// and the doubts. It takes values and returns values.
package judge

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"twice/internal/packet/frame"
	"twice/internal/results"
)

// The places of a ledger.
const (
	Source     = "source" // a physical port that never sent the frame
	DUTIngress = "dut-ingress"
	DUT        = "dut"
	DUTEgress  = "dut-egress"
	Peer       = "peer" // between the device and the sink, where another host is in the path
	Sink       = "sink"
	// Shared is a stream's loss at the case's places, whose counters can't tell streams apart.
	Shared = "shared"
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

func passes(s Stream) bool { return !s.Drop }

// Passing sums the counts of the streams that should pass.
func (e *Evidence) Passing() Stream { return e.totals(passes) }

// Meant returns the loss of the streams that should be dropped, which is no
// sign of overload.
func (e *Evidence) Meant() int64 {
	blocked := e.totals(func(s Stream) bool { return s.Drop })
	return blocked.Offered - blocked.Received
}

// Discarded returns the share that the device dropped, as a filter or a rate
// limiter does, of the passing streams' frames that it took in.
func (e *Evidence) Discarded() float64 {
	l := e.Ledger()
	dropped := max(0, l.Dropped[DUT]+l.Dropped[DUTEgress]-e.Meant())
	return float64(dropped) / float64(max(1, dropped+e.Passing().Received))
}

// Ledger accounts for the frames of all streams.
func (e *Evidence) Ledger() results.Ledger {
	all := e.totals(func(Stream) bool { return true })
	l := results.Ledger{
		Offered: all.Offered, Received: all.Received, Dropped: map[string]int64{},
		Unexplained: all.Offered - all.Received, Foreign: e.Foreign, Late: e.Late, Counters: e.Counters,
	}
	drop := func(place string, n int64) {
		if n > 0 {
			l.Dropped[place] += n
			l.Unexplained -= n
		}
	}
	sender, dut, last := e.Hops[0].Out, e.device(), e.Hops[len(e.Hops)-1]
	peers := len(e.Hops) > 3
	var strangers int64 // frames from the source's port that were not the generator's
	if p := sender; p != nil {
		switch {
		case !p.Virtual:
			drop(Source, p.Dropped)
		case e.Wire():
			drop(Sink, p.Dropped)
		default:
			drop(DUTIngress, p.Dropped)
		}
		strangers = max(0, p.Packets+p.Dropped-all.Offered)
	}
	drop(Sink, e.SinkDrops)
	if last.In != nil && !last.Device {
		drop(Sink, last.In.lost(l.Unexplained, e.Foreign))
	}
	if dut.In != nil {
		drop(DUTIngress, dut.In.lost(l.Unexplained, 0))
		left, known := all.Received+e.SinkDrops, last.Device
		if dut.Out != nil {
			drop(DUTEgress, dut.Out.Dropped)
			// A port counts joined frames as one, but all that arrived must have left.
			left, known = max(left, dut.Out.Packets-e.Foreign-e.Late-all.Duplicates)+dut.Out.Dropped, true
		}
		if known {
			// Frames that others sent to the device can't explain the loss of ours.
			drop(DUT, min(dut.In.Packets-strangers-left, l.Unexplained))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Counters)) {
		if countsLoss(name[strings.Index(name, ".")+1:]) {
			drop(name, min(e.Counters[name], l.Unexplained))
		}
	}
	switch {
	case e.Wire():
	case peers && dut.Out != nil:
		drop(Peer, l.Unexplained)
	case e.behindClosedBox() && e.unproved() == "":
		drop(DUT, l.Unexplained)
	}
	return l
}

var (
	// A word of loss may be glued to its neighbours, as in "iqdrops" and "dropcount".
	lossWord    = regexp.MustCompile(`(drop(s|ped)?|discard(s|ed)?|miss(es|ed)?|lost|loss(es)?)(count|cnt|pkts?|packets?|frames?|rx|tx)?( |$)`)
	notOfFrames = regexp.MustCompile(`dismiss|gloss|backdrop|(^| )no ?(drop|loss)|(cache|tlb|branch|lookup) ?miss`)
	wordEdge    = regexp.MustCompile(`([a-z])([A-Z])|[^A-Za-z]+`)
)

// countsLoss reports whether a counter's name says that it counts lost frames.
func countsLoss(name string) bool {
	words := strings.ToLower(wordEdge.ReplaceAllString(name, "$1 $2"))
	return lossWord.MatchString(words) && !notOfFrames.MatchString(words)
}

// StreamRecords gives each of several streams its own ledger.
func (e *Evidence) StreamRecords() []results.Stream {
	if len(e.Streams) < 2 {
		return nil
	}
	whole := e.Ledger()
	var records []results.Stream
	for _, s := range e.Streams {
		l := results.Ledger{Offered: s.Offered, Received: s.Received, Dropped: map[string]int64{}}
		places := slices.Collect(maps.Keys(whole.Dropped))
		switch lost := s.Offered - s.Received; {
		case lost == 0:
		case lost == whole.Offered-whole.Received && len(places) > 0:
			l.Dropped, l.Unexplained = maps.Clone(whole.Dropped), whole.Unexplained
		case lost < 0 || len(places) == 0:
			l.Unexplained = lost
		case len(places) == 1 && whole.Unexplained == 0:
			l.Dropped[places[0]] = lost
		default:
			l.Dropped[Shared] = lost
		}
		expect := "pass"
		if s.Drop {
			expect = "drop"
		}
		records = append(records, results.Stream{Name: s.Name, Expect: expect, Rate: s.Rate, Ledger: l})
	}
	return records
}
