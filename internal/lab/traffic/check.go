package traffic

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab/traffic/netmap"
	"twice/internal/plan/path"
)

// shortest is the least measure.duration in which tally.Blur is 1% at most.
const shortest = time.Second

const useOwn = `use generator = "twice"`

// Check says why a path's generators can't do what its case asks. It touches no host.
func Check(p *path.Path, m experiment.Measure) error {
	if m.Kind.Frames && len(p.Streams) == 0 {
		return fault.Inputf("the kind %q needs a source and a sink; add them to the lab file", m.Kind)
	}
	var problems []error
	for _, s := range p.Streams {
		k := check{p, m, s}
		switch {
		case !m.Kind.Frames:
			for _, h := range []*path.Hop{s.Sender, s.Receiver} {
				if OwnsPort(h.Host) {
					return k.refuse(h, "keeps its port from the kernel, which the kind %q needs; %s", m.Kind, useOwn)
				}
			}
		case s.Args != "" && !s.Back && !s.Sender.Outside():
			return fault.Inputf("%s is for an outside generator, and this lab uses Twice's own; remove it",
				p.Case.At("traffic.args"))
		case s.Sender.Outside() || s.Receiver.Outside():
			if err := k.shape(); err != nil {
				return err
			}
			problems = append(problems, k.sends(), k.counts())
		}
	}
	return errors.Join(problems...)
}

// check is a stream that has an outside generator at one end or both.
type check struct {
	*path.Path
	measure experiment.Measure
	stream  path.Stream
}

// refuse says what another generator could do.
func (k check) refuse(h *path.Hop, format string, args ...any) error {
	why := fmt.Sprintf(format, args...)
	return fault.As(fault.Input, fault.Unsupportedf("%s: %s on host %s %s", h.Place, h.Generator, h.Name, why))
}

// shape checks what holds for either end.
func (k check) shape() error {
	for _, h := range []*path.Hop{k.stream.Sender, k.stream.Receiver} {
		p, known := programs[h.Generator]
		_, notNumber := strconv.ParseUint(h.Port, 10, 8)
		switch {
		case !h.Outside():
		case !known:
			return k.refuse(h, "is unknown to this version of Twice; %s", useOwn)
		case !k.Kind.Outside:
			return k.refuse(h, `serves the kinds "forwarding", "throughput" and "loss", not %q; %s on both testers`,
				k.measure.Kind, useOwn)
		case h.SSH == "" && len(h.Exec) == 0 || h.Name == experiment.DUT:
			return k.refuse(h, "needs a tester of your own, with ssh or exec; give it one, or %s", useOwn)
		case k.stream.Capture != nil:
			return k.refuse(h, "replays no capture for Twice; remove %s, or %s on both testers",
				k.Case.At("traffic.pcap"), useOwn)
		case len(k.Case.Streams) > 1 || k.stream.Drop:
			return k.refuse(h, "can't tell streams apart; send only the main stream, or %s on all testers", useOwn)
		case k.stream.State != experiment.Unreplied:
			return k.refuse(h, `opens and answers no connections for Twice; set %s to "unreplied", or %s on both testers`,
				k.Case.At("traffic.state"), useOwn)
		case k.stream.Both && !p.duplex:
			return k.refuse(h, `can't send and count on one port; set %s to "one-way", or %s or %q`,
				k.Case.At("traffic.direction"), useOwn, experiment.TRex)
		case k.measure.Duration != 0 && k.measure.Duration < shortest:
			return k.refuse(h, "can't time a load of %v well enough; set measure.duration to %v or more",
				k.measure.Duration, shortest)
		case p.ownsPort && h.NoAgent:
			return k.refuse(h, "is reached through Twice's agent; remove agent = false")
		case p.ownsPort && notNumber != nil:
			return k.refuse(h, `numbers its ports; write port = "0" or the like, not %q`, h.Port)
		case p.ownsPort && len(h.CPUs) > 0:
			return k.refuse(h, "got its cores when it was started; remove cpus")
		case !p.ownsPort && h.Control != "":
			return k.refuse(h, "has no control port; remove control")
		case len(h.CPUs) > 0 && h.CPUs[len(h.CPUs)-1]-h.CPUs[0] != len(h.CPUs)-1 || !slices.IsSorted(h.CPUs):
			return k.refuse(h, `takes only CPUs in a row; write cpus like "2-5"`)
		}
	}
	return nil
}

