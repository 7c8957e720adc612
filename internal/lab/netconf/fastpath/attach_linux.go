package fastpath

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"twice/internal/plan/device"
)

// Forwarder is the program, attached.
type Forwarder struct{ detach []func() error }

// Attach starts forwarding what arrives on the named interfaces of the calling
// thread's namespace. XDP means the driver's own, never the generic one.
func Attach(hook Hook, names []string) (_ *Forwarder, err error) {
	// Before Linux 5.11 programs count as locked memory. If that can't be
	// raised, loading says so.
	_ = rlimit.RemoveMemlock()
	prog, err := ebpf.NewProgram(program(hook))
	if errors.Is(err, unix.EPERM) {
		return nil, unix.EPERM // the library's text guesses at other causes
	} else if err != nil {
		return nil, err
	}
	defer prog.Close()
	f := new(Forwarder)
	for _, name := range names {
		if err := f.attach(hook, prog, name); err != nil {
			return nil, errors.Join(fmt.Errorf("%s on %s: %w", hook, name, err), f.Close())
		}
	}
	return f, nil
}

func (f *Forwarder) attach(hook Hook, prog *ebpf.Program, name string) error {
	port, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	index := port.Attrs().Index
	var attached link.Link
	if hook == XDP {
		attached, err = link.AttachXDP(link.XDPOptions{Program: prog, Interface: index, Flags: link.XDPDriverMode})
	} else {
		attached, err = link.AttachTCX(link.TCXOptions{Program: prog, Interface: index, Attach: ebpf.AttachTCXIngress})
		if errors.Is(err, ebpf.ErrNotSupported) {
			return f.filter(prog, index)
		}
	}
	if err == nil {
		f.detach = append(f.detach, attached.Close)
	}
	return err
}

// filter attaches to tc as kernels before 6.6 do.
func (f *Forwarder) filter(prog *ebpf.Program, index int) error {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE) // stays with this namespace
	if err != nil {
		return err
	}
	f.detach = append(f.detach, func() error { handle.Close(); return nil })
	qdisc := &netlink.GenericQdisc{QdiscType: "clsact",
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}
	if err := handle.QdiscAdd(qdisc); err == nil {
		f.detach = append(f.detach, func() error { return handle.QdiscDel(qdisc) })
	} else if !errors.Is(err, unix.EEXIST) {
		return err
	}
	filter := &netlink.BpfFilter{Fd: prog.FD(), Name: "twice_forward", DirectAction: true, FilterAttrs: netlink.FilterAttrs{
		LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Handle: 1, Protocol: unix.ETH_P_ALL, Priority: device.FilterPriority}}
	if err := handle.FilterAdd(filter); err != nil {
		return err
	}
	f.detach = append(f.detach, func() error { return handle.FilterDel(filter) })
	return nil
}

// Close detaches the program. What is gone already is no failure.
func (f *Forwarder) Close() error {
	var failures []error
	for _, detach := range slices.Backward(f.detach) {
		if err := detach(); !errors.Is(err, unix.ENODEV) && !errors.Is(err, unix.ENOENT) {
			failures = append(failures, err)
		}
	}
	f.detach = nil
	return errors.Join(failures...)
}
