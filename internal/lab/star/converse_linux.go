package star

import (
	"cmp"
	"errors"
	"fmt"
	"net"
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
		all = append(all, seen)
		if err != nil || !all[0].Passed {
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

// Timer brings a conversation to a stage, and returns a Timer for that stage's packet.
func (l *Lab) Timer(p probe.Packet, stage probe.Stage) (Timer, error) {
	const batch, ports = 8, 20_000
	// An earlier Timer has left its connections in the table, and the socket too full to see a probe.
	ignore := func(int, []byte) bool { return false }
	if err := errors.Join(l.tracker.remove(unix.AF_UNSPEC), l.listen(ignore)); err != nil {
		return nil, err
	}
	seen, err := l.converse(p, stage-1)
	if err != nil {
		return nil, err
	}
	if len(seen) > 0 && !seen[0].Passed {
		return nil, ErrRefused
	}
	opened := 0
	return func(id uint16) (_ time.Duration, err error) {
		var frames [1 + batch][]byte // the first brings the rules into the caches, as a load would
		for i := range frames {
			switch packet := p; {
			case id < FirstGauge && stage == probe.Opening:
				opened++
				if opened%ports == 0 {
					err = l.tracker.remove(unix.AF_UNSPEC)
				}
				packet.SrcPort += uint16(1 + opened%ports)
				frames[i] = framed(packet.At(stage, probe.Arrival{}, id))
			case i == 0:
				frames[i] = framed(packet.At(stage, probe.Arrival{}, id))
			default:
				frames[i] = frames[0]
			}
		}
		err = cmp.Or(err, l.send(l.wires[p.In], frames[0]))
		start := time.Now()
		for _, frame := range frames[1:] {
			err = cmp.Or(err, l.send(l.wires[p.In], frame))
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
	size := p.Src.BitLen() / 8
	anywhere := &net.IPNet{IP: make(net.IP, size), Mask: make(net.IPMask, size)}
	var own *netlink.Route
	if p.Own {
		own = &netlink.Route{
			LinkIndex: l.links[p.In], Dst: alone(p.Dst),
			Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: unix.RT_SCOPE_HOST,
		}
	}
	back := via(p.In, alone(p.Src))
	if p.Src == p.Dst && !p.Own { // as rules for hairpins have it
		back = nil
	}
	return errors.Join(l.swap(&l.onward, via(p.Out, anywhere)), l.swap(&l.back, back), l.swap(&l.own, own))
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
	*old = route
	if err == nil && route != nil {
		err = l.ns.Links.RouteReplace(route)
	}
	return err
}
