package star

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"twice/internal/packet/probe"
)

// Converse sends a probe. If it passes and opens a conversation, the later stages follow.
func (l *Lab) Converse(p probe.Packet) ([]Seen, error) {
	last := probe.Opening
	if p.Opens() {
		last = probe.Stages - 1
	}
	seen, err := l.converse(p, last)
	return seen, errors.Join(err, l.forget(p))
}

func (l *Lab) converse(p probe.Packet, last probe.Stage) (all []Seen, err error) {
	if err := l.route(p); err != nil {
		return nil, fmt.Errorf("routing a probe from %s to %s: %w", p.Src, p.Dst, err)
	}
	var opened probe.Arrival
	for stage := probe.Opening; stage <= last; stage++ {
		l.id = l.id%(FirstGauge-1) + 1
		packet, bytes := p.At(stage, opened, l.id)
		seen, err := l.ask(packet, bytes)
		if all = append(all, seen); err != nil || !all[0].Passed {
			return all, err
		}
		opened = all[0].Arrival
	}
	return all, nil
}

func (l *Lab) ask(p probe.Packet, bytes []byte) (seen Seen, err error) {
	if err := l.send(l.wires[p.In], framed(p, bytes)); err != nil {
		return seen, err
	}
	err = l.listen(func(link int, bytes []byte) bool {
		if out := slices.Index(l.wires, link); out >= 0 {
			seen.Arrival, seen.Passed = p.Recognize(bytes, l.id)
			seen.Arrival.Out = out
		}
		return seen.Passed
	})
	if err == nil && l.listener != nil {
		seen.Steps, err = l.listener.Steps()
	}
	return seen, err
}

// Timer brings a conversation to a stage, and returns a function that says how long the kernel
// takes for that stage's packet with an id. Rules for those ids must drop the packets.
func (l *Lab) Timer(p probe.Packet, stage probe.Stage) (func(id uint16) (time.Duration, error), error) {
	const batch = 8
	if _, err := l.converse(p, stage-1); err != nil {
		return nil, err
	}
	return func(id uint16) (_ time.Duration, err error) {
		frame := framed(p.At(stage, probe.Arrival{}, id))
		err = l.send(l.wires[p.In], frame) // which brings the rules into the caches, as a load would
		start := time.Now()
		for i := 0; i < batch && err == nil; i++ {
			err = l.send(l.wires[p.In], frame)
		}
		return time.Since(start) / batch, err
	}, nil
}

// routes are those of the last probe: to its source, to all else, and to an address of the device's own.
type routes struct {
	back, onward, own *netlink.Route
}

func (l *Lab) route(p probe.Packet) error {
	v := p.Version()
	via := func(port int, to *net.IPNet) *netlink.Route {
		return &netlink.Route{LinkIndex: l.links[port], Dst: to, Gw: v.Gateway.AsSlice(), Flags: unix.RTNH_F_ONLINK}
	}
	anywhere := alone(map[int]netip.Addr{4: netip.IPv4Unspecified(), 6: netip.IPv6Unspecified()}[v.IP])
	clear(anywhere.Mask)
	var own *netlink.Route
	if p.Own {
		own = &netlink.Route{LinkIndex: l.links[p.In], Dst: alone(p.Dst), Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: unix.RT_SCOPE_HOST}
	}
	return errors.Join(l.swap(&l.onward, via(p.Out, anywhere)), l.swap(&l.back, via(p.In, alone(p.Src))), l.swap(&l.own, own))
}

// swap puts one route, or nil, in the place of another.
func (l *Lab) swap(old **netlink.Route, route *netlink.Route) (err error) {
	sameEnd := *old != nil && route != nil && (*old).Dst.IP.Equal(route.Dst.IP)
	if sameEnd && (*old).LinkIndex == route.LinkIndex {
		return nil
	}
	if *old != nil && (!sameEnd || route.Type == unix.RTN_LOCAL) {
		err = l.ns.Links.RouteDel(*old)
	}
	if *old = route; err == nil && route != nil {
		err = l.ns.Links.RouteReplace(route)
	}
	return err
}
