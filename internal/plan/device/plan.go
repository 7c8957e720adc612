package device

import (
	"cmp"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"twice/internal/base/fault"
	"twice/internal/base/lists"
	"twice/internal/experiment"
	"twice/internal/plan/rulefile"
)

// Side is one port in one family and VLAN.
type Side struct {
	Port    string
	Address netip.Prefix // its own, with the link's length; invalid leaves the port's alone
	VLAN    int
	Peer    netip.Addr
	PeerMAC string         // makes Peer a static neighbour
	Behind  []netip.Prefix // routed through Peer
	// Default gives Peer the default route, behind any of the user's. It then
	// stands for those of Behind that no other route would catch.
	Default bool
}

// Setup is a case as the device sees it.
type Setup struct {
	System string
	Device experiment.Device
	Rules  *rulefile.File // what Device.Ruleset names
	// In and Out have a Side for each family and VLAN in use, all on one port.
	// Out is empty where the device is the sink.
	In, Out []Side
	MTU     int // 0 leaves it alone
	Flows   int // of all streams, for which the table is to have room
	// Answered is set where some stream's connections are answered.
	Answered bool
	// Fills is set where the kind fills the table, which must then keep its size.
	Fills  bool
	Listed []netip.Prefix // the routes of Device.RouteFile to load
	CPUs   []int
	// Built is set where Twice made the host, and may add interfaces to it.
	Built bool
	// Disposable is set where the host is thrown away after the trial.
	Disposable bool
	// Namespace is set in the local lab. Host-wide settings are off limits
	// there, and the lab sets queues and GRO itself.
	Namespace bool
}

// plan is a list of changes in the making.
type plan struct {
	Setup
	system   system
	firewall firewall // or nil
	changes  []Change
	// in and out are the interfaces that hold the addresses of In and Out.
	in, out []string
}

func newPlan(s Setup) *plan {
	p := &plan{Setup: s, system: systemNamed(s.System)}
	p.firewall = firewallOf(p.system, s.Device)
	return p
}

func (p *plan) sysctl(name, value string) Change {
	c, _ := p.system.sysctl(name, value)
	return c
}

func (p *plan) add(changes ...Change) { p.changes = append(p.changes, changes...) }

func (p *plan) set(name, value string) { p.add(p.sysctl(name, value)) }

func (p *plan) sides() []Side { return slices.Concat(p.In, p.Out) }

func (p *plan) links() []string { return distinct(slices.Concat(p.in, p.out)) }

// Plan returns the changes that make a host the device of a case.
func Plan(s Setup) ([]Change, error) {
	d := s.Device
	if d.Mode == experiment.Custom || d.Mode == experiment.Wire {
		return nil, nil
	}
	p := newPlan(s)
	if err := p.check(); err != nil {
		return nil, err
	}
	ports := portsOf(p.sides())
	p.system.prepare(p)
	if p.firewall != nil {
		p.add(p.firewall.modules(p)...)
	}
	if d.Cores > 0 && !s.Namespace {
		p.cores(ports)
	}
	if d.Jail {
		p.add(Change{Kind: Jail, Ports: ports, Outside: true, Reveals: true,
			Remedy: "dut.jail needs network namespaces, or a FreeBSD kernel with VIMAGE"})
	}
	p.raise(ports)
	if d.Mode == experiment.Bridge {
		p.bridgeSides()
	} else {
		p.in, p.out = p.tag(s.In), p.tag(s.Out)
		if d.Mode == experiment.BridgeRoute {
			p.bridgeIngress()
		}
		if d.Mode != experiment.Receive {
			for _, family := range p.families() {
				p.system.forward(p, family)
			}
		}
		p.address(s.In, p.in)
		p.address(s.Out, p.out)
		if err := p.extraRoutes(); err != nil {
			return nil, err
		}
		if err := p.listedRoutes(); err != nil {
			return nil, err
		}
	}
	if err := p.filter(); err != nil {
		return nil, err
	}
	if d.Mode == experiment.Fast {
		p.system.fastPath(p)
	}
	return p.changes, nil
}

