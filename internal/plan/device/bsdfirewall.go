package device

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/packet/ether"
	"twice/internal/plan/ruleset"
)

// loadFreeBSDModules loads the bridge and the firewall, which a jail can't do
// for itself. Unloading them again takes their hooks out of the path.
func (p *plan) loadFreeBSDModules(firewall string) {
	load := func(file, module, before, after string) {
		head := assign("file", file, "module", module) + `! kldstat -q -m "$module" || exit 0` + "\n"
		p.add(Change{Kind: Command, Name: "load the module " + file, Outside: true, Reveals: true,
			Remedy: "the kernel needs it built in, or as a module",
			Save:   head + `echo "! kldstat -q -m $module || kldunload $file"`,
			Script: head + before + `kldload "$file"` + after})
	}
	if mode := p.Device.Mode; mode == experiment.Bridge || mode == experiment.BridgeRoute {
		load("if_bridge", "if_bridge", "", "")
	}
	switch firewall {
	case "pf":
		load("pf", "pf", "", "")
	case "ipfw":
		// As it comes, the module denies everything, ssh too.
		load("ipfw", "ipfw", `old=$(kenv -q net.inet.ip.fw.default_to_accept) || old=
kenv net.inet.ip.fw.default_to_accept=1 >/dev/null
trap 'if [ -n "$old" ]; then kenv net.inet.ip.fw.default_to_accept="$old"; else kenv -u net.inet.ip.fw.default_to_accept; fi' EXIT
`, "")
		if p.Device.NAT {
			load("ipfw_nat", "ipfw_nat", "", "")
		}
	case "ipf":
		load("ipl", "ipfilter", "", "")
	}
}

func (p *plan) bsdFirewall(name string, spec ruleset.Spec) error {
	if spec.NAT && name != "pf" && (slices.Contains(spec.Families, 6) || len(spec.Out) > 1) {
		return fault.Unsupportedf(`Twice sets up %s's NAT for IPv4 on one interface: use dut.firewall = "pf"`, name)
	}
	switch name {
	case "pf":
		p.pf(spec)
	case "ipfw":
		p.ipfw(spec)
	case "ipf":
		p.ipf(spec)
	}
	return nil
}

func (p *plan) atLeast(name string, n int) {
	c := sysctl(p.System, name, strconv.Itoa(n))
	c.AtLeast, c.Optional = true, true
	p.add(c)
}

func (p *plan) pf(spec ruleset.Spec) {
	load := Change{Kind: Command, Name: "load the pf rules", Argv: []string{"pfctl", "-f", "-"}}
	if spec.Rules > 0 {
		load.Argv = []string{"pfctl", "-o", "none", "-f", "-"}
	}
	if spec.Table > 0 && p.System == FreeBSD {
		c := quiet(sysctl(FreeBSD, "net.pf.request_maxcount", strconv.Itoa(spec.TableRoom())))
		c.AtLeast, c.Outside = true, true
		p.add(c)
	}
	save := savePF
	for _, prefix := range spec.Traffic {
		if prefix.Bits() > 0 {
			save = fmt.Sprintf("echo 'pfctl -k %s >/dev/null 2>&1 || :'\n", prefix) + save
		}
	}
	if p.generated() {
		load.Stdin = ruleset.PF(spec, p.System == OpenBSD)
	}
	if spec.Shared {
		// pf has one main rule set. Parsing the user's file alone first keeps its line numbers.
		user := userRules(p.Rules, "", "pfctl", "-n", "-f", "-")
		p.add(user)
		if load.Stdin == nil {
			load.Name, load.File = user.Name, user.File
		}
		load.Stdin = append(load.Stdin, user.Stdin...)
	}
	if spec.Table > 0 { // a limit takes effect only after the load that sets it
		argv := []string{"pfctl", "-m", "-O", "-f", "-"}
		if p.System == OpenBSD { // whose pfctl can't load options alone
			argv = []string{"pfctl", "-f", "-"}
		}
		p.add(Change{Kind: Command, Name: "make room for the table", Argv: argv, Save: save,
			Stdin: fmt.Appendf(nil, "set limit table-entries %d\n", spec.TableRoom())})
	} else {
		load.Save = save
	}
	p.add(load, Change{Kind: Command, Name: "enable pf", Script: pfEnabled + " || pfctl -e"})
	if spec.Stateful || spec.NAT {
		p.checkHash()
	}
}

