package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
)

// Reserve takes n of the cores, or all if there are fewer, and keeps other runs
// of Twice off them until release. It waits while they are taken.
func Reserve(ctx context.Context, n int, progress io.Writer) (cpus []int, release func(), err error) {
	cores, err := Cores()
	if err != nil {
		return nil, nil, err
	}
	n = min(n, len(cores))
	for waited := false; ; waited = true {
		// From the top, as CPU 0 has most of a machine's chores.
		for end := len(cores); end >= n; end -= n {
			cpus = cores[end-n : end]
			if release, err = lock(lockDirs(cpus), unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
				return cpus, release, err
			}
		}
		if !waited && progress != nil {
			fmt.Fprintln(progress, "Waiting for another run of Twice to free the cores.")
		}
		if err := clock.Sleep(ctx, 250*time.Millisecond); err != nil {
			return nil, nil, err
		}
	}
}

// lock locks folders that the system has anyway. Any user can, it leaves no file behind, and it
// ends with its owner.
func lock(dirs []string, flags int) (release func(), err error) {
	var held []*os.File
	release = func() {
		for _, f := range held {
			// A child between fork and exec shares the lock, so closing is not enough.
			unix.Flock(int(f.Fd()), unix.LOCK_UN)
			f.Close()
		}
	}
	for _, dir := range dirs {
		f, err := os.Open(dir)
		if err == nil {
			held = append(held, f)
			err = unix.Flock(int(f.Fd()), unix.LOCK_EX|flags)
		}
		if err != nil {
			release()
			return nil, fmt.Errorf("reserving cores: %w", err)
		}
	}
	return release, nil
}
