package shell

import (
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// Grace is how long a signalled process group has before it is killed.
const Grace = 2 * time.Second

// EndGroup sends sig to a script's process group, and SIGKILL to what remains
// after Grace. On Linux that includes the other groups of its session, such as
// the one that timeout(1) makes.
func EndGroup(leader int, sig syscall.Signal) {
	if leader <= 1 { // to kill(2) these mean many more processes
		return
	}
	for _, sig := range []syscall.Signal{sig, syscall.SIGKILL} {
		for _, group := range liveGroups(leader) {
			syscall.Kill(-group, sig)
		}
		deadline := time.Now().Add(Grace)
		for pause := 200 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, 50*time.Millisecond) {
			time.Sleep(pause)
			if len(liveGroups(leader)) == 0 {
				return
			}
		}
	}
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
