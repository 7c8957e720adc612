package traffic

import (
	"context"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"

	"twice/internal/base/clock"
)

func resolveHere(ctx context.Context, n neighbour) (string, error) {
	const patience = 10 * time.Second // a physical link takes seconds to come up
	link, err := netlink.LinkByName(n.Port)
	if err != nil {
		return "", fmt.Errorf("port %s: %w", n.Port, err)
	}
	// NTF_USE makes the kernel ask, as if it had a packet for that address.
	question := &netlink.Neigh{LinkIndex: link.Attrs().Index, IP: n.Addr.AsSlice(), Flags: netlink.NTF_USE}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		known, _ := netlink.NeighList(question.LinkIndex, netlink.FAMILY_ALL)
		for _, k := range known {
			if k.IP.Equal(question.IP) && k.State&(netlink.NUD_REACHABLE|netlink.NUD_PERMANENT) != 0 {
				return k.HardwareAddr.String(), nil
			}
		}
		if err := netlink.NeighSet(question); err != nil {
			return "", fmt.Errorf("asking for %s on %s: %w", n.Addr, n.Port, err)
		}
		if err := clock.Sleep(ctx, 20*time.Millisecond); err != nil {
			return "", err
		}
	}
	return "", fmt.Errorf("the gateway %s did not answer on %s within %v; check the cable and the addresses, or give the device's mac", n.Addr, n.Port, patience)
}
