//go:build !linux

package queues

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
)

// Read reads the counters of a port of this host.
func Read(ctx context.Context, port string) (Reading, error) {
	if runtime.GOOS != "freebsd" {
		return Reading{}, fault.Unsupportedf("per-queue counters can be read on Linux and FreeBSD only")
	}
	args := append([]string{"-i", "kern.cp_times"}, SysctlRoots(port)...)
	out, err := exec.CommandContext(ctx, "/sbin/sysctl", args...).Output()
	if err != nil {
		return Reading{}, fmt.Errorf("sysctl: %w", err)
	}
	return readingOfSysctls(port, string(out), clock.Now())
}
