package device

import (
	"cmp"
	"fmt"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/experiment"
	"twice/internal/plan/ruleset"
)

type iptables struct {
	tracker
	legacy bool
}

func (t iptables) String() string {
	if t.legacy {
		return "iptables-legacy"
	}
	return "iptables"
}

// program returns a family's. Its plain name could be either backend.
func (t iptables) program(family int) string {
	name := "iptables"
	if family == 6 {
		name = "ip6tables"
	}
	if t.legacy {
		return name + "-legacy"
	}
	return name + "-nft"
}

// IPTables returns the program for an IP version whose rules nftables can trace.
func IPTables(ip int) string { return iptables{}.program(ip) }

func (t iptables) tools(d experiment.Device) []string {
	tools := []string{t.program(4) + "-restore", t.program(6) + "-restore"}
	if d.Table > 0 {
		tools = append(tools, "ipset")
	}
	return tools
}

func (iptables) modules(p *plan) []Change {
	if p.Namespace || p.Device.Mode != experiment.Bridge {
		return nil
	}
	return []Change{{Kind: Command, Name: "load the module br_netfilter", Outside: true, Reveals: true,
		Remedy: `iptables sees no bridged frames without it; use "nftables"`,
		Script: "[ -d /proc/sys/net/bridge ] || modprobe br_netfilter",
		Save:   "[ -d /proc/sys/net/bridge ] || echo '[ ! -d /proc/sys/net/bridge ] || rmmod br_netfilter'"}}
}

func (t iptables) load(p *plan, spec ruleset.Spec) error {
	t.add(p, spec)
	t.track(p)
	return nil
}

func (t iptables) add(p *plan, spec ruleset.Spec) {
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
		program := t.program(cmp.Or(p.Rules.Family, spec.Families[0]))
		load := userRules(p.Rules, saveIPTables(program), program+"-restore")
		load.Divisible = true
		p.add(load)
	}
	if !p.generated() {
		return
	}
	for _, family := range spec.Families {
		program := t.program(family)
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

// existingChains defines a filter for iptables-nft-save, which lists built-in
// chains that don't exist. Restoring those would leave new hooks in the path.
const existingChains = `existing() {
	chains=$(nft list chains "$1" 2>/dev/null | awk '$1 == "table" { t = $3 } $1 == "chain" { printf " *%s:%s ", t, $2 }')
	awk -v chains="$chains" '/^\*/ { t = $1 } !(/^:[A-Z]* ACCEPT .0:0.$/ && !index(chains, " " t $1 " "))'
}
`
