package generator

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port/porttest"
	"twice/internal/testenv"
)

var must = porttest.Must

func open(t testing.TB, c Config) *Generator {
	t.Helper()
	if c.Port == "" {
		c.Port = porttest.Near
	}
	g, err := Open(c)
	must(t, err)
	t.Cleanup(func() { must(t, g.Close()) })
	return g
}

func send(t testing.TB, g *Generator, plan ...Slice) []Sent {
	t.Helper()
	sent, err := g.Send(t.Context(), plan)
	must(t, err)
	return sent
}

var modes = map[string]Config{
	"af_xdp copy": {Backend: "af_xdp"},
	"af_packet":   {Backend: "af_packet"},
	"trains":      {Trains: true},
}

// eachMode runs a test on a new pair in each mode, with one stream to start from.
func eachMode(t *testing.T, test func(t *testing.T, c Config)) {
	for mode, c := range modes {
		t.Run(mode, func(t *testing.T) {
			porttest.Pair(t, 16000)
			c.Streams = []frame.Stream{porttest.Stream(4, false, 0)}
			test(t, c)
		})
	}
}

func burst(streams int, count uint64) Slice {
	return Slice{Duration: time.Minute, Rates: slices.Repeat([]float64{Max}, streams), Count: count}
}

func TestWireHasExactlyTheFlowsAskedFor(t *testing.T) {
	for _, mode := range []string{"af_xdp copy", "af_packet"} {
		for _, cpus := range [][]int{nil, {0, 1}} {
			t.Run(fmt.Sprint(mode, cpus), func(t *testing.T) {
				if runtime.NumCPU() < len(cpus) {
					testenv.Missing(t, "two CPUs")
				}
				porttest.Pair(t, 1500)
				c := modes[mode]
				c.Trial, c.CPUs, c.Streams = 77, cpus, porttest.Kinds()
				const flows = 1001
				for i := range c.Streams {
					s := &c.Streams[i]
					s.Flows, s.Sizes, s.DstPort = flows, append(s.Sizes, 595, 1518), [2]uint16{1000, 1000 + uint16(i)}
				}
				tap, g := porttest.Listen(t, porttest.Far), open(t, c)
				if g.Mode() != mode || g.Fallback() != "" {
					t.Fatalf("mode %q, fallback %q", g.Mode(), g.Fallback())
				}
				// The first two make one pass between them, and the third adds no flow.
				seen := make([]map[porttest.Flow]bool, len(c.Streams))
				for id, step := range []struct{ count, flows int }{{400, 400}, {601, flows}, {1500, flows}} {
					slice := burst(len(c.Streams), uint64(step.count))
					slice.ID = uint16(id)
					sent, arrived := send(t, g, slice)[0], emptySent(len(c.Streams), 0)
					for _, b := range tap.Frames() {
						m, ok := frame.Parse(b)
						if !ok || m.Trial != c.Trial || m.Slice != slice.ID {
							t.Fatalf("marker %+v in %x", m, b)
						}
						d := porttest.Decode(t, b)
						d.Belongs(t, c.Streams[m.Stream])
						if seen[m.Stream] == nil {
							seen[m.Stream] = map[porttest.Flow]bool{}
						}
						seen[m.Stream][d.Flow] = true
						arrived.Frames[m.Stream]++
						arrived.Bytes[m.Stream] += uint64(d.Size)
					}
					for i := range c.Streams {
						if len(seen[i]) != step.flows || sent.Frames[i] != slice.Count || arrived.Frames[i] != slice.Count || arrived.Bytes[i] != sent.Bytes[i] {
							t.Fatalf("slice %d, stream %d: %d flows; sent %+v, arrived %+v", id, i, len(seen[i]), sent, arrived)
						}
					}
				}
			})
		}
	}
}

func TestTrainsArriveAsSingleFrames(t *testing.T) {
	porttest.Pair(t, 9000)
	// Or the veth leaves the checksums to hardware that isn't there.
	porttest.Run(t, "ethtool", "-K near tx off")
	for _, s := range []frame.Stream{porttest.Stream(4, false, 0), porttest.Stream(6, false, 0), porttest.Stream(4, false, 9)} {
		for _, size := range []int{s.Sizes[0], 1517, 9018} {
			s.Sizes, s.Flows = ether.Sizes{size}, 3
			tap, g := porttest.Listen(t, porttest.Far), open(t, Config{Trains: true, Probes: true, Streams: []frame.Stream{s}})
			probed := burst(1, 43)
			probed.Probes = 4
			sent := send(t, g, burst(1, 257), probed)
			frames, flows, probes := tap.Frames(), map[porttest.Flow]bool{}, 0
			for _, b := range frames {
				d := porttest.Decode(t, b)
				d.Belongs(t, s)
				flows[d.Flow] = true
				if m, ok := frame.Parse(b); !ok {
					t.Fatalf("no marker in %x", b)
				} else if m.Flags&frame.Probe != 0 {
					probes++
				}
			}
			if len(frames) != 300 || len(flows) != 3 || probes != 4 || sent[0].Bytes[0]+sent[1].Bytes[0] != uint64(300*size) {
				t.Errorf("%+v: %d frames, %d flows, %d probes; sent %+v", s, len(frames), len(flows), probes, sent)
			}
		}
	}
}

