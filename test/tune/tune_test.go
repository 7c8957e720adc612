// Package tune tests doctor, queues and tune through the binary.
package tune

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"twice/internal/command/tune"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

// start tunes an experiment in the local lab, into the desk's folder out.
func start(d *desk.Desk, text string, args ...string) *desk.Job {
	d.Helper()
	testenv.Root(d)
	d.Write("choices.toml", text)
	return d.Start(append([]string{"tune", "choices.toml", "--out", "out"}, args...)...)
}

// noisyCommand has six settings, of which only c moves the number, by the
// factor. Each trial is off by up to 3.5%, by a hash of the seed, case and round.
func noisyCommand(seed int, factor float64) string {
	return fmt.Sprintf(`[vars]
a = [0, 1]
b = [0, 1]
c = [0, 1]
d = [0, 1]
e = [0, 1]
f = [0, 1]

[measure]
kind = "command"

[measure.command]
host = "dut"
run = '''echo "%d $TWICE_CASE $TWICE_ROUND" | md5sum | cksum | awk -v c="$c" '{ print 1000 * (c ? %g : 1) * (0.965 + 0.07 * $1 / 2^32) }' '''
pattern = '([0-9.]+)'
unit = "ops/s"
better = "higher"
`, seed, factor)
}

func TestTuneKeepsTheOneSettingThatHelps(t *testing.T) {
	d := desk.New(t)
	r := desk.Output[tune.Result](start(d, noisyCommand(1, 1.1), "--json"))
	if !maps.Equal(r.Changes, map[string]any{"vars.c": 1.0}) || *r.Versus.Low > 10 || *r.Versus.High < 10 || r.Trials > 64*8/3 {
		t.Fatalf("got\n%s", r.Text())
	}
	if text := r.Text(); !strings.Contains(text, "One change helps") || !strings.Contains(text, "\nc=1\n") {
		t.Errorf("got\n%s", text)
	}
	stored := desk.Output[struct{ Complete bool }](d.Start("report", "out", "--json"))
	if _, err := os.Stat(d.Path("out/tune.json")); err != nil || !stored.Complete {
		t.Errorf("the folder is not complete: %v", err)
	}
}

func TestTuneChangesNothingWhereNothingHelps(t *testing.T) {
	r := desk.Output[map[string]json.RawMessage](start(desk.New(t), noisyCommand(1, 1), "--json", "--rounds", "4"))
	if string(r["changes"]) != "{}" || string(r["versus_baseline"]) != "null" {
		t.Errorf("got %s, %s", r["changes"], r["versus_baseline"])
	}
}

func TestKnobsThatTheLabOrTheHostLacksAreSkippedByName(t *testing.T) {
	r := desk.Output[tune.Result](start(desk.New(t), `
[dut]
boot.nosmt = [false, true]
nic.queues = [1, 2]
sysctl."net.ipv4.conf.absent0.rp_filter" = [1, 0]
sysctl."net.ipv4.ip_default_ttl" = [64, 32, 128]

[measure]
kind = "command"
rounds = 3
command = { host = "dut", run = "cat /proc/sys/net/ipv4/ip_default_ttl", pattern = '(\d+)', unit = "hops", better = "lower" }
`, "--json"))
	var skipped []string
	for _, v := range r.Choices {
		if v.Fate == tune.Skipped && v.Reason != "" {
			skipped = append(skipped, v.Key)
		}
	}
	if !slices.Equal(skipped, []string{"dut.boot.nosmt", "dut.nic.queues", "dut.sysctl.net.ipv4.conf.absent0.rp_filter"}) ||
		!strings.Contains(r.Text(), "# dut: /etc/sysctl.conf\nnet.ipv4.ip_default_ttl=32\n") || math.Abs(*r.Versus.Percent+50) > 1e-6 {
		t.Errorf("got\n%s", r.Text())
	}
}

func TestAFileWithoutChoicesIsRefused(t *testing.T) {
	start(desk.New(t), "[dut]\nrules = 10\n").Exits(2, "choices.toml: has no choices")
}

func TestAnInterruptedTuneRestoresEverySetting(t *testing.T) {
	lab := sshlab.Router(t, "")
	// No value is the host's own. The step holds the trial that has all the new ones.
	lab.Write("choices.toml", `
[dut]
sysctl."net.ipv4.ip_default_ttl" = [65, 66]
sysctl."net.ipv4.conf.d0.arp_ignore" = [1, 2]
nic.gro = [false, true]

[steps.dut]
startup = ['''case $TWICE_CASE in *=66*=2*=true) touch /var/tmp/held; sleep 120;; esac''']

[measure]
duration = "20ms"
`)
	settings := func() string {
		return lab.On("dut", "cat /proc/sys/net/ipv4/ip_default_ttl /proc/sys/net/ipv4/conf/d0/arp_ignore /proc/sys/net/ipv4/ip_forward; ethtool -k d0; ethtool -k d1; ip -4 address")
	}
	before := settings()
	j := lab.Start("tune", "choices.toml", "--lab", "lab.toml")
	lab.Eventually("the trial with every change", func() bool { return strings.Contains(lab.On("dut", "ls /var/tmp"), "held") })
	if during := settings(); !strings.HasPrefix(during, "66\n2\n") || !strings.Contains(during, "generic-receive-offload: on") {
		t.Errorf("during the trial:\n%s", during)
	}
	j.Signal(os.Interrupt)
	if out := j.Exits(130).Stdout(); out != "" {
		t.Errorf("it printed:\n%s", out)
	}
	if after := settings(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}

func TestTuneTurnsMitigationsOffOnlyIfAsked(t *testing.T) {
	lab := sshlab.Router(t, "")
	// Linux has no such sysctl, so nothing can come of trying it but an error.
	lab.Write("choices.toml", `
[[case]]
name = "today"

[[case]]
name = "unsafe"
dut.sysctl."hw.mds_disable" = 0

[measure]
kind = "command"
command = { host = "dut", run = "echo 1", pattern = '(\d+)', unit = "ops/s", better = "higher" }
`)
	args := []string{"tune", "choices.toml", "--lab", "lab.toml"}
	desk.Contains(t, lab.Start(args...).Exits(0).Stdout(), "allow that with --allow-mitigations-off")
	asked := lab.Start(append(args, "--allow-mitigations-off")...)
	asked.Wait()
	desk.Contains(t, asked.Stderr(), "no sysctl hw.mds_disable")
}
