package netconf

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"twice/internal/experiment"
	"twice/internal/plan/device"
	"twice/internal/testenv"
)

func TestBothReadersAgree(t *testing.T) {
	testenv.Tool(t, "ethtool")
	r := newRig(t, native)
	r.dut.sh(t, "echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6")
	r.build(t, experiment.Device{Mode: experiment.Route, Stateful: true}, "")
	r.passes(t, false)
	// The queue lets about 40 frames through and holds about 20.
	r.dut.sh(t, "tc qdisc add dev out0 root tbf rate 8bit burst 1700 limit 850")
	other := &rig{dut: node{Host: withoutAgent{r.dut.Host}}}
	before := [2]device.Counters{r.count(t), other.count(t)}
	r.flood(t, 300)
	after := [2]device.Counters{r.count(t), other.count(t)}
	if diff := cmp.Diff(slices.Sorted(maps.Keys(after[0])), slices.Sorted(maps.Keys(after[1]))); diff != "" {
		t.Errorf("the agent and sh read different counters:\n%s", diff)
	}
	for i := range after {
		c, err := after[i].Since(before[i])
		check(t, err)
		// The links' own IPv6 messages may add a few.
		near := func(got, want uint64) bool { return got >= want && got <= want+10 }
		if !near(c["in0.rx_packets"], 300) || !near(c["out0.tx_packets"]+c["out0.qdisc_dropped"]+c["out0.qdisc_backlog"], 300) ||
			c["out0.qdisc_dropped"] < 200 || c["out0.qdisc_backlog"] < 5 || !near(c["state.entries"], 302) ||
			c["state.bytes"] < 100*300 || c["state.limit"] == 0 || after[i]["cpu.0.total"] < after[i]["cpu.0.busy"] {
			t.Errorf("reader %d after 300 flows: %v", i, c)
		}
	}
	r.dut.within(t, func() error {
		if stats := conntrackStats(); !strings.HasPrefix(stats, "insert_failed=0\ndrop=0\nearly_drop=0\n") {
			t.Errorf("by netlink: %q", stats)
		}
		return nil
	})

	ports, err := Ports(t.Context(), r.dut.Host)
	check(t, err)
	if want := (device.Port{MAC: inMAC, MTU: 1500, Up: true, Carrier: true, Driver: "veth"}); ports["in0"] != want {
		t.Errorf("got %+v, want %+v", ports["in0"], want)
	}
	ports, err = Ports(t.Context(), other.dut.Host)
	check(t, err)
	if want := (device.Port{MAC: inMAC, MTU: 1500, Up: true, Carrier: true}); ports["in0"] != want {
		t.Errorf("through sh: got %+v, want %+v", ports["in0"], want)
	}
	for _, reader := range []*rig{r, other} {
		if _, err := Count(t.Context(), reader.dut.Host, []string{"it's gone"}, nil); err == nil || !strings.Contains(err.Error(), "it's gone") {
			t.Errorf("a missing port gives %v", err)
		}
	}
}

func TestFactsAndMissingTools(t *testing.T) {
	h := startNode(t, "dut", plain).Host
	facts, err := Facts(t.Context(), h)
	check(t, err)
	if facts["kernel"] != strings.TrimSpace(text("/proc/sys/kernel/osrelease")) || facts["cpus"] == "" || facts["memory"] == "" {
		t.Errorf("facts: %v", facts)
	}
	check(t, Missing(t.Context(), h, []device.Tool{{Name: "sh"}}))
	err = Missing(t.Context(), h, []device.Tool{{Name: "sh"}, {Name: "no-such-tool", Package: "its-package"}})
	if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "no-such-tool is missing: install the package its-package") {
		t.Errorf("got %v", err)
	}
}

// The kernel hides most shared settings from a new namespace, or makes them
// read-only there. This only looks, and writes none.
func TestHostWideAgreesWithTheKernel(t *testing.T) {
	inside := startNode(t, "dut", native).sh(t, "find /proc/sys/net -type f -perm -u+w")
	check(t, filepath.WalkDir("/proc/sys/net", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := os.Stat(path)
		name := strings.TrimPrefix(path, "/proc/sys/")
		perLink := strings.Contains(name, "/conf/") || strings.Contains(name, "/neigh/") && !strings.Contains(name, "/default/")
		if err == nil && info.Mode()&0o200 != 0 && !perLink && !strings.Contains(inside, path+"\n") && !device.HostWide(name) {
			t.Logf("%s counts as private, but only the host has it", name)
			if !strings.Contains(name, "icmp_msgs") && !strings.Contains(name, "core/") { // private in newer kernels
				t.Fail()
			}
		}
		return err
	}))
}

func BenchmarkCount(b *testing.B) {
	r := newRig(b, native)
	for b.Loop() {
		r.count(b)
	}
}

func BenchmarkApply(b *testing.B) {
	for name, d := range map[string]experiment.Device{
		"route": {Mode: experiment.Route}, "rules=1000": {Mode: experiment.Route, Rules: 1000},
		"routes=100000": {Mode: experiment.Route, Routes: 100_000},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				r := newRig(b, native)
				b.StartTimer()
				_, err := r.apply(b, r.setup(b, d, ""))
				check(b, err)
			}
		})
	}
}

func TestFileLeftByAJailIsNoJail(t *testing.T) {
	n := startNode(t, "dut", native)
	var own unix.Stat_t
	check(t, unix.Fstat(int(n.ns), &own))
	n.sh(t, "mkdir -p /run/netns; : >"+device.JailPath(own.Ino))
	ports, err := Ports(t.Context(), n.Host)
	check(t, err)
	if _, found := ports["lo"]; !found {
		t.Errorf("the host has the ports %v, want its loopback", ports)
	}
}
