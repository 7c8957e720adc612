package traffic

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"twice/internal/base/clock"
	"twice/internal/lab"
	"twice/internal/lab/host/rpc"
)

var resolve = rpc.Method[neighbour, string]("source/resolve")

type neighbour struct {
	Port string
	Addr netip.Addr
}

// Resolve asks, from a tester's port, for the MAC address of a gateway.
func Resolve(ctx context.Context, n *lab.Node, gateway netip.Addr) (string, error) {
	a, err := agentOf(n)
	if err != nil {
		return "", err
	}
	return resolve.Call(ctx, a.Conn(), neighbour{n.Spec.Port, gateway})
}

func resolveHere(ctx context.Context, n neighbour) (string, error) {
	const patience = 10 * time.Second // a physical link takes seconds to come up
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		switch mac, err := askFor(ctx, n); {
		case err != nil:
			return "", fmt.Errorf("asking for %s on %s: %w", n.Addr, n.Port, err)
		case mac != "":
			return mac, nil
		}
		if err := clock.Sleep(ctx, 20*time.Millisecond); err != nil {
			return "", err
		}
	}
	return "", fmt.Errorf("the gateway %s did not answer on %s within %v; check the cable and the addresses, or give the device's mac",
		n.Addr, n.Port, patience)
}
