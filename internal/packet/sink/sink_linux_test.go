package sink_test

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/vishvananda/netlink"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/port/porttest"
	"twice/internal/packet/sink"
)

const trial = 0xfeedbeef

var must = porttest.Must

// eachBackend runs a test on a new pair for each backend. open starts a sink at the far end.
func eachBackend(t *testing.T, test func(t *testing.T, open func(sink.Config) *sink.Sink)) {
	for _, backend := range []string{"bpf", "af_packet"} {
		t.Run(backend, func(t *testing.T) {
			porttest.Pair(t, 16000)
			test(t, func(c sink.Config) *sink.Sink {
				c.Port, c.Trial, c.Backend, c.Streams = porttest.Far, trial, backend, max(1, c.Streams)
				s, err := sink.Open(c)
				must(t, err)
				t.Cleanup(func() { must(t, s.Close()) })
				if s.Mode() != backend || s.Fallback() != "" {
					t.Fatalf("mode %q, fallback %q", s.Mode(), s.Fallback())
				}
				return s
			})
		})
	}
}

func take(t *testing.T, s *sink.Sink, ids ...uint16) sink.Counts {
	t.Helper()
	counts, err := s.Take(ids)
	must(t, err)
	return counts
}

func send(t *testing.T, c generator.Config, plan ...generator.Slice) []generator.Sent {
	t.Helper()
	c.Trial, c.Probes = trial, plan[0].Probes > 0
	g, err := generator.Open(c)
	must(t, err)
	defer g.Close()
	sent, err := g.Send(t.Context(), plan)
	must(t, err)
	return sent
}

func TestCountsEveryKindBySliceAndStream(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		streams := porttest.Kinds()
		for i := range streams {
			// A jumbo frame's headers arrive outside the buffer's linear part.
			streams[i].Sizes = append(streams[i].Sizes, 1518, 16000)
		}
		s := open(sink.Config{Streams: len(streams)})
		rates := slices.Repeat([]float64{generator.Max}, len(streams))
		ids := []uint16{0, sink.Slices - 1}
		for range 2 { // the second time, the ids are used again
			sent := send(t, generator.Config{Port: porttest.Near, Streams: streams},
				generator.Slice{ID: ids[0], Duration: time.Minute, Rates: rates, Count: 100},
				generator.Slice{ID: ids[1], Duration: time.Minute, Rates: rates, Count: 3})
			if _, err := s.Peek(ids); err != nil {
				t.Fatal(err)
			}
			counts := take(t, s, ids...)
			for i, row := range counts.Slices {
				for stream, c := range row {
					const clockError = 50 * time.Microsecond
					reckoning := c.Last.Sub(c.First) / 32
					if c.Frames != sent[i].Frames[stream] || c.Bytes != sent[i].Bytes[stream] ||
						c.First < sent[i].Start.Add(-clockError) || c.Last < c.First || c.Last > sent[i].End.Add(clockError+reckoning) {
						t.Errorf("slice %d, stream %d: counted %+v of %+v", ids[i], stream, c, sent[i])
					}
				}
			}
			if counts.Foreign+counts.Late+counts.Drops != 0 {
				t.Errorf("strays: %+v", counts)
			}
			if again := take(t, s, ids...); again.Slices[0][0] != (sink.Count{}) {
				t.Errorf("Take left %+v", again.Slices[0][0])
			}
		}
	})
}

func TestForeignAndLateFramesAreCountedApart(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		s := open(sink.Config{})
		stream := porttest.Stream(4, false, 0)
		good := frame.Sample(stream, trial, 7, 0)
		changed := func(at int, b byte) []byte {
			c := slices.Clone(good)
			c[at] = b
			return c
		}
		withOptions := slices.Concat(changed(14, 0x46)[:34], []byte{1, 1, 1, 1}, good[34:])
		const marker = 42
		porttest.Listen(t, porttest.Near).Send(
			good, withOptions, frame.Tagged(frame.Tagged(good, 5), 6),
			frame.Sample(stream, trial+1, 7, 0),
			changed(marker+frame.MagicAt, 0), changed(marker+frame.SliceAt, 0xff), changed(marker+frame.StreamAt, 1),
			changed(21, 1), changed(23, 1), good[:marker+frame.MarkerLen-1], good[:14], arp("198.18.0.1", "198.18.0.2"))
		// What leaves the port is not what arrives.
		porttest.Listen(t, porttest.Far).Send(good)
		got := take(t, s, 7)
		if c := got.Slices[0][0]; c.Frames != 3 || c.Bytes != 64+68+72 || got.Late != 1 || got.Foreign != 8 {
			t.Errorf("got %+v, want 3 frames of 204 bytes, 1 late and 8 foreign", got)
		}
	})
}

