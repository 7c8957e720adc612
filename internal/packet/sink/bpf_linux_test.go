package sink

import (
	"sync"
	"testing"

	"twice/internal/base/sched"
	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
)

// With this many streams the table has room for one lane, which all CPUs share.
func TestSharedLanesAndConcurrentTakesLoseNoFrame(t *testing.T) {
	porttest.Pair(t, 1500)
	c := Config{Port: porttest.Far, Streams: maxStreams, Backend: "bpf"}
	s, err := Open(c)
	porttest.Must(t, err)
	defer s.Close()
	if lanes := s.backend.(*bpfSink).lanes; lanes != 1 {
		t.Fatalf("%d lanes", lanes)
	}
	stream := porttest.Stream(4, false, 0)
	stream.ID = maxStreams - 1
	const each = 30_000
	var senders sync.WaitGroup
	for cpu := range 2 {
		tap, sample := porttest.Listen(t, porttest.Near), frame.Sample(stream, 0, Slices-1, 0)
		senders.Go(func() {
			if unpin, err := sched.Pin(cpu); err == nil {
				defer unpin()
			}
			for range each {
				tap.Send(sample)
			}
		})
	}
	var frames, bytes uint64
	take := func() {
		got, err := s.Take([]uint16{Slices - 1})
		porttest.Must(t, err)
		frames, bytes = frames+got.Slices[0][stream.ID].Frames, bytes+got.Slices[0][stream.ID].Bytes
	}
	for range 2000 {
		take()
	}
	senders.Wait()
	if take(); frames != 2*each || bytes != 2*each*64 {
		t.Errorf("counted %d frames of %d bytes, want %d of 64 each", frames, bytes, 2*each)
	}
}
