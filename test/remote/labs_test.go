package remote

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"twice/internal/base/shell"
	"twice/internal/results"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

const rules = `title = "What do firewall rules cost?"

[dut]
firewall = "nftables"
rules = [0, 10, 100, 1000]
`

func TestRulesExperimentRunsUnchanged(t *testing.T) {
	t.Parallel()
	for name, dutLines := range map[string]string{"three agents": "", "a device with no agent": "agent = false"} {
		t.Run(name, func(t *testing.T) {
			l := sshlab.Router(t, dutLines)
			awaitClean := watchHosts(t, l, roles...)
			file := l.Write("rules.toml", rules)
			j := l.Start("run", file, "--lab", "lab.toml", "--rounds", "1", "--duration", "300ms", "--json")
			s := measured(t, j, 1)
			// A thousand rules cost some ten times what none do, more than any noise.
			if none, many := *s.Case("rules=0").Median, *s.Case("rules=1000").Median; many > none/1.5 {
				t.Errorf("%.0f pps without rules, and %.0f with 1000", none, many)
			}
			if plain := strings.Contains(strings.Join(s.Notes, "\n"), "host dut: using plain sh"); plain != (dutLines != "") || len(s.Hosts) != 3 {
				t.Errorf("notes: %q; hosts: %v", s.Notes, s.Hosts)
			}
			awaitClean()
		})
	}
}

// exampleLab builds the machines of the example files, and puts in the PATH
// an ssh that knows them, as a user's own would.
func exampleLab(t *testing.T, hosts ...string) *sshlab.Lab {
	t.Parallel()
	l := sshlab.New(t, sshlab.Options{Hosts: hosts})
	l.Wire("tester", "ens1f0", "router", "ens2f0")
	ssh := l.Write("user-bin/ssh", "#!/bin/sh\nexec "+shell.Join(testenv.Tool(t, "ssh"), "-F", l.SSHConfig)+` "$@"`)
	l.Env = append(l.Env, "PATH="+filepath.Dir(ssh)+":"+os.Getenv("PATH"))
	return l
}

func example(name string) string { return filepath.Join(testenv.Module(), "examples", "labs", name) }

func TestExampleTwoMachines(t *testing.T) {
	l := exampleLab(t, "tester", "router")
	l.Wire("router", "ens2f1", "tester", "ens1f1")
	awaitClean := watchHosts(t, l, "tester", "router")
	file := l.Write("both.toml", brief+"ip = [4, 6]\ndirection = \"both\"\n")
	j := l.Start("run", file, "--lab", example("two-machines.toml"), "--json")
	for _, c := range measured(t, j, 2).Cases {
		if c.Ledger.Received != c.Ledger.Offered {
			t.Errorf("%s: %+v", c.Name, c.Ledger)
		}
	}
	awaitClean()
}

func TestExampleTunnel(t *testing.T) {
	l := exampleLab(t, "tester", "router", "peer")
	l.Wire("router", "ens2f1", "peer", "ens3f0")
	l.Wire("peer", "ens3f1", "tester", "ens1f1")
	awaitClean := watchHosts(t, l, "tester", "router", "peer")
	j := l.Start("run", example("tunnel-cost.toml"), "--lab", example("tunnel.toml"),
		"--rounds", "1", "--duration", "100ms", "--out", "out", "--json")
	s := measured(t, j, 1)
	var links []struct {
		Stats64 struct{ RX struct{ Packets int64 } }
	}
	err := json.Unmarshal([]byte(strings.Join(kept(l, "files/peer/tunnel0.json"), "")), &links)
	if received := s.Case("vxlan").Ledger.Received; err != nil || links[0].Stats64.RX.Packets < received {
		t.Errorf("the sink counted %d frames, and the tunnel %+v, %v", received, links, err)
	}
	awaitClean()
}

func TestExampleAppliance(t *testing.T) {
	l := exampleLab(t, "tester", "router")
	l.Wire("router", "ens2f1", "tester", "ens1f1")
	l.On("router", `ip address add 198.18.0.1/16 dev ens2f0; ip address add 198.19.0.1/16 dev ens2f1; sysctl -w net.ipv4.ip_forward=1
		nft 'table ip own { chain c { type filter hook forward priority 0; meta length > 1000 limit rate over 1000/second drop; }; }'`)
	awaitClean := watchHosts(t, l, "tester", "router")
	lab := example("appliance.toml")
	j := l.Start("run", l.Write("sizes.toml", brief+"size = [64, 1518]\n"), "--lab", lab, "--json")
	s := measured(t, j, 2)
	if small, large := s.Case("size=64").Ledger, s.Case("size=1518").Ledger; small.Received != small.Offered || large.Dropped["dut"] < large.Offered/2 {
		t.Errorf("ledgers: %+v and %+v", small, large)
	}
	awaitClean()
	if files := l.On("router", "ls /var/tmp"); files != "" {
		t.Errorf("the appliance was touched: %s", files)
	}
	l.Start("run", l.Write("rules.toml", rules), "--lab", lab).Exits(2, "needs a way into the host dut")
}