// checkHash notes a state hash that is too small, since only a reboot can grow it.
func (p *plan) checkHash() {
	if want := ether.PowerOfTwo(2 * p.Flows); p.System == FreeBSD {
		p.add(Change{Kind: Command, Name: "size pf's state hash", Optional: true, Outside: true, Script: assign("want", want) +
			`[ "$(sysctl -n net.pf.states_hashsize)" -ge "$want" ] || absent "set net.pf.states_hashsize to $want in dut.boot"`})
	}
}

const pfEnabled = "pfctl -si 2>/dev/null | grep -q '^Status: Enabled'"

// savePF prefers the host's own file, which has the options that pfctl doesn't
// print. Where that gives other rules than those that ran, it loads the listing.
const savePF = pfEnabled + ` || echo 'pfctl -d 2>/dev/null || :'
list='pfctl -sr 2>/dev/null | grep -E "^(no )?scrub"; pfctl -sn 2>/dev/null; pfctl -sr 2>/dev/null | grep -Ev "^(no )?scrub"; :'
rules=$(set +e; eval "$list")
file=$(sysrc -n pf_rules 2>/dev/null) || file=/etc/pf.conf
limits=$(pfctl -sm 2>/dev/null | awk '{ print "set limit", $1, $4 }')
if [ -n "$rules" ]; then
	echo "pfctl -f $(quote "$file") 2>/dev/null || :"
	echo "[ \"\$(set +e; $list)\" = $(quote "$rules") ] ||"
fi
feed "$limits$nl$rules" 'pfctl -o none -f -'
echo 'refill() { pfctl -q -t "$1" -T replace -f - 2>/dev/null || :; } # a const table refuses'
for table in $(pfctl -sT 2>/dev/null); do
	feed "$(pfctl -t "$table" -T show)" "refill $(quote "$table")"
done`

func (p *plan) ipfw(spec ruleset.Spec) {
	const root = "net.inet.ip.fw."
	if spec.Stateful {
		p.atLeast(root+"dyn_max", spec.States)
		p.atLeast(root+"dyn_buckets", min(ether.PowerOfTwo(p.Flows), 65536))
		p.atLeast(root+"dyn_udp_lifetime", ruleset.IdleSeconds)
		p.atLeast(root+"dyn_syn_lifetime", ruleset.IdleSeconds)
	}
	if spec.NAT {
		p.set(root+"one_pass", "0")
	}
	if spec.Shared {
		p.add(userRules(p.Rules, saveIPFW, "ipfw", "-q", "/dev/stdin"))
	}
	slot := assign("slot", ruleset.Slot)
	if p.generated() {
		p.add(Change{Kind: Command, Name: "load the ipfw rules", Argv: []string{"ipfw", "-q", "/dev/stdin"},
			Stdin: ruleset.IPFW(spec), Save: slot + `[ -z "$(ipfw set $slot list 2>/dev/null | grep -v '^65535')" ] || refuse "set $slot has rules already"
echo "ipfw -q delete set $slot 2>/dev/null || :"
ipfw table twice info >/dev/null 2>&1 || echo 'ipfw -q table twice destroy 2>/dev/null || :'
[ -n "$(ipfw nat $slot show config 2>/dev/null)" ] || echo "ipfw -q nat $slot delete 2>/dev/null || :"`})
	}
	// A firewall that was off must not begin to deny the host's own traffic.
	off := slot + `[ "$(sysctl -n ` + root + `enable)" = 0 ] || exit 0` + "\n"
	p.add(Change{Kind: Command, Name: "let the host's own traffic pass",
		Save:   off + `echo "ipfw -q delete set $slot 2>/dev/null || :"`,
		Script: off + "ipfw -q add 65534 set $slot allow ip from any to any"})
	p.set(root+"enable", "1")
	if slices.Contains(spec.Families, 6) {
		p.set("net.inet6.ip6.fw.enable", "1")
	}
}

