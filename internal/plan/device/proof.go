package device

import (
	"strings"

	"twice/internal/base/shell"
)

// Proof compares a host after a trial with how the trial found it.
type Proof struct {
	System  string
	Trial   string   // the same for all of a trial's hosts; it must suit a file's name
	Role    string   // the host's name in the lab, which must too
	Ports   []string // of all those hosts, as several may be one machine
	Sysctls []string // that the case names
	// Lenient leaves a difference in Differences, and lets the trial stand.
	Lenient bool
}

// Differences is the file among $TWICE_FILES that lists what a trial left changed.
const Differences = "not-restored.txt"

// begin names the folder that the roles in one network stack share. The last of them to end compares.
func (p Proof) begin() string {
	return "export LC_ALL=C\numask 077\n" + assign("trial", p.Trial, "role", p.Role, "ports", strings.Join(p.Ports, " ")) +
		`state=${TWICE_STATE:-/var/tmp/twice-$(id -u)}
stack() { readlink /proc/self/ns/net || [ "$(sysctl -n security.jail.jailed)" != 1 ] || uname -n | cksum; }
dir=$state/found-$trial-$(stack 2>/dev/null | tr -dc 0-9)
has() { command -v "$1" >/dev/null; }
look() {
` + systemNamed(p.System).look(p.Sysctls) + "\n} 2>/dev/null\n"
}

// Before returns the script that records the host. It prints the folders that earlier trials have kept.
func (p Proof) Before() string {
	return p.begin() + `find "$state" -name 'found-*' -prune -mtime +7 -exec rm -rf {} + 2>/dev/null
if mkdir "$dir" 2>/dev/null; then
	look >"$dir/part" || :
	mv "$dir/part" "$dir/before"
	(cd "$dir" && { ` + systemNamed(p.System).dump() + `; } 2>/dev/null)
	find "$dir" -type f -size 0 ! -name before -exec rm {} +
	ls -d "$state"/not-restored-* 2>/dev/null
fi
mkdir -p "$dir/roles/$role"`
}

// After returns the script that compares, which must be the last to run. A setting that
// has come or gone with a module or a port is no difference. Others may take a moment to settle.
func (p Proof) After() string {
	status := 1
	if p.Lenient {
		status = 0
	}
	return p.begin() + assign("status", status, "name", Differences) + `rmdir "$dir/roles/$role" "$dir/roles" 2>/dev/null && [ -e "$dir/before" ] || exit 0
` + unshape + `
for pause in 0 1 2; do
	[ $pause = 0 ] || sleep 1
	look >"$dir/after"
	awk '{ side = FILENAME == ARGV[1] ? "was" : "now"; seen[$0] = seen[$0] side; line[++n] = $0 }
		$1 == "sysctl" { sides[$2]++ }
		END {
			for (i = 1; i <= n; i++) {
				split(line[i], word)
				side = substr(seen[line[i]], 1, 3)
				if (seen[line[i]] !~ /wasnow/ && (word[1] != "sysctl" || sides[word[2]] > 1)) print side ": " line[i]
			}
		}' "$dir/before" "$dir/after" >"$dir/$name" || exit 1
	[ -s "$dir/$name" ] || { rm -rf "$dir"; exit 0; }
done
[ ! -d "$TWICE_FILES" ] || head -n 1000 "$dir/$name" >"$TWICE_FILES/$name"
[ $status = 1 ] || { rm -rf "$dir"; exit 0; }
kept=$state/not-restored-$(date +%Y%m%d-%H%M%S)-$role
mv "$dir" "$kept"
awk 'NR <= 6 { print substr($0, 1, 200) } END { if (NR > 6) print "and", NR - 6, "more" }' "$kept/$name"
echo "The host is not as it was found. What it had is saved there, in $kept."
echo "If a step did that, undo it in a reset step. If the host changes by itself, give it may_differ = true in the lab file."
exit 1`
}

// unshape gives back their default qdisc to the ports that had one, as dump listed them.
// Only a step can shape a port, and the queue is as much the trial's as the port's addresses are.
const unshape = `[ ! -e "$dir/unshaped" ] || while read -r port; do tc qdisc del dev "$port" root 2>/dev/null; done <"$dir/unshaped"`

// numbered gives each rule its table, its chain and its place there, since those may be listed in any order.
// It leaves out the elements that traffic adds to sets.
const numbered = `awk '$1 == "table" { table = $2 " " $3; next }
	/^\t[a-z].*[{]$/ { $NF = ""; part = $0; n = live = 0; next }
	$1 == "timeout" || $1 == "flags" && /dynamic|timeout/ || /^\t\tsize / { live = 1 }
	live && ($1 == "elements" || /^\t\t\t/) || $1 == "}" || !NF { next }
	{ $1 = $1; print "nftables", table, part ++n ":", $0 }'`

