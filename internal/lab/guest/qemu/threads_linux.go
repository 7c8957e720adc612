package qemu

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/base/sched"
)

func (m *Machine) pin() error {
	threads, err := sched.Threads(m.Pid)
	for _, thread := range threads {
		cpus := m.cpus.IO
		if i := slices.Index(m.vcpus, thread); i >= 0 {
			cpus = m.cpus.Guest[i%len(m.cpus.Guest):][:1]
		}
		if err := sched.Confine(thread, cpus); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("QEMU: %w", err)
		}
	}
	return err
}

// Time returns how long the guest's cores have run it, and how long other work
// kept it waiting for them, as means over those cores.
func (m *Machine) Time() (ran, waited time.Duration, err error) {
	threads := slices.Compact(slices.Clone(m.vcpus))
	cores := min(len(threads), len(m.cpus.Guest))
	if slices.Contains(m.cpus.Guest, m.cpus.IO[0]) {
		threads = append(threads, m.Pid)
	}
	if ran, waited, err = sched.Time(threads); err != nil {
		return 0, 0, err
	}
	if len(threads) > cores {
		// Threads that share a core wait for each other, so ask what else it did.
		busy, err := busyTime(m.cpus.Guest[:cores])
		if err != nil {
			return 0, 0, err
		}
		waited = busy - ran
	}
	return ran / time.Duration(cores), waited / time.Duration(cores), nil
}

// busyTime sums the time for which cpus were not idle, from an arbitrary start.
func busyTime(cpus []int) (busy time.Duration, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	stat, err := proc.Stat()
	for _, cpu := range cpus {
		c := stat.CPU[int64(cpu)]
		// Idle time is measured, where the others may only be sampled.
		busy += time.Duration(clock.Now()) - time.Duration((c.Idle+c.Iowait)*float64(time.Second))
	}
	return busy, err
}
