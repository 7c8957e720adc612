package traffic

import (
	"context"
	"net/netip"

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