func TestSeveralSourcesAndASwitchsCounters(t *testing.T) {
	t.Parallel()
	l := sshlab.New(t, sshlab.Options{Hosts: []string{"source", "second", "switch", "dut", "sink"}})
	l.Wire("source", "s0", "switch", "p1")
	l.Wire("second", "s0", "switch", "p2")
	l.Wire("switch", "p3", "dut", "d0")
	l.Wire("dut", "d1", "sink", "k0")
	l.On("switch", "ip link add br0 up type bridge; for p in p1 p2 p3; do ip link set $p master br0; done")
	l.Write("lab.toml", l.Table("source", "source")+"port = 's0'\n"+l.Table("second", "second")+"port = 's0'\n"+
		l.Table("dut", "dut")+"in = 'd0'\nout = 'd1'\n"+l.Table("sink", "sink")+"port = 'k0'\n"+
		l.Table("switch", "switch")+"agent = false\n"+`counters = '''awk '/p3:/ { print "to_dut", $11 }' /proc/net/dev'''`)
	c := measured(t, run(l, brief+"[traffic.streams.other]\nfrom = 'second'\nrate = '2kpps'\n"), 2).Cases[0]
	if len(c.Streams) != 2 || c.Ledger.Received != c.Ledger.Offered {
		t.Errorf("streams: %+v; ledger: %+v", c.Streams, c.Ledger)
	}
	for _, trial := range sampled(l) {
		// The switch also passes the odd neighbour discovery.
		if extra := int64(trial.Counters["switch"]["to_dut"]) - trial.Ledger.Offered; extra < 0 || extra > 50 {
			t.Errorf("the switch counted %v of %d frames", trial.Counters["switch"], trial.Ledger.Offered)
		}
	}
}

func TestLabOfOneHostRunsKindsWithoutAPath(t *testing.T) {
	t.Parallel()
	testenv.Tool(t, "iperf3")
	l := sshlab.New(t, sshlab.Options{Hosts: []string{"dut"}})
	l.Write("lab.toml", l.Table("dut", "dut"))
	awaitClean := watchHosts(t, l, "dut")
	for _, kind := range []string{
		`kind = "command"` + "\n" + `command = { host = "dut", run = "echo 7", pattern = '(\d+)', unit = "times", better = "higher" }`,
		`kind = "syscall"`,
		`kind = "iperf3"` + "\n" + `[traffic]` + "\n" + `dst = "127.0.0.1"` + "\n" + `from = "dut"`,
	} {
		measured(t, run(l, "[measure]\nrounds = 1\nduration = '1s'\n"+kind), 1)
		os.RemoveAll(l.Dir + "/out")
	}
	awaitClean()
}

func TestConfigurationSets(t *testing.T) {
	t.Parallel()
	for name, dutLines := range map[string]string{
		"reboot":           `restart = "reboot"`,
		"reboot, plain sh": "restart = 'reboot'\nagent = false",
		"command":          `restart = 'echo restart >>"$NOTES"'`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := sshlab.Router(t, dutLines+"\n"+`ready = 'test -e /run/asked && rm /run/asked && echo ready >>"$NOTES" || ! touch /run/asked'`)
			l.Write("host-bin/reboot", strings.Replace(l.Read("host-bin/reboot"), "\n", "\necho restart >>\"$NOTES\"\n", 1))
			l.Write("sets/a/name", "a")
			l.Write("sets/b/name", "b")
			awaitClean := watchHosts(t, l, roles...)
			j := run(l, strings.Replace(brief, "rounds = 2", "rounds = 1", 1)+`
[vars]
NOTES = "$LAB/notes"

[dut]
files = ["sets/a", "sets/b"]

[steps.dut]
prepare = ['cp "$TWICE_INPUT/name" /var/tmp/config; echo prepare >>"$NOTES"']
startup = ['echo startup >>"$NOTES"']
run = ['echo run >>"$NOTES"']
collect = ['cat /var/tmp/config "$TWICE_INPUT/name" >"$TWICE_FILES/seen"; echo collect >>"$NOTES"; echo "said in $TWICE_CASE"']
reset = ['rm /var/tmp/config; echo reset >>"$NOTES"']
`)
			measured(t, j, 1)
			if got, want := l.Read("notes"), strings.Repeat("prepare\nrestart\nstartup\nready\nrun\ncollect\nreset\n", 2); got != want {
				t.Errorf("the order was %q", got)
			}
			if seen, logs := fmt.Sprint(kept(l, "files/dut/seen")), fmt.Sprint(kept(l, "dut.log")); seen != "[aa bb]" || !strings.Contains(logs, "said in files=sets/b") {
				t.Errorf("files: %s; logs: %s", seen, logs)
			}
			awaitClean()
		})
	}
}

