package generator

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
)

// A slot keeps what it can of the frame before. Whatever came before, each frame
// must be the one that a twin writer puts in a clean buffer.
func TestReusedSlotsHoldWholeFrames(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	streams := append(porttest.Kinds(), porttest.Stream(4, false, 0))
	streams[len(streams)-1].Sizes = ether.IMIX()
	q := newInstantCard(slices.Max(ether.IMIX()))
	var writers, twins []*frame.Writer
	for i, s := range streams {
		s.Flows = []int{1, 2000, 1_000_000}[i%3]
		writers, twins = append(writers, frame.NewWriter(s, 7, 0, 1)), append(twins, frame.NewWriter(s, 7, 0, 1))
	}
	stream, refills := 0, 0
	for batch := range 3000 {
		n, first := 1+random.IntN(q.batch()), q.head
		switch random.IntN(150) {
		case 0:
			stream = random.IntN(len(streams))
		case 1:
			writers[stream].SetSlice(uint16(batch))
			twins[stream].SetSlice(uint16(batch))
		case 2: // which leaves by another socket
			writers[stream].Probe(new(frame.Head), 9)
			twins[stream].Probe(new(frame.Head), 9)
		}
		counted, written := q.put(writers[stream], n), uint64(0)
		if q.alike >= cardSlots {
			refills++
		}
		for i := range uint32(n) {
			want := make([]byte, q.stride)
			want = want[:twins[stream].Next((*frame.Head)(want))]
			d := q.tx.entries[(first+i)%cardSlots]
			if got := q.umem[d.Addr:][:d.Len]; !bytes.Equal(got, want) {
				t.Fatalf("batch %d, frame %d of %+v:\n got %x\nwant %x", batch, i, streams[stream], got, want)
			}
			written += uint64(len(want) + ether.FCS)
		}
		if counted != written || q.head != first+uint32(n) {
			t.Fatalf("batch %d: %d bytes counted, %d written", batch, counted, written)
		}
	}
	if refills < 500 {
		t.Errorf("only %d batches reused their slots", refills)
	}
}
