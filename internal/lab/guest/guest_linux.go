package guest

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/host"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
)

// guest is one host of a trial that QEMU runs.
type guest struct {
	lab   *guestLab
	c     *experiment.Case
	given *experiment.Host // as the lab file has it
	node  *lab.Node
	cpus  qemu.CPUs

	ports []qemu.Port
	feeds []feed     // for each port
	held  qemu.Files // the taps
	files qemu.Files // until QEMU has them

	console *os.File
	machine *qemu.Machine
	ssh     *sshLink // to a disk's system
}

// boot starts the guest on the ports that it was cabled with.
func (g *guest) boot(ctx context.Context, dir string) error {
	image, format, err := imageOf(g.given, g.c)
	if err == nil {
		image, err = filepath.Abs(image)
	}
	if err == nil {
		err = os.MkdirAll(dir, 0o777)
	}
	if err == nil {
		g.console, err = os.Create(filepath.Join(dir, g.given.Name+".console.log"))
	}
	if err != nil {
		return err
	}
	vm := g.given.VM
	config := qemu.Config{KVM: g.lab.kvm, Memory: vm.Memory, NIC: vm.NIC, Args: vm.Args, Ports: g.ports}
	config.CPUs, _ = shape(g.given, g.c)
	if format.Disk() {
		config.Disk, config.DiskFormat = image, string(format)
		return g.bootDisk(ctx, config, dir)
	}
	if err := g.bootKernel(ctx, config, image); err != nil {
		return err
	}
	return g.rename(ctx, path.InPort, path.OutPort)
}

// rename gives the device's ports, now called in and out, the names that the case asks for.
func (g *guest) rename(ctx context.Context, in, out string) error {
	spec, asked := g.node.Spec, g.c.Device
	if spec.Name != experiment.DUT {
		return nil
	}
	spec.In = cmp.Or(asked.In, in)
	if spec.Out != "" {
		spec.Out = cmp.Or(asked.Out, out)
	}
	script, err := device.Rename(g.node.Host.Info().System, [2]string{in, spec.In}, [2]string{out, spec.Out})
	if script == "" {
		return err
	}
	if _, err := host.Output(ctx, g.node.Host, "set -e\n"+script); err != nil {
		return fault.Inputf("naming the guest's ports %s and %s: %w; its system may use such a name itself",
			spec.In, spec.Out, err)
	}
	return nil
}

// failed returns what became of the guest, or nil if it is well.
func (g *guest) failed(symptom error) error {
	if g.machine == nil {
		return nil
	}
	var silent error
	if h, ok := g.node.Host.(host.Remote); ok {
		silent = h.Err()
	}
	if errors.Is(symptom, host.ErrLost) && (g.node.Host == nil || silent != nil) {
		g.machine.Ends(context.Background(), time.Second) // its connections close before it is seen to end
	}
	switch gone := g.machine.Err(); {
	case gone != nil:
		return gone
	case errors.Is(silent, host.ErrSilent):
		return fault.Devicef("the guest hangs: %w", silent)
	case fault.Of(symptom) == fault.Device && (g.node.Host == nil || silent != nil):
		return symptom
	}
	return nil
}

// explain puts what became of the guest in place of its symptoms, and adds the end of the console.
func (g *guest) explain(symptom error) error {
	if symptom == nil || lab.HasConsole(symptom) {
		return symptom
	}
	err := g.failed(symptom)
	if err == nil {
		return symptom
	}
	if g.given.Name != experiment.DUT { // so it never counts against the device
		err = fault.As(fault.Rig, host.Named(g.given.Name, err))
	}
	return lab.WithConsole(err, "the guest", g.console.Name(), cmp.Or(g.machine.LastLines(), "(it printed nothing)"))
}

func (g *guest) stop() (err error) {
	g.files.Close()
	defer g.held.Close()
	if g.machine != nil {
		err = g.machine.Close()
	}
	// With the guest gone, hanging up on it can only fail.
	if g.ssh != nil {
		g.ssh.close()
	} else if g.node.Host != nil {
		g.node.Host.Close()
	}
	if g.console != nil {
		err = errors.Join(err, g.console.Close())
	}
	return err
}
