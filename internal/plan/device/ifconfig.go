package device

import (
	"bytes"
	"fmt"
	"strings"
)

// spellBSD writes a change for FreeBSD or OpenBSD.
func spellBSD(system string, c Change) spelling {
	head := assign("link", c.Link) + `exists() { ifconfig "$1" >/dev/null 2>&1; }` + "\n"
	// A link that doesn't exist yet is Twice's own, and takes its settings with it.
	save := head + `exists "$link" || exit 0` + "\n"
	do := head + `exists "$link" || refuse "the host has no port $link"` + "\n"
	const remove = `echo "! ifconfig $link >/dev/null 2>&1 || ifconfig $link destroy"`
	switch c.Kind {
	case Up:
		return spelling{
			save: save + `ifconfig "$link" | head -n 1 | grep -q '[<,]UP[,>]' || echo "ifconfig $link down"`,
			do:   do + `ifconfig "$link" up`,
		}
	case MTU:
		read := assign("mtu", c.Number) + `old=$(ifconfig "$link" | sed -n '1s/.* mtu \([0-9]*\).*/\1/p')
[ "$old" != "$mtu" ] || exit 0
`
		return spelling{save: save + read + `echo "ifconfig $link mtu $old"`, do: do + read + `ifconfig "$link" mtu "$mtu"`}
	case VLAN:
		head += assign("port", c.Ports[0], "id", c.Number) + `! exists "$link" || exit 0` + "\n"
		create := `ifconfig vlan create vlan "$id" vlandev "$port" name "$link"`
		if system == OpenBSD {
			create = `ifconfig "$link" create` + "\n" + `ifconfig "$link" parent "$port" vnetid "$id"`
		} else if c.Link == fmt.Sprintf("%s.%d", c.Ports[0], c.Number) {
			create = `ifconfig "$link" create`
		}
		return spelling{save: head + remove, do: head + create}
	case Bridge:
		head += assign("ports", strings.Join(c.Ports, " "))
		create := `ifconfig bridge create name "$link"` + "\n" + `for port in $ports; do ifconfig "$link" addm "$port"; done`
		if system == OpenBSD {
			create = `ifconfig "$link" create` + "\n" + `for port in $ports; do ifconfig "$link" add "$port"; done`
		}
		return spelling{
			save: head + `! exists "$link" || refuse "$link is there already; remove it with 'ifconfig $link destroy'"` + "\n" + remove,
			do:   head + create,
		}
	case Address:
		vars := assign("inet", inet(c.Prefix.Addr().Is6()), "address", c.Prefix.Addr(), "bits", c.Prefix.Bits()) +
			`has="ifconfig $link | tr / ' ' | grep -qF '$inet $address '"` + "\n"
		s := spelling{
			save: save + vars + `eval "$has" || echo "! $has || ifconfig $link $inet $address -alias"`,
			do:   do + vars + `eval "$has" || ifconfig "$link" "$inet" "$address/$bits" alias`,
		}
		if system == FreeBSD && c.Prefix.Addr().Is6() { // where a port without IPv6 starts disabled for it
			s.save += "\n" + `! ifconfig "$link" | grep -q IFDISABLED || echo "ifconfig $link inet6 ifdisabled"`
			s.do += "\n" + `ifconfig "$link" inet6 -ifdisabled`
		}
		return s
	case Neighbour:
		tool := "arp"
		if c.Via.Is6() {
			tool = "ndp"
		}
		vars := assign("tool", tool, "peer", c.Via, "mac", c.Value)
		return spelling{
			save: vars + `old=$($tool -n "$peer" 2>/dev/null | grep -E 'permanent|static' | grep -oE '([0-9a-f]{1,2}:){5}[0-9a-f]{1,2} ' | tail -n 1)
echo "$tool -d $peer >/dev/null 2>&1 || :"
[ -z "$old" ] || echo "$tool -s $peer $old"`,
			do: vars + `$tool -d "$peer" >/dev/null 2>&1 || :` + "\n" + `$tool -s "$peer" "$mac"`,
		}
	case Route:
		target := "-net " + c.Prefix.String()
		if c.Prefix.IsSingleIP() {
			target = "-host " + c.Prefix.Addr().String()
		}
		// Asked for a host, route answers with the best match, which may be another's.
		vars := assign("target", "-"+inet(c.Via.Is6())+" "+target, "address", c.Prefix.Addr(), "via", c.Via) +
			`old=$(route -n get $target 2>/dev/null | awk -v a="$address" '$1 == "destination:" { same = $2 == a } same && $1 == "gateway:" { print $2 }')
[ "$old" != "$via" ] || exit 0
`
		if c.Prefix.Bits() == 0 {
			vars += `refuse "it would take over the host's default route; use a narrower prefix"` + "\n"
		}
		return spelling{
			save: vars + `if [ -n "$old" ]; then
	echo "route -qn change $target $old"
else
	echo "route -qn delete $target $via >/dev/null 2>&1 || :"
fi`,
			do: vars + `if [ -n "$old" ]; then route -qn change $target "$via"; else route -qn add $target "$via"; fi`,
		}
	case Routes:
		var lines bytes.Buffer
		for prefix := range c.Prefixes() {
			fmt.Fprintf(&lines, "-%s %s %s\n", inet(c.Via.Is6()), prefix, c.Via)
		}
		// Routes can't be marked here, so those that were added are listed in a file.
		const list = "list=/var/run/twice.routes\n"
		return spelling{
			save: `echo '` + list + `[ -e $list ] || exit 0
while read -r route; do route -qn delete $route >/dev/null 2>&1 || :; done <$list
rm $list'`,
			do:    list + `while read -r route; do route -qn add $route >/dev/null; echo "$route" >>$list; done`,
			stdin: lines.Bytes(),
		}
	case Sysctl:
		return spellBSDSysctl(c.Name, c.Value, c.AtLeast)
	case NIC:
		return spellBSDNIC(system, c)
	case Jail:
		head += assign("ports", strings.Join(c.Ports, " "))
		return spelling{save: head + saveVnet, do: head + `jail -c name=twice vnet persist
for port in $ports; do ifconfig "$port" vnet twice; done`}
	}
	return spelling{do: "absent '" + title(system) + " has no such change'"}
}

