package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"slices"
	"time"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/lab"
	"twice/internal/lab/guest/initramfs"
	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/host"
	"twice/internal/lab/local"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/results"
)

// How long a guest has to come up, unless TWICE_BOOT_TIMEOUT says otherwise.
const (
	kernelBootTimeout = 2 * time.Minute
	diskBootTimeout   = 10 * time.Minute
)

type guestLab struct {
	Options
	dut        *experiment.Host
	info       lab.Info
	program    string
	kvm, vhost bool
	boot       time.Duration // 0 for the defaults
	cores      []int         // that this process may use
	most       int           // CPUs of the largest guest
	reserved   []int
}

// New returns the lab of a lab file whose device has a vm. To start a rig, the
// process must be local.Privileged.
func New(o Options) (_ lab.Lab, err error) {
	if runtime.GOARCH != "amd64" {
		return nil, fault.Unsupportedf("guests need an x86-64 controller; on %s, start them yourself and reach them with ssh", runtime.GOARCH)
	}
	if o.Progress == nil {
		o.Progress = io.Discard
	}
	l := &guestLab{Options: o, dut: o.File.Host(experiment.DUT), info: lab.Info{
		Name: "guest", Hosts: path.Built, Speed: o.File.Speed, Live: 1, Own: true, Boots: true,
		Duration: time.Second, Overhead: 3 * time.Second, Reboots: 1,
	}}
	if err := checkFile(o.File); err != nil {
		return nil, err
	}
	if l.boot, err = host.Setting("TWICE_BOOT_TIMEOUT", 0); err != nil {
		return nil, err
	}
	if l.cores, err = local.Cores(); err != nil {
		return nil, err
	}
	if l.program, err = qemu.Find(); err != nil {
		return nil, err
	}
	l.most = cmp.Or(l.dut.VM.CPUs, 1)
	for _, c := range o.Cases {
		l.most = max(l.most, c.Device.Cores)
	}
	if err := l.accelerate(); err != nil {
		return nil, err
	}
	l.allowForDisks()
	switch p := l.place(l.cores, l.most); {
	case len(p.guest) < l.most && !l.kvm:
		l.note("The guest's %d CPUs take turns on %d of this machine's, so their number says nothing about scaling.", l.most, len(p.guest))
	case slices.Contains(p.guest, p.io[0]):
		l.note("QEMU moves the frames on the guest's own cores, so rates include that work. With %d cores it would have one to itself.", coresWanted(l.most))
	}
	l.info.SharedCore = len(l.cores) < 2
	if cache, err := initramfs.DefaultCache(); err == nil {
		cache.Prune()
	}
	return l, nil
}

func (l *guestLab) note(format string, args ...any) {
	l.info.Notes = append(l.info.Notes, fmt.Sprintf(format, args...))
}

// accelerate chooses between KVM and emulation.
func (l *guestLab) accelerate() error {
	chosen, remedy := qemu.Accelerator(l.dut.VM.Args), results.Emulated.Traits().Remedy
	if chosen == "" || chosen == "kvm" {
		err := qemu.ProbeKVM(context.Background(), l.program)
		if l.kvm = err == nil; !l.kvm && chosen == "kvm" {
			return fmt.Errorf("%s: vm.args asks for KVM, which does not work here (%w); take that out to emulate the guest", l.dut.Place, err)
		}
		remedy = fmt.Sprintf("use a machine and an account that can use KVM (here: %v)", err)
	}
	if !l.kvm {
		l.info.Overhead = 10 * time.Second
		d := l.info.Doubts.Raise(results.Emulated, "the guest's CPUs are emulated, so neither its rates nor their ratios are those of real ones")
		d.Remedy = remedy
		return nil
	}
	if qemu.Model(l.dut.VM.NIC) == qemu.Virtio {
		f, err := os.OpenFile(vhostDevice, os.O_RDWR, 0)
		if l.vhost = err == nil; l.vhost {
			return f.Close()
		}
		l.note("The guest's ports work without vhost-net (%v), so they may limit its rate.", err)
	}
	return nil
}

