package judge

import (
	"cmp"
	"slices"

	"twice/internal/base/stats"
)

// MarkDisturbed takes slices out of the rate where other work held a core, and
// returns how many. One such moment falls on one case alone, and would swamp a
// small difference. A slice goes only if it is far below the others and the
// scheduler's own account covers its lost time, so a device's stall stays in.
func (e *Evidence) MarkDisturbed() (marked int) {
	const (
		farBelow = 0.6 // of the median; a shared machine's two levels lie closer
		most     = 0.2 // of the slices
	)
	excuse := e.Generator.Waited.Seconds()
	if e.Device != nil {
		// A slice waits for its drain while later ones find the ring full, so the time counts twice.
		excuse += 2 * e.Device.Waited.Seconds()
	}
	var rates []float64
	var order []int
	for i, s := range e.Slices {
		rates = append(rates, s.Rate())
		order = append(order, i)
	}
	if len(rates) == 0 {
		return 0
	}
	usual := stats.Median(rates)
	lost := func(i int) float64 { return e.Slices[i].Seconds * (1 - rates[i]/usual) }
	order = slices.DeleteFunc(order, func(i int) bool { return rates[i] >= farBelow*usual })
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(lost(b), lost(a)) })
	for _, i := range order {
		if lost(i) <= 1.1*excuse && float64(marked+1) <= most*float64(len(rates)) {
			e.Slices[i].Disturbed = true
			excuse -= lost(i)
			marked++
		}
	}
	return marked
}

// Spoilt reports whether other work took so much of the device's core, outside
// the disturbed slices, that the rate is better measured again.
func (e *Evidence) Spoilt() bool {
	const tolerable = 0.03
	waited := e.Generator.Waited.Seconds()
	if e.Device != nil {
		waited = e.Device.Waited.Seconds()
	}
	for _, s := range e.Slices {
		if s.Disturbed {
			waited -= s.Seconds - float64(s.Received)/e.Rate()
		}
	}
	return waited > tolerable*e.Busy.Seconds()
}

// Excused reports whether other work or a hypervisor held a core for as long as the
// frames that were lost took to send. What piles up meanwhile overruns a ring or a limiter.
func (e *Evidence) Excused() bool {
	held := e.Generator.Waited.Seconds() + e.Stalled.Seconds() + e.Stolen*e.Busy.Seconds()
	if e.Device != nil {
		held += e.Device.Waited.Seconds()
	}
	pass := e.Passing()
	lost := float64(pass.Offered-pass.Received) / float64(max(1, pass.Offered))
	return lost > 0 && lost*e.Busy.Seconds() <= 1.1*held
}
