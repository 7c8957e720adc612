package path

import (
	"cmp"
	"slices"

	"twice/internal/experiment"
)

// The ports of labs that Twice builds.
const (
	SourcePort, SourceMAC = "src0", "02:00:00:00:00:02"
	InPort, InMAC         = "in0", "02:00:00:00:00:01"
	OutPort, OutMAC       = "out0", "02:00:00:00:01:01"
	SinkPort, SinkMAC     = "sink0", "02:00:00:00:01:02"

	peerInMAC, peerOutMAC = "02:00:00:00:02:02", "02:00:00:00:02:01"
)

// Built lists the hosts that such a lab can have.
var Built = []string{experiment.Source, experiment.DUT, experiment.Peer, experiment.Sink}

// hosts returns those that take part in a case.
func (l Lab) hosts(c *experiment.Case) []*experiment.Host {
	hosts := slices.Clone(l.Hosts)
	if l.Own {
		hosts = l.built(c)
	}
	return slices.DeleteFunc(hosts, func(h *experiment.Host) bool {
		return h.Name == experiment.DUT && c.Device.Mode == experiment.Wire
	})
}

// built lays out a lab of Twice's making.
func (l Lab) built(c *experiment.Case) []*experiment.Host {
	source, dut, sink := l.given(experiment.Source), l.given(experiment.DUT), l.given(experiment.Sink)
	source.Port, source.MAC = SourcePort, SourceMAC
	sink.Port, sink.MAC = SinkPort, SinkMAC
	// The system on a guest's disk names its ports itself.
	dut.In, dut.MAC = cmp.Or(dut.In, c.Device.In, InPort), cmp.Or(dut.MAC, InMAC)
	if c.Device.Mode == experiment.Receive {
		return []*experiment.Host{source, dut}
	}
	dut.Out, dut.MACOut = cmp.Or(dut.Out, c.Device.Out, OutPort), cmp.Or(dut.MACOut, OutMAC)
	if !l.peer || c.Device.Mode == experiment.Wire {
		return []*experiment.Host{source, dut, sink}
	}
	peer := l.given(experiment.Peer)
	peer.In, peer.MAC, peer.Out, peer.MACOut = InPort, peerInMAC, OutPort, peerOutMAC
	return []*experiment.Host{source, dut, peer, sink}
}

// given returns a copy of what is known of a host.
func (l Lab) given(name string) *experiment.Host {
	if i := slices.IndexFunc(l.Hosts, func(h *experiment.Host) bool { return h.Name == name }); i >= 0 {
		return new(*l.Hosts[i])
	}
	return &experiment.Host{Name: name}
}