func inet(v6 bool) string {
	if v6 {
		return "inet6"
	}
	return "inet"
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

func spellBSDSysctl(name, value string, atLeast bool) spelling {
	// OpenBSD's sysctl may succeed with a name that it lacks, but prints nothing then.
	read := assign("name", name, "value", value) + `[ -n "$(sysctl "$name" 2>/dev/null)" ] || absent 'the host has no such sysctl'
old=$(sysctl -n "$name")
[ "$old" != "$value" ] || exit 0
`
	if atLeast {
		read += `[ "$old" -lt "$value" ] || exit 0` + "\n"
	}
	return spelling{
		save: read + `echo "name=$name old=$(quote "$old")"
echo '[ "$(sysctl -n $name)" = "$old" ] || sysctl "$name=$old" >/dev/null'`,
		do: read + `said=$(sysctl "$name=$value" 2>&1 >/dev/null) && [ -z "$said" ] && exit 0
case $said in *tunable*) said="it can be set only at boot, with dut.boot" ;; esac
printf '%s\n' "$said" >&2
exit 1`,
	}
}

func spellBSDNIC(system string, c Change) spelling {
	node := deviceNode(c.Link)
	driver, _ := splitUnit(c.Link)
	chelsio := driver == "cxl" || driver == "cc" || driver == "cxgbe"
	lacks := func(why string) spelling { return spelling{do: "absent '" + why + "'"} }
	switch {
	case c.Name == "lro" && system == OpenBSD:
		return spellOptions(c, "LRO=tcplro")
	case system == OpenBSD:
		return lacks("OpenBSD has no such setting for a port")
	case c.Name == "lro":
		return spellOptions(c, "LRO=lro")
	case c.Name == "tso":
		return spellOptions(c, "TSO4=tso4 TSO6=tso6")
	case c.Name == "pause":
		value := map[string]string{"on": "3", "off": "0"}[c.Value]
		if chelsio { // which prints its bits by name, after the number that it takes
			s := spellBSDSysctl(node+".pause_settings", value, false)
			const plain, cut = `old=$(sysctl -n "$name")`, `old=$(sysctl -n "$name" | sed 's/<.*//')`
			return spelling{save: strings.Replace(s.save, plain, cut, 1), do: strings.Replace(s.do, plain, cut, 1)}
		}
		return spellBSDSysctl(node+".fc", value, false)
	case c.Name == "moderation" && c.Value == "adaptive":
		return spellBSDSysctl(node+".enable_aim", "1", false)
	case c.Name == "queues" && driver == "mce":
		return spellBSDSysctl(node+".conf.channels", c.Value, false)
	case c.Name == "queues":
		// Other drivers settle their queues at boot, so the count can only be checked.
		count := `sysctl -N ` + node + `.iflib | sed -n 's/.*\.\(rxq[0-9]*\)\..*/\1/p' | sort -u | grep -c .`
		tunable := node + ".iflib.override_nrxqs and override_ntxqs"
		if chelsio {
			count, tunable = "sysctl -n "+node+".nrxq", "hw.cxgbe.nrxq and hw.cxgbe.ntxq"
		} else if driver == "vtnet" {
			count, tunable = "sysctl -n "+node+".act_vq_pairs", "hw.vtnet.mq_max_pairs"
		}
		return spelling{do: assign("value", c.Value) + `count=$( (` + count + `) 2>/dev/null) || count='an unknown number'
[ "$count" = "$value" ] || absent "it has $count, settled at boot: set ` + tunable + ` in dut.boot"`}
	case c.Name == "ring" && chelsio:
		return lacks("it is settled at boot: set hw.cxgbe.qsize_rxq and qsize_txq in dut.boot")
	case c.Name == "ring":
		return lacks("it is settled at boot: set " + node + ".iflib.override_nrxds and override_ntxds in dut.boot")
	case c.Name == "moderation":
		return lacks("each driver has its own names for it, under " + node + ": use dut.sysctl")
	}
	return lacks("FreeBSD has no such setting")
}

// spellOptions switches options of ifconfig, given as pairs of the name that
// it prints and the word that it takes.
func spellOptions(c Change, options string) spelling {
	head := assign("link", c.Link, "value", c.Value, "options", options) +
		`state() { if ifconfig "$link" | grep -E '(options|flags)=' | grep -q "[<,]${option%=*}[,>]"; then echo on; else echo off; fi; }
word() { if [ "$1" = on ]; then echo "${option#*=}"; else printf '%s\n' "-${option#*=}"; fi; }
for option in $options; do
	[ "$(state)" != "$value" ] || continue
	`
	return spelling{
		save: head + `echo "ifconfig $link $(word "$(state)") 2>/dev/null || :"` + "\ndone",
		do: head + `ifconfig "$link" "$(word "$value")" || :
	[ "$(state)" = "$value" ] || absent 'the driver lacks it'
done`,
	}
}
