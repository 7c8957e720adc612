package load

import (
	"math"
	"time"

	"twice/internal/base/clock"
	"twice/internal/results"
	"twice/internal/trial/judge"
)

// count turns what was sent and what was read into a Load.
func (o *offering) count(after reading) (*Load, error) {
	load := &Load{}
	spans := o.spans(after)
	load.Start, load.End = spans[0].start, spans[len(spans)-1].end
	for i, s := range spans {
		load.Busy += s.end.Sub(s.start)
		if o.endsTurn(i) {
			load.Drain = max(load.Drain, s.drain())
		}
	}
	sums := make([]sliceSum, len(o.plan))
	for k := range o.Streams {
		o.addStream(load, k, spans, after, sums)
	}
	for i, sum := range sums {
		if o.plan[i].LeadIn || sum.Offered == 0 && o.spent(i) {
			continue
		}
		load.Slices = append(load.Slices, sum.at(spans[i].start.Sub(load.Start)))
	}
	o.addGenerators(load)
	o.addProbes(load, after)
	return load, o.addCounters(load, o.Streams, o.before, after)
}

// sliceSum is the passing streams' frames in one slice. Where a stream has a queue
// of its own it also has a time of its own, so their rates are summed too.
type sliceSum struct {
	results.Slice
	rate float64
}

func (s *sliceSum) add(stream results.Slice) {
	s.Offered += stream.Offered
	s.Received += stream.Received
	s.Seconds = max(s.Seconds, stream.Seconds)
	s.rate += stream.Rate()
}

// at returns the slice as it is recorded, given its start within the load.
func (s sliceSum) at(start time.Duration) results.Slice {
	if s.rate > 0 {
		s.Seconds = float64(s.Received) / s.rate
	}
	s.Seconds = math.Round(s.Seconds*1e9) / 1e9
	s.At = start.Round(time.Microsecond).Seconds()
	return s.Slice
}

// addStream adds the kth stream to the load, and to the sums of its slices.
func (o *offering) addStream(load *Load, k int, spans []span, after reading, sums []sliceSum) {
	s := o.Streams[k]
	times, backlog := o.times(spans, k)
	counts := judge.Stream{Name: s.Name, Drop: s.Drop}
	var frames, bytes, seconds float64
	for i, p := range o.plan {
		offered, intended := o.offered(i, k)
		got := after.sinks[s.Receiver.Name].Slices[i][k]
		counts.Offered += offered
		counts.Intended += intended
		counts.Received += int64(got.Frames)
		counts.Duplicates += int64(got.Duplicates)
		if p.LeadIn {
			continue
		}
		took := max(times[i], o.leastTime(i, k, got.Frames))
		frames += float64(got.Frames)
		bytes += float64(got.Bytes)
		seconds += took
		if !s.Drop {
			sums[i].add(results.Slice{Offered: offered, Received: int64(got.Frames), Seconds: took})
		}
	}
	if seconds > 0 {
		counts.Rate = frames / seconds
	}
	if seconds > 0 && !s.Drop {
		load.Bits += 8 * bytes / seconds
	}
	load.Streams = append(load.Streams, counts)
	load.Backlog = load.Backlog || backlog && !s.Drop
}

// offered returns a stream's frames in a slice, and those that its rate asked for.
func (o *offering) offered(slice, stream int) (frames int64, asked float64) {
	p, sender, position := o.plan[slice], o.Streams[stream].Sender, 0
	for _, earlier := range o.Streams[:stream] {
		if earlier.Sender == sender {
			position++
		}
	}
	if sent := o.sent[sender.Name]; sent != nil {
		frames = int64(sent[slice].Frames[position])
		if sender.Outside() { // one that is behind takes longer
			p.Duration = max(p.Duration, sent[slice].End.Sub(sent[slice].Start))
		}
	}
	if rate := p.Rates[stream]; rate > 0 {
		asked = intended(p, rate)
		if o.spent(slice) {
			asked = float64(frames)
		}
	}
	return frames, asked
}

// spent reports whether a bout's allowance cut a slice short.
func (o *offering) spent(slice int) bool {
	for _, sent := range o.sent {
		if sent[slice].Spent {
			return true
		}
	}
	return false
}

func (o *offering) addGenerators(load *Load) {
	for _, sent := range o.sent {
		var waited, stalled time.Duration
		for _, s := range sent {
			waited += s.Waited
			stalled += s.Stalled
		}
		load.Generator.Waited = max(load.Generator.Waited, waited)
		load.Stalled = max(load.Stalled, stalled)
	}
}

func (o *offering) addProbes(load *Load, after reading) {
	for i, p := range o.plan {
		if sent := o.sent[o.probeSender(p)]; sent != nil && p.Probes > 0 {
			times := make([]clock.Time, p.Probes) // 0 for one that was never sent
			copy(times, sent[i].Probes)
			load.Sent = append(load.Sent, times...)
			load.Departures = sent[i].Departures
		}
	}
	for _, counts := range after.sinks {
		for _, a := range counts.Probes {
			a.Seq -= o.firstSeq
			if int64(a.Seq) < int64(len(load.Sent)) {
				load.Arrivals = append(load.Arrivals, a)
			}
		}
	}
}

func intended(p Slice, rate float64) float64 {
	if p.Count > 0 {
		return min(float64(p.Count), rate*p.Duration.Seconds())
	}
	return rate * p.Duration.Seconds()
}
