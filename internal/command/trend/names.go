package trend

import (
	"encoding/json"

	"twice/internal/summary"
)

// Namesakes gives a case one name in all runs, though they spell its values
// differently, as in rules=1000 and rules=1e3. The zero value is usable.
type Namesakes struct {
	known map[string]bool
	first map[string]string // by the settings
}

// Align renames those cases of one more run that an earlier run has under another name.
func (n *Namesakes) Align(run *summary.Summary) {
	if run.Kind == "import" { // whose settings are guesses
		return
	}
	if n.known == nil {
		n.known, n.first = map[string]bool{}, map[string]string{}
	}
	taken := map[string]bool{}
	for _, c := range run.Cases {
		taken[c.Name] = true
	}
	renamed := map[string]string{}
	for _, c := range run.Cases {
		settings, _ := json.Marshal(c.Settings) // they were read from JSON
		earlier, seen := n.first[string(settings)]
		if !seen {
			n.first[string(settings)] = c.Name
		} else if len(c.Settings) > 0 && !n.known[c.Name] && !taken[earlier] {
			renamed[c.Name] = earlier
			c.Name = earlier
		}
		n.known[c.Name], taken[c.Name] = true, true
	}
	for _, c := range run.Cases {
		for _, m := range append([]*summary.Metric{&c.Metric}, c.Metrics...) {
			if v := m.Versus; v != nil && renamed[v.Name] != "" {
				v.Name = renamed[v.Name]
			}
		}
	}
}
