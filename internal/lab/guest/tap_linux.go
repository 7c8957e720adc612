package guest

import (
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

// feed is the tap through which frames reach a guest's port.
type feed struct {
	space *local.Namespace
	name  string
	// bridged is set where it is no tester's own port, whose drops the ledger reads itself.
	bridged bool
}

// plug gives the guest its next port, on a tap of a namespace. The guest holds
// the tap open too, or its end would take a tester's port away.
func (g *guest) plug(space *local.Namespace, name, tapMAC, guestMAC string, bridged bool) error {
	end := qemu.Port{MAC: local.MAC(guestMAC)}
	if err := local.Inside(space.Pid, func() error { return g.openQueues(name, &end) }); err != nil {
		return err
	}
	g.ports = append(g.ports, end)
	g.feeds = append(g.feeds, feed{space, name, bridged})

	links := space.Links
	tap, err := links.LinkByName(name)
	if err == nil {
		// With a qdisc, a full tap may hold frames back where nothing counts their loss.
		root := netlink.QdiscAttrs{LinkIndex: tap.Attrs().Index, Parent: netlink.HANDLE_ROOT}
		direct := &netlink.GenericQdisc{QdiscType: "noqueue", QdiscAttrs: root}
		err = errors.Join(links.LinkSetHardwareAddr(tap, local.MAC(tapMAC)), links.QdiscReplace(direct), links.LinkSetUp(tap))
	}
	if err != nil {
		return fmt.Errorf("bringing up %s: %w", name, err)
	}
	return nil
}

func (g *guest) openQueues(name string, end *qemu.Port) error {
	_, queues := shape(g.given, g.c)
	for range queues {
		queue, err := openTap(name, queues > 1)
		if err != nil {
			return fault.Unsupportedf("can't make a tap for the guest (%w); it needs the module tun, and leave to open %s",
				err, tapDevice)
		}
		g.held = append(g.held, queue)
		theirs, err := unix.FcntlInt(queue.Fd(), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return os.NewSyscallError("fcntl", err)
		}
		end.Queues = append(end.Queues, g.files.Add(os.NewFile(uintptr(theirs), name)))
		if g.lab.vhost && qemu.Model(g.given.VM.NIC) == qemu.Virtio {
			vhost, err := os.OpenFile(vhostDevice, os.O_RDWR, 0)
			if err != nil {
				return err
			}
			end.Vhost = append(end.Vhost, g.files.Add(vhost))
		}
	}
	return nil
}

// standBehind gives a tester's guest its port, and bridges that to the one which its namespace has on the path.
func (g *guest) standBehind(space *local.Namespace, h *path.Hop) error {
	// The bridge would keep frames to the address of one of its own ports.
	const cable, tapMAC, portMAC = "cable0", "02:00:00:00:ff:01", "02:00:00:00:ff:02"
	if err := g.plug(space, cable, tapMAC, h.MAC, true); err != nil {
		return err
	}
	// The bridge must neither send frames of its own nor filter any. A kernel may lack these settings.
	local.Inside(space.Pid, func() error {
		return local.SetNet(map[string]string{
			"ipv6/conf/all/disable_ipv6": "1", "ipv6/conf/default/disable_ipv6": "1",
			"bridge/bridge-nf-call-iptables": "0", "bridge/bridge-nf-call-ip6tables": "0",
		})
	})
	links := space.Links
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	bridge.Name = "bridge0"
	if err := links.LinkAdd(bridge); err != nil {
		return fault.Unsupportedf("can't make a bridge for the guest %s (%w); load the module as root with 'modprobe bridge'",
			h.Name, err)
	}
	for name, mac := range map[string]string{cable: tapMAC, h.Port: portMAC} {
		port, err := links.LinkByName(name)
		if err == nil {
			err = errors.Join(
				links.LinkSetHardwareAddr(port, local.MAC(mac)),
				links.LinkSetMTU(port, max(h.MTU, 1500)),
				links.LinkSetMaster(port, bridge))
		}
		if err != nil {
			return fmt.Errorf("bridging %s: %w", name, err)
		}
	}
	return links.LinkSetUp(bridge)
}

// missed returns the frames that the guest's ports had no room for, where only a tap counts them.
func (g *guest) missed() (map[string]uint64, error) {
	missed := map[string]uint64{}
	for i, port := range g.node.Spec.Ports() {
		if f := g.feeds[i]; f.bridged {
			tap, err := f.space.Links.LinkByName(f.name)
			if err != nil {
				return nil, fmt.Errorf("reading the tap of %s: %w", port, err)
			}
			missed[port] = tap.Attrs().Statistics.TxDropped
		}
	}
	return missed, nil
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
