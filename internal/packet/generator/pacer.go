package generator

import (
	"math"
	"time"
)

const (
	// maxBurst is the most overdue frames that leave back to back: half of veth's ring.
	maxBurst = 128
	// catchUp is the rate, relative to the one asked for, at which the other
	// overdue frames follow. More would overload a device that is near its limit.
	catchUp = 1.02
	// maxDebt is how far the pacer may fall behind before it gives frames up.
	maxDebt = 20 * time.Millisecond
)

// pacer says when one stream's frames are due on one thread. Frame n is due
// n/rate after the start, so that errors don't add up. Times count from the start.
type pacer struct {
	rate    float64 // frames a nanosecond
	total   uint64  // frames in the slice
	counted bool    // total must be reached, so a stall delays frames and loses none
	burst   float64

	done    uint64 // frames sent or given up
	delay   time.Duration
	tokens  float64 // frames that may leave now
	last    time.Duration
	behind  bool
	stalls  int
	stalled time.Duration
}

func newPacer(pps float64, total uint64, counted bool, burst int) pacer {
	return pacer{rate: pps / 1e9, total: total, counted: counted, burst: float64(burst), tokens: float64(burst)}
}

// due returns how many frames may leave now.
func (p *pacer) due(now time.Duration) uint64 {
	p.tokens = min(p.burst, p.tokens+float64(now-p.last)*p.rate*catchUp)
	p.last = now
	reached := min(p.total, uint64(float64(now-p.delay)*p.rate)+1)
	if reached <= p.done {
		return 0
	}
	owed := reached - p.done
	if limit := uint64(p.burst + float64(maxDebt)*p.rate); owed > limit {
		p.giveUp(owed - limit)
		owed = limit
	} else if float64(owed) <= p.burst {
		p.behind = false
	}
	return min(owed, uint64(p.tokens))
}

func (p *pacer) sent(n uint64) {
	p.done += n
	p.tokens -= float64(n)
}

func (p *pacer) giveUp(n uint64) {
	lost := time.Duration(float64(n) / p.rate)
	if p.counted {
		p.delay += lost
	} else {
		p.done += n
	}
	if !p.behind {
		p.stalls++
	}
	p.behind = true
	p.stalled += lost
}

// next returns when the next frame may leave.
func (p *pacer) next() time.Duration {
	if p.done >= p.total {
		return math.MaxInt64
	}
	return time.Duration(min(1<<62, max(
		float64(p.delay)+float64(p.done)/p.rate,
		float64(p.last)+(1-p.tokens)/(p.rate*catchUp))))
}

// finish gives up what the slice still owes at its end.
func (p *pacer) finish() {
	if !p.counted && p.done < p.total {
		p.giveUp(p.total - p.done)
	}
}
