package experiment

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// MainStream is the name of the stream that [traffic] itself describes.
const MainStream = "main"

// blank returns a case with every default.
func (e *Experiment) blank() *Case {
	main := Stream{Name: MainStream, From: Source, State: Unreplied, Weight: 1}
	if !e.Measure.Kind.Frames {
		main.Flows, main.TCP = 1, true
	}
	return &Case{
		Settings: map[string]any{}, Streams: []Stream{main}, Device: Device{Mode: Route},
		Tuning: map[string]Tuning{}, Vars: map[string]string{}, Steps: map[string]Steps{},
		Places: map[string]string{},
	}
}

// draft is a case while its settings are checked against each other.
type draft struct {
	*Case
	check *checker
	lines map[string]int // by key
	mixes map[mixKey]*mix
}

// line returns the line of the first of the keys that is set.
func (d draft) line(keys ...string) int {
	for _, k := range keys {
		if d.lines[k] != 0 {
			return d.lines[k]
		}
	}
	return 1
}

func (e *Experiment) build(check *checker, at point) *Case {
	d := draft{e.blank(), check, map[string]int{}, e.mixes}
	d.Name = e.name(at)
	settings := e.merged(at.table)
	// Further streams inherit from the main one, so it must be whole before them.
	further := func(s setting[Case]) int { return strings.Count(s.pattern, "streams") }
	slices.SortStableFunc(settings, func(a, b setting[Case]) int { return cmp.Compare(further(a), further(b)) })
	vars := map[string]*node{}
	var varNames []string
	for _, s := range settings {
		if s.pattern == "vars.*" {
			vars[s.names[0]] = s.value.values()[at.index[s.path]]
			varNames = append(varNames, s.names[0])
		}
	}
	overrides := map[string]bool{}
	if at.table != nil {
		for _, s := range at.table.settings {
			overrides[s.path] = true
		}
	}
	for _, s := range settings {
		value := s.value
		if value.isList {
			value = value.list[at.index[s.path]]
		}
		name := followed(value)
		if name != "" {
			if vars[name] == nil {
				check.errorf(value.line, "%s follows the variable %q, which [vars] doesn't set; %s", s.path, clip(name), offer(name, varNames))
				continue
			}
			line := value.line
			value = new(*vars[name])
			value.line = line
		}
		if !s.store(check, d.Case, value) {
			continue
		}
		d.lines[s.path], d.Places[s.path] = value.line, check.place(value.line)
		if s.value.isList || name != "" || overrides[s.path] {
			d.Settings[s.path] = value.recorded()
		}
	}
	d.addSteps(e.top)
	if at.table != nil {
		d.Settings[CaseAxis] = at.table.name
		d.addSteps(at.table)
	}
	if check.unused == nil {
		check.unused = map[use]string{}
	}
	d.refuseUnused(e.Measure)
	d.finishDevice()
	d.finishStreams(e.Measure)
	return d.Case
}

func (d draft) addSteps(t *table) {
	for host, steps := range t.steps {
		d.lines["steps."+host] = t.stepLines[host]
		if d.Steps[host] == nil {
			d.Steps[host] = Steps{}
		}
		for phase, list := range steps {
			d.Steps[host][phase] = slices.Concat(d.Steps[host][phase], list)
		}
	}
}

func (d draft) finishDevice() {
	dev := &d.Device
	dev.Filters = slices.ContainsFunc(dutKeys, func(k key[Device]) bool { return k.need == Filter && d.lines["dut."+k.pattern] != 0 })
	if dev.In != "" && dev.In == dev.Out {
		d.check.errorf(d.line("dut.out"), "dut.in and dut.out are both %q; the device has two ports, so give each its own name", dev.In)
	}
	switch dev.Mode {
	case Wire:
		delete(d.Steps, DUT)
		delete(d.Tuning, DUT)
		fallthrough
	case Custom:
		dev.Filters = false
	}
}

func (d draft) finishStreams(m Measure) {
	if len(d.Streams) > 1 && (!m.Kind.Frames || m.Kind.Opens) {
		d.check.errorf(d.streamLine(d.Streams[1]), "the kind %q sends no further streams; remove them, or measure forwarding", m.Kind)
	}
	if !slices.ContainsFunc(d.Streams, func(s Stream) bool { return !s.Drop }) {
		d.check.errorf(d.line("traffic.expect"), `no stream is expected to pass, so there is nothing to measure; put expect = "drop" in a [traffic.streams.NAME]`)
	}
	for i := range d.Streams {
		s := &d.Streams[i]
		s.From = roleName(s.From)
		// The way back has the ports swapped, and the rule that blocks this way need not block that.
		if s.Drop && d.lines["traffic.streams."+s.Name+".direction"] == 0 {
			s.Both = false
		}
		d.finishState(s, m.Kind)
		var routed int
		if s.ToRoutes && d.Device.RouteFile != nil {
			routed = Family(d.Device.RouteFile.Prefixes[0])
		}
		s.IP = cmp.Or(s.IP, Family(s.Src, s.Dst), routed, Family(d.Device.InAddress...), Family(d.Device.OutAddress...), 4)
		if !s.SizeSet {
			s.Sizes = ether.Sizes{frame.MinSize(s.IP, s.TCP, s.VLAN != 0)}
		}
		d.checkStream(*s, m)
	}
	for i, s := range slices.Backward(d.Streams) {
		if s.Capture != nil {
			d.Streams = slices.Replace(d.Streams, i, i+1, s.replayed(d.mixes)...)
		}
	}
	for key, addresses := range map[string][]netip.Prefix{"dut.in_address": d.Device.InAddress, "dut.out_address": d.Device.OutAddress} {
		met := func(s Stream) bool {
			return slices.ContainsFunc(addresses, func(p netip.Prefix) bool { return Family(p) == s.IP })
		}
		if len(addresses) > 0 && !slices.ContainsFunc(d.Streams, met) {
			d.check.errorf(d.line(key), `%s has no IPv%d address, so the traffic would never meet it; give one of each family, like "192.168.1.1/24, fd00::1/64"`, key, d.Streams[0].IP)
		}
	}
}

