package trend

import (
	"math"
	"slices"

	"twice/internal/base/stats"
)

// A revision is one observation, however many samples it has: builds and days
// differ by more than the runs of one build do. fit cuts the series of medians
// into levels in two passes. The first finds the cheapest partition under a
// lenient penalty. The second drops the weakest cut until each that is left
// passes a t test, corrected for all the places where a cut could have been.
type fit struct {
	y      []float64 // the medians, as logarithms where all values are above zero
	logs   bool
	scale  float64 // the size of a typical value; 1 for logarithms
	margin float64

	typical  float64 // the variance of an ordinary revision
	withinDF float64
	// Running sums of the weights, which are inverse variances, and of their products with y and y².
	w, wy, wyy []float64
	origin     float64 // taken from y, so that the sums keep their precision

	cuts []int // where each level starts, then len(y)
}

const (
	// finest is the least noise that is believed, so that exact ties divide by something.
	finest = 1e-5
	// assumedRuns stands for the count that a summary does not give.
	assumedRuns = 5
)

func newFit(points []Point, margin float64) *fit {
	n := len(points)
	f := &fit{y: make([]float64, n), margin: margin, scale: 1}
	f.logs = !slices.ContainsFunc(points, func(p Point) bool { return p.Min <= 0 })
	if !f.logs {
		f.scale = 1e-100
		for _, p := range points {
			f.scale = max(f.scale, math.Abs(p.Min), math.Abs(p.Max))
		}
	}
	within := make([]float64, n)
	for i, p := range points {
		f.y[i], within[i] = f.scaled(p.Median), f.within(p)
		f.withinDF += float64(max(len(p.Samples)-1, 0))
	}
	f.origin = stats.Median(f.y)

	// Neighbours' differences show the noise whatever the steps, which are few.
	f.typical = stats.Mean(within)
	if n >= fewest {
		steps := make([]float64, n-1)
		for i := range steps {
			steps[i] = math.Abs(f.y[i+1] - f.y[i])
		}
		f.typical = math.Pow(stats.Median(steps)/(0.6745*math.Sqrt2), 2)
	}
	f.typical = max(f.typical, finest*finest)

	// Where the runs of the revisions scatter widely, their medians count for less.
	f.w, f.wy, f.wyy = make([]float64, n+1), make([]float64, n+1), make([]float64, n+1)
	for i := range f.y {
		f.y[i] -= f.origin
		w := 1 / max(f.typical, within[i], stats.Median(within[max(i-2, 0):min(i+3, n)]))
		f.w[i+1] = f.w[i] + w
		f.wy[i+1] = f.wy[i] + w*f.y[i]
		f.wyy[i+1] = f.wyy[i] + w*f.y[i]*f.y[i]
	}
	return f
}

func (f *fit) scaled(v float64) float64 {
	if f.logs {
		return math.Log(v)
	}
	return v / f.scale
}

func (f *fit) value(y float64) float64 {
	if f.logs {
		return math.Exp(y + f.origin)
	}
	return (y + f.origin) * f.scale
}

func (f *fit) percent(difference, from float64) *float64 {
	if f.logs {
		return finite(100 * math.Expm1(difference))
	}
	if math.Abs(from) < 1e-9*f.scale {
		return nil
	}
	return finite(100 * difference * f.scale / math.Abs(from))
}

// within returns the variance that a revision's own runs give its median.
func (f *fit) within(p Point) float64 {
	const rangeOfFive = 2.326 // the expected range of five normal values
	runs, spread := float64(assumedRuns), (f.scaled(p.Max)-f.scaled(p.Min))/rangeOfFive
	if len(p.Samples) > 0 {
		ys := make([]float64, len(p.Samples))
		for i, v := range p.Samples {
			ys[i] = f.scaled(v)
		}
		runs, spread = float64(len(ys)), stats.StdDev(ys)
	}
	return math.Pi / 2 * spread * spread / runs
}

func (f *fit) count() int { return len(f.cuts) - 1 }

func (f *fit) level(i int) Level {
	mean, _ := f.mean(f.cuts[i], f.cuts[i+1])
	return Level{First: f.cuts[i], Last: f.cuts[i+1] - 1, Value: f.value(mean)}
}

func (f *fit) levels() (all []Level) {
	for i := range f.count() {
		all = append(all, f.level(i))
	}
	return all
}

// mean returns the weighted mean of y[from:to], and its weight.
func (f *fit) mean(from, to int) (mean, weight float64) {
	weight = max(f.w[to]-f.w[from], 1e-300)
	return (f.wy[to] - f.wy[from]) / weight, weight
}

