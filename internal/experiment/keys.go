package experiment

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"twice/internal/packet/capture"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// caseKeys are the settings that may differ between cases.
func caseKeys(dir string) []key[Case] {
	return slices.Concat(
		nest("traffic", streamKeys(dir), func(c *Case, _ []string) *Stream { return &c.Streams[0] }),
		nest("traffic.streams.*", streamKeys(dir), func(c *Case, names []string) *Stream { return c.stream(names[0]) }),
		nest("dut", deviceKeys(dir), func(c *Case, _ []string) *Device { return &c.Device }),
		tuningKeys("dut", dir),
		tuningKeys("host.*", dir),
		[]key[Case]{field("vars.*", "Reaches every step as an environment variable", verbatim(),
			func(c *Case, names []string, v string) { c.Vars[names[0]] = v })},
	)
}

// stream returns the named stream, which starts as a copy of the main one.
func (c *Case) stream(name string) *Stream {
	i := slices.IndexFunc(c.Streams, func(s Stream) bool { return s.Name == name })
	if i < 0 {
		s := c.Streams[0]
		s.Name, s.Drop, s.Weight, s.Capture = name, false, 1, nil
		i, c.Streams = len(c.Streams), append(c.Streams, s)
	}
	return &c.Streams[i]
}

func streamKeys(dir string) []key[Stream] {
	masked := func(s string) (netip.Prefix, error) {
		p, err := ParsePrefix(s)
		return p.Masked(), err
	}
	prefix := worded("198.18.1.0/24", masked)
	// The zero prefix stands for the routes.
	destination := worded("198.18.1.0/24", func(s string) (netip.Prefix, error) {
		if strings.EqualFold(strings.TrimSpace(s), "routes") {
			return netip.Prefix{}, nil
		}
		return masked(s)
	})
	ports := orNumber(worded("1000-1999", ParsePorts))
	family := valueType[int]{map[string]any{"enum": []int{4, 6}}, func(n *node) (int, error) {
		if v, _ := n.scalar.(int64); v == 4 || v == 6 {
			return int(v), nil
		}
		return 0, fmt.Errorf("needs 4 or 6, not %s", n.describe())
	}}
	return []key[Stream]{
		field("size", `Frame bytes with FCS, "imix", or an RFC 6985 genome`, orNumber(worded("imix", ether.ParseSizes)),
			func(s *Stream, _ []string, v ether.Sizes) { s.Sizes, s.SizeSet = v, true }),
		plain("flows", "Distinct flows; connections for iperf3 and netperf", whole(1, frame.MaxFlows), func(s *Stream) *int { return &s.Flows }),
		plain("ip", "The IP version", family, func(s *Stream) *int { return &s.IP }),
		field("protocol", "UDP or TCP frames; real TCP for iperf3 and netperf", oneOf("udp", "tcp"),
			func(s *Stream, _ []string, v string) { s.TCP = v == "tcp" }),
		plain("src", "Source address or prefix", prefix, func(s *Stream) *netip.Prefix { return &s.Src }),
		field("dst", `Destination address or prefix, or "routes" for those of dut.route_file`, destination,
			func(s *Stream, _ []string, v netip.Prefix) { s.Dst, s.ToRoutes = v, !v.IsValid() }),
		plain("src_port", "Source port or range", ports, func(s *Stream) *[2]uint16 { return &s.SrcPort }),
		plain("dst_port", "Destination port or range", ports, func(s *Stream) *[2]uint16 { return &s.DstPort }),
		plain("vlan", "VLAN id before the device; 0 for none", whole(0, 4094), func(s *Stream) *int { return &s.VLAN }),
		plain("vlan_out", "VLAN id after the device; 0 for none", whole(0, 4094), func(s *Stream) *int { return &s.VLANOut }),
		plain("rate", `"max", "200kpps", "2Gbps", or "50%" of line rate`, worded("200kpps", ether.ParseRate),
			func(s *Stream) *ether.Rate { return &s.Rate }),
		field("direction", "Whether the sink sends back too", oneOf("one-way", "both"),
			func(s *Stream, _ []string, v string) { s.Both = v == "both" }),
		plain("trains", "Send trains of one flow through segmentation offload", boolean(), func(s *Stream) *bool { return &s.Trains }),
		plain("args", "More arguments for an outside generator", worded("-w 1M", func(s string) (string, error) { return s, nil }),
			func(s *Stream) *string { return &s.Args }),
		plain("from", "The host that sends the stream", matching(hostName, "host's name", Source), func(s *Stream) *string { return &s.From }),
		field("expect", "Whether the device should pass or drop the stream", oneOf("pass", "drop"),
			func(s *Stream, _ []string, v string) { s.Drop = v == "drop" }),
		field("state", "Whether flows are never answered, are opened and answered before the load, or are new with every frame",
			oneOf("unreplied", "established", "new"), func(s *Stream, _ []string, v string) { s.State = State(v) }),
		field("spread", "Whether flows count up through their prefixes and ranges, or are drawn from all over them",
			oneOf("sequential", "random"), func(s *Stream, _ []string, v string) { s.Random = v == "random" }),
		plain("dscp", `The code point: a number, or a name like "ef"`, orNumber(worded("ef", ParseDSCP)), func(s *Stream) *int { return &s.DSCP }),
		plain("weight", `The stream's share among those at "max"`, positive(1_000_000), func(s *Stream) *float64 { return &s.Weight }),
		plain("pcap", "A capture whose mix of sizes, protocols, ports and flows is sent", contents(dir, "office.pcap", capture.Read),
			func(s *Stream) **capture.Mix { return &s.Capture }),
	}
}