func (k check) counts() error {
	h := k.stream.Receiver
	// A device that Twice doesn't set up has its neighbours from the user.
	addressed := k.Case.Device.Mode != experiment.Custom && (k.Device == nil || k.Device.Reachable() || k.OneLink())
	switch p := programs[h.Generator]; {
	case !h.Outside():
	case p.sink == nil:
		return k.refuse(h, "is only a source; %s, %q or %q to count", useOwn, experiment.PktGen, experiment.TRex)
	case p.ownsPort && h.MAC == "" && addressed:
		return k.refuse(h, "hides its port's MAC address from the kernel, and frames must be sent to it; give it as mac")
	case len(h.CPUs) > 1:
		return k.refuse(h, "counts all queues with one thread; write cpus = %d", h.CPUs[0])
	}
	return nil
}

func (k check) sends() error {
	s, h := k.stream, k.stream.Sender
	if !h.Outside() {
		return nil
	}
	p, at := programs[h.Generator], k.Case.At
	lacksMAC := s.NextMAC == "" && !k.Device.Reachable()
	switch {
	case s.TCP && !p.tcp:
		return k.refuse(h, `sends no TCP; set %s to "udp", or %s or %q`, at("traffic.protocol"), useOwn, experiment.TRex)
	case s.IP == 6 && !p.ipv6:
		return k.refuse(h, "sends no IPv6 for Twice; set %s to 4, or %s or %q", at("traffic.ip"), useOwn, experiment.TRex)
	case s.VLAN != 0 && !p.vlan:
		return k.refuse(h, "sends no VLAN tags; remove %s, or %s or %q", at("traffic.vlan"), useOwn, experiment.TRex)
	case slices.Min(s.Sizes) != slices.Max(s.Sizes) && !p.mixes:
		return k.refuse(h, "sends one size; set %s to the mix's mean, %.0f, or %s or %q",
			at("traffic.size"), s.Sizes.Mean(), useOwn, experiment.TRex)
	case slices.Max(s.Sizes) > p.maxSize:
		return k.refuse(h, "sends frames of at most %d bytes; lower %s, or %s", p.maxSize, at("traffic.size"), useOwn)
	case s.Flows > p.maxFlows:
		return k.refuse(h, "sends at most %d flows; lower %s, or %s or %q", p.maxFlows, at("traffic.flows"), useOwn, experiment.TRex)
	case s.Random:
		return k.refuse(h, `only counts through its ranges; set %s to "sequential", or %s`, at("traffic.spread"), useOwn)
	case s.ToRoutes:
		return k.refuse(h, "sends to one range of addresses; set %s to a prefix, or %s", at("traffic.dst"), useOwn)
	case s.DSCP != 0:
		return k.refuse(h, "sets no DSCP for Twice; remove %s, or %s", at("traffic.dscp"), useOwn)
	case s.Trains:
		return k.refuse(h, "sends no trains; remove %s, or %s", at("traffic.trains"), useOwn)
	case s.Args != "" && h.Generator != experiment.PktGen:
		return k.refuse(h, "got its arguments when it was started; remove %s", at("traffic.args"))
	case lacksMAC && (p.ownsPort || h.NoAgent):
		return k.refuse(h, "can't ask for the gateway's MAC address; give the device's mac (and mac_out for the way back)")
	}
	if _, err := netmap.ParseArgs(s.Args); err != nil {
		return fault.Inputf("%s: %w", at("traffic.args"), err)
	}
	frames := s.Frames(s.Src, s.Dst)
	if frames.Check() != nil { // it says why when the trial opens
		return nil
	}
	grid, err := frames.Grid(p.counting(s.IP))
	if err != nil {
		return k.refuse(h, "can't send %s: %v", at("traffic.flows"), err)
	}
	d := k.Case.Device
	mayKeepState := d.Stateful || d.NAT || d.Ruleset != ""
	if h.Generator == experiment.PktGen && mayKeepState && !netmap.SumsHold(s.IP, grid) {
		remedy := fmt.Sprintf(`give traffic.src a prefix with %d addresses or more, such as "198.18.128.0/17"`, s.Flows)
		if s.IP == 6 {
			remedy = "set traffic.ip to 4"
		}
		return k.refuse(h, "gets UDP checksums wrong for these flows, and a firewall keeps no state for such frames; %s, or %s",
			remedy, useOwn)
	}
	return nil
}
