package netconf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"twice/internal/plan/device"
)

// whole repeats a netlink dump that a change interrupted.
func whole[T any](dump func() (T, error)) (result T, err error) {
	for range 10 {
		if result, err = dump(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return result, err
}

func readPorts() (map[string]device.Port, error) {
	links, err := whole(netlink.LinkList)
	if err != nil {
		return nil, err
	}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return nil, err
	}
	defer tool.Close()
	ports := map[string]device.Port{}
	for _, link := range links {
		a := link.Attrs()
		port := device.Port{MAC: a.HardwareAddr.String(), MTU: a.MTU,
			Up: a.RawFlags&unix.IFF_UP != 0, Carrier: a.RawFlags&unix.IFF_LOWER_UP != 0}
		port.Driver, _ = tool.DriverName(a.Name) // a loopback has none
		port.Physical = link.Type() == "device" && port.Driver != "" && !device.Virtual(port.Driver)
		if port.Physical {
			if mbps, err := tool.CmdGet(new(ethtool.EthtoolCmd), a.Name); err == nil && mbps != math.MaxUint32 && mbps != math.MaxUint16 {
				port.Speed = float64(mbps) * 1e6
			}
		}
		ports[a.Name] = port
	}
	return ports, nil
}

// text returns a file of /proc, or nothing where this kernel or this user lacks it.
func text(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

// Listing the slabs is slow, and the size of an entry never changes.
var slabs struct {
	sync.Mutex
	line string
}

func conntrackSlab() string {
	slabs.Lock()
	defer slabs.Unlock()
	if slabs.line == "" {
		slabs.line = "\n"
		for line := range strings.Lines(text("/proc/slabinfo")) {
			if strings.HasPrefix(line, "nf_conntrack ") {
				slabs.line = line
			}
		}
	}
	return slabs.line
}

func readCounters(req countRequest) (device.Counters, error) {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return nil, err
	}
	defer tool.Close()
	c := device.Counters{}
	for _, port := range req.Ports {
		if err := readPort(c, tool, port); err != nil {
			return nil, fmt.Errorf("reading the counters of %s: %w", port, err)
		}
	}
	// In a jail only this thread is inside, and /proc/net shows the main thread's namespace.
	c.AddSoftnet(text("/proc/thread-self/net/softnet_stat"))
	c.AddProcStat(text("/proc/stat"))
	if !req.State {
		return c, nil
	}
	if entries := text("/proc/sys/net/netfilter/nf_conntrack_count"); entries != "" {
		stats, slab := text("/proc/thread-self/net/stat/nf_conntrack"), ""
		if stats == "" {
			stats = conntrackStats()
		}
		if entries != "0\n" {
			slab = conntrackSlab()
		}
		c.AddConntrack(entries, text("/proc/sys/net/netfilter/nf_conntrack_max"), stats, slab)
	}
	return c, nil
}

func readPort(c device.Counters, tool *ethtool.Ethtool, port string) error {
	link, err := find(port)
	if err != nil {
		return err
	}
	s := link.Attrs().Statistics
	if s == nil {
		return errors.New("the kernel gives none")
	}
	for key, n := range map[string]uint64{
		"rx_packets": s.RxPackets, "rx_missed": s.RxMissedErrors + s.RxFifoErrors, "rx_dropped": s.RxDropped,
		"rx_errors": s.RxErrors, "tx_packets": s.TxPackets, "tx_dropped": s.TxDropped,
	} {
		c[port+"."+key] = n
	}
	qdiscs, err := whole(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(link) })
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	for _, qdisc := range qdiscs {
		if a := qdisc.Attrs(); a.Parent == netlink.HANDLE_ROOT && a.Statistics != nil && a.Statistics.Queue != nil {
			c[port+".qdisc_dropped"], c[port+".qdisc_backlog"] = uint64(a.Statistics.Queue.Drops), uint64(a.Statistics.Queue.Qlen)
		}
	}
	if stats, err := tool.Stats(port); err == nil { // many drivers keep none
		c.AddEthtool(port, stats)
	}
	return nil
}

// conntrackStats asks by netlink, for kernels without the file in /proc. It
// answers in the words of 'conntrack -S', or with nothing.
func conntrackStats() string {
	const getStatsCPU, drop, earlyDrop = 4, 10, 11 // from nfnetlink_conntrack.h
	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|getStatsCPU, unix.NLM_F_DUMP)
	req.AddData(new(nl.Nfgenmsg))
	messages, _ := req.Execute(unix.NETLINK_NETFILTER, 0)
	var b strings.Builder
	for _, message := range messages {
		attrs, _ := nl.ParseRouteAttr(message[min(nl.SizeofNfgenmsg, len(message)):])
		for _, a := range attrs {
			if (a.Attr.Type == drop || a.Attr.Type == earlyDrop) && len(a.Value) == 4 {
				fmt.Fprintf(&b, "drop=%d\n", binary.BigEndian.Uint32(a.Value))
			}
		}
	}
	return b.String()
}
