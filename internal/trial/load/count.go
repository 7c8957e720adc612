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
		if load.Busy += s.end.Sub(s.start); o.endsTurn(i) {
			load.Drain = max(load.Drain, s.drain())
		}
	}
	// With a queue of its own for a stream, a slice has a time for each. So the rates are summed.
	measured, rates := make([]results.Slice, len(o.plan)), make([]float64, len(o.plan))
	for k, s := range o.Streams {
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
			frames, bytes, seconds = frames+float64(got.Frames), bytes+float64(got.Bytes), seconds+times[i]
			if m := &measured[i]; !s.Drop {
				m.Offered, m.Received, m.Seconds = m.Offered+offered, m.Received+int64(got.Frames), max(m.Seconds, times[i])
				rates[i] += results.Slice{Received: int64(got.Frames), Seconds: times[i]}.Rate()
			}
		}
		if seconds > 0 {
			if counts.Rate = frames / seconds; !s.Drop {
				load.Bits += 8 * bytes / seconds
			}
		}
		load.Streams, load.Backlog = append(load.Streams, counts), load.Backlog || backlog && !s.Drop
	}
	for i, m := range measured {
		if rates[i] > 0 {
			m.Seconds = float64(m.Received) / rates[i]
		}
		if m.At = spans[i].start.Sub(load.Start).Round(time.Microsecond).Seconds(); !o.plan[i].LeadIn && (m.Offered > 0 || !o.spent(i)) {
			m.Seconds = math.Round(m.Seconds*1e9) / 1e9
			load.Slices = append(load.Slices, m)
		}
	}
	o.addGenerators(load)
	o.addProbes(load, after)
	return load, o.addCounters(load, o.Streams, o.before, after)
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
		if asked = intended(p, rate); o.spent(slice) {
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
			waited, stalled = waited+s.Waited, stalled+s.Stalled
		}
		load.Generator.Waited, load.Stalled = max(load.Generator.Waited, waited), max(load.Stalled, stalled)
	}
}

func (o *offering) addProbes(load *Load, after reading) {
	for i, p := range o.plan {
		if sent := o.sent[o.probeSender(p)]; sent != nil && p.Probes > 0 {
			times := make([]clock.Time, p.Probes) // 0 for one that was never sent
			copy(times, sent[i].Probes)
			load.Sent, load.Departures = append(load.Sent, times...), sent[i].Departures
		}
	}
	for _, counts := range after.sinks {
		for _, a := range counts.Probes {
			if a.Seq -= o.firstSeq; int64(a.Seq) < int64(len(load.Sent)) {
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
