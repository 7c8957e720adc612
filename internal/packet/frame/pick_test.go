package frame_test

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
)

func flowsOf(t *testing.T, s frame.Stream) (flows []porttest.Flow) {
	write(frame.NewWriter(s, 0, 0, 1), s.Flows, rand.New(rand.NewPCG(1, 0)), func(b []byte) { flows = append(flows, porttest.Decode(t, b).Flow) })
	return flows
}

func TestRandomFlowsAreDistinctSoundAndTheSameForASeed(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 3))
		s := randomStream(random)
		s.Seed, s.DSCP = seed+1, random.IntN(64)
		seen, inspector := map[porttest.Flow]bool{}, frame.NewInspector(frame.Expected{Stream: s, MACs: []frame.MAC{s.DstMAC}, Tag: s.VLAN})
		var tally frame.Shapes
		write(frame.NewWriter(s, 0, 0, 1), 2*s.Flows, random, func(b []byte) {
			d := porttest.Decode(t, b)
			d.Belongs(t, s)
			seen[d.Flow] = true
			inspector.Inspect(frame.Caught{Bytes: b, Length: len(b)}, &tally)
		})
		if len(seen) != s.Flows || tally.Damaged() > 0 || len(tally.Aspects) != 1 {
			t.Fatalf("seed %d: %d flows and %+v, of %+v", seed, len(seen), tally, s)
		}
	}
}

// So many draws from so many blocks reach 65536 × (1 − e^(−19000/65536)) of them.
func TestRandomFlowsReachTheWholePrefix(t *testing.T) {
	for prefix, block := range map[string]int{"10.0.0.0/8": 24, "2001:2::/48": 64, "2001:2::/64": 80, "2001:2::/90": 106} {
		s := porttest.Stream(map[bool]int{false: 6, true: 4}[block == 24], false, 0)
		s.Dst, s.Flows, s.Seed = netip.MustParsePrefix(prefix), 19_000, 7
		blocks := map[netip.Prefix]bool{}
		for _, f := range flowsOf(t, s) {
			blocks[netip.PrefixFrom(f.Dst.Addr(), block).Masked()] = true
		}
		if math.Abs(float64(len(blocks))-16_493) > 200 {
			t.Errorf("%s: %d blocks", prefix, len(blocks))
		}
	}
}

func TestTargetsShareTheFlowsEvenly(t *testing.T) {
	s := porttest.Stream(4, false, 0)
	s.Src, s.SrcPort, s.DstPort, s.Dst = netip.MustParsePrefix("198.18.0.2/32"), [2]uint16{1, 4}, [2]uint16{9, 9}, netip.MustParsePrefix("198.19.0.2/32")
	s.Targets, s.Flows = []byte{1, 0, 0, 1, 2, 0, 0, 2, 3, 0, 0, 3}, 12
	seen, to := map[porttest.Flow]bool{}, map[string]int{}
	for _, f := range flowsOf(t, s) {
		seen[f] = true
		to[f.Dst.Addr().String()]++
	}
	if s.Room() != 12 || len(seen) != 12 || to["1.0.0.1"] != 4 || to["3.0.0.3"] != 4 {
		t.Errorf("room for %d; %d flows to %v", s.Room(), len(seen), to)
	}
}

func TestRepliesAnswerOnlyWhatArrivedAsItArrived(t *testing.T) {
	for _, s := range porttest.Kinds() {
		s.Flows = 50
		translated := s
		translated.SrcPort = [2]uint16{60_000, 60_999}
		notes, want := &frame.Notes{IP: s.IP(), Bytes: make([]byte, frame.NotesLen(s))}, map[porttest.Flow]bool{}
		for flow := 0; flow < s.Flows; flow += 3 {
			b := frame.Sample(translated, 0, 0, flow)
			notes.Take(b, frame.Marker{Seq: uint32(flow)})
			d := porttest.Decode(t, b)
			want[porttest.Flow{Src: d.Dst, Dst: d.Src}] = true
		}
		s.Reply = true
		numbers := map[uint32]bool{}
		for part := range 3 {
			w := frame.NewWriter(s, 0, part, 3)
			w.Answer(notes)
			for _, span := range []frame.Span{{Count: 50}, {First: 20, Count: 10}} {
				for _, b := range framesOf(w, int(w.Cover(span))) {
					m, _ := frame.Parse(b)
					flow := porttest.Decode(t, b).Flow
					if _, arrived := want[flow]; !arrived || numbers[m.Seq] {
						t.Fatalf("an answer to %v, with the number %d", flow, m.Seq)
					}
					want[flow], numbers[m.Seq] = false, true
				}
			}
		}
		if len(numbers) != len(want)+3 {
			t.Errorf("%d answers to %d flows and then to 3", len(numbers), len(want))
		}
	}
}

func framesOf(w *frame.Writer, n int) (frames [][]byte) {
	for range n {
		b := make([]byte, 2048)
		frames = append(frames, b[:w.Next((*frame.Head)(b))])
	}
	return frames
}

func TestEachEndAcknowledgesTheOthersSYN(t *testing.T) {
	segment := func(reply bool, step frame.Step) (*layers.TCP, *layers.IPv4) {
		s := porttest.Stream(4, true, 0)
		s.Established, s.Reply, s.DSCP = true, reply, 46
		w := frame.NewWriter(s, 0, 0, 1)
		w.SetStep(step)
		w.SetSlice(0)
		p := gopacket.NewPacket(framesOf(w, 1)[0], layers.LayerTypeEthernet, gopacket.Default)
		return p.TransportLayer().(*layers.TCP), p.NetworkLayer().(*layers.IPv4)
	}
	syn, ip := segment(false, frame.Opening)
	answer, _ := segment(true, frame.Opening)
	if !syn.SYN || syn.ACK || !answer.SYN || !answer.ACK || answer.Ack != syn.Seq+1 || answer.DstPort != syn.SrcPort || ip.TOS != 0xb8 {
		t.Errorf("%+v is answered by %+v", syn, answer)
	}
	for _, step := range []frame.Step{frame.Following, frame.Load} {
		out, _ := segment(false, step)
		back, _ := segment(true, step)
		if out.SYN || back.SYN || !out.ACK || !back.ACK || out.Seq != syn.Seq+1 || out.Ack != answer.Seq+1 || back.Seq != out.Ack || back.Ack != out.Seq {
			t.Errorf("step %d: %+v and %+v", step, out, back)
		}
	}
}

func TestARollCoversAllAbsentFlowsInFewSpans(t *testing.T) {
	s := porttest.Stream(4, false, 0)
	s.Flows = 30_000
	for seed := range uint64(20) {
		random, notes := rand.New(rand.NewPCG(seed, 9)), &frame.Notes{IP: 4, Bytes: make([]byte, frame.NotesLen(s))}
		b, lost, absent := frame.Sample(s, 0, 0, 0), math.Pow(random.Float64(), 4), map[uint64]bool{}
		for flow := range uint64(s.Flows) {
			if random.Float64() < lost {
				absent[flow] = true
			} else {
				notes.Take(b, frame.Marker{Seq: uint32(flow)})
			}
		}
		roll := notes.Call(frame.RollCall{Flows: frame.Span{Count: uint64(s.Flows)}})
		present := s.Flows - len(absent)
		for _, span := range roll.Absent {
			for i := range span.Count {
				delete(absent, span.First+i)
			}
		}
		if int(roll.Present) != present || len(absent) > 0 || len(roll.Absent) > 200 {
			t.Errorf("seed %d: %d of %d present, %d spans, %d flows left out", seed, roll.Present, present, len(roll.Absent), len(absent))
		}
	}
}