func deviceKeys(dir string) []key[Device] {
	firewall := plain("firewall", "The firewall", oneOf("none", "nftables", "iptables", "iptables-legacy", "pf", "ipfw", "ipf"),
		func(d *Device) *string { return &d.Firewall })
	firewall.used = func(d *Device) bool { return d.Firewall != "" && d.Firewall != "none" }
	return []key[Device]{
		field("mode", "How the device forwards", oneOf("route", "bridge", "bridge-route", "fast", "custom", "wire", "receive"),
			func(d *Device, _ []string, v string) { d.Mode = Mode(v) }),
		plain("in", "The name of the port towards the source", linkName(), func(d *Device) *string { return &d.In }),
		plain("out", "The name of the port towards the sink", linkName(), func(d *Device) *string { return &d.Out }),
		plain("in_address", "The device's own addresses towards the source", ownAddresses(), func(d *Device) *[]netip.Prefix { return &d.InAddress }),
		plain("out_address", "The device's own addresses towards the sink", ownAddresses(), func(d *Device) *[]netip.Prefix { return &d.OutAddress }),
		firewall.needs(SetUp),
		plain("rules", "So many non-matching rules", whole(0, MaxRules), func(d *Device) *int { return &d.Rules }).needs(Filter),
		plain("table", "So many entries in one non-matching set or table", whole(0, MaxTable), func(d *Device) *int { return &d.Table }).needs(Filter),
		plain("stateful", "Track connections", boolean(), func(d *Device) *bool { return &d.Stateful }).needs(Filter),
		plain("nat", "Translate source addresses", boolean(), func(d *Device) *bool { return &d.NAT }).needs(Filter),
		plain("ruleset", "Your own rule file", existing(dir, "rules.nft"), func(d *Device) *string { return &d.Ruleset }).needs(Filter),
		plain("cores", "Cores and queues that forward", whole(1, 1024), func(d *Device) *int { return &d.Cores }).needs(SetUp),
		plain("routes", "Extra routes", whole(0, MaxRoutes), func(d *Device) *int { return &d.Routes }).needs(SetUp),
		plain("route_file", "A file of further routes: prefixes, one a line", contents(dir, "routes.txt", ReadRoutes),
			func(d *Device) **RouteFile { return &d.RouteFile }).needs(SetUp),
		plain("jail", "Forward inside a namespace or vnet jail", boolean(), func(d *Device) *bool { return &d.Jail }).needs(SetUp),
		plain("image", "The kernel or system image to boot; a glob is an axis", existing(dir, "kernels/*"), func(d *Device) *string { return &d.Image }),
	}
}

