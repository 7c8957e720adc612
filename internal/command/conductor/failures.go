package conductor

import (
	"errors"
	"fmt"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/command/conductor/wire"
)

// failures lists the steps that failed, each once however many trials it failed in.
type failures struct {
	list  []*failure
	index map[string]*failure
	total int
}

type failure struct {
	what         string
	first, times int
}

func (f *failures) add(trial int, phase Phase) {
	for _, w := range phase.Workers {
		steps := w.Player.Steps[phase.Name]
		for i, r := range w.Results[:min(len(steps), len(w.Results))] {
			// Conductor's player reports a planned end as a timeout.
			if r.Code == wire.CodeOK || r.Code == wire.CodeDone || r.Stopped() || r.TimedOut() && steps[i].Planned {
				continue
			}
			cause := fmt.Sprintf("exit status %d", r.Code)
			if r.TimedOut() {
				cause = fmt.Sprintf("timed out after %v", steps[i].Limit())
			}
			what := fmt.Sprintf("%s (%s), %s step %d, %s: %s",
				w.Player.Name, w.Player.File, phase.Name, i+1, cause, oneLine(steps[i].Command))
			if f.index[what] == nil {
				f.index[what] = &failure{what: what, first: trial}
				f.list = append(f.list, f.index[what])
			}
			f.index[what].times++
			f.total++
		}
	}
}

func oneLine(command string) string {
	if first, _, more := strings.Cut(command, "\n"); more || len(first) > 200 {
		return fmt.Sprintf("%.200s ...", first)
	}
	return command
}

func (f *failures) err() error {
	if f.total == 0 {
		return nil
	}
	var text strings.Builder
	fmt.Fprintf(&text, "%s failed:", wording.Count(f.total, "step"))
	for _, one := range f.list {
		more := ""
		if one.times > 1 {
			more = fmt.Sprintf(" and %d more", one.times-1)
		}
		fmt.Fprintf(&text, "\n  trial %d%s: %s", one.first, more, one.what)
	}
	return errors.New(text.String())
}
