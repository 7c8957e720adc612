package sched

import (
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Confine keeps a thread on cpus. Thread 0 is the caller's.
func Confine(thread int, cpus []int) error {
	if err := unix.SchedSetaffinity(thread, setOf(cpus)); err != nil {
		return fmt.Errorf("pinning a thread to CPUs %v: %w", cpus, err)
	}
	return nil
}

// Hasten gives a thread short time slices, with which it takes the core as soon as it
// wakes, as an interrupt would. Its share stays the same. Kernels before 6.12 ignore that.
func Hasten(thread int) {
	// A refusal only leaves the thread as it was, and its waits still show in its account.
	unix.SchedSetAttr(thread, &unix.SchedAttr{Policy: unix.SCHED_NORMAL, Runtime: uint64(100 * time.Microsecond)}, 0)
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

// Stay is Pin for the CPU that the goroutine is on.
func Stay() (unpin func(), err error) {
	var cpu uint32
	unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
	if unpin, err = Pin(int(cpu)); err != nil {
		return func() {}, err
	}
	return unpin, nil
}

// move confines the calling thread, and returns what takes that back.
func move(cpus []int) (restore func() error, err error) {
	var before unix.CPUSet
	if err = unix.SchedGetaffinity(0, &before); err == nil {
		err = unix.SchedSetaffinity(0, setOf(cpus))
	}
	return func() error { return unix.SchedSetaffinity(0, &before) }, err
}
