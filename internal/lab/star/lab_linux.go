package star

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
	"twice/internal/base/sched"
	"twice/internal/experiment"
	"twice/internal/lab/host"
	"twice/internal/lab/local"
	"twice/internal/lab/netconf"
	"twice/internal/lab/trace"
	"twice/internal/packet/probe"
	"twice/internal/plan/device"
	"twice/internal/plan/listing"
	"twice/internal/plan/rulefile"
)

var (
	portMAC = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	// No link has this one, so a wire's end shows a frame to Twice and then discards it.
	neighbourMAC = net.HardwareAddr{2, 0, 0, 0, 0, 3}
)

// Lab is one rule file in a namespace of its own. One goroutine may use it, which stays on one CPU.
type Lab struct {
	ns    *local.Namespace
	file  *rulefile.File
	ip    int
	ports []probe.Port
	links []int // of the ports, by the kernel's index
	wires []int // of their other ends

	unpin    func()
	listener *trace.Listener
	wire
	tracker
	routes
}

// Open builds the lab, and loads the file. ip is the version for an iptables file that doesn't show its own.
func Open(ctx context.Context, file *rulefile.File, ip int, ports []probe.Port) (_ *Lab, err error) {
	if at, does := file.Outward(); does != "" {
		return nil, fault.Inputf("%s %s, which no lab can contain; try a copy without that line", at, does)
	}
	l := &Lab{file: file, ip: cmp.Or(file.Family, ip), ports: ports, unpin: func() {}}
	if l.ns, err = local.Spawn(ctx, experiment.DUT, nil); err != nil {
		return nil, err
	}
	err = local.Inside(l.ns.Pid, func() error {
		if err := errors.Join(settle(), l.wire.open(), l.tracker.open()); err != nil {
			return err
		}
		for _, p := range ports {
			if err := l.addPort(p); err != nil {
				return fmt.Errorf("making the port %s: %w", p.Name, err)
			}
		}
		return nil
	})
	if err == nil {
		err = l.Apply(ctx, device.Load(file, ip))
	}
	if err == nil {
		l.unpin, err = sched.Stay()
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func settle() error {
	return local.SetNet(map[string]string{
		"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1",
		"ipv4/conf/all/rp_filter": "0", "ipv4/conf/default/rp_filter": "0",
		"ipv4/conf/all/send_redirects": "0", "ipv4/conf/default/send_redirects": "0",
		"ipv4/conf/all/accept_local": "1", "ipv6/conf/default/addr_gen_mode": "1",
	})
}

func alone(a netip.Addr) *net.IPNet {
	return &net.IPNet{IP: a.AsSlice(), Mask: net.CIDRMask(a.BitLen(), a.BitLen())}
}

func (l *Lab) addPort(p probe.Port) error {
	links, attrs := l.ns.Links, netlink.NewLinkAttrs()
	attrs.Name, attrs.Group, attrs.HardwareAddr = p.Name, p.Group, portMAC
	attrs.NumTxQueues, attrs.NumRxQueues = 1, 1
	port := netlink.NewVeth(attrs)
	port.PeerName = fmt.Sprint("~wire", len(l.links))
	if err := links.LinkAdd(port); err != nil {
		return err
	}
	wire, err := links.LinkByName(port.PeerName)
	if err != nil {
		return err
	}
	l.links, l.wires = append(l.links, port.Index), append(l.wires, wire.Attrs().Index)
	err = errors.Join(links.LinkSetUp(wire), links.LinkSetUp(port))
	for _, link := range []int{port.Index, wire.Attrs().Index} { // asking makes the kernel finish bringing it up
		_, askErr := links.LinkByIndex(link)
		err = errors.Join(err, askErr)
	}
	for _, v := range probe.Versions {
		err = errors.Join(err,
			links.AddrAdd(port, &netlink.Addr{IPNet: alone(v.Device), Flags: unix.IFA_F_NODAD}),
			links.NeighAdd(&netlink.Neigh{
				LinkIndex: port.Index, State: netlink.NUD_PERMANENT, IP: v.Gateway.AsSlice(), HardwareAddr: neighbourMAC,
			}))
	}
	return err
}

// Apply makes further changes.
func (l *Lab) Apply(ctx context.Context, changes ...device.Change) error {
	_, err := netconf.Apply(ctx, l.ns.Agent, changes, nil)
	return host.Unnamed(err) // the lab has only one host
}

// List returns the rules as the file's tool lists them. It may add chains that nothing calls.
func (l *Lab) List(ctx context.Context) (*listing.Ruleset, error) {
	if l.file.Language == rulefile.IPTables {
		saved, err := netconf.Output(ctx, l.ns.Agent, device.IPTables(l.ip)+"-save")
		return listing.IPTables(string(saved), l.ip), err
	}
	for {
		asText, err := netconf.Output(ctx, l.ns.Agent, "nft -a list ruleset")
		if err != nil {
			return nil, err
		}
		if copies := listing.Unnest(string(asText)); copies != "" {
			unnest := device.Change{
				Kind: device.Command, Name: "list the chains without names",
				Argv: []string{"nft", "-f", "-"}, Stdin: []byte(copies),
			}
			if err := l.Apply(ctx, unnest); err != nil {
				return nil, err
			}
			continue
		}
		asJSON, err := netconf.Output(ctx, l.ns.Agent, "nft -j -n list ruleset")
		if err != nil {
			return nil, err
		}
		return listing.NFTables(asJSON, string(asText))
	}
}

// Watch has all later probes traced, and returns the chains.
func (l *Lab) Watch(ctx context.Context) ([]trace.Chain, error) {
	var names []string
	for _, p := range l.ports {
		names = append(names, p.Name)
	}
	if err := l.Apply(ctx, trace.MarkAll(names)); err != nil {
		return nil, err
	}
	err := local.Inside(l.ns.Pid, func() (err error) {
		l.listener, err = trace.Listen()
		return err
	})
	if err != nil {
		return nil, err
	}
	return l.listener.Chains, nil
}

// Close removes the lab.
func (l *Lab) Close() error {
	if l.listener != nil {
		l.listener.Close()
	}
	l.unpin()
	l.wire.close()
	l.tracker.close()
	return l.ns.Close()
}
