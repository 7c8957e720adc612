package sched

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The arguments of cpuset_setaffinity(2).
const (
	levelWhich = 3
	thread     = 1
	process    = 2
	self       = ^uintptr(0)
)

// mask has a bit for each CPU.
type mask []uint64

func newMask(cpus []int) (mask, error) {
	size, err := unix.SysctlUint32("kern.sched.cpusetsize")
	if err != nil {
		return nil, os.NewSyscallError("sysctl kern.sched.cpusetsize", err)
	}
	m := make(mask, (size+7)/8)
	for _, cpu := range cpus {
		if cpu >= 0 && cpu < 64*len(m) {
			m[cpu/64] |= 1 << (cpu % 64)
		}
	}
	return m, nil
}

func (m mask) call(trap, which uintptr) error {
	if _, _, errno := unix.Syscall6(trap, levelWhich, which, self, uintptr(8*len(m)), uintptr(unsafe.Pointer(&m[0])), 0); errno != 0 {
		return errno
	}
	return nil
}

func current(which uintptr) (mask, error) {
	m, err := newMask(nil)
	if err != nil {
		return nil, err
	}
	return m, m.call(unix.SYS_CPUSET_GETAFFINITY, which)
}

func confine(which uintptr, cpus []int) error {
	m, err := newMask(cpus)
	if err != nil {
		return err
	}
	return m.call(unix.SYS_CPUSET_SETAFFINITY, which)
}

// move confines the calling thread, and returns what takes that back.
func move(cpus []int) (restore func() error, err error) {
	before, err := current(thread)
	if err == nil {
		err = confine(thread, cpus)
	}
	return func() error { return before.call(unix.SYS_CPUSET_SETAFFINITY, thread) }, err
}

// ConfineProcess keeps all threads of this process, and its children, on cpus.
func ConfineProcess(cpus []int) error {
	return os.NewSyscallError("cpuset_setaffinity", confine(process, cpus))
}

// Allowed returns the CPUs that this process may use.
func Allowed() (cpus []int, err error) {
	m, err := current(process)
	for cpu := range 64 * len(m) {
		if m[cpu/64]>>(cpu%64)&1 != 0 {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, os.NewSyscallError("cpuset_getaffinity", err)
}
