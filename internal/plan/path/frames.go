package path

import (
	"slices"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/packet/frame"
)

// Lanes returns the Streams and then the Answers. A frame's marker counts in this list.
func (p *Path) Lanes() []Stream { return slices.Concat(p.Streams, p.Answers) }

// Replies returns the lane that answers another, or -1.
func (p *Path) Replies(lane int) int {
	return slices.IndexFunc(p.Lanes(), func(s Stream) bool { return s.Reply && s.ReplyTo == lane })
}

// Frames describes each lane's frames, but for their Ethernet addresses.
func (p *Path) Frames(seed uint64) (all []frame.Stream) {
	for i, s := range p.Lanes() {
		var f frame.Stream
		if s.Reply {
			f = all[s.ReplyTo]
			f.Reply, f.ReplyTo, f.VLAN = true, uint8(s.ReplyTo), s.VLAN
			f.Sizes = retagged(f, all[s.ReplyTo].VLAN)
		} else {
			f = p.frames(i, seed)
		}
		f.ID = uint8(i)
		all = append(all, f)
	}
	return all
}

// retagged keeps the packets' lengths where only one direction has a VLAN tag.
func retagged(f frame.Stream, vlan int) []int {
	sizes := slices.Clone(f.Sizes)
	for i := range sizes {
		sizes[i] += frame.MinSize(f.IP(), f.TCP, f.VLAN != 0) - frame.MinSize(f.IP(), f.TCP, vlan != 0)
	}
	return sizes
}

func (p *Path) frames(lane int, seed uint64) frame.Stream {
	s := p.Streams[lane]
	f := s.Frames(s.Src, s.Dst)
	// Nothing would be forwarded from or to the device's own addresses.
	if !s.Sender.Outside() && p.Receiver != p.Device {
		f.Except = p.owned(s.IP)
	}
	if s.Random {
		f.Seed = seed | 1
	}
	if s.ToRoutes {
		f.Targets = p.targets(s, s.Flows, seed)
	}
	if s.State == experiment.Established || s.Replay != nil {
		return f
	}
	// Streams that could meet keep off one another's flows: first come the established
	// ones, and then the unreplied ones or each of those that are new.
	fresh, place := 0, 0
	for i, other := range p.Streams {
		switch {
		case other.Reply || !f.Overlaps(other.Frames(other.Src, other.Dst)):
		case other.State == experiment.Established:
			f.Offset = max(f.Offset, other.Flows)
		case other.State == experiment.New:
			fresh++
			if i < lane {
				place++
			}
		}
	}
	if s.State != experiment.New {
		return f
	}
	if own := f.Room() / fresh; own >= s.Flows || s.FlowsFit && own > 0 {
		f.Offset += place * own
		f.Flows = own
	}
	if p.Kind.Opens { // which takes notes of each
		f.Flows = min(f.Flows, s.Flows)
	}
	return f
}

// CheckFrames finds the streams whose flows have no room beside one another, or in the routes.
func (p *Path) CheckFrames() error {
	for i, s := range p.Streams {
		if !p.Kind.Frames || s.Reply || s.Sender.Outside() {
			continue
		}
		frames := p.frames(i, 0)
		if s.ToRoutes && frames.Targets == nil {
			return fault.Inputf("%s has no IPv%d route that frames could be sent to; give it one, or change traffic.ip",
				p.Case.At("dut.route_file"), s.IP)
		}
		if err := frames.Check(); err != nil {
			return fault.Inputf("%s: stream %q: %w", p.Case.At("traffic.flows"), s.Name, err)
		}
	}
	return nil
}
