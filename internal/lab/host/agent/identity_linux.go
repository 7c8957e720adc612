package agent

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// BootID returns a name for this boot of this machine, or "" if it has none.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
}

// networkSuffix tells apart the network namespaces that share a disk. The first
// gets none, as its number may change with the kernel.
func networkSuffix() string {
	if _, err := os.Stat("/proc/sys/net/core/netdev_max_backlog"); err == nil {
		return "" // only the first namespace has this file
	}
	// A cookie is never used twice in one boot, but an inode number is.
	if fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err == nil {
		defer unix.Close(fd)
		if cookie, err := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE); err == nil {
			return fmt.Sprint("@", cookie)
		}
	}
	var st unix.Stat_t
	unix.Stat("/proc/self/ns/net", &st)
	return fmt.Sprint("@", st.Ino)
}

// pidSpace names the namespace in which this process's ids mean something.
func pidSpace() string {
	name, _ := os.Readlink("/proc/self/ns/pid")
	return name
}

func processAge(pid int) (age time.Duration, known bool) {
	const tick = 10 * time.Millisecond // USER_HZ
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	var uptime unix.Timespec
	if len(fields) < 20 || unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return 0, false
	}
	started, err := strconv.ParseInt(fields[19], 10, 64)
	return time.Duration(uptime.Nano()) - time.Duration(started)*tick, err == nil
}
