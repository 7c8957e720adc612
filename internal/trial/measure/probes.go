package measure

import (
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"twice/internal/base/clock"
	"twice/internal/packet/sink"
)

// delays gathers what became of latency probes.
type delays struct {
	*hdrhistogram.Histogram // of nanoseconds, to three digits
	sent, reordered         int64
	// swing sums the changes in delay between probes that arrived in a row.
	swing time.Duration
	pairs int64
}

const longestDelay = time.Hour

func newDelays() *delays { return &delays{Histogram: hdrhistogram.New(1, int64(longestDelay), 3)} }

// add takes the probes of one load. sent has 0 for a probe that never left.
// skew is how far the sink's times are ahead of the source's at a given time.
func (d *delays) add(sent []clock.Time, arrivals []sink.Arrival, skew func(clock.Time) time.Duration) {
	for _, at := range sent {
		if at != 0 {
			d.sent++
		}
	}
	seen := make([]bool, len(sent))
	highest, previous := -1, time.Duration(-1)
	for _, a := range arrivals {
		n := int(a.Seq)
		if seen[n] || sent[n] == 0 {
			continue
		}
		seen[n] = true
		if n < highest { // RFC 4737
			d.reordered++
		}
		// Only the error of two clocks can make a delay negative.
		delay := min(max(0, a.At.Sub(sent[n])-skew(sent[n])), longestDelay)
		_ = d.RecordValue(int64(delay)) // it fails only out of range
		if previous >= 0 {
			d.swing += (delay - previous).Abs()
			d.pairs++
		}
		highest, previous = max(highest, n), delay
	}
}

func (d *delays) percentile(p float64) float64 { return float64(d.ValueAtPercentile(p)) }

func (d *delays) jitter() float64 { return float64(d.swing) / float64(max(1, d.pairs)) }

func (d *delays) lostPercent() float64 {
	return 100 * float64(d.sent-d.TotalCount()) / float64(max(1, d.sent))
}

func (d *delays) reorderedPercent() float64 {
	return 100 * float64(d.reordered) / float64(max(1, d.TotalCount()))
}
