package doctor

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/txtar"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/testenv"
	"twice/internal/testenv/fuzz"
)

func clean(t testing.TB, system string) Snapshot {
	t.Helper()
	archive, err := txtar.ParseFile(filepath.Join("testdata", system+".txtar"))
	if err != nil {
		t.Fatal(err)
	}
	s := Snapshot{}
	for _, f := range archive.Files {
		s[f.Name] = string(f.Data)
	}
	return s
}

func examined(host string, s Snapshot) *Report {
	r := NewReport()
	r.Add(Visit{Host: host, Snapshot: s})
	return r
}

// throughATree records s and reads it back, as --record and --root do.
func throughATree(t *testing.T, s Snapshot) *Report {
	t.Helper()
	dir := t.TempDir()
	if err := s.Save(filepath.Join(dir, "dut")); err != nil {
		t.Fatal(err)
	}
	visits, err := Load(dir)
	if err != nil || len(visits) != 1 {
		t.Fatal(visits, err)
	}
	return examined(visits[0].Host, visits[0].Snapshot)
}

func codes(r *Report) (codes []string) {
	for _, f := range r.Findings {
		codes = append(codes, f.Code)
	}
	return codes
}

// planted is a fault. Its edits are triples of a file, a text and its replacement.
type planted struct {
	code, fix string
	edits     []string
}

func (p planted) plant(t *testing.T, s Snapshot) {
	t.Helper()
	for edit := range slices.Chunk(p.edits, 3) {
		if !strings.Contains(s[edit[0]], edit[1]) {
			t.Fatalf("%s has no %q", edit[0], edit[1])
		}
		s[edit[0]] = strings.Replace(s[edit[0]], edit[1], edit[2], 1)
	}
}

func fileFault(code, fix string, edits ...string) planted { return planted{code, fix, edits} }

func sysctlFault(code, fix, name, from, to string) planted {
	return planted{code, fix, []string{"commands/sysctl", name + ": " + from, name + ": " + to}}
}

