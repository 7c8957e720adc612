package host

import (
	"syscall"
	"testing"

	"twice/internal/testenv"
)

func TestFirstProcessReapsOrphans(t *testing.T) {
	testenv.Root(t)
	cmd := agentCommand(t, "--disposable")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	a := must(Start(t.Context(), "dut", cmd))(t)
	defer a.Close()
	for range 20 {
		// Even a zombie can be signalled.
		orphan := must(Output(t.Context(), a, "sleep 0.01 & printf $!"))(t)
		eventually(t, "the orphan is reaped", func() bool {
			o := run(t, a, Command{Script: "kill -0 " + string(orphan)})[0]
			if o.Exit < 0 {
				t.Fatalf("the reaper took a script's status: %+v", o)
			}
			return o.Exit != 0
		})
	}
}
