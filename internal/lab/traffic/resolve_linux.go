package traffic

import (
	"context"

	"github.com/vishvananda/netlink"
)

// askFor returns a neighbour's MAC address if the host knows it, and else has the host ask.
func askFor(_ context.Context, n neighbour) (mac string, err error) {
	link, err := netlink.LinkByName(n.Port)
	if err != nil {
		return "", err
	}
	// NTF_USE makes the kernel ask, as if it had a packet for that address.
	question := &netlink.Neigh{LinkIndex: link.Attrs().Index, IP: n.Addr.AsSlice(), Flags: netlink.NTF_USE}
	known, _ := netlink.NeighList(question.LinkIndex, netlink.FAMILY_ALL)
	for _, k := range known {
		if k.IP.Equal(question.IP) && k.State&(netlink.NUD_REACHABLE|netlink.NUD_PERMANENT) != 0 {
			return k.HardwareAddr.String(), nil
		}
	}
	return "", netlink.NeighSet(question)
}