var faults = map[string][]planted{
	"linux": {
		fileFault("hyper-threading", "echo off > /sys/devices/system/cpu/smt/control", cpuDir+"smt/active", "0", "1"),
		fileFault("queue-count", "ethtool -L ens1 combined 2", "commands/ens1/channels", "Combined:\t2", "Combined:\t1"),
		fileFault("queue-count", "ethtool -L ens1 combined 2", "commands/ens1/channels", "Combined:\t2", "Combined:\t16"),
		fileFault("irq-pinning", "echo 2 > /proc/irq/40/smp_affinity_list\necho 3 > /proc/irq/41/", "proc/irq/40/smp_affinity_list", "2", "2-3"),
		fileFault("irq-pinning", "echo 3 > /proc/irq/41/", "proc/irq/41/smp_affinity_list", "3", "2"),
		fileFault("irqbalance", "systemctl stop irqbalance", "commands/irqbalance", "", "irqbalance"),
		fileFault("numa", "echo 0 > /proc/irq/40/", "sys/class/net/ens1/device/numa_node", "1", "0"),
		fileFault("offloads", "ethtool -K ens1 lro off", "commands/ens1/features", "large-receive-offload: off", "large-receive-offload: on"),
		fileFault("offloads", "ethtool -K ens1 tso off", "commands/ens1/features", "tcp-segmentation-offload: off", "tcp-segmentation-offload: on"),
		fileFault("offloads", "ethtool -K ens1 gro off", "commands/ens1/features", "generic-receive-offload: off", "generic-receive-offload: on"),
		fileFault("receive-budget", "sysctl net.core.dev_weight=64", "proc/sys/net/core/dev_weight", "64", "8"),
		fileFault("receive-budget", "sysctl net.core.netdev_budget=600", "proc/sys/net/core/netdev_budget", "300", "50"),
		fileFault("receive-budget", "sysctl net.core.netdev_budget=600", "proc/net/softnet_stat", "00000002", "000fa000"),
		fileFault("flow-control", "ethtool -A ens1 rx off tx off", "commands/ens1/pause", "TX:\t\toff", "TX:\t\ton"),
		fileFault("ring-size", "ethtool -G ens1 rx 2048", "commands/ens1/rings", "1024", "256"),
		fileFault("moderation", "ethtool -C ens1 rx-usecs 50", "commands/ens1/coalesce", "rx-usecs: 50", "rx-usecs: 0"),
		fileFault("moderation", "ethtool -C ens1 rx-usecs 50", "commands/ens1/coalesce", "rx-usecs: 50", "rx-usecs: 1000"),
		fileFault("redirects", "sysctl net.ipv4.conf.all.send_redirects=0", "proc/sys/net/ipv4/conf/all/send_redirects", "0", "1"),
		fileFault("redirects", "net.ipv4.conf.ens1.send_redirects=0", "proc/sys/net/ipv4/conf/ens1/send_redirects", "0", "1"),
		fileFault("neighbours", "ip neigh replace 198.19.0.2 lladdr 02:00:00:00:00:02 dev ens1 nud permanent", "commands/ens1/neighbours", "PERMANENT", "REACHABLE"),
		fileFault("state-table", "nf_conntrack_max=1048576", "proc/sys/net/netfilter/nf_conntrack_count", "12", "260000"),
		fileFault("state-table", "nf_conntrack_buckets=262144", "proc/sys/net/netfilter/nf_conntrack_buckets", "262144", "1024"),
		fileFault("mitigations", "mitigations=off", "proc/cmdline", " mitigations=off", "", cpuDir+"vulnerabilities/meltdown", "Vulnerable", "Mitigation: PTI"),
		fileFault("turbo", "echo 1 > /sys/devices/system/cpu/intel_pstate/no_turbo", cpuDir+"intel_pstate/no_turbo", "1", "0"),
		fileFault("power-saving", "echo performance", cpuDir+"cpu3/cpufreq/scaling_governor", "performance", "powersave"),
		fileFault("isolation", "isolcpus=1-3 nohz_full=1-3", cpuDir+"isolated", "2-3", ""),
		fileFault("debug-kernel", "-d LOCKDEP", "commands/kernel-config", "", "CONFIG_LOCKDEP=y\n"),
		fileFault("debug-kernel", "-d KASAN", "commands/kernel-config", "", "CONFIG_KASAN=y\n"),
		fileFault("debug-kernel", "slub_debug=FZP", "proc/cmdline", "ro ", "ro slub_debug=FZP "),
		fileFault("busy-cpu", "top", "proc/loadavg", "0.05", "3.20"),
	},
	"freebsd": {
		sysctlFault("hyper-threading", `machdep.hyperthreading_allowed="0"`, "threads_per_core", "1", "2"),
		sysctlFault("queue-count", `hw.cxgbe.nrxq="2"`, "nrxq", "2", "1"),
		fileFault("queue-count", `dev.ix.0.iflib.override_nrxqs="2"`, "commands/sysctl", "dev.ix.0.iflib.rxq1.rxq_fl0.cidx: 12\n", ""),
		fileFault("irq-pinning", "cpuset -l 0 -x 264\ncpuset -l 1 -x 265", "commands/affinities", "264 mask: 0", "264 mask: 0, 1"),
		fileFault("irq-pinning", "cpuset -l 2 -x 286\ncpuset -l 3 -x 287", "commands/affinities", "287 mask: 3", "287 mask: 2"),
		sysctlFault("numa", "cpuset -l 0 -x 286", "t5nex.0.%domain", "1", "0"),
		sysctlFault("entropy", "sysctl kern.random.harvest.mask=65887", "harvest.mask", "65887", "66047"),
		fileFault("offloads", "ifconfig ix0 -lro", "commands/ifconfig", "=3<RXCSUM,TXCSUM", "=403<RXCSUM,TXCSUM,LRO"),
		fileFault("offloads", "ifconfig cxl1 -tso4 -tso6 -vlanhwtso", "commands/ifconfig", "JUMBO_MTU", "JUMBO_MTU,TSO4"),
		sysctlFault("receive-budget", "sysctl dev.ix.0.iflib.rx_budget=65535", "rx_budget", "65535", "0"),
		sysctlFault("chelsio-capabilities", `hw.cxgbe.toecaps_allowed="0"`, "toecaps", "0", "1<TOE>"),
		sysctlFault("chelsio-capabilities", `hw.cxgbe.iscsicaps_allowed="0"`, "iscsicaps", "0", "a<TARGET_PDU,TARGET_CNXOFLD>"),
		sysctlFault("flow-control", "sysctl dev.ix.0.fc=0", "fc", "0", "3"),
		sysctlFault("flow-control", "sysctl dev.cxl.1.pause_settings=0", "pause_settings", "4<AUTO>", "7<RX,TX,AUTO>"),
		sysctlFault("ring-size", `dev.ix.0.iflib.override_nrxds="2048"`, "override_nrxds", "0", "256"),
		sysctlFault("ring-size", `hw.cxgbe.qsize_rxq="2048"`, "qsize_rxq", "1024", "128"),
		sysctlFault("moderation", `hw.ix.max_interrupt_rate="31250"`, "max_interrupt_rate", "31250", "0"),
		sysctlFault("moderation", "sysctl dev.cxl.1.holdoff_tmr_idx=1", "holdoff_tmr_idx", "1", "0"),
		sysctlFault("redirects", "sysctl net.inet.ip.redirect=0", "ip.redirect", "0", "1"),
		sysctlFault("redirects", "net.inet6.ip6.redirect=0", "ip6.redirect", "0", "1"),
		fileFault("neighbours", "arp -S 198.19.0.2 02:00:00:00:00:02", "commands/arp", "permanent", "expires in 20 seconds"),
		fileFault("state-table", "set limit states 400000", "commands/pf-info", " 12\n", " 99000\n"),
		sysctlFault("state-table", `net.pf.states_hashsize="131072"`, "states_hashsize", "131072", "1024"),
		sysctlFault("state-table", "dyn_max=65536", "dyn_count", "3", "16000"),
		sysctlFault("state-table", "dyn_buckets=16384", "dyn_buckets", "8192", "256"),
		sysctlFault("mitigations", `vm.pmap.pti="0"`, "pti", "0", "1"),
		sysctlFault("mitigations", `hw.mds_disable="0"`, "mds_disable", "0", "3"),
		fileFault("mitigations", `hw.ibrs_disable="1"`, "commands/sysctl", "active: 0\nhw.ibrs_disable: 1", "active: 1\nhw.ibrs_disable: 0"),
		sysctlFault("turbo", "sysctl dev.cpu.0.freq=2600", "freq", "2600", "2601"),
		sysctlFault("power-saving", "sysctl dev.cpu.0.freq=2600", "freq", "2600", "1200"),
		sysctlFault("power-saving", "sysctl dev.hwpstate_intel.0.epp=0", "epp", "0", "50"),
		fileFault("isolation", "cpuset -s 1 -l 0", "commands/default-cpuset", "1 mask: 0", "1 mask: 0, 1, 2, 3"),
		fileFault("debug-kernel", "GENERIC-NODEBUG", "commands/kernel-config", "KDB", "WITNESS"),
		fileFault("debug-kernel", "GENERIC-NODEBUG", "commands/kernel-config", "KDB", "INVARIANTS"),
		sysctlFault("busy-cpu", "top", "loadavg", "{ 0.08", "{ 4.00"),
	},
}

