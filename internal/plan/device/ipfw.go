package device

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/packet/ether"
	"twice/internal/packet/queues"
	"twice/internal/plan/ruleset"
)

type ipfw struct{}

func (ipfw) String() string                   { return "ipfw" }
func (ipfw) tools(experiment.Device) []string { return []string{"ipfw"} }

// acceptAtFirst is for the module, which as it comes denies everything, ssh too.
const acceptAtFirst = `old=$(kenv -q net.inet.ip.fw.default_to_accept) || old=
kenv net.inet.ip.fw.default_to_accept=1 >/dev/null
trap 'if [ -n "$old" ]; then kenv net.inet.ip.fw.default_to_accept="$old"; else kenv -u net.inet.ip.fw.default_to_accept; fi' EXIT
`

func (ipfw) modules(p *plan) []Change {
	changes := []Change{module(p, "ipfw", "ipfw", acceptAtFirst)}
	uses := func(action string) bool {
		return p.Rules != nil && regexp.MustCompile(`(?m)^[^#]*\b`+action+` +\S+ +config\b`).Match(p.Rules.Text)
	}
	if p.Device.NAT || uses("nat") {
		changes = append(changes, module(p, "ipfw_nat", "ipfw_nat", ""))
	}
	if uses("pipe") {
		changes = append(changes, module(p, "dummynet", "dummynet", ""))
	}
	return changes
}

// checkPlainNAT refuses what only pf's NAT does for Twice.
func checkPlainNAT(f firewall, spec ruleset.Spec) error {
	if spec.NAT && (slices.Contains(spec.Families, 6) || len(spec.Out) > 1) {
		return fault.Unsupportedf(`Twice sets up %s's NAT for IPv4 on one interface: use dut.firewall = "pf"`, f)
	}
	return nil
}

func (f ipfw) load(p *plan, spec ruleset.Spec) error {
	if err := checkPlainNAT(f, spec); err != nil {
		return err
	}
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
	slot := assign("slot", ruleset.Slot)
	const deleteSet = `echo "ipfw -q delete set $slot 2>/dev/null || :"`
	if spec.Shared {
		f.loadUsers(p)
	}
	if p.generated() {
		p.add(Change{Kind: Command, Name: "load the ipfw rules", Argv: []string{"ipfw", "-q", "/dev/stdin"},
			Stdin: ruleset.IPFW(spec), Save: slot + `[ -z "$(ipfw set $slot list 2>/dev/null | grep -v '^65535')" ] || refuse "set $slot has rules already"
echo "ipfw -q delete set $slot 2>/dev/null || :"
ipfw table twice info >/dev/null 2>&1 || echo 'ipfw -q table twice destroy 2>/dev/null || :'
[ -n "$(ipfw nat $slot show config 2>/dev/null)" ] || echo "ipfw -q nat $slot delete 2>/dev/null || :"`})
	}
	if spec.Shared {
		// The file counts on ipfw's last rule, which Twice has turned into one that allows.
		p.add(Change{Kind: Command, Name: "deny what the rules leave open", Save: slot + deleteSet,
			Script: slot + assign("links", strings.Join(p.links(), " ")) + `[ "$(kenv -q net.inet.ip.fw.default_to_accept)" != 1 ] || exit 0
for link in $links; do ipfw -q add 65534 set $slot deny ip from any to any via "$link"; done`})
	}
	// A firewall that was off must not begin to deny the host's own traffic.
	off := slot + `[ "$(sysctl -n ` + root + `enable)" = 0 ] || exit 0` + "\n"
	p.add(Change{Kind: Command, Name: "let the host's own traffic pass",
		Save:   off + deleteSet,
		Script: off + "ipfw -q add 65534 set $slot allow ip from any to any"})
	p.set(root+"enable", "1")
	if slices.Contains(spec.Families, 6) {
		p.set("net.inet6.ip6.fw.enable", "1")
	}
	return nil
}

// runScript gives a user's script to sh. That goes on after a rule that ipfw refuses, so its words are read.
const runScript = `file=$(mktemp)
cat >"$file"
said=$(sh "$file" 2>&1 >/dev/null </dev/null) || :
rm "$file"
! echo "$said" | grep -Eq "^ipfw: |^$file: " || { echo "$said" | sed -E "s|^$file: ([0-9]+):|stdin:\1:|; s|^$file: ||" >&2; exit 1; }`

// loadUsers adds the user's rules, and one before them that keeps the way in open.
func (ipfw) loadUsers(p *plan) {
	// No flush touches the set 31. The rule comes last, as it would shift those without a number.
	const keepLifeline = `trap '[ -z "$lifeline" ] || ipfw -q add 1 set 31 allow ip from any to any via "$lifeline"' EXIT` + "\n"
	load := userRules(p.Rules, p.findLifeline()+`[ -z "$lifeline" ] || echo "trap 'ipfw -q set 31 delete 1' EXIT"`+"\n"+saveIPFW)
	load.Script = p.findLifeline() + keepLifeline + "ipfw -q /dev/stdin"
	if p.Rules.Script {
		load.Script = p.findLifeline() + keepLifeline + runScript
	}
	p.add(load)
}

// saveIPFW prints one file, so that a single process flushes and refills. The
// tables that were there are refilled too, and any new ones go.
const saveIPFW = `rules=$(ipfw -S list | sed 's/^# DISABLED //; /^65535 /d; / set 31 /d; s/^/add /')
tables=$(ipfw table all list | awk '
	$1 == "---" { name = $2; gsub(/^table\(|\),$/, "", name); print "table", name, "flush"; next }
	{ print "table", name, "add", $0 }')
echo "sysctl net.inet.ip.fw.one_pass=$(sysctl -n net.inet.ip.fw.one_pass) >/dev/null"
nats=$(ipfw nat show config 2>/dev/null | sed 's/^ipfw //')
echo 'ipfw nat show config 2>/dev/null | while read -r _ _ n _; do ipfw -q nat "$n" delete; done'
feed "flush$nl$nats$nl$tables$nl$rules" 'ipfw -q -f /dev/stdin'
echo "had=$(quote "$(ipfw table all info | grep '^---' || :)")"
cat <<'END'
ipfw table all info | grep '^---' | while read -r line; do
	case $had in *"$line"*) continue ;; esac
	name=${line#*table(}
	ipfw -q table "${name%%)*}" destroy
done
END`

func (ipfw) forget([]netip.Prefix) string { return notPF }

func (ipfw) askState(q *query) {
	q.add("ipfw", "sysctl net.inet.ip.fw.dyn_count net.inet.ip.fw.dyn_max")
	q.add("ipfw zones", "vmstat -z | grep '^IPFW.* dynamic'")
}

func (ipfw) readState(c Counters, s map[string]string) {
	sysctls := queues.ParseSysctl(s["ipfw"])
	c.setNumber(StateEntries, sysctls["net.inet.ip.fw.dyn_count"])
	c.setNumber(StateLimit, sysctls["net.inet.ip.fw.dyn_max"])
	for z := range zones(s["ipfw zones"]) {
		c[StateBytes] += z.bytes
		c[StateRefused] += z.failures
	}
}
