package device

import (
	"fmt"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/packet/frame"
)

type linux struct{}

func (linux) String() string { return "Linux" }

func (linux) firewalls() []firewall {
	return []firewall{nftables{}, iptables{}, iptables{legacy: true}}
}

func (linux) check(d experiment.Device, firewall string) error {
	if d.Mode == experiment.Fast && firewall != none {
		return fault.Unsupportedf(`Linux's fast path forwards before %s sees a packet: use dut.mode = "route"`, firewall)
	}
	return nil
}

func (linux) prepare(p *plan) {
	if !p.Disposable {
		p.add(keepLRO)
	}
}

// keepLRO changes nothing. Linux turns LRO off on a port that forwards or joins a bridge, and never on again.
var keepLRO = Change{Kind: Command, Name: "remember which ports have LRO", Script: ":", Outside: true,
	Save: `command -v ethtool >/dev/null || exit 0
for device in /sys/class/net/*/device; do
	port=$(basename "${device%/*}")
	! ethtool -k "$port" 2>/dev/null | grep -qx 'large-receive-offload: on' || echo "ethtool -K $(quote "$port") lro on"
done`}

func (linux) switchIPv6(p *plan, link string, on bool) {
	c := linkSysctl("ipv6", link, "disable_ipv6", digit(!on))
	c.Quiet = !on
	p.add(c)
}

func (linux) forward(p *plan, family int) {
	if family == 6 {
		if !p.Disposable {
			p.add(keepRouters)
		}
		p.set("net.ipv6.conf.all.forwarding", "1")
		return
	}
	p.set("net.ipv4.ip_forward", "1")
	// Linux sends redirects if either the interface or "all" says so.
	p.set("net.ipv4.conf.all.send_redirects", "0")
	for _, link := range p.links() {
		p.add(linkSysctl("ipv4", link, "forwarding", "1"), linkSysctl("ipv4", link, "send_redirects", "0"))
	}
}

func (linux) fastPath(p *plan) {
	p.add(Change{Kind: FastPath, Ports: p.links(), Remedy: `dut.mode = "fast" needs root and a kernel with BPF`})
}

func (linux) vlanName(port string, vlan int) string { return dottedName(port, vlan) }

func (linux) bridge(p *plan, n int, members []string) (string, []string) {
	name := bridgeName(n)
	p.addBridge(name, members)
	if n > 0 {
		return name, []string{name}
	}
	// These start at 1, which sends every frame through the IP firewall's
	// hooks. Only iptables needs that: nftables has hooks in the bridge.
	_, needed := p.firewall.(iptables)
	on := needed && p.filtersBridge()
	for _, key := range []string{"call-iptables", "call-ip6tables", "filter-vlan-tagged"} {
		c := p.sysctl("net.bridge.bridge-nf-"+key, digit(on))
		c.Quiet = !on
		c.Remedy = `iptables sees bridged frames only with the module br_netfilter: load it, or use "nftables"`
		p.add(c)
	}
	p.add(quiet(p.sysctl("net.bridge.bridge-nf-call-arptables", "0")))
	return name, []string{name}
}

func (linux) sysctl(name, value string) (Change, bool) {
	_, ok := SysctlPath(name)
	return Change{Kind: Sysctl, Name: name, Value: value, Outside: HostWide(name)}, ok
}

func (linux) setsInJail(string) bool { return true }

// linuxJail names the jail after the namespace that its ports came from, since
// hosts that are namespaces of one machine may share /run.
const linuxJail = `jail=twice-$(readlink /proc/self/ns/net | tr -dc 0-9)` + "\n"

// JailPath is where a Linux host whose network namespace has this inode keeps its jail.
func JailPath(inode uint64) string { return fmt.Sprint("/run/netns/twice-", inode) }

func (linux) rename(from, to string) string {
	return shell.Join("ip", "link", "set", "dev", from, "down") + "; " + shell.Join("ip", "link", "set", "dev", from, "name", to)
}

// A file of that name may be left from before a reboot, and can't be entered.
func (linux) findJail() string {
	return linuxJail + `enter=; [ ! -e "/run/netns/$jail" ] || ! ip netns exec "$jail" true 2>/dev/null || enter="ip netns exec $jail"` + "\n"
}

// A packet socket still sees the frames that hush drops.
func (linux) hush(port string) Change {
	const table, header = "netdev twice_hush", 20
	rules := fmt.Sprintf("add table %s\n", table)
	rules += fmt.Sprintf("add chain %s ingress { type filter hook ingress device %q priority 0; }\n", table, port)
	rules += fmt.Sprintf("add rule %s ingress meta l4proto tcp @th,%d,32 %d drop\n", table, 8*(header+frame.MagicAt), uint32(frame.Magic))
	return Change{
		Kind: Command, Name: "keep the test's TCP frames from the host's own stack", Argv: []string{"nft", "-f", "-"}, Stdin: []byte(rules),
		Save:   fmt.Sprintf(`echo "nft 'add table %s; delete table %[1]s'"`, table),
		Remedy: "that takes nftables' family netdev; or run as root on Linux 5.12 or later, or send UDP",
	}
}
