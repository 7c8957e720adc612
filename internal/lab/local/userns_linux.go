package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
)

// reexecuted marks the copy of Twice that Reexec started.
const reexecuted = "TWICE_USER_NAMESPACE"

const privilegeRemedy = "run Twice as root, or allow user namespaces " +
	"(sysctl user.max_user_namespaces; on Ubuntu, kernel.apparmor_restrict_unprivileged_userns=0)"

// Privileged reports whether this process may make namespaces and links. If
// not, Reexec is the way to a local lab.
func Privileged() bool {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN
	var caps [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	return err == nil && caps[0].Effective&needed == needed || os.Getenv(reexecuted) != ""
}

// inUserNamespace reports whether root here is less than the machine's root.
func inUserNamespace() bool {
	uids, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && strings.Join(strings.Fields(string(uids)), " ") != "0 0 4294967295"
}

// Reexec runs this command again as root of a new user namespace, and returns
// its exit status. A veth pair can only join namespaces with one owner, and a
// Go program, having threads, can't enter a user namespace by itself.
func Reexec(ctx context.Context, stdin io.Reader, stdout, stderr io.Writer) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stderr
	cmd.Env = append(os.Environ(), reexecuted+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		Pdeathsig:   unix.SIGKILL,
	}
	runtime.LockOSThread() // the death signal follows the thread, not the process
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return 0, fault.Unsupportedf("the local lab needs a user namespace, and the kernel refused one (%w); %s",
			errors.Unwrap(err), privilegeRemedy)
	}
	err = cmd.Wait()
	if status := cmd.ProcessState.ExitCode(); status >= 0 {
		return status, nil
	}
	return 0, fmt.Errorf("the run in its user namespace ended: %w", err)
}
