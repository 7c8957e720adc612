package connections

import (
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"twice/internal/summary"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/pcaps"
)

// destinations returns those of the device's connections.
func destinations(d *desk.Desk, i int) (all []netip.Addr) {
	for _, m := range regexp.MustCompile(`(?m)^\w+ .*? dst=(\S+)`).FindAllStringSubmatch(left(d, i, "table"), -1) {
		all = append(all, netip.MustParseAddr(m[1]))
	}
	return all
}

func TestRandomFlowsSpreadOverTheirPrefix(t *testing.T) {
	d := newDesk(t)
	run(d, collect+"dut.stateful = true\ntraffic = { dst = '10.0.0.0/8', flows = 19000, rate = '100kpps', spread = ['sequential', 'random'] }").Completes()
	for i, want := range []float64{75, 16_500} {
		blocks := map[netip.Prefix]bool{}
		for _, a := range destinations(d, i) {
			blocks[netip.PrefixFrom(a, 24).Masked()] = true
		}
		if math.Abs(float64(len(blocks))/want-1) > 0.02 {
			t.Errorf("%d blocks, want about %.0f", len(blocks), want)
		}
	}
}

func TestFlowsGoToTheRoutesOfAFile(t *testing.T) {
	d, file := newDesk(t), "0.0.0.0/0\n224.0.0.0/8\n198.18.0.128/26\n"
	for i := range 300 {
		file += fmt.Sprintf("%d.%d.0.0/16\n2a00:%x::/32\n", 11+i/256, i%256, i)
	}
	d.Write("routes.txt", file)
	s := run(d, strings.Replace(collect, "nft list ruleset", "{ ip route; ip -6 route; }", 1)+`dut = { route_file = "routes.txt", stateful = true }
traffic = { dst = "routes", ip = [4, 6], flows = 900, state = "established", protocol = "tcp" }`).Completes()
	desk.BalancedExactly(t, s)
	for i, bits := range []int{16, 32} {
		reached, table := map[netip.Prefix]bool{}, left(d, i, "rules")
		for _, a := range destinations(d, i) {
			if route := netip.PrefixFrom(a, bits).Masked(); strings.Contains(table, route.String()+" via") {
				reached[route] = true
			}
		}
		if len(reached) != 300 || strings.Contains(table, "198.18.0.128/26") {
			t.Errorf("%s: flows reach %d routes", s.Cases[i].Name, len(reached))
		}
	}
	desk.Contains(t, strings.Join(s.Notes, "\n"), "routes.txt, 301 are not loaded")
}

func TestACapturesMixArrivesAndItsSecretsDoNot(t *testing.T) {
	d := newDesk(t)
	var frames [][]byte
	rules := []string{`ip saddr 10.77.0.0/16 counter comment "secret"`, `ip dscp af41 counter comment "all"`}
	mix := []struct {
		tcp                 bool
		port, size, percent int
	}{{true, 443, 1518, 45}, {true, 443, 90, 30}, {true, 22, 200, 5}, {false, 53, 100, 17}, {false, 123, 94, 3}}
	for i, part := range mix {
		for flow := range 10 {
			frame := pcaps.Frame(t, part.tcp, fmt.Sprintf("10.77.1.%d:%d", flow, 40000+flow), fmt.Sprint("10.77.2.2:", part.port), part.size)
			frames = append(frames, slices.Repeat([][]byte{frame}, part.percent)...)
		}
		protocol := map[bool]string{false: "udp", true: "tcp"}[part.tcp]
		rules = append(rules, fmt.Sprintf(`%s dport %d ip length %d counter comment "%d"`, protocol, part.port, part.size-18, i))
	}
	d.Write("office.pcapng", string(pcaps.File(t, true, layers.LinkTypeEthernet, 128, frames...)))
	d.Write("r.nft", firewall(known, outward)+strings.Replace(firewall(`iifname "out0" accept`, strings.Join(rules, "\n"), "accept"), "inet f", "inet count", 1))
	const experiment = collect + `dut.ruleset = "r.nft"
dut.files = "."
traffic = { pcap = "office.pcapng", dscp = "af41" }
[[case]]
name = "max"
[[case]]
name = "paced and established"
traffic = { rate = "500Mbps", state = "established" }`
	var s *summary.Summary
	desk.Insist(t, func() []*summary.Case {
		s = run(d, experiment, "--duration=400ms").Completes()
		desk.BalancedExactly(t, s)
		return s.Cases
	}, func(c *summary.Case) string {
		i := slices.Index(s.Cases, c)
		for n, part := range mix {
			if percent := 100 * float64(counted(d, i, fmt.Sprint(n))) / float64(counted(d, i, "all")); math.Abs(percent-float64(part.percent)) > 1 {
				return fmt.Sprintf("%.1f%% are %+v", percent, part)
			}
		}
		return ""
	})
	for i, c := range s.Cases {
		if flows := len(destinations(d, i)); flows != 40 || counted(d, i, "secret") > 0 || c.Delivery.Damaged > 0 || !strings.Contains(c.Facts["capture"], "80.0% TCP") {
			t.Errorf("%s: %d flows, %+v, %v", c.Name, flows, c.Delivery, c.Facts)
		}
	}
	d.Check(filepath.WalkDir(d.Path("out"), func(path string, entry fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		if text := string(data); strings.Contains(text, pcaps.Secret) || strings.Contains(text, "10.77.1.") || strings.Contains(text, "\x0a\x4d\x02\x02") {
			t.Errorf("%s has some of the capture", path)
		}
		return err
	}))
}
