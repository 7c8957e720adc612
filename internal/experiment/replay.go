package experiment

import (
	"fmt"
	"path/filepath"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/packet/capture"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// replayed returns the streams that send a capture's mix: one for each of its
// protocols, with that protocol's share of the rate.
func (s Stream) replayed(mixes map[mixKey]*mix) (streams []Stream) {
	var frames, wire []float64
	var allFrames, allWire float64
	for _, tcp := range []bool{false, true} {
		part, name := s.Capture.UDP, "-udp"
		if tcp {
			part, name = s.Capture.TCP, "-tcp"
		}
		if part.Frames == 0 {
			continue
		}
		own := s.replaying(part, tcp, mixes)
		if s.Capture.UDP.Frames > 0 && s.Capture.TCP.Frames > 0 {
			own.Name += name
		}
		n, bytes := float64(part.Frames), float64(part.Frames)*(own.Sizes.Mean()+ether.Gap)
		streams, frames, wire = append(streams, own), append(frames, n), append(wire, bytes)
		allFrames, allWire = allFrames+n, allWire+bytes
	}
	for i := range streams {
		share := wire[i] / allWire
		if s.Rate.Unit == ether.Packets {
			share = frames[i] / allFrames
		}
		streams[i].Rate.Value *= share
		streams[i].Weight *= frames[i] / allFrames
	}
	return streams
}

// mix is the frames that stand for one protocol of a capture.
type mix struct {
	sizes  ether.Sizes
	replay []frame.Replayed
	flows  int
}

// mixKey has all that a mix depends on.
type mixKey struct {
	capture    *capture.Mix
	tcp        bool
	least, tag int // bytes of the smallest frame, and of a VLAN tag
}

func (s Stream) replaying(part capture.Part, tcp bool, mixes map[mixKey]*mix) Stream {
	least := frame.MinSize(s.IP, tcp, false)
	key := mixKey{s.Capture, tcp, least, frame.MinSize(s.IP, tcp, s.VLAN != 0) - least}
	if mixes[key] == nil {
		mixes[key] = newMix(part, key)
	}
	m := mixes[key]
	s.TCP, s.SizeSet = tcp, true
	s.Sizes, s.Replay, s.Flows = m.sizes, m.replay, m.flows
	return s
}

func newMix(part capture.Part, key mixKey) *mix {
	m, flows := new(mix), map[frame.Replayed]bool{}
	for _, p := range part.Kept {
		m.sizes = append(m.sizes, max(p.Size, key.least)+key.tag)
		m.replay = append(m.replay, p.Replayed)
		flows[p.Replayed] = true
	}
	m.flows = len(flows)
	return m
}

// Replays says what a stream with a Capture changes in it, and what it leaves out.
func (s Stream) Replays() string {
	m, count := s.Capture, func(n int) string { return wording.Thousands(int64(n)) }
	frames := float64(m.UDP.Frames + m.TCP.Frames)
	parts := []string{
		fmt.Sprintf("%s has %s packets, sent as %.1f%% TCP and %.1f%% UDP", filepath.Base(m.Path), count(m.Packets),
			100*float64(m.TCP.Frames)/frames, 100*float64(m.UDP.Frames)/frames),
		fmt.Sprintf("all go the way in which their conversation began, in shuffled order, over IPv%d, with the lab's addresses and Twice's own data and TCP flags", s.IP),
	}
	if m.LeftOut > 0 {
		parts = append(parts, count(m.LeftOut)+" without a UDP or TCP header are left out")
	}
	if m.Cut > 0 {
		parts = append(parts, count(m.Cut)+" over 1518 bytes are cut into frames of that size")
	}
	for _, tcp := range []bool{false, true} {
		part, name := m.UDP, "UDP"
		if tcp {
			part, name = m.TCP, "TCP"
		}
		least, grown := frame.MinSize(s.IP, tcp, false), 0
		for _, p := range part.Kept {
			if p.Size < least {
				grown++
			}
		}
		if grown > 0 {
			parts = append(parts, fmt.Sprintf("%.1f%% of the %s frames grow to %d bytes, to hold the marker", 100*float64(grown)/float64(len(part.Kept)), name, least))
		}
		if len(part.Kept) < part.Frames {
			parts = append(parts, fmt.Sprintf("a sample of %s stands for the %s frames", count(len(part.Kept)), name))
		}
	}
	return strings.Join(parts, "; ")
}
