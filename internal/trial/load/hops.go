package load

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"twice/internal/lab/traffic"
	"twice/internal/packet/driver"
	"twice/internal/plan/device"
	"twice/internal/plan/path"
	"twice/internal/trial/judge"
)

// tally is one port of a path, with the change in its host's counters.
type tally struct {
	*path.Hop
	port     string
	facts    device.Port
	driver   driver.Driver
	counters device.Counters
}

func (t *Traffic) tallyOf(h *path.Hop, port string, counters device.Counters) tally {
	c := tally{Hop: h, port: port, counters: counters}
	if n := t.Nodes.Named(h.Name); n != nil && !traffic.OwnsPort(h.Host) {
		c.facts = n.Ports[port]
		c.driver = driver.Named(n.Host.Info().System, c.facts.Driver)
	}
	return c
}

func (c tally) of(key string) int64 { return int64(c.counters[c.port+key]) }

func (c tally) has(key string) bool {
	_, ok := c.counters[c.port+key]
	return ok
}

// sent is the port as frames leave it, or nil if it has no counters.
func (c tally) sent() *judge.Port {
	if !c.has(device.TxPackets) {
		return nil
	}
	p := &judge.Port{Packets: c.of(device.TxPackets), Dropped: c.of(device.TxDropped)}
	p.Virtual = !c.facts.Physical && !c.driver.Hypervisor && !traffic.OwnsPort(c.Host)
	if c.driver.Hypervisor {
		p.Blind = fmt.Sprintf("only its hypervisor knows whether the frames of %s on %s left", c.port, c.Name)
	}
	return p
}

// received is the port as frames reach it, or nil.
func (c tally) received() *judge.Port {
	if !c.has(device.RxPackets) {
		return nil
	}
	p := &judge.Port{Packets: c.of(device.RxPackets), Dropped: c.of(device.RxMissed), Pauses: c.of(device.PausesSent)}
	if c.driver.FullArrive {
		p.Packets = max(0, p.Packets-p.Dropped)
	}
	p.Ringed = c.facts.Physical || c.driver.Hypervisor
	p.Loose = slices.Contains(c.driver.Full, driver.Dropped)
	if why := c.blind(); why != "" {
		p.Blind = fmt.Sprintf("%s on %s (%s) may have had no room for them, and %s",
			c.port, c.Name, cmp.Or(c.facts.Driver, "no driver"), why)
	}
	return p
}

func (c tally) blind() string {
	switch {
	case c.driver.Blind != "":
		return c.driver.Blind
	case c.driver.Full != nil && !c.has(device.RxMissed):
		return "its driver lacks the counters that Twice knows"
	case c.facts.Driver == driver.Veth && (c.queued() || 1000*c.of(device.RxDropped) > c.of(device.RxPackets)):
		return "with GRO, XDP or RPS only its other end counts them"
	}
	return ""
}

func (c tally) queued() bool {
	return slices.ContainsFunc(c.counters.Queues(c.port), func(n uint64) bool { return n > 0 })
}

// hops places each port's counters by where the port stands in the traffic.
func (t *Traffic) hops(streams []path.Stream, change map[string]device.Counters, received int64) []judge.Hop {
	seen := map[[3]string]bool{}
	add := func(place **judge.Port, h *path.Hop, port, way string) {
		c := t.tallyOf(h, port, change[h.Name])
		p := c.received()
		if way == device.TxPackets {
			p = c.sent()
		}
		key := [3]string{h.Name, port, way}
		if p == nil || seen[key] {
			return
		}
		seen[key] = true
		if h == t.Device && way == device.TxPackets {
			p.Dropped += c.of(device.QdiscDropped)
		}
		if t.Own { // the cables of Twice's own labs count what a port doesn't
			p.Blind = ""
		}
		*place = p.Beside(*place)
	}
	senders, dut, receivers := judge.Hop{}, judge.Hop{Device: true}, judge.Hop{}
	for _, s := range streams {
		add(&senders.Out, s.Sender, s.Sender.Port, device.TxPackets)
		add(&receivers.In, s.Receiver, s.Receiver.Port, device.RxPackets)
		if t.Device != nil {
			in, out := s.Through(t.Device)
			add(&dut.In, t.Device, in, device.RxPackets)
			if s.Receiver != t.Device {
				add(&dut.Out, t.Device, out, device.TxPackets)
			}
		}
	}
	// On the way back it is the peer whose port counts what the device had no room for.
	if t.Peer != nil && slices.ContainsFunc(streams, func(s path.Stream) bool { return s.Back }) && dut.In != nil {
		dut.In.Dropped += int64(change[t.Peer.Name][t.Peer.In+device.TxDropped])
	}
	// A forwarder in user space may have taken the ports from the kernel.
	if dut.In != nil && dut.In.Packets < received/2 {
		dut.In, dut.Out = nil, nil
	}
	switch t.Device {
	case nil:
		return []judge.Hop{senders, receivers}
	case t.Receiver:
		return []judge.Hop{senders, dut}
	}
	return slices.Concat([]judge.Hop{senders, dut}, make([]judge.Hop, len(t.Peers())), []judge.Hop{receivers})
}

// refresh returns how old the slowest port's counters may be.
func (t *Traffic) refresh() (longest time.Duration) {
	for _, h := range t.Hops {
		for _, port := range h.Ports() {
			longest = max(longest, t.tallyOf(h, port, nil).driver.Refresh)
		}
	}
	return longest
}

// noteUnknownDrivers names the cards whose losses Twice may not see.
func (t *Traffic) noteUnknownDrivers() {
	for _, h := range t.Hops {
		for _, port := range h.Ports() {
			if c := t.tallyOf(h, port, nil); c.facts.Physical && !c.driver.Known() {
				t.Notes = append(t.Notes,
					fmt.Sprintf("Twice does not know the driver %s of %s on %s. It reads the kernel's usual counters, "+
						"and a frame that such a port had no room for may stay unexplained.", c.facts.Driver, port, h.Name))
			}
		}
	}
}
