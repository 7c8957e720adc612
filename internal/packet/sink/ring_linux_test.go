package sink

import (
	"testing"

	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
)

func TestOwnDropsAreCountedApart(t *testing.T) {
	porttest.Pair(t, 1500)
	s, err := Open(Config{Port: porttest.Far, Streams: 1, Backend: "af_packet"})
	porttest.Must(t, err)
	defer s.Close()
	tap, sample := porttest.Listen(t, porttest.Near), frame.Sample(porttest.Stream(4, false, 0), 0, 0, 0)
	const excess = 123
	func() {
		reader := s.backend.(*counter)
		reader.Lock() // as if it got no CPU
		defer reader.Unlock()
		for range mostRingSlots + excess {
			tap.Send(sample)
		}
	}()
	for range 2 {
		got, err := s.Peek([]uint16{0})
		if err != nil || got.Slices[0][0].Frames != mostRingSlots || got.Drops != excess {
			t.Errorf("got %+v (%v), want %d frames and %d drops", got, err, mostRingSlots, excess)
		}
	}
}
