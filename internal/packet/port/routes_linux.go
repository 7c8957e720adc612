package port

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// CarriesDefaultRoute reports whether a default route, of either family and in
// any table, leaves through the port or through a bridge, bond or VLAN on it.
func (p *Port) CarriesDefaultRoute() (bool, error) {
	links, err := Whole(p.netlink.LinkList)
	if err != nil {
		return false, fmt.Errorf("listing ports: %w", err)
	}
	above := map[int]bool{p.Index: true}
	for known := 0; known != len(above); {
		known = len(above)
		for _, link := range links {
			a := link.Attrs()
			if above[a.Index] && a.MasterIndex != 0 {
				above[a.MasterIndex] = true
			}
			// A veth's parent is its peer, and an index from another namespace means nothing here.
			if above[a.ParentIndex] && link.Type() != "veth" && a.NetNsID < 0 {
				above[a.Index] = true
			}
		}
	}
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		routes, err := Whole(func() ([]netlink.Route, error) {
			return p.netlink.RouteListFiltered(family, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
		})
		if err != nil {
			return false, fmt.Errorf("listing routes: %w", err)
		}
		for _, route := range routes {
			if route.Dst != nil {
				// VPNs take over the default with two routes of length 1.
				if length, _ := route.Dst.Mask.Size(); length > 1 {
					continue
				}
			}
			if above[route.LinkIndex] {
				return true, nil
			}
			for _, hop := range route.MultiPath {
				if above[hop.LinkIndex] {
					return true, nil
				}
			}
		}
	}
	return false, nil
}

// Whole repeats a listing that a change in the kernel interrupted.
func Whole[T any](list func() ([]T, error)) (all []T, err error) {
	for range 10 {
		if all, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return all, err
}