func TestTrainsNeverCrossAVethWhole(t *testing.T) {
	porttest.Pair(t, 1500)
	tap, g := porttest.Listen(t, porttest.Far), open(t, Config{Trains: true, Streams: porttest.Kinds()[:1]})
	send(t, g, burst(1, 200))
	must(t, g.Close())
	if n := len(tap.Frames()); n != 200 || !strings.Contains(porttest.Run(t, "ethtool", "-k near"), "tx-udp-segmentation: on") {
		t.Errorf("%d of 200 frames arrived, or the port was left changed", n)
	}
}

func TestJumboFramesFallBackAndSaySo(t *testing.T) {
	porttest.Pair(t, 16000-18)
	tap, s := porttest.Listen(t, porttest.Far), porttest.Stream(6, false, 0)
	for size, mode := range map[int]string{4100: "af_xdp copy", 4101: "af_packet", 16000: "af_packet"} {
		s.Sizes = ether.Sizes{size}
		g := open(t, Config{Streams: []frame.Stream{s}})
		send(t, g, burst(1, 100))
		frames := tap.Frames()
		if g.Mode() != mode || (g.Fallback() == "") != (size == 4100) || len(frames) != 100 {
			t.Errorf("%d bytes: %d frames in mode %q, fallback %q", size, len(frames), g.Mode(), g.Fallback())
		}
		for _, b := range frames {
			porttest.Decode(t, b).Belongs(t, s)
		}
	}
	if _, err := Open(Config{Port: porttest.Near, Backend: "af_xdp", Streams: []frame.Stream{{Sizes: ether.Sizes{9000}, Flows: 1, Src: s.Src, Dst: s.Dst}}}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("a backend that was asked for and can't do it: %v", err)
	}
}

// The far end takes its frames from a ring, in a thread that has more to do than the sender.
func TestEveryFrameArrivesOrIsCountedAsDropped(t *testing.T) {
	eachMode(t, func(t *testing.T, c Config) {
		porttest.Run(t, "ethtool", "-K near tso off tx-udp-segmentation off")
		porttest.Run(t, "ethtool", "-K far gro on")
		porttest.Run(t, "ip", "address add 198.19.0.1/15 dev far")
		if out, err := exec.Command(testenv.Tool(t, "unshare"), "-m", "sh", "-c", "mount -t sysfs none /sys && echo 1 >/sys/class/net/far/threaded").CombinedOutput(); err != nil {
			testenv.Missing(t, "threaded NAPI: "+string(out))
		}
		g, tap := open(t, c), porttest.Listen(t, porttest.Far)
		var offered, arrived, dropped uint64
		for deadline := time.Now().Add(20 * time.Second); dropped < 1000 && time.Now().Before(deadline); {
			offered += send(t, g, burst(1, 20_000))[0].Frames[0]
			dropped = porttest.Link(t, porttest.Near).Attrs().Statistics.TxDropped
			for arrived+dropped < offered && time.Now().Before(deadline) {
				arrived += uint64(len(tap.Frames()))
			}
		}
		if dropped == 0 || arrived+dropped != offered {
			t.Errorf("offered %d, arrived %d, dropped %d", offered, arrived, dropped)
		}
	})
}

func TestSlicesKeepTheirScheduleAndAccountForEveryFrame(t *testing.T) {
	eachMode(t, func(t *testing.T, c Config) {
		g, start := open(t, c), clock.Now().Add(30*time.Millisecond)
		slice := Slice{Start: start, Duration: 20 * time.Millisecond, Rates: []float64{50_000}}
		later := slice
		later.Start = start.Add(50 * time.Millisecond)
		var frames uint64
		for i, sent := range send(t, g, slice, later) {
			frames += sent.Frames[0]
			if due := []clock.Time{start, later.Start}[i]; sent.Start < due || sent.End.Sub(due) < slice.Duration ||
				math.Abs(float64(sent.Frames[0])+sent.Stalled.Seconds()*50_000-1000) > 1 {
				t.Errorf("slice %d: %+v", i, sent)
			}
		}
		if progress, _ := g.Progress(); progress != frames || porttest.Link(t, porttest.Far).Attrs().Statistics.RxPackets != frames {
			t.Errorf("sent %d, with a progress of %d and other counters at the far end", frames, progress)
		}
	})
}

