//go:build linux

package local

import (
	"fmt"
	"math"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

const brief = "measure = { rounds = 1, duration = '50ms' }\n"

func TestRulesSlowTheDevice(t *testing.T) {
	d := newDesk(t)
	s := measure(d, "dut.rules = [0, 100, 1000]\nmeasure = { rounds = 3, duration = '100ms' }", "--out", "out")
	desk.BalancedExactly(t, s)
	few, many := s.Cases[1], s.Cases[2]
	if *many.Median >= *few.Median || *few.Median >= *s.Cases[0].Median || many.Ledger.Dropped["dut-ingress"] == 0 {
		t.Errorf("rates %v, %v, %v; ledger %+v", *s.Cases[0].Median, *few.Median, *many.Median, many.Ledger)
	}
	if math.Abs(*many.BitsPerSecond / *many.Median - 8*64) > 0.01 || math.Abs(*many.NsPerPacket**many.Median-1e9) > 1 {
		t.Errorf("%v bps and %v ns at %v pps", *many.BitsPerSecond, *many.NsPerPacket, *many.Median)
	}
	if again := d.Start("report", "out", "--json").Exits(0).Summary(); !reflect.DeepEqual(s, again) {
		t.Error("the stored report differs from the run's")
	}
	if d.Read("out/inputs/experiment.toml") != d.Read("x.toml") ||
		!strings.Contains(d.Read("out/report.html"), "rules=1000") {
		t.Error("the folder lacks the experiment or its report")
	}
	isClear(d)
}

func TestAThousandRulesAreSlower(t *testing.T) {
	desk.Insist(t, func() []*summary.Case {
		return measure(newDesk(t), "dut.rules = [0, 1000]\nmeasure = { rounds = 4, duration = '100ms' }").Cases[1:]
	}, func(c *summary.Case) string {
		return desk.Unless(c.Limit == results.LimitDUT && c.Versus.Verdict == summary.Slower, "limit %s, %+v", c.Limit, c.Versus)
	})
}

func TestEveryModeAndFamilyBalances(t *testing.T) {
	d := newDesk(t)
	testenv.Tool(t, "ip")
	d.Write("mine.nft", "flush ruleset\n"+
		"table inet mine { chain f { type filter hook forward priority 0; iifname \"in0\" counter; }; }\n")
	s := measure(d, brief+`traffic.ip = [4, 6]
[[case]]
name = "route"
[[case]]
name = "bridge"
dut.mode = "bridge"
[[case]]
name = "wire"
dut.mode = "wire"
[[case]]
name = "nat"
dut = { nat = true, table = 10, sysctl."net.ipv4.ip_default_ttl" = 99 }
[[case]]
name = "ruleset"
dut.ruleset = "mine.nft"
[[case]]
name = "custom"
dut.mode = "custom"
steps.dut.startup = """
sysctl -w net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
ip addr add 198.18.0.1/24 dev $TWICE_IN; ip addr add 2001:2::1/64 dev $TWICE_IN
ip addr add 198.19.0.1/24 dev $TWICE_OUT; ip addr add 2001:2:0:8000::1/64 dev $TWICE_OUT"""
`)
	desk.BalancedExactly(t, s)
	for _, c := range s.Cases {
		if strings.HasPrefix(c.Name, "wire") && c.Limit != results.LimitGenerator {
			t.Errorf("%s is limited by %s", c.Name, c.Limit)
		}
	}
}

// The device has no static neighbours here, and forgets what it learns within the trial.
func TestSinkAnswersForItsPrefixThroughout(t *testing.T) {
	testenv.Tool(t, "ip")
	s := measure(newDesk(t), `measure = { rounds = 1, duration = "1s" }
traffic = { dst = "198.19.0.16/28", rate = "2kpps", flows = 14 }
dut.mode = "custom"
steps.dut.startup = """
sysctl -w net.ipv4.ip_forward=1
ip addr add 198.18.0.1/24 dev in0; ip addr add 198.19.0.1/24 dev out0"""
steps.dut.run = "sleep 0.3; ip neigh flush dev out0"`)
	if l := s.Cases[0].Ledger; float64(l.Received) < 0.97*float64(l.Offered) || l.Foreign < 14 {
		t.Errorf("ledger %+v", l)
	}
}

func TestSameLowRateIsUnclear(t *testing.T) {
	desk.Insist(t, func() []*summary.Case {
		return measure(newDesk(t), "dut.rules = [0, 10]\ntraffic.rate = '5kpps'\nmeasure = { rounds = 3, duration = '100ms' }").Cases[1:]
	}, func(c *summary.Case) string {
		if c.Versus.Verdict != summary.Unclear {
			t.Errorf("limit %s, %+v", c.Limit, c.Versus)
		}
		return desk.Unless(c.Limit == results.LimitRate, "the limit is %s", c.Limit)
	})
}

func TestRateBeyondTheGeneratorIsNoLosslessDevice(t *testing.T) {
	c := measure(newDesk(t), brief+"dut.mode = 'wire'\ntraffic.rate = '500Mpps'").Cases[0]
	if c.Limit != results.LimitGenerator || !desk.Doubted(c, "generator-limited") {
		t.Errorf("limit %s, doubts %v", c.Limit, c.Doubts)
	}
}

// Between slices a rate limiter saves up its burst, which would add a tenth here.
func TestRateLimiterIsNotSliced(t *testing.T) {
	d := newDesk(t)
	d.Write("limit.nft", "table inet t { chain f { type filter hook forward priority 0; "+
		"limit rate over 20000/second burst 100 packets drop; }; }\n")
	s := measure(d,
		"measure = { rounds = 1, duration = '400ms', slice = '20ms' }\ndut.ruleset = 'limit.nft'\nvars.copy = [1, 2]")
	for _, c := range s.Cases {
		if *c.Median > 20_400 || !desk.Doubted(c, "device-discards") {
			t.Errorf("%s: %v pps, ledger %+v", c.Name, *c.Median, c.Ledger)
		}
	}
}

func TestBusyProcessRaisesBusyCPU(t *testing.T) {
	s := measure(newDesk(t), `measure = { rounds = 1, duration = "300ms" }
dut.rules = 100
steps.dut.startup = [{ run = "while :; do :; done", background = true }]`)
	if desk.BalancedExactly(t, s); !desk.Doubted(s.Cases[0], "busy-cpu") {
		t.Errorf("doubts %v", s.Cases[0].Doubts)
	}
}

func TestDemoWithoutRoot(t *testing.T) {
	d := newDesk(t).AsNobody()
	desk.Insist(t, func() []*summary.Case {
		s := d.Start("demo", "--json", "--rounds=2", "--duration=50ms").Exits(0, "shared-core").Summary()
		desk.BalancedExactly(t, s)
		if len(s.Cases) != 4 || *s.Cases[1].Versus.Percent >= 0 {
			t.Fatalf("%d cases; 100 rules: %+v", len(s.Cases), s.Cases[1].Versus)
		}
		isClear(d)
		return s.Cases
	}, func(c *summary.Case) string {
		return desk.Unless(c.Limit == results.LimitSharedCore, "the limit is %s", c.Limit)
	})
}

func TestWithoutRootTheSinksStackIsSparedTheLoad(t *testing.T) {
	d := newDesk(t).AsNobody()
	j := d.Start("run", d.Write("x.toml", "measure = { rounds = 1, duration = '1s' }\ntraffic.rate = '20kpps'"), "--json")
	framesIn, packetsIn := regexp.MustCompile(`sink0: *\d+ +\d{4}`), regexp.MustCompile(`(?m)^Ip: \d+ \d+ (\d+)`)
	var snmp []byte
	d.Eventually("the sink's port has had a thousand frames", func() bool {
		return slices.ContainsFunc(desk.Processes("cmdline", "--namespace"), func(pid int) bool {
			ports, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/dev", pid))
			snmp, _ = os.ReadFile(fmt.Sprintf("/proc/%d/net/snmp", pid))
			return framesIn.Match(ports) && packetsIn.Match(snmp)
		})
	})
	if n := string(packetsIn.FindSubmatch(snmp)[1]); n != "0" {
		t.Errorf("the sink's IP stack got %s packets", n)
	}
	desk.BalancedExactly(t, j.Completes())
}

func TestWithoutNft(t *testing.T) {
	d := newDesk(t)
	// A file that can't be run hides the program, in a mount namespace of this run's own.
	hidden := func(args ...string) *desk.Job {
		script := `mount --bind /dev/null "$0" && exec "$@"`
		args = append([]string{"-m", "sh", "-c", script, testenv.Tool(t, "nft"), d.Binary()}, args...)
		return d.Launch(d.Command(testenv.Tool(t, "unshare"), args...))
	}
	s := hidden("demo", "--json", "--rounds=1", "--duration=20ms").Exits(0, "Leaving out", "nftables").Summary()
	if len(s.Cases) != 1 || len(s.Skipped) != 3 || !s.Complete {
		t.Errorf("cases %v, skipped %v", s.Cases, s.Skipped)
	}
	d.Write("x.toml", "dut.rules = [1, 2]")
	j := hidden("run", "x.toml", "--out", "out").Exits(1, "nft", "nftables")
	if _, err := os.Stat(d.Path("out")); err == nil || strings.Count(j.Stderr(), "\n") != 1 {
		t.Errorf("a folder was made, or there is more than one error:\n%s", j.Stderr())
	}
}

func TestStepsRunInOrderWithTheirEnvironment(t *testing.T) {
	d := newDesk(t)
	d.Write("given.txt", "given")
	const hostile = `$(touch pwned); 'x"`
	steps := ""
	for _, phase := range []string{"prepare", "startup", "run", "collect", "reset"} {
		steps += fmt.Sprintf("%s = 'echo %[1]s >> $DESK/order'\n", phase)
	}
	measure(d, brief+`vars.V = '''`+hostile+`'''
dut.files = "given.txt"
[steps.source]
`+steps+`[steps.dut]
startup = [{ run = "exit 3", may_fail = true }, "echo said"]
collect = 'echo "$V $TWICE_CASE $TWICE_ROUND $TWICE_IN $TWICE_OUT $(cat $TWICE_INPUT)" $(ls /sys/class/net) > $TWICE_FILES/seen'
`, "--out", "out")
	if got := d.Read("order"); got != "prepare\nstartup\nrun\ncollect\nreset\n" {
		t.Errorf("order %q", got)
	}
	const trial = "out/trials/01-default/round-01/"
	seen := d.Read(trial + "files/dut/seen")
	if !strings.HasPrefix(seen, hostile+" default 1 in0 out0 given ") || strings.Contains(seen, "eth0") {
		t.Errorf("the device saw %q", seen)
	}
	if !strings.Contains(d.Read(trial+"dut.log"), "said") {
		t.Error("the step's output is lost")
	}
}

func TestPrecisionPlansTheRounds(t *testing.T) {
	const experiment = `vars.STEP = [0, %d]
[measure]
kind = "command"
precision = "1%%"
max_rounds = 7
command.run = "echo $((1000 + STEP * (TWICE_ROUND %% 2)))"`
	for step, want := range map[int]int{1: 5, 300: 7} {
		s := measure(newDesk(t), fmt.Sprintf(experiment, step))
		capped := strings.Contains(strings.Join(s.Notes, ""), "max_rounds")
		if n := len(s.Cases[1].Samples); n != want || capped != (want == 7) {
			t.Errorf("noise of %d: %d rounds, notes %q", step, n, s.Notes)
		}
	}
}

func TestSeedRepeatsTheOrder(t *testing.T) {
	order := func(seed string) string {
		d := newDesk(t)
		measure(d, "vars.V = [1, 2, 3, 4]\n"+
			"measure = { kind = 'command', rounds = 2, command.run = 'echo $V | tee -a $DESK/order' }", "--seed", seed)
		return d.Read("order")
	}
	if a, b, c := order("1"), order("1"), order("2"); a != b || a == c {
		t.Errorf("orders %q, %q and %q", a, b, c)
	}
}

func TestGateTrips(t *testing.T) {
	d := newDesk(t)
	d.Write("x.toml", "vars.V = [100, 95]\n"+
		"measure = { kind = 'command', rounds = 2, command = { run = 'echo took: $V s >&2', "+
		"pattern = 'took: (\\S+)' } }")
	d.Start("run", "x.toml", "--fail-if-slower", "2%").Exits(3, "5.0% slower")
	d.Start("run", "x.toml", "--fail-if-slower", "6%").Exits(0)
}

func TestIperf3(t *testing.T) {
	testenv.Tool(t, "iperf3")
	s := measure(newDesk(t), `measure = { kind = "iperf3", rounds = 1 }
[[case]]
name = "tcp"
traffic.flows = 2
[[case]]
name = "half of the udp is dropped"
traffic = { protocol = "udp", size = 128, rate = "1kpps" }
steps.dut.startup = "nft 'table inet t { chain f { type filter hook forward priority 0; udp length 90 numgen inc mod 2 0 drop; }; }'"
[[case]]
name = "loopback"
traffic = { dst = "127.0.0.1", from = "dut" }`)
	tcp, udp, loopback := s.Cases[0], s.Cases[1], s.Cases[2]
	if tcp.Unit != "bps" || *tcp.Median < 1e6 || tcp.Metrics[0].Metric != "retransmits" || *loopback.Median < 1e6 {
		t.Errorf("tcp %+v, loopback %+v", tcp.Metric, loopback.Metric)
	}
	if loss := udp.Metrics[0]; loss.Metric != "loss" || math.Abs(*loss.Median-50) > 5 || math.Abs(*udp.Median/(500*82*8)-1) > 0.15 {
		t.Errorf("udp at %v bps with %+v", *udp.Median, *loss.Median)
	}
}

// Debian's main archive has no netperf, so a script stands in. It prints the
// classic table only for the right command line.
func TestNetperfAddsItsConnections(t *testing.T) {
	d := newDesk(t)
	d.Write("netserver", "#!/bin/sh\nexec sleep 60\n")
	d.Write("netperf", `#!/bin/sh
[ "$*" = "-4 -H 198.19.0.2 -p 12865 -l 1 -t TCP_STREAM -- -s 1M" ] || { echo "netperf: bad arguments $*"; exit 1; }
echo 'MIGRATED TCP STREAM TEST from 0.0.0.0 (0.0.0.0) port 0 AF_INET to 198.19.0.2 () port 0 AF_INET
Recv   Send    Send
Socket Socket  Message  Elapsed
Size   Size    Size     Time     Throughput
bytes  bytes   bytes    secs.    10^6bits/sec

131072  16384  16384    1.00      470.50'
`)
	d.Env = append(d.Env, "PATH="+d.Dir+":"+os.Getenv("PATH"))
	s := measure(d, "measure = { kind = 'netperf', rounds = 1 }\ntraffic = { flows = 2, args = '-- -s 1M' }")
	if got := *s.Cases[0].Median; got != 941e6 {
		t.Errorf("%v bps", got)
	}
}

func TestSyscall(t *testing.T) {
	c := measure(newDesk(t), "measure = { kind = 'syscall', rounds = 1, duration = '20ms' }").Cases[0]
	if c.Unit != "ns" || c.Better != results.Lower || *c.Median < 10 {
		t.Errorf("%+v", c.Metric)
	}
}

func TestDryRunTouchesNothing(t *testing.T) {
	d := newDesk(t).AsNobody()
	j := run(d, "dut.rules = [0, 10]\nsteps.dut.startup = 'touch $DESK/ran'", "--dry-run").Exits(0)
	made := d.Glob("r*")
	text := j.Stdout()
	if !strings.Contains(text, "rules=10   rules=0") || !strings.Contains(text, "16 trials") || len(made) > 0 {
		t.Errorf("made %v and printed\n%s", made, text)
	}
}
