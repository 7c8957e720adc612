package device

import (
	"bytes"
	"fmt"
	"strings"
)

// Marks that tell Twice's own objects on Linux from the user's.
const (
	RouteProtocol      = 213
	ExtraRouteProtocol = 214
)

// RouteMetric is the metric that puts a route before any others to the same
// place. IPv6 reads 0 as 1024.
func (c Change) RouteMetric() int {
	if c.Last {
		return 1 << 30
	}
	if c.Via.Is6() {
		return 1
	}
	return 0
}

// Names of ports, addresses and numbers were checked by Plan and Tune, so the
// printed commands may hold them as they are.
func (linux) spell(c Change) spelling {
	head := need("ip") + assign("link", c.Link) + `exists() { ip link show dev "$1" >/dev/null 2>&1; }` + "\n"
	// A link that doesn't exist yet is Twice's own, and takes its settings with it.
	save := head + `exists "$link" || exit 0` + "\n"
	do := head + `exists "$link" || refuse "the host has no port $link"` + "\n"
	const remove = `echo "! ip link show dev $link >/dev/null 2>&1 || ip link del dev $link"`
	switch c.Kind {
	case Up:
		return spelling{
			save: save + `ip -o link show dev "$link" | grep -q '[<,]UP[,>]' || echo "ip link set dev $link down"`,
			do:   do + `ip link set dev "$link" up`,
		}
	case MTU:
		read := assign("mtu", c.Number) + `old=$(ip -o link show dev "$link" | sed 's/.* mtu \([0-9]*\).*/\1/')
[ "$old" != "$mtu" ] || exit 0
`
		return spelling{
			save: save + read + `echo "ip link set dev $link mtu $old"`,
			do:   do + read + `ip link set dev "$link" mtu "$mtu"`,
		}
	case VLAN:
		head += assign("port", c.Ports[0], "id", c.Number)
		return spelling{
			save: head + `exists "$link" || ` + remove,
			do:   head + `exists "$link" || ip link add link "$port" name "$link" type vlan id "$id"`,
		}
	case Idle:
		return spelling{
			save: head + `exists "$link" || ` + remove,
			do:   head + assign("peer", c.Name) + `exists "$link" || ip link add name "$link" type veth peer name "$peer"`,
		}
	case Bridge:
		head += assign("ports", strings.Join(c.Ports, " ")) + sparePorts
		return spelling{
			save: head + `! exists "$link" || refuse "$link is there already; remove it with 'ip link del $link'"` + "\n" + remove,
			do: head + `mac=$(ip -o link show dev "${ports%% *}" | sed 's/.*link\/ether \([^ ]*\).*/\1/')
ip link add name "$link" address "$mac" type bridge mcast_snooping 0
for port in $ports; do ip link set dev "$port" master "$link"; done`,
		}
	case Address:
		vars := assign("prefix", c.Prefix) + `has() { ip -o addr show dev "$link" | grep -qF " $prefix "; }` + "\n"
		flags := ""
		if c.Prefix.Addr().Is6() {
			flags = " nodad"
		}
		return spelling{
			save: save + vars + `has || echo "! ip -o addr show dev $link | grep -qF ' $prefix ' || ip addr del $prefix dev $link"`,
			do:   do + vars + `has || ip addr add "$prefix" dev "$link"` + flags,
		}
	case Neighbour:
		vars := assign("peer", c.Via, "mac", c.Value)
		return spelling{
			save: save + vars + `old=$(ip neigh show to "$peer" dev "$link" nud permanent | sed -n 's/.*lladdr \([^ ]*\).*/\1/p')
if [ -n "$old" ]; then
	echo "ip neigh replace $peer lladdr $old dev $link nud permanent"
else
	echo "[ -z \"\$(ip neigh show to $peer dev $link nud permanent)\" ] || ip neigh del $peer dev $link"
fi`,
			do: do + vars + `ip neigh replace "$peer" lladdr "$mac" dev "$link" nud permanent`,
		}
	case Route:
		// The route goes in front of the user's, which therefore stay as they are.
		vars := assign("ip", fmt.Sprint("ip -", Family(c.Via)), "prefix", c.Prefix,
			"route", fmt.Sprintf("%s via %s dev %s proto %d", c.Prefix, c.Via, c.Link, RouteProtocol), "via", c.Via) +
			`! $ip route show exact "$prefix" | head -n 1 | grep -qF "via $via dev $link " || exit 0
[ "${prefix#*/}" != 0 ] || refuse "it would take over the host's default route; use a narrower prefix"
`
		return spelling{
			save: save + vars + `echo "[ -z \"\$($ip route show exact $route)\" ] || $ip route del $route"`,
			do:   do + vars + fmt.Sprint("$ip route prepend $route metric ", c.RouteMetric()),
		}
	case Routes:
		var lines bytes.Buffer
		for prefix := range c.Prefixes() {
			fmt.Fprintf(&lines, "route add %s via %s dev %s proto %d\n", prefix, c.Via, c.Link, ExtraRouteProtocol)
		}
		return spelling{
			save:  head + fmt.Sprintf("echo 'ip -%d route flush proto %d'", Family(c.Via), ExtraRouteProtocol),
			do:    do + "ip -batch -",
			stdin: lines.Bytes(),
		}
	case Sysctl:
		return spellLinuxSysctl(c)
	case NIC:
		return spellEthtool(c)
	case Jail:
		head += linuxJail + assign("ports", strings.Join(c.Ports, " ")) + sparePorts
		return spelling{save: head + saveJail, do: head + `ip netns add "$jail"
ip -n "$jail" link set dev lo up
for port in $ports; do ip link set dev "$port" netns "$jail"; done`}
	case FastPath:
		return spelling{
			save: Unfiltering(c.Ports...).Save,
			do:   "absent 'it takes the agent, which does not run on this host'",
		}
	}
	return spelling{do: "absent 'Linux has no such change'"}
}

