package device

import (
	"cmp"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/shell"
	"twice/internal/packet/driver"
	"twice/internal/packet/queues"
)

func (linux) routes() string {
	return "ip -o route show table all && { ip -o -6 route show table all; ip -o link show; }"
}

func (linux) askPorts(q *query) string {
	q.add("links", "ip -o link show")
	// A port's name, driver and Mb/s.
	q.add("devices", `for dir in /sys/class/net/*; do [ ! -e "$dir/device" ] ||
	echo "${dir##*/} $(basename "$(readlink "$dir/device/driver")") $(cat "$dir/speed")"; done`)
	return "ip"
}

func (linux) readPorts(_ string, s map[string]string) map[string]Port {
	ports := map[string]Port{}
	for line := range strings.Lines(s["links"]) {
		f := strings.Fields(line)
		if len(f) < 3 || !strings.HasPrefix(f[2], "<") {
			continue
		}
		name, _, _ := strings.Cut(strings.TrimSuffix(f[1], ":"), "@")
		ports[name] = Port{MAC: after(f, "link/ether"), MTU: int(number(after(f, "mtu"))),
			Up: hasFlag(f[2], "UP"), Carrier: hasFlag(f[2], "LOWER_UP")}
	}
	for line := range strings.Lines(s["devices"]) {
		f := append(strings.Fields(line), "", "", "")
		if port, ok := ports[f[0]]; ok {
			port.Driver, port.Physical = f[1], !driver.Named(Linux, f[1]).Hypervisor
			if port.Physical {
				port.Speed = float64(number(f[2])) * 1e6
			}
			ports[f[0]] = port
		}
	}
	return ports
}

func (linux) askCounters(q *query, ports []string, isDevice bool, _ firewall) {
	// Unlike /sys, /proc/net always shows the namespace of its reader.
	q.add("dev", "cat /proc/net/dev")
	q.add("softnet", "cat /proc/net/softnet_stat")
	q.add("stat", "grep '^cpu' /proc/stat")
	q.add("uptime", "cat /proc/uptime")
	for _, port := range ports {
		q.add("link "+port, shell.Join("ip", "-s", "-s", "link", "show", "dev", port))
		q.add("qdisc "+port, shell.Join("tc", "-s", "qdisc", "show", "dev", port))
		q.add("ethtool "+port, shell.Join("ethtool", "-S", port))
		q.add("hash "+port, shell.Join("ethtool", "-x", port))
		q.add("queues "+port, shell.Join("ls", "/sys/class/net/"+port+"/queues"))
		q.add("driver "+port, shell.Join("ethtool", "-i", port)+" || "+shell.Join("readlink", "/sys/class/net/"+port+"/device/driver"))
	}
	if isDevice { // whose steps may have started the tracker too
		tracker{}.askState(q)
	}
}

func (linux) readCounters(c Counters, s map[string]string, ports []string) {
	for line := range strings.Lines(s["dev"]) {
		name, rest, _ := strings.Cut(line, ":")
		port, f := strings.TrimSpace(name), strings.Fields(rest)
		if len(f) < 16 || !slices.Contains(ports, port) {
			continue
		}
		for key, i := range map[string]int{RxPackets: 1, RxErrors: 2, RxDropped: 3, TxPackets: 9, TxDropped: 11} {
			c.setNumber(port+key, f[i])
		}
		c.addQdisc(port, s["qdisc "+port])
		c.addLinuxDriver(port, s)
	}
	c.AddSoftnet(s["softnet"])
	c.AddProcStat(s["stat"], s["uptime"])
	tracker{}.readState(c, s)
}

func (c Counters) addLinuxDriver(port string, s map[string]string) {
	stats := queues.ParseEthtool(s["ethtool "+port])
	// /proc/net/dev adds missed frames to the dropped ones. ip keeps them apart.
	if rx := receiveColumns(s["link "+port]); rx["missed"] != "" {
		c.setNumber(port+RxDropped, rx["dropped"])
		stats[driver.Dropped], stats[driver.Missed], stats[driver.Fifo] = number(rx["dropped"]), number(rx["missed"]), number(rx["fifo"])
	}
	name := cmp.Or(pairs(s["driver "+port], ":")["driver"], path.Base(strings.TrimSpace(s["driver "+port])))
	inUse := queues.InUse(queues.FromEthtool(stats), strings.Count(s["queues "+port], "rx-"), queues.ParseHashTable(s["hash "+port]))
	c.AddDriver(port, driver.Named(Linux, name), stats, inUse)
}

