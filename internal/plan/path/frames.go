package path

import (
	"slices"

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
	if s.State != experiment.New {
		return f
	}
	// New connections keep off the flows of other streams, as far as there is room.
	room, before, fresh, place := f.Room(), 0, 0, 0
	for i, other := range p.Streams {
		if other.State != experiment.New {
			before += other.Flows
		} else if fresh++; i < lane {
			place++
		}
	}
	f.Flows = room
	if own := (room - before) / fresh; own >= s.Flows {
		f.Offset, f.Flows = before+place*own, own
	}
	if p.Kind.Opens { // which takes notes of each
		f.Flows = min(f.Flows, s.Flows)
	}
	return f
}
