package port

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
	"twice/internal/packet/driver"
	"twice/internal/packet/frame"
	"twice/internal/packet/guard"
)

type handle struct {
	// Netmap is set where the driver has netmap of its own, which the kernel need not emulate.
	Netmap bool
	// StripsTags is set where the card takes VLAN tags out of the frames that it receives.
	StripsTags bool
}

// Switched is the Kind of a port of one of netmap's own switches, such as vale0:a. The system has no interface for it.
const Switched = "vale"

// Open finds a port that is up.
func Open(name string) (*Port, error) {
	if strings.HasPrefix(name, Switched) && strings.Contains(name, ":") {
		return &Port{Name: name, MTU: 1500, MAC: frame.MAC{2}, Kind: Switched, handle: handle{Netmap: true}}, nil
	}
	link, err := find(name)
	if err != nil {
		return nil, err
	}
	p := &Port{Name: name, Index: link.Index, MTU: link.MTU, MAC: frame.MAC(link.HardwareAddr)}
	unit, err := Unit(link.Index)
	if err != nil {
		return nil, err
	}
	p.Kind = strings.TrimRight(unit, "0123456789")
	const hardwareTags, netmap = 0x10, 0x100000 // IFCAP_VLAN_HWTAGGING, IFCAP_NETMAP
	has, uses, err := capabilities(name)
	p.Netmap = has&netmap != 0
	p.StripsTags = uses&hardwareTags != 0 && p.Kind != "vtnet" // vtnet claims to, and does not
	return p, err
}

func find(name string) (*net.Interface, error) {
	links, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("looking for port %q: %w", name, err)
	}
	var names []string
	for _, link := range links {
		switch {
		case link.Name != name:
			names = append(names, link.Name)
		case len(link.HardwareAddr) != len(frame.MAC{}):
			return nil, fault.Inputf("%s is no Ethernet port; name a network card or an epair", name)
		case link.Flags&net.FlagUp == 0:
			return nil, fault.Inputf("port %s is down; bring it up with 'ifconfig %[1]s up'", name)
		default:
			return &link, nil
		}
	}
	return nil, errAbsent(name, names)
}

// request is struct ifreq.
type request struct {
	name [unix.IFNAMSIZ]byte
	data [4]uint32
}

func requestFor(name string) (r request) {
	copy(r.name[:len(r.name)-1], name)
	return r
}

func ioctl[T any](fd int, command uintptr, argument *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), command, uintptr(unsafe.Pointer(argument))); errno != 0 {
		return errno
	}
	return nil
}

func capabilities(name string) (has, uses uint32, err error) {
	fd, err := unix.Socket(unix.AF_LOCAL, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, 0, os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	r := requestFor(name)
	err = ioctl(fd, unix.SIOCGIFCAP, &r)
	return r.data[0], r.data[1], os.NewSyscallError("reading the capabilities of "+name, err)
}

// The rows of ifmib(4).
const (
	mib        = "net.link.generic.ifdata"
	general    = 1
	driverName = 3
)

// Unit returns what the interface with an index was first called, which tells its driver: ix0.
func Unit(index int) (string, error) {
	name, err := unix.SysctlArgs(mib, index, driverName)
	return name, os.NewSyscallError("sysctl "+mib, err)
}

// Data is struct if_data, as far as Twice reads it.
type Data struct {
	_                     [4]uint8
	LinkState             uint8
	_                     [11]uint8
	Speed                 uint64
	InPackets, InErrors   uint64
	OutPackets, OutErrors uint64
	_                     [5]uint64
	InDrops, OutDrops     uint64
}

// ReadData returns that of the interface with an index.
func ReadData(index int) (d Data, err error) {
	const dataAt = 56 // in struct ifmibdata
	raw, err := unix.SysctlRaw(mib, index, general)
	if err == nil {
		_, err = binary.Decode(raw[min(dataAt, len(raw)):], binary.NativeEndian, &d)
	}
	return d, os.NewSyscallError("sysctl "+mib, err)
}

// Close releases the port.
func (p *Port) Close() {}

// Software reports whether the port is no card, and no hypervisor's.
func (p *Port) Software() bool { return p.Kind == "epair" || p.Kind == "tap" || p.Kind == Switched }

// State reads the port's state.
func (p *Port) State() (State, error) {
	if p.Kind == Switched {
		return State{Carrier: true}, nil
	}
	const linkDown = 1 // some drivers never know
	d, err := ReadData(p.Index)
	return State{Carrier: d.LinkState != linkDown, Dropped: d.OutDrops}, err
}

// Speed returns a card's link speed in bits a second, or 0 if unknown. Other
// ports state a speed that does not bind them.
func (p *Port) Speed() float64 {
	if p.Software() || driver.Named(runtime.GOOS, p.Kind).Hypervisor {
		return 0
	}
	d, _ := ReadData(p.Index) // on failure, unknown
	return float64(d.Speed)
}

// Routes reads where the default routes of the port's host leave.
func (p *Port) Routes() (guard.Routes, error) {
	listing, err := exec.Command("/bin/sh", "-c", "PATH=/sbin:/usr/bin; "+guard.FreeBSDListing).Output()
	if err != nil {
		return guard.Routes{}, fmt.Errorf("listing routes: %w", err)
	}
	return guard.Parse(string(listing)), nil
}
