package netconf

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"twice/internal/lab/netconf/fastpath"
	"twice/internal/plan/device"
)

// failure is an error that has its status already.
type failure struct {
	status  int
	message string
}

func (f failure) Error() string { return f.message }

func statusOf(err error) int {
	if f, ok := errors.AsType[failure](err); ok {
		return f.status
	}
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return device.StatusAbsent
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.EROFS):
		return device.StatusDenied
	}
	return device.StatusFailed
}

func (s *service) apply(ctx context.Context, changes []device.Change) (Applied, error) {
	var result Applied
	for i, c := range changes {
		if err := ctx.Err(); err != nil {
			return result, err
		}
		do := func() error { return s.change(ctx, c, &result) }
		var err error
		if c.Outside {
			err = do()
		} else {
			err = s.inJail(do)
		}
		if err != nil {
			result.Failures = append(result.Failures, device.Failure{Index: i, Status: statusOf(err), Message: err.Error()})
			if !c.Tolerates(statusOf(err)) {
				break
			}
		}
	}
	return result, nil
}

func (s *service) change(ctx context.Context, c device.Change, result *Applied) error {
	switch c.Kind {
	case device.Sysctl:
		return setSysctl(c)
	case device.Command:
		return command(ctx, c)
	case device.Jail:
		return s.makeJail(c.Ports)
	case device.FastPath:
		return s.attach(c.Ports, result)
	case device.Forget:
		return forget(c.Spare)
	case device.VLAN:
		return addVLAN(c)
	case device.Idle:
		return addIdle(c)
	case device.Bridge:
		return addBridge(c)
	}
	link, err := find(c.Link)
	if err != nil {
		return err
	}
	switch c.Kind {
	case device.Up:
		return netlink.LinkSetUp(link)
	case device.MTU:
		if link.Attrs().MTU == c.Number {
			return nil
		}
		return netlink.LinkSetMTU(link, c.Number)
	case device.Address:
		return netlink.AddrReplace(link, &netlink.Addr{IPNet: ipNet(c.Prefix), Broadcast: net.IPv4zero, Flags: noDAD(c.Prefix)})
	case device.Neighbour:
		mac, err := net.ParseMAC(c.Value)
		if err != nil {
			return err
		}
		return netlink.NeighSet(&netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT,
			IP: c.Via.AsSlice(), HardwareAddr: mac})
	case device.Route:
		// It goes in front of any other to the same place, as with 'ip route prepend'.
		err := netlink.RouteAddEcmp(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: ipNet(c.Prefix), Gw: c.Via.AsSlice(),
			Protocol: device.RouteProtocol, Priority: c.RouteMetric()})
		if errors.Is(err, unix.EEXIST) {
			return nil
		}
		return err
	case device.Routes:
		return addRoutes(ctx, link, c)
	case device.NIC:
		return setNIC(c)
	}
	return fmt.Errorf("the agent knows no change %q", c.Kind)
}

func find(name string) (netlink.Link, error) {
	link, err := netlink.LinkByName(name)
	if _, ok := errors.AsType[netlink.LinkNotFoundError](err); ok {
		return nil, failure{device.StatusRefused, "the host has no port " + name}
	}
	return link, err
}

func ipNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}

// noDAD makes an IPv6 address usable at once.
func noDAD(p netip.Prefix) int {
	if p.Addr().Is6() {
		return unix.IFA_F_NODAD
	}
	return 0
}

func addVLAN(c device.Change) error {
	port, err := find(c.Ports[0])
	if err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.ParentIndex = c.Link, port.Attrs().Index
	return addLink(&netlink.Vlan{LinkAttrs: attrs, VlanId: c.Number})
}

func addIdle(c device.Change) error {
	pair := netlink.NewVeth(netlink.NewLinkAttrs())
	pair.Name, pair.PeerName = c.Link, c.Name
	return addLink(pair)
}

