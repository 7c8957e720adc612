package experiment

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A setting that has no effect is refused, since the result would seem to be
// about it. One that cases share may pass some of them by, as on a wire beside
// a device, as long as another uses it.

// use is a key where the file sets it.
type use struct {
	key  string
	line int
}

// refuseUnused reports the settings that make a case seem what it is not, and
// notes what the others come to.
func (d draft) refuseUnused(m Measure) {
	for _, key := range slices.Sorted(maps.Keys(d.lines)) {
		if strings.HasPrefix(key, "vars.") { // only the steps know what they read
			continue
		}
		if why := d.misleads(key, m); why != "" {
			d.check.errorf(d.lines[key], "%s %s", key, why)
		}
		at, why := use{key, d.lines[key]}, d.passesBy(key, m)
		if _, seen := d.check.unused[at]; !seen || why == "" {
			d.check.unused[at] = why
		}
	}
}

// refuseNeverUsed follows the last case.
func (c *checker) refuseNeverUsed() {
	for _, at := range slices.SortedFunc(maps.Keys(c.unused), func(a, b use) int { return strings.Compare(a.key, b.key) }) {
		if why := c.unused[at]; why != "" {
			c.errorf(at.line, "%s has no effect, as %s", at.key, why)
		}
	}
}

// misleads says why a case can't have a key, or returns "".
func (d draft) misleads(key string, m Measure) string {
	dev := d.Device
	setUp, filter := slices.Contains(dev.Asks(SetUp), key), slices.Contains(dev.Asks(Filter), key)
	_, varies := d.Settings[key]
	switch {
	case setUp && dev.Mode == Wire:
		return fmt.Sprintf(`needs a device, and dut.mode = "wire" has none; make the wire a [[case]] of its own, and set %s in the others`, key)
	case setUp && dev.Mode == Custom:
		return `has no effect, as with dut.mode = "custom" Twice configures nothing; do it in steps.dut.startup, or use "route" and add your steps to that`
	case filter && dev.Firewall == "none":
		return fmt.Sprintf(`needs a firewall, and dut.firewall is "none"; name one, or make "none" a [[case]] of its own without %s`, key)
	case dev.Mode == Receive && m.Kind.Frames && (filter || setUp && (key == "dut.firewall" || key == "dut.routes" || key == "dut.route_file")):
		return `has no effect, as with dut.mode = "receive" frames are counted before any rule or route sees them; use "route", or the kind "iperf3"`
	case shapesFrames(key) && !m.Kind.Frames:
		return fmt.Sprintf("has no effect, as the kind %q sends no frames of Twice's; remove it, or measure forwarding", m.Kind)
	case key == "traffic.state" && m.Kind.Opens && d.Streams[0].State != New:
		return fmt.Sprintf("has no effect, as the kind %q opens and answers connections of its own; remove it", m.Kind)
	case varies && shapesLoad(key) && !m.Kind.Frames && !m.Kind.Sockets:
		return fmt.Sprintf("never reaches the kind %q, so its cases would be alike; use [vars]", m.Kind)
	}
	return ""
}

// shapesLoad reports whether a key of [traffic] is about the load, and not about the path.
func shapesLoad(key string) bool {
	name, _ := strings.CutPrefix(key, "traffic.")
	return slices.Contains([]string{"size", "flows", "rate", "protocol", "src_port", "dst_port", "direction", "args", "trains"}, name)
}

// shapesFrames reports whether it is about frames that only Twice's generators send.
func shapesFrames(key string) bool {
	return slices.Contains([]string{"traffic.state", "traffic.spread", "traffic.dscp", "traffic.weight", "traffic.pcap"}, key)
}

// streamOf returns the stream that a key of [traffic] sets, and the key's last word.
func (d draft) streamOf(key string) (s Stream, word string) {
	for _, s := range slices.Backward(d.Streams) {
		if word, ok := strings.CutPrefix(key, "traffic.streams."+s.Name+"."); ok {
			return s, word
		}
	}
	if word, ok := strings.CutPrefix(key, "traffic."); ok {
		return d.Streams[0], word
	}
	return Stream{}, ""
}

