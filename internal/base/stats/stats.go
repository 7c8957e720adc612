// Package stats is the arithmetic of intervals. No function changes its arguments.
package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mathext"
)

// Alpha is the chance of a false alarm that a whole experiment may have.
const Alpha = 0.05

// Mean returns the mean of xs, which must not be empty.
func Mean(xs []float64) float64 {
	sum := 0.0
	for _, x := range xs {
		sum += x
	}
	return sum / float64(len(xs))
}

// Median returns the median of xs, which must not be empty.
func Median(xs []float64) float64 {
	sorted := slices.Sorted(slices.Values(xs))
	n := len(sorted)
	return (sorted[(n-1)/2] + sorted[n/2]) / 2
}

// StdDev returns the standard deviation of a sample, or 0 for fewer than two values.
func StdDev(xs []float64) float64 {
	if len(xs) < 2 {
		return 0
	}
	mean, sum := Mean(xs), 0.0
	for _, x := range xs {
		sum += (x - mean) * (x - mean)
	}
	return math.Sqrt(sum / float64(len(xs)-1))
}

// T returns the p quantile of Student's t with df degrees of freedom.
func T(p, df float64) float64 {
	// Not distuv, whose matrices would add a fifth to the start of every agent.
	x := mathext.InvRegIncBeta(df/2, 0.5, 2*min(p, 1-p))
	return math.Copysign(math.Sqrt(df*(1-x)/x), p-0.5)
}

// Interval is an estimate and the half-width of its confidence interval.
type Interval struct{ Mid, Half float64 }

// Low returns the lower end.
func (i Interval) Low() float64 { return i.Mid - i.Half }

// High returns the upper end.
func (i Interval) High() float64 { return i.Mid + i.Half }

// MeanInterval returns the two-sided t interval of the mean at level 1-alpha.
// It needs two values.
func MeanInterval(xs []float64, alpha float64) (Interval, bool) {
	return PilotInterval(xs, len(xs), alpha)
}

// PilotInterval is MeanInterval with the spread of the first pilot values. That
// keeps the level where their spread chose how many values to take (Stein, 1945).
func PilotInterval(xs []float64, pilot int, alpha float64) (Interval, bool) {
	pilot = min(pilot, len(xs))
	if pilot < 2 {
		return Interval{}, false
	}
	half := T(1-alpha/2, float64(pilot-1)) * StdDev(xs[:pilot]) / math.Sqrt(float64(len(xs)))
	return Interval{Mean(xs), half}, true
}

// Needed returns how many values like pilot give an interval of the given
// half-width, by Stein's rule. It is never fewer than the pilot's.
func Needed(pilot []float64, half, alpha float64) int {
	n := len(pilot)
	if n < 2 {
		return 2
	}
	root := T(1-alpha/2, float64(n-1)) * StdDev(pilot) / half
	if math.IsNaN(root) {
		return n
	}
	return max(n, int(math.Ceil(min(root*root, 1e9))))
}

// Welch returns the interval of mean(xs) - mean(base) for unpaired samples.
// It needs two values in each.
func Welch(base, xs []float64, alpha float64) (Interval, bool) {
	n0, n1 := float64(len(base)), float64(len(xs))
	if n0 < 2 || n1 < 2 {
		return Interval{}, false
	}
	a, b := math.Pow(StdDev(base), 2)/n0, math.Pow(StdDev(xs), 2)/n1
	difference := Interval{Mid: Mean(xs) - Mean(base)}
	if a+b > 0 {
		wa, wb := a/(a+b), b/(a+b)
		difference.Half = T(1-alpha/2, 1/(wa*wa/(n0-1)+wb*wb/(n1-1))) * math.Sqrt(a+b)
	}
	return difference, true
}

// LogRatios returns log(xs[i]/base[i]) for each pair, if all are above zero.
func LogRatios(base, xs []float64) ([]float64, bool) {
	ratios := make([]float64, len(xs))
	for i, x := range xs {
		if x <= 0 || base[i] <= 0 {
			return nil, false
		}
		ratios[i] = math.Log(x / base[i])
	}
	return ratios, true
}

// Bands reports whether xs fall into two bands that lie far apart for their
// width, and returns the median of each.
func Bands(xs []float64) (low, high float64, ok bool) {
	const (
		fewest = 8
		apart  = 4    // gap over the spread of the wider band
		matter = 0.05 // gap over the level
	)
	n := len(xs)
	if n < fewest {
		return 0, 0, false
	}
	sorted := slices.Sorted(slices.Values(xs))
	edge := max(2, n/5)
	cut := edge
	for i := edge; i <= n-edge; i++ {
		if sorted[i]-sorted[i-1] > sorted[cut]-sorted[cut-1] {
			cut = i
		}
	}
	below, above := sorted[:cut], sorted[cut:]
	gap := above[0] - below[cut-1]
	low, high = Median(below), Median(above)
	return low, high, gap > apart*max(StdDev(below), StdDev(above)) && gap > matter*math.Abs(high)
}