func (linux) look(sysctls []string) string {
	files := ""
	for _, name := range sysctls {
		if place, ok := SysctlPath(name); ok && !strings.HasPrefix(place, "net/") {
			files += " " + place
		}
	}
	// Left out is what others change all the time: leases, routing daemons' routes, containers' ports,
	// and those offloads of a tap that its guest chooses.
	return `! has nft || nft -s list ruleset | ` + numbered + `
for tool in iptables-nft ip6tables-nft $(! grep -q . /proc/net/ip_tables_names || echo iptables-legacy) \
	$(! grep -q . /proc/net/ip6_tables_names || echo ip6tables-legacy); do
	$tool-save | awk -v tool=$tool '/^[*]/ { table = substr($1, 2) }
		/^:/ && $2 != "ACCEPT" { print tool, table, $1, $2 } /^-A/ { print tool, table, ++n[table $2] ":", $0 }'
done
! has ipset || ipset list -n | sed 's/^/ipset /'
{
	ip -o link show | awk '{ sub(/[@:].*/, "", $2); line = "link " $2 ($3 ~ /[<,]UP[,>]/ ? " up" : " down") ($3 ~ /PROMISC/ ? " promiscuous" : "")
		for (i = 4; i < NF; i++) if ($i ~ /^(mtu|master|link.ether)$/) line = line " " $i " " $(i + 1); print line }'
	ip -o address show | awk '!/ (dynamic|temporary) |scope link/ { print "address", $4, "dev", $2 }'
	for family in -4 -6; do
		ip -o $family route show table all | grep -Ev ' proto (kernel|ra|dhcp|bird|bgp|ospf|isis|rip|babel|zebra) |cache' |
			sed 's/ linkdown//; s/ expires [0-9]*sec//; s/^/route /'
		ip $family rule show | sed "s/^/rule $family /"
	done
	ip neighbour show nud permanent | sed 's/^/neighbour /'
} | grep -Ev '(^link|dev) veth[0-9a-f]{7}( |$)'
for port in $ports; do
	ip link show dev "$port" >/dev/null || continue
	tc qdisc show dev "$port" | awk -v port="$port" '$3 != "0:" { print "qdisc", port, $2, $3 }'
	theirs='^$'
	! ethtool -i "$port" | grep -qx 'driver: tun' || theirs='tx-|segmentation'
	for listing in -k -g -l -a -c; do
		ethtool $listing "$port" | awk -v head="port $port $listing" -v theirs="$theirs" '/^Adaptive RX: on/ { adapts = 1 } /^Pre-set/ { most = 1 } /^Current/ { most = 0 }
			!most && !/negotiated/ && $0 !~ theirs && !(adapts && /usecs|frames/) { sub(/ *[[].*/, ""); $1 = $1; print head, $0 }'
	done
done
(cd /proc/sys && find net` + files + ` -type f -perm -600 ! -name '*_key' ! -name '*secret*' ! -name '*congestion_control*' ! -path '*/nf_log/*' \
	-exec grep -H '' {} + | sed 's/^/sysctl /; s/:/ = /')`
}

func (linux) dump() string {
	return `nft list ruleset >nftables; iptables-nft-save >iptables-nft; ip6tables-nft-save >ip6tables-nft
	! grep -q . /proc/net/ip_tables_names || iptables-legacy-save >iptables-legacy
	! grep -q . /proc/net/ip6_tables_names || ip6tables-legacy-save >ip6tables-legacy
	for port in $ports; do ! tc qdisc show dev "$port" | grep -q '^qdisc [^ ]* 0: root' || echo "$port"; done >unshaped`
}

func (bsd) look(sysctls []string) string {
	names := append([]string{"net.inet.ip.forwarding", "net.inet.ip.redirect", "net.inet6.ip6.forwarding", "net.inet6.ip6.redirect",
		"net.inet.tcp.blackhole", "net.inet.ip.fw.enable", "net.inet6.ip6.fw.enable"}, sysctls...)
	return `number() { awk -v what="$1" '{ print what, NR ":", $0 }'; }
[ ! -e /dev/pf ] || { pfctl -sn; pfctl -sr; pfctl -si | grep -o '^Status: Enabled'; } | number pf
! has ipfw || ipfw list | number ipfw
! has ipfstat || { ipfstat -io | grep -v '^# empty'; ipnat -l | grep -E '^(map|rdr|bimap)'; } | number ipf
ifconfig -a | awk '/^[^\t ]/ { name = $1; if (name !~ /^(pflog|pfsync|ipfw)/) print "link", name, ($2 ~ /[<,]UP[,>]/ ? "up" : "down"), $(NF - 1), $NF }
	$1 ~ /^options=/ || $1 ~ /^inet6?$/ && $2 !~ /^fe80/ && !/autoconf/ { print "link", name, $1, $2 }'
netstat -rn | awk '$3 ~ /G.*S/ && $3 !~ /R/ { print "route", $1, $2 }'
{ arp -an; ndp -an; } | awk '/permanent|static/ && $1 !~ /^fe80/ { print "neighbour", $0 }'
for name in ` + shell.Join(names...) + `; do value=$(sysctl -n "$name") && echo "sysctl $name = $value"; done`
}

func (bsd) dump() string {
	return `[ ! -e /dev/pf ] || { pfctl -sn; pfctl -sr; } >pf; ipfw list >ipfw; ipfstat -io >ipf`
}
