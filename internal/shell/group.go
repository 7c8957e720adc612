package shell

import (
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// Grace is how long a signalled process group has before it is killed.
const Grace = 2 * time.Second

// EndGroup sends sig to a process group, and SIGKILL to what remains after Grace.
func EndGroup(group int, sig syscall.Signal) {
	if group <= 1 { // to kill(2) these mean many more processes
		return
	}
	for _, sig := range []syscall.Signal{sig, syscall.SIGKILL} {
		if syscall.Kill(-group, sig) != nil {
			return
		}
		deadline := time.Now().Add(Grace)
		for pause := 200 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, 50*time.Millisecond) {
			time.Sleep(pause)
			if !groupAlive(group) {
				return
			}
		}
	}
}

func groupAlive(group int) bool {
	return syscall.Kill(-group, 0) == nil && !onlyZombies(group)
}

// leaders are the shells whose exit status a Process is waiting for, which
// ReapOrphans must leave alone.
var leaders struct {
	starting sync.RWMutex // held for reading from a fork until its pid is in pids
	pids     sync.Map
}

func startLeader(cmd *exec.Cmd) error {
	leaders.starting.RLock()
	defer leaders.starting.RUnlock()
	if err := cmd.Start(); err != nil {
		return err
	}
	leaders.pids.Store(cmd.Process.Pid, nil)
	return nil
}

func forgetLeader(pid int) { leaders.pids.Delete(pid) }
