package frame_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"twice/internal/base/fault"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/guard"
	"twice/internal/packet/port/porttest"
	"twice/internal/testenv/fuzz"
)

// write has w write n frames in batches of random length, into slots that another
// stream has used, and calls visit with each.
func write(w *frame.Writer, n int, random *rand.Rand, visit func(b []byte)) {
	const stride, most = 2048, 300
	slots, lengths := make([]byte, most*stride), make([]uint16, most)
	other := frame.NewWriter(porttest.Stream(6, true, 1), 1, 0, 1)
	for n > 0 {
		batch := lengths[:min(n, 1+random.IntN(most))]
		other.Fill(slots, stride, batch)
		w.Fill(slots, stride, batch)
		for i, length := range batch {
			visit(slots[i*stride:][:length])
		}
		n -= len(batch)
	}
}

func randomStream(random *rand.Rand) frame.Stream {
	s := porttest.Kinds()[random.IntN(8)]
	for range random.IntN(4) {
		s.Sizes = append(s.Sizes, s.Sizes[0]+random.IntN(1400))
	}
	for _, p := range []*netip.Prefix{&s.Src, &s.Dst} {
		hostBits := []int{0, 0, 1, 2, 3, 8, 17, 32, 100}[random.IntN(9)]
		*p = netip.PrefixFrom(p.Addr().Next(), max(0, p.Addr().BitLen()-hostBits))
	}
	for _, ports := range []*[2]uint16{&s.SrcPort, &s.DstPort} {
		*ports = [][2]uint16{{}, {7, 7}, {7, 7}, {1000, 1005}, {65530, 65535}, {1, 4096}}[random.IntN(6)]
	}
	for s.Flows = 1 + random.IntN(1500); s.Check() != nil; s.Flows-- {
	}
	return s
}

func TestExactlyTheFlowsAskedFor(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		s, parts := randomStream(random), 1+random.IntN(3)
		seen, numbers := map[porttest.Flow]bool{}, map[uint32]bool{}
		for pass, writers := 0, make([]*frame.Writer, parts); pass < 3; pass++ {
			again := map[porttest.Flow]bool{}
			for part := range writers {
				if pass == 0 {
					writers[part] = frame.NewWriter(s, 42, part, parts)
				}
				writers[part].SetSlice(uint16(pass))
				write(writers[part], int(frame.Share(uint64(s.Flows), part, parts)), random, func(b []byte) {
					d := porttest.Decode(t, b)
					d.Belongs(t, s)
					seen[d.Flow], again[d.Flow] = true, true
					if m, ok := frame.Parse(b); !ok || numbers[m.Seq] || m != (frame.Marker{Trial: 42, Slice: uint16(pass), Stream: s.ID, Flags: frame.Numbered, Seq: m.Seq}) {
						t.Fatalf("seed %d: marker %+v", seed, m)
					} else if numbers[m.Seq] = true; porttest.Decode(t, frame.Sample(s, 0, 0, int(m.Seq))).Flow != d.Flow {
						t.Fatalf("seed %d: number %d is not that of %v", seed, m.Seq, d.Flow)
					}
				})
			}
			if len(seen) != s.Flows || len(again) != s.Flows {
				t.Fatalf("seed %d, pass %d: %d flows, %d in all, of %+v", seed, pass, len(again), len(seen), s)
			}
		}
	}
}

func TestTenMillionFlowsAreDistinct(t *testing.T) {
	s := porttest.Stream(4, false, 0)
	s.Src, s.Dst, s.Flows = netip.MustParsePrefix("198.18.0.2/32"), netip.MustParsePrefix("198.19.0.2/32"), frame.MaxFlows
	w, ports := frame.NewWriter(s, 0, 0, 1), make([]uint32, s.Flows)
	var b frame.Head
	for flow := range ports {
		w.Next(&b)
		ports[flow] = binary.BigEndian.Uint32(b[34:])
	}
	slices.Sort(ports)
	if distinct := len(slices.Compact(ports)); distinct != s.Flows {
		t.Errorf("%d distinct flows", distinct)
	}
}

