package doctor

import (
	"slices"

	"twice/internal/base/sched"
)

// parseCPUs returns a host's list in ascending order, or nil.
func parseCPUs(text string) []int { return slices.Sorted(slices.Values(sched.ParseList(text))) }

// among returns the CPUs of a that are in b too.
func among(a, b []int) []int {
	return slices.DeleteFunc(slices.Clone(a), func(cpu int) bool { return !slices.Contains(b, cpu) })
}
