package netconf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"twice/internal/packet/driver"
	"twice/internal/packet/ethtool"
	"twice/internal/packet/port"
	"twice/internal/packet/queues"
	"twice/internal/plan/device"
)

func readPorts() (map[string]device.Port, error) {
	links, err := port.Whole(netlink.LinkList)
	if err != nil {
		return nil, err
	}
	tool, err := ethtool.Open()
	if err != nil {
		return nil, err
	}
	defer tool.Close()
	ports := map[string]device.Port{}
	for _, link := range links {
		a := link.Attrs()
		p := device.Port{MAC: a.HardwareAddr.String(), MTU: a.MTU,
			Up: a.RawFlags&unix.IFF_UP != 0, Carrier: a.RawFlags&unix.IFF_LOWER_UP != 0}
		p.Driver, _ = tool.Driver(a.Name) // a loopback has none
		p.Physical = link.Type() == "device" && p.Driver != "" && !driver.Named(device.Linux, p.Driver).Hypervisor
		if p.Physical {
			p.Speed = tool.Speed(a.Name)
		}
		ports[a.Name] = p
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

func readCounters(req CountRequest) (device.Counters, error) {
	tool, err := ethtool.Open()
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
	c.AddProcStat(text("/proc/stat"), text("/proc/uptime"))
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

func readPort(c device.Counters, tool *ethtool.Tool, name string) error {
	link, err := find(name)
	if err != nil {
		return err
	}
	s := link.Attrs().Statistics
	if s == nil {
		return errors.New("the kernel gives none")
	}
	for key, n := range map[string]uint64{
		device.RxPackets: s.RxPackets, device.RxDropped: s.RxDropped,
		device.RxErrors: s.RxErrors, device.TxPackets: s.TxPackets, device.TxDropped: s.TxDropped,
	} {
		c[name+key] = n
	}
	qdiscs, err := port.Whole(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(link) })
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	for _, qdisc := range qdiscs {
		a := qdisc.Attrs()
		if a.Parent == netlink.HANDLE_ROOT && a.Statistics != nil && a.Statistics.Queue != nil {
			queue := a.Statistics.Queue
			c[name+device.QdiscDropped] = uint64(queue.Drops)
			c[name+device.QdiscBacklog] = uint64(queue.Qlen)
			c[name+device.QdiscDelayed] = uint64(queue.Overlimits)
		}
	}
	own, _ := tool.Stats(name) // many drivers keep none
	stats := map[string]uint64{driver.Dropped: s.RxDropped, driver.Missed: s.RxMissedErrors, driver.Fifo: s.RxFifoErrors}
	maps.Copy(stats, own)
	kind, _ := tool.Driver(name) // a loopback has none
	c.AddDriver(name, driver.Named(device.Linux, kind), stats, queues.PerQueue(tool, link.Attrs(), stats))
	return nil
}

// conntrackStats asks by netlink, for kernels without the file in /proc. It
// answers in the words of 'conntrack -S', or with nothing.
func conntrackStats() string {
	const getStatsCPU = 4 // from nfnetlink_conntrack.h, like the names
	names := map[uint16]string{9: "insert_failed", 10: "drop", 11: "early_drop"}
	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|getStatsCPU, unix.NLM_F_DUMP)
	req.AddData(new(nl.Nfgenmsg))
	messages, _ := req.Execute(unix.NETLINK_NETFILTER, 0)
	var b strings.Builder
	for _, message := range messages {
		attrs, _ := nl.ParseRouteAttr(message[min(nl.SizeofNfgenmsg, len(message)):])
		for _, a := range attrs {
			if name := names[a.Attr.Type]; name != "" && len(a.Value) == 4 {
				fmt.Fprintf(&b, "%s=%d\n", name, binary.BigEndian.Uint32(a.Value))
			}
		}
	}
	return b.String()
}
