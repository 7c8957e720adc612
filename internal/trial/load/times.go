package load

import (
	"slices"
	"time"

	"twice/internal/base/clock"
)

// span is when a slice was sent, and when each stream's last frame of it arrived.
type span struct {
	start, end clock.Time
	last       []clock.Time
}

func (s span) drain() time.Duration { return max(0, slices.Max(s.last).Sub(s.end)) }

func (o *offering) spans(after reading) []span {
	spans := make([]span, len(o.plan))
	for i := range spans {
		s := &spans[i]
		for _, sent := range o.sent {
			if s.start == 0 || sent[i].Start < s.start {
				s.start = sent[i].Start
			}
			s.end = max(s.end, sent[i].End)
		}
		for k, stream := range o.Streams {
			s.last = append(s.last, after.sinks[stream.Receiver.Name].Slices[i][k].Last)
		}
	}
	return spans
}

func (o *offering) endsTurn(i int) bool { return i+1 == len(o.plan) || !o.plan[i+1].Follows }

// times returns the seconds that the device had for a stream's frames of each
// slice, and whether it fell ever further behind.
func (o *offering) times(spans []span, stream int) (seconds []float64, backlog bool) {
	if o.plan[0].LeadIn && standingQueue(spans, stream) {
		return arrivalTimes(spans, stream)
	}
	turn := 0
	for i, s := range spans {
		if !o.plan[i].Follows {
			turn = i
		}
		took := s.end.Sub(s.start)
		// A device that started empty also had the time of the drain for these
		// frames. After a lead-in it started as full as it ended.
		if o.endsTurn(i) && !o.plan[turn].LeadIn {
			took += s.drain()
		}
		seconds = append(seconds, took.Seconds())
	}
	return seconds, false
}

// leastTime returns the seconds that a paced stream's received frames take at its rate.
// A generator that wakes late for a slice makes up for it, and still ends on time.
// Its own span is then too short for those frames, and the stream would read too fast.
func (o *offering) leastTime(slice, stream int, received uint64) float64 {
	p := o.plan[slice]
	scheduled := !p.Follows && p.Count == 0 && !o.Streams[stream].Sender.Outside()
	if !scheduled || p.Rates[stream] <= 0 {
		return 0
	}
	// A slice holds a whole number of frames, so it may be one short of its rate.
	return min(p.Duration.Seconds(), float64(received+1)/p.Rates[stream])
}

// standingQueue reports whether a stream's frames waited long in most slices. A hiccup delays only one.
func standingQueue(spans []span, stream int) bool {
	const long = 5 * time.Millisecond
	waited := 0
	for _, s := range spans {
		if s.last[stream].Sub(s.end) > long {
			waited++
		}
	}
	return 2*waited > len(spans)
}

// arrivalTimes is times for one turn behind a queue. What that takes in says
// nothing of the device, so a slice lasts for as long as its frames came out.
func arrivalTimes(spans []span, stream int) (seconds []float64, backlog bool) {
	const behind = 1.02
	done, slow := spans[0].start, 0
	var sending, arriving float64 // after the lead-in
	for i, s := range spans {
		before := max(done, s.start)
		done = max(done, s.end, s.last[stream])
		took := done.Sub(before).Seconds()
		seconds = append(seconds, took)
		if took > behind*s.end.Sub(s.start).Seconds() {
			slow++
		}
		if i > 0 {
			sending += s.end.Sub(s.start).Seconds()
			arriving += took
		}
	}
	// The lead-in is slow wherever frames take long to cross. A pause of the
	// machine may empty a slice or two, so fewer do where the whole is far behind.
	slow, all := slow-1, len(spans)-1
	return seconds, 4*slow >= 3*all || 3*slow >= all && arriving > 2*sending
}
