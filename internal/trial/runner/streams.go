package runner

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/traffic"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
	"twice/internal/plan"
	"twice/internal/results"
	"twice/internal/trial/judge"
)

const (
	// MaxProbes is the most latency probes in one load.
	MaxProbes = 1 << 16
	// relearn is well inside the five minutes in which a switch forgets.
	relearn = 10 * time.Second
)

// listStreams fills in t.Streams.
func (t *Trial) listStreams() error {
	if t.receiver() == nil || len(t.senders()) == 0 {
		return nil
	}
	source := t.senders()[0]
	sourcePort := t.port(source, source.Spec.Port)
	t.Speed = t.runner.learnSpeed(sourcePort)
	for _, s := range t.Case.Streams {
		pps, err := s.Rate.PPS(s.Sizes.Mean(), t.Speed)
		if err != nil {
			return rateError(t.Case, s, err)
		}
		if pps == 0 {
			pps = generator.Max
			if t.Speed > 0 && !sourcePort.Physical { // no wire holds a virtual port to its stated speed
				pps = ether.LineRate(t.Speed, s.Sizes.Mean())
			}
		}
		s.Src, s.Dst = t.ranges(s)
		t.Streams = append(t.Streams, Stream{Stream: s, Sender: t.sender(s), Receiver: t.receiver(), PPS: pps})
		if s.Both {
			s.Name += "-back"
			s.Src, s.Dst, s.SrcPort, s.DstPort, s.VLAN, s.VLANOut = s.Dst, s.Src, s.DstPort, s.SrcPort, s.VLANOut, s.VLAN
			t.Streams = append(t.Streams, Stream{Stream: s, Sender: t.receiver(), Receiver: t.sender(s), Back: true, PPS: pps})
		}
	}
	return nil
}

// Guard refuses a destination to which a program other than Twice's generator
// should not send.
func (t *Trial) Guard(dst netip.Addr) error {
	if t.Info.Own || t.runner.AnyDestination || frame.Benchmark(netip.PrefixFrom(dst, dst.BitLen())) {
		return nil
	}
	return fault.Inputf("%s is outside the benchmark ranges 198.18.0.0/15 and 2001:2::/48; use those, or allow it with --any-destination", dst)
}

// LineRate returns the packet rate at which the passing streams fill their
// links, both directions summed, or 0 if the speed is unknown.
func (t *Trial) LineRate() float64 {
	var size, weight, directions float64 = 0, 0, 1
	for _, s := range t.Streams {
		if !s.Drop {
			size, weight = size+max(s.PPS, 1)*s.Sizes.Mean(), weight+max(s.PPS, 1)
		}
		if s.Back {
			directions = 2
		}
	}
	return directions * ether.LineRate(t.Speed, size/weight)
}

// nextHop returns the MAC address to which a stream's frames go.
func (t *Trial) nextHop(ctx context.Context, s Stream) (string, error) {
	dut := t.Node(experiment.DUT)
	if dut == nil || t.oneLink() {
		return cmp.Or(s.Receiver.Spec.MAC, t.port(s.Receiver, s.Receiver.Spec.Port).MAC, "ff:ff:ff:ff:ff:ff"), nil
	}
	mac, port, gateway := dut.Spec.MAC, dut.Spec.In, dut.Spec.Gateway
	if s.Back {
		mac, port, gateway = dut.Spec.MACOut, dut.Spec.Out, t.egressAddress(s.IP).Addr()
	}
	if mac = cmp.Or(mac, t.port(dut, port).MAC); mac != "" {
		return mac, nil
	}
	if !gateway.IsValid() {
		return "", fault.Inputf("%s: Twice can't tell the device's MAC address; give its in port, its mac or its gateway", dut.Spec.Place)
	}
	return traffic.Resolve(ctx, s.Sender, gateway)
}

