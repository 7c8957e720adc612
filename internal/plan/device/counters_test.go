package device

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"twice/internal/testenv"
	"twice/internal/testenv/fuzz"
)

func equal(t *testing.T, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// output is what a query prints, given pairs of a section's name and text.
func output(sections ...string) []byte {
	var text []byte
	for i := 0; i < len(sections); i += 2 {
		text = fmt.Appendf(text, "%s%s\n%s", heading, sections[i], sections[i+1])
	}
	return text
}

func corpus(t *testing.T, name string) string {
	text, err := os.ReadFile(testenv.Corpus(t, "freebsd", name))
	check(t, err)
	return string(text)
}

func TestSinceSurvivesAWrap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		mask := rapid.SampledFrom([]uint64{math.MaxUint32, math.MaxUint64}).Draw(t, "width")
		before, step := mask-rapid.Uint64Max(1<<30).Draw(t, "room"), rapid.Uint64Max(1<<30-1).Draw(t, "step")
		got, err := Counters{"a.rx_packets": (before + step) & mask}.Since(Counters{"a.rx_packets": before})
		if err != nil || got["a.rx_packets"] != step {
			t.Fatalf("got %v, %v", got, err)
		}
	})
}

func TestSinceRefusesAReset(t *testing.T) {
	for _, before := range []uint64{11, 1e6, 3e9, 1e12} {
		if got, err := (Counters{"a.rx_packets": 10}).Since(Counters{"a.rx_packets": before}); err == nil {
			t.Errorf("from %d to 10 gives %v", before, got)
		}
	}
	got, err := Counters{"state.entries": 5, "a.qdisc_backlog": 1, "cpu.0.total": 990, "new": 7}.Since(
		Counters{"state.entries": 9, "a.qdisc_backlog": 1, "cpu.0.total": 1000, "gone": 1})
	check(t, err)
	equal(t, got, Counters{"state.entries": 5, "a.qdisc_backlog": 1, "cpu.0.total": 0})
}

func TestFreeBSDCorpus(t *testing.T) {
	read := func(name string) Counters {
		c, err := ParseCount(FreeBSD, []string{"igb1", "igb2"}, output("netstat", corpus(t, name)))
		check(t, err)
		return c
	}
	got, err := read("netstat-ndi.after.txt").Since(read("netstat-ndi.during.txt"))
	check(t, err)
	equal(t, got, Counters{
		"igb1.rx_packets": 167424, "igb1.rx_errors": 0, "igb1.tx_packets": 0, "igb1.tx_dropped": 0,
		"igb2.rx_packets": 0, "igb2.rx_errors": 0, "igb2.tx_packets": 167424, "igb2.tx_dropped": 0})

	ports, err := ParsePorts(FreeBSD, output("links", corpus(t, "ifconfig-cxl.txt")+"\n"+corpus(t, "ifconfig-ix.txt")))
	check(t, err)
	equal(t, ports, map[string]Port{
		"cxl3": {MAC: "02:00:00:00:00:01", MTU: 1500, Up: true, Carrier: true, Driver: "cxl", Speed: 10e9, Physical: true},
		"ix0":  {MAC: "02:00:00:00:00:03", MTU: 9000, Up: true, Carrier: true, Driver: "ix", Speed: 10e9, Physical: true}})

	equal(t, ParseFacts(FreeBSD, output("sysctl", corpus(t, "sysctl.12.1.txt"))), map[string]string{
		"system": "freebsd", "release": "FreeBSD 12.1-RELEASE", "kernel": "12.1-RELEASE", "cpus": "1", "smt": "on", "memory": "2107092992",
		"cpu":         "Intel(R) Core(TM) i5-8279U CPU @ 2.40GHz",
		"mitigations": "vm.pmap.pti=1 hw.ibrs_active=0 hw.mds_disable_state=inactive"})

	c := Counters{}
	freeBSD{}.readCounters(c, map[string]string{"sysctl": corpus(t, "sysctl.12.1.txt")}, []string{"em0"})
	equal(t, sinceZero(t, c), Counters{"em0.pause_frames": 0, "em0.pause_frames_sent": 0, "em0.rx_missed": 0})
}

