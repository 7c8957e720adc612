// Package judge decides what the counts of a load mean: the ledger, the limit
// and the doubts. It takes values and returns values.
package judge

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"twice/internal/results"
)

// Discarded returns the share that the device dropped, as a filter or a rate
// limiter does, of the passing streams' frames that it took in.
func (e *Evidence) Discarded() float64 {
	l := e.Ledger()
	dropped := max(0, l.Dropped[results.AtDUT]+l.Dropped[results.AtEgress]-e.Meant())
	return float64(dropped) / float64(max(1, dropped+e.Passing().Received))
}

// Ledger accounts for the frames of all streams.
func (e *Evidence) Ledger() results.Ledger {
	all := e.all()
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
			drop(results.AtSource, p.Dropped)
		case e.Wire():
			drop(results.AtSink, p.Dropped)
		default:
			drop(results.AtIngress, p.Dropped)
		}
		strangers = max(0, p.Packets+p.Dropped-all.Offered)
	}
	drop(results.AtSink, e.SinkDrops)
	if last.In != nil && !last.Device {
		drop(results.AtSink, last.In.lost(l.Unexplained, e.Foreign))
	}
	if dut.In != nil {
		drop(results.AtIngress, dut.In.lost(l.Unexplained, 0))
		left, known := all.Received+e.SinkDrops, last.Device
		if dut.Out != nil {
			drop(results.AtEgress, dut.Out.Dropped)
			// A port counts joined frames as one, but all that arrived must have left.
			left = max(left, dut.Out.Packets-e.Foreign-e.Late-all.Duplicates) + dut.Out.Dropped
			known = true
		}
		if known {
			// Frames that others sent to the device can't explain the loss of ours.
			drop(results.AtDUT, min(dut.In.Packets-strangers-left, l.Unexplained))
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
		drop(results.AtPeer, l.Unexplained)
	case e.behindClosedBox() && e.unproved() == "":
		drop(results.AtDUT, l.Unexplained)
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
			l.Dropped[results.AtShared] = lost
		}
		expect := "pass"
		if s.Drop {
			expect = "drop"
		}
		records = append(records, results.Stream{Name: s.Name, Expect: expect, Rate: s.Rate, Ledger: l})
	}
	return records
}
