package device

import (
	"twice/internal/experiment"
	"twice/internal/plan/ruleset"
)

type nftables struct{ tracker }

func (nftables) String() string                   { return "nftables" }
func (nftables) tools(experiment.Device) []string { return []string{"nft"} }
func (nftables) modules(*plan) []Change           { return nil }

func (n nftables) load(p *plan, spec ruleset.Spec) error {
	n.add(p, spec)
	n.track(p)
	return nil
}

func (nftables) add(p *plan, spec ruleset.Spec) {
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

// saveNFTables prints the whole rule set, each table for the tool that owns it. nft can't flush those
// of a running daemon. It lists iptables' extensions as comments or as what they are not, and only
// from 1.0.6 with a warning, so they are looked for in what the kernel holds.
const saveNFTables = existingChains + `
extended() {
	nft --debug=netlink list table "$1" "$2" 2>/dev/null |
		awk -v table="$1 $2" '/^[a-z]/ { here = $1 " " $2 == table } here && /^ *\[ (match|target) name / { found = 1 } END { exit !found }'
}
# Without extensions, a table is iptables' if it has that tool's chains and nothing that the tool lacks.
plain() {
	echo "$1" | grep -Eq '^.chain (INPUT|FORWARD|OUTPUT|PREROUTING|POSTROUTING) ' &&
		! echo "$1" | grep -Eq '^.(set|map|flowtable|counter|quota|limit|ct|flags) '
}
by_iptables() {
	saved=$("${1}tables-nft-save" -c -t "$2" 2>&1) && echo "$saved" | grep -q '^COMMIT' && ! echo "$saved" | grep -q '^# Table .* incompatible'
}
rules='flush ruleset' later=
tables=$(nft list tables)
while read -r _ family name; do
	[ -n "$name" ] || continue
	table=$(nft list table "$family" "$name" 2>/dev/null)
	case $table in *'flags owner'*) continue ;; esac
	if { extended "$family" "$name" || plain "$table"; } && by_iptables "$family" "$name"; then
		later="$later$nl$(feed "$(echo "$saved" | existing "$family")" "${family}tables-nft-restore -c")"
	elif extended "$family" "$name"; then
		refuse "the host's table $family $name has extensions of iptables or ebtables, and no tool here could put it back;" \
			"install iptables, or keep nft's own rules out of that table, or remove it for the run"
	else
		rules="$rules$nl$table"
	fi
done <<END
$tables
END
printf '%s\n' "$rules" | nft -c -f - >&2 || refuse "nft could not put the host's own rules back afterwards"
feed "$rules" 'nft -f -'
printf '%s\n' "$later"`