// The texts from here on imitate the tools' formats, and were not captured.
const (
	freeBSDNetstat = `Name    Mtu Network  Address            Ipkts Ierrs Idrop Opkts Oerrs Coll Drop
ix0*   1500 <Link#1> 02:00:00:00:00:01     10     1     2    20     3    0    4
`
	openBSDNetstat = `Name    Mtu   Network     Address              Ipkts Idrop    Opkts Odrop Colls
lo0     32768 <Link>                               7     0        7     0     0
ix0     1500  <Link>      02:00:00:00:00:01       10     2       20     4     0
ix0     1500  198.18.0/24 198.18.0.1              10     2       20     4     0
`
	pfInfo = `Status: Enabled for 0 days 00:01:00           Debug: Urgent

State Table                          Total             Rate
  current entries                     4000
  searches                           90000         1500.0/s
Counters
  memory                                17            0.3/s
  state-limit                            1            0.0/s
states        hard limit   100000
src-nodes     hard limit    10000
`
	openBSDIfconfig = `em0: flags=8843<UP,BROADCAST,RUNNING,SIMPLEX,MULTICAST> mtu 1500
	lladdr 02:00:00:00:00:01
	media: Ethernet autoselect (1000baseT full-duplex)
	status: no carrier
vio0: flags=8802<BROADCAST,SIMPLEX,MULTICAST> mtu 1500
	media: Ethernet autoselect
`
)

func TestBSDCounters(t *testing.T) {
	got, err := ParseCount(FreeBSD, []string{"ix0"}, output("netstat", freeBSDNetstat, "pf", pfInfo,
		"pf zones", "pf states:  312, 100000, 4000, 8, 4017, 17, 0, 0\npf state keys: 88, 0, 4000, 8, 4017, 0, 0, 0\n",
		"sysctl", `kern.cp_times: 127 0 127 254 762
kern.clockrate: { hz = 1000, tick = 1000, profhz = 8128, stathz = 127 }
net.inet.ip.intr_queue_drops: 6
dev.ix.0.mac_stats.rx_missed_packets: 1
dev.ix.0.mac_stats.xoff_txd: 8
dev.ix.0.mac_stats.xoff_recvd: 1
dev.ix.0.queue1.rx_packets: 7
dev.ix.0.queue0.rx_packets: 3
`))
	check(t, err)
	equal(t, sinceZero(t, got), Counters{"ix0.rx_packets": 10, "ix0.rx_errors": 1, "ix0.rx_missed": 1, "ix0.tx_packets": 20, "ix0.tx_dropped": 4,
		"ix0.pause_frames": 9, "ix0.pause_frames_sent": 8, "ix0.rx_queue.0": 3, "ix0.rx_queue.1": 7, "backlog_dropped": 6,
		"cpu.0.busy": 4000, "cpu.0.softirq": 2000, "cpu.0.total": 10000,
		"state.entries": 4000, "state.limit": 100000, "state.refused": 18, "state.bytes": 1600000})

	got, err = ParseCount(OpenBSD, []string{"ix0"}, output("netstat", openBSDNetstat))
	check(t, err)
	equal(t, got, Counters{"ix0.rx_packets": 10, "ix0.rx_missed": 2, "ix0.tx_packets": 20, "ix0.tx_dropped": 4})
	equal(t, ParseIfconfig(OpenBSD, openBSDIfconfig), map[string]Port{
		"em0":  {MAC: "02:00:00:00:00:01", MTU: 1500, Up: true, Driver: "em", Speed: 1e9, Physical: true},
		"vio0": {MTU: 1500, Driver: "vio"}})

	for _, sections := range []map[string]string{
		{"ipf": "5\tactive state table entries\n9\tmaximum rule references\n2\tstate table maximum reached\n" +
			"state_max\tmin 0x1\tmax 0x7fffffff\tcurrent 4013\n"},
		{"ipfw": "net.inet.ip.fw.dyn_count: 5\nnet.inet.ip.fw.dyn_max: 4013\n", "ipfw zones": "IPFW dynamic states data: 88, 4013, 5, 0, 7, 2, 0\n"},
	} {
		c := Counters{}
		freeBSD{}.readCounters(c, sections, nil)
		delete(c, "state.bytes")
		equal(t, c, Counters{"state.entries": 5, "state.limit": 4013, "state.refused": 2})
	}
}

