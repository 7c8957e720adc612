// Package remote tests the real binary against labs of OpenSSH servers.
package remote

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/testenv/desk"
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

// run starts an experiment in the lab's own lab file, with its results in out.
func run(l *sshlab.Lab, experiment string, env ...string) *desk.Job {
	l.Helper()
	l.Write("experiment.toml", strings.ReplaceAll(experiment, "$LAB", l.Dir))
	cmd := l.Command(l.Binary(), "run", "experiment.toml", "--lab", "lab.toml", "--out", "out", "--json")
	cmd.Env = append(cmd.Env, env...)
	cmd.SysProcAttr.Setpgid = true // as a shell's job is
	return l.Launch(cmd)
}

// measured waits for a whole result, with so many samples of each case and no frame unexplained.
func measured(t testing.TB, j *desk.Job, samples int) *summary.Summary {
	t.Helper()
	s := j.Completes()
	for _, c := range s.Cases {
		if len(c.Samples) != samples || *c.Median <= 0 || c.Ledger != nil && c.Ledger.Unexplained != 0 {
			t.Errorf("case %q has the samples %v and the ledger %+v", c.Name, c.Samples, c.Ledger)
		}
	}
	return s
}

// sampled returns the trials in out that gave a sample.
func sampled(l *sshlab.Lab) []*results.Trial {
	l.Helper()
	return slices.DeleteFunc(l.Trials("out"), func(t *results.Trial) bool { return t.Error != "" })
}

// kept returns the files in out's trial folders that match a pattern.
func kept(l *sshlab.Lab, pattern string) (texts []string) {
	for _, depth := range []string{"*", "*/*", "*/*/*"} {
		for _, path := range l.Glob(filepath.Join("out", depth, pattern)) {
			texts = append(texts, l.Read(path))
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
