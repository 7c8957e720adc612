package port

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
	"twice/internal/packet/driver"
	"twice/internal/packet/ethtool"
	"twice/internal/packet/frame"
)

type handle struct{ netlink *netlink.Handle }

// Open finds a port that is up.
func Open(name string) (*Port, error) {
	links, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("opening netlink: %w", err)
	}
	link, err := find(links, name)
	if err != nil {
		links.Close()
		return nil, err
	}
	a := link.Attrs()
	return &Port{
		Name: name, Index: a.Index, MTU: a.MTU, MAC: frame.MAC(a.HardwareAddr),
		Kind: link.Type(), Queues: a.NumTxQueues, handle: handle{links},
	}, nil
}

func find(handle *netlink.Handle, name string) (netlink.Link, error) {
	link, err := handle.LinkByName(name)
	if err != nil {
		links, listErr := handle.LinkList()
		if listErr != nil {
			return nil, fmt.Errorf("looking for port %q: %w", name, err)
		}
		var names []string
		for _, l := range links {
			names = append(names, l.Attrs().Name)
		}
		return nil, errAbsent(name, names)
	}
	switch a := link.Attrs(); {
	case a.EncapType != "ether" || len(a.HardwareAddr) != len(frame.MAC{}):
		return nil, fault.Inputf("%s is no Ethernet port; name a network card or a veth", name)
	case a.RawFlags&unix.IFF_UP == 0:
		return nil, fault.Inputf("port %s is down; bring it up with 'ip link set %[1]s up'", name)
	}
	return link, nil
}

// Close releases the port.
func (p *Port) Close() { p.netlink.Close() }

// State reads the port's state.
func (p *Port) State() (State, error) {
	link, err := p.netlink.LinkByIndex(p.Index)
	if err != nil {
		return State{}, fmt.Errorf("port %s: %w", p.Name, err)
	}
	a := link.Attrs()
	state := State{Carrier: a.RawFlags&unix.IFF_LOWER_UP != 0, XDP: a.Xdp != nil && a.Xdp.Attached}
	state.GenericXDP = state.XDP && a.Xdp.AttachMode == nl.XDP_ATTACHED_SKB
	if a.Statistics != nil {
		state.Dropped = a.Statistics.TxDropped
	}
	return state, nil
}

// Speed returns a card's link speed in bits a second, or 0 if unknown. Other
// ports state a speed that does not bind them.
func (p *Port) Speed() float64 {
	if p.Kind != "device" && p.Kind != "bond" {
		return 0
	}
	tool, err := ethtool.Open()
	if err != nil {
		return 0
	}
	defer tool.Close()
	if name, _ := tool.Driver(p.Name); driver.Named(runtime.GOOS, name).Hypervisor {
		return 0
	}
	return tool.Speed(p.Name)
}

// Socket opens a packet socket that receives nothing until Bind asks for it.
func (p *Port) Socket() (int, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if errors.Is(err, os.ErrPermission) {
		return -1, fault.Unsupportedf("raw frames on %s need the capability CAP_NET_RAW; run as root", p.Name)
	}
	return fd, os.NewSyscallError("opening a packet socket", err)
}

// Bind ties a packet socket to the port. It receives frames of the given
// Ethernet type: all with unix.ETH_P_ALL, none with 0.
func (p *Port) Bind(fd int, kind uint16) error {
	return os.NewSyscallError("binding to "+p.Name, unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: p.Index, Protocol: Wire(kind)}))
}

// Wire returns 16 bits in the network's order, as a socket address holds them and BPF loads them.
func Wire(kind uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, kind))
}

// SetFilter gives a socket a classic BPF filter.
func SetFilter(fd int, filter []unix.SockFilter) error {
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program)
}
