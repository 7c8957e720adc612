package device

import (
	"fmt"
	"net/netip"
	"strings"

	"twice/internal/packet/frame"
)

// Forgetting returns the change that takes the connections from some sources out of
// a device's table. With spare it keeps those that were answered, which takes Twice's agent.
func Forgetting(sources []netip.Prefix, spare bool) Change {
	return Change{Kind: Forget, Listed: sources, Spare: spare, Remedy: "Twice empties the tables of Linux and of pf"}
}

func spellForget(system string, c Change) spelling {
	if c.Spare {
		return spelling{do: "absent 'it could not spare the established ones; send those in a case of their own, or use the local lab or a guest'"}
	}
	if system == Linux {
		return spelling{do: need("conntrack") + forgetScript(c.Listed)}
	}
	var script strings.Builder
	script.WriteString(`pfctl -s info 2>/dev/null | grep -q 'Status: Enabled' || absent 'its firewall is not pf'` + "\n")
	for _, prefix := range c.Listed {
		fmt.Fprintf(&script, "pfctl -q -k %s\n", prefix)
	}
	return spelling{do: script.String()}
}

// forgetScript goes on where there was nothing to delete, which conntrack takes for a failure.
func forgetScript(sources []netip.Prefix) (script string) {
	for _, prefix := range sources {
		if prefix.Bits() > 0 {
			script += fmt.Sprintf("conntrack -D -f ipv%d -s %s >/dev/null 2>&1 || :\n", Family(prefix.Addr()), prefix)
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
