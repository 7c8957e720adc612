package sched

import (
	"slices"
	"strconv"
	"strings"
)

// mostCPUs is more than any kernel has.
const mostCPUs = 8192

// ParseList reads CPUs written as "0-3,8" or "0, 1, 2", in that order and each once.
// It returns nil for anything else.
func ParseList(text string) (cpus []int) {
	var seen [mostCPUs]bool
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.Atoi(strings.TrimSpace(from))
		last, err2 := strconv.Atoi(strings.TrimSpace(to))
		if err1 != nil || err2 != nil || first > last || last >= mostCPUs {
			return nil
		}
		for cpu := first; cpu <= last; cpu++ {
			if !seen[cpu] {
				seen[cpu] = true
				cpus = append(cpus, cpu)
			}
		}
	}
	return cpus
}

// FormatList writes CPUs as "0-3,8".
func FormatList(cpus []int) string {
	cpus = slices.Compact(slices.Sorted(slices.Values(cpus)))
	var parts []string
	for i := 0; i < len(cpus); i++ {
		part, first := strconv.Itoa(cpus[i]), i
		for i+1 < len(cpus) && cpus[i+1] == cpus[i]+1 {
			i++
		}
		if i > first {
			part += "-" + strconv.Itoa(cpus[i])
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, ",")
}