// openTraffic starts the generators and the sinks.
func (t *Trial) openTraffic(ctx context.Context) error {
	if err := t.listStreams(); err != nil || !t.Measure.SendsFrames() {
		return err
	}
	if len(t.Streams) == 0 {
		return fault.Inputf("the kind %q needs a source and a sink; add them to the lab file", t.Measure.Kind)
	}
	if err := t.checkMTU(); err != nil {
		return err
	}
	id, o := rand.Uint32()|1, t.runner.Options
	sources, sinks := map[*lab.Node]generator.Config{}, map[*lab.Node]sink.Config{}
	for i, s := range t.Streams {
		frames := s.Frames(s.Src, s.Dst)
		mac, err := t.nextHop(ctx, s)
		if err == nil {
			frames.DstMAC, err = frame.ParseMAC(mac)
		}
		if err != nil {
			return err
		}
		frames.ID = uint8(i)
		sources[s.Sender] = generator.Config{
			Port: s.Sender.Spec.Port, CPUs: s.Sender.Spec.CPUs, Trial: id,
			Streams: append(sources[s.Sender].Streams, frames), Trains: sources[s.Sender].Trains || s.Trains,
			AnyDestination: t.Info.Own || o.AnyDestination, DefaultRouteOK: t.Info.Own || o.DefaultRouteOK,
		}
		k := sink.Config{
			Port: cmp.Or(s.Receiver.Spec.Port, s.Receiver.Spec.In), CPUs: s.Receiver.Spec.CPUs, Trial: id, Streams: len(t.Streams),
			Answer: append(sinks[s.Receiver].Answer, s.Dst, single(t.Address(s.Receiver, s.IP))),
		}
		k.Untagged = !slices.ContainsFunc(t.Streams, func(x Stream) bool { return x.VLAN != 0 || x.VLANOut != 0 })
		if t.Measure.Kind == "latency" {
			k.Probes = MaxProbes
		}
		if s.Receiver.Spec.Name != experiment.DUT && (!t.Info.Own || t.Case.Device.Mode != experiment.Route) {
			k.Learn, k.LearnVLAN = relearn, s.VLANOut
		}
		sinks[s.Receiver] = k
	}
	p := &t.path
	p.sources, p.sinks = map[*lab.Node]traffic.Source{}, map[*lab.Node]traffic.Sink{}
	opened := func(role string, n *lab.Node, mode traffic.Mode) {
		t.Record.Facts[role] = mode.Name
		if mode.Fallback != "" {
			t.Note(fmt.Sprintf("The %s on %s uses %s: %s", role, n.Spec.Name, mode.Name, mode.Fallback))
		}
	}
	t.Record.Facts[results.FactMode] = string(t.Case.Device.Mode)
	return all(t.hosts(), func(n *lab.Node) error {
		if config, ok := sinks[n]; ok {
			k, err := traffic.OpenSink(ctx, n, config)
			if err != nil {
				return err
			}
			k = traffic.Behind(k, t.Streams[slices.IndexFunc(t.Streams, func(s Stream) bool { return s.Receiver == n })].Sender.Spec)
			p.mu.Lock()
			p.sinks[n] = k
			opened("sink", n, k.Mode())
			p.mu.Unlock()
		}
		if config, ok := sources[n]; ok {
			source, err := traffic.OpenSource(ctx, n, config, t.Streams[slices.IndexFunc(t.Streams, func(s Stream) bool { return s.Sender == n })].Args)
			if err != nil {
				return err
			}
			p.mu.Lock()
			defer p.mu.Unlock()
			p.sources[n] = source
			opened("generator", n, source.Mode())
		}
		return nil
	})
}

// Outside reports whether an outside generator sends or counts the trial's
// frames. Its slices are then told apart by the clock.
func (t *Trial) Outside() bool {
	return slices.ContainsFunc(t.Case.Streams, func(s experiment.Stream) bool { return traffic.Outside(t.sender(s).Spec, t.receiver().Spec) })
}

// Rates returns the streams' own rates.
func (t *Trial) Rates() []float64 {
	var rates []float64
	for _, s := range t.Streams {
		rates = append(rates, s.PPS)
	}
	return rates
}

