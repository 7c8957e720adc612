// Package traffic gives the controller the generators and sinks on a lab's
// hosts, whichever program they are. All times are by the controller's clock.
package traffic

import (
	"context"

	"twice/internal/device"
	"twice/internal/experiment"
	"twice/internal/fault"
	"twice/internal/generator"
	"twice/internal/host"
	"twice/internal/lab"
	"twice/internal/sink"
)

// Source sends frames from one port. It lasts until its host's trial ends.
type Source interface {
	// Send blocks until the slices have been sent, and reports on each.
	Send(ctx context.Context, slices []generator.Slice) ([]generator.Sent, error)
	Mode() Mode
}

// Sink counts frames at one port. It lasts until its host's trial ends.
type Sink interface {
	// Read returns the counts of slices. With take, they start from zero again.
	Read(ctx context.Context, ids []uint16, take bool) (sink.Counts, error)
	Mode() Mode
}

// Mode is how a source or sink works, which changes what it can reach.
type Mode struct {
	Name     string
	Fallback string // why it is not the best, or ""
}

// Check says why a lab's generators can't do what a case asks. It touches no host.
func Check(l *experiment.Lab, m experiment.Measure, c *experiment.Case) error {
	for _, s := range c.Streams {
		if s.Args != "" && m.SendsFrames() {
			return fault.Inputf("%s is for an outside generator, and this lab uses Twice's own; remove it", c.At("traffic.args"))
		}
	}
	return nil
}

// OpenSource starts the node's generator.
func OpenSource(ctx context.Context, n *lab.Node, c generator.Config, args string) (Source, error) {
	a, err := agentOf(n)
	if err != nil {
		return nil, err
	}
	mode, err := openSource.Call(ctx, a.Conn(), c)
	return ownSource{a, mode}, err
}

// OpenSink starts the node's sink.
func OpenSink(ctx context.Context, n *lab.Node, c sink.Config) (Sink, error) {
	a, err := agentOf(n)
	if err != nil {
		return nil, err
	}
	mode, err := openSink.Call(ctx, a.Conn(), c)
	return ownSink{a, mode}, err
}

func agentOf(n *lab.Node) (*host.Agent, error) {
	a, ok := n.Host.(*host.Agent)
	if !ok {
		return nil, fault.Unsupportedf("host %s: Twice's own generator and sink need its agent there; install Twice on that host, or name another generator in the lab file", n.Spec.Name)
	}
	return a, nil
}

// Counted is a Source or Sink that counts its port itself, as the kernel can't.
type Counted interface {
	// Counters has the keys of netconf.Count.
	Counters(ctx context.Context) (device.Counters, error)
}

// OwnsPort reports whether a host's generator takes the port from the kernel,
// so that Twice neither sees nor configures it.
func OwnsPort(h *experiment.Host) bool { return h.Generator == "trex" || h.Generator == "dpdk-pktgen" }
