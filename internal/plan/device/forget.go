package device

import (
	"fmt"
	"net/netip"
	"slices"

	"twice/internal/packet/frame"
)

// Forgetting returns the change that takes the connections from some sources out of
// a device's table. With spare it keeps those that were answered, which takes Twice's agent.
func Forgetting(sources []netip.Prefix, spare bool) Change {
	return Change{Kind: Forget, Listed: sources, Spare: spare, Remedy: "Twice empties the tables of Linux and of pf"}
}

func spellForget(system string, c Change) spelling {
	switch {
	case c.Spare:
		return spelling{do: "absent 'it could not spare the established ones; send those in a case of their own, or use the local lab or a guest'"}
	case slices.ContainsFunc(c.Listed, func(p netip.Prefix) bool { return p.Bits() == 0 }):
		return spelling{do: "refuse 'from any source that would take the connections of the host itself too; give traffic.src a prefix'"}
	}
	// conntrack takes it for a failure that there was nothing to delete.
	script, each := need("conntrack"), `said=$(conntrack -D -f ipv%[2]d -s %[1]s 2>&1 >/dev/null) || case $said in *' 0 flow entries'*) ;; *) refuse "$said" ;; esac`
	if system != Linux {
		script, each = "pfctl -s info 2>/dev/null | grep -q 'Status: Enabled' || absent 'its firewall is not pf'\n", "pfctl -q -k %[1]s"
	}
	for _, prefix := range c.Listed {
		script += fmt.Sprintf(each+"\n", prefix, Family(prefix.Addr()))
	}
	return spelling{do: script}
}

// ForgetScript takes the connections from some sources out of the table, as far as it can.
func ForgetScript(system string, sources []netip.Prefix) (script string) {
	each := "conntrack -D -f ipv%[2]d -s %[1]s"
	if system != Linux {
		each = "pfctl -k %[1]s"
	}
	for _, prefix := range sources {
		if prefix.Bits() > 0 {
			script += fmt.Sprintf(each+" >/dev/null 2>&1 || :\n", prefix, Family(prefix.Addr()))
		}
	}
	return script
}

// Hushing returns the change that keeps marked TCP frames from a Linux tester's own
// stack, which would reset their connections. A packet socket still sees them.
func Hushing(port string) Change {
	const table, header = "netdev twice_hush", 20
	rules := fmt.Sprintf("add table %s\n", table)
	rules += fmt.Sprintf("add chain %s ingress { type filter hook ingress device %q priority 0; }\n", table, port)
	rules += fmt.Sprintf("add rule %s ingress meta l4proto tcp @th,%d,32 %d drop\n", table, 8*(header+frame.MagicAt), uint32(frame.Magic))
	return Change{
		Kind: Command, Name: "keep the test's TCP frames from the host's own stack", Argv: []string{"nft", "-f", "-"}, Stdin: []byte(rules),
		Save:   fmt.Sprintf(`echo "nft 'add table %s; delete table %[1]s'"`, table),
		Remedy: "that takes nftables' family netdev; or run as root on Linux 6.6 or later, or send UDP",
	}
}
