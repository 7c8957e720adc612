package search

import "math"

// BurstLoads bounds the bursts of one search, retries included.
const BurstLoads = attempts * 48

// Burst finds the longest burst of at most so many frames that loses none, to
// a frame or to 1%, starting at a guess. It also returns the shortest that lost
// some, or 0 if none did. In send's Outcome, Behind means a gap in the burst.
func Burst(guess, most int64, send func(frames int64) (Outcome, error)) (longest, lossy int64, err error) {
	frames, step := min(max(guess, 1), most), max(1, guess/16)
	for {
		var o Outcome
		for range attempts { // loss counts even in a burst with a gap, which was only easier
			if o, err = send(frames); err != nil {
				return 0, 0, err
			}
			if !o.Behind || o.Loss() > 0 {
				break
			}
		}
		if o.Loss() > 0 {
			lossy = frames
		} else {
			longest = frames
		}
		switch {
		case longest == most, lossy > 0 && lossy-longest <= max(1, longest/100):
			return longest, lossy, nil
		case lossy == 0:
			frames = min(longest+step, most)
		case longest == 0:
			frames = max(lossy-step, lossy/2)
		default:
			frames = (longest + lossy) / 2
		}
		step = min(4*step, 3*frames)
	}
}

// Excess returns the share by which a burst that left at one rate is longer than the longest at
// a higher one, or by which it was slower if that is more. A device that forwards while
// the burst arrives buffers only the difference, so near its rate a small lag adds much.
func Excess(rate, wanted, forwarded float64) float64 {
	slower := max(0, 1-rate/wanted)
	switch {
	case forwarded >= 0.995*wanted: // then no burst is too long
		return slower
	case forwarded >= rate:
		return math.Inf(1)
	}
	return max(slower, rate/(rate-forwarded)/(wanted/(wanted-forwarded))-1)
}