// Family returns the IP version of the first prefix that is valid, or 0.
func Family(prefixes ...netip.Prefix) int {
	for _, p := range prefixes {
		if p.Addr().Is4() {
			return 4
		} else if p.IsValid() {
			return 6
		}
	}
	return 0
}

// streamLine returns the line of the first of a stream's keys that is set, or of any.
func (d draft) streamLine(s Stream, names ...string) int {
	if len(names) == 0 {
		for _, k := range streamKeys("") {
			names = append(names, k.pattern)
		}
	}
	var keys []string
	for _, table := range []string{"traffic.streams." + s.Name + ".", "traffic."} {
		for _, name := range names {
			keys = append(keys, table+name)
		}
	}
	return d.line(keys...)
}

func (d draft) checkStream(s Stream, m Measure) {
	for name, p := range map[string]netip.Prefix{"src": s.Src, "dst": s.Dst} {
		if p.IsValid() && p.Addr().Is6() != (s.IP == 6) {
			d.check.errorf(d.streamLine(s, name), "%s = %q is not IPv%d like the rest of its stream; give one family, or leave the addresses to the lab", name, p, s.IP)
			return
		}
	}
	if !m.Kind.Frames {
		return
	}
	if s.Dst.Addr().IsLoopback() || s.From == DUT || s.From == Sink {
		d.check.errorf(d.streamLine(s, "from", "dst"), `frames go from a source through the device; for loopback use the kind "iperf3", and for the way back direction = "both"`)
	}
	if least := frame.MinSize(s.IP, s.TCP, s.VLAN != 0); slices.Min(s.Sizes) < least {
		d.check.errorf(d.streamLine(s, "size"), "size: a frame of %d bytes can't hold this stream's headers and marker; the smallest that can is %d", slices.Min(s.Sizes), least)
		return
	}
	src, dst := DefaultRanges(s.IP)
	frames := s.Frames(cmp.Or(s.Src, src), cmp.Or(s.Dst, dst))
	if s.FlowsFit || s.ToRoutes || s.Capture != nil { // whose room shows later
		frames.Flows = 1
	}
	if err := frames.Check(); err != nil {
		d.check.errorf(d.streamLine(s, "flows", "dst_port", "src_port", "dst", "src", "size"), "stream %q: %v", s.Name, err)
	}
	if s.ToRoutes && d.Device.RouteFile == nil && d.Device.Mode != Wire && len(d.check.problems) == 0 { // a bad file has been reported
		d.check.errorf(d.streamLine(s, "dst"), `dst = "routes" needs routes to send to; name a file of prefixes in dut.route_file`)
	}
	d.checkState(s, m.Kind)
	if s.Both && d.Device.Mode == Receive {
		d.check.errorf(d.streamLine(s, "direction"), `direction = "both" needs a sink, and in dut.mode = "receive" the device is the sink; use "one-way"`)
	}
}

// DefaultRanges returns a stream's addresses in a lab whose own addresses are
// the defaults. The sources lie on the device's link, so that a device which
// Twice doesn't configure needs no route, and vary, so that RSS spreads them.
func DefaultRanges(ip int) (src, dst netip.Prefix) {
	if ip == 6 {
		return netip.MustParsePrefix("2001:2::80/121"), netip.MustParsePrefix("2001:2:0:8000::2/128")
	}
	return netip.MustParsePrefix("198.18.0.128/25"), netip.MustParsePrefix("198.19.0.2/32")
}

// Frames describes the stream's frames between the given addresses.
func (s Stream) Frames(src, dst netip.Prefix) frame.Stream {
	return frame.Stream{
		Sizes: s.Sizes, Flows: cmp.Or(len(s.Replay), s.Flows), TCP: s.TCP, Src: src, Dst: dst,
		SrcPort: s.SrcPort, DstPort: s.DstPort, VLAN: s.VLAN,
		Established: s.State == Established, DSCP: s.DSCP, Replay: s.Replay,
	}
}
