package probe

import (
	"slices"
	"time"
)

// cyclePeriod turns a period in cycles into nanoseconds. The time between two
// samples gives it exactly, at the frequency that the cores had under load, but
// only if they never halted, as a halted core counts nothing. Where that time
// is uneven or far longer than the rate of one busy core implies, the rate decides.
func cyclePeriod(cycles uint64, busyHertz float64, gaps []time.Duration) float64 {
	implied := 1e9 * float64(cycles) / busyHertz
	if len(gaps) < 20 {
		return implied
	}
	sorted := slices.Sorted(slices.Values(gaps))
	short, median := float64(sorted[len(sorted)/10]), float64(sorted[len(sorted)/2])
	if median > 1.03*short || median > 1.5*implied {
		return implied
	}
	return median
}