const linuxLink = `2: eth0: <BROADCAST,UP> mtu 1500
    RX:  bytes packets errors dropped  missed   mcast
           640      10      1       2      30       0
    RX errors:  length    crc   frame    fifo overrun
                     0      1       0     400       0
    TX:  bytes packets errors dropped carrier collsns
          1280      20      0       4       0       0
`

func TestLinuxKeepsMissedFramesAndPausesApart(t *testing.T) {
	got, err := ParseCount(Linux, []string{"eth0"}, output("dev", " eth0: 640 10 1 32 400 0 0 0 1280 20 0 4 0 0 0 0\n",
		"link eth0", linuxLink, "ethtool eth0", "NIC statistics:\n  rx_flow_control_xoff: 5\n  tx_flow_control_xoff: 6\n",
		"softnet", "0000000a ffffffff 00\n0000000a 00000003 00\n",
		"conntrack", "entries found drop early_drop\n00000005 00000001 00000010 00000001\n00000005 00000001 00000001 00000000\n"))
	check(t, err)
	equal(t, sinceZero(t, got), Counters{"eth0.rx_packets": 10, "eth0.rx_errors": 1, "eth0.rx_dropped": 2, "eth0.rx_missed": 430,
		"eth0.tx_packets": 20, "eth0.tx_dropped": 4, "eth0.pause_frames": 11, "eth0.pause_frames_sent": 6, "backlog_dropped": 2, "state.refused": 18})
}

func TestParseCounters(t *testing.T) {
	got, err := ParseCounters([]byte("\ufeff# ports\r\n\r\n  rx\t12 \r\ntx: 18446744073709551615"))
	check(t, err)
	equal(t, got, Counters{"rx": 12, "tx": math.MaxUint64})
	for _, bad := range []string{"rx", "12", "rx -1", "rx 1.5", "rx 1 2", "ok 2", "r\x1bx 1", "rx 18446744073709551616"} {
		if _, err := ParseCounters([]byte("ok 1\n" + bad)); err == nil || !strings.HasPrefix(err.Error(), "line 2 ") {
			t.Errorf("%q gives %v", bad, err)
		}
	}
}

func FuzzParseCounters(f *testing.F) {
	fuzz.Add(f, []byte("rx 1\n# c\ntx: 2\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		counters, err := ParseCounters(text)
		if err != nil {
			return
		}
		var again []byte
		for name, n := range counters {
			again = fmt.Appendf(again, "%s: %d\n", name, n)
		}
		got, err := ParseCounters(again)
		check(t, err)
		equal(t, got, counters)
	})
}

func FuzzToolOutput(f *testing.F) {
	for _, seed := range []string{freeBSDNetstat, openBSDNetstat, openBSDIfconfig, pfInfo, linuxLink,
		"qdisc mq 0: root\n Sent 0 bytes (dropped 1, overlimits 0)\n backlog 0b 2p", "cpu0 1 2 3 4 5 6 7 8\n", "kern.cp_times: 1 2 3 4 5"} {
		fuzz.Add(f, seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var all []string
		for name := range strings.SplitSeq("links,devices,dev,link eth0,qdisc eth0,ethtool eth0,softnet,stat,entries,conntrack,slabs,"+
			"netstat,sysctl,pf,ipf,ipfw,zones,os,cpuinfo,meminfo,vulnerabilities", ",") {
			all = append(all, name, text)
		}
		for _, system := range []string{Linux, FreeBSD} {
			ParsePorts(system, output(all...))
			ParseCount(system, []string{"eth0", "ix0"}, output(all...))
			if ParseFacts(system, output(all...))["system"] != system {
				t.Error("the facts lost the system")
			}
		}
		Counters{}.addQdisc("eth0", text)
	})
}
