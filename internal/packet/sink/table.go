package sink

import (
	"cmp"
	"slices"
	"sync/atomic"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// A table is an array of 64-bit words:
//
//	header   the number of probes so far
//	probes   a ring of entries
//	windows  one for each lane, of the numbers that arrived lately
//	samples  for each stream, slots that hold a frame each
//	lanes    one for each CPU: a header, a draw for each stream, then a cell for each slice and stream
//
// These are the sizes of its parts, and the places of their words.
const (
	headerWords           = 8 // a cache line
	probeCount            = 0
	laneForeign, laneLate = 0, 1

	// An entry's label has the probe's number below, and above it the entry's
	// own, counted from 1, which shows that it is complete and not stale.
	entryWords            = 2
	entryTime, entryLabel = 0, 1

	cellWords                             = 8
	cellFrames, cellBytes, cellDuplicates = 0, 1, 2
	// Two times, and what cellFrames was at each.
	cellFirst, cellLast, cellAtFirst, cellAtLast = 3, 4, 5, 6
)

// table holds the counts, which either backend writes. They only ever grow:
// Take notes where they stood, and so can't lose a race with an arriving frame.
type table struct {
	config  Config
	lanes   int // a power of two
	entries int // a power of two
	words   []uint64
	sampler
	notes map[int]*frame.Notes // by stream

	taken       map[uint16][]Count
	probesTaken uint64
}

func newTable(c Config, cpus int) *table {
	t := &table{
		config: c, lanes: ether.PowerOfTwo(cpus), entries: ether.PowerOfTwo(max(c.Probes, 64)),
		sampler: newSampler(c.Expected), taken: map[uint16][]Count{}, notes: map[int]*frame.Notes{},
	}
	// On a large machine, CPUs share lanes.
	for t.lanes > 1 && t.lanes*t.laneWords()*8 > 32<<20 {
		t.lanes /= 2
	}
	return t
}

func (t *table) windowsAt() int { return headerWords + t.entries*entryWords }
func (t *table) samplesAt() int { return t.windowsAt() + t.lanes*windowWords }
func (t *table) laneAt(i int) int {
	return t.samplesAt() + t.config.Streams*t.slots*t.slotWords + i*t.laneWords()
}
func (t *table) size() int { return t.laneAt(t.lanes) }

// cellsAt is within a lane, at the start of a cache line.
func (t *table) cellsAt() int   { return headerWords + (t.config.Streams*drawWords+7)&^7 }
func (t *table) laneWords() int { return t.cellsAt() + Slices*t.config.Streams*cellWords }

func (t *table) cell(lane int, slice uint16, stream int) []uint64 {
	return t.words[t.laneAt(lane)+t.cellsAt()+(int(slice)*t.config.Streams+stream)*cellWords:]
}

func (t *table) entry(n uint64) []uint64 {
	return t.words[headerWords+int(n%uint64(t.entries))*entryWords:]
}

// count does in Go what the BPF program does. It must not run during read.
// It reports whether the frame was the trial's.
// segment is the data of each frame where several came joined, and else 0.
func (t *table) count(got frame.Caught, segment int, at clock.Time) (ours bool) {
	c, lane := &t.config, t.words[t.laneAt(0):]
	m, marked := frame.Parse(got.Bytes)
	if c.Merge {
		m.Slice, m.Stream = 0, 0
	}
	switch {
	case marked && !c.AnyTrial && m.Trial != c.Trial:
		lane[laneLate]++
		return false
	case !marked || m.Slice >= Slices || int(m.Stream) >= c.Streams:
		lane[laneForeign]++
		return false
	}
	frames, bytes := 1, got.Length
	if got.Merged = segment > 0; got.Merged {
		headers := frame.Headers(got.Bytes)
		frames = (got.Length - headers + segment - 1) / segment
		bytes += (frames - 1) * headers
	}
	if bytes += frames * ether.FCS; got.Tag != 0 {
		bytes += frames * tagLen
	}
	if m.Flags&frame.Noted != 0 && t.notes[int(m.Stream)] != nil {
		t.notes[int(m.Stream)].Take(got.Bytes, m)
	}
	cell := t.cell(0, m.Slice, int(m.Stream))
	if c.Expected != nil && m.Flags&frame.Numbered != 0 && t.seenBefore(m) {
		cell[cellDuplicates] += uint64(frames)
		return true
	}
	cell[cellFrames] += uint64(frames)
	cell[cellBytes] += uint64(bytes)
	cell[cellFirst] = cmp.Or(cell[cellFirst], uint64(at))
	cell[cellLast], cell[cellAtLast] = uint64(at), cell[cellFrames]
	if m.Flags&frame.Probe != 0 {
		entry := t.entry(t.words[probeCount])
		t.words[probeCount]++
		entry[entryTime], entry[entryLabel] = uint64(at), t.words[probeCount]<<32|uint64(m.Seq)
	} else if m.Flags&frame.Numbered != 0 && t.slots > 0 {
		t.sample(int(m.Stream), got)
	}
	return true
}

const tagLen = 4

// A window's word covers 32 numbers of one series, which is a stream and its
// flags. It has a bit for each below, and above them what tells it from others
// that come to the same word. CPUs that share it can thus only miss a copy.
const (
	windowBits  = 13
	windowWords = 1 << windowBits
	wordBits    = 5
	labelShift  = 32 - wordBits - windowBits // of the series, in a label
	// seriesApart starts each series far from the others.
	seriesApart = 2531
)

// seenBefore marks a frame's number, and reports whether it was marked already.
func (t *table) seenBefore(m frame.Marker) bool {
	series, seq := uint64(m.Stream)<<8|uint64(m.Flags), uint64(m.Seq)
	word := &t.words[t.windowsAt()+int((seq>>wordBits+series*seriesApart)%windowWords)]
	label, bit := series<<labelShift|seq>>(wordBits+windowBits), uint64(1)<<(seq%32)
	if *word>>32 != label {
		*word = label << 32
	}
	seen := *word&bit != 0
	*word |= bit
	return seen
}

func (t *table) read(ids []uint16, take bool) (Counts, error) {
	if len(ids) > 0 && slices.Max(ids) >= Slices {
		return Counts{}, fault.Inputf("there is no slice %d; ids run from 0 to %d", slices.Max(ids), Slices-1)
	}
	counts := Counts{Slices: make([][]Count, len(ids))}
	for i, id := range ids {
		counts.Slices[i] = t.readSlice(id, take)
	}
	for lane := range t.lanes {
		counts.Foreign += atomic.LoadUint64(&t.words[t.laneAt(lane)+laneForeign])
		counts.Late += atomic.LoadUint64(&t.words[t.laneAt(lane)+laneLate])
	}
	counts.Probes, counts.ProbesLost = t.readProbes(take)
	if take {
		counts.Shapes = t.takeSamples()
	}
	return counts, nil
}

func (t *table) readSlice(id uint16, take bool) []Count {
	row := make([]Count, t.config.Streams)
	for stream := range row {
		c := &row[stream]
		for lane := range t.lanes {
			cell := t.cell(lane, id, stream)
			var words [cellWords]uint64
			for i := range words {
				words[i] = atomic.LoadUint64(&cell[i])
			}
			c.Frames += words[cellFrames]
			c.Bytes += words[cellBytes]
			c.Duplicates += words[cellDuplicates]
			if first := clock.Time(words[cellFirst]); first != 0 {
				c.First, c.Last = min(first, cmp.Or(c.First, first)), max(c.Last, lastArrival(words))
			}
			if take {
				atomic.StoreUint64(&cell[cellFirst], 0)
			}
		}
	}
	before := t.taken[id]
	if take {
		t.taken[id] = slices.Clone(row)
	}
	for stream, c := range before {
		row[stream].Frames -= c.Frames
		row[stream].Bytes -= c.Bytes
		row[stream].Duplicates -= c.Duplicates
	}
	return row
}

// lastArrival lets the frames after the last reading of the clock come at the pace
// of those before. To leave them out would favour slow devices.
func lastArrival(cell [cellWords]uint64) clock.Time {
	first, last := cell[cellFirst], cell[cellLast]
	timed, untimed := cell[cellAtLast]-cell[cellAtFirst], cell[cellFrames]-cell[cellAtLast]
	if timed == 0 || untimed >= stampEvery || last < first { // also if a frame came during the reading
		return clock.Time(last)
	}
	return min(clock.Time(last+untimed*(last-first)/timed), clock.Now())
}

// stampEvery is the most frames that share one reading of the clock. They are
// also no more than one in so many of their cell's.
const stampEvery = 32

func (t *table) readProbes(take bool) (probes []Arrival, lost uint64) {
	n, end := t.probesTaken, atomic.LoadUint64(&t.words[probeCount])
	if end-n > uint64(t.entries) {
		lost = end - n - uint64(t.entries)
	}
	for n += lost; n < end; n++ {
		entry := t.entry(n)
		label := atomic.LoadUint64(&entry[entryLabel])
		if uint32(label>>32) != uint32(n+1) {
			break // being written just now
		}
		probes = append(probes, Arrival{uint32(label), clock.Time(atomic.LoadUint64(&entry[entryTime]))})
	}
	if take {
		t.probesTaken = n
	}
	slices.SortStableFunc(probes, func(a, b Arrival) int { return cmp.Compare(a.At, b.At) })
	return probes, lost
}

func (t *table) call(c frame.RollCall) (frame.Roll, error) {
	notes := t.notes[c.Stream]
	if notes == nil || c.Flows.First+c.Flows.Count > uint64(t.config.Expected[c.Stream].Flows) {
		return frame.Roll{}, fault.Inputf("the sink has no notes of those flows of stream %d", c.Stream)
	}
	return notes.Call(c), nil
}