func TestSilenceUnderLoadIsAStall(t *testing.T) {
	t.Parallel()
	for name, dutLines := range map[string]string{"agent": "", "plain sh": "agent = false"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := sshlab.Router(t, dutLines)
			j := run(l, `
measure = { rounds = 1, duration = "6s" }
traffic.rate = "5kpps"
steps.source.run = ["sleep 0.5; echo >$LAB/loading; sleep 4; echo >$LAB/ending"]
`, "TWICE_LEASE=3s")
			l.AwaitFiles("loading")
			l.Cut("dut")
			l.AwaitFiles("ending")
			l.Mend("dut")
			if c := measured(t, j, 1).Cases[0]; !desk.Doubted(c, "stall", "answer") {
				t.Errorf("doubts: %+v", c.Doubts)
			}
		})
	}
}

func TestARealHostsRulesAreTracedAndItsGuardsStay(t *testing.T) {
	t.Parallel()
	l := sshlab.Router(t, "")
	awaitClean := watchHosts(t, l, roles...)
	l.Write("more.nft", "chain more {\n tcp dport 23 drop\n accept\n}")
	l.Write("rules.nft", "table inet f {\n chain c { type filter hook forward priority 0; jump more; }\n include \"more.nft\"\n}")
	const dut = "[dut]\nruleset = 'rules.nft'\n"
	c := measured(t, run(l, brief+dut), 2).Cases[0]
	if c.Rules == nil || c.Rules.Evaluated != 3 || *c.Rules.DecidedBy != (results.Rule{File: "more.nft", Line: 3, Text: "accept"}) || c.Delivery.Hops != 1 {
		t.Errorf("%+v, %+v", c.Rules, c.Delivery)
	}
	for keys, words := range map[string]string{dut + "in = 'lan'": "renames no port", "dst = '192.0.2.7'": "--any-destination"} {
		l.Check(os.RemoveAll(l.Path("out")))
		run(l, brief+keys).Exits(2, words)
	}
	awaitClean()
}

func TestConnectionsOnRealHostsLeaveOthersAlone(t *testing.T) {
	t.Parallel()
	l := sshlab.Router(t, "")
	awaitClean := watchHosts(t, l, roles...)
	s := measured(t, run(l, `measure = { rounds = 1, duration = "200ms" }
dut = { stateful = true, nat = true }
steps.dut.startup = "conntrack -I -p udp -s 192.0.2.200 -d 192.0.2.201 --sport 1 --dport 2 -t 100 || :"
steps.dut.collect = "conntrack -L >$TWICE_FILES/table; conntrack -D -s 192.0.2.200"
traffic = { protocol = "tcp", flows = 400, rate = "5kpps" }
[[case]]
name = "established"
traffic = { state = "established", direction = "both" }
[[case]]
name = "new"
traffic.state = "new"`), 1)
	established, fresh := l.ReadOne("out/trials/01-*/*/files/dut/table"), l.ReadOne("out/trials/02-*/*/files/dut/table")
	if n := strings.Count(established, "ESTABLISHED src=198.18."); n != 400 || s.Cases[0].Delivery.Translation != results.SourceTranslated {
		t.Errorf("%d are established, and arrive as %+v", n, s.Cases[0].Delivery)
	}
	if n := strings.Count(fresh, "SYN_SENT"); n > 400 || s.Cases[1].Ledger.Received < 500 || !strings.Contains(fresh, "src=192.0.2.200") {
		t.Errorf("after %d new connections the table has %d, in\n%.300s", s.Cases[1].Ledger.Received, n, fresh)
	}
	awaitClean()
}