func TestPrefixesVaryFromTheStartAndSpareTheirEnds(t *testing.T) {
	s := porttest.Stream(4, false, 0)
	s.Dst, s.Flows = netip.MustParsePrefix("198.19.0.12/29"), 1000
	sources, destinations := map[netip.Addr]bool{}, map[string]bool{}
	for flow := range s.Flows {
		d := porttest.Decode(t, frame.Sample(s, 0, 0, flow))
		sources[d.Src.Addr()], destinations[d.Dst.Addr().String()] = true, true
		if flow == 5 && (len(sources) != 6 || len(destinations) != 6) {
			t.Errorf("the first 6 flows have sources %v and destinations %v", sources, destinations)
		}
	}
	if len(sources) != 254 || len(destinations) != 6 || destinations["198.19.0.8"] || destinations["198.19.0.15"] {
		t.Errorf("%d sources, and destinations %v", len(sources), destinations)
	}
}

// The frames' numbers take the checksum through all its values.
func TestEveryChecksumValue(t *testing.T) {
	for _, s := range porttest.Kinds()[:4] {
		s.Flows = 1
		sums := map[uint16]bool{}
		write(frame.NewWriter(s, 0, 0, 1), 65535, rand.New(rand.NewPCG(1, 0)), func(b []byte) { sums[porttest.Decode(t, b).Checksum] = true })
		if len(sums) != 65535 || sums[0] != s.TCP || sums[0xffff] == s.TCP {
			t.Errorf("%+v: %d checksums; 0: %v, 0xffff: %v", s, len(sums), sums[0], sums[0xffff])
		}
	}
}

func TestEveryFlowGetsTheWholeMix(t *testing.T) {
	for _, flows := range []int{1, 2, 7, 12, 18, 240} {
		s := porttest.Stream(4, false, 0)
		s.Sizes, s.Flows = ether.IMIX(), flows
		mixes := map[porttest.Flow]map[int]int{}
		write(frame.NewWriter(s, 0, 0, 1), flows*12, rand.New(rand.NewPCG(1, 0)), func(b []byte) {
			d := porttest.Decode(t, b)
			if mixes[d.Flow] == nil {
				mixes[d.Flow] = map[int]int{}
			}
			mixes[d.Flow][d.Size]++
		})
		for flow, mix := range mixes {
			if !reflect.DeepEqual(mix, map[int]int{64: 7, 594: 4, 1518: 1}) {
				t.Fatalf("of %d flows, %v got %v", flows, flow, mix)
			}
		}
	}
}

func TestProbeTakesTheNextFramesPlace(t *testing.T) {
	for _, s := range porttest.Kinds() {
		w := frame.NewWriter(s, 3, 0, 1)
		var b frame.Head
		probe := b[:w.Probe(&b, 0xdeadbeef)]
		if m, _ := frame.Parse(probe); m.Flags&frame.Probe == 0 || m.Seq != 0xdeadbeef || porttest.Decode(t, probe).Flow != porttest.Decode(t, frame.Sample(s, 3, 0, 0)).Flow {
			t.Errorf("probe %x has marker %+v", probe, m)
		}
		if next := b[:w.Next(&b)]; porttest.Decode(t, next).Flow != porttest.Decode(t, frame.Sample(s, 3, 0, 1)).Flow {
			t.Errorf("after the probe came %x", next)
		}
	}
}

func TestCheck(t *testing.T) {
	for want, change := range map[string]func(*frame.Stream){
		"use 64 or more":     func(s *frame.Stream) { s.Sizes = ether.Sizes{60} },
		"use 74 or more":     func(s *frame.Stream) { s.TCP = true },
		"use 68 or more":     func(s *frame.Stream) { s.VLAN = 5 },
		"genome":             func(s *frame.Stream) { s.TCP, s.Sizes = true, ether.IMIX() },
		"the most is 16000":  func(s *frame.Stream) { s.Sizes = ether.Sizes{64, 16001} },
		"no frame size":      func(s *frame.Stream) { s.Sizes = nil },
		"no VLAN 4095":       func(s *frame.Stream) { s.VLAN = 4095 },
		"0 flows":            func(s *frame.Stream) { s.Flows = 0 },
		"10000001 flows":     func(s *frame.Stream) { s.Flows = frame.MaxFlows + 1 },
		"different families": func(s *frame.Stream) { s.Dst = netip.MustParsePrefix("2001:2::/64") },
		"lacks a source":     func(s *frame.Stream) { s.Src = netip.Prefix{} },
		"backwards":          func(s *frame.Stream) { s.DstPort = [2]uint16{9, 8} },
		"only 508 of the 509 f": func(s *frame.Stream) {
			s.Dst, s.SrcPort, s.DstPort, s.Flows = netip.MustParsePrefix("198.19.0.1/32"), [2]uint16{1, 2}, [2]uint16{9, 9}, 509
		},
	} {
		s := porttest.Stream(4, false, 0)
		change(&s)
		if err := s.Check(); fault.Of(err) != fault.Input || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an input error with %q", err, want)
		}
	}
}

