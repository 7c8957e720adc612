package traffic

import (
	"context"
	"maps"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/lab"
	"twice/internal/lab/host"
	"twice/internal/plan/device"
)

// routesScripts print a host's routes, and which ports stand on which. They use
// sh, since pkt-gen needs no agent.
var routesScripts = map[string]string{
	device.Linux: "ip -o route show table all && { ip -o -6 route show table all; ip -o link show; }",
	"freebsd":    "netstat -rnW && ifconfig -a",
}

// guardRoute refuses a port that carries a default route.
func guardRoute(ctx context.Context, n *lab.Node, port, remedy string) error {
	script, ok := routesScripts[n.Host.Info().System]
	if !ok {
		return failed(n, fault.Unsupportedf("Twice drives it on Linux and FreeBSD, not on %s", n.Host.Info().System))
	}
	text, err := host.Output(ctx, n.Host, script)
	if err == nil && carriesDefaultRoute(string(text), port) {
		return failed(n, fault.Inputf("port %s carries a default route, so using it could cut the host off or reach a real network; %s", port, remedy))
	}
	return err
}

const (
	sparePort     = "use a port set aside for tests"
	sparePortFlag = sparePort + ", or pass --default-route"
)

// carriesDefaultRoute reads the output of a routesScript. A route through a
// bridge, bond or VLAN on the port counts too.
func carriesDefaultRoute(text, port string) bool {
	// VPNs take over the default with two routes of length 1.
	defaults := []string{"default", "0.0.0.0", "0.0.0.0/0", "::/0", "0.0.0.0/1", "128.0.0.0/1", "::/1", "8000::/1"}
	above, routed, current := map[string][]string{}, map[string]bool{}, ""
	for line := range strings.Lines(text) {
		f := strings.Fields(line)
		switch {
		case len(f) < 2:
		case slices.Contains(defaults, f[0]):
			for _, word := range f[1:] {
				routed[word] = true
			}
		case strings.HasPrefix(f[1], "flags="): // ifconfig: "vlan5: flags=..."
			current = strings.TrimSuffix(f[0], ":")
		case strings.HasSuffix(f[0], ":") && strings.Trim(f[0], "0123456789") == ":": // ip: "7: vlan5@eth0: ... master br0"
			name, below, _ := strings.Cut(strings.TrimSuffix(f[1], ":"), "@")
			above[below] = append(above[below], name)
			if i := slices.Index(f, "master"); i > 0 && i+1 < len(f) {
				above[name] = append(above[name], f[i+1])
			}
		default:
			for i, word := range f[:len(f)-1] {
				if word == "member:" || word == "laggport:" || word == "interface:" {
					above[f[i+1]] = append(above[f[i+1]], current)
				}
			}
		}
	}
	stack := map[string]bool{port: true}
	for known := 0; known != len(stack); {
		known = len(stack)
		for _, name := range slices.Collect(maps.Keys(stack)) {
			if routed[name] {
				return true
			}
			for _, upper := range above[name] {
				stack[upper] = true
			}
		}
	}
	return false
}