// Unfiltering changes nothing, but has the agent's programs taken off ports afterwards.
// Before Linux 6.6 those are tc filters, which outlive an agent that is killed.
func Unfiltering(ports ...string) Change {
	const remove = `tc filter show dev "$port" ingress 2>/dev/null | sed -n 's/.* pref \([0-9]*\) .* twice_.*/\1/p' |
	while read -r place; do tc filter del dev "$port" ingress pref "$place"; done`
	save := assign("ports", strings.Join(ports, " "), "remove", remove) + `command -v tc >/dev/null || exit 0
for port in $ports; do
	echo "port=$port; $remove"
	tc qdisc show dev "$port" 2>/dev/null | grep -Eq '^qdisc (clsact|ingress) ' || echo "tc qdisc del dev $port clsact 2>/dev/null || :"
done`
	return Change{Kind: Command, Name: "remember the tc filters of " + strings.Join(ports, " and "), Script: ":", Save: save}
}

// sparePorts stops before a port is taken from a bridge or a bond of the host's.
const sparePorts = `for port in $ports; do
	if ip -o link show dev "$port" 2>/dev/null | grep -q ' master '; then
		refuse "$port belongs to a bridge or a bond; take it out first"
	fi
done
`

// A port comes back from a namespace down and bare, so all that it had is saved.
const saveJail = `[ ! -e "/run/netns/$jail" ] || refuse "it is there already; remove it with 'ip netns del $jail'"
echo "[ -e /run/netns/$jail ] || exit 0"
for port in $ports; do
	exists "$port" || refuse "the host has no port $port"
	echo "ip link show dev $port >/dev/null 2>&1 || ip -n $jail link set dev $port netns \$\$"
done
echo "ip netns del $jail"
for port in $ports; do
	for file in /proc/sys/net/ipv[46]/conf/"$port"/*; do
		old=$(cat "$file" 2>/dev/null) || continue
		echo "[ \"\$(cat $file)\" = '$old' ] || echo '$old' >$file"
	done
	! ip -o link show dev "$port" | grep -q '[<,]UP[,>]' || echo "ip link set dev $port up"
	ip -o addr show dev "$port" scope global permanent |
		awk '{ print "ip addr replace", $4, ($5 == "brd" ? "brd " $6 : ""), "dev", $2, (/ nodad / ? "nodad" : "") }'
	ip neigh show dev "$port" nud permanent | awk -v port="$port" '{ print "ip neigh replace", $1, $2, $3, "dev", port, "nud permanent" }'
	for ip in 'ip -4' 'ip -6'; do
		$ip route show dev "$port" | sed "/proto kernel/d; /proto ra/d; s/ linkdown//; s/.*/$ip route replace & dev $port/"
	done
done`

func spellLinuxSysctl(c Change) spelling {
	place, _ := SysctlPath(c.Name)
	head := assign("file", "/proc/sys/"+place, "value", c.Value) + `[ -f "$file" ] || absent 'the host has no such sysctl'
old=$(cat "$file" 2>/dev/null) || old=unreadable
[ "$old" != "$value" ] || exit 0
`
	if c.AtLeast {
		head += `[ "$old" -lt "$value" ] || exit 0` + "\n"
	}
	// Writing one of these also writes the same setting of every interface.
	files := `"$file"`
	switch place {
	case "net/ipv4/ip_forward", "net/ipv4/conf/all/forwarding":
		files += " /proc/sys/net/ipv4/conf/all/accept_redirects /proc/sys/net/ipv4/conf/*/forwarding"
	case "net/ipv6/conf/all/forwarding", "net/ipv6/conf/all/disable_ipv6":
		files += " /proc/sys/net/ipv6/conf/*/" + strings.TrimPrefix(place, "net/ipv6/conf/all/")
	}
	// A later change may have made the file by the time that it is written, so
	// its absence is no failure yet.
	return spelling{
		save: strings.Replace(head, "absent 'the host has no such sysctl'", "exit 0", 1) + "for file in " + files + `; do
	old=$(cat "$file" 2>/dev/null) || continue
	echo "file=$(quote "$file") old=$(quote "$old")"
	printf '%s\n' '[ ! -e "$file" ] || [ "$(cat "$file")" = "$old" ] || printf "%s\n" "$old" >"$file"'
done`,
		do: head + `(: >>"$file") 2>/dev/null || denied 'it is read-only here'
rejected() { echo 'the kernel rejects the value' >&2; exit 1; }
words() { printf '%s\n' "$1" | wc -w; }
case $old in [0-9]*) [ "$(words "$value")" -le "$(words "$old")" ] || rejected ;; esac
printf '%s\n' "$value" 2>/dev/null >"$file" || rejected`,
	}
}

// keepRouters lets a host keep the default route that a router advertised,
// which Linux drops once it forwards IPv6 itself. ssh may depend on it.
var keepRouters = Change{
	Kind: Command, Name: "keep advertised default routes",
	Save:   advertised + `echo "echo 1 >$file"; done`,
	Script: advertised + `echo 2 >"$file"; done`,
}

const advertised = `for link in $(ip -6 route show default proto ra | sed -n 's/.* dev \([^ ]*\).*/\1/p'); do
	file=/proc/sys/net/ipv6/conf/$link/accept_ra
	[ "$(cat "$file")" = 1 ] || continue
	`
