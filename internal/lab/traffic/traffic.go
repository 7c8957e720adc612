// Package traffic gives the controller the generators and sinks on a lab's
// hosts, whichever program they are. All times are by the controller's clock.
package traffic

import (
	"context"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/packet/generator"
	"twice/internal/packet/sink"
	"twice/internal/plan/device"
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
	Fallback string // why it is not the best, or what it does otherwise than asked, or ""
	// Consumes is set for a sink that keeps the frames from its host's stack.
	Consumes bool
}

// OpenSource starts the node's generator.
func OpenSource(ctx context.Context, n *lab.Node, c generator.Config, args string) (Source, error) {
	if n.Spec.Outside() {
		return openOutsideSource(ctx, n, c, args)
	}
	a, err := agentOf(n)
	if err != nil {
		return nil, err
	}
	mode, err := OpenSourceMethod.Call(ctx, a.Conn(), c)
	return ownSource{a, mode}, err
}

// OpenSink starts the node's sink.
func OpenSink(ctx context.Context, n *lab.Node, c sink.Config) (Sink, error) {
	if n.Spec.Outside() {
		return programs[n.Spec.Generator].sink(ctx, n, c)
	}
	a, err := agentOf(n)
	if err != nil {
		return nil, err
	}
	mode, err := OpenSinkMethod.Call(ctx, a.Conn(), c)
	return ownSink{a, mode, c.Streams}, err
}

func agentOf(n *lab.Node) (host.Served, error) {
	a, ok := n.Host.(host.Served)
	if !ok {
		return nil, fault.Unsupportedf("host %s: its generator needs Twice's agent there; "+
			"install Twice on that host, or set generator = %q in the lab file", n.Spec.Name, experiment.PktGen)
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
func OwnsPort(h *experiment.Host) bool { return programs[h.Generator].ownsPort }
