package local

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Inside runs fn in the network namespace of a process. What fn opens stays there.
func Inside(pid int, fn func() error) error {
	ns, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return err
	}
	defer ns.Close()
	return onSpareThread(func() error {
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("setns", err)
		}
		return fn()
	})
}
