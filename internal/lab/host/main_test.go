package host

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"twice/internal/base/version"
	"twice/internal/experiment"
	"twice/internal/lab/host/agent"
	"twice/internal/testenv"
)

// The test binary is its own agent, also when Dial has copied it to a host.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "agent" {
		if v := os.Getenv("PRETEND_VERSION"); v != "" {
			version.Version = v
		}
		options := agent.Options{Disposable: slices.Contains(os.Args, "--disposable")}
		if err := agent.Serve(context.Background(), os.Stdin, os.Stdout, options); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	if len(os.Args) == 2 && os.Args[1] == "--version" {
		return
	}
	flag.Set("test.parallel", "6") // these tests mostly wait
	os.Exit(m.Run())
}

func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func agentCommand(t testing.TB, args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], append([]string{"agent"}, args...)...)
	cmd.Env = append(os.Environ(), "TWICE_STATE="+t.TempDir())
	return cmd
}

func startAgent(t testing.TB, args ...string) *Agent {
	t.Helper()
	a := must(Start(t.Context(), "dut", agentCommand(t, args...)))(t)
	t.Cleanup(func() { a.Close() })
	return a
}

// eachKind runs a test on every kind of Host, with a folder for its own files.
func eachKind(t *testing.T, test func(t *testing.T, h Host, dir string)) {
	t.Parallel()
	for name, start := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			test(t, start(t), dir)
		})
	}
}

var kinds = map[string]func(testing.TB) Host{
	"agent":      func(t testing.TB) Host { return startAgent(t) },
	"disposable": func(t testing.TB) Host { return startAgent(t, "--disposable") },
	"sh":         func(t testing.TB) Host { return dial(t, &experiment.Host{Exec: []string{"env"}, NoAgent: true}) },
	"bash":       func(t testing.TB) Host { return dial(t, withoutSetsid(t)) },
	"busybox":    func(t testing.TB) Host { return dial(t, onlyBusybox(t)) },
}

// dial reaches this machine through a prefix that starts with env.
func dial(t testing.TB, spec *experiment.Host) Remote {
	t.Helper()
	spec.Name, spec.Exec = "dut", slices.Insert(spec.Exec, 1, "TWICE_STATE="+t.TempDir())
	h := must(Dialer{Spec: spec}.Dial(t.Context()))(t)
	t.Cleanup(func() { h.Close() })
	return h
}

// withoutSetsid is a host that makes process groups by job control, as the BSDs do.
func withoutSetsid(t testing.TB) *experiment.Host {
	bin := t.TempDir()
	check(t, os.Symlink(testenv.Tool(t, "bash"), bin+"/sh"))
	check(t, os.Symlink(testenv.Tool(t, "false"), bin+"/setsid"))
	return &experiment.Host{Exec: []string{"env", "PATH=" + bin + ":" + os.Getenv("PATH")}, NoAgent: true}
}

func onlyBusybox(t testing.TB) *experiment.Host {
	bin := t.TempDir()
	for _, tool := range []string{"sh", "tar", "setsid", "sleep", "cat", "ls", "rm", "mkdir", "id", "uname", "sync"} {
		check(t, os.Symlink(testenv.Tool(t, "busybox"), filepath.Join(bin, tool)))
	}
	return &experiment.Host{Exec: []string{"env", "PATH=" + bin}, NoAgent: true}
}