func TestACleanTreeHasNoFindings(t *testing.T) {
	for system, ports := range map[string][]string{"linux": {"ens1"}, "freebsd": {"cxl1", "ix0"}} {
		r := throughATree(t, clean(t, system))
		if len(r.Findings) > 0 || !slices.Equal(r.Hosts[0].Ports, ports) || !strings.HasSuffix(r.Text(), "Nothing found.\n") {
			t.Errorf("%s", r.Text())
		}
	}
}

func TestEachPlantedFaultIsFoundAlone(t *testing.T) {
	for system, all := range faults {
		for _, p := range all {
			s := clean(t, system)
			p.plant(t, s)
			if r := throughATree(t, s); !slices.Equal(codes(r), []string{p.code}) || !strings.Contains(r.Findings[0].Fix, p.fix) {
				t.Errorf("%s with %q: want %s and the fix %q, got\n%s", system, p.edits, p.code, p.fix, r.Text())
			}
		}
		t.Logf("%s: %d faults", system, len(all))
	}
}

// sick has every fault that can be planted on top of those before it.
func sick(t *testing.T, system string) Snapshot {
	s := clean(t, system)
	for _, p := range faults[system] {
		if strings.Contains(s[p.edits[0]], p.edits[1]) {
			p.plant(t, s)
		}
	}
	return s
}

func loadExperiment(t *testing.T, text string) *experiment.Experiment {
	t.Helper()
	e, err := experiment.Parse("advice.toml", t.TempDir(), []byte(text))
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return e
}

func TestTheExperimentLoadsAndSparesMitigations(t *testing.T) {
	for system, all := range faults {
		for _, p := range all {
			s := clean(t, system)
			p.plant(t, s)
			for _, asked := range []bool{false, true} {
				text, testable := examined("localhost", s).Experiment(asked)
				if e := loadExperiment(t, text); testable != (len(e.Cases) > 1) || p.code == "mitigations" && testable != asked {
					t.Errorf("%s, asked %v: %d cases in\n%s", p.code, asked, len(e.Cases), text)
				}
			}
		}
		r := examined("dut", sick(t, system))
		r.Add(Visit{Host: "source", Snapshot: sick(t, system)})
		text, _ := r.Experiment(false)
		if e := loadExperiment(t, text); len(e.Axes) != maxLists || !strings.Contains(text, `[host."source"]`) {
			t.Errorf("%d lists in\n%s", len(e.Axes), text)
		}
	}
}

