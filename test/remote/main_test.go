// Package remote tests the real binary against labs of OpenSSH servers.
package remote

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/sshlab"
)

func TestMain(m *testing.M) {
	flag.Set("test.parallel", "4") // these tests mostly wait
	m.Run()
}

// brief makes an experiment short and gentle, so that tests can share a machine.
const brief = `
[measure]
rounds = 2
duration = "100ms"

[traffic]
rate = "5kpps"
`

var roles = []string{"source", "dut", "sink"}

// job is one run of twice on a lab's controller.
type job struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
}

// start runs twice. Leading words such as A=b are its environment.
func start(t testing.TB, l *sshlab.Lab, words ...string) *job {
	t.Helper()
	var env []string
	for strings.Contains(words[0], "=") {
		env, words = append(env, words[0]), words[1:]
	}
	j := &job{t: t, cmd: l.Command(testenv.Binary(t), words...)}
	j.cmd.Env = append(j.cmd.Env, env...)
	j.cmd.Stdout, j.cmd.Stderr = &j.stdout, &j.stderr
	j.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // as a shell's job is
	if err := j.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	overdue := time.AfterFunc(3*time.Minute, func() { j.cmd.Process.Signal(syscall.SIGQUIT) })
	t.Cleanup(func() {
		overdue.Stop()
		j.cmd.Process.Kill()
		if j.cmd.Wait(); t.Failed() {
			t.Logf("twice %s said:\n%s", strings.Join(words, " "), &j.stderr)
		}
	})
	return j
}

// run starts an experiment in the lab's own lab file, with its results in out.
func run(t testing.TB, l *sshlab.Lab, experiment string, env ...string) *job {
	t.Helper()
	l.Write("experiment.toml", strings.ReplaceAll(experiment, "$LAB", l.Dir))
	return start(t, l, append(env, "run", "experiment.toml", "--lab", "lab.toml", "--out", "out", "--json")...)
}

// ends waits for an exit status, and for texts on stderr.
func (j *job) ends(status int, texts ...string) {
	j.t.Helper()
	j.cmd.Wait()
	if got := j.cmd.ProcessState.ExitCode(); got != status {
		j.t.Fatalf("exit status %d, want %d", got, status)
	}
	for _, text := range texts {
		if !strings.Contains(j.stderr.String(), text) {
			j.t.Errorf("stderr lacks %q", text)
		}
	}
}

// completes waits for a whole result, with so many samples of each case.
func (j *job) completes(samples int) *summary.Summary {
	j.t.Helper()
	j.ends(0)
	var s summary.Summary
	if err := json.Unmarshal(j.stdout.Bytes(), &s); err != nil || !s.Complete || len(s.Cases) == 0 {
		j.t.Fatalf("%v in the result:\n%s", err, &j.stdout)
	}
	for _, c := range s.Cases {
		if len(c.Samples) != samples || *c.Median <= 0 || c.Ledger != nil && c.Ledger.Unexplained != 0 {
			j.t.Errorf("case %q has the samples %v and the ledger %+v", c.Name, c.Samples, c.Ledger)
		}
	}
	return &s
}

// sampled returns the trials in out that gave a sample.
func sampled(t testing.TB, l *sshlab.Lab) (trials []*results.Trial) {
	t.Helper()
	folder, err := results.Open(filepath.Join(l.Dir, "out"))
	if err == nil {
		err = folder.Each(func(trial *results.Trial) error {
			if trial.Error == "" {
				trials = append(trials, trial)
			}
			return nil
		})
	}
	if err != nil {
		t.Fatal(err)
	}
	return trials
}

// kept returns the files in out's trial folders that match a pattern.
func kept(l *sshlab.Lab, pattern string) (texts []string) {
	for _, depth := range []string{"*", "*/*", "*/*/*"} {
		paths, _ := filepath.Glob(filepath.Join(l.Dir, "out", depth, pattern))
		for _, path := range paths {
			texts = append(texts, l.Read(strings.TrimPrefix(path, l.Dir)))
		}
	}
	return texts
}

// settings describes all that Twice may change on a host.
func settings(l *sshlab.Lab, host string) string {
	return l.On(host, `ip -4 -o address | cut -d' ' -f2-8; ip route | sed 's/linkdown //'; ip neighbour show nud permanent; nft list ruleset
		sysctl net.ipv4.ip_forward; ip -o link | cut -d' ' -f2,4,5; find /var/tmp -name trial`)
}

// watchHosts returns a function that waits for the hosts to be as they are now,
// with no process left.
func watchHosts(t testing.TB, l *sshlab.Lab, hosts ...string) (awaitClean func()) {
	before := map[string]string{}
	for _, host := range hosts {
		before[host] = settings(l, host)
	}
	difference := func() string {
		for _, host := range hosts {
			if left := l.Processes(host); len(left) > 0 {
				return fmt.Sprintf("%s still runs %v", host, left)
			}
			if now := settings(l, host); now != before[host] {
				return fmt.Sprintf("%s had\n%s\nand has\n%s", host, before[host], now)
			}
		}
		return ""
	}
	return func() {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
			if left := difference(); left == "" {
				return
			} else if time.Now().After(deadline) {
				t.Fatal(left)
			}
		}
	}
}