func TestBenchmarkRanges(t *testing.T) {
	for prefix, want := range map[string]bool{
		"198.18.0.0/15": true, "198.19.255.255/32": true, "2001:2:0:ffff::/64": true,
		"198.18.0.0/14": false, "198.20.0.0/32": false, "2001:2::/47": false, "2001:2:1::/64": false, "::ffff:198.18.0.1/128": false,
	} {
		if allowed := guard.Destination(netip.MustParsePrefix(prefix)) == nil; allowed != want {
			t.Errorf("%s: want %v", prefix, want)
		}
	}
	if guard.Destination(netip.Prefix{}) == nil {
		t.Error("no prefix counts as a benchmark range")
	}
}

func TestStreamSurvivesJSON(t *testing.T) {
	want := porttest.Stream(6, true, 7)
	text, err := json.Marshal(want)
	var got frame.Stream
	if err != nil || json.Unmarshal(text, &got) != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s came back as %+v (%v)", text, got, err)
	}
}

func FuzzParse(f *testing.F) {
	for _, s := range porttest.Kinds() {
		fuzz.Add(f, frame.Sample(s, 1, 2, 3))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		m, ok := frame.Parse(b)
		if padded, still := frame.Parse(append(slices.Clone(b), 0, 0)); ok && (!still || padded != m) {
			t.Errorf("padding turned %+v into %+v", m, padded)
		}
	})
}

func FuzzAnswer(f *testing.F) {
	ethernet := "\xff\xff\xff\xff\xff\xff\x02\x00\x00\x00\x00\x01"
	fuzz.Add(f, []byte(ethernet+"\x08\x06\x00\x01\x08\x00\x06\x04\x00\x01\x02\x00\x00\x00\x00\x01\xc6\x12\x00\x01\x00\x00\x00\x00\x00\x00\xc6\x12\x00\x02"))
	fuzz.Add(f, []byte(ethernet+"\x86\xdd\x60\x00\x00\x00\x00\x18\x3a\xff"+strings.Repeat("\x20", 32)+"\x87"+strings.Repeat("\x20", 23)))
	all := []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
	f.Fuzz(func(t *testing.T, request []byte) {
		reply := frame.Answer(request, frame.MAC{2}, all)
		if reply != nil && (len(reply) < 60 || !bytes.Equal(reply[:6], request[6:12]) || frame.Answer(reply, frame.MAC{4}, all) != nil) {
			t.Errorf("the reply %x is short, misaddressed or itself a request", reply)
		}
	})
}

func TestAPrefixLeavesOutWhatIsExcepted(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		prefix := netip.MustParsePrefix([]string{"10.0.0.0/28", "fd00::/124"}[random.IntN(2)])
		s := frame.Stream{Sizes: ether.Sizes{100}, Src: prefix, Dst: netip.PrefixFrom(prefix.Addr(), prefix.Addr().BitLen())}
		s.SrcPort, s.DstPort = [2]uint16{1, uint16(1 + random.IntN(40))}, [2]uint16{9, 9}
		want := map[netip.Addr]int{}
		for a, last := prefix.Addr().Next(), 14; last > 0; a, last = a.Next(), last-1 {
			if random.IntN(5) == 0 {
				s.Except = append(s.Except, a, a, prefix.Addr())
			} else {
				want[a] = int(s.SrcPort[1])
			}
		}
		s.Flows = len(want) * int(s.SrcPort[1])
		got := map[netip.Addr]int{}
		write(frame.NewWriter(s, 1, 0, 1), s.Flows, random, func(b []byte) { got[frame.HeaderOf(b).Src.Addr()]++ })
		if err := s.Check(); err != nil || !maps.Equal(got, want) {
			t.Fatalf("without %v the sources are %v: %v", s.Except, got, err)
		}
	}
}
