package guest

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
	"twice/internal/lab/guest/qemu"
	"twice/internal/lab/local"
	"twice/internal/plan/path"
)

const (
	tapDevice   = "/dev/net/tun"
	vhostDevice = "/dev/vhost-net"
)

// cable makes a tester's port a tap, and returns the guest's end of it. The rig
// holds the tap open too, or a guest's end would take the tester's port away.
func (r *rig) cable(tester *local.Namespace, hop *path.Hop, guestMAC string, queues int) (qemu.Port, error) {
	port, end := cmp.Or(hop.Port, hop.In), qemu.Port{MAC: local.MAC(guestMAC)}
	err := local.Inside(tester.Pid, func() error {
		for range queues {
			queue, err := openTap(port, queues > 1)
			if err != nil {
				return fault.Unsupportedf("can't make a tap for the guest (%w); it needs the module tun, and leave to open %s", err, tapDevice)
			}
			r.taps = append(r.taps, queue)
			theirs, err := unix.FcntlInt(queue.Fd(), unix.F_DUPFD_CLOEXEC, 0)
			if err != nil {
				return os.NewSyscallError("fcntl", err)
			}
			end.Queues = append(end.Queues, r.files.Add(os.NewFile(uintptr(theirs), port)))
			if r.lab.vhost {
				vhost, err := os.OpenFile(vhostDevice, os.O_RDWR, 0)
				if err != nil {
					return err
				}
				end.Vhost = append(end.Vhost, r.files.Add(vhost))
			}
		}
		return nil
	})
	if err != nil {
		return end, err
	}
	links := tester.Links
	tap, err := links.LinkByName(port)
	if err == nil {
		// With a qdisc, a full tap may hold frames back where nothing counts their loss.
		direct := &netlink.GenericQdisc{QdiscType: "noqueue", QdiscAttrs: netlink.QdiscAttrs{LinkIndex: tap.Attrs().Index, Parent: netlink.HANDLE_ROOT}}
		err = errors.Join(links.LinkSetHardwareAddr(tap, local.MAC(hop.MAC)), links.QdiscReplace(direct), links.LinkSetUp(tap))
	}
	if err != nil {
		return end, fmt.Errorf("bringing up %s: %w", port, err)
	}
	return end, nil
}

// openTap opens one more queue of a tap. The first makes the tap.
func openTap(name string, several bool) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	flags := uint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if several {
		flags |= unix.IFF_MULTI_QUEUE
	}
	request.SetUint16(flags)
	fd, err := unix.Open(tapDevice, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}
