package shell

import (
	"bytes"
	"context"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ReapOrphans does init's duty until ctx ends. It takes no exit status that
// os/exec waits for: scripts run in sessions of their own, so a dead child
// outside this process's session that leads no script is an orphan.
func ReapOrphans(ctx context.Context) {
	died := make(chan os.Signal, 1)
	signal.Notify(died, syscall.SIGCHLD)
	defer signal.Stop(died)
	session, _ := unix.Getsid(0)
	for {
		select {
		case <-ctx.Done():
			return
		case <-died:
		}
		// Most deaths are scripts', and by now those have been collected.
		time.Sleep(time.Millisecond)
		var info unix.Siginfo
		if unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil || info.Signo == 0 {
			continue
		}
		leaders.starting.Lock()
		for _, pid := range processes() {
			_, leader := leaders.pids.Load(pid)
			if sid, err := unix.Getsid(pid); err == nil && sid != session && !leader {
				unix.Wait4(pid, nil, unix.WNOHANG, nil)
			}
		}
		leaders.starting.Unlock()
	}
}

// ownProc reports whether /proc shows this process's PID namespace.
func ownProc() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
}

// processes returns the ids of all processes, and possibly more.
func processes() (pids []int) {
	if !ownProc() {
		// A namespace hands out ids in order, and this file is the reader's own.
		text, _ := os.ReadFile("/proc/sys/kernel/ns_last_pid")
		last, _ := strconv.Atoi(string(bytes.TrimSpace(text)))
		for pid := 2; pid <= last; pid++ {
			pids = append(pids, pid)
		}
		return pids
	}
	entries, _ := os.ReadDir("/proc")
	for _, e := range entries {
		if pid, err := strconv.Atoi(e.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// onlyZombies reports whether every member of a group is dead. In a container
// whose first process reaps nothing, kill(2) goes on finding them for ever.
func onlyZombies(group int) bool {
	if !ownProc() {
		return false
	}
	found := false
	for _, pid := range processes() {
		if pgid, err := unix.Getpgid(pid); err != nil || pgid != group {
			continue
		}
		stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
		if err == nil && !bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" Z")) {
			return false
		}
		found = true
	}
	return found
}
