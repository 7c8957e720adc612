package memlab

import "time"

// Shaper is a token bucket behind a device's server. Without a queue it is a policer.
type Shaper struct {
	Rate          float64 // packets a second; 0 for no shaper
	Bucket, Queue float64 // frames
}

// bucket is a shaper's state. It starts full.
type bucket struct {
	spent float64 // beyond Shaper.Bucket, the frames that wait
	at    time.Duration
}

// pass takes frames that come evenly between two times. It returns the share
// that has room, and how long the last of those waits.
func (b *bucket) pass(s Shaper, frames float64, from, to time.Duration) (admitted float64, wait time.Duration) {
	if s.Rate == 0 || frames == 0 {
		return 1, 0
	}
	from = max(from, b.at)
	to = max(to, from)
	before := max(0, b.spent-s.Rate*(from-b.at).Seconds())
	after := max(0, before+frames-s.Rate*(to-from).Seconds())
	b.spent, b.at = min(after, s.Bucket+s.Queue), to
	return 1 - (after-b.spent)/frames, seconds(max(0, b.spent-s.Bucket) / s.Rate)
}
