package report

import (
	"strings"
	"testing"

	"twice/internal/results/profile"
	"twice/internal/summary"
)

func TestProfilePointsOutLockContention(t *testing.T) {
	const asker = "<b>queue_xmit"
	for waited, want := range map[float64]bool{5: false, 300: true} {
		s := &summary.Summary{Cases: []*summary.Case{{Name: "cores=8", Profile: &summary.Profile{
			NsPerPacket: 1000, Stacks: profile.Stacks{asker: 1000},
			Functions: []summary.Function{{Name: asker, NsPerPacket: 1000}},
			LockWaits: []summary.Function{{Name: asker, NsPerPacket: waited}},
		}}}}
		for _, format := range []string{"text", "markdown", "html"} {
			var out strings.Builder
			if err := Write(&out, format, s); err != nil {
				t.Fatal(err)
			}
			if got := strings.Contains(out.String(), "Lock contention: "); got != want {
				t.Errorf("%s with %g ns of waiting: pointed out is %t", format, waited, got)
			}
			if format == "html" && strings.Contains(out.String(), asker) {
				t.Error("a function's name became markup")
			}
		}
	}
}
