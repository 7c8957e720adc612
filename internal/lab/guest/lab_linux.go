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
	dut        *experiment.Host   // with an empty VM where the file has none
	vms        []*experiment.Host // all that it has
	info       lab.Info
	program    string
	kvm, vhost bool
	boot       time.Duration // 0 for the defaults
	cores      []int         // that this process may use
	most       int           // CPUs of the largest guest
	reserved   []int
}

// New returns the lab of a lab file that has a vm. To start a rig, the
// process must be local.Privileged.
func New(o Options) (_ lab.Lab, err error) {
	if runtime.GOARCH != "amd64" {
		return nil, fault.Unsupportedf("guests need an x86-64 controller; on %s, start them yourself and reach them with ssh",
			runtime.GOARCH)
	}
	if o.Progress == nil {
		o.Progress = io.Discard
	}
	l := &guestLab{Options: o, dut: vmOf(o.File, experiment.DUT), info: lab.Info{
		Name: "guest", Hosts: path.Built, Speed: o.File.Speed, Live: 1, Own: true, Boots: true,
		Duration: time.Second, Overhead: 3 * time.Second, Reboots: 1,
	}}
	l.vms = slices.DeleteFunc(slices.Clone(o.File.Hosts), func(h *experiment.Host) bool { return h.VM == nil })
	if l.dut == nil {
		l.dut = new(*cmp.Or(o.File.Host(experiment.DUT), &experiment.Host{Name: experiment.DUT, Place: o.File.Name}))
		l.dut.VM = new(experiment.VM)
	}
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
	l.noteSharing()
	l.info.SharedCore = len(l.cores) < 2
	if cache, err := initramfs.DefaultCache(); err == nil {
		cache.Prune()
	}
	return l, nil
}

func (l *guestLab) note(format string, args ...any) {
	l.info.Notes = append(l.info.Notes, fmt.Sprintf(format, args...))
}

// noteSharing says what has to share a core, for want of more.
func (l *guestLab) noteSharing() {
	p := l.place(l.cores, l.most)
	switch {
	case len(p.guest) < l.most && !l.kvm:
		l.note("The guest's %d CPUs take turns on %d of this machine's, so their number says nothing about scaling.",
			l.most, len(p.guest))
	case slices.Contains(p.guest, p.io[0]):
		l.note("QEMU moves the frames on the guest's own cores, so rates include that work. "+
			"With %d cores it would have one to itself.", coresWanted(l.most))
	}
	_, placed := stated(l.File, l.most)
	testersAreGuests := l.coresWanted() > coresWanted(l.most)
	if testersAreGuests && !placed && len(l.cores) < l.coresWanted() {
		l.note("The testers' guests share cores, so they send and count less than they could. "+
			"With %d cores each would have its own.", l.coresWanted())
	}
}

