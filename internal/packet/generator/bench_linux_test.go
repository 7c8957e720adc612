package generator

import (
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
)

// BenchmarkFlows races 5 million flows against 2,000.
func BenchmarkFlows(b *testing.B) {
	tr := newTrack(b)
	ratio := tr.race(tr.twice("2,000 flows", 2000, Config{}), tr.twice("5,000,000 flows", 5_000_000, Config{}))
	b.ReportMetric(ratio("5,000,000 flows", "2,000 flows"), "x-2000-flows")
	self, err := procfs.Self()
	must(b, err)
	status, err := self.NewStatus()
	must(b, err)
	b.ReportMetric(float64(status.VmHWM)/1e6, "peak-MB")
}

// BenchmarkEstablished races TCP on open connections, and the answers to them, against SYNs.
func BenchmarkEstablished(b *testing.B) {
	tr, stream := newTrack(b), porttest.Stream(4, true, 0)
	stream.Flows = 2000
	established, random := stream, stream
	established.Established, random.Seed = true, 1
	replies, notes := established, &frame.Notes{IP: 4, Bytes: make([]byte, frame.NotesLen(stream))}
	replies.Reply = true
	for flow := range stream.Flows {
		notes.Take(frame.Sample(stream, 0, 0, flow), frame.Marker{Seq: uint32(flow)})
	}
	of := func(name string, s frame.Stream) racer {
		return tr.twice(name, s.Flows, Config{Streams: []frame.Stream{s}, Notes: map[int]*frame.Notes{int(s.ReplyTo): notes}})
	}
	ratio := tr.race(of("unreplied", stream), of("established", established), of("replies", replies), of("random", random))
	for _, name := range []string{"established", "replies", "random"} {
		b.ReportMetric(ratio(name, "unreplied"), name+"-x-unreplied")
	}
}

// BenchmarkPacing measures the rate of arrivals, from 1 kpps to half the ceiling.
func BenchmarkPacing(b *testing.B) {
	tr := newTrack(b)
	near, arrived := tr.pair()
	g := open(b, Config{Port: near, CPUs: []int{0}, Streams: []frame.Stream{porttest.Stream(4, false, 0)}})
	measure := func(rate float64) (float64, Sent) {
		before := arrived()
		sent := send(b, g, Slice{Duration: time.Second, Rates: []float64{rate}})[0]
		return float64(arrived()-before) / sent.End.Sub(sent.Start).Seconds(), sent
	}
	ceiling, _ := measure(Max)
	worst := 0.0
	for _, rate := range []float64{1e3, 1e4, 1e5, math.Round(ceiling / 4), math.Round(ceiling / 2)} {
		got, sent := measure(rate)
		worst = max(worst, math.Abs(got/rate-1))
		fmt.Printf("  asked %8.0f pps, got %10.1f (%+.4f%%), stalled %v, waited %v\n", rate, got, 100*(got/rate-1), sent.Stalled, sent.Waited)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*worst, "worst-%-off")
}

// instantCard is a zero-copy queue whose card completes each frame at once.
type instantCard struct{ *xdpQueue }

func newInstantCard(longest int) instantCard {
	q := &xdpQueue{zeroCopy: true, lent: true, stride: slotSize(longest)}
	q.umem = make([]byte, cardSlots*q.stride)
	// One index for three makes whatever is produced also consumed and completed.
	index := new(atomic.Uint32)
	q.tx = ring[unix.XDPDesc]{index, index, new(atomic.Uint32), make([]unix.XDPDesc, cardSlots)}
	q.done = ring[uint64]{producer: index, consumer: new(atomic.Uint32)}
	return instantCard{q}
}

// BenchmarkDescriptors runs the whole sending loop with the kernel taken away:
// a million flows that differ in all four fields, and a new marker every 10 ms.
func BenchmarkDescriptors(b *testing.B) {
	imix := porttest.Stream(4, false, 0)
	imix.Sizes = ether.IMIX()
	for _, c := range []struct {
		name string
		frame.Stream
	}{{"ipv4", porttest.Stream(4, false, 0)}, {"ipv6", porttest.Stream(6, false, 0)}, {"imix", imix}} {
		b.Run(c.name, func(b *testing.B) {
			c.Flows = 1_000_000
			config := Config{Streams: []frame.Stream{c.Stream}}
			w := newWorker(config, newInstantCard(config.longest()), 0, 1)
			slice, out := Slice{Duration: 10 * time.Millisecond, Rates: []float64{Max}}, emptySent(1, 0)
			for b.Loop() {
				slice.ID++
				must(b, w.send(&slice, threadTimer{new(atomic.Bool)}, &out))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(out.Frames[0])/b.Elapsed().Seconds()/1e6, "Mdescriptors/s")
		})
	}
}

// BenchmarkOpenClose times the generator's part in building and removing a lab.
func BenchmarkOpenClose(b *testing.B) {
	tr := newTrack(b)
	var opening, closing time.Duration
	for b.Loop() {
		near, _ := tr.pair()
		start := time.Now()
		g := open(b, Config{Port: near, DefaultRouteOK: true, Streams: []frame.Stream{porttest.Stream(4, false, 0)}})
		opened := time.Now()
		must(b, g.Close())
		opening, closing = opening+opened.Sub(start), closing+time.Since(opened)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(opening.Seconds()*1e3/float64(b.N), "ms/open")
	b.ReportMetric(closing.Seconds()*1e3/float64(b.N), "ms/close")
}
