package doctor

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"twice/internal/experiment"
	"twice/internal/testenv"
	"twice/internal/testenv/fuzz"
)

func TestThisHostsFilesAreReadWhole(t *testing.T) {
	if runtime.GOOS != "linux" {
		testenv.Missing(t, "Linux")
	}
	const odd = "it's $(absent)"
	v := VisitThisHost(t.Context(), []string{"lo", odd})
	if v.Err != nil {
		t.Fatal(v.Err)
	}
	for _, name := range []string{"proc/sys/kernel/osrelease", cpuDir + "online", "sys/class/net/lo/operstate"} {
		if want, err := os.ReadFile("/" + name); err != nil || v.Snapshot[name] != string(want) {
			t.Errorf("%s: got %q, want %q (%v)", name, v.Snapshot[name], want, err)
		}
	}
	if !v.Snapshot.offers("commands/" + odd + "/features") {
		t.Errorf("sh changed a port's name: %v", v.Snapshot.glob("commands/*/*"))
	}
}

// The device is a namespace with a veth, whose settings the real ethtool reads.
func TestALab(t *testing.T) {
	testenv.Root(t)
	testenv.Tool(t, "ethtool")
	const setUp = `mount -t sysfs sysfs /sys && ip link add in0 type veth peer name out0 && ip link set in0 up &&
		ethtool -K in0 gro on tso off >/dev/null && ethtool -K out0 gro off tso off >/dev/null &&
		ip neigh add 198.18.0.2 lladdr 02:00:00:00:00:02 dev in0 nud stale && exec "$@"`
	visits := VisitLab(t.Context(), &experiment.Lab{Hosts: []*experiment.Host{
		{Name: "dut", In: "in0", Out: "out0", Exec: []string{testenv.Tool(t, "unshare"), "-nm", "sh", "-c", "PATH=$PATH:/sbin:/usr/sbin; " + setUp, "sh"}},
		{Name: "source", Exec: []string{"false"}},
		{Name: "switch"},
	}})
	if visits[0].Err != nil || visits[1].Err == nil || visits[2].Err != nil {
		t.Fatalf("got the errors %v, %v and %v", visits[0].Err, visits[1].Err, visits[2].Err)
	}
	r := NewReport()
	for _, v := range visits {
		r.Add(v)
	}
	text := r.Text()
	for _, want := range []string{"ethtool -K in0 gro off", "ip neigh replace 198.18.0.2 lladdr 02:00:00:00:00:02 dev in0 nud permanent", "skipped flow-control: the driver of in0"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
	if strings.Contains(text, "ethtool -K out0") || strings.Contains(text, "form that") || strings.Count(text, "unknown: unreached") != 2 {
		t.Errorf("got\n%s", text)
	}
}

// Stand-ins for FreeBSD's programs answer from the clean tree, so this shows
// that the script asks for all that the checks need.
func TestTheFreeBSDScriptAgainstStandIns(t *testing.T) {
	want, dir := clean(t, "freebsd"), t.TempDir()
	if err := want.Save(dir); err != nil {
		t.Fatal(err)
	}
	for name, body := range map[string]string{
		"uname":    `cat uname`,
		"vmstat":   `cat interrupts`,
		"arp":      `cat arp`,
		"pfctl":    `case $1 in -sm) cat pf-limits;; -si) cat pf-info;; esac`,
		"ifconfig": `case $1 in -l) echo cxl1 ix0;; -a) cat ifconfig;; esac`,
		"cpuset":   `case $2 in -x) grep "^irq $3 " affinities;; -d) grep "^domain $3 " domains;; -s) cat default-cpuset;; esac`,
		"sysctl": `flags=$1; shift; [ "$1" = kern.conftxt ] && exec cat kernel-config
			for name; do grep "^$name[.:]" sysctl; done | case $flags in *n) sed 's/^[^ ]* //';; *) cat;; esac`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\ncd \"$TREE/commands\"\n"+body+"\n"), 0o777); err != nil {
			t.Fatal(err)
		}
	}
	got, err := Gather(t.Context(), localShell(map[string]string{"TREE": dir, "PATH": dir + ":" + os.Getenv("PATH")}), nil)
	if err != nil {
		t.Fatal(err)
	}
	for name := range want {
		if got[name] != want[name] {
			t.Errorf("%s: got\n%s%s\nwant\n%s", name, got[name], got[name+errorSuffix], want[name])
		}
	}
}

func TestASnapshotThatWasCutShortIsRefused(t *testing.T) {
	if s, err := parseSnapshot("@commands/uname\n|Linux\n|" + lastLine + "\n"); err == nil {
		t.Errorf("got %v", s)
	}
}

func FuzzParseSnapshot(f *testing.F) {
	fuzz.Add(f, "Welcome!\n/proc/cmdline:ro\n@commands/uname\n|Linux\n@commands/../x\n|y\n/proc/irq/../smp_affinity_list:1\n"+lastLine+"\n")
	f.Fuzz(func(t *testing.T, out string) {
		s, _ := parseSnapshot(out)
		for name := range s {
			if top, _, _ := strings.Cut(name, "/"); !fs.ValidPath(name) || !slices.Contains([]string{"commands", "proc", "sys", portsFile, portsFile + errorSuffix}, top) {
				t.Errorf("%q is outside the tree", name)
			}
		}
	})
}
