package load

import (
	"math"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
	"twice/internal/plan/path"
)

// lateTurn counts a turn of 10 ms for which the generator woke 1 ms late.
func lateTurn(t *testing.T, rate float64, offered, received uint64) *Load {
	t.Helper()
	from := &path.Hop{Host: &experiment.Host{Name: experiment.Source}}
	to := &path.Hop{Host: &experiment.Host{Name: experiment.Sink}}
	streams := []path.Stream{{Stream: experiment.Stream{Sizes: []int{64}}, Sender: from, Receiver: to}}
	site := Site{Path: &path.Path{Streams: streams, Receiver: to}}
	traffic := &Traffic{Site: site, Rates: []float64{rate}, lanes: streams}

	o := traffic.begin([]Slice{{Duration: 10 * time.Millisecond}})
	start, end := clock.Time(time.Millisecond), clock.Time(10*time.Millisecond)
	o.sent[from.Name] = []generator.Sent{{Start: start, End: end, Frames: []uint64{offered}}}
	arrived := sink.Counts{Slices: [][]sink.Count{{{Frames: received, Last: end}}}}
	load, err := o.count(reading{sinks: map[string]sink.Counts{to.Name: arrived}})
	if err != nil {
		t.Fatal(err)
	}
	return load
}

func TestALateTurnReadsNoFasterThanItsRate(t *testing.T) {
	for name, c := range map[string]struct {
		rate              float64
		offered, received uint64
		want              float64
	}{
		"made up for":          {4000, 40, 40, 4000},
		"made up for in part":  {1e6, 9308, 9308, 1e6},
		"a frame rounded down": {150, 1, 1, 100},
		"a frame rounded up":   {150, 2, 2, 200},
		"an overloaded device": {100_000, 1000, 450, 50_000},
		"no rate":              {generator.Max, 900, 900, 100_000},
	} {
		load := lateTurn(t, c.rate, c.offered, c.received)
		for _, got := range []float64{load.Rate(), load.Streams[0].Rate} {
			if math.Abs(got/c.want-1) > 0.001 {
				t.Errorf("%s: %.0f pps, want %.0f", name, got, c.want)
			}
		}
	}
}
