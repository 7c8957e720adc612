package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
	"twice/internal/base/sched"
	"twice/internal/lab/host"
)

// Privileged reports whether this process may make jails.
func Privileged() bool { return os.Geteuid() == 0 }

// Reexec fails, as FreeBSD has no jails for other users.
func Reexec(context.Context, io.Reader, io.Writer, io.Writer) (int, error) {
	return 0, fault.Unsupportedf("on FreeBSD the local lab is made of jails, which takes root; run Twice as root, or name other hosts with --lab")
}

// spawn starts an agent, which makes a jail for itself if it is given a name. The
// kernel removes that jail when its last process ends, for whatever reason.
func spawn(ctx context.Context, role, jail string, cpus []int) (*host.Agent, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self, "agent", "--disposable")
	if jail != "" {
		cmd.Args = append(cmd.Args, "--namespace", "--jail", jail)
	}
	for _, cpu := range cpus {
		cmd.Args = append(cmd.Args, fmt.Sprint("--cpus=", cpu))
	}
	return host.Start(ctx, role, cmd)
}

// innermost is set once this process is in a jail of its own making, with no other inside it.
var innermost bool

// Settle moves this process into a new jail with a network stack of its own and the machine's files.
func Settle(p Place) error {
	const create, attach, fresh, inherit, mostHosts = 0x01, 0x04, 1, 2, 8
	number := func(n int32) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(&n)), 4) }
	complaint := make([]byte, 256)
	parameters := map[string][]byte{
		"name": append([]byte(p.Jail), 0), "errmsg": complaint, "vnet": number(fresh), "host": number(inherit),
		"children.max": number(0), "enforce_statfs": number(0),
	}
	outer := !strings.Contains(p.Jail, ".")
	if outer {
		parameters["children.max"] = number(mostHosts)
	}
	var vector []unix.Iovec
	for key, value := range parameters {
		for _, b := range [][]byte{append([]byte(key), 0), value} {
			vector = append(vector, unix.Iovec{Base: &b[0]})
			vector[len(vector)-1].SetLen(len(b))
		}
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	if _, _, errno := unix.Syscall(unix.SYS_JAIL_SET, uintptr(unsafe.Pointer(&vector[0])), uintptr(len(vector)), create|attach); errno != 0 {
		return fmt.Errorf("can't make a jail (%w) %s; that takes a kernel with 'options VIMAGE', and no jail around Twice", errno, unix.ByteSliceToString(complaint))
	}
	innermost = !outer
	if err = os.Chdir(dir); err == nil && len(p.CPUs) > 0 {
		err = sched.ConfineProcess(p.CPUs)
	}
	return err
}

// Leave ends what steps have left in this process's jail, which would keep it in being.
func Leave() {
	if innermost { // so that "all processes" are only those, and no agent that is still cleaning up
		unix.Kill(-1, unix.SIGKILL)
	}
}

func checkJails() error {
	if _, err := unix.SysctlUint32("kern.features.vimage"); errors.Is(err, unix.ENOENT) {
		return fault.Unsupportedf("the local lab needs vnet jails, which this kernel lacks; build it with 'options VIMAGE', or name other hosts with --lab")
	}
	return nil
}
