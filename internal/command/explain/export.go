package explain

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"strings"

	"twice/internal/results"
	"twice/internal/results/profile"
	"twice/internal/summary"
)

// ExportDir is where Export writes, inside the results folder.
const ExportDir = "profiles"

// Export writes each case's profile over all its rounds, as folded stacks and
// for pprof, and returns how many cases had one. Other tools want whole
// numbers, so the unit is picoseconds a packet.
func Export(s *summary.Summary) (cases int, err error) {
	folder := results.Folder{Dir: s.Dir}
	for i, c := range s.Cases {
		if c.Profile == nil || len(c.Profile.Stacks) == 0 {
			continue
		}
		stacks := profile.Stacks{}
		for key, ns := range c.Profile.Stacks {
			stacks[key] = math.Round(1000 * ns)
		}
		var pprof bytes.Buffer
		stem := strings.TrimSuffix(fmt.Sprintf("%s/%d-%s", ExportDir, i+1, results.Slug(c.Name)), "-")
		if err := errors.Join(
			stacks.WritePprof(&pprof, "time_per_packet", "picoseconds"),
			folder.WriteFile(stem+".folded", stacks.Folded()),
			folder.WriteFile(stem+".pprof", pprof.Bytes()),
		); err != nil {
			return cases, err
		}
		cases++
	}
	return cases, nil
}
