package port

import (
	"errors"
	"fmt"

	"twice/internal/packet/guard"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Routes reads where the default routes of the port's host leave.
func (p *Port) Routes() (guard.Routes, error) {
	r, names := guard.Routes{Above: map[string][]string{}}, map[int]string{}
	links, err := Whole(p.netlink.LinkList)
	if err != nil {
		return r, fmt.Errorf("listing ports: %w", err)
	}
	for _, link := range links {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	for _, link := range links {
		a := link.Attrs()
		if a.MasterIndex != 0 {
			r.Above[a.Name] = append(r.Above[a.Name], names[a.MasterIndex])
		}
		// A veth's parent is its peer, and an index from another namespace means nothing here.
		if a.ParentIndex != 0 && link.Type() != "veth" && a.NetNsID < 0 {
			r.Above[names[a.ParentIndex]] = append(r.Above[names[a.ParentIndex]], a.Name)
		}
	}
	for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
		routes, err := Whole(func() ([]netlink.Route, error) {
			return p.netlink.RouteListFiltered(family, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
		})
		if err != nil {
			return r, fmt.Errorf("listing routes: %w", err)
		}
		for _, route := range routes {
			if route.Dst != nil {
				if bits, _ := route.Dst.Mask.Size(); !guard.IsDefault(bits) {
					continue
				}
			}
			r.Default = append(r.Default, names[route.LinkIndex])
			for _, hop := range route.MultiPath {
				r.Default = append(r.Default, names[hop.LinkIndex])
			}
		}
	}
	return r, nil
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
