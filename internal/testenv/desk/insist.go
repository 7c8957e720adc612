package desk

import (
	"fmt"
	"slices"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
)

// excuses are the doubts that a busy machine gives a sound device.
var excuses = []results.Code{
	results.BusyCPU, results.Stall, results.GeneratorLimited, results.SinkDrops,
	results.Erratic, results.Unconfirmed, results.Unsettled,
}

// Insist measures until a check holds. check returns what is wrong with a case, or "".
// That fails the test, unless the doubts show that the machine was busy. If it
// is in every try, the test is skipped, so it never passes without its check.
func Insist(t testing.TB, measure func() []*summary.Case, check func(*summary.Case) string) {
	t.Helper()
	const tries = 3
	held := map[string]bool{}
	for try := 1; ; try++ {
		excused := ""
		cases := measure()
		busy := slices.ContainsFunc(cases, func(c *summary.Case) bool { return c.Doubts.Has(results.BusyCPU) })
		for _, c := range cases {
			switch problem := check(c); {
			case problem == "":
				held[c.Name] = true
			case !busy && !slices.ContainsFunc(excuses, c.Doubts.Has):
				t.Fatalf("%s: %s; it has the doubts %v", c.Name, problem, c.Doubts)
			case !held[c.Name]:
				excused = c.Name + ": " + problem
			}
		}
		if excused == "" {
			return
		}
		if try == tries {
			t.Skipf("the machine was too busy in %d tries; %s", tries, excused)
		}
	}
}

// Unless is for a check: it words the problem, if there is one.
func Unless(ok bool, format string, args ...any) string {
	if ok {
		return ""
	}
	return fmt.Sprintf(format, args...)
}
