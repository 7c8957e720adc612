package sink

import (
	"math/rand/v2"
	"slices"
	"testing"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
)

func TestTableAgreesWithAPlainMap(t *testing.T) {
	streams, random := porttest.Kinds(), rand.New(rand.NewPCG(1, 0))
	table := newTable(Config{Streams: len(streams)}, 4)
	table.words = make([]uint64, table.size())
	ids, want := []uint16{0, 1, Slices - 1}, map[uint16][]Count{}
	for at := clock.Time(1); at < 5000; at++ {
		id, s := ids[random.IntN(len(ids))], streams[random.IntN(len(streams))]
		if want[id] == nil {
			want[id] = make([]Count, len(streams))
		}
		table.count(frame.Caught{Bytes: frame.Sample(s, 0, id, 0), Length: s.Sizes[0] - ether.FCS}, 0, at)
		c := &want[id][s.ID]
		if c.Frames, c.Bytes, c.Last = c.Frames+1, c.Bytes+uint64(s.Sizes[0]), at; c.Frames == 1 {
			c.First = at
		}
		take := random.IntN(20) == 0
		if got, err := table.read([]uint16{id}, take); err != nil || !slices.Equal(got.Slices[0], want[id]) {
			t.Fatalf("after %d frames, slice %d has %v (%v), want %v", at, id, got.Slices, err, want[id])
		}
		if take {
			delete(want, id)
		}
	}
	if _, err := table.read([]uint16{Slices}, false); fault.Of(err) != fault.Input {
		t.Errorf("a slice out of range: %v", err)
	}
}
