package measure

import (
	"cmp"
	"context"
	"math"
	"net/netip"
	"strconv"
	"time"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/packet/ether"
	"twice/internal/packet/guard"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/results"
)

// sockets is a test between a client program and its server, through the
// hosts' own stacks.
type sockets struct {
	experiment.Stream
	*Result
	trial          *Subject
	client, server *lab.Node
	addr           netip.Addr
	seconds        int
	args           []string
	deviceRan      time.Duration // during the test; negative where it can't be seen
	bits           float64       // of payload a second, for all connections; 0 for no bound
}

// maxConnections is iperf3's own limit.
const maxConnections = 128

// smallestTCP is an IPv6 frame with the least MSS that Linux takes, 88.
const smallestTCP = 166

// wholeSeconds rounds up, as these programs take no fractions.
func wholeSeconds(d time.Duration) int { return int(math.Ceil(d.Seconds())) }

func planSockets(p *path.Path, m experiment.Measure, info lab.Info, client, server device.Tool) (Needs, error) {
	c, s := p.Case, p.Case.Streams[0]
	_, badArgs := shell.Split(s.Args)
	switch loopback := s.Dst.Addr().IsLoopback(); {
	case badArgs != nil:
		return Needs{}, fault.Inputf("%s: %w", c.At("traffic.args"), badArgs)
	case s.Flows > maxConnections:
		return Needs{}, fault.Inputf("%s: %s makes at most %d connections; use fewer", c.At("traffic.flows"), m.Kind, maxConnections)
	case len(s.Sizes) > 1:
		return Needs{}, fault.Inputf("%s: %s can't mix sizes; give one", c.At("traffic.size"), m.Kind)
	case s.TCP && s.SizeSet && s.Sizes[0] < smallestTCP:
		return Needs{}, fault.Inputf(`%s: real TCP can't be held to such small frames; give at least %d, or use protocol = "udp"`,
			c.At("traffic.size"), smallestTCP)
	case s.Src.IsValid() || s.SrcPort[0] != 0 || s.DstPort[0] != s.DstPort[1] || s.Trains:
		return Needs{}, fault.Inputf("%s chooses its own source, and sends to one port; "+
			"remove traffic.src, src_port, trains and any range of dst_port", m.Kind)
	case s.Dst.IsValid() && (!s.Dst.IsSingleIP() || info.Own && !loopback):
		return Needs{}, fault.Inputf(`%s: %s goes to the sink's own address; remove the key, or give "127.0.0.1" for loopback`,
			c.At("traffic.dst"), m.Kind)
	}
	serverHost := s.From
	if !s.Dst.Addr().IsLoopback() {
		if len(p.Streams) == 0 {
			return Needs{}, fault.Inputf(`the kind %q needs a sink; add one to the lab file, or set traffic.dst = "127.0.0.1"`, m.Kind)
		}
		serverHost = p.Receiver.Name
	}
	needs := Needs{Traffic: time.Duration(wholeSeconds(m.Duration)) * time.Second, Tools: map[string][]device.Tool{s.From: {client}}}
	needs.Tools[serverHost] = append(needs.Tools[serverHost], server)
	return needs, nil
}

func openSockets(t *Subject) (s *sockets, err error) {
	s = &sockets{Stream: t.Case.Streams[0], Result: newResult(), trial: t, deviceRan: -1, seconds: wholeSeconds(t.Measure.Duration)}
	if s.client, err = reach(t, s.From); err != nil {
		return nil, err
	}
	s.server, s.addr = s.client, s.Dst.Addr()
	if !s.addr.IsLoopback() {
		s.addr = t.Streams[0].Dst.Addr()
		if err := guard.Destination(t.Streams[0].Dst); err != nil && !t.AnyDestination {
			return nil, err
		}
		if s.server, err = reach(t, t.Receiver.Name); err != nil {
			return nil, err
		}
	}
	if s.args, err = shell.Split(s.Args); err != nil {
		return nil, err
	}
	pps, err := s.Rate.PPS(float64(s.frameSize()), t.Speed)
	s.bits = pps * 8 * float64(s.payload())
	return s, err
}

// frameSize is the size that was asked for, or else the largest at an MTU of 1500.
func (s *sockets) frameSize() int {
	if s.SizeSet {
		return s.Sizes[0]
	}
	return 1500 + ether.Header + ether.FCS
}

// payload is what such a frame carries. TCP's header has timestamps, as is usual.
func (s *sockets) payload() int {
	network, transport := 20, 8
	if s.IP == 6 {
		network = 40
	}
	if s.TCP {
		transport = 32
	}
	return max(1, s.frameSize()-ether.Header-network-transport-ether.FCS)
}

func (s *sockets) port(usual int) string { return strconv.Itoa(cmp.Or(int(s.DstPort[0]), usual)) }

// run starts the server, and then the client, again while notYet finds that
// the server may not have been listening.
func (s *sockets) run(ctx context.Context, at clock.Time, server, client string, notYet func(host.Outcome) bool) (host.Outcome, error) {
	t := s.trial
	_, err := s.server.Host.Run(ctx, host.Batch{Commands: []host.Command{{Script: server, Background: true}}, Log: s.server.Log})
	if err != nil {
		return host.Outcome{}, err
	}
	limit := time.Duration(s.seconds)*time.Second + t.Measure.Warmup + 30*time.Second
	for deadline := time.Now().Add(10 * time.Second); ; {
		before, seen := deviceTime(t)
		o, err := capture(ctx, s.client, at, client, limit)
		if after, _ := deviceTime(t); seen {
			s.deviceRan = after - before
		}
		s.Seconds = o.Took.Seconds()
		if err != nil || !notYet(o) || time.Now().After(deadline) {
			return o, err
		}
		if err := clock.Sleep(ctx, 20*time.Millisecond); err != nil {
			return o, err
		}
	}
}

func deviceTime(t *Subject) (time.Duration, bool) {
	rig, ok := t.Rig.(lab.Scheduled)
	if !ok {
		return 0, false
	}
	ran, _, err := rig.DeviceTime()
	return ran, err == nil
}

// keep records the payload's bit rate as the sample.
func (s *sockets) keep(bits float64, further ...results.Metric) {
	r := s.Result
	r.metric("goodput", results.BPS, bits, results.Higher)
	r.add(further...)
	full := ether.LineRate(s.trial.Speed, float64(s.frameSize())) * 8 * float64(s.payload())
	if s.Both {
		full *= 2
	}
	switch busy := s.deviceRan.Seconds() / r.Seconds; {
	case bits == 0:
		r.Doubts.Raise(results.NoTraffic, "no data arrived").Remedy = "check the device's firewall and MTU"
	case s.bits > 0 && bits >= 0.98*s.bits:
		r.Limit = results.LimitRate
	case s.server == s.client:
	case math.Abs(bits-full) <= 0.02*full: // virtual ports can exceed their stated speed
		r.Limit = results.LimitLink
	case s.trial.Info.SharedCore && s.trial.Device != nil:
		r.Limit = results.LimitSharedCore
	case busy >= 0 && busy < 0.8:
		d := r.Doubts.Raise(results.GeneratorLimited,
			"the device's core was busy for only %.0f%% of the test, so the ends or a queue set the rate", 100*busy)
		d.Remedy = `measure the device itself with the kind "forwarding"`
	}
}
