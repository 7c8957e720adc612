package guest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/local"
	"twice/internal/plan/path"
)

// rig is one trial's guests and namespaces.
type rig struct {
	nodes  []*lab.Node
	guests []*guest
	// spaces has a namespace for each hop but the device: the host itself, or the bridge before its guest.
	spaces map[*path.Hop]*local.Namespace
}

func (l *guestLab) Start(ctx context.Context, p *path.Path, dir string) (lab.Rig, error) {
	r := &rig{spaces: map[*path.Hop]*local.Namespace{}}
	if err := r.start(ctx, l, p, dir); err != nil {
		return nil, errors.Join(err, r.Stop())
	}
	return r, nil
}

func (r *rig) start(ctx context.Context, l *guestLab, way *path.Path, dir string) error {
	cpus, _ := shape(l.dut, way.Case)
	placed := l.place(l.reserved, cpus)
	for _, h := range way.Hops {
		if err := r.add(ctx, l, way.Case, h, placed); err != nil {
			return err
		}
	}
	for i, to := range way.Hops[1:] {
		if err := r.cable(way.Hops[i], to); err != nil {
			return err
		}
	}
	for h, space := range r.spaces {
		if g := r.guest(h.Name); g != nil {
			if err := g.standBehind(space, h); err != nil {
				return err
			}
		}
	}
	booting, bootCtx := errgroup.WithContext(ctx)
	for _, g := range r.guests {
		booting.Go(func() error {
			err := g.boot(bootCtx, dir)
			if bootCtx.Err() != nil {
				return err
			}
			return g.explain(err)
		})
	}
	return booting.Wait()
}

// add makes a hop's namespace, and plans its guest.
func (r *rig) add(ctx context.Context, l *guestLab, c *experiment.Case, h *path.Hop, placed placement) error {
	n := &lab.Node{Spec: new(*h.Host)}
	r.nodes = append(r.nodes, n)
	if h.Name == experiment.DUT {
		n.Spec.CPUs = nil // the guest numbers its own
		cpus := qemu.CPUs{Guest: placed.guest, IO: placed.io}
		r.guests = append(r.guests, &guest{lab: l, c: c, given: l.dut, node: n, cpus: cpus})
		return nil
	}
	cores := placed.sink
	if h.Name == experiment.Source {
		cores = placed.source
	}
	space, err := local.Spawn(ctx, h.Name, cores)
	if err != nil {
		return err
	}
	r.spaces[h] = space
	given := vmOf(l.File, h.Name)
	if given == nil {
		n.Host, n.Spec.CPUs = space.Agent, cores
		return nil
	}
	cpus, queues := shape(given, c)
	n.Spec.CPUs = nil
	for cpu := range min(cpus, queues) { // as each thread needs a queue
		n.Spec.CPUs = append(n.Spec.CPUs, cpu)
	}
	r.guests = append(r.guests, &guest{lab: l, c: c, given: given, node: n, cpus: split(cores, cpus)})
	return nil
}

// guest returns a host's, or nil.
func (r *rig) guest(name string) *guest {
	if i := slices.IndexFunc(r.guests, func(g *guest) bool { return g.given.Name == name }); i >= 0 {
		return r.guests[i]
	}
	return nil
}

// cable joins a hop to the next, by a tap where one is the device.
func (r *rig) cable(from, to *path.Hop) error {
	switch dut := r.guest(experiment.DUT); {
	case to.Name == experiment.DUT:
		return dut.plug(r.spaces[from], from.Port, from.MAC, to.MAC, r.guest(from.Name) != nil)
	case from.Name == experiment.DUT:
		return dut.plug(r.spaces[to], cmp.Or(to.Port, to.In), to.MAC, from.MACOut, r.guest(to.Name) != nil)
	}
	queues := 1
	if from.Name == experiment.Source {
		queues = len(r.nodes[0].Spec.CPUs)
	}
	return local.Join(r.spaces[from], from, r.spaces[to], to, queues)
}

func (r *rig) Nodes() []*lab.Node { return r.nodes }

// Restart has nothing to do for a guest that booted for this trial, unless its
// disk may have been changed since.
func (r *rig) Restart(ctx context.Context, log io.Writer) error {
	return lab.All(r.guests, func(g *guest) error {
		if g.ssh == nil {
			return nil
		}
		return g.explain(g.reboot(ctx, log))
	})
}

func (r *rig) DeviceTime() (ran, waited time.Duration, err error) {
	dut := r.guest(experiment.DUT)
	if dut == nil {
		return 0, 0, errors.ErrUnsupported
	}
	ran, waited, err = dut.machine.Time()
	if err != nil && dut.machine.Err() != nil {
		err = errors.ErrUnsupported // the guest is gone, and the trial will say why
	}
	return ran, waited, err
}

func (r *rig) Missed(name string) (map[string]uint64, error) {
	if g := r.guest(name); g != nil {
		return g.missed()
	}
	return nil, nil
}

func (r *rig) Explain(err error) error {
	for _, g := range r.guests {
		err = g.explain(err)
	}
	return err
}

func (r *rig) Stop() error {
	var stops errgroup.Group
	for _, space := range r.spaces {
		stops.Go(space.Close)
	}
	for _, g := range r.guests {
		stops.Go(g.stop)
	}
	return stops.Wait()
}
