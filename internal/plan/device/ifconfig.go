package device

import (
	"bytes"
	"fmt"
	"strings"
)

// onLink begins the scripts of a change.
func onLink(c Change) string {
	return assign("link", c.Link) + `exists() { ifconfig "$1" >/dev/null 2>&1; }` + "\n"
}

// RoutesHelper is the variable in which an agent offers itself to scripts, to add routes by the thousand.
const RoutesHelper = "ROUTES_BY_TWICE"

const destroyLink = `echo "! ifconfig $link >/dev/null 2>&1 || ifconfig $link destroy"`

// spellVLAN and spellBridge take the commands that make the link.
func spellVLAN(c Change, create string) spelling {
	head := onLink(c) + assign("port", c.Ports[0], "id", c.Number) + `! exists "$link" || exit 0` + "\n"
	return spelling{save: head + destroyLink, do: head + create}
}

func spellBridge(c Change, create string) spelling {
	head := onLink(c) + assign("ports", strings.Join(c.Ports, " "))
	return spelling{
		save: head + `! exists "$link" || refuse "$link is there already; remove it with 'ifconfig $link destroy'"` + "\n" + destroyLink,
		do:   head + create,
	}
}

// spellIfconfig writes the changes that the BSDs make alike.
func spellIfconfig(s system, c Change) spelling {
	head := onLink(c)
	// A link that doesn't exist yet is Twice's own, and takes its settings with it.
	save := head + `exists "$link" || exit 0` + "\n"
	do := head + `exists "$link" || refuse "the host has no port $link"` + "\n"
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
	case Address:
		vars := assign("inet", inet(c.Prefix.Addr().Is6()), "address", c.Prefix.Addr(), "bits", c.Prefix.Bits()) +
			`has="ifconfig $link | tr / ' ' | grep -qF '$inet $address '"` + "\n"
		return spelling{
			save: save + vars + `eval "$has" || echo "! $has || ifconfig $link $inet $address -alias"`,
			do:   do + vars + `eval "$has" || ifconfig "$link" "$inet" "$address/$bits" alias`,
		}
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
		if c.Prefix.Bits() == 0 && !c.Last {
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
if [ -x "$` + RoutesHelper + `" ]; then
	"$` + RoutesHelper + `" agent --remove-routes <$list
else
	while read -r route; do route -qn delete $route >/dev/null 2>&1 || :; done <$list
fi
rm $list'`,
			do: list + `[ ! -x "$` + RoutesHelper + `" ] || exec "$` + RoutesHelper + `" agent --add-routes >>$list
while read -r route; do route -qn add $route >/dev/null; echo "$route" >>$list; done`,
			stdin: lines.Bytes(),
		}
	case Sysctl:
		return spellBSDSysctl(c.Name, c.Value, c.AtLeast)
	}
	return lacks(s.String() + " has no such change")
}

func inet(v6 bool) string {
	if v6 {
		return "inet6"
	}
	return "inet"
}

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
