package conductor_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"twice/internal/base/shell"
	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

var stepKey = regexp.MustCompile(`(?m)^\w+: `)

// viaSSH gives each player file a host with a real sshd and no player.
func viaSSH(t *testing.T, phases ...string) (*rig, []string) {
	var hosts []string
	for i := range phases {
		hosts = append(hosts, fmt.Sprint("p", i))
	}
	lab := sshlab.New(t, sshlab.Options{Hosts: hosts})
	r := &rig{Desk: lab.Desk, lab: lab}
	test := "[Clients]\n"
	for i, name := range hosts {
		test += fmt.Sprintf("%s: %[1]s.cfg\n", name)
		steps := stepKey.ReplaceAllString(strings.ReplaceAll(phases[i], "@", name), "${0}"+enter(r))
		r.Write(name+".cfg", fmt.Sprintf("[Master]\nplayer: %s\n%s\n", lab.Address(name), steps))
	}
	r.Write("test.cfg", test)
	return r, []string{"--json", "--via", "ssh", "--ssh-config", lab.SSHConfig}
}

// enter is what a step needs first in order to run in the rig's folder.
func enter(r *rig) string {
	if r.lab == nil {
		return ""
	}
	return "cd " + shell.Quote(r.Dir) + "; "
}

// outside returns our id for a host's process, or 0 if it has ended.
func (r *rig) outside(host string, pid int) int {
	for _, p := range r.lab.Processes(host) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID))
		if regexp.MustCompile(fmt.Sprintf(`(?m)^NSpid:.*\t%d$`, pid)).Match(status) {
			return p.PID
		}
	}
	return 0
}

func TestLostSSHHostIsNamedAndTheOthersReset(t *testing.T) {
	r, flags := viaSSH(t, longRun, "[Run]\na: echo $PPID > @.agent")
	p := r.conduct(flags...)
	r.AwaitFiles("p0.running", "p1.agent")
	if !r.alive("p0.running") || !r.alive("p0.spawned") {
		t.Fatal("the test cannot see the host's processes")
	}
	agent := r.outside("p1", desk.Decode[int](t, r.Read("p1.agent")))
	if agent == 0 {
		t.Fatal("no agent")
	}
	syscall.Kill(agent, syscall.SIGKILL)
	p.Exits(1, "player p1 (p1.cfg, 192.0.2.2)")
	r.wasReset("p0")
}

func TestSSHHostThatRefusesIsNamed(t *testing.T) {
	r, flags := viaSSH(t, "[Startup]\na: echo > ran")
	r.Write("user_key.pub", "")
	if r.conduct(flags...).Exits(1, "player p0", "Permission denied"); r.Read("ran") != "" {
		t.Error("a step ran")
	}
}

func TestPlayerBehindACutCableIsNamed(t *testing.T) {
	lab := sshlab.New(t, sshlab.Options{Hosts: []string{"p0"}})
	r := &rig{Desk: lab.Desk, lab: lab}
	r.files("[Run]\ntimeout300: echo > running; sleep 300")
	addresses := strings.NewReplacer("player: 127.0.0.1", "player: "+lab.Address("p0"), "127.0.0.1", "192.0.2.254")
	r.Write("p0.cfg", addresses.Replace(r.Read("p0.cfg")))
	argv := append(lab.Prefix("p0"), r.Binary(), "player", "--no-auth", "p0.cfg")
	player := r.Launch(r.Command(argv[0], argv[1:]...))
	r.Eventually("the player listens", func() bool { return player.Stdout() != "" })
	p := r.conduct("--silence", "2s")
	r.AwaitFiles("running")
	time.Sleep(500 * time.Millisecond) // until the run message is acknowledged
	lab.Cut("p0")
	p.Exits(1, "player p0", "no answer for 2s")
}
