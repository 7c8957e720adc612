package judge

import "cmp"

// behindClosedBox reports whether the device has no counters, and the testers' own
// ports confirm that the frames left the source and never came to the sink.
func (e *Evidence) behindClosedBox() bool {
	const slack = 0.001
	sender, receiver := e.Hops[0].Out, e.Hops[len(e.Hops)-1].In
	if e.Wire() || e.device().In != nil || len(e.Hops) > 3 || sender == nil || receiver == nil {
		return false
	}
	all := e.all()
	unsent := all.Offered - sender.Packets - sender.Dropped
	uncounted := receiver.Packets - all.Received - all.Duplicates - e.Foreign - e.Late - e.SinkDrops
	return float64(max(unsent, uncounted)) <= slack*float64(all.Offered)
}

// unproved says why the testers beside a closed box may have lost frames themselves, or returns "".
func (e *Evidence) unproved() string {
	return cmp.Or(e.Hops[len(e.Hops)-1].In.Blind, e.Hops[0].Out.Blind)
}

// sinkPaused reports whether the sink held the device back, which then drops what it can't send.
func (e *Evidence) sinkPaused() bool {
	last := e.Hops[len(e.Hops)-1]
	return !last.Device && last.In != nil && last.In.Pauses > 0
}

// queuedAnywhere reports whether a growing delay is the only sign of a limit, and may be a wait in the sink's own ring.
func (e *Evidence) queuedAnywhere() bool {
	last := e.Hops[len(e.Hops)-1]
	device, _, _ := losses(e.Ledger())
	dropped := float64(device-e.Meant()) > overload*float64(e.Passing().Offered)
	return e.Backlog && !dropped && !e.Wire() && !last.Device && last.In != nil && last.In.Ringed
}
