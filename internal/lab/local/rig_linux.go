package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"twice/internal/base/fault"
	"twice/internal/base/sched"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/plan/device"
)

// rig is one trial's namespaces:
//
//	source          dut           sink
//	  src0 ──── in0     out0 ──── sink0
type rig struct {
	c       *experiment.Case
	nodes   []*lab.Node
	spaces  []*Namespace
	threads []int // that forward for the device
	perCore int   // how many of them share a core
}

func (l *localLab) Start(ctx context.Context, c *experiment.Case, _ string) (lab.Rig, error) {
	sourceCPUs, dutCPUs, sinkCPUs := l.placement(c)
	source := &experiment.Host{Name: experiment.Source, Port: SourcePort, CPUs: sourceCPUs}
	dut := &experiment.Host{Name: experiment.DUT, In: InPort, Out: OutPort, CPUs: dutCPUs}
	sink := &experiment.Host{Name: experiment.Sink, Port: SinkPort, CPUs: sinkCPUs}
	specs := []*experiment.Host{source, dut, sink}
	switch c.Device.Mode {
	case experiment.Wire:
		specs = []*experiment.Host{source, sink}
	case experiment.Receive:
		specs, dut.Out = specs[:2], ""
	}
	r := &rig{c: c, spaces: make([]*Namespace, len(specs))}
	var starts errgroup.Group
	for i, spec := range specs {
		starts.Go(func() (err error) {
			r.spaces[i], err = Spawn(ctx, spec.Name, spec.CPUs)
			return err
		})
	}
	err := starts.Wait()
	if err == nil {
		for i, spec := range specs {
			r.nodes = append(r.nodes, &lab.Node{Spec: spec, Host: r.spaces[i].Agent})
		}
		err = r.wire(len(sourceCPUs))
	}
	if err == nil && !l.info.SharedCore && c.Device.Mode != experiment.Wire {
		err = r.isolate(dutCPUs)
	}
	if err != nil {
		return nil, errors.Join(err, r.Stop())
	}
	return r, nil
}

// wire joins each host to the next.
func (r *rig) wire(queues int) error {
	for i := range len(r.nodes) - 1 {
		left, right := r.nodes[i].Spec, r.nodes[i+1].Spec
		err := Join(r.spaces[i], cmp.Or(left.Port, left.Out), r.spaces[i+1], cmp.Or(right.Port, right.In), r.c.MTU(), queues)
		if err != nil {
			return err
		}
	}
	return nil
}

// MAC returns the address of a port in labs that Twice builds.
func MAC(port string) net.HardwareAddr {
	link := map[string][2]byte{SourcePort: {0, 2}, InPort: {0, 1}, OutPort: {1, 1}, SinkPort: {1, 2}}[port]
	if link == [2]byte{} {
		return nil
	}
	return net.HardwareAddr{2, 0, 0, 0, link[0], link[1]}
}

// Join connects two namespaces by a veth pair, and brings it up. An mtu of 0 is the default.
func Join(a *Namespace, aPort string, b *Namespace, bPort string, mtu, queues int) error {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr, attrs.MTU = aPort, MAC(aPort), mtu
	attrs.NumRxQueues, attrs.NumTxQueues = queues, queues
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerHardwareAddr, pair.PeerNamespace = bPort, MAC(bPort), netlink.NsPid(b.Pid)
	if err := a.Links.LinkAdd(pair); err != nil {
		return fault.Unsupportedf("can't make a veth pair (%w); load the module as root with 'modprobe veth'", err)
	}
	peer, err := b.Links.LinkByName(bPort)
	if err == nil {
		err = errors.Join(a.Links.LinkSetUp(pair), b.Links.LinkSetUp(peer))
	}
	if err != nil {
		return fmt.Errorf("bringing up %s and %s: %w", aPort, bPort, err)
	}
	return nil
}

func (r *rig) isolate(cpus []int) (err error) {
	r.perCore = 1
	if r.threads, err = isolate(r.spaces[0], SourcePort, r.spaces[1], InPort, cpus); err != nil || !r.c.BothWays() {
		return err
	}
	back, err := isolate(r.spaces[2], SinkPort, r.spaces[1], OutPort, cpus)
	r.threads, r.perCore = append(r.threads, back...), 2
	return err
}

func (r *rig) Nodes() []*lab.Node { return r.nodes }

// DeviceTime gives the mean over the device's cores.
func (r *rig) DeviceTime() (ran, waited time.Duration, err error) {
	if len(r.threads) == 0 {
		return 0, 0, errors.ErrUnsupported
	}
	ran, waited, err = sched.Time(r.threads)
	// Threads that share a core wait for each other, which is no disturbance.
	waited -= time.Duration(r.perCore-1) * ran
	cores := time.Duration(len(r.threads) / r.perCore)
	return ran / cores, waited / cores, err
}

// Restart has nothing to restart, as the namespaces are new. What they don't
// contain must be put back, though.
func (r *rig) Restart(ctx context.Context, _ io.Writer) error {
	for _, n := range r.nodes {
		for _, name := range hostWide(r.c.Tuning[n.Spec.Name]) {
			path, _ := device.SysctlPath(name)
			old, err := os.ReadFile(path)
			if err != nil {
				return fault.Inputf("sysctl %s: %w; check its name with 'sysctl -a'", name, err)
			}
			script := "printf %s " + shell.Quote(string(old)) + " > " + shell.Quote(path)
			if err := n.Host.Journal(ctx, host.Undo{What: "sysctl " + name, Script: script}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *rig) Stop() error {
	var stops errgroup.Group
	for _, n := range r.spaces {
		if n != nil {
			stops.Go(n.Close)
		}
	}
	return stops.Wait()
}