// Need is what a key of [dut] needs to have an effect. Each includes the one before it.
type Need int

// A device that Twice sets up, and a firewall on that.
const (
	SetUp Need = iota + 1
	Filter
)

var dutKeys = deviceKeys("")

// Asks returns the keys that are in use and need at least so much.
func (d Device) Asks(least Need) (keys []string) {
	for _, k := range dutKeys {
		if k.need >= least && k.used(&d) {
			keys = append(keys, "dut."+k.pattern)
		}
	}
	return keys
}

func tuningKeys(prefix, dir string) []key[Case] {
	put := func(m *map[string]string, names []string, v string) {
		if *m == nil {
			*m = map[string]string{}
		}
		(*m)[strings.Join(names, ".")] = v
	}
	toggle := func(name, doc string, at func(*NIC) **bool) key[Tuning] {
		return field("nic."+name, doc, boolean(), func(t *Tuning, _ []string, v bool) { *at(&t.NIC) = &v })
	}
	cpus := orNumber(worded("2-5", func(s string) (string, error) {
		if s = strings.ToLower(s); s == "" || s == "local" || s == "remote" {
			return s, nil
		}
		if _, err := ParseCPUs(s); err != nil {
			return "", fmt.Errorf(`%w, or give "local" or "remote"`, err)
		}
		return strings.ReplaceAll(s, " ", ""), nil
	}))
	moderation := orNumber(worded("adaptive", func(s string) (string, error) {
		s = strings.ToLower(s)
		if n, err := strconv.Atoi(s); s != "off" && s != "adaptive" && (err != nil || n < 0) {
			return "", fmt.Errorf(`%q is unknown; give "off", "adaptive" or a number of microseconds`, clip(s))
		}
		return s, nil
	}))
	keys := []key[Tuning]{
		field("sysctl.**", "A sysctl by its own name", anything("1", "0"), func(t *Tuning, names []string, v string) { put(&t.Sysctl, names, v) }),
		field("boot.**", "A kernel parameter or loader.conf setting by its own name", verbatim(),
			func(t *Tuning, names []string, v string) { put(&t.Boot, names, v) }),
		plain("nic.queues", "Receive and transmit queues", whole(1, 1024), func(t *Tuning) *int { return &t.NIC.Queues }),
		plain("nic.cpus", `Where interrupts go: "2-5", "local" or "remote"`, cpus, func(t *Tuning) *string { return &t.NIC.CPUs }),
		toggle("tso", "TCP segmentation offload", func(n *NIC) **bool { return &n.TSO }),
		toggle("lro", "Large receive offload", func(n *NIC) **bool { return &n.LRO }),
		toggle("gro", "Generic receive offload", func(n *NIC) **bool { return &n.GRO }),
		plain("nic.ring", "Descriptors in each ring", whole(1, 1<<16), func(t *Tuning) *int { return &t.NIC.Ring }),
		toggle("pause", "Ethernet flow control", func(n *NIC) **bool { return &n.Pause }),
		plain("nic.moderation", `Interrupt moderation: "off", "adaptive" or microseconds`, moderation, func(t *Tuning) *string { return &t.NIC.Moderation }),
		plain("files", "A file or folder for the host's steps, as $TWICE_INPUT", existing(dir, "config/"), func(t *Tuning) *string { return &t.Files }),
	}
	// A map's element has no address, so nest won't do.
	var nested []key[Case]
	for _, k := range keys {
		nested = append(nested, key[Case]{pattern: prefix + "." + k.pattern, doc: k.doc, schema: k.schema, set: func(c *Case, names []string, n *node) error {
			host := DUT
			if prefix != DUT {
				host, names = roleName(names[0]), names[1:]
			}
			t := c.Tuning[host]
			err := k.set(&t, names, n)
			c.Tuning[host] = t
			return err
		}})
	}
	return nested
}

// roleName gives the three roles their own letter case.
func roleName(name string) string {
	if lower := strings.ToLower(name); slices.Contains(Roles, lower) {
		return lower
	}
	return name
}