func TestSettingsThatWorkTogetherAreOneList(t *testing.T) {
	s := clean(t, "linux")
	s["proc/sys/net/ipv4/conf/all/send_redirects"], s["proc/sys/net/ipv4/conf/ens1/send_redirects"] = "1", "1"
	text, _ := examined("dut", s).Experiment(false)
	e := loadExperiment(t, text)
	want := map[string]string{"net.ipv4.conf.all.send_redirects": "0", "net.ipv4.conf.ens1.send_redirects": "0"}
	if len(e.Cases) != 2 || !maps.Equal(e.Cases[1].Tuning[experiment.DUT].Sysctl, want) {
		t.Errorf("got\n%s", text)
	}
}

func TestTestersAreSparedTheAdviceForRouters(t *testing.T) {
	got := codes(examined("source", sick(t, "linux")))
	if slices.Contains(got, "redirects") || !slices.Contains(got, "flow-control") {
		t.Errorf("got %v", got)
	}
}

// A fault must never vanish quietly because its file could not be read.
func TestWhatCouldNotBeReadIsNeverPassedAsClean(t *testing.T) {
	for system, all := range faults {
		for _, p := range all {
			s, name := clean(t, system), p.edits[len(p.edits)-3]
			p.plant(t, s)
			delete(s, name)
			s[name+errorSuffix] = "permission denied\n"
			r := examined("dut", s)
			if !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Unknown }) || strings.Contains(r.Text(), "Nothing found.") {
				t.Errorf("%s without %s:\n%s", system, name, r.Text())
			}
		}
	}
}

func TestAMissingToolIsOneFindingAndAMissingKnobIsSkipped(t *testing.T) {
	s := clean(t, "linux")
	for report, reason := range map[string]string{"rings": "ethtool is not installed", "features": "ethtool is not installed", "pause": "netlink error: Operation not supported"} {
		delete(s, "commands/ens1/"+report)
		s["commands/ens1/"+report+errorSuffix] = reason
	}
	r := examined("dut", s)
	if len(r.Findings) != 1 || r.Findings[0].Fix != "install ethtool" || !slices.Equal(r.Findings[0].Checks, []string{"ring-size", "offloads"}) ||
		len(r.Skipped) != 1 || r.Skipped[0].Code != "flow-control" {
		t.Errorf("got\n%s", r.Text())
	}
}

func TestRealFreeBSDOutput(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(testenv.Corpus(t, "freebsd", name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	r := examined("dut", Snapshot{
		"commands/sysctl":   read("sysctl.12.1.txt"),
		"commands/ifconfig": read("ifconfig-ix.txt") + read("ifconfig-cxl.txt") + "em0: flags=8843<UP,BROADCAST> metric 0 mtu 1500\n",
	})
	for _, fix := range []string{
		"sysctl kern.random.harvest.mask=65887", "sysctl net.inet.ip.redirect=0 net.inet6.ip6.redirect=0", `vm.pmap.pti="0"`,
		"sysctl dev.em.0.fc=0", "sysctl dev.em.0.iflib.rx_budget=65535", "ifconfig ix0 -lro", "ifconfig cxl3 -tso4",
	} {
		if !strings.Contains(r.Text(), fix) {
			t.Errorf("no %q in\n%s", fix, r.Text())
		}
	}
	if got := codes(r); slices.Contains(got, "hyper-threading") || slices.Contains(got, "queue-count") {
		t.Errorf("a machine with one CPU got %v", got)
	}
}

func TestLoadRefusesWhatIsNoTree(t *testing.T) {
	for _, dir := range []string{t.TempDir(), "absent", "doctor.go"} {
		if _, err := Load(dir); fault.Of(err) != fault.Input {
			t.Errorf("%s: got %v", dir, err)
		}
	}
}

func TestATreeSurvivesOtherLineEnds(t *testing.T) {
	for system := range faults {
		s := sick(t, system)
		want := throughATree(t, s).Text()
		for name, text := range s {
			s[name] = "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")
		}
		if got := throughATree(t, s).Text(); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}

// FuzzExamine replaces one file of a clean tree.
func FuzzExamine(f *testing.F) {
	trees := []Snapshot{clean(f, "linux"), clean(f, "freebsd")}
	var names [][]string
	for system, s := range trees {
		names = append(names, slices.Sorted(maps.Keys(s)))
		for i, name := range names[system] {
			fuzz.Add(f, uint8(system), uint8(i), s[name])
		}
	}
	f.Fuzz(func(t *testing.T, system, file uint8, text string) {
		s := maps.Clone(trees[system%2])
		s[names[system%2][int(file)%len(s)]] = text
		r := examined("dut", s)
		r.Experiment(true)
		if strings.ContainsRune(r.Text(), 0x1b) {
			t.Errorf("an escape reached the terminal: %q", r.Text())
		}
	})
}
