package judge

import (
	"slices"
	"strings"
	"time"

	"twice/internal/results"
)

// Shares of the offered frames, or of the time under load.
const (
	// overload is the least loss that shows a limit. A short pause of the
	// device's thread overflows a ring, and costs less than this.
	overload    = 0.005
	testerLoss  = 0.001
	paceError   = 0.005
	saturated   = 0.80
	disturbance = 0.05
)

// losses sorts a ledger's loss by who caused it.
func losses(l results.Ledger) (device, sink, others int64) {
	for place, n := range l.Dropped {
		switch {
		case strings.HasPrefix(place, results.AtDUT+".") || place == results.AtDUT || place == results.AtIngress || place == results.AtEgress:
			device += n
		case strings.HasPrefix(place, results.AtSink+".") || place == results.AtSink:
			sink += n
		case place != results.AtSource && !strings.HasPrefix(place, results.AtSource+"."):
			others += n
		}
	}
	return device, sink, others
}

// Rate returns the packets received a second over the undisturbed slices.
func (e *Evidence) Rate() float64 {
	var sum results.Slice
	for _, s := range e.Slices {
		if !s.Disturbed {
			sum.Received += s.Received
			sum.Seconds += s.Seconds
		}
	}
	return sum.Rate()
}

// KeptPace reports whether every paced stream was offered as it was asked for.
func (e *Evidence) KeptPace() bool { return e.within(paceError) }

func (e *Evidence) within(tolerance float64) bool {
	return !slices.ContainsFunc(e.Streams, func(s Stream) bool {
		// A slice holds a whole number of frames.
		return s.Intended-float64(s.Offered) > tolerance*s.Intended+float64(len(e.Slices))
	})
}

func (e *Evidence) paced() bool {
	return !slices.ContainsFunc(e.Streams, func(s Stream) bool { return passes(s) && s.Intended == 0 })
}

// Limit says what held the rate of the passing streams down.
func (e *Evidence) Limit() results.Limit {
	l, pass := e.Ledger(), e.Passing()
	device, sink, others := losses(l)
	share := func(n int64) float64 { return float64(n) / float64(max(1, pass.Offered)) }
	// A ring that overflowed while its thread mostly slept was hit by bursts.
	if d := e.Device; d != nil && (d.Ran+d.Waited).Seconds() < saturated*e.Busy.Seconds() {
		device -= l.Dropped[results.AtIngress]
	}
	asked := e.paced() && e.KeptPace()
	switch {
	case pass.Offered == 0 || share(max(l.Unexplained, -l.Unexplained)) > overload:
		return results.LimitUnknown
	case share(sink) > testerLoss, e.sinkPaused() && share(device-e.Meant()) > overload:
		return results.LimitSink
	case share(others) > overload:
		return results.LimitPeer
	case e.LineRate > 0 && e.Rate() >= (1-overload)*e.LineRate:
		return results.LimitLink
	case e.SharedCore && !e.Wire() && !asked && !e.Throttled:
		return results.LimitSharedCore
	case e.queuedAnywhere():
		return results.LimitUnknown
	case (share(device-e.Meant()) > overload || e.Backlog) && !e.Wire():
		return results.LimitDUT
	case asked:
		return results.LimitRate
	}
	return results.LimitGenerator
}

// RingTime returns how long a device that overflowed its veth takes to empty it, or 0.
// A measured drain is too short where the generator was held up just before its end,
// and the next case's turn would then begin while this one still has the core.
func (e *Evidence) RingTime() time.Duration {
	const ring = 256
	l := e.Ledger()
	taken := l.Offered - l.Dropped[results.AtIngress]
	if float64(l.Dropped[results.AtIngress]) <= overload*float64(l.Offered) || taken < ring {
		return 0
	}
	return e.Busy * ring / time.Duration(taken)
}