func TestMergesAnyTrial(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		s, tap := open(sink.Config{AnyTrial: true, Merge: true}), porttest.Listen(t, porttest.Near)
		for i, stream := range porttest.Kinds() {
			tap.Send(frame.Sample(stream, uint32(i), uint16(i*5000), i))
		}
		if got := take(t, s, 0); got.Slices[0][0].Frames != 8 || got.Late+got.Foreign != 0 {
			t.Errorf("got %+v, want 8 frames", got)
		}
	})
}

func TestProbesArriveInOrderOnTheSendersClock(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		s := open(sink.Config{Probes: 64})
		c := generator.Config{Port: porttest.Near, Streams: []frame.Stream{porttest.Stream(6, false, 0)}}
		for _, probes := range []int{50, 50, 100} {
			const first = 1 << 31
			sent := send(t, c, generator.Slice{Duration: time.Minute, Rates: []float64{1e5}, Count: 1000, Probes: probes, Seq: first})[0]
			got, lost := take(t, s, 0), max(0, probes-64)
			if got.Slices[0][0].Frames != 1000 || len(sent.Probes) != probes || len(got.Probes) != probes-lost || got.ProbesLost != uint64(lost) {
				t.Fatalf("sent %d of %d probes; got %+v", len(sent.Probes), probes, got)
			}
			for i, p := range got.Probes {
				if n := i + lost; p.Seq != first+uint32(n) || p.At < sent.Probes[n].Add(-5*time.Microsecond) || p.At > clock.Now() {
					t.Errorf("probe %d, sent at %d, arrived as %+v", n, sent.Probes[n], p)
				}
			}
		}
	})
}

func TestBothDirectionsOnOnePair(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		far := open(sink.Config{})
		near, err := sink.Open(sink.Config{Port: porttest.Near, Trial: trial, Streams: 1, Backend: far.Mode()})
		must(t, err)
		defer near.Close()
		streams := []frame.Stream{porttest.Stream(4, false, 0)}
		for port, n := range map[string]uint64{porttest.Near: 300, porttest.Far: 500} {
			send(t, generator.Config{Port: port, Streams: streams}, generator.Slice{Duration: time.Minute, Rates: []float64{generator.Max}, Count: n})
		}
		if a, b := take(t, far, 0).Slices[0][0].Frames, take(t, near, 0).Slices[0][0].Frames; a != 300 || b != 500 {
			t.Errorf("counted %d and %d, want 300 and 500", a, b)
		}
	})
}

func TestBPFConsumesOnlyMarkedFrames(t *testing.T) {
	porttest.Pair(t, 1500)
	porttest.Run(t, "ip", "address add 198.19.0.1/15 dev far")
	stack, err := net.ListenUDP("udp4", &net.UDPAddr{Port: 9})
	must(t, err)
	defer stack.Close()
	s, err := sink.Open(sink.Config{Port: porttest.Far, Trial: trial, Streams: 1, Backend: "bpf"})
	must(t, err)
	stream := porttest.Stream(4, false, 0)
	stream.DstPort = [2]uint16{9, 9}
	marked := frame.Sample(stream, trial, 0, 0)
	plain := slices.Concat(marked[:40], make([]byte, 20)) // no checksum, no marker
	tap := porttest.Listen(t, porttest.Near)
	tap.Send(marked, plain)
	must(t, s.Close())
	tap.Send(marked)
	must(t, stack.SetDeadline(time.Now().Add(10*time.Second)))
	for _, want := range [][]byte{plain, marked} {
		got := make([]byte, 100)
		if n, err := stack.Read(got); err != nil || !slices.Equal(got[:n], want[42:]) {
			t.Fatalf("the stack got %x (%v), want %x", got[:n], err, want[42:])
		}
	}
	if _, err := s.Peek(nil); !errors.Is(err, os.ErrClosed) {
		t.Errorf("Peek after Close: %v", err)
	}
}

