package host

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"twice/internal/agent"
	"twice/internal/version"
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

func startAgent(t testing.TB, args ...string) *Agent {
	t.Helper()
	a := must(Start(t.Context(), "dut", exec.Command(os.Args[0], append([]string{"agent"}, args...)...)))(t)
	t.Cleanup(func() { a.Close() })
	return a
}

// eachKind runs a test on every kind of Host, with a folder for its own files.
func eachKind(t *testing.T, test func(t *testing.T, h Host, dir string)) {
	for name, start := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Setenv("TWICE_STATE", t.TempDir())
			dir := t.TempDir()
			test(t, start(t), dir)
		})
	}
}

var kinds = map[string]func(testing.TB) Host{
	"agent":      func(t testing.TB) Host { return startAgent(t) },
	"disposable": func(t testing.TB) Host { return startAgent(t, "--disposable") },
}
