package queues

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/prometheus/procfs"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/packet/ethtool"
)

// Read reads the counters of a port of this host.
func Read(_ context.Context, port string) (Reading, error) {
	link, err := netlink.LinkByName(port)
	_, missing := errors.AsType[netlink.LinkNotFoundError](err)
	if missing || len(port) >= unix.IFNAMSIZ || port == "" {
		return Reading{}, fault.Inputf("there is no port %q; 'ip link' lists them", port)
	}
	if err != nil {
		return Reading{}, fmt.Errorf("%s: %w", port, err)
	}
	r := Reading{At: clock.Now()}
	if stats := link.Attrs().Statistics; stats != nil {
		r.Total = stats.RxPackets
	}
	if r.PerQueue, err = perQueue(link.Attrs(), r.Total); err != nil {
		return Reading{}, err
	}
	r.CPUs, err = cpuTicks()
	return r, err
}

func perQueue(link *netlink.LinkAttrs, total uint64) ([]uint64, error) {
	tool, err := ethtool.Open()
	if err != nil {
		return nil, err
	}
	defer tool.Close()
	stats, statsErr := tool.Stats(link.Name)
	switch counts := PerQueue(tool, link, stats); {
	case count(tool, link) <= 1:
		return []uint64{total}, nil
	case counts != nil:
		return counts, nil
	case statsErr != nil:
		return nil, fault.Unsupportedf("%s: can't read the driver's counters: %w", link.Name, statsErr)
	}
	return nil, fault.Unsupportedf("%s: Twice knows no per-queue counter of its driver; look for one with 'ethtool -S %[1]s'",
		link.Name)
}

// count returns how many receive queues a port has now.
func count(tool *ethtool.Tool, link *netlink.LinkAttrs) int {
	if channels, err := tool.Channels(link.Name); err == nil && channels.Rx+channels.Combined > 0 {
		return int(channels.Rx + channels.Combined)
	}
	return link.NumRxQueues
}

// PerQueue returns the packets of each queue in use, given the port's ethtool statistics, or nil where it has no such counts.
func PerQueue(tool *ethtool.Tool, link *netlink.LinkAttrs, stats map[string]uint64) []uint64 {
	counts, queues := FromEthtool(stats), count(tool, link)
	if counts == nil && queues > 1 {
		counts = fromNetdev(link.Index)
	}
	if len(counts) <= 1 {
		return counts
	}
	table, _ := tool.HashTable(link.Name) // many drivers show none
	return InUse(counts, queues, table)
}

// From linux/netdev.h.
const (
	netdevGetQueueStats = 12
	statsIndex          = 1
	statsQueueID        = 3
	statsScope          = 4
	statsRxPackets      = 8
	scopeQueue          = 1
)

// fromNetdev asks the interface to which newer drivers, such as virtio_net,
// have moved their counters. It returns nil where that has none.
func fromNetdev(index int) (counts []uint64) {
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return nil
	}
	request := nl.NewNetlinkRequest(int(family.ID), unix.NLM_F_DUMP)
	request.AddRawData(slices.Concat([]byte{netdevGetQueueStats, 1, 0, 0},
		nl.NewRtAttr(statsIndex, nl.Uint32Attr(uint32(index))).Serialize(),
		nl.NewRtAttr(statsScope, nl.Uint32Attr(scopeQueue)).Serialize()))
	messages, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil {
		return nil
	}
	for _, message := range messages {
		attrs, err := nl.ParseRouteAttr(message[nl.SizeofGenlmsg:])
		if err != nil {
			return nil
		}
		values := map[uint16]uint64{}
		for _, a := range attrs {
			switch len(a.Value) {
			case 4:
				values[a.Attr.Type] = uint64(nl.NativeEndian().Uint32(a.Value))
			case 8:
				values[a.Attr.Type] = nl.NativeEndian().Uint64(a.Value)
			}
		}
		if n, receives := values[statsRxPackets]; receives && values[statsQueueID] < MaxQueues {
			counts = add(counts, int(values[statsQueueID]), n)
		}
	}
	return counts
}

func cpuTicks() (cpus []Ticks, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return nil, err
	}
	for _, cpu := range slices.Sorted(maps.Keys(stat.CPU)) {
		s := stat.CPU[cpu]
		interrupt := s.IRQ + s.SoftIRQ
		busy := interrupt + s.User + s.Nice + s.System + s.Steal
		ticks := func(seconds float64) uint64 { return uint64(100*seconds + 0.5) }
		cpus = append(cpus, Ticks{int(cpu), ticks(interrupt), ticks(busy), ticks(busy + s.Idle + s.Iowait)})
	}
	return cpus, nil
}
