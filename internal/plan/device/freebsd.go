package device

import (
	"fmt"
	"slices"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/experiment"
)

type freeBSD struct{ bsd }

func (freeBSD) String() string        { return "FreeBSD" }
func (freeBSD) firewalls() []firewall { return []firewall{freePF{}, ipfw{}, ipf{}} }

func (freeBSD) check(experiment.Device, string) error { return nil }

func (freeBSD) prepare(p *plan) {
	if mode := p.Device.Mode; mode == experiment.Bridge || mode == experiment.BridgeRoute {
		p.add(module(p, "if_bridge", "if_bridge", ""))
	}
}

// module loads one, which a jail can't do for itself. Unloading it again takes its hooks out of the path.
func module(p *plan, file, name, before string) Change {
	head := assign("file", file, "module", name) + `! kldstat -q -m "$module" || exit 0` + "\n"
	if p.Namespace { // loading it would change the whole machine
		remedy := "it is not loaded; load it with: " + loadLine(file)
		return Change{Kind: Command, Name: "use the module " + file, Script: head + "absent " + shell.Quote(remedy)}
	}
	return Change{Kind: Command, Name: "load the module " + file, Outside: true, Reveals: true,
		Remedy: "the kernel needs it built in, or as a module",
		Save:   head + `echo "! kldstat -q -m $module || kldunload $file"`,
		Script: head + before + `kldload "$file"`}
}

func loadLine(file string) string {
	if file == "ipfw" { // which would deny everything, ssh too
		return "kenv net.inet.ip.fw.default_to_accept=1; kldload ipfw"
	}
	return "kldload " + file
}

func (f freeBSD) forward(p *plan, family int) {
	f.bsd.forward(p, family)
	if family == p.families()[0] {
		for _, port := range portsOf(p.sides()) {
			p.add(finishChecksums(port))
		}
	}
	if family == 4 { // the switch of FreeBSD 10 and older; later ones have no slow path to choose
		p.add(quiet(p.sysctl("net.inet.ip.fastforwarding", digit(p.Device.Mode == experiment.Fast))))
	}
}

// finishChecksums is for vtnet, which takes a hypervisor's unfinished checksums for valid,
// and forwards them so. No TCP or UDP from a neighbouring guest's stack would arrive.
func finishChecksums(port string) Change {
	const onlyVtnet = `ifconfig "$link" | grep -Eq '^vtnet|description: ` + formerly + `vtnet' || exit 0` + "\n"
	c := Change{Kind: Command, Name: "have the hypervisor finish the checksums for " + port, Link: port, Value: "off", Quiet: true}
	head := assign("link", port) + onlyVtnet
	s := spellOptions(c, "RXCSUM=rxcsum LRO=lro")
	c.Save, c.Script = head+s.save, head+s.do
	return c
}

func (f freeBSD) bridge(p *plan, n int, members []string) (string, []string) {
	p.set("net.link.bridge.inherit_mac", "1")
	p.set("net.link.bridge.pfil_member", "0")
	p.set("net.link.bridge.pfil_bridge", digit(p.filtersBridge()))
	return f.bsd.bridge(p, n, members)
}

// vnetSysctls begin the names that have a value of their own in a jail.
var vnetSysctls = []string{"net.inet.", "net.inet6.", "net.link.bridge.", "net.link.ether.", "net.pf."}

