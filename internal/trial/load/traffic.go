// Package load offers slices of traffic to a path that is set up, and returns
// what became of them.
package load

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/netconf"
	"twice/internal/lab/traffic"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/plan/rulefile"
	"twice/internal/trial/judge"
)

const (
	// MaxProbes is the most latency probes in one load.
	MaxProbes = 1 << 16
	// relearn is well inside the five minutes in which a switch forgets.
	relearn = 10 * time.Second
)

// Site is a path on live hosts.
type Site struct {
	*path.Path
	Info     lab.Info
	Rig      lab.Rig
	Nodes    lab.Nodes
	Speed    float64        // of the links in bits a second, or 0
	RuleFile *rulefile.File // what dut.ruleset names, or nil
	Seed     uint64         // of the run
	// The guards that are lifted.
	AnyDestination, DefaultRouteOK bool
}

// Traffic is a site's generators and sinks. They last until the hosts' trial ends.
type Traffic struct {
	Site
	// Rates has each stream's own, or generator.Max.
	Rates []float64
	// Facts say how the testers work, and Notes where that is not the best way.
	Facts map[string]string
	Notes []string
	// Busy is how long frames have been on offer.
	Busy time.Duration

	// Table is the device's table of connections, as the last load that showed one left it.
	Table judge.State

	id     uint32 // in the frames' markers; odd
	lanes  []path.Stream
	frames []frame.Stream // by lane

	// What the loads so far have shown.
	carried       float64       // the rate of the last
	drained       time.Duration // and its drain
	lastLoad      time.Time
	unpaced, pace []float64 // by lane: what is offered at "max", and the rate of a handshake

	established        []*Batch
	openedAt, provedAt time.Time
	lost               float64       // the share of the established connections that a load did not keep
	proving            time.Duration // how long an answer on each of them takes
	example            frame.Flow    // one whose answer did not come back, as the far side got it
	nextFlow           int           // the first of the next NewBatch

	mu        sync.Mutex
	sources   map[string]traffic.Source // by host
	sinks     map[string]traffic.Sink
	nextSlice uint16
	nextProbe uint32
}

// Open starts the generators and the sinks.
func Open(ctx context.Context, site Site) (t *Traffic, err error) {
	t = &Traffic{Site: site, Facts: map[string]string{}, sources: map[string]traffic.Source{}, sinks: map[string]traffic.Sink{}}
	source := site.Streams[0].Sender
	if t.Rates, err = site.Path.Rates(site.Speed, t.physical(source, source.Port)); err != nil {
		return nil, err
	}
	t.lanes, t.frames = site.Lanes(), site.Frames(site.Seed)
	for i, s := range t.lanes {
		if t.frames[i].DstMAC, err = t.nextMAC(ctx, s); err != nil {
			return nil, err
		}
		t.unpaced = append(t.unpaced, math.Inf(1))
		t.pace = append(t.pace, fastestPace)
	}
	if err := t.forgetAfterwards(ctx); err != nil {
		return nil, err
	}
	t.noteUnknownDrivers()
	t.id = rand.Uint32() | 1
	return t, lab.All(site.Nodes, func(n *lab.Node) error {
		if err := t.openSink(ctx, n); err != nil {
			return err
		}
		return t.openSource(ctx, n)
	})
}

// Flows returns after how many frames a stream's flows come again.
func (t *Traffic) Flows(stream int) int { return t.frames[stream].Flows }

// dut returns the device's host, or nil where there is none or Twice has no way in.
func (t *Traffic) dut() *lab.Node { return t.Nodes.Named(experiment.DUT) }

// apply makes one change on a host.
func apply(ctx context.Context, n *lab.Node, c device.Change) error {
	_, err := netconf.Apply(ctx, n.Host, []device.Change{c}, n.Log)
	return err
}

// withinAsked holds a rate to the stream's own on hosts that are not Twice's.
func (t *Traffic) withinAsked(stream int, rate float64) float64 {
	if t.Own || t.Rates[stream] == generator.Max {
		return rate
	}
	return min(rate, t.Rates[stream])
}

func (t *Traffic) physical(h *path.Hop, port string) bool {
	n := t.Nodes.Named(h.Name)
	return n != nil && n.Ports[port].Physical
}

func (t *Traffic) nextMAC(ctx context.Context, s path.Stream) (_ frame.MAC, err error) {
	if s.NextMAC == "" && !s.Gateway.IsValid() {
		err = fault.Inputf("%s: Twice can't tell the device's MAC address; give its in port, its mac or its gateway", t.Device.Place)
	} else if s.NextMAC == "" {
		s.NextMAC, err = traffic.Resolve(ctx, t.Nodes.Named(s.Sender.Name), s.Gateway)
	}
	if err != nil {
		return frame.MAC{}, err
	}
	return frame.ParseMAC(s.NextMAC)
}

