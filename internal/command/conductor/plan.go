package conductor

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/command/conductor/cfg"
	"twice/internal/command/conductor/wire"
)

// Plan is what a dry run shows.
type Plan struct {
	Trials  int              `json:"trials"`
	Phases  []wire.PhaseName `json:"phases"`
	Players []PlannedPlayer  `json:"players"`
}

// PlannedPlayer is one player's steps. A phase that was not chosen has none.
type PlannedPlayer struct {
	Name    string                         `json:"name"`
	File    string                         `json:"file"`
	Address string                         `json:"address"`
	Steps   map[wire.PhaseName][]wire.Step `json:"steps"`
}

// NewPlan returns what Conduct would run.
func NewPlan(test *cfg.Test, phases []wire.PhaseName) Plan {
	plan := Plan{Trials: test.Trials, Phases: phases}
	for _, p := range test.Players {
		steps := map[wire.PhaseName][]wire.Step{}
		for _, phase := range wire.Phases {
			steps[phase] = []wire.Step{}
			if slices.Contains(phases, phase) {
				steps[phase] = p.Steps[phase]
			}
		}
		plan.Players = append(plan.Players, PlannedPlayer{p.Name, p.File, p.Address, steps})
	}
	return plan
}

// WriteText lists the steps with their limits.
func (p Plan) WriteText(w io.Writer) error {
	out := bufio.NewWriter(w)
	fmt.Fprintf(out, "Dry run: would run %s with %s.\n", wording.Count(p.Trials, "trial"), wording.Count(len(p.Players), "player"))
	for _, player := range p.Players {
		fmt.Fprintf(out, "\n%s (%s) at %s\n", player.Name, player.File, player.Address)
		for _, phase := range p.Phases {
			for _, step := range player.Steps[phase] {
				limit := fmt.Sprintf("within %.0f s", step.Timeout)
				if step.Spawn {
					limit = "background"
				} else if step.Planned {
					limit = fmt.Sprintf("for %.0f s", step.Timeout)
				}
				lead := fmt.Sprintf("  %-7s  %-11s  ", phase, limit)
				fmt.Fprintln(out, lead+strings.ReplaceAll(step.Command, "\n", "\n"+strings.Repeat(" ", len(lead))))
			}
		}
	}
	return flush(out)
}
