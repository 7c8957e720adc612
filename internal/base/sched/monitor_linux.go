package sched

import (
	"fmt"
	"os"
)

// CalmMonitor lets the Go runtime's monitor, which is the first thread that it starts,
// oversleep by 5 ms. After each call that an agent serves, it would else wake
// some fifty times within 10 ms, on a core that is being measured.
func CalmMonitor() {
	if threads, _ := Threads(os.Getpid()); len(threads) > 1 && threads[0] == os.Getpid() {
		// That takes CAP_SYS_NICE. Without it the waits still show in the accounts.
		os.WriteFile(fmt.Sprintf("/proc/%d/timerslack_ns", threads[1]), []byte("5000000"), 0)
	}
}
