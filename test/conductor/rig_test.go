// Package conductor_test runs 'twice conduct' and 'twice player' as users do.
package conductor_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"twice/internal/base/shell"
	"twice/internal/testenv"
	"twice/internal/testenv/sshlab"
)

const patience = 60 * time.Second

// rig is a folder with a test in it, and the programs that run there.
type rig struct {
	testing.TB
	dir     string
	players []*program
	lab     *sshlab.Lab // nil on loopback
}

func newRig(t testing.TB) *rig { return &rig{TB: t, dir: t.TempDir()} }

func (r *rig) write(name, text string) {
	if err := os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o666); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(r.dir, name))
	return string(text)
}

func (r *rig) await(what string, ok func() bool) {
	r.Helper()
	for start := time.Now(); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience {
			r.Fatalf("still waiting for %s", what)
		}
	}
}

func (r *rig) awaitFiles(names ...string) {
	r.Helper()
	for _, name := range names {
		r.await(name, func() bool { return r.read(name) != "" })
	}
}

// alive reports whether the process whose id a step wrote to the file runs.
func (r *rig) alive(file string) bool {
	pid, err := strconv.Atoi(strings.TrimSpace(r.read(file)))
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
		r.write(name+".cfg", playerFile(cmdPorts[i], resultsPort, strings.ReplaceAll(text, "@", name)))
	}
	r.write("test.cfg", test)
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
	p := r.start(append([]string{"player", "--no-auth"}, args...)...)
	r.await("a player to listen", func() bool { return strings.Contains(p.stdout.String(), "listening") })
	r.players = append(r.players, p)
}

type buffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

type program struct {
	*exec.Cmd
	t              testing.TB
	stdout, stderr buffer
	ended          chan struct{}
}

func (r *rig) start(args ...string) *program { return r.startOn(sshlab.Controller, args...) }

// startOn runs twice, in a lab with the network of one of its hosts.
func (r *rig) startOn(host string, args ...string) *program {
	argv := append([]string{testenv.Binary(r)}, args...)
	if r.lab != nil {
		argv = append(r.lab.Prefix(host), argv...)
	}
	p := &program{Cmd: exec.Command(argv[0], argv[1:]...), t: r, ended: make(chan struct{})}
	p.Env = shell.Environ()
	p.Dir, p.Stdout, p.Stderr, p.WaitDelay = r.dir, &p.stdout, &p.stderr, time.Second
	if err := p.Start(); err != nil {
		r.Fatal(err)
	}
	go func() {
		p.Wait()
		close(p.ended)
	}()
	r.Cleanup(func() {
		p.Process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(10*time.Second, func() { p.Process.Kill() }).Stop()
		<-p.ended
	})
	return p
}

func (r *rig) conduct(args ...string) *program {
	return r.start(append([]string{"conduct", "test.cfg"}, args...)...)
}

// exits waits for the status, and for each of the texts on stderr.
func (p *program) exits(status int, stderr ...string) *program {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(3 * patience):
		p.t.Fatalf("%v hangs:\n%s", p.Args, p.stderr.String())
	}
	if got := p.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%v: exit status %d, want %d:\n%s", p.Args, got, status, p.stderr.String())
	}
	contains(p.t, p.stderr.String(), stderr...)
	return p
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.3000s", part, text)
		}
	}
}

func decode[T any](t testing.TB, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in:\n%.3000s", err, text)
	}
	return v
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