func (t *Traffic) openSink(ctx context.Context, n *lab.Node) error {
	i := slices.IndexFunc(t.lanes, func(s path.Stream) bool { return s.Receiver.Name == n.Spec.Name })
	if i < 0 {
		return nil
	}
	s := t.lanes[i]
	config := sink.Config{
		Port: cmp.Or(n.Spec.Port, n.Spec.In), CPUs: n.SinkCPUs(), Trial: t.id, Streams: len(t.lanes),
		Answer: s.Receiver.Answer, Untagged: !t.Tagged(),
	}
	if !t.Outside() { // whose frames have no numbers
		config.Expected = t.expected(s.Receiver)
	}
	connects := false
	for lane, other := range t.lanes {
		if other.Receiver != s.Receiver {
			continue
		}
		if other.Answered(t.Kind) {
			config.Noted = append(config.Noted, lane)
		}
		connects = connects || other.TCP && other.State != experiment.Unreplied
	}
	if t.Kind.Probes {
		config.Probes = MaxProbes
	}
	if s.Receiver != t.Device && (!t.Own || t.Case.Device.Mode != experiment.Route) {
		config.Learn, config.LearnVLAN = relearn, s.VLANOut
	}
	if info := n.Host.Info(); info.System == device.Linux && !info.Disposable && !n.Spec.Outside() {
		if err := apply(ctx, n, device.Unfiltering(config.Port)); err != nil {
			return err
		}
	}
	k, err := traffic.OpenSink(ctx, n, config)
	if err != nil {
		return err
	}
	if connects && !k.Mode().Consumes && (!t.Own || s.Receiver.Addressed()) {
		if err := apply(ctx, n, device.Hushing(n.Host.Info().System, config.Port)); err != nil {
			return err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sinks[n.Spec.Name] = traffic.Behind(k, s.Sender.Host)
	t.opened("sink", n, t.sinks[n.Spec.Name].Mode())
	return nil
}

// expected describes each stream to a host's sink.
func (t *Traffic) expected(receiver *path.Hop) (all []frame.Expected) {
	for i, s := range t.lanes {
		e := frame.Expected{Stream: t.frames[i], Tag: t.Tag(s), Offloaded: !t.physical(receiver, receiver.Ports()[0])}
		if mac, err := frame.ParseMAC(receiver.MAC); err == nil {
			e.MACs = append(e.MACs, mac)
		}
		if !t.Routes(s) { // so it keeps the address that it was sent to
			e.MACs = append(e.MACs, e.DstMAC)
		}
		all = append(all, e)
	}
	return all
}

func (t *Traffic) openSource(ctx context.Context, n *lab.Node) error {
	config := generator.Config{
		Port: n.Spec.Port, CPUs: n.Spec.CPUs, Trial: t.id, Probes: t.Kind.Probes,
		// A search learns from a load at "max" what the generator can do.
		Ease:           t.Info.Namespaces && t.Kind.Steady,
		AnyDestination: t.AnyDestination, DefaultRouteOK: t.DefaultRouteOK,
	}
	args := ""
	for i, s := range t.lanes {
		if s.Sender.Name == n.Spec.Name {
			config.Streams = append(config.Streams, t.frames[i])
			config.Weights = append(config.Weights, s.Weight)
			config.Trains = config.Trains || s.Trains
			args = s.Args
		}
	}
	if config.Streams == nil {
		return nil
	}
	source, err := traffic.OpenSource(ctx, n, config, args)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sources[n.Spec.Name] = source
	t.opened("generator", n, source.Mode())
	return nil
}

func (t *Traffic) opened(role string, n *lab.Node, mode traffic.Mode) {
	t.Facts[role] = mode.Name
	if mode.Fallback != "" {
		t.Notes = append(t.Notes, fmt.Sprintf("The %s on %s uses %s: %s", role, n.Spec.Name, mode.Name, mode.Fallback))
	}
}

// LineRate returns the packet rate at which the passing streams fill their
// links, both directions summed, or 0 if the speed is unknown.
func (t *Traffic) LineRate() float64 {
	var size, weight, directions float64 = 0, 0, 1
	for i, s := range t.Streams {
		if !s.Drop {
			share := t.Rates[i]
			if share == generator.Max {
				share = s.Weight
			}
			size += share * s.Sizes.Mean()
			weight += share
		}
		if s.Back {
			directions = 2
		}
	}
	return directions * ether.LineRate(t.Speed, size/weight)
}
