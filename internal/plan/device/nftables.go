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
