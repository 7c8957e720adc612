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
	"twice/internal/plan/path"
)

// rig is one trial's namespaces:
//
//	source          dut           sink
//	  src0 ──── in0     out0 ──── sink0
type rig struct {
	path    *path.Path
	nodes   []*lab.Node
	spaces  []*Namespace
	threads []int // that forward for the device
	perCore int   // how many of them share a core
}

func (l *localLab) Start(ctx context.Context, p *path.Path, _ string) (lab.Rig, error) {
	r, cpus := &rig{path: p, spaces: make([]*Namespace, len(p.Hops))}, l.placement(p.Case)
	for _, h := range p.Hops {
		spec := *h.Host
		spec.CPUs = cpus[h.Name]
		r.nodes = append(r.nodes, &lab.Node{Spec: &spec})
	}
	if err := r.start(ctx, !l.info.SharedCore && p.Device != nil); err != nil {
		return nil, errors.Join(err, r.Stop())
	}
	return r, nil
}

func (r *rig) start(ctx context.Context, ownCore bool) error {
	var starts errgroup.Group
	for i, n := range r.nodes {
		starts.Go(func() (err error) {
			if r.spaces[i], err = Spawn(ctx, n.Spec.Name, n.Spec.CPUs); err == nil {
				n.Host = r.spaces[i].Agent
			}
			return err
		})
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	for i, h := range r.path.Hops[1:] {
		if err := Join(r.spaces[i], r.path.Hops[i], r.spaces[i+1], h, len(r.nodes[0].Spec.CPUs)); err != nil {
			return err
		}
	}
	if !ownCore {
		return nil
	}
	err := r.isolate(r.nodes[1].Spec.CPUs)
	// A search is misled by frames that pile up behind other work. In turns, though,
	// each case's thread would cut short the drain of the one before.
	for i := 0; !r.path.Kind.Steady && i < len(r.threads); i++ {
		sched.Hasten(r.threads[i])
	}
	return err
}

// MAC reads an address of package path.
func MAC(text string) net.HardwareAddr {
	mac, _ := net.ParseMAC(text)
	return mac
}

// Join connects a hop to the next by a veth pair, and brings it up.
func Join(a *Namespace, from *path.Hop, b *Namespace, to *path.Hop, queues int) error {
	aPort, bPort := cmp.Or(from.Out, from.Port), cmp.Or(to.In, to.Port)
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr, attrs.MTU = aPort, MAC(cmp.Or(from.MACOut, from.MAC)), from.MTU
	attrs.NumRxQueues, attrs.NumTxQueues = queues, queues
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerHardwareAddr, pair.PeerNamespace = bPort, MAC(to.MAC), netlink.NsPid(b.Pid)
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
	source, dut := r.path.Hops[0], r.path.Device
	r.perCore = 1
	r.threads, err = isolate(r.spaces[0], source.Port, r.spaces[1], dut.In, cpus)
	if err != nil || !r.path.Case.BothWays() {
		return err
	}
	next := r.path.Hops[2]
	back, err := isolate(r.spaces[2], cmp.Or(next.In, next.Port), r.spaces[1], dut.Out, cpus)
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
		for _, name := range hostWide(r.path.Case.Tuning[n.Spec.Name]) {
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

func (*localLab) adapt() error { return nil }

func checkSystem(*experiment.Case) error { return nil }