// cost returns the weighted squared deviations of y[from:to] from their mean.
func (f *fit) cost(from, to int) float64 {
	mean, weight := f.mean(from, to)
	return max(f.wyy[to]-f.wyy[from]-weight*mean*mean, 0)
}

func (f *fit) segment() {
	n := len(f.y)
	switch {
	case n >= fewest:
		f.partition(math.Log(float64(n)) + 2)
	case f.withinDF > 0:
		for i := range n + 1 {
			f.cuts = append(f.cuts, i)
		}
	default:
		f.cuts = []int{0, n}
	}
	for f.count() > 1 {
		i, stands := f.weakest()
		if stands {
			return
		}
		f.cuts = slices.Delete(f.cuts, i, i+1)
		f.settle(i - 1)
		f.settle(i)
	}
}

// partition finds the cuts with the least cost, where each adds the penalty.
func (f *fit) partition(penalty float64) {
	n := len(f.y)
	best, start := make([]float64, n+1), make([]int, n+1)
	for to := 1; to <= n; to++ {
		best[to] = math.Inf(1)
		for from := range to {
			if c := best[from] + f.cost(from, to) + penalty; c < best[to] {
				best[to], start[to] = c, from
			}
		}
	}
	for at := n; at > 0; at = start[at] {
		f.cuts = append(f.cuts, at)
	}
	f.cuts = append(f.cuts, 0)
	slices.Reverse(f.cuts)
}

// settle moves cut i to its best place between its neighbours.
func (f *fit) settle(i int) {
	if i < 1 || i >= f.count() {
		return
	}
	from, to, least := f.cuts[i-1], f.cuts[i+1], math.Inf(1)
	for at := from + 1; at < to; at++ {
		if c := f.cost(from, at) + f.cost(at, to); c < least {
			least, f.cuts[i] = c, at
		}
	}
}

// residual returns the variance about the levels, as a factor on the weights'
// own, and its degrees of freedom.
func (f *fit) residual() (factor, df float64) {
	if len(f.y) < fewest {
		return 1, max(f.withinDF, 1)
	}
	for i := range f.count() {
		factor += f.cost(f.cuts[i], f.cuts[i+1])
	}
	df = max(float64(len(f.y)-f.count()), 1)
	return max(factor/df, finest*finest/f.typical), df
}

func (f *fit) noise() float64 {
	factor, _ := f.residual()
	return math.Sqrt(factor * float64(len(f.y)) / f.w[len(f.y)])
}

// step returns the difference of the levels at cut i, and its variance by the weights.
func (f *fit) step(i int) (difference, variance float64) {
	a, wa := f.mean(f.cuts[i-1], f.cuts[i])
	b, wb := f.mean(f.cuts[i], f.cuts[i+1])
	return b - a, 1/wa + 1/wb
}

// looks returns the number of tests that the 5% is split among. A level may
// begin and end anywhere, but neighbouring tests overlap; the factors come from
// simulated flat series.
func (f *fit) looks() float64 {
	n := float64(len(f.y))
	if n <= 6 {
		return 2 * n
	}
	return n * (4 + n/20)
}

// weakest returns the cut with the least support, and whether even that stands.
func (f *fit) weakest() (cut int, stands bool) {
	least := math.Inf(1)
	cut = 1
	for i := 1; i < f.count(); i++ {
		difference, variance := f.step(i)
		if z := math.Abs(difference) / math.Sqrt(variance); z < least {
			cut, least = i, z
		}
	}
	factor, df := f.residual()
	if f.count() == len(f.y) && len(f.y) >= fewest ||
		least/math.Sqrt(factor) <= stats.T(1-stats.Alpha/2/f.looks(), df) {
		return cut, false
	}
	for i := 1; i < f.count(); i++ {
		difference, _ := f.step(i)
		from, _ := f.mean(f.cuts[i-1], f.cuts[i])
		if p := f.percent(difference, f.value(from)); p != nil && math.Abs(*p) < 100*f.margin {
			return i, false
		}
	}
	return cut, true
}

// interval returns the 95% interval of the step at cut i, taking the cuts as given.
func (f *fit) interval(i int) stats.Interval {
	difference, variance := f.step(i)
	factor, df := f.residual()
	return stats.Interval{Mid: difference, Half: stats.T(1-stats.Alpha/2, df) * math.Sqrt(factor*variance)}
}
