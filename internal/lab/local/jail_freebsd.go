package local

import (
	"context"
	"encoding/binary"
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
	return 0, fault.Unsupportedf("on FreeBSD the local lab is made of jails, which takes root; " +
		"run Twice as root, or name other hosts with --lab")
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
	const fresh, inherit, mostHosts = 1, 2, 8
	outer := !strings.Contains(p.Jail, ".")
	var children int32
	if outer {
		children = mostHosts
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	err = enterNewJail(map[string][]byte{
		"name":           cString(p.Jail),
		"vnet":           cInt(fresh),
		"host":           cInt(inherit),
		"children.max":   cInt(children),
		"enforce_statfs": cInt(0),
	})
	if err != nil {
		return err
	}
	innermost = !outer
	// Entering a jail moves a process to its root.
	if err := os.Chdir(dir); err != nil {
		return err
	}
	if len(p.CPUs) == 0 {
		return nil
	}
	return sched.ConfineProcess(p.CPUs)
}

func cString(s string) []byte { return append([]byte(s), 0) }
func cInt(n int32) []byte     { return binary.NativeEndian.AppendUint32(nil, uint32(n)) }

// enterNewJail calls jail_set(2), which takes names and values in turn.
func enterNewJail(parameters map[string][]byte) error {
	const create, attach = 0x01, 0x04
	var vector []unix.Iovec
	add := func(name string, value []byte) {
		for _, b := range [][]byte{cString(name), value} {
			v := unix.Iovec{Base: &b[0]}
			v.SetLen(len(b))
			vector = append(vector, v)
		}
	}
	for name, value := range parameters {
		add(name, value)
	}
	complaint := make([]byte, 256)
	add("errmsg", complaint)
	_, _, errno := unix.Syscall(unix.SYS_JAIL_SET,
		uintptr(unsafe.Pointer(&vector[0])), uintptr(len(vector)), create|attach)
	if errno != 0 {
		return fmt.Errorf("can't make a jail (%w) %s; that takes a kernel with 'options VIMAGE', and no jail around Twice",
			errno, unix.ByteSliceToString(complaint))
	}
	return nil
}

// Leave ends what steps have left in this process's jail, which would keep it in being.
func Leave() {
	// In an outer jail, "all processes" would include agents that are still cleaning up.
	if innermost {
		unix.Kill(-1, unix.SIGKILL)
	}
}

func checkJails() error {
	if _, err := unix.SysctlUint32("kern.features.vimage"); errors.Is(err, unix.ENOENT) {
		return fault.Unsupportedf("the local lab needs vnet jails, which this kernel lacks; " +
			"build it with 'options VIMAGE', or name other hosts with --lab")
	}
	return nil
}
