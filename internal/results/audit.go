package results

import (
	"fmt"
	"slices"

	"twice/internal/base/wording"
)

// Audit is Each for a reader that must know whether the folder is whole. It
// returns the manifest, which is complete only if the trials bear that out.
// It passes over the failures of a case that was left out afterwards.
func (f *Folder) Audit(fn func(*Trial) error) (Manifest, error) {
	m := f.Manifest
	skipped := map[string]bool{}
	for _, c := range m.Cases {
		skipped[c.Name] = c.Skipped != ""
	}
	found := census{lines: map[string]int{}, samples: map[string]int{}}
	err := f.Each(func(t *Trial) error {
		if skipped[t.Case] && !t.sampled() {
			return nil
		}
		found.count(t)
		return fn(t)
	})
	if missing := found.missing(m); m.Complete && missing > 0 {
		m.Complete = false
		m.Notes = append(slices.Clip(m.Notes), fmt.Sprintf("The run finished, but %s has since lost at least %s. Restore it from a copy.",
			trialsFile, wording.Count(missing, "trial")))
	}
	return m, err
}

func (t *Trial) sampled() bool { return t.Error == "" && len(t.Metrics) > 0 }

// census counts a folder's trials.
type census struct {
	lines, samples map[string]int // by case
	allSamples     int
}

func (c *census) count(t *Trial) {
	c.lines[t.Case]++
	if t.sampled() {
		c.samples[t.Case]++
		c.allSamples++
	}
}

// missing returns how many trials a finished run should have beyond these.
// A folder of the first release has no count, so its plan is asked too.
func (c *census) missing(m Manifest) int {
	planned := 0
	for _, each := range m.Cases {
		switch {
		case each.Skipped != "":
		case m.runsEveryRound():
			planned += max(0, m.Rounds-c.samples[each.Name])
		case c.lines[each.Name] == 0 && (m.Kind == "import" || len(c.lines) == 0):
			planned++
		}
	}
	return max(planned, m.Samples-c.allSamples)
}

// runsEveryRound reports whether each case is in each round, as it is not in a search.
func (m Manifest) runsEveryRound() bool {
	return len(m.Command) > 1 && slices.Contains([]string{"run", "demo", "explain", "firewall"}, m.Command[1])
}