// Tester returns the changes that prepare the port of a source or a sink.
func Tester(system string, sides []Side, mtu int) ([]Change, error) {
	if err := cmp.Or(known(system), checkSides(sides)); err != nil {
		return nil, err
	}
	p := newPlan(Setup{System: system, In: sides, MTU: mtu})
	p.raise(portsOf(sides))
	p.address(sides, p.tag(sides))
	return p.changes, nil
}

func (p *plan) check() error {
	d := p.Device
	if err := cmp.Or(Check(p.System, d), checkSides(p.sides())); err != nil {
		return err
	}
	switch {
	case len(p.In) == 0 || len(p.Out) == 0 && d.Mode != experiment.Receive:
		return fault.Inputf("the device's ports are not known: give hosts.dut.in and hosts.dut.out in the lab file")
	case d.Jail && p.Namespace:
		return fault.Unsupportedf("the local lab's device is a namespace already, so dut.jail has no host to be " +
			"compared with: use a lab whose device is a guest or a machine")
	case d.Mode == experiment.BridgeRoute && slices.ContainsFunc(p.In, func(s Side) bool { return !s.Address.IsValid() }):
		return fault.Unsupportedf(`dut.mode = "bridge-route" puts the address on a bridge: give it in hosts.dut.address`)
	case !p.Namespace && len(p.CPUs) > 0 && d.Cores > len(p.CPUs):
		return fault.Unsupportedf("dut.cores is %d, and the lab gives the device %d: add to hosts.dut.cpus",
			d.Cores, len(p.CPUs))
	}
	return nil
}

// CheckPort says why a port can't have a name.
func CheckPort(port string) error {
	if !plainName(port) || len(port) > maxLinkName {
		return fault.Inputf("%q is not a port's name: give up to %d letters, digits and marks of _.+@%%-", port, maxLinkName)
	}
	return nil
}

func checkSides(sides []Side) error {
	for _, s := range sides {
		if err := CheckPort(s.Port); err != nil {
			return err
		}
		if mac, err := net.ParseMAC(s.PeerMAC); s.PeerMAC != "" && (err != nil || len(mac) != 6) {
			return fault.Inputf("%q is not a MAC address: write it like 02:00:00:00:00:01", s.PeerMAC)
		}
		if s.VLAN < 0 || s.VLAN > 4094 {
			return fault.Inputf("%d is not a VLAN id: give 1 to 4094", s.VLAN)
		}
		for _, prefix := range s.Behind {
			if s.Peer.IsValid() && Family(prefix.Addr()) != Family(s.Peer) {
				return fault.Inputf("%s can't be routed through %s: give %s an address of each family", prefix, s.Peer, s.Port)
			}
		}
	}
	return nil
}

func portsOf(sides []Side) []string {
	var ports []string
	for _, s := range sides {
		ports = append(ports, s.Port)
	}
	return distinct(ports)
}

// distinct drops repeats and keeps the order.
func distinct[T comparable](all []T) []T { return lists.AppendNew(nil, all...) }

// families returns those in use, the main stream's first. Sides that name no
// address could carry either.
func (p *plan) families() []int {
	var all []int
	for _, prefix := range p.traffic() {
		all = append(all, Family(prefix.Addr()))
	}
	if all == nil {
		return []int{4, 6}
	}
	return distinct(all)
}

// traffic returns the prefixes that the traffic's addresses come from.
func (p *plan) traffic() []netip.Prefix {
	var all []netip.Prefix
	for _, s := range p.sides() {
		if s.Address.IsValid() {
			all = append(all, s.Address.Masked())
		} else if s.Peer.IsValid() {
			all = append(all, netip.PrefixFrom(s.Peer, s.Peer.BitLen()))
		}
		all = append(all, s.Behind...)
	}
	return distinct(all)
}

func digit(on bool) string {
	if on {
		return "1"
	}
	return "0"
}

func (p *plan) atLeast(name string, n int) {
	c := p.sysctl(name, strconv.Itoa(n))
	c.AtLeast, c.Optional = true, true
	p.add(c)
}