// gentle returns rates of at most pps for the passing streams, and silence for the others.
func (t *Trial) gentle(pps float64) []float64 {
	rates := t.Rates()
	for i, s := range t.Streams {
		if s.Drop {
			rates[i] = 0
		} else if s.PPS == generator.Max || s.PPS > pps {
			rates[i] = pps
		}
	}
	return rates
}

// probe sends a few frames of each passing stream, until one of each has arrived.
func (t *Trial) probe(ctx context.Context) error {
	if !t.Measure.SendsFrames() {
		return nil
	}
	patience := 2 * time.Second
	if source := t.Streams[0].Sender; !t.Info.Own {
		patience = 10 * time.Second
		if t.port(source, source.Spec.Port).Physical || traffic.OwnsPort(source.Spec) {
			patience = time.Minute // for the link, and a switch's spanning tree
		}
	}
	deadline := time.Now().Add(patience)
	crossed := make([]bool, len(t.Streams))
	for count := uint64(16); ; count = min(4*count, 4096) {
		load, err := t.Offer(ctx, 0, Piece{Duration: 200 * time.Millisecond, Rates: t.gentle(50_000), Count: count, Brief: true})
		if err != nil {
			return err
		}
		lost := -1
		for i, s := range load.Streams {
			var strays int64
			if t.Outside() { // whose sink may count any frame
				strays = s.Offered / 2
			}
			if crossed[i] = crossed[i] || s.Drop || s.Received > strays; !crossed[i] {
				lost = i
			}
		}
		if lost < 0 {
			return nil
		}
		if time.Now().After(deadline) {
			s := t.Streams[lost]
			return setupError{fault.Devicef("no probe crossed the path within %v: of the stream %q from %s to %s nothing arrived, and %s",
				patience, s.Name, s.Src, s.Dst, judge.WhereLost(load.Ledger())), fault.Device}
		}
	}
}

// Warm is what a short load showed about a trial's device.
type Warm struct {
	plan.Need
	Offered, Received float64 // packets a second, of the streams that should pass
}

// warmUp loads the device with the case's traffic, and makes sure that every
// flow has passed once where the device may keep state for it.
func (t *Trial) warmUp(ctx context.Context) error {
	if !t.Measure.SendsFrames() {
		return nil
	}
	if err := t.syncClocks(ctx); err != nil {
		return err
	}
	least := 10 * time.Millisecond
	if t.Info.Kind != "local" {
		least = 200 * time.Millisecond
	}
	load, err := t.Offer(ctx, 0, Piece{Duration: max(least, t.Measure.Warmup)})
	if err != nil {
		return err
	}
	t.Warm = Warm{
		Need:    plan.Need{Drain: load.Drain, Unbroken: load.Discarded() > 0},
		Offered: float64(load.Passing().Offered) / load.Busy.Seconds(), Received: load.Rate(),
	}
	if t.Info.Live > 1 { // a hiccup would pass for a slow drain, so ask twice
		again, err := t.Offer(ctx, 0, Piece{Duration: least / 3})
		if err != nil {
			return err
		}
		t.Warm.Drain = min(t.Warm.Drain, again.Drain)
		t.Warm.Unbroken = t.Warm.Unbroken || again.Discarded() > 0
	}
	if !plan.HoldsState(t.Case) {
		return nil
	}
	// Under overload any flow may be among the lost, so the pass stays below capacity.
	const longest, passes = 5 * time.Minute, 3
	for i, s := range t.Streams {
		got := load.Streams[i]
		if s.Drop || got.Received >= int64(10*s.Flows) || got.Received == got.Offered && got.Received >= int64(s.Flows) {
			continue
		}
		rates := make([]float64, len(t.Streams))
		if rates[i] = s.PPS; s.PPS == generator.Max || got.Received < got.Offered {
			rates[i] = max(got.Rate/2, 1000)
		}
		for range passes {
			pass, err := t.Offer(ctx, 0, Piece{Duration: longest, Rates: rates, Count: uint64(s.Flows)})
			if err != nil {
				return err
			}
			if pass.Ledger().Dropped[judge.DUTIngress] == 0 { // every flow reached the device
				break
			}
		}
	}
	return nil
}
