// Package dpdk drives one port of DPDK's Pktgen as a source, through its Lua socket.
package dpdk

import (
	"fmt"
	"math"
	"net/netip"
	"strings"

	"twice/internal/lab/traffic/tally"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/generator"
)

// Limits of Pktgen. It builds its frames ahead, one in each buffer of a pool.
const (
	MaxFlows = 8192
	MaxSize  = 1518
)

// line wraps statements so that they get one line in reply. They find the
// port's number in n, and as Pktgen's functions take it in p.
func line(port int, statements string) string {
	return fmt.Sprintf(`do local n, p = %d, "%[1]d" local ok, r = pcall(function() %s end) `+
		`io.write("\ntwice ", tostring(ok), " ", (tostring(r):gsub("\n", " ")), "\n") io.flush() end`+"\n", port, statements)
}

const (
	linkScript    = `return pktgen.linkState(p)[n] .. " " .. pktgen.portInfo(p)[n].info.l2_l3_info.src_mac`
	startScript   = `pktgen.start(p) return pktgen.info.Pktgen_Version`
	paceScript    = `return pktgen.portInfo(p)[n].info.tx_debug.tx_cycles`
	sendingScript = `return pktgen.isSending(p)[n]`
	// Newer versions take one argument, and nest the counters.
	countScript = `local old, s = pcall(pktgen.portStats, p, "port") s = old and s[n] or pktgen.portStats(p)[n].curr ` +
		`return string.format("%d %d", s.opackets, s.oerrors)`
)

// prepareScript sets a port up for an order. speed is its link's, in bits a second.
func prepareScript(s frame.Stream, g frame.Grid, o tally.Order, speed float64) (string, error) {
	size := s.Sizes[0]
	top := ether.LineRate(speed, float64(size))
	if o.Rate == generator.Max {
		o.Rate = top
	}
	if o.Rate > top*1.0001 {
		return "", fmt.Errorf("%spps is more than its link carries; ask for at most %spps", ether.Scaled(o.Rate), ether.Scaled(top))
	}
	// It has no duration, but a count ends the traffic even if Twice is gone.
	if o.Frames() > math.MaxUint32 {
		return "", fmt.Errorf("it counts to 2^32 frames; shorten measure.duration to %.0fs", math.MaxUint32/o.Rate-1)
	}
	var b strings.Builder
	// The pace follows the size of the single packet, even in range mode.
	fmt.Fprintf(&b, `pktgen.set(p, "size", %d) pktgen.range.set_type(p, "ipv4") pktgen.range.ip_proto(p, "udp") `, size)
	field := func(name string, first, last, step any) {
		for _, v := range [][2]any{{"start", first}, {"min", first}, {"max", last}, {"inc", step}} {
			fmt.Fprintf(&b, "pktgen.range.%s(p, %q, %#v) ", name, v[0], v[1])
		}
	}
	steps := func(r frame.Range) int { return int(min(1, r.Count-1)) }
	addresses := func(name string, p netip.Prefix, r frame.Range) {
		first, last := frame.Address(p, r.First), frame.Address(p, r.Last())
		field(name, first.String(), last.String(), fmt.Sprint("0.0.0.", steps(r)))
	}
	addresses("src_ip", s.Src, g.Src)
	addresses("dst_ip", s.Dst, g.Dst)
	field("src_port", int(g.SrcPort.First), int(g.SrcPort.Last()), steps(g.SrcPort))
	field("dst_port", int(g.DstPort.First), int(g.DstPort.Last()), steps(g.DstPort))
	field("pkt_size", size, size, 0)
	field("dst_mac", s.DstMAC.String(), s.DstMAC.String(), frame.MAC{}.String())
	// Half a packet more, since it rounds its packet rate down. A burst lasts a millisecond at most.
	fmt.Fprintf(&b, `pktgen.set_range(p, "on") pktgen.set(p, "burst", %d) pktgen.set(p, "count", %d) pktgen.set(p, "rate", "%.12f")`,
		int(min(max(1, o.Rate/1000), 64)), o.Frames(), min(100, 100*(o.Rate+0.5)/top))
	return b.String(), nil
}
