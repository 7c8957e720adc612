package lab

import (
	"context"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/plan/device"
)

// Node is one host of a rig.
type Node struct {
	// Spec has the name, ports, CPUs and commands, also in labs that Twice builds.
	Spec *experiment.Host
	// Host is nil where Twice may not touch the machine, and a *host.Agent
	// where the agent runs.
	Host host.Host
	// Counting has the CPUs on which its sink counts, where those are not Spec's.
	Counting []int

	// The trial fills these in.
	Ports map[string]device.Port
	Log   io.Writer
}

// SinkCPUs returns the CPUs for a sink on this host.
func (n *Node) SinkCPUs() []int {
	if n.Counting != nil {
		return n.Counting
	}
	return n.Spec.CPUs
}

// Speed returns that of a tester's port in bits a second, or 0 unless it is physical.
func (n *Node) Speed() float64 {
	if n == nil || !n.Ports[n.Spec.Port].Physical {
		return 0
	}
	return n.Ports[n.Spec.Port].Speed
}

// Nodes is the hosts of a trial that Twice can reach.
type Nodes []*Node

// Named returns a host, or nil.
func (nodes Nodes) Named(name string) *Node {
	if i := slices.IndexFunc(nodes, func(n *Node) bool { return n.Spec.Name == name }); i >= 0 {
		return nodes[i]
	}
	return nil
}

// SyncClocks sets the hosts' clocks against the controller's.
func (nodes Nodes) SyncClocks(ctx context.Context) error {
	return All(nodes, func(n *Node) error {
		if h, ok := n.Host.(host.Served); ok {
			return h.SyncClock(ctx)
		}
		return nil
	})
}

// RoundTrip bounds the time of a call to the furthest agent, where it is on another machine.
func (nodes Nodes) RoundTrip() (longest time.Duration) {
	for _, n := range nodes {
		if h, ok := n.Host.(host.Served); ok {
			longest = max(longest, 2*h.ClockError())
		}
	}
	return longest
}

// All calls fn for every element at once, waits, and returns the first error.
func All[T any](list []T, fn func(T) error) error {
	var calls errgroup.Group
	for _, element := range list {
		calls.Go(func() error { return fn(element) })
	}
	return calls.Wait()
}
