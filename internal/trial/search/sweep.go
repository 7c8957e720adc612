package search

import "time"

// Sweep measures loss over offered load. Its rates depend on nothing that was
// measured, so that the curves of several trials and cases can be laid together.
type Sweep struct {
	Floor    float64 // rates stay above it
	Duration time.Duration
	// Rates under Easy, where no loss is expected, get loads of length Short.
	Easy  float64
	Short time.Duration
}

// shares are the steps down from the top, in thousandths. RFC 2544 allows at
// most a tenth; the finer ones are for devices far below their link's speed.
var shares = []float64{1000, 900, 800, 700, 600, 500, 400, 300, 200, 150, 100, 80, 60, 50, 40, 30, 20, 15, 10, 5, 2, 1}

// SweepLoads bounds the loads of a sweep.
const SweepLoads = attempts * 44

// outOfReach is the factor above what the generator managed at which a rate is not worth a load.
const outOfReach = 1.25

// point offers a rate, again if the generator fell behind. hopeless is what it
// managed if that was far too little twice, and else 0.
func (s Sweep) point(offer Offer, rate float64) (o Outcome, hopeless float64, err error) {
	d := s.Duration
	if rate < s.Easy {
		d = min(d, s.Short)
	}
	var managed float64
	for try := 1; ; try++ {
		o, err = offer(rate, d)
		if err != nil || !o.Behind {
			return o, 0, err
		}
		managed = max(managed, float64(o.Offered)/d.Seconds())
		if try > 1 && rate > outOfReach*managed {
			return o, max(managed, 1), nil
		}
		if try == attempts {
			return o, 0, nil
		}
	}
}

// Down goes down from top as RFC 2544 does, until two loads in a row lose
// nothing. It returns the points in which the generator kept pace, and whether
// those are all that the RFC asks for.
func (s Sweep) Down(top float64, offer Offer) (points []Outcome, whole bool, err error) {
	reach, lossless := top, 0
	whole = true
	for _, share := range shares {
		rate := top * share / 1000
		if rate <= s.Floor {
			break
		}
		if rate > reach {
			continue
		}
		o, hopeless, err := s.point(offer, rate)
		if err != nil {
			return nil, false, err
		}
		if hopeless > 0 {
			reach = outOfReach * hopeless
		}
		if o.Behind {
			whole = false
			continue
		}
		points = append(points, o)
		lossless++
		if o.Loss() > 0 {
			lossless = 0
		}
		if lossless == 2 {
			return points, whole, nil
		}
	}
	return points, false, nil
}

// Up is for a lab with no line rate. It climbs a ladder of round rates until
// the generator fails on two rungs in a row, or by far on one.
func (s Sweep) Up(offer Offer) (points []Outcome, err error) {
	ladder := []float64{1e3, 2e3, 5e3}
	for decade := 1e3; decade < 1e8; decade *= 10 {
		for _, step := range []float64{10, 15, 20, 30, 40, 50, 60, 80} {
			ladder = append(ladder, step*decade)
		}
	}
	missed := 0
	for _, rate := range ladder {
		if rate <= s.Floor {
			continue
		}
		o, hopeless, err := s.point(offer, rate)
		if err != nil {
			return nil, err
		}
		missed++
		if !o.Behind {
			points = append(points, o)
			missed = 0
		}
		if hopeless > 0 || missed == 2 {
			break
		}
	}
	return points, nil
}
