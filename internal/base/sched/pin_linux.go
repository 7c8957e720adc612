package sched

import (
	"fmt"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
)

// Confine keeps a thread on cpus. Thread 0 is the caller's.
func Confine(thread int, cpus []int) error {
	if err := unix.SchedSetaffinity(thread, setOf(cpus)); err != nil {
		return fmt.Errorf("pinning a thread to CPUs %v: %w", cpus, err)
	}
	return nil
}

func setOf(cpus []int) *unix.CPUSet {
	set := new(unix.CPUSet)
	for _, cpu := range cpus {
		if cpu >= 0 {
			set.Set(cpu)
		}
	}
	return set
}

// Pin keeps the calling goroutine on one thread, and that on the given CPUs if
// there are any, until unpin is called.
func Pin(cpus ...int) (unpin func(), err error) {
	runtime.LockOSThread()
	if len(cpus) == 0 {
		return runtime.UnlockOSThread, nil
	}
	var before unix.CPUSet
	if err = unix.SchedGetaffinity(0, &before); err == nil {
		err = unix.SchedSetaffinity(0, setOf(cpus))
	}
	if err != nil {
		runtime.UnlockOSThread()
		return nil, fault.Inputf("can't run on CPU %s (%v); name one that is online and open to this process", strings.Trim(fmt.Sprint(cpus), "[]"), err)
	}
	return func() {
		// A thread that stays pinned stays locked too, and ends with its goroutine.
		if unix.SchedSetaffinity(0, &before) == nil {
			runtime.UnlockOSThread()
		}
	}, nil
}
