// Package conductor_test runs 'twice conduct' and 'twice player' as users do.
package conductor_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"twice/internal/testenv/desk"
	"twice/internal/testenv/sshlab"
)

const patience = 60 * time.Second

// rig is a folder with a test in it, and the programs that run there.
type rig struct {
	*desk.Desk
	players []*desk.Job
	lab     *sshlab.Lab // nil on loopback
}

func newRig(t testing.TB) *rig {
	r := &rig{Desk: desk.New(t)}
	r.Patience = patience
	return r
}

// alive reports whether the process whose id a step wrote to the file runs.
func (r *rig) alive(file string) bool {
	pid, err := strconv.Atoi(strings.TrimSpace(r.Read(file)))
	if err != nil {
		r.Fatalf("%s: %v", file, err)
	}
	if r.lab != nil {
		host, _, _ := strings.Cut(file, ".")
		if pid = r.outside(host, pid); pid == 0 {
			return false
		}
	}
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !bytes.Contains(stat, []byte(") Z"))
}

// Ports come from below the ephemeral range, where no connection can take one
// between its choice and its use.
var ports = struct {
	sync.Mutex
	last int
}{last: 12000 + os.Getpid()%30*500}

func freePort() int {
	ports.Lock()
	defer ports.Unlock()
	for {
		ports.last++
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", ports.last)); err == nil {
			l.Close()
			return ports.last
		}
	}
}

func playerFile(cmdPort, resultsPort int, phases string) string {
	return fmt.Sprintf("[Coordinator]\nplayer: 127.0.0.1\nconductor: 127.0.0.1\ncmdport: %d\nresultsport: %d\n%s\n", cmdPort, resultsPort, phases)
}

// files writes test.cfg, and p0.cfg and so on with these phases, in which @
// stands for the player's name. As in real tests they share one results port.
func (r *rig) files(phases ...string) (cmdPorts []int) {
	test, resultsPort := "[Test]\ntrials: 1\n[Workers]\n", freePort()
	for i, text := range phases {
		name := fmt.Sprint("p", i)
		test += fmt.Sprintf("%s: %[1]s.cfg\n", name)
		cmdPorts = append(cmdPorts, freePort())
		r.Write(name+".cfg", playerFile(cmdPorts[i], resultsPort, strings.ReplaceAll(text, "@", name)))
	}
	r.Write("test.cfg", test)
	return cmdPorts
}

// withPlayers is files, with a player started for each.
func withPlayers(t testing.TB, phases ...string) *rig {
	r := newRig(t)
	for i := range r.files(phases...) {
		r.startPlayer(fmt.Sprintf("p%d.cfg", i))
	}
	return r
}

func (r *rig) startPlayer(args ...string) {
	p := r.Start(append([]string{"player", "--no-auth"}, args...)...)
	r.Eventually("a player listens", func() bool { return strings.Contains(p.Stdout(), "listening") })
	r.players = append(r.players, p)
}

func (r *rig) conduct(args ...string) *desk.Job {
	return r.Start(append([]string{"conduct", "test.cfg"}, args...)...)
}

type result struct {
	Code    int
	Message string
}

type document struct {
	Metadata struct {
		End      string `json:"end_time"`
		Trials   int    `json:"total_trials"`
		Workers  int    `json:"total_workers"`
		Complete bool
	}
	Trials []struct {
		Number int `json:"trial_number"`
		Phases map[string]struct {
			Workers map[string]struct{ Results []result }
		}
	}
}

func (d document) results(trial int, phase string, worker int) []result {
	return d.Trials[trial].Phases[phase].Workers[fmt.Sprint("worker_", worker)].Results
}

var done = result{65535, "phases complete"}