// receiveColumns reads the RX tables of 'ip -s -s link', whose columns vary by version.
func receiveColumns(text string) map[string]string {
	columns, lines := map[string]string{}, strings.Split(text, "\n")
	for i := 1; i < len(lines); i++ {
		title, rest, _ := strings.Cut(strings.TrimSpace(lines[i-1]), ":")
		names, values := strings.Fields(rest), strings.Fields(lines[i])
		if title == "TX" { // the tables of virtual functions follow
			break
		}
		if (title == "RX" || title == "RX errors") && len(names) == len(values) {
			for j, name := range names {
				columns[name] = values[j]
			}
		}
	}
	return columns
}

// addQdisc reads the root of 'tc -s qdisc', which sums those below it.
func (c Counters) addQdisc(port, text string) {
	for qdisc := range strings.SplitSeq(text, "qdisc ") {
		if f := strings.Fields(qdisc); slices.Contains(f, "root") {
			c.setNumber(port+QdiscDropped, strings.TrimSuffix(after(f, "(dropped"), ","))
			c.setNumber(port+QdiscDelayed, after(f, "overlimits"))
			if i := slices.Index(f, "backlog"); i >= 0 && i+2 < len(f) {
				c.setNumber(port+QdiscBacklog, strings.TrimSuffix(f[i+2], "p"))
			}
		}
	}
}

// AddSoftnet reads /proc/net/softnet_stat.
func (c Counters) AddSoftnet(text string) {
	for line := range strings.Lines(text) {
		if f := strings.Fields(line); len(f) > 1 {
			c.add32("backlog_dropped", f[1], 16)
		}
	}
}

// add32 sums counters of 32 bits so that the sum wraps as they do.
func (c Counters) add32(key, text string, base int) {
	if n, err := strconv.ParseUint(text, base, 32); err == nil {
		c[key] = uint64(uint32(c[key] + n))
	}
}

// AddProcStat reads /proc/stat and /proc/uptime.
func (c Counters) AddProcStat(text, uptime string) {
	const tick = 10 // milliseconds
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, "cpu") {
			break
		}
		f := strings.Fields(line)
		if len(f) < 9 || f[0] == "cpu" {
			continue
		}
		ms := func(i int) uint64 { return number(f[i]) * tick }
		cpu, busy := "cpu."+f[0][3:], ms(1)+ms(2)+ms(3)+ms(6)+ms(7)
		c[cpu+".busy"], c[cpu+".softirq"], c[cpu+".steal"] = busy, ms(7), ms(8)
		c[cpu+".total"] = busy + ms(4) + ms(5) + ms(8)
	}
	first, _, _ := strings.Cut(strings.TrimSpace(uptime), " ")
	if seconds, err := strconv.ParseFloat(first, 64); err == nil {
		c[cpuElapsed] = uint64(math.Round(1000 * seconds))
	}
}

// AddConntrack reads nf_conntrack_count, nf_conntrack_max, the text of
// /proc/net/stat/nf_conntrack or of 'conntrack -S', and that of /proc/slabinfo.
func (c Counters) AddConntrack(entries, limit, stats, slabs string) {
	c.setNumber(StateEntries, entries)
	c.setNumber(StateLimit, limit)
	keys := map[string]string{"drop": StateRefused, "early_drop": StateRefused, "insert_failed": StateClashed}
	var names []string
	for line := range strings.Lines(stats) {
		f := strings.Fields(line)
		if slices.Contains(f, "entries") {
			names = f
			continue
		}
		for i, field := range f {
			if name, value, ok := strings.Cut(field, "="); ok && keys[name] != "" {
				c.add32(keys[name], value, 10)
			} else if i < len(names) && keys[names[i]] != "" {
				c.add32(keys[names[i]], field, 16)
			}
		}
	}
	for line := range strings.Lines(slabs) {
		if f := strings.Fields(line); len(f) > 3 && f[0] == "nf_conntrack" && entries != "" {
			c[StateBytes] = c[StateEntries] * number(f[3])
		}
	}
}
