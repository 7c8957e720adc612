package load

import (
	"context"
	"errors"
	"slices"
	"time"

	"twice/internal/base/clock"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/netconf"
	"twice/internal/lab/trace"
	"twice/internal/lab/traffic"
	"twice/internal/packet/frame"
	"twice/internal/plan/device"
	"twice/internal/plan/rulefile"
	"twice/internal/trial/fate"
)

// Watch says how much of a probe's way is followed.
type Watch int

// Each includes the one before it.
const (
	Arrival Watch = iota
	Links
	Rules
	// NAT has the rules see the probe as its flow's first packet, where the device is Twice's own.
	NAT
)

// Trace sends single probes of a stream while hosts watch, and returns the first
// that arrived, or else the first. It returns nil where the testers can't do that.
func (t *Traffic) Trace(ctx context.Context, stream int, watch Watch) (_ *fate.Probe, err error) {
	s := t.lanes[stream]
	sender, receiver := t.Nodes.Named(s.Sender.Name), t.Nodes.Named(s.Receiver.Name)
	if !canTrace(sender) || !canTrace(receiver) {
		return nil, nil
	}
	watchers := slices.DeleteFunc(slices.Clone(t.Nodes), func(n *lab.Node) bool {
		return n != receiver && (watch == Arrival || !canTrace(n) || n.Spec.In == "")
	})
	// Loads have odd ids, so the sinks count these frames apart.
	id := t.id - 1
	first := fate.Probe{Path: t.Path, Stream: s, File: t.RuleFile}
	defer func() {
		err = errors.Join(err, lab.All(watchers, func(n *lab.Node) error {
			_, err := trace.Stop.Call(ctx, agentOf(n).Conn(), struct{}{})
			return err
		}))
	}()
	for _, n := range watchers {
		rules := watch >= Rules && n.Spec.Name == experiment.DUT && n.Host.Info().System == device.Linux
		if rules {
			in, _ := s.Through(t.Device)
			on, off := trace.Mark(in, id)
			if err := apply(ctx, n, on); err != nil {
				return nil, err
			}
			defer func() { err = errors.Join(err, apply(ctx, n, off)) }()
		}
		request := trace.Request{Trial: id, Rules: rules, Forget: watch == NAT && t.Own}
		chains, err := trace.Start.Call(ctx, agentOf(n).Conn(), request)
		if err != nil {
			return nil, err
		}
		first.Chains = append(first.Chains, chains...)
	}
	tally, err := t.tallier(ctx, watch, &first)
	if err != nil {
		return nil, err
	}
	// Rules may pass only some flows. These are the first that Probe sent.
	deadline := time.Now().Add(t.Info.Timing().Patience)
	for flow := 0; flow < min(probeFrames, t.Flows(stream)) && time.Now().Before(deadline); flow++ {
		before, err := tally()
		if err != nil {
			return nil, err
		}
		moved := func() ([]trace.Tally, error) {
			after, err := tally()
			return trace.Since(before, after), err
		}
		sent := trace.Probe{Port: sender.Spec.Port, Frame: t.sample(stream, id, flow, watch)}
		probe := first
		probe.Sent = frame.HeaderOf(sent.Frame)
		probe.Seen = map[string]trace.Seen{}
		if _, err := trace.Send.Call(ctx, agentOf(sender).Conn(), sent); err != nil {
			return nil, err
		}
		if err := follow(ctx, &probe, watchers, moved, deadline); err != nil || probe.Delivery() != nil {
			return &probe, err
		}
		if flow == 0 {
			first = probe
		}
	}
	return &first, nil
}

// tallyReader reads the counters of the user's rules.
type tallyReader func() ([]trace.Tally, error)

// tallier returns the reader for the case's rules, which finds none unless they are pf's or ipfw's.
func (t *Traffic) tallier(ctx context.Context, watch Watch, p *fate.Probe) (tallyReader, error) {
	dut, language := t.dut(), rulefile.Language(t.Case.Device.Firewall)
	if watch < Rules || dut == nil || t.RuleFile == nil || t.RuleFile.Language != language || !language.BSD() {
		return func() ([]trace.Tally, error) { return nil, nil }, nil
	}
	system := dut.Host.Info().System
	if language == rulefile.PF {
		printed, err := netconf.Filter(ctx, dut.Host, device.AtPorts(system, trace.ExpandPF), t.RuleFile.Marked())
		if err != nil {
			return nil, err
		}
		p.Expanded = string(printed)
	}
	script := device.AtPorts(system, trace.TallyScripts[language])
	return func() ([]trace.Tally, error) {
		listing, err := netconf.Output(ctx, dut.Host, script)
		return trace.ParseTallies(language, string(listing)), err
	}, nil
}

// sample returns a probe. One that is to meet NAT opens its connection, and a reply answers that.
func (t *Traffic) sample(lane int, id uint32, flow int, watch Watch) []byte {
	s := t.frames[lane]
	s.Established = s.Established && watch != NAT && !s.Reply
	if s.Reply {
		return frame.SampleOf(s, id, t.example.Reversed())
	}
	return frame.Sample(s, id, 0, flow)
}

func canTrace(n *lab.Node) bool {
	_, served := n.Host.(host.Served)
	if !served || n.Spec.Outside() || traffic.OwnsPort(n.Spec) {
		return false
	}
	system := n.Host.Info().System
	return system == device.Linux || system == device.FreeBSD
}

// agentOf is for a host that canTrace.
func agentOf(n *lab.Node) host.Served { return n.Host.(host.Served) }

// follow gathers what the hosts see of a probe, until it has ended. It then asks
// once more, as an earlier host may have been read before the probe came by.
func follow(ctx context.Context, p *fate.Probe, watchers lab.Nodes, moved tallyReader, deadline time.Time) (err error) {
	for pause, ended := time.Duration(0), false; ; pause = 2*pause + 200*time.Microsecond {
		for _, n := range watchers {
			more, err := trace.Read.Call(ctx, agentOf(n).Conn(), struct{}{})
			if err != nil {
				return err
			}
			seen := p.Seen[n.Spec.Name]
			seen.Sightings = append(seen.Sightings, more.Sightings...)
			seen.Steps = append(seen.Steps, more.Steps...)
			p.Seen[n.Spec.Name] = seen
		}
		p.Tallies, err = moved()
		if ended || err != nil {
			return err
		}
		if ended = p.Ended() || time.Now().After(deadline); !ended {
			if err := clock.Sleep(ctx, min(pause, time.Until(deadline))); err != nil {
				return err
			}
		}
	}
}
