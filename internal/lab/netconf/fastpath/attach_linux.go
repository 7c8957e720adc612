package fastpath

import (
	"errors"
	"fmt"

	"twice/internal/packet/port"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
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
	at, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	if hook == TC {
		detach, err := port.AttachIngress(at.Attrs().Index, "twice_forward", prog)
		if err == nil {
			f.detach = append(f.detach, detach)
		}
		return err
	}
	attached, err := link.AttachXDP(link.XDPOptions{Program: prog, Interface: at.Attrs().Index, Flags: link.XDPDriverMode})
	if err == nil {
		f.detach = append(f.detach, attached.Close)
	}
	return err
}

// Close detaches the program.
func (f *Forwarder) Close() (err error) {
	for _, detach := range f.detach {
		err = errors.Join(err, detach())
	}
	f.detach = nil
	return err
}
