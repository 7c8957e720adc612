package fate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/experiment"
	"twice/internal/lab/trace"
	"twice/internal/plan/path"
	"twice/internal/plan/rulefile"
)

func recorded(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Each listing is FreeBSD 13.2's, after one frame had met the file's rules.
func TestCountersNameTheDecidingLine(t *testing.T) {
	for listing, want := range map[string]struct {
		file, verdict string
		line, loaded  int
		words         string
	}{
		"pf-web":    {"pf.conf", "accept", 9, 13, ""},
		"pf-ssh":    {"pf.conf", "drop", 7, 13, "the rule at pf.conf:7 dropped it"},
		"pf-merged": {"pf.conf", "drop", 0, 13, "block drop in quick inet from <__automatic"},
		"ipfw-udp":  {"fw.sh", "accept", 9, 7, ""}, // and not the rule that ssh moved meanwhile
		"ipfw-dns":  {"fw.sh", "drop", 8, 7, "the rule at fw.sh:8 dropped it"},
		"ipfw-loop": {"fw.sh", "drop", 0, 7, "rule number 400 dropped it"},
	} {
		file, err := rulefile.Read(filepath.Join("testdata", want.file), filepath.Base)
		if err != nil {
			t.Fatal(err)
		}
		sink := &path.Hop{Host: &experiment.Host{Name: experiment.Sink, Port: "sink0"}}
		p := Probe{
			Path: &path.Path{Case: &experiment.Case{}}, Stream: path.Stream{Receiver: sink}, File: file,
			Tallies: trace.ParseTallies(file.Language, recorded(t, listing+".txt")), Expanded: recorded(t, "pf-expanded.txt"),
		}
		got, line := p.Rules(), 0
		if got.DecidedBy != nil {
			line = got.DecidedBy.Line
		}
		if got.Verdict != want.verdict || line != want.line || got.Loaded != want.loaded || got.Evaluated == 0 {
			t.Errorf("%s: %+v, at the line %d", listing, *got, line)
		}
		if want.words == "" {
			continue
		}
		if said := p.tallied().words(); !strings.Contains(said, want.words) {
			t.Errorf("%s: %s", listing, said)
		}
		// The same counters, with a probe that arrived, are a stranger's.
		p.Seen = map[string]trace.Seen{experiment.Sink: {Sightings: []trace.Sighting{{Link: "sink0"}}}}
		if got := p.Rules(); got.Verdict != "accept" {
			t.Errorf("%s: %+v", listing, *got)
		}
	}
}
