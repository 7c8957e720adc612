package frame_test

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
)

func inspect(e frame.Expected, b []byte) (tally frame.Shapes) {
	e.MACs, e.Tag = []frame.MAC{e.DstMAC}, e.VLAN
	frame.NewInspector(e).Inspect(frame.Caught{Bytes: b, Length: len(b)}, &tally)
	return tally
}

func next(w *frame.Writer) []byte {
	b := make([]byte, 2048)
	return b[:w.Next((*frame.Head)(b))]
}

func TestNoFlippedBitGoesUnseen(t *testing.T) {
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 1))
		s := randomStream(random)
		w := frame.NewWriter(s, 1, 0, 1)
		w.Skip(random.Uint64N(5000))
		sound := next(w)
		if got := inspect(frame.Expected{Stream: s}, sound); got.Sound() != 1 || len(got.Aspects) != 1 || got.Aspects[frame.Hops]["0"] != 1 {
			t.Fatalf("seed %d: a sound frame gives %+v", seed, got)
		}
		network := 14 + 4*min(s.VLAN, 1)
		for bit := range 8 * len(sound) {
			// No host minds the sender's MAC address, a tag's type and priority, ECN or the flow label.
			at := bit / 8
			if at >= 6 && at < min(network-2, 15) || s.IP() == 6 && at > network && at < network+4 {
				continue
			}
			b := slices.Clone(sound)
			b[at] ^= 1 << (bit % 8)
			if got := inspect(frame.Expected{Stream: s}, b); got.Sound() == 1 && len(got.Aspects) == 1 && got.Aspects[frame.Hops]["0"] == 1 {
				t.Errorf("seed %d: bit %d of byte %d changes nothing in %x", seed, bit%8, at, b)
			}
		}
	}
}

func TestAnOffloadedChecksumIsSoundOnlyAtAVirtualPort(t *testing.T) {
	s := porttest.Stream(4, false, 0)
	b := make([]byte, 128)
	b = b[:frame.NewWriter(s, 1, 0, 1).Train(b, 1)]
	if virtual, physical := inspect(frame.Expected{Stream: s, Offloaded: true}, b), inspect(frame.Expected{Stream: s}, b); virtual.Sound() != 1 || physical.Damaged() != 1 {
		t.Errorf("%+v at a virtual port, %+v at a card", virtual, physical)
	}
}

func TestOnlyIPv4MayGoWithoutAChecksum(t *testing.T) {
	for ip, at := range map[int]int{4: 40, 6: 60} {
		s := porttest.Stream(ip, false, 0)
		b := next(frame.NewWriter(s, 1, 0, 1))
		binary.BigEndian.PutUint16(b[at:], 0)
		if got := inspect(frame.Expected{Stream: s}, b); (got.Sound() == 1) != (ip == 4) {
			t.Errorf("IPv%d: %+v", ip, got)
		}
	}
}

func TestNumbersKeepTheirFlowsWhenTheyWrap(t *testing.T) {
	s := porttest.Stream(4, false, 0)
	s.Flows = 9_999_991
	w, wraps, last := frame.NewWriter(s, 1, 0, 1), 0, uint32(0)
	for range 1500 {
		w.Skip(7_000_000)
		b := next(w)
		m, _ := frame.Parse(b)
		if m.Seq < last {
			wraps++
		}
		last = m.Seq
		if got := inspect(frame.Expected{Stream: s}, b); got.Sound() != 1 || len(got.Aspects) != 1 {
			t.Fatalf("number %d gives %+v", m.Seq, got)
		}
	}
	if wraps != 2 {
		t.Errorf("the numbers wrapped %d times", wraps)
	}
}
