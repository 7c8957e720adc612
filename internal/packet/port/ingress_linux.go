package port

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// AttachIngress puts a program first in line at an interface's tc ingress hook,
// in the calling thread's namespace. A program's name must begin with "twice_",
// by which the undoing of a killed agent's filters knows it.
func AttachIngress(index int, name string, program *ebpf.Program) (detach func() error, err error) {
	attached, err := link.AttachTCX(link.TCXOptions{
		Interface: index, Program: program, Attach: ebpf.AttachTCXIngress, Anchor: link.Head(),
	})
	if errors.Is(err, ebpf.ErrNotSupported) {
		return AttachFilter(index, name, program)
	}
	if err != nil {
		return nil, err
	}
	return attached.Close, nil
}

// AttachFilter is AttachIngress as kernels before 6.6 have it.
func AttachFilter(index int, name string, program *ebpf.Program) (_ func() error, err error) {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE) // stays with this namespace
	if err != nil {
		return nil, err
	}
	var undo []func() error
	detach := func() (err error) {
		defer handle.Close()
		for _, step := range slices.Backward(undo) {
			// What is gone already is no failure.
			if stepErr := step(); !errors.Is(stepErr, unix.ENODEV) && !errors.Is(stepErr, unix.ENOENT) {
				err = errors.Join(err, stepErr)
			}
		}
		return err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, detach())
		}
	}()

	qdisc := &netlink.GenericQdisc{QdiscType: "clsact",
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}
	if err := handle.QdiscAdd(qdisc); err == nil {
		undo = append(undo, func() error { return handle.QdiscDel(qdisc) })
	} else if !errors.Is(err, unix.EEXIST) {
		return nil, fmt.Errorf("adding a clsact qdisc: %w", err)
	}
	others, err := handle.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: index}}, netlink.HANDLE_MIN_INGRESS)
	if err != nil {
		return nil, err
	}
	const usual = 29815
	filter := &netlink.BpfFilter{Fd: program.FD(), Name: name, DirectAction: true, FilterAttrs: netlink.FilterAttrs{
		LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Handle: 1, Protocol: unix.ETH_P_ALL, Priority: usual}}
	for _, other := range others {
		filter.Priority = min(filter.Priority, other.Attrs().Priority-1)
	}
	if filter.Priority == 0 {
		return nil, errors.New("another tc filter has the first place on the port")
	}
	if err := handle.FilterAdd(filter); err != nil {
		return nil, fmt.Errorf("adding a tc filter: %w", err)
	}
	undo = append(undo, func() error { return handle.FilterDel(filter) })
	return detach, nil
}
