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
//	lanes    one for each CPU: a header, then a cell for each slice and stream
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

	cellWords                                  = 4
	cellFrames, cellBytes, cellFirst, cellLast = 0, 1, 2, 3
)

// table holds the counts, which either backend writes. They only ever grow:
// Take notes where they stood, and so can't lose a race with an arriving frame.
type table struct {
	config  Config
	lanes   int // a power of two
	entries int // a power of two
	words   []uint64

	taken       map[uint16][]Count
	probesTaken uint64
}

func newTable(c Config, cpus int) *table {
	t := &table{config: c, lanes: ether.PowerOfTwo(cpus), entries: ether.PowerOfTwo(max(c.Probes, 64)), taken: map[uint16][]Count{}}
	// On a large machine, CPUs share lanes.
	for t.lanes > 1 && t.lanes*t.laneWords()*8 > 32<<20 {
		t.lanes /= 2
	}
	return t
}

func (t *table) laneWords() int   { return headerWords + Slices*t.config.Streams*cellWords }
func (t *table) laneAt(i int) int { return headerWords + t.entries*entryWords + i*t.laneWords() }
func (t *table) size() int        { return t.laneAt(t.lanes) }

func (t *table) cell(lane int, slice uint16, stream int) []uint64 {
	return t.words[t.laneAt(lane)+headerWords+(int(slice)*t.config.Streams+stream)*cellWords:]
}

func (t *table) entry(n uint64) []uint64 {
	return t.words[headerWords+int(n%uint64(t.entries))*entryWords:]
}

// count does in Go what the BPF program does. It must not run during read.
func (t *table) count(head []byte, size int, at clock.Time) {
	c, lane := &t.config, t.words[t.laneAt(0):]
	m, marked := frame.Parse(head)
	if c.Merge {
		m.Slice, m.Stream = 0, 0
	}
	switch {
	case marked && !c.AnyTrial && m.Trial != c.Trial:
		lane[laneLate]++
		return
	case !marked || m.Slice >= Slices || int(m.Stream) >= c.Streams:
		lane[laneForeign]++
		return
	}
	cell := t.cell(0, m.Slice, int(m.Stream))
	cell[cellFrames]++
	cell[cellBytes] += uint64(size)
	cell[cellFirst], cell[cellLast] = cmp.Or(cell[cellFirst], uint64(at)), uint64(at)
	if m.Probe {
		entry := t.entry(t.words[probeCount])
		t.words[probeCount]++
		entry[entryTime], entry[entryLabel] = uint64(at), t.words[probeCount]<<32|uint64(m.Seq)
	}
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
	return counts, nil
}

func (t *table) readSlice(id uint16, take bool) []Count {
	row := make([]Count, t.config.Streams)
	for stream := range row {
		c := &row[stream]
		for lane := range t.lanes {
			cell := t.cell(lane, id, stream)
			c.Frames += atomic.LoadUint64(&cell[cellFrames])
			c.Bytes += atomic.LoadUint64(&cell[cellBytes])
			c.Last = max(c.Last, clock.Time(atomic.LoadUint64(&cell[cellLast])))
			if first := clock.Time(atomic.LoadUint64(&cell[cellFirst])); first != 0 {
				c.First = min(first, cmp.Or(c.First, first))
			}
			if take {
				atomic.StoreUint64(&cell[cellFirst], 0)
				atomic.StoreUint64(&cell[cellLast], 0)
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
	}
	return row
}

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
