package device

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/packet/ether"
	"twice/internal/plan/rulefile"
	"twice/internal/plan/ruleset"
)

func (p *plan) firewall() error {
	d := p.Device
	name := Firewall(p.System, d)
	if name == "none" {
		return nil
	}
	spec := ruleset.Spec{
		Rules: d.Rules, Table: d.Table, Stateful: d.Stateful, NAT: d.NAT,
		Families: p.families(), Links: p.links(), Out: distinct(p.out), Traffic: p.traffic(),
		// pf keeps an entry on the way in and another on the way out, and
		// traffic may flow both ways. The rest is for the host's own connections.
		States: 4*p.Flows + 10_000,
		Shared: d.Ruleset != "",
	}
	if p.Fills {
		spec.States = 0
	}
	switch d.Mode {
	case experiment.Bridge:
		spec.Hook = ruleset.Bridge
	case experiment.Receive:
		spec.Hook = ruleset.Input
	}
	if err := spec.Check(); err != nil {
		return err
	}
	switch name {
	case "nftables":
		p.nftables(spec)
		p.conntrack()
	case "iptables", "iptables-legacy":
		p.iptables(name, spec)
		p.conntrack()
	default:
		return p.bsdFirewall(name, spec)
	}
	return nil
}

// Load returns the change that gives a user's file to its tool, on a host that needs no undoing.
// An iptables file that doesn't show its own IP version is loaded for ip.
func Load(f *rulefile.File, ip int) Change {
	if f.Language != rulefile.IPTables {
		return userRules(f, "", "nft", "-f", "-")
	}
	load := userRules(f, "", IPTables(cmp.Or(f.Family, ip))+"-restore")
	load.Divisible = true
	return load
}

// IPTables returns the program for an IP version whose rules nftables can trace.
func IPTables(ip int) string { return iptables("iptables", ip) }

// userRules is the change that gives the user's file to a program. It must
// come before the generated rules, which a flush in the file would remove.
func userRules(f *rulefile.File, save string, argv ...string) Change {
	return Change{Kind: Command, Name: "load " + f.Name, File: f, Argv: argv, Stdin: f.Text, Save: save, Reveals: true}
}

// addIdle makes the interfaces without which the user's file would not load.
func (p *plan) addIdle() {
	for n, i := range p.Rules.Interfaces {
		if p.Built && i.MustExist && CheckPort(i.Name) == nil && !slices.Contains(portsOf(p.sides()), i.Name) {
			p.add(Change{Kind: Idle, Link: i.Name, Name: fmt.Sprint("twice-idle", n),
				Remedy: fmt.Sprintf("%s needs that interface, and Twice makes it as a veth", i.Place)})
		}
	}
}

// generated reports whether to load rules of Twice's own. With nothing else to
// load, that is the empty hook.
func (p *plan) generated() bool { return generates(p.Device) || p.Device.Ruleset == "" }

func (p *plan) nftables(spec ruleset.Spec) {
	if spec.Shared {
		p.addIdle()
		p.add(userRules(p.Rules, saveNFTables, "nft", "-f", "-"))
	}
	if !p.generated() {
		return
	}
	remedy := "the kernel needs nf_tables, and for state and NAT nf_conntrack and nft_masq"
	if spec.Hook == ruleset.Bridge {
		remedy = `the kernel needs nftables' bridge family, and for state nf_conntrack_bridge; "iptables" needs neither`
	}
	p.add(Change{Kind: Command, Name: "load the nftables rules", Argv: []string{"nft", "-f", "-"},
		Stdin: ruleset.NFTables(spec), Divisible: true, Remedy: remedy, Reveals: true, Save: `
tables=$(nft list tables)
for family in ip ip6 bridge; do
	if printf '%s\n' "$tables" | grep -qx "table $family twice"; then
		refuse "the table is there already; remove it with 'nft delete table $family twice'"
	fi
	echo "if nft list tables | grep -qx 'table $family twice'; then nft delete table $family twice; fi"
done`})
}

// saveNFTables prints the whole rule set. nft can't read back the tables that
// iptables-nft filled, and can't flush those that a running daemon owns.
const saveNFTables = existingChains + `
rules='flush ruleset' later=
tables=$(nft list tables)
while read -r _ family name; do
	[ -n "$name" ] || continue
	table=$(nft list table "$family" "$name" 2>&1)
	case $family:$table in
	*'flags owner'*) ;;
	ip:*'managed by iptables-nft'* | ip6:*'managed by iptables-nft'*)
		table=$("${family}tables-nft-save" -c -t "$name" | existing "$family")
		later="$later$nl$(feed "$table" "${family}tables-nft-restore -c")" ;;
	*) rules="$rules$nl$table" ;;
	esac
done <<END
$tables
END
printf '%s\n' "$rules" | nft -c -f - >&2 || refuse "nft could not put the host's own rules back afterwards"
feed "$rules" 'nft -f -'
printf '%s\n' "$later"`

// existingChains defines a filter for iptables-nft-save, which lists built-in
// chains that don't exist. Restoring those would leave new hooks in the path.
const existingChains = `existing() {
	chains=$(nft list chains "$1" 2>/dev/null | awk '$1 == "table" { t = $3 } $1 == "chain" { printf " *%s:%s ", t, $2 }')
	awk -v chains="$chains" '/^\*/ { t = $1 } !(/^:[A-Z]* ACCEPT .0:0.$/ && !index(chains, " " t $1 " "))'
}
`