// passesBy says why a key has no effect in a case, or returns "".
func (d draft) passesBy(name string, m Measure) string {
	mode := d.Device.Mode
	address := name == "dut.in_address" || name == "dut.out_address"
	vlanOut := strings.HasPrefix(name, "traffic.") && strings.HasSuffix(name, ".vlan_out")
	// One that needs a device is refused if it is on, and may be turned off.
	switchable := slices.ContainsFunc(dutKeys, func(k key[Device]) bool { return k.need > 0 && "dut."+k.pattern == name })
	ofDevice := name == "steps.dut" || strings.HasPrefix(name, "dut.") && name != "dut.mode" && !switchable
	s, word := d.streamOf(name)
	inherited := s.Name == MainStream && len(d.Streams) > 1
	switch {
	case word == "weight" && !d.weighs(s):
		return `it shares the load among one host's streams at "max", and this one has no other beside it; remove it, or add a stream`
	case s.Capture != nil && !inherited && slices.Contains([]string{"size", "flows", "protocol", "src_port", "dst_port"}, word):
		return "the capture in pcap gives the sizes, protocols, ports and flows; remove one of the two"
	case mode == Wire && (ofDevice || vlanOut && !d.BothWays()):
		return `dut.mode = "wire" has no device; remove it, or add a case with one`
	case mode == Receive && (name == "dut.out" || name == "dut.out_address" || vlanOut):
		return `with dut.mode = "receive" nothing leaves the device; remove it, or use "route"`
	case mode == Custom && address:
		return `with dut.mode = "custom" Twice configures nothing; give the address in steps.dut.startup, or use "route"`
	case mode == Bridge && address:
		return `a bridge has no address; remove it, or use dut.mode = "bridge-route"`
	case shapesLoad(name) && name != "traffic.size" && !m.Kind.Frames && !m.Kind.Sockets: // a size sets the MTU
		return fmt.Sprintf("the kind %q sends no traffic of Twice's; remove it, or use [vars]", m.Kind)
	}
	return ""
}

// checkMeasure refuses the keys of [measure] that its kind, or another key, makes idle.
func (p *parser) checkMeasure() {
	m := &p.e.Measure
	only := func(name string, allowed bool, remedy string) {
		if line := p.lines["measure."+name]; line != 0 && !allowed {
			p.errorf(line, "measure.%s has no effect here; %s", name, remedy)
		}
	}
	only("rounds", m.Precision == 0, "measure.precision chooses the rounds, so keep one of the two")
	only("max_rounds", m.Precision > 0, "it caps measure.precision; set that, or use measure.rounds")
	for _, k := range measureKeys() {
		table, _, _ := strings.Cut(k.pattern, ".")
		readers := KindsThat(func(kind Kind) bool { return kind.Reads(table) })
		allowed := readers == nil || m.Kind.Reads(table) || !k.used(m)
		only(k.pattern, allowed, `remove it, or set measure.kind = "`+strings.Join(readers, `" or "`)+`"`)
	}
	only("loss", !m.Kind.Probes || len(m.Loss) < 2, "latency is measured at one rate, so keep one goal")
	only("loss", !m.Kind.Opens || len(m.Loss) < 2, "connections are searched for one goal, so keep one")
	if m.Kind.Reads("command") && m.Command.Run == "" {
		p.errorf(p.lines["measure.kind"], `the kind "command" needs measure.command = { host, run, pattern, unit, better }`)
	}
	if len(m.Loss) > MaxGoals {
		p.errorf(p.lines["measure.loss"], "measure.loss has more than %d goals, and each is a search of its own; keep a few", MaxGoals)
	}
	if len(m.Loss) == 0 {
		p.errorf(p.lines["measure.loss"], `measure.loss is an empty list; give a goal, like "0%%"`)
	}
}
