// Package sched places threads on CPUs, and reads the scheduler's account of them.
package sched

import "runtime"

// MakeRoom lets so many busy threads run at once, beside all else. Go counts only the
// CPUs that the process started on, which leaves out those that isolcpus set apart.
func MakeRoom(threads int) {
	const others = 3
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), threads+others))
}
