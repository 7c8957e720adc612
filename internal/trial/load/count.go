package load

import (
	"time"

	"twice/internal/base/clock"
	"twice/internal/plan/path"
	"twice/internal/results"
	"twice/internal/trial/judge"
)

// count turns what was sent and what was read into a Load.
func (o *offering) count(after reading) (*Load, error) {
	load := &Load{}
	load.Streams = make([]judge.Stream, len(o.Streams))
	measured := make([]int64, len(o.Streams))
	var seconds, bytes float64
	for i, p := range o.plan {
		start, end, last := o.span(i, after)
		if load.End = end; i == 0 {
			load.Start = start
		}
		load.Busy += end.Sub(start)
		slice := results.Slice{At: start.Sub(load.Start).Round(time.Microsecond).Seconds(), Seconds: end.Sub(start).Seconds()}
		if i+1 == len(o.plan) || !o.plan[i+1].Follows {
			drain := max(0, last.Sub(end))
			load.Drain = max(load.Drain, drain)
			// A device that started empty also had the time of the drain for these
			// frames. After a lead-in it started as full as it ended.
			if first := o.turnStart(i); !o.plan[first].LeadIn {
				slice.Seconds = (end.Sub(start) + drain).Seconds()
			}
		}
		position := map[*path.Hop]int{}
		for k, s := range o.Streams {
			var offered int64
			sent := o.sent[s.Sender.Name]
			if sent != nil {
				offered = int64(sent[i].Frames[position[s.Sender]])
			}
			position[s.Sender]++
			got := after.sinks[s.Receiver.Name].Slices[i][k]
			counts := &load.Streams[k]
			counts.Name, counts.Drop = s.Name, s.Drop
			counts.Offered, counts.Received = counts.Offered+offered, counts.Received+int64(got.Frames)
			if rate := p.Rates[k]; rate > 0 {
				asked := p
				if s.Sender.Outside() && sent != nil { // one that is behind takes longer
					asked.Duration = max(p.Duration, sent[i].End.Sub(sent[i].Start))
				}
				counts.Intended += intended(asked, rate)
			}
			if p.LeadIn {
				continue
			}
			if measured[k] += int64(got.Frames); !s.Drop {
				slice.Offered, slice.Received = slice.Offered+offered, slice.Received+int64(got.Frames)
				bytes += float64(got.Bytes)
			}
		}
		if !p.LeadIn {
			load.Slices, seconds = append(load.Slices, slice), seconds+slice.Seconds
		}
		if sent := o.sent[o.probeSender(p)]; sent != nil && p.Probes > 0 {
			times := make([]clock.Time, p.Probes) // 0 for one that was never sent
			copy(times, sent[i].Probes)
			load.Sent = append(load.Sent, times...)
		}
	}
	if seconds > 0 {
		load.Bits = 8 * bytes / seconds
		for k := range measured {
			load.Streams[k].Rate = float64(measured[k]) / seconds
		}
	}
	for _, sent := range o.sent {
		var waited, stalled time.Duration
		for _, s := range sent {
			waited, stalled = waited+s.Waited, stalled+s.Stalled
		}
		load.Generator.Waited, load.Stalled = max(load.Generator.Waited, waited), max(load.Stalled, stalled)
	}
	for _, counts := range after.sinks {
		for _, a := range counts.Probes {
			if a.Seq -= o.firstSeq; int64(a.Seq) < int64(len(load.Sent)) {
				load.Arrivals = append(load.Arrivals, a)
			}
		}
	}
	return load, o.addCounters(load, o.before, after)
}

func intended(p Slice, rate float64) float64 {
	if p.Count > 0 {
		return min(float64(p.Count), rate*p.Duration.Seconds())
	}
	return rate * p.Duration.Seconds()
}

func (o *offering) turnStart(i int) int {
	for i > 0 && o.plan[i].Follows {
		i--
	}
	return i
}

// span returns when a slice was sent, and when its last frame arrived.
func (o *offering) span(i int, after reading) (start, end, last clock.Time) {
	for _, sent := range o.sent {
		if start == 0 || sent[i].Start < start {
			start = sent[i].Start
		}
		end = max(end, sent[i].End)
	}
	for _, counts := range after.sinks {
		for _, c := range counts.Slices[i] {
			last = max(last, c.Last)
		}
	}
	return start, end, last
}
