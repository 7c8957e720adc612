package measure

import (
	"context"
	"fmt"
	"slices"
	"time"

	"twice/internal/packet/ether"
	"twice/internal/packet/generator"
	"twice/internal/plan"
	"twice/internal/results"
	"twice/internal/trial/load"
)

// memory is what is known of a device with a token bucket or a deep queue. It
// passes more for a while than it can for good, and saves up during a pause.
type memory struct {
	sustained float64       // packets a second
	leadIn    time.Duration // that has been enough so far
	rates     []float64     // to offer in place of the streams' own, or nil
}

const (
	// soundingRate runs a bucket of some megabytes dry within a sounding.
	soundingRate = 300_000
	// fewestSlices lets a turn show whether its rate has settled.
	fewestSlices  = 6
	firstLeadIn   = 50 * time.Millisecond
	longestLeadIn = 10 * time.Second
)

// canSound reports whether a rule's or a queue's drops can be told from overload.
func canSound(t *Subject) bool {
	return t.Info.Namespaces && t.Device != nil && !t.Outside() && !t.Traffic.Renews()
}

// findMemory loads the passing streams hard and without a pause. It returns nil
// unless that meets a limiter which would also hold back the streams' own rates.
func findMemory(ctx context.Context, t *Subject) (*memory, error) {
	own := t.Traffic.Rates
	length := min(max(4*t.Measure.Duration, 100*time.Millisecond), time.Second)
	l, err := t.Traffic.Offer(ctx, 0, t.unbroken(length*3/4, length/4, fewestSlices, soundingRates(t))...)
	if err != nil {
		return nil, err
	}
	for i, s := range l.Streams {
		if s.Drop || own[i] != generator.Max && s.Rate >= 1.02*own[i] {
			continue
		}
		limited := l.Backlog || l.Shaped()
		if withheld := l.Withheld(i); !limited && withheld > 0.01 {
			refused, err := t.Traffic.Survey(ctx, i, false)
			if err != nil {
				return nil, err
			}
			limited = withheld > 0.01+1.25*refused.Share()
		}
		if !limited {
			continue
		}
		m := &memory{sustained: l.Rate(), leadIn: firstLeadIn}
		// A flood would only fill such a queue, and every trial would wait for it to drain.
		if slices.Equal(own, []float64{generator.Max}) && l.Drain > time.Second {
			m.rates = []float64{4 * m.sustained}
		}
		return m, nil
	}
	return nil, nil
}

// soundingRates speeds the passing streams up alike, unless one is as fast as it can be.
func soundingRates(t *Subject) []float64 {
	rates, total := slices.Clone(t.Traffic.Rates), 0.0
	for i, s := range t.Streams {
		if s.Drop {
			rates[i] = 0
		}
		total += rates[i]
	}
	if slices.Contains(rates, generator.Max) {
		return rates
	}
	for i := range rates {
		rates[i] *= max(1, soundingRate/total)
	}
	return rates
}

// outlast measures in one turn, after a lead-in that it lengthens until the
// device has nothing saved up.
func (m *memory) outlast(ctx context.Context, e *entrant) (err error) {
	for {
		if e.load, err = e.Traffic.Offer(ctx, 0, e.unbroken(m.leadIn, e.Measure.Duration, fewestSlices, m.rates)...); err != nil {
			return err
		}
		if m.spent(e.load) {
			break
		}
		if m.leadIn == longestLeadIn {
			d := e.Doubts.Raise(results.DeviceMemory,
				"after %v the device still lived on what it had saved up; it sustains about %spps", m.leadIn, ether.Scaled(m.sustained))
			d.Remedy = `offer more, or set traffic.rate to "max"`
			break
		}
		m.leadIn = min(2*(m.leadIn+e.Measure.Duration), longestLeadIn)
	}
	e.load.Throttled = e.load.Backlog || e.load.Discarded() > 0.1
	e.Facts[factMemory] = fmt.Sprintf("%s, after a lead-in of %v", lasting, m.leadIn)
	if m.rates != nil {
		e.Facts[factMemory] += fmt.Sprintf(" and under a load of %spps", ether.Scaled(m.rates[0]))
	}
	return nil
}

const (
	factMemory = "memory"
	lasting    = "a token bucket or a deep queue lets bursts pass, so this is the rate that lasts, measured in one turn"
)

// spent reports whether a turn shows the rate that lasts.
func (m *memory) spent(l *load.Load) bool {
	// The machine's speed may have changed since the sounding, but then many frames are still held back.
	limited := l.Rate() <= 1.03*m.sustained || l.Backlog || l.Discarded() > 0.1
	return limited && l.Surplus() < 0.015
}

// fades reports whether a turn's rate fell by more than noise would make it, while the device held frames back.
func fades(l *load.Load) bool { return l.Held() && l.Surplus() > 0.1 }

// outlastFading is for a device that was not sounded. It gets one longer lead-in.
func (e *entrant) outlastFading(ctx context.Context) (err error) {
	if !e.Outside() {
		d := e.Measure.Duration
		if e.load, err = e.Traffic.Offer(ctx, 0, e.unbroken(d, d, 1, nil)...); err != nil {
			return err
		}
		e.Notes = append(e.Notes,
			"Where the rate fell during a load, as it does while a token bucket runs out, it was measured again after a longer lead-in.")
	}
	if fades(e.load) {
		e.Doubts.Raise(results.DeviceMemory,
			"%.0f%% of the frames came early in the load, beyond the rate at which it ended", 100*e.load.Surplus())
	}
	return nil
}

// doubtMemory says where a search's rate is one that the device can't keep up.
func (s *series) doubtMemory(rate float64) error {
	if !canSound(s.Subject) || !plan.MayRemember(s.Case) {
		return nil
	}
	m, err := findMemory(s.ctx, s.Subject)
	if m != nil && rate > 1.05*m.sustained {
		s.Doubts.Raise(results.DeviceMemory,
			"the device sustains only %spps; a token bucket or a queue took the rest of such short loads", ether.Scaled(m.sustained))
	}
	return err
}