// addLink accepts a link that is there already.
func addLink(link netlink.Link) error {
	if err := netlink.LinkAdd(link); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

func addBridge(c device.Change) error {
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	bridge.Name = c.Link
	for i, name := range c.Ports {
		port, err := find(name)
		if err == nil && i == 0 {
			// The source sends to the port's address, and the bridge must keep it.
			bridge.HardwareAddr = port.Attrs().HardwareAddr
			err = netlink.LinkAdd(bridge)
		}
		if err == nil {
			err = netlink.LinkSetMaster(port, bridge)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func addRoutes(ctx context.Context, link netlink.Link, c device.Change) error {
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE) // one socket for them all
	if err != nil {
		return err
	}
	defer handle.Close()
	route := netlink.Route{LinkIndex: link.Attrs().Index, Gw: c.Via.AsSlice(), Protocol: device.ExtraRouteProtocol}
	for prefix := range c.Prefixes() {
		route.Dst = ipNet(prefix)
		if err := errors.Join(handle.RouteAdd(&route), ctx.Err()); err != nil {
			return fmt.Errorf("%s: %w", prefix, err)
		}
	}
	return nil
}

// forget empties the whole table, which on a disposable host has only the trial's connections.
func forget(spareAnswered bool) error {
	const status, statusMask, seenReply = 3, 26, 1 << 1 // from nfnetlink_conntrack.h and nf_conntrack_common.h
	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_DELETE, unix.NLM_F_ACK)
	req.AddData(new(nl.Nfgenmsg))
	if spareAnswered {
		req.AddData(nl.NewRtAttr(status, nl.BEUint32Attr(0)))
		req.AddData(nl.NewRtAttr(statusMask, nl.BEUint32Attr(seenReply)))
	}
	if _, err := req.Execute(unix.NETLINK_NETFILTER, 0); err != nil {
		return fmt.Errorf("%w; the kernel needs nf_conntrack_netlink", err)
	}
	if spareAnswered && text("/proc/sys/net/netfilter/nf_conntrack_count") == "0\n" {
		return failure{device.StatusAbsent, "the established connections went too, as they do before Linux 5.15"}
	}
	return nil
}

func setSysctl(c device.Change) error {
	place, ok := device.SysctlPath(c.Name)
	path := "/proc/sys/" + place
	if info, err := os.Stat(path); !ok || err != nil || info.IsDir() {
		return failure{device.StatusAbsent, "the host has no such sysctl"}
	}
	if text, err := os.ReadFile(path); err == nil { // some can only be written
		old := strings.TrimSpace(string(text))
		have, _ := strconv.Atoi(old)
		want, _ := strconv.Atoi(c.Value)
		if old == c.Value || c.AtLeast && have >= want {
			return nil
		}
	}
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return failure{statusOf(err), "it is read-only here"}
	}
	defer unix.Close(fd)
	// One write, since the kernel shows with a short one that it ignored the rest.
	n, err := unix.Write(fd, []byte(c.Value+"\n"))
	if errors.Is(err, fs.ErrPermission) {
		return err
	} else if err != nil || n < len(strings.TrimRight(c.Value, " \t")) {
		return errors.New("the kernel rejects the value")
	}
	return nil
}

// attach uses XDP between physical ports. Between virtual ones it uses tc: there
// XDP must copy each packet, and can send only to a peer that runs XDP too.
func (s *service) attach(links []string, result *Applied) error {
	ports, err := readPorts()
	if err != nil {
		return err
	}
	var f *fastpath.Forwarder
	note := "the fast path runs at tc, since XDP is for physical ports"
	if !slices.ContainsFunc(links, func(name string) bool { return !ports[name].Physical }) {
		note = "the fast path runs at XDP"
		if f, err = fastpath.Attach(fastpath.XDP, links); err != nil {
			note = fmt.Sprintf("the fast path runs at tc, since XDP failed: %v", err)
		}
	}
	if f == nil {
		if f, err = fastpath.Attach(fastpath.TC, links); err != nil {
			return err
		}
	}
	result.Notes = append(result.Notes, note)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forwarders = append(s.forwarders, f)
	return nil
}
