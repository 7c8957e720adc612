package experiment

import (
	"slices"

	"twice/internal/packet/ether"
)

// State is what a stream's frames are to a firewall that tracks connections.
type State string

// The values of traffic.state.
const (
	Unreplied   State = "unreplied"
	Established State = "established"
	New         State = "new"
)

// The defaults of traffic.flows. With new connections that is the most which are
// open at once: few enough for cases to take turns, or else enough for a search.
const (
	usualFlows    = 2000
	newFlows      = 20_000
	searchedFlows = 1_000_000
)

// Answered reports whether the far side answers a stream's flows, in a kind.
func (s Stream) Answered(k Kind) bool { return s.State == Established || k.Opens }

// Has reports whether a stream that should pass is in a state.
func (c *Case) Has(state State) bool {
	return slices.ContainsFunc(c.Streams, func(s Stream) bool { return s.State == state && !s.Drop })
}

// Renews reports whether any stream sends new connections.
func (c *Case) Renews() bool {
	return slices.ContainsFunc(c.Streams, func(s Stream) bool { return s.State == New })
}

// finishState gives a stream its state and its flows where the file doesn't.
func (d draft) finishState(s *Stream, k Kind) {
	if k.Opens {
		s.State = New
	}
	if s.Drop && s.State == Established && d.lines["traffic.streams."+s.Name+".state"] == 0 {
		s.State = Unreplied
	}
	if s.Flows != 0 {
		return
	}
	s.Flows = usualFlows
	if s.State != New {
		return
	}
	s.Flows, s.FlowsFit = newFlows, true
	if k.Opens {
		s.Flows = searchedFlows
	}
}

// checkState refuses the connections that a stream can't make.
func (d draft) checkState(s Stream, k Kind) {
	refuse := func(wrong bool, key, format string, args ...any) {
		if wrong {
			d.check.errorf(d.streamLine(s, key, "state"), format, args...)
		}
	}
	tracked := s.State != Unreplied
	refuse(tracked && d.Device.Mode == Receive, "state", `connections need a device between two testers, and in dut.mode = "receive" it is the sink; use "route"`)
	refuse(tracked && s.Trains, "trains", `a train is many frames of one flow, so it can't open connections; remove trains, or use state = "unreplied"`)
	refuse(s.Drop && s.State == Established, "state", `a stream that should be dropped can't be established; use state = "unreplied" or "new"`)
	refuse(s.State == New && !k.Steady && !k.Opens, "state",
		`the kind %q can't send new connections; their highest rate without loss is the kind "connections"`, k)
	refuse(s.State == New && !k.Opens && d.Has(Unreplied), "state",
		`the table is emptied of new connections, and would lose the unreplied ones with them; make the other streams "established" or "new"`)
	refuse(s.State == New && s.Both, "direction", `new connections are opened from the source alone; use direction = "one-way"`)
	refuse(s.State == New && s.Capture != nil, "pcap", `a capture's flows repeat, so they can't all be new; remove pcap, or measure forwarding with state = "established"`)
	refuse(s.Trains && s.Capture != nil, "trains", "trains are frames of one size, and a capture is a mix; keep one of the two")
	if !s.Both || s.State == Established {
		return
	}
	const reply = `; use "one-way", or state = "established", whose frames back are the replies`
	refuse(d.Device.NAT, "direction", `direction = "both" can't cross NAT, which hides the source's addresses`+reply)
	refuse(s.Capture != nil || s.ToRoutes, "direction", `direction = "both" has no flows of its own to send back for a capture or for routes`+reply)
}

// weighs reports whether a weight changes what is sent.
func (d draft) weighs(s Stream) bool {
	competes := func(x Stream) bool { return x.Rate.Unit == ether.Max && x.From == s.From }
	return competes(s) && slices.ContainsFunc(d.Streams, func(x Stream) bool { return x.Name != s.Name && competes(x) })
}
