package device

import (
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"twice/internal/base/shell"
	"twice/internal/packet/driver"
	"twice/internal/packet/guard"
	"twice/internal/packet/queues"
)

// mediaSpeed finds 10 and G in 10Gbase-SR, 2.5 and G in 2.5GbaseT, 1000 in 1000baseT.
var mediaSpeed = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)(\d+(?:\.\d+)?)(G?)base`) })

// ParseIfconfig reads the ifconfig of FreeBSD or OpenBSD.
func ParseIfconfig(system, text string) map[string]Port {
	ports, name := map[string]Port{}, ""
	for line := range strings.Lines(text) {
		f := strings.Fields(line)
		if len(f) < 2 {
			continue
		}
		if strings.HasSuffix(f[0], ":") && strings.HasPrefix(f[1], "flags=") && strings.HasPrefix(line, f[0]) {
			name = strings.TrimSuffix(f[0], ":")
			kind, _ := splitUnit(name)
			up := hasFlag(f[1], "UP")
			ports[name] = Port{MTU: int(number(after(f, "mtu"))), Up: up, Carrier: up, Driver: kind}
			continue
		}
		port, ok := ports[name]
		if !ok {
			continue
		}
		switch _, media, hasMedia := strings.Cut(line, "media: Ethernet"); {
		case f[0] == "ether", f[0] == "lladdr":
			port.MAC = f[1]
		case f[0] == "description:" && strings.HasPrefix(strings.Join(f[1:], " "), formerly):
			port.Driver, _ = splitUnit(f[2])
		case f[0] == "groups:" && software(f[1]): // whatever it is called now
			port.Driver, port.Physical, port.Speed = f[1], false, 0
		case f[0] == "status:":
			port.Carrier = port.Up && f[1] == "active"
		case hasMedia && !software(name) && !software(port.Driver) && !driver.Named(system, port.Driver).Hypervisor:
			port.Physical = true
			// What was negotiated stands last, in brackets.
			if all := mediaSpeed().FindAllStringSubmatch(media, -1); all != nil {
				m := all[len(all)-1]
				speed, _ := strconv.ParseFloat(m[1], 64)
				unit := 1e6
				if m[2] != "" {
					unit = 1e9
				}
				port.Speed = speed * unit
			}
		}
		ports[name] = port
	}
	return ports
}

// software reports whether a port only pretends to have a medium.
func software(name string) bool {
	return strings.Contains(name, ".") || slices.ContainsFunc([]string{"epair", "pair", "tap", "vlan", "vether", "ngeth"},
		func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func (bsd) routes() string { return "netstat -rn && ifconfig -a" }

func (bsd) askPorts(q *query) string {
	q.add("links", "ifconfig -a")
	return "ifconfig"
}

func (bsd) readPorts(system string, s map[string]string) map[string]Port {
	return ParseIfconfig(system, s["links"])
}

func (bsd) askCounters(q *query, _ []string, _ bool, f firewall) {
	q.add("netstat", "netstat -ndi")
	if f != nil {
		f.askState(q)
	}
}

func (bsd) readCounters(c Counters, s map[string]string, ports []string) {
	all := ParseNetstat(s["netstat"])
	for _, port := range ports {
		for _, key := range netstatColumns {
			if n, ok := all[port+key]; ok {
				c[port+key] = n
			}
		}
	}
}

func (freeBSD) routes() string { return guard.FreeBSDListing }

func (freeBSD) askCounters(q *query, ports []string, _ bool, f firewall) {
	q.add("netstat", "netstat -ndiW")
	names := []string{"sysctl", "-i", "kern.cp_times", "kern.clockrate", "net.inet.ip.intr_queue_drops"}
	for _, port := range ports {
		names = append(names, queues.SysctlRoots(port)...)
	}
	q.add("sysctl", shell.Join(names...))
	if f != nil {
		f.askState(q)
	}
}

func (f freeBSD) readCounters(c Counters, s map[string]string, ports []string) {
	f.bsd.readCounters(c, s, ports)
	sysctls := queues.ParseSysctl(s["sysctl"])
	for _, port := range ports {
		c.AddSysctls(port, port, sysctls)
	}
	c.setNumber("backlog_dropped", sysctls["net.inet.ip.intr_queue_drops"])
	c.addCPUTimes(sysctls["kern.cp_times"], sysctls["kern.clockrate"])
	for _, firewall := range f.firewalls() {
		firewall.readState(c, s)
	}
}

func (o openBSD) readCounters(c Counters, s map[string]string, ports []string) {
	o.bsd.readCounters(c, s, ports)
	openPF{}.readState(c, s)
}

// zone is a line of 'vmstat -z'.
type zone struct{ bytes, failures uint64 }

func zones(text string) iter.Seq[zone] {
	return func(yield func(zone) bool) {
		for line := range strings.Lines(text) {
			// The columns are size, limit, used, free, requests and failures.
			_, rest, _ := strings.Cut(line, ":")
			if f := strings.Split(rest, ","); len(f) >= 6 && !yield(zone{number(f[0]) * number(f[2]), number(f[5])}) {
				return
			}
		}
	}
}

// netstatColumns has the keys of FreeBSD's and OpenBSD's columns.
var netstatColumns = map[string]string{
	"Ipkts": RxPackets, "Ierrs": RxErrors, "Idrop": RxMissed,
	"Opkts": TxPackets, "Drop": TxDropped, "Odrop": TxDropped,
}

// ParseNetstat reads 'netstat -ndi' of FreeBSD or OpenBSD.
func ParseNetstat(text string) Counters {
	c := Counters{}
	var names []string
	for line := range strings.Lines(text) {
		f := strings.Fields(line)
		if i := slices.Index(f, "Ipkts"); i >= 0 {
			names = f[i:]
		} else if len(f) >= 3+len(names) && strings.HasPrefix(f[2], "<Link") {
			// Count from the right, as a link may lack an address. A star marks one that is down.
			port, values := strings.TrimSuffix(f[0], "*"), f[len(f)-len(names):]
			for i, name := range names {
				if key, ok := netstatColumns[name]; ok {
					c.setNumber(port+key, values[i])
				}
			}
		}
	}
	return c
}

// AddSysctls adds what a FreeBSD driver tells about a port, which it knows as unit.
// The port's RxMissed is the kernel's count until then.
func (c Counters) AddSysctls(port, unit string, sysctls map[string]string) {
	stats := queues.Stats(unit, sysctls)
	stats[driver.Dropped] = c[port+RxMissed]
	delete(c, port+RxMissed)
	name, _ := splitUnit(unit)
	c.AddDriver(port, driver.Named(FreeBSD, name), stats, queues.FromSysctl(stats))
}

func (c Counters) addCPUTimes(times, clockrate string) {
	var ticks []uint64
	for text := range strings.FieldsSeq(times) {
		ticks = append(ticks, number(text))
	}
	_, rest, _ := strings.Cut(clockrate, "stathz =")
	c.AddCPUTicks(ticks, number(strings.Trim(rest, " }")))
}

// AddCPUTicks takes FreeBSD's, five a CPU: user, nice, system, interrupt and idle.
func (c Counters) AddCPUTicks(ticks []uint64, hz uint64) {
	for i := 0; hz > 0 && 5*i+5 <= len(ticks); i++ {
		t, cpu := ticks[5*i:], "cpu."+strconv.Itoa(i)
		busy := t[0] + t[1] + t[2] + t[3]
		c[cpu+".busy"], c[cpu+".softirq"] = busy*1000/hz, t[3]*1000/hz
		c[cpu+".total"] = (busy + t[4]) * 1000 / hz
	}
}
