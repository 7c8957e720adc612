package report

import (
	"slices"
	"strings"
	"testing"

	"twice/internal/results/profile"
)

func TestFlameSharesFollowThePeriod(t *testing.T) {
	const idle, filter = "a 1 9.5: 100 cycles:\n\t10 idle (k)\n\n", "a 1 9.6: 800 cycles:\n\t20 filter (k)\n\n"
	file, err := profile.Parse("p", []byte(idle+idle+filter), "")
	if err != nil {
		t.Fatal(err)
	}
	f, _ := NewFlame(nil, file)
	want := []flameFunction{{"filter", 1, 0.8}, {"idle", 2, 0.2}}
	if r := f.result(); r.Samples != 3 || !slices.Equal(r.Functions, want) {
		t.Errorf("%+v", r)
	}
	var svg strings.Builder
	if err := f.Write(&svg, "svg"); err != nil || !strings.Contains(svg.String(), "filter: 800 cycles, 80.00%") {
		t.Errorf("%v\n%s", err, &svg)
	}
}
