package runner

import (
	"cmp"
	"fmt"
	"slices"

	"twice/internal/experiment"
	"twice/internal/results"
)

// giveUp is how many trials of a case may fail in a row before it is left out.
const giveUp = 2

// agenda knows which trials of a run are still to come.
type agenda struct {
	done     map[string][]int // by case, the rounds that have a sample, in order
	failing  map[string]int   // by case, its failures in a row
	failures int
	first    *results.Trial // of those
}

func newAgenda() *agenda { return &agenda{done: map[string][]int{}, failing: map[string]int{}} }

// recall takes note of a stored trial. One that failed is tried again.
func (a *agenda) recall(t *results.Trial) error {
	if t.Error == "" {
		a.ended(t)
	}
	return nil
}

func (a *agenda) ended(t *results.Trial) {
	if t.Error != "" {
		a.failing[t.Case]++
		a.failures++
		a.first = cmp.Or(a.first, t)
		return
	}
	a.failing[t.Case] = 0
	if i, known := slices.BinarySearch(a.done[t.Case], t.Round); !known {
		a.done[t.Case] = slices.Insert(a.done[t.Case], i, t.Round)
	}
}

func (a *agenda) due(cases []*experiment.Case, round int) (due []*experiment.Case) {
	for _, c := range cases {
		if a.owes(c, round, round) > 0 {
			due = append(due, c)
		}
	}
	return due
}

// left counts the trials that are due in the rounds from first to last.
func (a *agenda) left(cases []*experiment.Case, first, last int) (trials int) {
	for _, c := range cases {
		trials += a.owes(c, first, last)
	}
	return trials
}

func (a *agenda) owes(c *experiment.Case, first, last int) int {
	if a.failing[c.Name] >= giveUp || first > last {
		return 0
	}
	from, _ := slices.BinarySearch(a.done[c.Name], first)
	to, _ := slices.BinarySearch(a.done[c.Name], last+1)
	return last + 1 - first - (to - from)
}

// failure describes the trials that failed, or returns nil.
func (a *agenda) failure() error {
	if a.failures == 0 {
		return nil
	}
	first := fmt.Errorf("case %q, round %d: %s", a.first.Case, a.first.Round, a.first.Error)
	if a.failures == 1 {
		return first
	}
	return fmt.Errorf("%d trials failed; the first was %w", a.failures, first)
}
