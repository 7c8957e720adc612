package remote

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

// interruptible is an experiment whose second round waits on the device, in the
// given phase, while the file "block" exists. Every host has a background step
// with a child, and notes its resets.
func interruptible(phase string) string {
	text := brief + "[dut]\nrules = 10\n"
	for _, role := range roles {
		steps := map[string][]string{
			"startup": {`{ run = "sleep 987 & wait", background = true }`},
			"reset":   {fmt.Sprintf(`'echo "%s $TWICE_ROUND" >>$LAB/resets'`, role)},
		}
		if role == "dut" {
			wait := `'[ $TWICE_ROUND = 1 ] || while [ -e $LAB/block ]; do echo >>$LAB/waiting; sleep 0.1; done'`
			if steps[phase] = append(steps[phase], wait); phase == "reset" {
				slices.Reverse(steps[phase])
			}
		}
		for phase, list := range steps {
			text = fmt.Sprintf("steps.%s.%s = [%s]\n", role, phase, strings.Join(list, ", ")) + text
		}
	}
	return text
}

// interruption is a run that has got as far as the wait of interruptible.
type interruption struct {
	*sshlab.Lab
	job        *desk.Job
	awaitClean func()
}

func interrupt(t *testing.T, dutLines, experiment string, env ...string) interruption {
	t.Parallel()
	l := sshlab.Router(t, dutLines)
	l.Write("block", "")
	i := interruption{Lab: l, awaitClean: watchHosts(t, l, roles...), job: run(l, experiment, env...)}
	l.AwaitFiles("waiting")
	return i
}

func (i interruption) unblock() { os.Remove(i.Dir + "/block") }

// wantResets waits until each host is clean, having reset the interrupted trial once.
func (i interruption) wantResets() {
	i.Helper()
	i.awaitClean()
	for _, role := range roles {
		if n := strings.Count(i.Read("resets"), role+" 2\n"); n != 1 {
			i.Errorf("%s reset the trial %d times", role, n)
		}
	}
}

// wantResumption completes the run, without repeating or losing a trial.
func (i interruption) wantResumption() {
	i.Helper()
	before := sampled(i.Lab)
	i.unblock()
	measured(i, i.Start("run", "--resume", "out", "--json"), 2)
	after := sampled(i.Lab)
	if len(before) != 1 || len(after) != 2 || !after[0].Started.Equal(before[0].Started) || after[1].Round != 2 {
		i.Errorf("%d trials before and %d after", len(before), len(after))
	}
	i.awaitClean()
	i.Eventually("the controller keeps no process", func() bool { return len(i.Processes(sshlab.Controller)) == 0 })
}

func TestControllerKilledInEachPhase(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"startup", "run", "collect", "reset", "run, plain sh", "reset, plain sh"} {
		t.Run(name, func(t *testing.T) {
			phase, _, plain := strings.Cut(name, ",")
			i := interrupt(t, fmt.Sprint("agent = ", !plain), interruptible(phase))
			i.job.Kill()
			if phase == "reset" {
				i.unblock()
			}
			i.wantResets()
			i.wantResumption()
		})
	}
}

func TestCtrlCResetsEveryHostBeforeItEnds(t *testing.T) {
	i := interrupt(t, "", interruptible("run"))
	syscall.Kill(-i.job.Cmd.Process.Pid, syscall.SIGINT) // as the terminal does
	i.job.Exits(130)
	if resets := i.Read("resets"); strings.Count(resets, " 2\n") != 3 {
		t.Errorf("at its end the resets were %q", resets)
	}
	i.wantResets()

	original := i.Read("experiment.toml")
	i.Write("experiment.toml", strings.Replace(original, "rules = 10", "rules = 11", 1))
	i.Start("run", "--resume", "out").Exits(2, "changed")
	i.Write("experiment.toml", original)
	i.wantResumption()
}

func TestCutManagementLink(t *testing.T) {
	i := interrupt(t, "", interruptible("run"), "TWICE_LEASE=4s")
	i.Cut("dut")
	i.job.Exits(1, "host dut", "no answer", "--resume")
	i.wantResets()
	i.Mend("dut")
	i.wantResumption()
}

func TestRuleSetThatBlocksSSH(t *testing.T) {
	t.Parallel()
	for name, dutLines := range map[string]string{"agent": "", "plain sh": "agent = false"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := sshlab.Router(t, dutLines)
			i := interruption{Lab: l, awaitClean: watchHosts(t, l, roles...)}
			l.Write("strict.nft", "table inet strict {\n chain input {\n  type filter hook input priority 0;\n  ip saddr 192.0.2.254 drop\n }\n}\n")
			strict := strings.Replace(interruptible("run"), "rules = 10", `ruleset = "strict.nft"`, 1)
			i.job = run(l, strict, "TWICE_LEASE=4s")
			i.job.Exits(1, "host dut", "no answer")
			l.Eventually("the device lets ssh in again", func() bool { return l.On("dut", "nft list ruleset") == "" })
			l.Eventually("every host resets", func() bool { return strings.Count(l.Read("resets"), " 1\n") == 3 })
			if dutLines == "" {
				i.awaitClean()
			}
			// From another address the same rules let the controller in.
			l.On(sshlab.Controller, "ip address add 192.0.2.253/24 dev mgmt; ip route add "+l.Address("dut")+" dev mgmt src 192.0.2.253")
			measured(t, l.Start("run", "--resume", "out", "--json"), 2)
		})
	}
}

func TestDeadAgent(t *testing.T) {
	i := interrupt(t, "", interruptible("collect"))
	for _, p := range i.Processes("dut") {
		if strings.HasSuffix(p.Command, " agent") {
			syscall.Kill(p.PID, syscall.SIGKILL)
		}
	}
	i.job.Exits(1, "host dut", "agent, which died")
	i.wantResets()
	i.wantResumption()
}

func TestFullDiskOnAHost(t *testing.T) {
	i := interrupt(t, "", interruptible("startup"))
	i.On("dut", "mount -o remount,size=$(($(du -sk /var/tmp | cut -f1) + 64))k /var/tmp")
	i.job.Kill()
	i.wantResets()
	i.On("dut", "! cat /dev/zero >/var/tmp/filler")
	i.Start("run", "--resume", "out").Exits(1, "host dut", "no space left on device")
	i.On("dut", "rm /var/tmp/filler")
	i.wantResumption()
}

func TestLabThatIsNotAsItsFileSays(t *testing.T) {
	t.Parallel()
	l := sshlab.Router(t, "")
	awaitClean := watchHosts(t, l, roles...)
	fails := func(texts ...string) {
		t.Helper()
		os.RemoveAll(l.Dir + "/out")
		run(l, brief, "TWICE_LEASE=5s").Exits(1, texts...)
		awaitClean()
	}
	good := l.Read("lab.toml")
	l.Write("lab.toml", strings.Replace(good, "d1", "d7", 1))
	fails("host dut", `no port "d7"`)
	l.Write("lab.toml", good)

	l.Cut("sink")
	fails("host sink", "unreachable")
	l.Mend("sink")

	l.Write("ssh_config", "Host dut\n\tUser nobody-at-all\n"+l.Read("ssh_config"))
	fails("host dut", "refused the key")
}
