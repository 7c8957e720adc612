//go:build linux

// Package local tests the real binary in the local lab.
package local

import (
	"os"
	"testing"

	"twice/internal/cli"
	"twice/internal/summary"
	"twice/internal/testenv"
	"twice/internal/testenv/desk"
)

func TestMain(m *testing.M) {
	// A run inside this process starts this same binary as its agents.
	if len(os.Args) > 1 && os.Args[1] == "agent" {
		os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	m.Run()
}

// newDesk gives runs a folder for temporary files, so that isClear sees what they leave.
func newDesk(t testing.TB) *desk.Desk {
	testenv.Root(t)
	testenv.Tool(t, "nft")
	testenv.Binary(t) // before a benchmark's clock starts
	d := desk.New(t)
	d.Check(os.Mkdir(d.Path("tmp"), 0o777))
	d.Env = append(d.Env, "TMPDIR="+d.Path("tmp"))
	d.ProcAttr.Setpgid = true // as a shell's job is
	return d
}

func run(d *desk.Desk, experiment string, flags ...string) *desk.Job {
	d.Write("x.toml", experiment)
	return d.Start(append([]string{"run", "x.toml"}, flags...)...)
}

// measure runs an experiment to its end.
func measure(d *desk.Desk, experiment string, flags ...string) *summary.Summary {
	d.Helper()
	return run(d, experiment, append(flags, "--json")...).Exits(0).Summary()
}

// isClear waits until nothing is left of the desk's runs.
func isClear(d *desk.Desk) {
	d.Helper()
	d.Eventually("the run's processes end", func() bool { return len(d.Running()) == 0 })
	if left := d.Glob("tmp/*"); len(left) > 0 {
		d.Errorf("temporary files are left: %v", left)
	}
}
