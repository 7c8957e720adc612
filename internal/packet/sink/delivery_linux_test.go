package sink_test

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"twice/internal/base/sched"
	"twice/internal/packet/ether"
	"twice/internal/packet/ethtool"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/port/porttest"
	"twice/internal/packet/sink"
)

func expecting(streams ...frame.Stream) sink.Config {
	c := sink.Config{Streams: len(streams)}
	for _, s := range streams {
		c.Expected = append(c.Expected, frame.Expected{Stream: s, MACs: []frame.MAC{s.DstMAC}, Tag: s.VLAN, Offloaded: true})
	}
	return c
}

// numbered returns a writer's next frames.
func numbered(w *frame.Writer, n int) (frames [][]byte) {
	for range n {
		b := make([]byte, ether.MaxFrame)
		frames = append(frames, b[:w.Next((*frame.Head)(b))])
	}
	return frames
}

func TestCopiesCountOnceHoweverLateTheyCome(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		streams := porttest.Kinds()
		s, tap := open(expecting(streams...)), porttest.Listen(t, porttest.Near)
		unpin, err := sched.Pin(0) // each core of a sink remembers only its own frames
		porttest.Must(t, err)
		defer unpin()
		var late [][]byte
		for i, stream := range streams {
			frames := numbered(frame.NewWriter(stream, trial, 0, 1), 300)
			slices.Reverse(frames[100:200]) // which is no fault
			tap.Send(frames...)
			late = append(late, frames[40:40+i]...)
		}
		tap.Send(late...)
		for i, c := range take(t, s, 0).Slices[0] {
			if c.Frames != 300 || c.Duplicates != uint64(i) || c.Bytes != 300*uint64(streams[i].Sizes[0]) {
				t.Errorf("stream %d: %+v", i, c)
			}
		}
	})
}

func TestSoundFramesOfEveryKindPassInspection(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		streams := porttest.Kinds()
		for i := range streams {
			streams[i].Sizes = append(streams[i].Sizes, 333, 1518, 9000)
		}
		s := open(expecting(streams...))
		send(t, generator.Config{Port: porttest.Near, Streams: streams, CPUs: []int{0, 1}, Backend: "af_packet"},
			generator.Slice{Duration: time.Minute, Rates: slices.Repeat([]float64{generator.Max}, len(streams)), Count: 200, Skip: 70})
		counts := take(t, s, 0)
		for i, got := range counts.Shapes {
			want := frame.Shapes{Inspected: got.Inspected, Aspects: map[frame.Aspect]map[string]int64{frame.Hops: {"0": got.Inspected}}}
			if c := counts.Slices[0][i]; !cmp.Equal(got, want) || got.Inspected < 16 || c.Frames != 200 || c.Duplicates > 0 {
				t.Errorf("stream %d: %+v of %+v", i, got, c)
			}
		}
		if again := take(t, s, 0); again.Shapes[0].Inspected > 0 {
			t.Errorf("Take left %+v", again.Shapes[0])
		}
	})
}

func TestTheSampleIsFairToTheEndOfALoadAndOfAFrame(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		stream := porttest.Stream(4, false, 0)
		stream.Sizes = ether.Sizes{400}
		s, tap, w := open(expecting(stream)), porttest.Listen(t, porttest.Near), frame.NewWriter(stream, trial, 0, 1)
		for batch := range 100 {
			frames := numbered(w, 1000)
			for _, b := range frames {
				if batch >= 80 {
					b[len(b)-1] = 1
				}
			}
			tap.Send(frames...)
			if _, err := s.Peek(nil); err != nil { // which empties the ring
				t.Fatal(err)
			}
		}
		got := take(t, s, 0).Shapes[0]
		if share := float64(got.Damaged()) / float64(got.Inspected); got.Inspected != 1024 || share < 0.1 || share > 0.28 {
			t.Errorf("a fifth were damaged, and the sample has %+v", got)
		}
	})
}

func TestJoinedFramesCountOneByOne(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		stream := porttest.Stream(6, false, 0)
		s := open(expecting(stream))
		g, err := generator.Open(generator.Config{Port: porttest.Near, Trial: trial, Streams: []frame.Stream{stream}, Trains: true})
		must(t, err)
		defer g.Close()
		// With this the pair passes each train on whole.
		tool, err := ethtool.Open()
		must(t, err)
		defer tool.Close()
		must(t, tool.Change(porttest.Near, map[string]bool{"tx-udp-segmentation": true}))
		sent, err := g.Send(t.Context(), []generator.Slice{{Duration: time.Minute, Rates: []float64{generator.Max}, Count: 1000}})
		must(t, err)
		counts, packets := take(t, s, 0), porttest.Link(t, porttest.Far).Attrs().Statistics.RxPackets
		if c := counts.Slices[0][0]; c.Frames != 1000 || c.Bytes != sent[0].Bytes[0] || packets > 500 || counts.Shapes[0].Damaged() > 0 {
			t.Errorf("%d packets gave %+v", packets, counts)
		}
	})
}

func TestNotesHoldFlowsAsTheyArrived(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		streams := porttest.Kinds()
		config := expecting(streams...)
		for i := range streams {
			config.Noted = append(config.Noted, i)
		}
		s, tap := open(config), porttest.Listen(t, porttest.Near)
		for i, stream := range streams {
			stream.SrcPort = [2]uint16{50_000, 59_999} // as NAT might make them
			w := frame.NewWriter(stream, trial, 0, 1)
			tap.Send(numbered(w, 3)...) // a load leaves no notes
			w.SetStep(frame.Opening)
			w.SetSlice(0)
			frames := numbered(w, 5)
			tap.Send(frames...)
			take(t, s, 0)
			roll, err := s.Call(frame.RollCall{Stream: i, Flows: frame.Span{Count: 10}})
			first := porttest.Decode(t, frames[0])
			want := frame.Roll{Present: 5, Absent: []frame.Span{{First: 0, Count: 3}, {First: 8, Count: 2}}, Example: frame.Flow{Src: first.Src, Dst: first.Dst}}
			if err != nil || !reflect.DeepEqual(roll, want) {
				t.Errorf("stream %d: %+v, %v; want %+v", i, roll, err, want)
			}
		}
	})
}
