package shell

import (
	"bytes"
	"context"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"twice/internal/base/sched"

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
	pids, _ = sched.Processes() // liveGroups makes up for a list that is short
	return pids
}

// liveGroups returns the groups of a session that have a living process. Zombies
// don't count: in a container whose first process reaps nothing, they stay for ever.
func liveGroups(leader int) (groups []int) {
	seen, visible := false, ownProc()
	for _, pid := range processes() {
		if sid, err := unix.Getsid(pid); err != nil || sid != leader {
			continue
		}
		seen = true
		group, err := unix.Getpgid(pid)
		if err == nil && group > 1 && !slices.Contains(groups, group) && !(visible && zombie(pid)) {
			groups = append(groups, group)
		}
	}
	if !seen && syscall.Kill(-leader, 0) == nil { // the list of processes may be of no use
		return []int{leader}
	}
	return groups
}

func zombie(pid int) bool {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	const state, threads = 0, 17 // a first thread may end before the others
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	return len(fields) > threads && string(fields[state]) == "Z" && string(fields[threads]) == "1"
}
