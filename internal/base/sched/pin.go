package sched

import (
	"fmt"
	"runtime"
	"strings"
	"sync"

	"twice/internal/base/fault"
)

// Pin keeps the calling goroutine on one thread, and that on the given CPUs if
// there are any, until unpin is called.
func Pin(cpus ...int) (unpin func(), err error) {
	runtime.LockOSThread()
	if len(cpus) == 0 {
		return runtime.UnlockOSThread, nil
	}
	restore, err := move(cpus)
	if err != nil {
		runtime.UnlockOSThread()
		return nil, fault.Inputf("can't run on CPU %s (%v); name one that is online and open to this process",
			strings.Trim(fmt.Sprint(cpus), "[]"), err)
	}
	return func() {
		// A thread that stays pinned stays locked too, and ends with its goroutine.
		if restore() == nil {
			runtime.UnlockOSThread()
		}
	}, nil
}

// Go runs f in a group, pinned to cpus. It returns when the thread is pinned, or says why it can't be.
func Go(group *sync.WaitGroup, cpus []int, f func()) error {
	pinned := make(chan error)
	group.Go(func() {
		unpin, err := Pin(cpus...)
		pinned <- err
		if err == nil {
			defer unpin()
			f()
		}
	})
	return <-pinned
}
