package importer

import (
	"math"
	"slices"

	"twice/internal/base/stats"
	"twice/internal/results/foreign"
)

type intervals = []foreign.PktGenInterval

// The netbenches rule: so many lines off each end of the file, whatever they are.
const (
	headLines = 15
	tailLines = 10
)

// minRates is the fewest rates whose median counts.
const minRates = 3

func rates(ins intervals) []float64 {
	xs := make([]float64, len(ins))
	for i, in := range ins {
		xs[i] = in.Rate
	}
	return xs
}

func seconds(ins intervals) (sum float64) {
	for _, in := range ins {
		sum += in.Seconds
	}
	return sum
}

// traffic splits off the silence before the first packet and after the last.
func traffic(ins intervals) (before, active, after intervals) {
	from, to := 0, len(ins)
	for from < to && ins[from].Rate == 0 {
		from++
	}
	for from < to && ins[to-1].Rate == 0 {
		to--
	}
	return ins[:from], ins[from:to], ins[to:]
}

// netbenchesPart returns what that project's rule keeps of a file of so many lines.
func netbenchesPart(ins intervals, lines int) intervals {
	return slices.DeleteFunc(slices.Clone(ins), func(in foreign.PktGenInterval) bool {
		return in.Line <= headLines || in.Line > lines-tailLines || in.Rate == 0
	})
}

// steadyPart returns the traffic without its ramps: from each end it takes the
// rates that stand apart from the rest, up to a quarter of them. Stalls stay in.
func steadyPart(ins intervals) intervals {
	_, active, _ := traffic(ins)
	if len(active) == 0 {
		return nil
	}
	xs := rates(active)
	level := stats.Median(xs)
	for i, x := range xs {
		xs[i] = math.Abs(x - level)
	}
	usual := max(4.5*stats.Median(xs), 0.02*level) // about three standard deviations
	most := max(len(xs)/4, 1)
	from, to := 0, len(xs)
	for from < most && xs[from] > usual {
		from++
	}
	for to > max(len(xs)-most, from) && xs[to-1] > usual {
		to--
	}
	return active[from:to]
}

// swing returns the range of the middle 80% of the rates.
func swing(ins intervals) (low, high float64) {
	sorted := slices.Sorted(slices.Values(rates(ins)))
	cut := len(sorted) / 10
	return sorted[cut], sorted[len(sorted)-1-cut]
}
