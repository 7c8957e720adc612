package judge

import (
	"twice/internal/base/stats"
	"twice/internal/results"
)

// Inside returns the frames that were lost neither by a tester nor at the device's ingress.
func (e *Evidence) Inside() int64 {
	l := e.Ledger()
	return max(0, l.Offered-l.Received-l.Dropped[results.AtSource]-l.Dropped[results.AtIngress]-l.Dropped[results.AtSink])
}

// Withheld returns the share of a stream's frames that got into the device and
// never arrived. Loss at the ingress is taken to hit all streams alike.
func (e *Evidence) Withheld(stream int) float64 {
	l, s := e.Ledger(), e.Streams[stream]
	entered := float64(s.Offered) * float64(l.Received+e.Inside()) / float64(max(1, l.Offered))
	return max(0, min(entered-float64(s.Received), float64(e.Inside()))) / max(1, entered)
}

// Held reports whether frames that should pass were dropped or queued up inside the path.
func (e *Evidence) Held() bool { return e.Backlog || e.Inside() > e.Meant() }

// Surplus returns the share of an unbroken load's frames by which its first half
// outran its second, as it does while a token bucket runs out.
func (e *Evidence) Surplus() float64 {
	half := len(e.Slices) / 2
	if half == 0 {
		return 0
	}
	var later []float64
	for _, s := range e.Slices[half:] {
		later = append(later, s.Rate())
	}
	var early, all results.Slice
	for i, s := range e.Slices {
		all.Received += s.Received
		if i < half {
			early.Received += s.Received
			early.Seconds += s.Seconds
		}
	}
	rounding := float64(len(e.Slices))
	return (float64(early.Received) - stats.Median(later)*early.Seconds - rounding) / float64(max(1, all.Received))
}
