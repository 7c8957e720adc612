package judge

import "twice/internal/results"

// Blame says who lost most of the passing streams' lost frames, however few
// they were. A search for a lossless rate needs that where Limit sees no overload.
func (e *Evidence) Blame() results.Limit {
	l, pass := e.Ledger(), e.Passing()
	device, sink, others := losses(l)
	lost := pass.Offered - pass.Received
	meant := l.Offered - l.Received - lost
	switch {
	case e.sinkPaused():
		return results.LimitSink
	case 2*(device-meant) > lost && !e.Wire():
		return results.LimitDUT
	case 2*sink > lost:
		return results.LimitSink
	case 2*others > lost:
		return results.LimitPeer
	case 2*l.Dropped[results.AtSource] > lost:
		return results.LimitGenerator
	}
	return results.LimitUnknown
}
