//go:build linux

package freebsd

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"twice/internal/base/stats"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv/desk"
)

// inside runs an experiment in the guest's own local lab.
func (m machine) inside(experiment string) *desk.Job {
	m.put("e.toml", experiment)
	return m.start("twice run e.toml --rounds=1 --duration=300ms --json </dev/null")
}

func TestTheDemo(t *testing.T) {
	m := boot(t, 2)
	m.install()
	demo := m.start("kldload pf; twice demo --rounds=2 --json </dev/null").Completes()
	if forwarded(t, demo); len(demo.Cases) != 4 {
		t.Errorf("the demo has %d cases", len(demo.Cases))
	}
}

func TestTheLocalLab(t *testing.T) {
	m := boot(t, 2)
	m.install()
	m.inside("dut.rules = 1").Exits(1, "kldload pf")
	m.sh("kldload pf if_bridge; kldload -n if_epair")
	differences := m.unchanged()
	const leftovers = "jls -d name; pgrep -x twice; ls /tmp | grep twice; :"

	s := m.inside(`traffic = { rate = "4kpps", flows = 200 }
[[case]]
name = "established"
traffic = { state = "established", protocol = "tcp", direction = "both" }
dut = { stateful = true, nat = true }
[[case]]
name = "new"
traffic = { state = "new", ip = 6 }
dut = { stateful = true, nat = true }
# pf has two states for each connection, and those of earlier bouts must be gone.
steps.dut.collect = ["[ $(pfctl -ss | wc -l) -le 400 ]"]
[[case]]
name = "long and tagged"
traffic = { size = 1000, vlan = 5 }
[[case]]
name = "bridge"
dut.mode = "bridge"
[[case]]
name = "receive"
dut.mode = "receive"
[[case]]
name = "misaddressed"
steps.dut.startup = ["arp -S 198.19.0.2 02:00:00:00:00:99"]`).Completes()
	forwarded(t, s)
	for _, c := range s.Cases {
		if c.Doubts.Has(results.DamagedFrames) != (c.Name == "misaddressed") || c.Doubts.Has(results.ConnectionsLost) || c.Delivery.Inspected == 0 {
			t.Errorf("%s: %v, %+v", c.Name, c.Doubts, c.Delivery)
		}
	}

	m.put("pf.conf", "lan = \"lan0\"\r\ndmz = \"igb7\"\r\nblock all\r\npass in on $lan from { $dmz:network, 10/8 }\r\n")
	m.inside("dut = { ruleset = 'pf.conf', in = 'lan0' }").Exits(1, "the rule at pf.conf:3 dropped it", "the rules name lan0 and igb7")

	for _, victims := range []string{"$!", "$(pgrep -x twice)"} {
		m.put("e.toml", "steps.dut.collect = ['echo >/root/collecting; while kill -0 $PPID; do sleep 1; done']")
		m.sh("twice run e.toml >/dev/null 2>&1 </dev/null &\nuntil [ -e collecting ]; do sleep 1; done; rm collecting; kill -9 " + victims + " || :") // some end by themselves meanwhile
		m.Eventually("the jails are gone", func() bool { return m.sh("jls -d name; pgrep -x twice; :") == "" })
		if left := m.sh(leftovers); left != "" && victims == "$!" {
			t.Errorf("left behind: %s", left)
		}
	}
	if diff := differences(); diff != "" {
		t.Errorf("the machine has changed:\n%s", diff)
	}
}

// testers are jails on the guest's two joined ports.
const testers = `for port in vtnet3 vtnet4; do
	jail -c name=$port vnet persist host.hostname=$port
	ifconfig $port vnet $port
done
printf '%s\n' '[hosts.source]' 'exec = ["jexec", "vtnet3"]' 'port = "vtnet3"' '[hosts.sink]' 'exec = ["jexec", "vtnet4"]' 'port = "vtnet4"' >lab.toml`

