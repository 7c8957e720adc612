//go:build linux

package kinds

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"

	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

const gentle = "traffic.rate = '2kpps'\nmeasure.duration = '120ms'\n"

func TestEveryTrafficAndDeviceCarriesAllFrames(t *testing.T) {
	for _, tool := range []string{"iptables-restore", "iptables-legacy-restore", "ipset"} {
		testenv.Tool(t, tool)
	}
	const filters = "\ndut.rules = 10\ndut.table = 10\ndut.stateful = true\ndut.nat = true"
	cases := []struct {
		name, settings string
		size, pps      float64
	}{
		{"imix", "traffic.size = 'imix'", 361.83, 2000},
		{"genome", "traffic.size = 'aaafg'", 598, 2000},
		{"jumbo", "traffic.size = 9000", 9000, 2000},
		{"syn", "traffic.protocol = 'tcp'\ntraffic.size = 80", 80, 2000},
		{"both", "traffic.direction = 'both'", 64, 4000},
		{"bits", "traffic.rate = '672kbps'", 64, 1000},
		{"fast", "dut.mode = 'fast'", 64, 2000},
		{"bridge-route", "dut.mode = 'bridge-route'", 64, 2000},
		{"iptables", "dut.firewall = 'iptables'" + filters, 64, 2000},
		{"legacy", "dut.firewall = 'iptables-legacy'" + filters, 64, 2000},
	}
	experiment := gentle + "traffic.flows = 50\n"
	for _, c := range cases {
		experiment += fmt.Sprintf("[[case]]\nname = %q\n%s\n", c.name, c.settings)
	}
	desk.Insist(t, func() []*summary.Case { return measure(t, "", experiment).Cases }, func(c *summary.Case) string {
		for _, want := range cases {
			if want.name != c.Name {
				continue
			}
			if c.Ledger.Received != c.Ledger.Offered {
				t.Errorf("%s: %+v", c.Name, c.Ledger)
			}
			near(t, c.Name+"'s frame size", *c.BitsPerSecond/8 / *c.Median, want.size, 0.05)
			return desk.Unless(math.Abs(*c.Median/want.pps-1) <= 0.3, "%v pps, want %v", *c.Median, want.pps)
		}
		return "there is no such case"
	})
}

const withProbe = `
traffic.dst_port = "1000-1999"
traffic.streams.voice = { dst_port = 5060, flows = 10, rate = "500pps", size = 200 }
traffic.streams.telnet = { dst_port = 23, flows = 10, rate = "1kpps", expect = "drop" }
[[case]]
name = "open"
[[case]]
name = "closed"`

func TestALeakIsFoundAndOnlyALeak(t *testing.T) {
	for _, kind := range []string{"forwarding", "throughput", "latency"} {
		s := measure(t, "", gentle+"measure.kind = '"+kind+"'"+withProbe+rule("udp dport 23 drop"))
		for name, leaks := range map[string]bool{"open": true, "closed": false} {
			c := s.Case(name)
			if desk.Doubted(c, "firewall-leak") != leaks || len(c.Streams) != 3 {
				t.Fatalf("%s, %s: %v, %+v", kind, name, c.Doubts, c.Streams)
			}
			var offered int64
			for _, stream := range c.Streams {
				l, want := stream.Ledger, stream.Ledger.Offered
				if stream.Name == "telnet" && !leaks {
					want = 0
				}
				if offered += l.Offered; l.Received != want || l.Dropped["dut"] != l.Offered-want {
					t.Errorf("%s, %s, %s: %+v", kind, name, stream.Name, l)
				}
			}
			if offered != c.Ledger.Offered {
				t.Errorf("%s, %s: the streams offered %d, and the case %d", kind, name, offered, c.Ledger.Offered)
			}
			if kind == "throughput" && (*c.Median > 2500 || c.Limit == "dut") {
				t.Errorf("%s: the stream to drop counts: %v pps, limit %s", name, *c.Median, c.Limit)
			}
		}
	}
}

// Each namespace counts its own entries against the machine's limit, so filling
// one's table takes no setting, and none from other namespaces.
func TestStateTableFull(t *testing.T) {
	const experiment = "dut.stateful = true\nmeasure.duration = '50ms'\ntraffic.flows = "
	if c := measure(t, "", experiment+"1000").Cases[0]; desk.Doubted(c, "state-table-full") {
		t.Errorf("with room: %v", c.Doubts)
	}
	text, _ := os.ReadFile("/proc/sys/net/netfilter/nf_conntrack_max")
	limit, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	if limit == 0 || limit > 1<<20 {
		t.Skipf("a table of %d entries is too large to fill", limit)
	}
	if c := measure(t, "", experiment+strconv.Itoa(limit*3/2)).Cases[0]; !desk.Doubted(c, "state-table-full") {
		t.Errorf("%v entries of %d: %v", desk.Median(t, c, "state-entries"), limit, c.Doubts)
	}
}