func TestSendingAllocatesNothing(t *testing.T) {
	eachMode(t, func(t *testing.T, c Config) {
		c.Probes = true
		g, out := open(t, c), emptySent(1, 10)
		slice := Slice{Duration: time.Minute, Rates: []float64{1e6}, Count: 2000, Probes: 10}
		if allocs := testing.AllocsPerRun(5, func() {
			out.Probes = out.Probes[:0]
			must(t, g.workers[0].send(&slice, threadTimer{&g.stop}, &out))
		}); allocs != 0 || out.Frames[0] != 6*2000 {
			t.Errorf("%g allocations a slice, and %d frames", allocs, out.Frames[0])
		}
	})
}

func TestEveryWaitObeysAStop(t *testing.T) {
	eachMode(t, func(t *testing.T, c Config) {
		g := open(t, c)
		for _, slice := range []Slice{
			{Start: clock.Now().Add(time.Hour), Duration: time.Second, Rates: []float64{Max}},
			{Duration: time.Hour, Rates: []float64{0.001}},
			{Duration: time.Hour, Rates: []float64{Max}},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			_, err := g.Send(ctx, []Slice{slice})
			if cancel(); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%+v: %v", slice, err)
			}
		}
		if sent := send(t, g, burst(1, 5)); sent[0].Frames[0] != 5 {
			t.Errorf("after a stop: %+v", sent)
		}
		time.AfterFunc(20*time.Millisecond, func() { g.Close() })
		if _, err := g.Send(t.Context(), []Slice{{Duration: time.Hour, Rates: []float64{10}}}); !errors.Is(err, os.ErrClosed) {
			t.Errorf("Send during Close: %v", err)
		}
	})
}

func TestSendingNothingIsAnError(t *testing.T) {
	eachMode(t, func(t *testing.T, c Config) {
		g := open(t, c)
		if sent := send(t, g, Slice{Duration: time.Nanosecond, Rates: []float64{Max}}); sent[0].Frames[0] == 0 {
			t.Error("the shortest slice sent nothing")
		}
		for _, fail := range []string{"set far down", "set near down", "delete near"} {
			porttest.Run(t, "ip", "link "+fail)
			if sent, err := g.Send(t.Context(), []Slice{burst(1, 100)}); err == nil {
				t.Errorf("after %q: %+v", fail, sent)
			}
		}
	})
}

func TestReopeningKeepsTheBestModeAndLeaksNothing(t *testing.T) {
	porttest.Pair(t, 1500)
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(entries)
	}
	before := descriptors()
	for range 10 {
		g := open(t, Config{Streams: porttest.Kinds()})
		send(t, g, burst(8, 1))
		if must(t, g.Close()); g.Mode() != "af_xdp copy" {
			t.Fatalf("mode %q: %s", g.Mode(), g.Fallback())
		}
	}
	if after := descriptors(); after > before {
		t.Errorf("%d descriptors became %d", before, after)
	}
}

// A bridge stands in for a card: it is not known to be done with its frames at once.
func TestOnACardFramesCompleteBeforeTheirSlotsAreReused(t *testing.T) {
	eachMode(t, func(t *testing.T, c Config) {
		porttest.Run(t, "ip", "link add card up type bridge mcast_snooping 0")
		porttest.Run(t, "ip", "link set near master card")
		c.Port = "card"
		g := open(t, c)
		if g.Mode() == "af_xdp copy" && !strings.Contains(g.Fallback(), "no zero-copy") {
			t.Errorf("fallback %q", g.Fallback())
		}
		if c.Trains {
			porttest.Run(t, "ethtool", "-K near tx-udp-segmentation off")
		}
		tap := porttest.Listen(t, porttest.Far)
		send(t, g, burst(1, 3*completions))
		if marked := slices.DeleteFunc(tap.Frames(), func(b []byte) bool { _, ok := frame.Parse(b); return !ok }); len(marked) != 3*completions {
			t.Errorf("%d of %d frames arrived", len(marked), 3*completions)
		}
	})
}

