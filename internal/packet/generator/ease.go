package generator

import (
	"math"
	"time"
)

const (
	// easeBatch is short, so that a full ring is soon noticed.
	easeBatch = 32
	// easeLoss is the least loss, one frame in so many, that is left to show the overload.
	easeLoss = 32
	// restFrames is three quarters of veth's ring.
	restFrames = 192
)

// ease says when a thread that keeps a veth's ring full may rest. While it sends, it
// takes cache lines from the receiver's core, which slows the device by an amount
// that changes from trial to trial.
type ease struct {
	sent     uint64 // since the last rest
	dropped  uint64 // the port's count at that time
	cheapest time.Duration
}

func newEase(dropped uint64) ease { return ease{dropped: dropped, cheapest: math.MaxInt64} }

// after takes a batch and the cost of each of its frames, and returns how long to rest.
// A device that drops frames is slower than the thread, so its ring outlasts that.
func (e *ease) after(frames, dropped uint64, cost time.Duration) time.Duration {
	e.sent += frames
	e.cheapest = min(e.cheapest, cost) // a batch that was held up says nothing
	if (dropped-e.dropped)*easeLoss < e.sent {
		return 0
	}
	e.sent, e.dropped = 0, dropped
	return restFrames * e.cheapest
}