func TestTestersOverNetmap(t *testing.T) {
	m := boot(t, 2)
	m.install()
	m.sh(testers)
	run := func(experiment string) *summary.Summary {
		m.put("e.toml", "dut.mode = 'wire'\n"+experiment)
		s := m.start("twice run e.toml --lab=lab.toml --rounds=1 --duration=1s --json </dev/null").Completes()
		forwarded(t, s)
		return s
	}
	for _, c := range run(`traffic = { rate = "4kpps", flows = 200 }
[[case]]
name = "long and tagged"
traffic = { size = 1000, vlan = 5 }
[[case]]
name = "answered"
traffic = { state = "established", protocol = "tcp", direction = "both", ip = 6 }`).Cases {
		l, d := c.Ledger, c.Delivery
		if c.Facts["generator"] != "netmap" || c.Facts["sink"] != "netmap" || l.Received != l.Offered || d.Inspected == 0 || d.Damaged != 0 || c.Doubts.Has(results.ConnectionsLost) {
			t.Errorf("%s: %v, %+v, %+v, %v", c.Name, c.Facts, *l, *d, c.Doubts)
		}
	}
	if c := run("measure.kind = 'latency'\ntraffic.rate = '2kpps'").Cases[0]; *c.Median <= 0 {
		t.Errorf("a latency of %v", *c.Median)
	}
	// The request passes from netmap to the host, and the answer back.
	desk.Contains(t, m.sh(`jexec vtnet4 sh -c 'ifconfig vtnet4 up; /root/twice sink --port=vtnet4 --answer=198.19.0.2 --duration=10s' >counted 2>&1 &
until grep -q Counting counted; do sleep 1; done
jexec vtnet3 sh -c 'ifconfig vtnet3 198.19.0.1/24 up; ping -c 2 -t 3 198.19.0.2; arp -n 198.19.0.2' || :; wait`), "(198.19.0.2) at 52:54:00")
	desk.Insist(t, func() []*summary.Case { return run("traffic.rate = '4kpps'").Cases }, func(c *summary.Case) string {
		return desk.Unless(*c.Median > 3800 && *c.Median < 4200, "4 kpps read %.0f", *c.Median)
	})
	m.start("rm /dev/netmap; jexec vtnet3 sh -c 'ifconfig vtnet3 up; /root/twice gen --port=vtnet3 --dst-mac=02:00:00:00:00:01 --count=10'").Exits(0, "bpf", "kldload netmap")
}

func withPktGen(t testing.TB) machine {
	m := boot(t, 2)
	if m.start("command -v pkt-gen").Wait() != 0 {
		t.Skip("needs pkt-gen on the FreeBSD disk")
	}
	m.install()
	m.sh("ifconfig vtnet3 up; ifconfig vtnet4 up")
	return m
}

const gen = "twice gen --dst-mac=ff:ff:ff:ff:ff:ff --json "

func TestEachCountsTheOthersFramesInFull(t *testing.T) {
	m := withPktGen(t)
	// count runs a sink until a sender has ended, and returns what both said.
	count := func(sink, ready, sender string) string {
		return m.sh(fmt.Sprintf("%s >counted 2>&1 &\nuntil grep -q '%s' counted; do sleep 1; done\n%s; sleep 2; kill -INT $!; wait; cat counted", sink, ready, sender))
	}
	said := count("pkt-gen -i vtnet4 -f rx -w 0", "waiting for initial", gen+"--port=vtnet3 --count=200000")
	desk.Contains(t, said, `"mode": "netmap"`, "Received 200000 packets 12000000 bytes")
	said = count("twice sink --port=vtnet4 --json", "Counting", "pkt-gen -i vtnet3 -f tx -l 60 -n 200000 -w 0 2>&1")
	desk.Contains(t, said, `"mode": "netmap"`, `"foreign": 200000,`)
}

// BenchmarkFreeBSDGenerator sets Twice beside pkt-gen: with as many flows, and with the one frame that pkt-gen need not write again.
func BenchmarkFreeBSDGenerator(b *testing.B) {
	m := withPktGen(b)
	speed := regexp.MustCompile(`Speed: ([\d.]+) ([KM]?)pps`)
	for port, frames := range map[string]int{"vtnet3": 200_000, "vale0:a": 5_000_000} {
		ratios := map[string][]float64{}
		for range 7 {
			own := desk.Decode[struct{ PPS float64 }](b, m.sh(fmt.Sprintf("%s--port=%s --count=%d", gen, port, frames))).PPS
			for name, flows := range map[string]string{"flows": "-s 198.18.0.1:1024-198.18.0.100:1043", "one-frame": ""} {
				found := speed.FindStringSubmatch(m.sh(fmt.Sprintf("pkt-gen -i %s -f tx -l 60 -n %d -w 0 %s 2>&1", port, frames, flows)))
				rate, _ := strconv.ParseFloat(found[1], 64)
				ratios[name] = append(ratios[name], own/rate/map[string]float64{"": 1, "K": 1e3, "M": 1e6}[found[2]])
			}
		}
		for name, all := range ratios {
			b.ReportMetric(stats.Median(all), "x-"+name+"-"+strings.TrimSuffix(port, "0:a"))
			b.Logf("%s, %s: %.2f", port, name, all)
		}
	}
}