func TestMarkerSurvivesNATAndSYNsAreNew(t *testing.T) {
	porttest.Pair(t, 1500)
	for _, command := range []string{
		"link add out up type veth peer name end", "link set end up",
		"address add 198.18.0.1/16 dev far", "address add 2001:2:0:1::ffff/64 dev far nodad",
		"address add 198.20.0.1/24 dev out", "address add 2001:2:0:3::1/64 dev out nodad",
		"neighbour add 198.20.0.2 lladdr 02:00:00:00:00:09 dev out", "neighbour add 2001:2:0:3::2 lladdr 02:00:00:00:00:09 dev out",
		"route add 198.19.0.0/16 via 198.20.0.2", "route add 2001:2:0:2::/64 via 2001:2:0:3::2",
	} {
		porttest.Run(t, "ip", command)
	}
	for _, setting := range []string{"ipv4/ip_forward", "ipv6/conf/all/forwarding", "ipv4/conf/far/accept_local"} {
		must(t, os.WriteFile("/proc/sys/net/"+setting, []byte("1"), 0))
	}
	porttest.Run(t, "nft", `table inet t {
		chain f { type filter hook forward priority 0; policy drop; ct state new accept; };
		chain n { type nat hook postrouting priority 100; masquerade random; }; }`)
	streams := porttest.Kinds()[:4]
	for i := range streams {
		streams[i].Sizes = append(streams[i].Sizes, 1000, 200)
	}
	tap := porttest.Listen(t, "end")
	send(t, open(t, Config{Streams: streams}), burst(4, 500))
	counts := make([]int, 4)
	for _, b := range tap.Frames() {
		if m, ok := frame.Parse(b); ok && !streams[m.Stream].Src.Contains(porttest.Decode(t, b).Src.Addr()) {
			counts[m.Stream]++
		}
	}
	if !slices.Equal(counts, []int{500, 500, 500, 500}) {
		t.Errorf("translated frames by stream: %v, want 500 each", counts)
	}
}

func refused(t *testing.T, c Config, want string) {
	t.Helper()
	g, err := Open(c)
	if err == nil {
		g.Close()
	}
	if fault.Of(err) != fault.Input || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an input error with %q", err, want)
	}
}

func TestBadInputIsRefused(t *testing.T) {
	porttest.Pair(t, 1500)
	porttest.Run(t, "ip", "link add asleep type veth")
	for want, change := range map[string]func(*Config){
		"send at most 1518 bytes": func(c *Config) { c.Streams[0].Sizes = ether.Sizes{64, 1519} },
		"send at most 1522 bytes": func(c *Config) { c.Streams[0].Sizes, c.Streams[0].VLAN = ether.Sizes{1523}, 1 },
		"--any-destination":       func(c *Config) { c.Streams[0].Dst = netip.MustParsePrefix("192.0.2.1/32") },
		"there is no port":        func(c *Config) { c.Port = "absent" },
		"is down":                 func(c *Config) { c.Port = "asleep" },
		"no backend":              func(c *Config) { c.Backend = "dpdk" },
		"named twice":             func(c *Config) { c.CPUs = []int{0, 0} },
		"CPU 1000":                func(c *Config) { c.CPUs = []int{1000} },
		"of one size":             func(c *Config) { c.Trains, c.Streams[0].Sizes = true, ether.IMIX() },
		"0 streams":               func(c *Config) { c.Streams = nil },
	} {
		c := Config{Port: porttest.Near, Streams: porttest.Kinds()[:1]}
		change(&c)
		refused(t, c, want)
	}
	g := open(t, Config{Streams: porttest.Kinds()[:1]})
	if _, err := g.Send(t.Context(), []Slice{burst(2, 1)}); fault.Of(err) != fault.Input {
		t.Errorf("two rates for one stream: %v", err)
	}
}

func TestDefaultRouteGuard(t *testing.T) {
	for name, commands := range map[string][]string{
		"ipv4":        {"route add default dev near"},
		"ipv6":        {"-6 route add default dev near"},
		"other table": {"route add default dev near table 1000"},
		"multipath":   {"route add default nexthop dev far nexthop dev near"},
		"halves":      {"route add 128.0.0.0/1 dev near"},
		"next hop":    {"nexthop add id 1 dev near", "route add default nhid 1"},
		"bridge":      {"link add top up type bridge", "link set near master top", "route add default dev top"},
	} {
		t.Run(name, func(t *testing.T) {
			porttest.Pair(t, 1500)
			c := Config{Port: porttest.Near, Backend: "af_packet", Streams: porttest.Kinds()[:1]}
			porttest.Run(t, "ip", "route add default dev far metric 9")
			open(t, c)
			for _, command := range commands {
				porttest.Run(t, "ip", command)
			}
			refused(t, c, "--default-route")
			c.AnyDestination = true
			refused(t, c, "--default-route")
			c.DefaultRouteOK = true
			open(t, c)
		})
	}
}
