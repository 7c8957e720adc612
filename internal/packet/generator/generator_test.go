package generator

import (
	"math"
	"reflect"
	"testing"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
)

func TestATagComesOnTopOfTheMTU(t *testing.T) {
	for vlan, most := range map[int]int{0: 1518, 7: 1522} {
		c := Config{Streams: porttest.Kinds()[:2]}
		c.Streams[1].VLAN, c.Streams[1].Sizes = vlan, ether.Sizes{128, most}
		if c.checkMTU(1500) != nil || fault.Of(c.checkMTU(1499)) != fault.Input || c.longest() != most-ether.FCS {
			t.Errorf("VLAN %d: %d bytes should just fit an MTU of 1500", vlan, most)
		}
	}
}

func TestImpossibleSlicesAreRefused(t *testing.T) {
	for _, s := range []Slice{
		{Duration: 1}, {Rates: []float64{1}}, {Duration: 1, Rates: []float64{1}, Probes: -1},
		{Duration: 1, Rates: []float64{math.NaN()}}, {Duration: 1, Rates: []float64{math.Inf(1)}}, {Duration: 1, Rates: []float64{-2}},
	} {
		if err := s.check(make([]frame.Stream, 1)); fault.Of(err) != fault.Input {
			t.Errorf("%+v: %v", s, err)
		}
	}
}

func TestThreadsAddUpTheirFramesButNotTheirDelays(t *testing.T) {
	got := Sent{Start: 2, End: 9, Frames: []uint64{1}, Bytes: []uint64{64}, Stalls: 1, Stalled: 5, Waited: 1, Probes: []clock.Time{3}}
	got.merge(Sent{Start: 1, End: 8, Frames: []uint64{2}, Bytes: []uint64{128}, Stalls: 2, Stalled: 4, Waited: 3})
	want := Sent{Start: 1, End: 9, Frames: []uint64{3}, Bytes: []uint64{192}, Stalls: 3, Stalled: 5, Waited: 3, Probes: []clock.Time{3}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
