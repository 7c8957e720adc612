package cli

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"twice/internal/results/foreign"
)

func TestStatsConvertsToTheFirstUnit(t *testing.T) {
	cmd := new(cobra.Command)
	cmd.SetErr(io.Discard)
	file := func(text string) string {
		path := filepath.Join(t.TempDir(), "samples")
		if err := os.WriteFile(path, []byte(text), 0o666); err != nil {
			t.Fatal(err)
		}
		return path
	}
	ms, us := file("1 ms\n2 ms\n3 ms\n"), file("time (us)\n400\n500\n600\n")
	sets, err := readSets(cmd, []string{ms, us}, foreign.SampleFormat{})
	if err != nil || sets[1].Median != 0.5 {
		t.Error(sets, err)
	}
	for text, want := range map[string]string{"1 pps\n2 pps\n3 pps\n": "in one unit", "1\n2\n3\n": "has no unit"} {
		_, err := readSets(cmd, []string{ms, us, file(text)}, foreign.SampleFormat{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
}
