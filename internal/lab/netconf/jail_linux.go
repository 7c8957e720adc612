package netconf

import (
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"twice/internal/plan/device"
)

// makeJail moves ports into a new network namespace, which lasts until Reset.
func (s *service) makeJail(ports []string) error {
	var jail *os.File
	err := elsewhere(func() error { return unix.Unshare(unix.CLONE_NEWNET) }, func() error {
		lo, err := find("lo")
		if err == nil {
			err = netlink.LinkSetUp(lo)
		}
		if err == nil {
			jail, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.jail = jail
	s.mu.Unlock()
	for _, name := range ports {
		port, err := find(name)
		if err == nil {
			err = netlink.LinkSetNsFd(port, int(jail.Fd()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// inJail runs f where the ports are: in the jail that the agent or sh made, if
// there is one. Programs that f starts run there too.
func (s *service) inJail(f func() error) error {
	s.mu.Lock()
	jail := s.jail
	s.mu.Unlock()
	if jail == nil {
		if jail = namedJail(); jail == nil {
			return f()
		}
		defer jail.Close()
	}
	enter := func() error {
		return os.NewSyscallError("entering the device's jail", netns.Set(netns.NsHandle(jail.Fd())))
	}
	return elsewhere(enter, f)
}

// namedJail opens the jail that sh made for this host, or returns nil.
func namedJail() *os.File {
	var own unix.Stat_t
	if unix.Stat("/proc/thread-self/ns/net", &own) != nil {
		return nil
	}
	jail, err := os.Open(device.JailPath(own.Ino))
	if err != nil {
		return nil
	}
	// The file can outlast its mount, and a later host then be given the inode in its name.
	var system unix.Statfs_t
	if unix.Fstatfs(int(jail.Fd()), &system) == nil && system.Type != unix.NSFS_MAGIC {
		jail.Close()
		return nil
	}
	return jail
}

// elsewhere runs f on a thread that enter has moved to another network namespace.
func elsewhere(enter, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		if err = enter(); err == nil {
			err = f()
		}
		if netns.Set(home) == nil { // else the thread must die with the goroutine
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}
