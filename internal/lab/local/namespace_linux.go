package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
	"twice/internal/base/sched"
	"twice/internal/lab/host"
	"twice/internal/packet/ethtool"
)

// Namespace is a host of a lab: an agent that is the first process of its own
// network, PID and mount namespaces. The agent ends when its owner's pipe
// closes, for whatever reason, and the kernel then removes all the rest.
type Namespace struct {
	Agent *host.Agent
	Pid   int
	// Links and Ethtool act inside the namespace.
	Links   *netlink.Handle
	Ethtool *ethtool.Tool
}

// Spawn starts a Namespace whose processes run on cpus, or without any where they like.
func Spawn(ctx context.Context, name string, cpus []int) (*Namespace, error) {
	// Not the binary's path, as a rebuild may replace that file during a run.
	cmd := exec.Command("/proc/self/exe", "agent", "--disposable", "--namespace")
	cmd.Args[0] = "twice"
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWNS}
	n := &Namespace{}
	err := onSpareThread(func() (err error) {
		if len(cpus) > 0 {
			err = sched.Confine(0, cpus) // the agent inherits this
		}
		if err == nil {
			n.Agent, err = host.Start(ctx, name, cmd)
		}
		return err
	})
	if err == nil {
		n.Pid = cmd.Process.Pid
		err = Inside(n.Pid, func() (err error) {
			if n.Links, err = netlink.NewHandle(unix.NETLINK_ROUTE); err == nil {
				n.Ethtool, err = ethtool.Open()
			}
			return err
		})
	}
	if err != nil {
		n.Close()
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENOSPC) {
			return nil, fault.Unsupportedf("can't make the lab's namespaces (%w); %s", err, privilegeRemedy)
		}
		return nil, err
	}
	return n, nil
}

// Close ends the agent and everything in its namespaces.
func (n *Namespace) Close() error {
	if n.Links != nil {
		n.Links.Close()
	}
	if n.Ethtool != nil {
		n.Ethtool.Close()
	}
	if n.Agent == nil {
		return nil
	}
	return n.Agent.Close()
}

// onSpareThread runs fn on a thread that ends with it, so fn may change the
// thread for good. Without root there is no way back from a namespace.
func onSpareThread(fn func() error) error {
	done := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- fn()
			return
		}
		// The main thread never ends. Holding it forces another.
		defer runtime.UnlockOSThread()
		done <- onSpareThread(fn)
	}()
	return <-done
}

// Settle prepares a new Namespace from the inside, before its agent serves.
func Settle(Place) error {
	if os.Getpid() != 1 {
		return errors.New("--namespace is for the agents that the local lab starts")
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("making the lab's mounts private: %w; %s", err, privilegeRemedy)
	}
	for dir, kind := range map[string]string{"/proc": "proc", "/sys": "sysfs"} {
		// A container that masks parts of these refuses fresh ones. The agent
		// manages without; only steps would see the outer ones.
		err := unix.Mount(kind, dir, kind, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
		if err != nil && err != unix.EPERM {
			return fmt.Errorf("mounting the lab's %s: %w", dir, err)
		}
	}
	// New ports must be done talking before the load starts, or their frames
	// would blur the ledger.
	err := SetNet(map[string]string{
		"ipv6/conf/default/accept_dad":                        "0",
		"ipv6/conf/default/router_solicitations":              "0",
		"ipv6/conf/default/mldv2_unsolicited_report_interval": "1",
		"ipv4/igmp_link_local_mcast_reports":                  "0",
	})
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}})
}

// SetNet sets sysctls of the calling thread's namespace, by their paths below net. It passes
// over those that the kernel lacks, tries all the others, and returns the first error.
func SetNet(values map[string]string) (first error) {
	for name, value := range values {
		err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
		if !errors.Is(err, fs.ErrNotExist) {
			first = cmp.Or(first, err)
		}
	}
	return first
}

// Leave has nothing to do, as the kernel ends a namespace's processes with its first.
func Leave() {}
