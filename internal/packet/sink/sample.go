package sink

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"unsafe"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// A stream's slots are a reservoir: the first frames fill it, and later ones
// replace those ever more rarely, so that all have the same chance to stay. The
// gaps are drawn, as a fixed one would fall into step with the flows.
const (
	mostSlots, fewestSlots = 1024, 16
	sampleBytes            = 4 << 20
	// growth is room for the tags and options that a device may add.
	growth = 64

	// A draw has how many frames a lane is to pass over, and how many of those are
	// left. That of the first lane also has the frames of all, up to their last samples.
	drawWords                   = 4
	drawGap, drawLeft, drawSeen = 0, 1, 2

	// A slot's state keeps two CPUs from writing it at once.
	slotState, slotLength, slotTag, slotMerged, slotFrame = 0, 1, 2, 3, 4
	slotEmpty, slotBusy, slotFull                         = 0, 1, 2
)

// sampler is the part of a table that inspects frames. Without slots it does nothing.
type sampler struct {
	slots      int // for each stream; a power of two
	slotWords  int
	inspectors []*frame.Inspector
}

func newSampler(expected []frame.Expected) (s sampler) {
	if expected == nil {
		return s
	}
	longest := 0
	for _, e := range expected {
		longest = max(longest, slices.Max(e.Sizes)-ether.FCS)
		s.inspectors = append(s.inspectors, frame.NewInspector(e))
	}
	s.slots, s.slotWords = mostSlots, (slotFrame+(longest+growth+7)/8+7)&^7
	for s.slots > fewestSlots && len(expected)*s.slots*s.slotWords*8 > sampleBytes {
		s.slots /= 2
	}
	return s
}

// room returns the bytes of a frame that a slot holds.
func (s *sampler) room() int { return max(0, s.slotWords-slotFrame) * 8 }

func (t *table) draw(lane, stream int) []uint64 {
	return t.words[t.laneAt(lane)+headerWords+stream*drawWords:]
}

func (t *table) slot(stream, n int) (words []uint64, bytes []byte) {
	words = t.words[t.samplesAt()+(stream*t.slots+n)*t.slotWords:][:t.slotWords]
	return words, unsafe.Slice((*byte)(unsafe.Pointer(&words[slotFrame])), t.room())
}

// sample keeps a frame if its turn has come.
func (t *table) sample(stream int, got frame.Caught) {
	draw, slots := t.draw(0, stream), uint64(t.slots)
	// A frame that was cut short shows less, so it only fills the reservoir.
	if draw[drawSeen] >= slots && len(got.Bytes) < got.Length && !got.Merged {
		return
	}
	if draw[drawLeft] > 0 {
		draw[drawLeft]--
		return
	}
	draw[drawSeen] += draw[drawGap] + 1
	seen := draw[drawSeen]
	n := seen - 1
	if seen > slots {
		n, draw[drawGap] = rand.Uint64N(slots), rand.Uint64N(2*seen/slots-1)
		draw[drawLeft] = draw[drawGap]
	}
	words, bytes := t.slot(stream, int(n))
	clear(bytes[copy(bytes, got.Bytes):])
	words[slotState], words[slotLength], words[slotTag], words[slotMerged] = slotFull, uint64(got.Length), uint64(got.Tag), 0
	if got.Merged {
		words[slotMerged] = 1
	}
}

// takeSamples inspects the frames in the slots, and empties them.
func (t *table) takeSamples() (shapes []frame.Shapes) {
	for stream, inspector := range t.inspectors {
		var tally frame.Shapes
		for n := range t.slots {
			words, bytes := t.slot(stream, n)
			if !atomic.CompareAndSwapUint64(&words[slotState], slotFull, slotBusy) {
				continue
			}
			length := int(words[slotLength])
			inspector.Inspect(frame.Caught{
				Bytes: bytes[:min(length, len(bytes))], Length: length,
				Tag: int(words[slotTag] & 0xfff), Merged: words[slotMerged] != 0,
			}, &tally)
			atomic.StoreUint64(&words[slotState], slotEmpty)
		}
		for lane := range t.lanes {
			for i := range drawWords {
				atomic.StoreUint64(&t.draw(lane, stream)[i], 0)
			}
		}
		shapes = append(shapes, tally)
	}
	return shapes
}