func measureKeys() []key[Measure] {
	precision := worded("1%", func(s string) (float64, error) {
		v, err := ParsePercent(s)
		if err == nil && v == 0 {
			err = fmt.Errorf(`no number of rounds reaches 0%%; give more, like "1%%"`)
		}
		return v, err
	})
	pattern := worded(`([0-9.]+) ops/s`, func(s string) (string, error) {
		_, err := regexp.Compile(s)
		if err != nil {
			err = fmt.Errorf("%w; write a regular expression whose first group is the number", err)
		}
		return s, err
	})
	return []key[Measure]{
		field("kind", "What is measured", oneOf(KindsThat(func(Kind) bool { return true })...),
			func(m *Measure, _ []string, v string) { m.Kind = KindNamed(v) }),
		plain("rounds", "Trials of each case", whole(1, MaxRounds), func(m *Measure) *int { return &m.Rounds }),
		plain("precision", "In place of rounds: the half-width of interval to reach", precision, func(m *Measure) *float64 { return &m.Precision }),
		plain("max_rounds", "The most rounds that precision may take", whole(5, MaxRounds), func(m *Measure) *int { return &m.MaxRounds }),
		plain("duration", "Measured traffic in each trial", duration(MinDuration), func(m *Measure) *time.Duration { return &m.Duration }),
		plain("warmup", "Traffic before the measurement, beyond one pass over the flows", duration(0), func(m *Measure) *time.Duration { return &m.Warmup }),
		plain("slice", "How long a case has the cores before the next takes its turn", duration(2*time.Millisecond), func(m *Measure) *time.Duration { return &m.Slice }),
		plain("alone", "Run each case alone, as its steps change what cases share", boolean(), func(m *Measure) *bool { return &m.Alone }),
		plain("margin", "Differences inside it count as the same", percent(), func(m *Measure) *float64 { return &m.Margin }),
		plain("loss", "The loss that throughput or connections tolerates, or a list of such goals", listOf(percent()), func(m *Measure) *[]float64 { return &m.Loss }),
		plain("rfc2544", "Use the full durations of RFC 2544", boolean(), func(m *Measure) *bool { return &m.RFC2544 }),
		plain("compare", `The axis that is compared, or "case"`, text("dut.rules"), func(m *Measure) *string { return &m.Compare }),
		field("command.host", "Where the command runs", matching(hostName, "host's name", DUT), func(m *Measure, _ []string, v string) { m.Command.Host = roleName(v) }),
		plain("command.run", "A command that prints the number", text("./bench"), func(m *Measure) *string { return &m.Command.Run }),
		plain("command.pattern", "A regular expression whose first group is the number", pattern, func(m *Measure) *string { return &m.Command.Pattern }),
		plain("command.unit", "The number's unit", text("ops/s"), func(m *Measure) *string { return &m.Command.Unit }),
		plain("command.better", "Which way is better", oneOf("higher", "lower"), func(m *Measure) *string { return &m.Command.Better }),
	}
}

func stepKeys() []key[Step] {
	limit := duration(time.Millisecond)
	timeout := valueType[time.Duration]{typed("string", "number"), func(n *node) (time.Duration, error) {
		switch n.scalar.(type) {
		case int64, float64: // seconds, as in Conductor
			n = &node{scalar: fmt.Sprint(n.scalar) + "s"}
		}
		return limit.parse(n)
	}}
	return []key[Step]{
		plain("run", "A command for sh", text("uname -a"), func(s *Step) *string { return &s.Run }),
		plain("timeout", "When the step is ended and fails", timeout, func(s *Step) *time.Duration { return &s.Timeout }),
		plain("background", "Leave it running until the trial ends", boolean(), func(s *Step) *bool { return &s.Background }),
		plain("may_fail", "Go on if it fails", boolean(), func(s *Step) *bool { return &s.MayFail }),
		plain("needs", "What the host lacks if it fails, so that the lab can't run the case", text("WireGuard"), func(s *Step) *string { return &s.Needs }),
	}
}
