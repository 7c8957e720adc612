package load

import (
	"context"
	"time"

	"twice/internal/results"
)

// The frames of a survey: enough to show one in 500, or for a glance.
const (
	surveyFrames = 2000
	glanceFrames = 200
)

// Survey finds how much of a stream the device refuses. Overload and rate limiters
// lose less as the rate falls, and a refusal is what stays. If the device has lost
// frames only at its ingress, a glance comes first.
func (t *Traffic) Survey(ctx context.Context, stream int, glance bool) (results.Survey, error) {
	const slowest, fastest = 4_000, 100_000
	rate := t.withinAsked(stream, min(max(t.carried/4, slowest), fastest))
	if glance {
		if s, err := t.gently(ctx, stream, rate, glanceFrames); err != nil || s.Refused == 0 {
			return s, err
		}
	}
	const fewest = 10
	for ; rate/4*t.surveyTime().Seconds() >= fewest; rate /= 16 {
		var passed []float64
		var best results.Survey
		// The first pair empties any bucket, so that the second shows the rate alone.
		for i, r := range []float64{rate, rate / 4, rate, rate / 4} {
			s, err := t.gently(ctx, stream, r, surveyFrames)
			if err != nil || s.Share() <= 0.001 {
				return s, err
			}
			passed = append(passed, 1-s.Share())
			if i == 0 || s.Share() < best.Share() {
				best = s
			}
		}
		if fast, slow := passed[2], passed[3]; fast >= 0.6*slow {
			return best, nil
		}
	}
	return results.Survey{}, nil // a limiter that is too slow to see past
}

// surveyTime bounds one load of a survey.
func (t *Traffic) surveyTime() time.Duration {
	return max(200*time.Millisecond, 2*t.Info.Timing().Short)
}

// gently sends up to so many frames of one stream, from all over its flows.
func (t *Traffic) gently(ctx context.Context, stream int, rate, most float64) (results.Survey, error) {
	frames := uint64(min(most, rate*t.surveyTime().Seconds()))
	slice := Slice{Duration: 5 * t.surveyTime(), Rates: make([]float64, len(t.Streams)), Count: max(1, frames)}
	slice.Rates[stream] = rate
	if flows := uint64(t.Flows(stream)); flows > slice.Count {
		slice.Skip = 2*flows/slice.Count - 1
	}
	load, err := t.offerAside(ctx, slice)
	if err != nil {
		return results.Survey{}, err
	}
	s := load.Streams[stream]
	return results.Survey{Offered: s.Offered, Refused: s.Offered - s.Received}, nil
}
