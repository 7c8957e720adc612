// Package guard keeps loads off real networks, and a host's own link out of a lab.
package guard

import (
	"net/netip"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/lists"
)

// Destination refuses what lies outside the ranges set aside for benchmarks.
func Destination(p netip.Prefix) error {
	for _, text := range []string{"198.18.0.0/15", "2001:2::/48"} {
		if set := netip.MustParsePrefix(text); p.Bits() >= set.Bits() && set.Contains(p.Addr()) {
			return nil
		}
	}
	return fault.Inputf("destination %s is outside the benchmark ranges 198.18.0.0/15 and 2001:2::/48, "+
		"so the load could reach a real network; choose one inside them, or pass --any-destination", p)
}

// Routes is where a host's default routes leave, in any family and table.
type Routes struct {
	Default []string            // links
	Above   map[string][]string // by link, the bridges, bonds and VLANs that stand on it
}

// IsDefault also knows the two routes of length 1 with which VPNs take the default over.
func IsDefault(bits int) bool { return bits <= 1 }

// Port refuses a port that carries a default route, itself or through a link
// above it. byFlag says whether --default-route would allow it.
func (r Routes) Port(port string, byFlag bool) error {
	for stack, i := []string{port}, 0; i < len(stack); i++ {
		if slices.Contains(r.Default, stack[i]) {
			remedy := "use a port set aside for tests"
			if byFlag {
				remedy += ", or pass --default-route"
			}
			return fault.Inputf("port %s carries a default route, so using it could cut the host off or reach a real network; %s",
				port, remedy)
		}
		stack = lists.AppendNew(stack, r.Above[stack[i]]...)
	}
	return nil
}

// FreeBSDListing is the script that prints one there. Without -W, names are cut short.
const FreeBSDListing = "netstat -rnW && ifconfig -a"

// Parse reads a listing of routes and links.
func Parse(text string) Routes {
	r, current := Routes{Above: map[string][]string{}}, ""
	for line := range strings.Lines(text) {
		f := strings.Fields(line)
		if len(f) < 2 {
			continue
		}
		prefix, notPrefix := netip.ParsePrefix(f[0])
		switch {
		case f[0] == "default" || f[0] == "0.0.0.0" || notPrefix == nil && IsDefault(prefix.Bits()):
			r.Default = append(r.Default, f[1:]...)
		case strings.HasPrefix(f[1], "flags="): // ifconfig: "vlan5: flags=..."
			current = strings.TrimSuffix(f[0], ":")
		case strings.TrimLeft(f[0], "0123456789") == ":": // ip: "7: vlan5@eth0: ... master br0"
			name, below, _ := strings.Cut(strings.TrimSuffix(f[1], ":"), "@")
			r.Above[below] = append(r.Above[below], name)
			if i := slices.Index(f, "master"); i > 0 && i+1 < len(f) {
				r.Above[name] = append(r.Above[name], f[i+1])
			}
		default:
			for i, word := range f[:len(f)-1] {
				if word == "member:" || word == "laggport:" || word == "interface:" {
					r.Above[f[i+1]] = append(r.Above[f[i+1]], current)
				}
			}
		}
	}
	return r
}
