package path

import (
	"strconv"

	"twice/internal/experiment"
	"twice/internal/packet/frame"
)

// Planned returns what Twice's own settings do to a stream's frames.
func (p *Path) Planned(s Stream) map[frame.Aspect]string {
	planned := map[frame.Aspect]string{frame.Hops: "0"}
	switch {
	case p.Case.Device.Mode == experiment.Custom:
		planned[frame.Hops] = frame.Any
	case p.Routes(s):
		planned[frame.Hops] = strconv.Itoa(1 + len(p.Peers()))
	}
	if p.Case.Device.NAT && !s.Back {
		planned[frame.Source] = frame.Translated
	}
	return planned
}

// Tag returns the VLAN in which a stream arrives, or 0.
func (p *Path) Tag(s Stream) int {
	if p.Routes(s) {
		return s.VLANOut
	}
	return s.VLAN
}

// Routes reports whether a stream is handed from one link to another.
func (p *Path) Routes(s Stream) bool {
	return p.Device != nil && !p.OneLink() && s.Receiver != p.Device
}
