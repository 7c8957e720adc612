package traffic

import (
	"context"
	"strconv"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/lab/netconf"
	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/sink"
	"twice/internal/plan/device"
)

// server is the controller's end of a port of TRex or Pktgen.
type server struct {
	node  *lab.Node
	agent host.Served
	mac   string
	what  sending
}

func dialServer(ctx context.Context, n *lab.Node) (s server, err error) {
	if s.agent, err = agentOf(n); err != nil {
		return s, err
	}
	id, err := strconv.Atoi(n.Spec.Port)
	if err != nil {
		return s, failed(n, err)
	}
	s.node = n
	if s.mac, err = openServer.Call(ctx, s.agent.Conn(), serverAddress{n.Spec.Generator, n.Spec.Control, id}); err != nil {
		return s, err
	}
	if n.Spec.MAC != "" && !strings.EqualFold(n.Spec.MAC, s.mac) {
		return s, failed(n, fault.Inputf("its port %d has the address %s, not %s; correct mac at %s",
			id, s.mac, n.Spec.MAC, n.Spec.Place))
	}
	return s, nil
}

func openServerSource(ctx context.Context, n *lab.Node, what sending) (sender, error) {
	s, err := dialServer(ctx, n)
	s.what = what
	if err != nil || !what.Guarded {
		return s, err
	}
	// Some drivers share the port with the kernel, which knows it by another name.
	ports, err := netconf.Ports(ctx, n.Host)
	for name, p := range ports {
		if err == nil && strings.EqualFold(p.MAC, s.mac) {
			err = netconf.Guard(ctx, n.Host, true, name)
		}
	}
	return s, err
}

func (s server) Mode() Mode { return Mode{Name: s.node.Spec.Generator} }

func (s server) send(ctx context.Context, o tally.Order) (tally.Run, error) {
	if o.Start != 0 {
		o.Start = s.agent.ToHost(o.Start)
	}
	r, err := sendServer.Call(ctx, s.agent.Conn(), serverOrder{s.what, o})
	r.Start, r.End = s.agent.FromHost(r.Start), s.agent.FromHost(r.End)
	for i, p := range r.Line {
		r.Line[i].At = s.agent.FromHost(p.At)
	}
	return r, err
}

func (s server) Counters(ctx context.Context) (device.Counters, error) {
	c, err := countServer.Call(ctx, s.agent.Conn(), struct{}{})
	port := s.node.Spec.Port
	return device.Counters{
		port + device.TxPackets: c.Sent,
		port + device.TxDropped: c.Unsent,
		port + device.RxPackets: c.Received,
		port + device.RxMissed:  c.Missed,
	}, err
}

type countedSink struct {
	*timedSink
	Counted
}

func openServerSink(ctx context.Context, n *lab.Node, c sink.Config) (Sink, error) {
	s, err := dialServer(ctx, n)
	if err != nil {
		return nil, err
	}
	count := func(ctx context.Context) (arrived, error) {
		c, err := countServer.Call(ctx, s.agent.Conn(), struct{}{})
		return arrived{Point: tally.Point{At: s.agent.FromHost(c.At), Frames: c.Received}}, err
	}
	mode := Mode{Name: n.Spec.Generator, Fallback: countsAll}
	return countedSink{&timedSink{mode: mode, streams: c.Streams, count: count}, s}, nil
}
