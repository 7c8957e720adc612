package device

import (
	"fmt"
	"net/netip"
	"slices"

	"twice/internal/base/shell"
	"twice/internal/experiment"
)

// Forgetting returns the change that takes the connections from some sources out of the table of
// the device d. With spare it keeps those that were answered, which takes Twice's agent on Linux.
func Forgetting(d experiment.Device, sources []netip.Prefix, spare bool) Change {
	return Change{Kind: Forget, Name: d.Firewall, Listed: sources, Spare: spare, Remedy: "Twice empties the tables of Linux and of pf"}
}

// tableOf returns that of a firewall, or else of the system's own, which the user's steps may fill.
func tableOf(s system, name string) table {
	if s.firewalls() == nil {
		return nil
	}
	return s.firewalls()[max(0, slices.Index(firewallNames(s), name))]
}

func spellForget(s system, c Change) spelling {
	switch t := tableOf(s, c.Name); {
	case t == nil:
		return s.spell(c)
	case c.Spare:
		return lacks("it could not spare the established ones; " +
			"send those in a case of their own, or use the local lab or a guest, on Linux")
	case slices.ContainsFunc(c.Listed, isEverything):
		return spelling{do: "refuse 'from any source that would take the connections of the host itself too; give traffic.src a prefix'"}
	default:
		return spelling{do: t.forget(c.Listed)}
	}
}

func isEverything(p netip.Prefix) bool { return p.Bits() == 0 }

// ForgetScript takes the connections from some sources out of the table of the device d, if it has one.
func ForgetScript(system string, d experiment.Device, sources []netip.Prefix) string {
	return forgetQuietly(tableOf(systemNamed(system), d.Firewall), sources)
}

// forgetQuietly passes over a table or a tool that isn't there, but over no other failure.
func forgetQuietly(t table, sources []netip.Prefix) string {
	sources = slices.DeleteFunc(slices.Clone(sources), isEverything)
	if t == nil || len(sources) == 0 {
		return ""
	}
	return fmt.Sprintf("said=$(sh -c %s 2>&1) || case $? in %d | %d) ;; *) printf '%%s\\n' \"$said\" >&2; exit 1 ;; esac\n",
		shell.Quote(library+t.forget(sources)), StatusAbsent, StatusNoTool)
}

// Hushing returns the change that keeps a tester's own stack from resetting the test's TCP connections.
func Hushing(system, port string) Change { return systemNamed(system).hush(port) }
