//go:build !linux

package agent

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// BootID returns a name for this boot of this machine, or "" if it has none.
func BootID() string {
	// FreeBSD's, then macOS's. The boot time comes last: setting the clock moves it.
	for _, name := range []string{"kern.boot_id", "kern.bootsessionuuid"} {
		if id, err := unix.SysctlRaw(name); err == nil && len(id) > 0 {
			return fmt.Sprintf("%x", id)
		}
	}
	booted, err := unix.SysctlTimeval("kern.boottime")
	if err != nil {
		return ""
	}
	name, _ := os.Hostname()
	return fmt.Sprintf("%s-%d", name, booted.Sec)
}

// networkSuffix tells apart the jails that share a disk.
func networkSuffix() string {
	if jailed, _ := unix.SysctlUint32("security.jail.jailed"); jailed != 0 {
		name, _ := os.Hostname()
		return fmt.Sprintf("@%x", name)
	}
	return ""
}

func pidSpace() string { return "" }

func processAge(pid int) (age time.Duration, known bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "/bin/ps", "-o", "etime=", "-p", strconv.Itoa(pid)).Output()
	// [[days-]hours:]minutes:seconds
	parts := strings.FieldsFunc(string(out), func(r rune) bool { return r < '0' || r > '9' })
	units := []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second}
	if err != nil || len(parts) < 2 || len(parts) > len(units) {
		return 0, false
	}
	for i, unit := range units[len(units)-len(parts):] {
		n, _ := strconv.Atoi(parts[i])
		age += time.Duration(n) * unit
	}
	return age, true
}