// allowForDisks adds to the mean trial what a whole system takes to boot, and to be set up through sh.
func (l *guestLab) allowForDisks() {
	boot := 25 * time.Second
	if !l.kvm {
		boot = time.Minute
	}
	var total time.Duration
	for _, c := range l.Cases {
		if _, format, err := l.image(c); err == nil && format.Disk() && c.Device.Mode != experiment.Wire {
			if total += boot; bootsTwice(c) {
				total += boot
			}
		}
	}
	l.info.Overhead += total / time.Duration(max(1, len(l.Cases)))
}

func (l *guestLab) place(cores []int, cpus int) placement {
	if p, ok := stated(l.File, cpus); ok {
		return p
	}
	return place(cores, cpus)
}

func (l *guestLab) Info() lab.Info { return l.info }

func (l *guestLab) Close() error { return nil }

func (l *guestLab) Reserve(ctx context.Context) (release func(), err error) {
	want := coresWanted(l.most)
	if _, ok := stated(l.File, l.most); ok {
		want = len(l.cores)
	}
	l.reserved, release, err = local.Reserve(ctx, want, l.Progress)
	return release, err
}

func (l *guestLab) image(c *experiment.Case) (path string, format initramfs.Format, err error) {
	if path = cmp.Or(c.Device.Image, l.dut.VM.Image); path == "" {
		return "", "", fault.Inputf("%s: the guest has nothing to boot; give vm.image there, or dut.image in the experiment", l.dut.Place)
	}
	format, err = initramfs.Identify(path)
	return path, format, err
}

func (l *guestLab) Check(c *experiment.Case) error {
	if err := l.checkTesters(c); err != nil || c.Device.Mode == experiment.Wire {
		return err
	}
	cpus, _ := shape(l.dut.VM, c)
	switch model, have := qemu.Model(l.dut.VM.NIC), len(l.place(l.cores, cpus).guest); {
	case model != qemu.Virtio && max(c.Device.Cores, l.dut.VM.Queues) > 1:
		return fault.Unsupportedf(`%s: the NIC model %s has one queue, too few for dut.cores or vm.queues; use vm.nic = "virtio"`, l.dut.Place, model)
	case l.kvm && have < cpus:
		return fault.Unsupportedf("the guest needs %d cores beside the generator's, and has %d; lower dut.cores or vm.cpus, or use a larger machine", cpus, have)
	}
	_, format, err := l.image(c)
	if errors.Is(err, os.ErrNotExist) { // a bisection has yet to build it
		return nil
	}
	if err != nil {
		return err
	}
	if format.Disk() {
		_, err := shell.Look("ssh")
		return err
	}
	if _, err := kernelCmdline(c, l.kvm); err != nil {
		return err
	}
	for _, tool := range append(l.tools(c, l.info), device.Tool{Name: "busybox", Package: "busybox-static"}) {
		if _, err := shell.Look(tool.Name); err != nil {
			return fault.Unsupportedf("a guest gets this machine's programs, and here %s", tool.Lacking())
		}
	}
	return device.Check(device.Linux, c.Device)
}

// checkTesters keeps the settings of the hosts beside the guest inside their namespaces.
func (l *guestLab) checkTesters(c *experiment.Case) error {
	for _, name := range []string{experiment.Source, experiment.Peer, experiment.Sink} {
		t := c.Tuning[name]
		if len(t.Boot) > 0 || t.NIC.Queues != 0 || t.NIC.CPUs != "" {
			return fault.Unsupportedf("host.%s: beside a guest it is a namespace of this machine, with no boot settings, queues or interrupts of its own; use real hosts", name)
		}
		for _, sysctl := range slices.Sorted(maps.Keys(t.Sysctl)) {
			if device.HostWide(sysctl) {
				return fault.Inputf("%s would change this whole machine, not only the lab; set it for the device, or use real hosts", c.At("host."+name+".sysctl."+sysctl))
			}
		}
	}
	return nil
}
