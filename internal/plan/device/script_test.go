package device

import (
	"bytes"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"twice/internal/base/fault"
	"twice/internal/experiment"
	"twice/internal/plan/rulefile"
	"twice/internal/testenv"
	"twice/internal/testenv/fuzz"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func side(port, address, behind, mac string) Side {
	own := netip.MustParsePrefix(address)
	return Side{Port: port, Address: own, Peer: own.Addr().Next(), PeerMAC: mac, Behind: []netip.Prefix{netip.MustParsePrefix(behind)}}
}

func setup(system string, d experiment.Device, family int) Setup {
	s := Setup{System: system, Device: d, Flows: 2000,
		In:  []Side{side("ix0", "198.18.0.1/24", "198.18.16.0/20", "02:00:00:00:00:01")},
		Out: []Side{side("ix1", "198.19.0.1/24", "198.19.16.0/20", "02:00:00:00:00:04")}}
	if family == 6 {
		s.In = []Side{side("ix0", "2001:2::1/64", "2001:2:0:10::/64", "02:00:00:00:00:01")}
		s.Out = []Side{side("ix1", "2001:2:0:8000::1/64", "2001:2:0:8010::/64", "02:00:00:00:00:04")}
	}
	return s
}

// sandbox runs scripts with nothing on the PATH but text tools and stand-ins,
// and with the system's folders moved into its own.
type sandbox struct {
	t   *testing.T
	dir string
}

func newSandbox(t *testing.T) sandbox {
	s := sandbox{t, t.TempDir()}
	for _, dir := range []string{"bin", "var/run", "boot", "etc/default"} {
		check(t, os.MkdirAll(filepath.Join(s.dir, dir), 0o755))
	}
	for name := range strings.FieldsSeq("sh sed awk grep head tail tr sort cat rm rmdir mkdir") {
		check(t, os.Symlink(testenv.Tool(t, name), s.path("bin/"+name)))
	}
	s.stand("sync readlink")
	return s
}

func (s sandbox) path(name string) string { return filepath.Join(s.dir, name) }

func (s sandbox) stand(tools string) {
	stub, err := filepath.Abs("testdata/bsd.sh")
	check(s.t, err)
	for name := range strings.FieldsSeq(tools) {
		check(s.t, os.Symlink(stub, s.path("bin/"+name)))
	}
}

func (s sandbox) read(name string) string {
	text, _ := os.ReadFile(s.path(name))
	return string(text)
}

func (s sandbox) run(script string, stdin []byte) []byte {
	s.t.Helper()
	script = strings.NewReplacer("=/var/run/", "="+s.path("var/run")+"/", "=/boot/", "="+s.path("boot")+"/",
		"=/etc/default/", "="+s.path("etc/default")+"/").Replace(script)
	cmd := exec.Command(s.path("bin/sh"), "-c", script)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stdin, cmd.Stderr = []string{"PATH=" + s.path("bin"), "STATE=" + s.dir}, bytes.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if err != nil || stderr.Len() > 0 {
		s.t.Fatalf("%v: %s\nin\n%s", err, &stderr, script)
	}
	return output
}

// apply makes the changes, and returns the notes and the function that undoes them.
func (s sandbox) apply(system string, changes []Change) (notes string, undo func()) {
	s.t.Helper()
	var journal []string
	for _, batch := range Batches(system, changes) {
		logged := s.read("log")
		saved, err := batch.Read(s.run(batch.Save(), nil))
		check(s.t, err)
		if now := strings.TrimPrefix(s.read("log"), logged); strings.ReplaceAll(now, "readlink /proc/self/ns/net\n", "") != "" {
			s.t.Fatalf("saving changed the host:\n%s", now)
		}
		journal = append(journal, batch.Undo(saved))
		done, err := batch.Read(s.run(batch.Do()))
		check(s.t, err)
		for _, step := range slices.Concat(saved, done) {
			if step.Status != 0 {
				note, err := batch.Changes[step.Index].Judge(step.Failure)
				check(s.t, err)
				if note != "" {
					notes += note + "\n"
				}
			}
		}
	}
	return notes, func() {
		for _, script := range slices.Backward(journal) {
			s.run(script, nil)
		}
	}
}

// The golden files hold the commands that a BSD would run. They show what is
// run, and that it is undone, but not that a BSD accepts it: test/freebsd does that.
func TestBSDCommands(t *testing.T) {
	full := func(firewall string) experiment.Device {
		return experiment.Device{Mode: experiment.Route, Firewall: firewall, Rules: 2, Table: 2, Stateful: true, NAT: true}
	}
	with := func(s Setup, change func(*Setup)) Setup { change(&s); return s }
	rules := func(text string) func(*Setup) {
		return func(s *Setup) {
			s.Device.Ruleset, s.Rules, s.Device.NAT, s.Device.Table = "mine", &rulefile.File{Text: []byte(strings.TrimSuffix(text, "\n") + "\n")}, false, 0
		}
	}
	tagged := func(s *Setup) { s.In[0].VLAN, s.Out[0].VLAN, s.MTU = 10, 20, 9000 }
	for name, s := range map[string]Setup{
		"freebsd-route":     setup(FreeBSD, experiment.Device{Mode: experiment.Fast, Routes: 2, Cores: 2}, 4),
		"freebsd-vlan":      with(setup(FreeBSD, experiment.Device{Mode: experiment.BridgeRoute}, 6), tagged),
		"freebsd-jail":      setup(FreeBSD, experiment.Device{Mode: experiment.Bridge, Jail: true, Rules: 1}, 4),
		"freebsd-pf":        setup(FreeBSD, full("pf"), 4),
		"freebsd-pf-file":   with(setup(FreeBSD, full("pf"), 6), rules("set skip on lo0\nblock in proto udp to port 23")),
		"freebsd-ipfw":      setup(FreeBSD, full("ipfw"), 4),
		"freebsd-ipfw-file": with(setup(FreeBSD, full("ipfw"), 6), rules("flush\nadd 100 allow ip from any to any\n")),
		"freebsd-ipf":       setup(FreeBSD, full("ipf"), 4),
		"openbsd-pf":        with(setup(OpenBSD, full(""), 4), tagged),
		"openbsd-bridge":    setup(OpenBSD, experiment.Device{Mode: experiment.Bridge, Stateful: true}, 6),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := newSandbox(t)
			box.stand("ifconfig sysctl route arp ndp netstat vmstat cpuset kldstat kldload kldunload kenv sysrc " +
				"jail jls jexec pfctl ipfw ipf ippool ipnat")
			changes, err := Plan(s)
			check(t, err)
			if name == "freebsd-route" || name == "openbsd-bridge" {
				more, err := Tune(s.System, []string{"ix0"}, experiment.Tuning{
					Sysctl: map[string]string{"kern.hostname": `it's "$(mine)"`},
					NIC:    experiment.NIC{Ring: 4096, LRO: new(false), GRO: new(false), Pause: new(false)}})
				check(t, err)
				changes = append(changes, more...)
				changes = append(changes, Pins(s.System, []string{"ix0", "ix1"}, Pinning{Cores: s.Device.Cores})...)
			}
			notes, undo := box.apply(s.System, changes)
			made := box.read("log")
			undo()
			got := fmt.Sprintf("%s\n# Notes\n%s\n# Undo\n%s", made, notes, strings.TrimPrefix(box.read("log"), made))
			golden := "testdata/" + name + ".txt"
			if *update {
				check(t, os.WriteFile(golden, []byte(got), 0o644))
			}
			want, err := os.ReadFile(golden)
			check(t, err)
			if diff := cmp.Diff(string(want), got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestEveryScriptIsValidSh(t *testing.T) {
	var all strings.Builder
	for system, sys := range systems {
		names := firewallNames(sys)
		var changes []Change
		for _, firewall := range names {
			s := setup(system, experiment.Device{Mode: experiment.BridgeRoute, Firewall: firewall, Rules: 1, Table: 1,
				NAT: true, Ruleset: "x", Routes: 1, Jail: system != OpenBSD}, 4)
			s.MTU, s.In[0].VLAN = 9000, 5
			s.Built, s.Out[0].Default = true, true
			s.Rules = &rulefile.File{Text: []byte("\n"), Interfaces: []rulefile.Interface{{Name: "wan", MustExist: true}}}
			more, err := Plan(s)
			check(t, err)
			changes = append(changes, more...)
		}
		for _, port := range []string{"ix0", "cxl0", "mce0", "vtnet0"} {
			more, err := Tune(system, []string{port}, experiment.Tuning{NIC: experiment.NIC{Queues: 2, Ring: 64, CPUs: "remote",
				TSO: new(true), LRO: new(true), GRO: new(true), Pause: new(true), Moderation: "adaptive"}})
			check(t, err)
			changes = append(changes, more...)
			changes = append(changes, Pins(system, []string{port}, Pinning{Asked: "remote"})...)
		}
		proof := Proof{System: system, Trial: "a", Role: "dut", Ports: []string{"it's0"}, Sysctls: []string{"vm.swappiness"}}
		fmt.Fprintln(&all, proof.Before()+"\n"+proof.After()+"\n"+BootedScript(system)+"\n"+ManagersScript(proof.Ports))
		for _, c := range append(changes, keepRouters) {
			s := spell(systemNamed(system), c)
			fmt.Fprintf(&all, "(\n:\n%s\n)\n(\n%s\n)\n", s.save, s.do)
		}
		d := experiment.Device{Firewall: names[len(names)-1]}
		all.WriteString(PortsScript(system) + FactsScript(system) + CountScript(system, []string{"it's0"}, &d))
	}
	cmd := exec.Command("sh", "-n")
	cmd.Stdin = strings.NewReader(library + all.String())
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}

func TestLoaderConfIsRestoredByteForByte(t *testing.T) {
	const file = "boot/loader.conf.local"
	for _, old := range []string{"absent", "", "a=\"it's \\n $x\"", "a=1\n\n"} {
		box := newSandbox(t)
		if old != "absent" {
			check(t, os.WriteFile(box.path(file), []byte(old), 0o644))
		}
		changes, err := Boot(FreeBSD, map[string]string{"vm.pmap.pti": "false", "hw.cxgbe.nrxq": "4"})
		check(t, err)
		_, undo := box.apply(FreeBSD, changes)
		if got := box.read(file); !changes[0].Lasting || !strings.HasSuffix(got, "\nhw.cxgbe.nrxq=\"4\"\nvm.pmap.pti=\"0\"\n") ||
			!strings.Contains("\n"+got, "\n# For") {
			t.Errorf("the file holds %q", got)
		}
		undo()
		if text, err := os.ReadFile(box.path(file)); (err != nil) != (old == "absent") || err == nil && string(text) != old {
			t.Errorf("after the undo: %q, %v; want %q", text, err, old)
		}
	}
}

func TestKernelCommandLine(t *testing.T) {
	changes, err := Boot(Linux, map[string]string{"nosmt": "true", "quiet": "false", "isolcpus": "2-5,7"})
	check(t, err)
	box := newSandbox(t)
	box.stand("update-grub")
	_, undo := box.apply(Linux, changes)
	got := box.run("GRUB_CMDLINE_LINUX_DEFAULT=ro; . "+box.path("etc/default/grub.d/zz-twice.cfg")+`; echo "$GRUB_CMDLINE_LINUX_DEFAULT"`, nil)
	if string(got) != "ro isolcpus=2-5,7 nosmt\n" {
		t.Errorf("GRUB would see %q", got)
	}
	undo()
	if left, _ := os.ReadDir(box.path("etc/default")); len(left) > 0 || strings.Count(box.read("log"), "update-grub") != 2 {
		t.Errorf("left %v after\n%s", left, box.read("log"))
	}
	for _, settings := range []map[string]string{{"a": "$(b)"}, {"a": `b"`}, {"a": "b\nc"}, {"a b": "c"}, {"": "c"}} {
		for _, system := range []string{Linux, FreeBSD} {
			if _, err := Boot(system, settings); fault.Of(err) != fault.Input {
				t.Errorf("%q on %s gives %v", settings, system, err)
			}
		}
	}
}

func TestAnUndoGoesOnAfterAFailureAndReportsIt(t *testing.T) {
	script := Batch{System: OpenBSD}.Undo([]Step{{Stdout: "echo first"}, {Stdout: "false; echo never"}, {Stdout: "echo jail", Jailed: true}})
	if output, err := exec.Command("sh", "-c", script).Output(); err == nil || string(output) != "first\n" {
		t.Errorf("got %q, %v", output, err)
	}
}

func FuzzRead(f *testing.F) {
	fuzz.Add(f, []byte(recordMark+"out"+statusMark+"0 host "+recordMark+statusMark+"90 jail no"))
	f.Fuzz(func(t *testing.T, output []byte) {
		batch := Batch{Linux, []Change{{Kind: Up}, {Kind: Sysctl, Optional: true}, {Kind: Up}}}
		if steps, err := batch.Read(output); err == nil && len(steps) != 3 && steps[len(steps)-1].Status == 0 {
			t.Errorf("%d steps pass for all three", len(steps))
		}
	})
}

func TestACrashOfPfctlIsJudgedByItsEffect(t *testing.T) {
	for name, c := range map[string]struct{ kill, want string }{
		"after its work":  {`echo 2 >"$STATE/entries"; kill -SEGV $$`, ""},
		"before its work": {`kill -SEGV $$`, "died of the signal 11"},
		"a refusal":       {`echo 'pfctl: DIOCKILLSTATES' >&2; exit 1`, "DIOCKILLSTATES"},
	} {
		box := newSandbox(t)
		check(t, os.WriteFile(box.path("entries"), []byte("4000\n"), 0o644))
		pfctl := "#!/bin/sh\n[ \"${*#-M }\" != -si ] || { echo \"Status: Enabled\n  current entries $(cat \"$STATE/entries\")\"; exit; }\n" + c.kill
		check(t, os.WriteFile(box.path("bin/pfctl"), []byte(pfctl), 0o755))
		script := ForgetScript(FreeBSD, experiment.Device{}, []netip.Prefix{netip.MustParsePrefix("198.18.0.0/24")})
		said := string(box.run("("+script+") 2>&1 || echo failed", nil))
		if !strings.Contains(said, c.want) || strings.HasSuffix(said, "failed\n") != (c.want != "") {
			t.Errorf("%s: %q", name, said)
		}
	}
}

func TestAFailureOfConntrackCountsOnlyWhereThereIsATable(t *testing.T) {
	box := newSandbox(t)
	check(t, os.WriteFile(box.path("bin/conntrack"), []byte("#!/bin/sh\necho 'Operation failed' >&2; exit 1"), 0o755))
	script := ForgetScript(Linux, experiment.Device{}, []netip.Prefix{netip.MustParsePrefix("198.18.0.0/24")})
	script = "(" + strings.ReplaceAll(script, trackerEntries, box.path("entries")) + ") 2>&1 || echo failed"
	if said := box.run(script, nil); len(said) > 0 {
		t.Errorf("without a table: %q", said)
	}
	check(t, os.WriteFile(box.path("entries"), []byte("4000\n"), 0o644))
	if said := string(box.run(script, nil)); said != "Operation failed\nfailed\n" {
		t.Errorf("with a table: %q", said)
	}
}