func (f freeBSD) sysctl(name, value string) (Change, bool) {
	c, ok := f.bsd.sysctl(name, value)
	c.Outside = !slices.ContainsFunc(vnetSysctls, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	return c, ok
}

// A jail may use ifconfig, but not write a driver's sysctls.
func (freeBSD) setsInJail(key string) bool { return key == "tso" || key == "lro" }

func (freeBSD) pin(port string) (do, save string, outside bool) {
	const head = `irqs=$(vmstat -ai | awk -v port="$port" 'index($2, port ":") == 1 && $2 ~ /:(rxq|que)/ { print substr($1, 4) + 0 }')
mask() { cpuset -g "$@" | sed -n '1s/.*mask: *//p' | tr -d ' '; }
`
	domain := shell.Quote(deviceNode(port) + ".%domain")
	do = head + `every() { mask -r -p $$ | expand; }
near() { if domain=$(sysctl -n ` + domain + ` 2>/dev/null); then mask -d "$domain" | expand; else every; fi; }
bind() { cpuset -l "$2" -x "$1"; }`
	save = head + `for irq in $irqs; do echo "cpuset -l $(mask -x "$irq") -x $irq"; done`
	return do, save, true
}

// rename keeps the old name as the description, since that is how Twice knows a port's driver.
func (freeBSD) rename(from, to string) string {
	described := "ifconfig " + shell.Quote(from) + " | grep -q 'description: " + formerly + "'"
	describe := shell.Join("ifconfig", from, "description", formerly+from)
	return described + " || " + describe + "; " + shell.Join("ifconfig", from, "name", to)
}

const formerly = "formerly "

func (freeBSD) findJail() string {
	return `enter=; ! jls -j twice >/dev/null 2>&1 || enter='jexec twice'` + "\n"
}

func (f freeBSD) spell(c Change) spelling {
	switch {
	case c.Kind == VLAN && c.Link == fmt.Sprintf("%s.%d", c.Ports[0], c.Number):
		return spellVLAN(c, `ifconfig "$link" create`)
	case c.Kind == VLAN:
		return spellVLAN(c, `ifconfig vlan create vlan "$id" vlandev "$port" name "$link"`)
	case c.Kind == Bridge:
		return spellBridge(c, `ifconfig bridge create name "$link"
for port in $ports; do ifconfig "$link" addm "$port"; done`)
	case c.Kind == Address && c.Prefix.Addr().Is6(): // a port without IPv6 starts disabled for it
		s := spellIfconfig(f, c)
		s.save += "\n" + `! ifconfig "$link" | grep -q IFDISABLED || echo "ifconfig $link inet6 ifdisabled"`
		s.do += "\n" + `ifconfig "$link" inet6 -ifdisabled`
		return s
	case c.Kind == Up: // with IPv6, a port gives itself an address
		s := spellIfconfig(f, c)
		s.save += "\n" + `ifconfig "$link" inet6 | grep -q 'inet6 fe80:' ||
	echo "ifconfig $link inet6 | awk '\$2 ~ /^fe80:/ { print \$2 }' | while read -r own; do ifconfig $link inet6 \$own -alias; done"`
		return s
	case c.Kind == Idle:
		head := onLink(c) + `! exists "$link" || exit 0` + "\n"
		create := `ifconfig lo create name "$link" >/dev/null` + "\n"
		for _, prefix := range c.Listed {
			create += fmt.Sprintf(`ifconfig "$link" %s %s alias`+"\n", inet(prefix.Addr().Is6()), prefix)
		}
		return spelling{save: head + destroyLink, do: head + create + `ifconfig "$link" -group lo`}
	case c.Kind == NIC:
		return f.spellNIC(c)
	case c.Kind == Jail:
		head := assign("ports", strings.Join(c.Ports, " "))
		return spelling{save: head + saveVnet, do: head + `jail -c name=twice vnet persist
for port in $ports; do ifconfig "$port" vnet twice; done`}
	}
	return spellIfconfig(f, c)
}

// A port comes back from a jail down and bare, so its addresses and routes are saved.
const saveVnet = `! jls -j twice >/dev/null 2>&1 || refuse "it is there already; remove it with 'jail -r twice'"
echo 'jls -j twice >/dev/null 2>&1 || exit 0'
for port in $ports; do echo "ifconfig $port >/dev/null 2>&1 || ifconfig $port -vnet twice"; done
echo 'jail -r twice'
for port in $ports; do
	ifconfig "$port" | awk -v port="$port" '
		NR == 1 && /[<,]UP[,>]/ { print "ifconfig", port, "up" }
		$1 ~ /^inet6?$/ && $2 !~ /^fe80/ { print "ifconfig", port, $1, $2, ($3 ~ /^(netmask|prefixlen)$/ ? $3 " " $4 : ""), "alias" }'
	for inet in inet inet6; do
		netstat -rn -f $inet | awk -v port="$port" -v inet=$inet '$3 ~ /G.*S/ && $4 == port { print "route -qn add -" inet, $1, $2 }'
	done
done`