// saveIPFW prints one file, so that a single process flushes and refills. The
// tables that were there are refilled too, and any new ones go.
const saveIPFW = `rules=$(ipfw -S list | sed 's/^# DISABLED //; /^65535 /d; / set 31 /d; s/^/add /')
tables=$(ipfw table all list | awk '
	$1 == "---" { name = $2; gsub(/^table\(|\),$/, "", name); print "table", name, "flush"; next }
	{ print "table", name, "add", $0 }')
feed "flush$nl$tables$nl$rules" 'ipfw -q -f /dev/stdin'
echo "had=$(quote "$(ipfw table all info | grep '^---' || :)")"
cat <<'END'
ipfw table all info | grep '^---' | while read -r line; do
	case $had in *"$line"*) continue ;; esac
	name=${line#*table(}
	ipfw -q table "${name%%)*}" destroy
done
END`

func (p *plan) ipf(spec ruleset.Spec) {
	const running = "ipf -V 2>/dev/null | grep -q '^Running: yes'"
	p.add(Change{Kind: Command, Name: "enable ipf", Reveals: true,
		Save: running + " || echo 'ipf -D 2>/dev/null || :'", Script: running + " || ipf -E"})
	tune := func(name string, n int) {
		head := assign("name", name, "value", n) + `old=$(ipf -T "$name" | awk '{ print $NF }')
[ "$old" -lt "$value" ] || exit 0
`
		p.add(Change{Kind: Command, Name: fmt.Sprintf("raise ipf's %s to %d", name, n), Optional: true,
			Save: head + `echo "ipf -T $name=$old"`, Script: head + `ipf -T "$name=$value" || absent 'ipf refuses'`})
	}
	if spec.Stateful {
		tune("state_max", spec.States)
		tune("state_size", 2*p.Flows+1)
	}
	if spec.NAT {
		tune("nat_table_max", spec.States)
		tune("nat_table_size", 2*p.Flows+1)
	}
	if spec.Stateful || spec.NAT {
		tune("udp_timeout", 2*ruleset.IdleSeconds) // in half seconds
	}
	if spec.Table > 0 {
		p.add(Change{Kind: Command, Name: "load the ipf pool", Argv: []string{"ippool", "-f", "-"}, Stdin: ruleset.IPPool(spec),
			Save: fmt.Sprintf("echo 'ippool -R -m %d -o ipf -t tree 2>/dev/null || :'", ruleset.Slot)})
	}
	// The rules go into the inactive list, and change places with the user's.
	load := Change{Kind: Command, Name: "load the ipf rules", Argv: []string{"ipf", "-I", "-Fa", "-f", "-"},
		Save: `echo 'ipf -I -Fa'`}
	if p.generated() {
		load.Stdin = ruleset.IPF(spec)
		p.add(load)
	}
	if spec.Shared {
		user := userRules(p.Rules, load.Save, load.Argv...)
		if p.generated() {
			user.Argv = []string{"ipf", "-I", "-f", "-"}
		}
		p.add(user)
	}
	const mark = "mark=/var/run/twice.ipf\n"
	p.add(Change{Kind: Command, Name: "switch to the ipf rules", Script: mark + `ipf -s; : >$mark`,
		Save: "echo " + shell.Quote(mark+`[ ! -e $mark ] || { ipf -s; rm $mark; ipf -FS; }`)})
	if spec.NAT {
		rules := ruleset.IPNAT(spec)
		p.add(Change{Kind: Command, Name: "load the ipnat rules", Argv: []string{"ipnat", "-f", "-"}, Stdin: rules,
			Save: "feed " + shell.Quote(strings.TrimSpace(string(rules))) + " 'ipnat -r -f -'\necho 'ipnat -F'"})
	}
}
