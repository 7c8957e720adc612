package guest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/host"
	"twice/internal/lab/local"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
)

// rig is one trial's guest and its testers.
type rig struct {
	lab     *guestLab
	c       *experiment.Case
	nodes   []*lab.Node
	dut     *lab.Node
	testers []*local.Namespace

	taps    qemu.Files
	files   qemu.Files // until QEMU has them
	console *os.File
	machine *qemu.Machine
	ssh     *sshLink // to a disk's system
}

func (l *guestLab) Start(ctx context.Context, p *path.Path, dir string) (lab.Rig, error) {
	r := &rig{lab: l, c: p.Case}
	if err := r.start(ctx, p, dir); err != nil {
		if ctx.Err() == nil {
			err = r.Explain(err)
		}
		return nil, errors.Join(err, r.Stop())
	}
	return r, nil
}

// add makes a hop's host, unless it is the guest.
func (r *rig) add(ctx context.Context, h *path.Hop, cpus placement) error {
	n := &lab.Node{Spec: new(*h.Host)}
	r.nodes = append(r.nodes, n)
	n.Spec.CPUs = map[string][]int{experiment.Source: cpus.source, experiment.Peer: cpus.sink, experiment.Sink: cpus.sink}[h.Name] // the guest numbers its own
	if h.Name == experiment.DUT {
		r.dut = n
		return nil
	}
	space, err := local.Spawn(ctx, h.Name, n.Spec.CPUs)
	if err == nil {
		n.Host, r.testers = space.Agent, append(r.testers, space)
	}
	return err
}

func (r *rig) start(ctx context.Context, way *path.Path, dir string) error {
	vm := r.lab.dut.VM
	cpus, queues := shape(vm, r.c)
	p := r.lab.place(r.lab.reserved, cpus)
	for _, h := range way.Hops {
		if err := r.add(ctx, h, p); err != nil {
			return err
		}
	}
	if way.Device == nil {
		return local.Join(r.testers[0], way.Hops[0], r.testers[1], way.Receiver, len(p.source))
	}

	config := qemu.Config{KVM: r.lab.kvm, CPUs: cpus, Memory: vm.Memory, NIC: vm.NIC, Args: vm.Args}
	for i, mac := range []string{way.Device.MAC, way.Device.MACOut}[:min(2, len(r.testers))] {
		port, err := r.cable(r.testers[i], way.Hops[2*i], mac, queues)
		if err != nil {
			return err
		}
		config.Ports = append(config.Ports, port)
	}
	if way.Peer != nil {
		if err := local.Join(r.testers[1], way.Peer, r.testers[2], way.Receiver, 1); err != nil {
			return err
		}
	}
	image, format, err := r.lab.image(r.c)
	if err == nil {
		image, err = filepath.Abs(image)
	}
	if err == nil {
		err = os.MkdirAll(dir, 0o777)
	}
	if err == nil {
		r.console, err = os.Create(filepath.Join(dir, experiment.DUT+".console.log"))
	}
	if err != nil {
		return err
	}
	on := qemu.CPUs{Guest: p.guest, IO: p.io}
	if format.Disk() {
		config.Disk, config.DiskFormat = image, string(format)
		return r.bootDisk(ctx, config, on, dir)
	}
	if err := r.bootKernel(ctx, config, on, image); err != nil {
		return err
	}
	return r.rename(ctx, path.InPort, path.OutPort)
}

// rename gives the guest's ports the names that the case asks for. They have
// the given ones now.
func (r *rig) rename(ctx context.Context, in, out string) error {
	spec, asked := r.dut.Spec, r.c.Device
	spec.In = cmp.Or(asked.In, in)
	if spec.Out != "" {
		spec.Out = cmp.Or(asked.Out, out)
	}
	script, err := device.Rename(r.dut.Host.Info().System, [2]string{in, spec.In}, [2]string{out, spec.Out})
	if script == "" {
		return err
	}
	if _, err := host.Output(ctx, r.dut.Host, "set -e\n"+script); err != nil {
		return fault.Inputf("naming the guest's ports %s and %s: %w; its system may use such a name itself", spec.In, spec.Out, err)
	}
	return nil
}

func (r *rig) Nodes() []*lab.Node { return r.nodes }

// Restart has nothing to do for a guest that booted for this trial, unless its
// disk may have been changed since.
func (r *rig) Restart(ctx context.Context, log io.Writer) error {
	if r.ssh == nil {
		return nil
	}
	return r.Explain(r.reboot(ctx, log))
}

func (r *rig) DeviceTime() (ran, waited time.Duration, err error) {
	if r.machine == nil {
		return 0, 0, errors.ErrUnsupported
	}
	if ran, waited, err = r.machine.Time(); err != nil && r.machine.Err() != nil {
		err = errors.ErrUnsupported // the trial fails for the better reason
	}
	return ran, waited, err
}

// Explain puts what became of the guest in place of its symptoms, and adds the
// end of the console.
func (r *rig) Explain(err error) error {
	if err == nil || lab.HasConsole(err) || r.machine == nil {
		return err
	}
	if errors.Is(err, host.ErrLost) {
		r.machine.Ends(context.Background(), time.Second) // its connections close before it is seen to end
	}
	var silent error
	if dut, ok := r.dut.Host.(host.Remote); ok {
		silent = dut.Err()
	}
	switch gone := r.machine.Err(); {
	case gone != nil:
		err = gone
	case errors.Is(silent, host.ErrSilent):
		err = fault.Devicef("the guest hangs: %w", silent)
	case fault.Of(err) != fault.Device || r.dut.Host != nil && silent == nil:
		return err
	}
	return lab.WithConsole(err, "the guest", r.console.Name(), cmp.Or(r.machine.LastLines(), "(it printed nothing)"))
}

func (r *rig) Stop() error {
	var stops errgroup.Group
	for _, space := range r.testers {
		stops.Go(space.Close)
	}
	r.files.Close()
	defer r.taps.Close()
	var err error
	if r.machine != nil {
		err = r.machine.Close()
	}
	// With the guest gone, hanging up on it can only fail.
	if r.ssh != nil {
		r.ssh.close()
	} else if r.dut != nil && r.dut.Host != nil {
		r.dut.Host.Close()
	}
	if r.console != nil {
		err = errors.Join(err, r.console.Close())
	}
	return errors.Join(err, stops.Wait())
}
