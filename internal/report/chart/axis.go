package chart

import (
	"math"
	"slices"
	"strconv"
)

// Axis says how values map to a side of a chart.
type Axis struct {
	Label  string
	Format func(float64) string // writes the ticks; report.Ticks gives one for a unit
	// Log spaces the values by ratio. Zero then stands a step before the smallest.
	Log bool
	// FromZero makes a linear axis include zero.
	FromZero bool
	// Names makes an axis of names, such as revisions, at 0, 1, 2 and so on.
	Names []string
	// Ticks replaces the round values.
	Ticks []float64
}

// LogDue reports whether values are so far apart that a linear axis would crowd the small ones.
func LogDue(values []float64, ratio float64) bool {
	var all extent
	all.add(values...)
	return all.low >= 0 && all.leastPositive > 0 && all.high >= ratio*all.leastPositive
}

// extent is the span of some values.
type extent struct {
	low, high, leastPositive float64
	set                      bool
}

func (e *extent) add(values ...float64) {
	for _, v := range values {
		if math.IsNaN(v) || math.IsInf(v, 0) {
			continue
		}
		if !e.set {
			e.low, e.high, e.set = v, v, true
		}
		e.low, e.high = min(e.low, v), max(e.high, v)
		if v > 0 && (e.leastPositive == 0 || v < e.leastPositive) {
			e.leastPositive = v
		}
	}
}

// near reports whether a chart can show a reference without squeezing the values into a corner.
func near(reference float64, values extent) bool { return reference <= 2.5*values.high }

// addInterval takes in r, but no more than the values' own size on either
// side: two samples give an interval that would flatten everything else.
func (e *extent) addInterval(r *Range, values extent) {
	if r == nil {
		return
	}
	reach := max(values.high, -values.low)
	low := max(r.Low, values.low-reach)
	if values.low >= 0 {
		low = max(low, 0)
	}
	e.add(low, min(r.High, values.high+reach))
}

// scale is an axis fitted to values.
type scale struct {
	Axis
	low, high float64 // after warp
	from, to  float64 // pixels
	zero      float64 // where a log axis has its zero
	ticks     []float64
}

// fit chooses the ends, and about n ticks.
func (a Axis) fit(e extent, n int) *scale {
	s := &scale{Axis: a, ticks: a.Ticks}
	s.Log = a.Log && a.Names == nil && e.leastPositive > 0 && e.low >= 0
	switch {
	case a.Names != nil:
		s.low, s.high = -0.5, float64(len(a.Names))-0.5
		for i := range a.Names {
			s.ticks = append(s.ticks, float64(i))
		}
	case s.Log:
		least, most := math.Log10(e.leastPositive), math.Log10(e.high)
		s.zero = least - max(0.3, min(1, (most-least)/2))
		pad := max(0.05*(most-s.warp(e.low)), 0.02)
		s.low, s.high = s.warp(e.low)-pad, most+pad
		if a.Ticks == nil {
			s.ticks = logTicks(least-pad, s.high, n)
			if e.low == 0 {
				s.ticks = slices.Insert(s.ticks, 0, 0)
			}
		}
	default:
		if a.FromZero {
			e.add(0)
		}
		if size := max(e.high, -e.low); size < 1e-100 {
			e.add(1)
		} else if e.high-e.low < 1e-6*size {
			e.add(e.low-size/10, e.high+size/10)
		}
		if a.Ticks != nil {
			pad := 0.05 * (e.high - e.low)
			s.low, s.high = e.low-pad, e.high+pad
			break
		}
		step := roundStep((e.high - e.low) / float64(n))
		first, last := math.Floor(e.low/step+1e-9), math.Ceil(e.high/step-1e-9)
		s.low, s.high = first*step, last*step
		for i := first; i <= last; i++ {
			s.ticks = append(s.ticks, i*step)
		}
	}
	return s
}

// roundStep returns the least of 1, 2, 2.5 or 5 times a power of ten that is at least x.
func roundStep(x float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(x)))
	for _, m := range []float64{1, 2, 2.5, 5} {
		if m*power >= x {
			return m * power
		}
	}
	return 10 * power
}

func logTicks(low, high float64, n int) []float64 {
	multiples := []float64{1}
	if 3*(high-low) <= float64(n)+3 {
		multiples = []float64{1, 2, 5}
	}
	var ticks []float64
	for power := math.Floor(low); power <= high; power += math.Ceil((high - low) / float64(n+2)) {
		for _, m := range multiples {
			if at := power + math.Log10(m); at >= low && at <= high {
				ticks = append(ticks, m*math.Pow(10, power))
			}
		}
	}
	return ticks
}

func (s *scale) warp(v float64) float64 {
	switch {
	case !s.Log:
		return v
	case v <= 0:
		return s.zero
	}
	return math.Log10(v)
}

// beyond returns the pixel of v, which may lie outside the axis.
func (s *scale) beyond(v float64) float64 {
	share := (s.warp(v) - s.low) / (s.high - s.low)
	if math.IsNaN(share) {
		share = 0
	}
	return s.from + max(-1e3, min(share, 1e3))*(s.to-s.from)
}

// at returns the pixel of v, or the nearest end.
func (s *scale) at(v float64) float64 {
	return max(min(s.from, s.to), min(s.beyond(v), max(s.from, s.to)))
}

func (s *scale) holds(v float64) bool { return s.warp(v) >= s.low && s.warp(v) <= s.high }

func (s *scale) label(v float64) string {
	switch i := int(v); {
	case i >= 0 && i < len(s.Names):
		return shorten(s.Names[i], 110, smallSize)
	case s.Format != nil:
		return s.Format(v)
	}
	return strconv.FormatFloat(v, 'g', 6, 64)
}

func (s *scale) title() string {
	if s.Log && s.Label != "" {
		return s.Label + " (log scale)"
	}
	return s.Label
}

// bottomAxis labels the ticks that have room, beneath c.y.
func (c *canvas) bottomAxis(s *scale) {
	free := math.Inf(-1)
	for _, tick := range s.ticks {
		text := s.label(tick)
		half := measure(text, smallSize) / 2
		x := max(half, min(s.at(tick), c.width-half))
		if x-half >= free {
			c.stroke(Muted, 1, "", segment(s.at(tick), c.y, s.at(tick), c.y+4))
			c.text(x, c.y+17, text, style{size: smallSize, colour: Muted, anchor: "middle"})
			free = x + half + 6
		}
	}
	c.y += 24
	if title := s.title(); title != "" {
		c.text((s.from+s.to)/2, c.y+11, shorten(title, s.to-s.from, fontSize), style{colour: Muted, anchor: "middle"})
		c.y += lineGap
	}
}
