package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"

	"twice/internal/base/fault"
	"twice/internal/base/sched"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/host"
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
	machine *host.Agent // or nil
	threads []int       // that forward for the device
	perCore int         // how many of them share a core
}

func (l *localLab) Start(ctx context.Context, p *path.Path, _ string) (lab.Rig, error) {
	r := &rig{path: p, nodes: l.nodesOf(p), spaces: make([]*Namespace, len(p.Hops))}
	if l.info.SharedCore { // counting replies would take the core that both sends and forwards
		r.nodes[0].Counting = r.nodes[len(r.nodes)-1].Spec.CPUs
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
	if inUserNamespace() {
		r.spareTesters()
	}
	if !ownCore {
		return nil
	}
	err := r.isolate(r.nodes[1].Spec.CPUs)
	// A search is misled by frames that pile up behind other work. Steady loads take turns,
	// though, where a hastened thread would cut short the drain of the case before.
	if !r.path.Kind.Steady {
		for _, thread := range r.threads {
			sched.Hasten(thread)
		}
	}
	return err
}

// spareTesters keeps the load from the IP stacks that have no use for it.
// Where the kernel lacks the filter, the counts are the same, and busy-cpu tells of the waste.
func (r *rig) spareTesters() {
	for i, h := range r.path.Hops {
		if h.Port != "" && !h.Addressed() && len(r.path.Case.Steps[h.Name]) == 0 {
			_ = r.spaces[i].discardIPv4(h.Port)
		}
	}
}

// MAC reads an address of package path.
func MAC(text string) net.HardwareAddr {
	mac, _ := net.ParseMAC(text)
	return mac
}

// Join connects a hop to the next by a veth pair, and brings it up.
func Join(a *Namespace, from *path.Hop, b *Namespace, to *path.Hop, queues int) error {
	near, far := ends(from, to)
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.HardwareAddr, attrs.MTU = near.port, MAC(near.mac), from.MTU
	attrs.NumRxQueues, attrs.NumTxQueues = queues, queues
	pair := netlink.NewVeth(attrs)
	pair.PeerName, pair.PeerHardwareAddr, pair.PeerNamespace = far.port, MAC(far.mac), netlink.NsPid(b.Pid)
	if err := a.Links.LinkAdd(pair); err != nil {
		return fault.Unsupportedf("can't make a veth pair (%w); load the module as root with 'modprobe veth'", err)
	}
	peer, err := b.Links.LinkByName(far.port)
	if err == nil {
		err = errors.Join(a.Links.LinkSetUp(pair), b.Links.LinkSetUp(peer))
	}
	if err != nil {
		return fmt.Errorf("bringing up %s and %s: %w", near.port, far.port, err)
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
	_, next := ends(dut, r.path.Hops[2])
	back, err := isolate(r.spaces[2], next.port, r.spaces[1], dut.Out, cpus)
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

func (r *rig) CoreTimes() (map[int]time.Duration, error) {
	if len(r.threads) == 0 {
		return nil, nil
	}
	times, cpus := map[int]time.Duration{}, r.nodes[1].Spec.CPUs
	for i := range r.threads {
		ran, _, err := sched.Time(r.threads[i : i+1])
		if err != nil {
			return nil, err
		}
		times[cpus[i%len(cpus)]] += ran
	}
	return times, nil
}

// Restart has nothing to restart, as the namespaces are new.
func (r *rig) Restart(context.Context, io.Writer) error { return nil }

func (r *rig) Machine(ctx context.Context) (host.Host, error) {
	if r.machine != nil {
		return r.machine, nil
	}
	// Its journal is on disk, so the next such run undoes what even a killed agent left.
	machine, err := host.Start(ctx, "machine", exec.Command("/proc/self/exe", "agent"))
	if err != nil {
		return nil, err
	}
	r.machine = machine
	return machine, machine.Begin(ctx, host.Trial{})
}

func (r *rig) Stop() error {
	var stops errgroup.Group
	if r.machine != nil {
		stops.Go(func() error {
			_, err := r.machine.End(context.Background(), nil, "")
			return errors.Join(err, r.machine.Close())
		})
	}
	for _, n := range r.spaces {
		if n != nil {
			stops.Go(n.Close)
		}
	}
	return stops.Wait()
}

func (l *localLab) adapt() error {
	if l.HostWide && inUserNamespace() {
		return fault.Inputf("--host-wide changes this whole machine, which takes root; run as root, or %s", elsewhere)
	}
	return nil
}

func checkSystem(*experiment.Case) error { return nil }
