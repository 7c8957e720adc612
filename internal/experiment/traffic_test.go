package experiment

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"twice/internal/testenv/pcaps"
)

// beside parses an experiment in a folder that has a capture and a route file.
func beside(t *testing.T, text, routes string) (*Experiment, error) {
	dir := t.TempDir()
	dns, web := pcaps.Frame(t, false, "10.0.0.1:999", "10.0.0.2:53", 80), pcaps.Frame(t, true, "10.0.0.1:999", "10.0.0.2:443", 980)
	for name, data := range map[string][]byte{"a.pcap": pcaps.File(t, false, layers.LinkTypeEthernet, 96, dns, dns, dns, web), "r.txt": []byte(routes)} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Parse("x.toml", dir, []byte(text))
}

func TestTrafficThatCannotBeIsRefusedAtItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"traffic.state = 'established'\ndut.mode = 'receive'":                        "x.toml:1: connections need a device",
		"traffic.state = 'new'\ntraffic.direction = 'both'":                          "x.toml:2: new connections",
		"traffic.state = 'new'\nmeasure.kind = 'throughput'":                         `the kind "connections"`,
		"traffic.state = 'established'\nmeasure.kind = 'capacity'":                   "x.toml:1: traffic.state has no effect",
		"traffic.state = 'established'\nmeasure.kind = 'iperf3'":                     "x.toml:1: traffic.state has no effect",
		"traffic.state = 'established'\ntraffic.trains = true":                       "x.toml:2: a train",
		"dut.nat = true\ntraffic.direction = 'both'":                                 `state = "established"`,
		"traffic.streams.a = { state = 'established', expect = 'drop' }":             "can't be established",
		"traffic.streams.a.state = 'new'":                                            "lose the unreplied ones",
		"traffic.dscp = 'af44'":                                                      `like "ef"`,
		"traffic.dscp = 64":                                                          "0 to 63",
		"traffic.weight = 0":                                                         "above 0",
		"traffic.weight = 2":                                                         "x.toml:1: traffic.weight has no effect",
		"traffic.streams.a = { weight = 2, rate = '1kpps' }":                         "traffic.streams.a.weight has no effect",
		"traffic.dst = 'routes'":                                                     "dut.route_file",
		"traffic.pcap = 'a.pcap'\ntraffic.size = 128":                                "x.toml:2: traffic.size has no effect",
		"traffic.pcap = 'a.pcap'\ntraffic.state = 'new'":                             "can't all be new",
		"traffic.pcap = 'r.txt'":                                                     "r.txt is no pcap",
		"dut.route_file = 'a.pcap'":                                                  "a.pcap:1: ",
		"dut.route_file = 'r.txt'\ndut.mode = 'custom'":                              "x.toml:1: dut.route_file has no effect",
		"measure = { kind = 'connections', loss = ['0%', '1%'] }":                    "keep one",
		"measure.kind = 'connections'\ntraffic.streams.a.size = 128":                 "no further streams",
		"traffic = { state = 'new', flows = 500, src_port = 1, dst_port = 1 }":       "hold only 126",
		"traffic = { dst = 'routes', direction = 'both' }\ndut.route_file = 'r.txt'": "the replies",
	} {
		if _, err := beside(t, text, "10.0.0.0/8\n"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s\ngives %v\nwant %s", text, err, want)
		}
	}
}

func TestACaptureSharesItsRateAmongItsProtocols(t *testing.T) {
	for rate, udp := range map[string]float64{"1kpps": 750, "1.3Mbps": 300_000} {
		e, err := beside(t, fmt.Sprintf("traffic = { pcap = 'a.pcap', rate = %q }", rate), "")
		if err != nil {
			t.Fatal(err)
		}
		s := e.Cases[0].Streams
		if len(s) != 2 || s[0].Name != "main-udp" || !s[1].TCP || s[0].Flows != 1 || s[0].Weight != 0.75 || math.Abs(s[0].Rate.Value-udp) > 1e-6 {
			t.Errorf("%s: %+v", rate, s)
		}
	}
}

func TestNamesOfCodePoints(t *testing.T) {
	for name, want := range map[string]int{"EF": 46, "af11": 10, "af43": 38, "cs1": 8, "cs7": 56, " 17 ": 17, "le": 1} {
		if got, err := ParseDSCP(name); got != want || err != nil {
			t.Errorf("%q is %d, %v", name, got, err)
		}
	}
}

func TestARouteFileIsItsPrefixesHoweverItIsSaved(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 1))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		text, end := pick("", "\ufeff"), pick("\n", "\r\n")
		var want []netip.Prefix
		for i := range 20 {
			p := netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(1 + i), 7, 7, 7}), 8+random.IntN(25)).Masked()
			want = append(want, p)
			text += pick("", "# a comment"+end, end, p.String()+end) + pick("", " ", "\t") + p.String() + pick("", "  ", " # AS64496") + end
		}
		e, err := beside(t, "dut.route_file = 'r.txt'", text)
		if err != nil || !slices.Equal(e.Cases[0].Device.RouteFile.Prefixes, want) {
			t.Fatalf("%q: %v", text, err)
		}
		for bad, remedy := range map[string]string{"10.0.0.0/33": "write it like", "10.0.0.1/24": "write 10.0.0.0/24", "10.0.0.0/8 via 10.0.0.1": "nothing beside it"} {
			_, err := beside(t, "dut.route_file = 'r.txt'", text+bad)
			if place := fmt.Sprintf("r.txt:%d: ", 1+strings.Count(text, "\n")); err == nil || !strings.Contains(err.Error(), place) || !strings.Contains(err.Error(), remedy) {
				t.Fatalf("%s at %s: %v", bad, place, err)
			}
		}
	}
}