func arp(asker, target string) []byte {
	mac, buf := porttest.Stream(4, false, 0).SrcMAC, gopacket.NewSerializeBuffer()
	gopacket.SerializeLayers(buf, gopacket.SerializeOptions{FixLengths: true},
		&layers.Ethernet{SrcMAC: mac[:], DstMAC: layers.EthernetBroadcast, EthernetType: layers.EthernetTypeARP},
		&layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: layers.ARPRequest,
			SourceHwAddress: mac[:], SourceProtAddress: net.ParseIP(asker).To4(),
			DstHwAddress: make([]byte, 6), DstProtAddress: net.ParseIP(target).To4(),
		})
	return buf.Bytes()
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// The asker is the kernel itself, which forgets and asks again.
func TestAnswersNeighboursThroughout(t *testing.T) {
	eachBackend(t, func(t *testing.T, open func(sink.Config) *sink.Sink) {
		v4, v6 := porttest.Stream(4, false, 0), porttest.Stream(6, false, 0)
		both := []netip.Prefix{v4.Dst, v6.Dst}
		// Or the far end's stack would claim the near end's address.
		must(t, os.WriteFile("/proc/sys/net/ipv4/conf/far/arp_ignore", []byte("8"), 0))
		porttest.Run(t, "ip", "address add 198.19.0.1/16 dev near")
		porttest.Run(t, "ip", "address add 2001:2:0:2::1/64 dev near nodad")
		var s *sink.Sink
		for i, target := range slices.Repeat([]string{"198.19.3.4", "2001:2:0:2::abcd"}, 4) {
			if i == 4 {
				must(t, s.Close())
			}
			if i%4 == 0 {
				s = open(sink.Config{Answer: both, Untagged: i == 0})
			}
			porttest.Run(t, "ip", "neighbour flush dev near")
			conn, err := net.Dial("udp", net.JoinHostPort(target, "9"))
			must(t, err)
			_, err = conn.Write([]byte("x"))
			must(t, errors.Join(err, conn.Close()))
			eventually(t, "an answer for "+target, func() bool {
				all, _ := netlink.NeighList(porttest.Link(t, porttest.Near).Attrs().Index, netlink.FAMILY_ALL)
				return slices.ContainsFunc(all, func(n netlink.Neigh) bool {
					return n.IP.String() == target && n.State == netlink.NUD_REACHABLE && slices.Equal(n.HardwareAddr, v4.DstMAC[:])
				})
			})
		}
	})
}

func TestAnswersWithTheTagAndOnlyForItsOwn(t *testing.T) {
	porttest.Pair(t, 1500)
	s, err := sink.Open(sink.Config{Port: porttest.Far, Streams: 1, Answer: []netip.Prefix{netip.MustParsePrefix("198.19.0.0/24")}})
	must(t, err)
	defer s.Close()
	tap := porttest.Listen(t, porttest.Near)
	tap.Send(arp("198.19.0.1", "198.19.1.2"), arp("0.0.0.0", "198.19.0.1"), arp("198.19.0.1", "198.19.0.1"),
		frame.Tagged(arp("198.19.0.1", "198.19.0.7"), 300))
	var replies [][]byte
	eventually(t, "a reply", func() bool { replies = tap.Frames(); return replies != nil })
	p := gopacket.NewPacket(replies[0], layers.LayerTypeEthernet, gopacket.Default)
	tag, _ := p.Layer(layers.LayerTypeDot1Q).(*layers.Dot1Q)
	reply, _ := p.Layer(layers.LayerTypeARP).(*layers.ARP)
	if len(replies) != 1 || tag == nil || reply == nil || tag.VLANIdentifier != 300 || net.IP(reply.SourceProtAddress).String() != "198.19.0.7" {
		t.Errorf("%d replies, the first %v", len(replies), p)
	}
}

func TestLearningFramesKeepTheSinkInASwitch(t *testing.T) {
	porttest.Pair(t, 1500)
	porttest.Run(t, "ip", "link add switch up type bridge mcast_snooping 0")
	porttest.Run(t, "ip", "link set near master switch")
	s, err := sink.Open(sink.Config{Port: porttest.Far, Streams: 1, Learn: 10 * time.Millisecond})
	must(t, err)
	defer s.Close()
	mac := porttest.Stream(4, false, 0).DstMAC.String()
	for range 3 {
		eventually(t, "the switch to learn", func() bool { return strings.Contains(porttest.Run(t, "bridge", "fdb show br switch"), mac) })
		porttest.Run(t, "bridge", "fdb del "+mac+" dev near master")
	}
}

func TestBadConfig(t *testing.T) {
	porttest.Pair(t, ether.MaxFrame)
	for want, c := range map[string]sink.Config{
		"this host has lo": {Port: "absent", Streams: 1},
		"no Ethernet":      {Port: "lo", Streams: 1},
		"no backend":       {Port: porttest.Far, Streams: 1, Backend: "pcap"},
		"0 streams":        {Port: porttest.Far},
		"can't keep":       {Port: porttest.Far, Streams: 1, Probes: 1 << 30},
		"CPU 1000":         {Port: porttest.Far, Streams: 1, Backend: "af_packet", CPUs: []int{1000}},
	} {
		if _, err := sink.Open(c); fault.Of(err) != fault.Input || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v, want an input error with %q", c, err, want)
		}
	}
}