// iptables returns a family's program. Its plain name could be either backend.
func iptables(firewall string, family int) string {
	name := "iptables"
	if family == 6 {
		name = "ip6tables"
	}
	if firewall == "iptables-legacy" {
		return name + "-legacy"
	}
	return name + "-nft"
}

func (p *plan) iptables(firewall string, spec ruleset.Spec) {
	const remedy = "the kernel needs this backend of iptables, with its matches for sets and state"
	if spec.Table > 0 {
		var save strings.Builder
		for _, family := range spec.Families {
			fmt.Fprintf(&save, "if ipset -q -n list %[1]s >/dev/null; then refuse 'the set %[1]s is there already'; fi\n"+
				"echo 'if ipset -q -n list %[1]s >/dev/null; then ipset destroy %[1]s; fi'\n", ruleset.SetName(family))
		}
		p.add(Change{Kind: Command, Name: "load the ipset", Argv: []string{"ipset", "restore"},
			Stdin: ruleset.IPSet(spec), Save: save.String(), Remedy: "the kernel needs ip_set_hash_ip"})
	}
	if spec.Shared {
		// A file is for one family. Where it does not show which, that is the main stream's.
		program := iptables(firewall, cmp.Or(p.Rules.Family, spec.Families[0]))
		load := userRules(p.Rules, saveIPTables(program), program+"-restore")
		load.Divisible = true
		p.add(load)
	}
	if !p.generated() {
		return
	}
	for _, family := range spec.Families {
		program := iptables(firewall, family)
		p.add(Change{Kind: Command, Name: "load the " + program + " rules", Argv: []string{program + "-restore", "--noflush"},
			Stdin: ruleset.IPTables(spec, family), Divisible: true, Save: saveIPTables(program), Remedy: remedy, Reveals: true})
	}
}

// saveIPTables prints the tables that exist, after a script that empties any
// others. The nft backend can then remove those; the legacy one keeps their hooks.
func saveIPTables(program string) string {
	family, _, _ := strings.Cut(program, "tables")
	undo := program + `-save 2>/dev/null | sed -n 's/^\*//p' | while read -r table; do
	case " $had " in *" $table "*) continue ;; esac
	` + program + `-save -t "$table" | sed -n '/^\*/p; s/^\(:[^ ]*\) [A-Z].*/\1 ACCEPT [0:0]/p; /^COMMIT/p' |
		` + program + `-restore`
	trim := ""
	if strings.HasSuffix(program, "-nft") {
		trim = existingChains + `rules=$(printf '%s\n' "$rules" | existing ` + family + ")\n"
		undo += "\n\tif command -v nft >/dev/null; then nft delete table " + family + ` "$table"; fi`
	}
	return `rules=$(` + program + `-save -c 2>&1) || absent "$rules"
case $rules in *incompatible*) refuse 'the host has nftables rules in its tables; use dut.firewall = "nftables"' ;; esac
` + trim + `echo "had=$(quote "$(printf '%s\n' "$rules" | sed -n 's/^\*//p' | tr '\n' ' ')")"
printf '%s\n' ` + shell.Quote(undo+"\ndone") + `
feed "$rules" '` + program + `-restore -c'`
}

// conntrack sizes Linux's state table, and keeps its entries for the trial.
func (p *plan) conntrack() {
	asked := p.Device.Stateful || p.Device.NAT
	if !asked && p.Device.Ruleset == "" {
		return
	}
	atLeast := func(key string, n int) {
		c := sysctl(Linux, "net.netfilter.nf_conntrack_"+key, strconv.Itoa(n))
		c.AtLeast, c.Optional, c.Quiet = true, true, !asked
		p.add(c)
	}
	timeouts := []string{"udp_timeout", "udp_timeout_stream", "tcp_timeout_syn_sent"}
	if p.Answered {
		timeouts = append(timeouts, "tcp_timeout_syn_recv", "tcp_timeout_unacknowledged", "tcp_timeout_max_retrans")
	}
	for _, key := range timeouts {
		atLeast(key, ruleset.IdleSeconds)
	}
	if entries := 2*p.Flows + 1000; !p.Namespace && !p.Fills {
		atLeast("buckets", ether.PowerOfTwo(entries))
		atLeast("max", entries)
	}
	if p.Disposable {
		return
	}
	// An entry from an earlier trial would spare this one its NAT, or give it one.
	forget := ForgetScript(Linux, p.traffic())
	first := slices.IndexFunc(p.changes, func(c Change) bool { return c.Stdin != nil })
	p.changes = slices.Insert(p.changes, first, Change{Kind: Command, Name: "clear the traffic's old state",
		Script: need("conntrack") + forget, Save: "printf '%s' " + shell.Quote(forget), Quiet: !asked})
}

// loadModules loads what the kernel won't load by itself.
func (p *plan) loadModules() {
	firewall := Firewall(p.System, p.Device)
	switch {
	case p.System == FreeBSD:
		p.loadFreeBSDModules(firewall)
	case p.System == Linux && !p.Namespace && p.Device.Mode == experiment.Bridge && strings.HasPrefix(firewall, "iptables"):
		p.add(Change{Kind: Command, Name: "load the module br_netfilter", Outside: true, Reveals: true,
			Remedy: `iptables sees no bridged frames without it; use "nftables"`,
			Script: "[ -d /proc/sys/net/bridge ] || modprobe br_netfilter",
			Save:   "[ -d /proc/sys/net/bridge ] || echo '[ ! -d /proc/sys/net/bridge ] || rmmod br_netfilter'"})
	}
}