// accelerate chooses between KVM and emulation.
func (l *guestLab) accelerate() error {
	var chosen, place string
	remedy := results.Emulated.Traits().Remedy
	for _, h := range l.vms {
		own := qemu.Accelerator(h.VM.Args)
		if own == "" {
			continue
		}
		if chosen != "" && own != chosen {
			return fault.Inputf("%s: vm.args asks for %s, and %s for %s; give all guests the same accelerator",
				h.Place, own, place, chosen)
		}
		chosen, place = own, h.Place
	}
	if chosen == "" || chosen == "kvm" {
		err := qemu.ProbeKVM(context.Background(), l.program)
		l.kvm = err == nil
		if !l.kvm && chosen == "kvm" {
			return fmt.Errorf("%s: vm.args asks for KVM, which does not work here (%w); take that out to emulate the guest",
				place, err)
		}
		remedy = fmt.Sprintf("use a machine and an account that can use KVM (here: %v)", err)
	}
	if !l.kvm {
		l.info.Overhead = time.Duration(len(l.vms)) * 10 * time.Second
		d := l.info.Doubts.Raise(results.Emulated, "the guest's CPUs are emulated, "+
			"so neither its rates nor their ratios are those of real ones")
		d.Remedy = remedy
		return nil
	}
	if slices.ContainsFunc(l.vms, func(h *experiment.Host) bool { return qemu.Model(h.VM.NIC) == qemu.Virtio }) {
		f, err := os.OpenFile(vhostDevice, os.O_RDWR, 0)
		if err == nil {
			l.vhost = true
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
		boots := time.Duration(0) // side by side
		for _, h := range l.guestsOf(c) {
			if _, format, err := imageOf(h, c); err == nil && format.Disk() {
				boots = max(boots, 1)
				if bootsTwice(c, h.Name) {
					boots = 2
				}
			}
		}
		total += boots * boot
	}
	l.info.Overhead += total / time.Duration(max(1, len(l.Cases)))
}

func (l *guestLab) place(cores []int, cpus int) placement {
	if p, ok := stated(l.File, cpus); ok {
		return p
	}
	source, sink := testerCores(l.File)
	return placeAll(cores, cpus, source, sink)
}

func (l *guestLab) coresWanted() int {
	source, sink := testerCores(l.File)
	return coresWanted(l.most) + source + sink
}

func (l *guestLab) Info() lab.Info { return l.info }

func (l *guestLab) Close() error { return nil }

func (l *guestLab) Reserve(ctx context.Context) (release func(), err error) {
	want := l.coresWanted()
	if _, ok := stated(l.File, l.most); ok {
		want = len(l.cores)
	}
	l.reserved, release, err = local.Reserve(ctx, want, l.Progress)
	return release, err
}

// guestsOf returns those that a case boots.
func (l *guestLab) guestsOf(c *experiment.Case) (guests []*experiment.Host) {
	if h := vmOf(l.File, experiment.Source); h != nil {
		guests = append(guests, h)
	}
	if c.Device.Mode != experiment.Wire {
		guests = append(guests, l.dut)
	}
	if h := vmOf(l.File, experiment.Sink); h != nil && c.Device.Mode != experiment.Receive {
		guests = append(guests, h)
	}
	return guests
}

func imageOf(h *experiment.Host, c *experiment.Case) (path string, format initramfs.Format, err error) {
	path, remedy := h.VM.Image, ""
	if h.Name == experiment.DUT {
		path, remedy = cmp.Or(c.Device.Image, path), `, or in the experiment dut.image or dut.mode = "wire"`
	}
	if path == "" {
		return "", "", fault.Inputf("%s: the guest %s has nothing to boot; give hosts.%[2]s.vm.image%s", h.Place, h.Name, remedy)
	}
	format, err = initramfs.Identify(path)
	return path, format, err
}

func (l *guestLab) Check(c *experiment.Case) error {
	if err := l.checkTesters(c); err != nil {
		return err
	}
	for _, h := range l.guestsOf(c) {
		if err := l.checkGuest(h, c); err != nil {
			return err
		}
	}
	return nil
}

func (l *guestLab) checkGuest(h *experiment.Host, c *experiment.Case) error {
	cpus, _ := shape(h, c)
	isDevice, queues := h == l.dut, h.VM.Queues
	if isDevice {
		queues = max(queues, c.Device.Cores)
	}
	model := qemu.Model(h.VM.NIC)
	have := len(l.place(l.cores, cpus).guest)
	switch {
	case model != qemu.Virtio && queues > 1:
		return fault.Unsupportedf(`%s: the NIC model %s has one queue, too few for dut.cores or vm.queues; use vm.nic = "virtio"`,
			h.Place, model)
	case isDevice && l.kvm && have < cpus:
		return fault.Unsupportedf("the guest needs %d cores beside the generator's, and has %d; "+
			"lower dut.cores or vm.cpus, or use a larger machine", cpus, have)
	}
	_, format, err := imageOf(h, c)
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
	if _, err := kernelCmdline(c.Tuning[h.Name].Boot, l.kvm); err != nil {
		return err
	}
	for _, tool := range append(l.tools(h.Name, c, l.info), device.Tool{Name: "busybox", Package: "busybox-static"}) {
		if _, err := shell.Look(tool.Name); err != nil {
			return fault.Unsupportedf("a guest gets this machine's programs, and here %s", tool.Lacking())
		}
	}
	if !isDevice {
		return nil
	}
	return device.Check(device.Linux, c.Device)
}

// checkTesters keeps the settings of the hosts that are no guests inside their namespaces.
func (l *guestLab) checkTesters(c *experiment.Case) error {
	for _, name := range []string{experiment.Source, experiment.Peer, experiment.Sink} {
		if vmOf(l.File, name) != nil {
			continue
		}
		t := c.Tuning[name]
		if len(t.Boot) > 0 || t.NIC.Queues != 0 || t.NIC.CPUs != "" {
			return fault.Unsupportedf("host.%s: beside a guest it is a namespace of this machine, with no boot settings, "+
				"queues or interrupts of its own; give it a vm too, or use real hosts", name)
		}
		for _, sysctl := range slices.Sorted(maps.Keys(t.Sysctl)) {
			if device.HostWide(sysctl) {
				return fault.Inputf("%s would change this whole machine, not only the lab; set it for the device, or use real hosts",
					c.At("host."+name+".sysctl."+sysctl))
			}
		}
	}
	return nil
}

// vmOf returns a host of a lab file if it is a guest, and else nil.
func vmOf(file *experiment.Lab, name string) *experiment.Host {
	if h := file.Host(name); h != nil && h.VM != nil {
		return h
	}
	return nil
}

// testerCores returns how many more cores than coresWanted the testers can use, as guests.
func testerCores(file *experiment.Lab) (source, sink int) {
	if h := vmOf(file, experiment.Source); h != nil {
		source = cmp.Or(h.VM.CPUs, 1)
	}
	if h := vmOf(file, experiment.Sink); h != nil {
		sink = cmp.Or(h.VM.CPUs, 1) + 1
	}
	return source, sink
}
