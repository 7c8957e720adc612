package sched

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Processes returns the ids of all processes that /proc shows, in order.
func Processes() ([]int, error) { return ids("/proc") }

// Threads returns the ids of a process's threads, in order.
func Threads(pid int) ([]int, error) { return ids(fmt.Sprintf("/proc/%d/task", pid)) }

func ids(path string) (list []int, err error) {
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil {
			list = append(list, id)
		}
	}
	slices.Sort(list)
	return list, err
}

// Time sums how long threads have run, and waited for a CPU.
func Time(threads []int) (ran, waited time.Duration, err error) {
	for _, thread := range threads {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/schedstat", thread))
		if err != nil {
			return 0, 0, err
		}
		r, w := parseAccount(stat)
		ran, waited = ran+r, waited+w
	}
	return ran, waited, nil
}

// parseAccount allocates nothing, as a generator calls it between slices.
func parseAccount(stat []byte) (ran, waited time.Duration) {
	first, rest, _ := bytes.Cut(stat, []byte(" "))
	second, _, _ := bytes.Cut(rest, []byte(" "))
	r, _ := strconv.ParseInt(string(first), 10, 64)
	w, _ := strconv.ParseInt(string(second), 10, 64)
	return time.Duration(r), time.Duration(w)
}

// Account is that of the thread which opened it.
type Account int

// OpenAccount never fails: without an account, no wait is known.
func OpenAccount() Account {
	fd, _ := unix.Open("/proc/thread-self/schedstat", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return Account(fd)
}

// Time returns how long the calling thread has run, and waited for a CPU.
func (a Account) Time() (ran, waited time.Duration) {
	var stat [80]byte
	if n, err := unix.Pread(int(a), stat[:], 0); err == nil {
		_, waited = parseAccount(stat[:n])
	}
	// The file's own figure for a running thread is up to a tick old.
	var ts unix.Timespec
	unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &ts) // on failure, zero
	return time.Duration(ts.Nano()), waited
}

// Close releases the account.
func (a Account) Close() { unix.Close(int(a)) }
