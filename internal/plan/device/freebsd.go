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
	do = head + `every() { mask -r -p $$ | expand; }
near() { if domain=$(sysctl -n ` + shell.Quote(deviceNode(port)+".%domain") + ` 2>/dev/null); then mask -d "$domain" | expand; else every; fi; }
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

// deviceNode is the root of a FreeBSD port's sysctls: dev.ix.0 for ix0.
func deviceNode(port string) string {
	driver, unit := splitUnit(port)
	return "dev." + driver + "." + unit
}

func isChelsio(driver string) bool { return driver == "cxl" || driver == "cc" || driver == "cxgbe" }

// spellPause switches flow control, for which drivers have unlike sysctls under their node.
func spellPause(driver, node string, on bool) spelling {
	bothWays := "0"
	if on {
		bothWays = "3"
	}
	switch {
	case isChelsio(driver): // it prints its bits by name, after the number that it takes
		const plain, cut = `old=$(sysctl -n "$name")`, `old=$(sysctl -n "$name" | sed 's/<.*//')`
		s := spellBSDSysctl(node+".pause_settings", bothWays, false)
		s.save = strings.Replace(s.save, plain, cut, 1)
		s.do = strings.Replace(s.do, plain, cut, 1)
		return s
	case driver == "mce": // it has a switch for each direction
		in := spellBSDSysctl(node+".rx_pauseframe_control", digit(on), false)
		out := spellBSDSysctl(node+".tx_pauseframe_control", digit(on), false)
		return spelling{save: "(" + in.save + ")\n" + out.save, do: "(" + in.do + ")\n" + out.do}
	}
	return spellBSDSysctl(node+".fc", bothWays, false)
}

// spellQueues sets the number of queues. Most drivers settle that at boot, and then it is only checked.
func spellQueues(driver, node, value string) spelling {
	var count, tunable string
	switch {
	case driver == "mce":
		return spellBSDSysctl(node+".conf.channels", value, false)
	case isChelsio(driver):
		count = "sysctl -n " + node + ".nrxq"
		tunable = "hw.cxgbe.nrxq and hw.cxgbe.ntxq"
	case driver == "vtnet":
		count = "sysctl -n " + node + ".act_vq_pairs"
		tunable = "hw.vtnet.mq_max_pairs"
	default:
		count = `sysctl -N ` + node + `.iflib | sed -n 's/.*\.\(rxq[0-9]*\)\..*/\1/p' | sort -u | grep -c .`
		tunable = node + ".iflib.override_nrxqs and override_ntxqs"
	}
	return spelling{do: assign("value", value) + `count=$( (` + count + `) 2>/dev/null) || count='an unknown number'
[ "$count" = "$value" ] || absent "it has $count, settled at boot: set ` + tunable + ` in dut.boot"`}
}

func (freeBSD) spellNIC(c Change) spelling {
	node := deviceNode(c.Link)
	driver, _ := splitUnit(c.Link)
	switch {
	case c.Name == "lro":
		return spellOptions(c, "LRO=lro")
	case c.Name == "tso":
		return spellOptions(c, "TSO4=tso4 TSO6=tso6")
	case c.Name == "pause":
		return spellPause(driver, node, c.Value == "on")
	case c.Name == "queues":
		return spellQueues(driver, node, c.Value)
	case c.Name == "moderation" && c.Value == "adaptive":
		return spellBSDSysctl(node+".enable_aim", "1", false)
	case c.Name == "ring" && isChelsio(driver):
		return lacks("it is settled at boot: set hw.cxgbe.qsize_rxq and qsize_txq in dut.boot")
	case c.Name == "ring":
		return lacks("it is settled at boot: set " + node + ".iflib.override_nrxds and override_ntxds in dut.boot")
	case c.Name == "moderation":
		return lacks("each driver has its own names for it, under " + node + ": use dut.sysctl")
	}
	return lacks("FreeBSD has no such setting")
}
