package netconf

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"

	"golang.org/x/net/route"
	"golang.org/x/sys/unix"
)

// Routes adds or removes those that a script of package device lists, a thousand times as fast as
// route(8) would. It repeats each line whose route it has added.
func Routes(list io.Reader, added io.Writer, remove bool) error {
	fd, err := unix.Socket(unix.AF_ROUTE, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("opening a routing socket", err)
	}
	defer unix.Close(fd)
	if err := unix.Shutdown(fd, unix.SHUT_RD); err != nil { // as each message would come back
		return os.NewSyscallError("shutdown", err)
	}
	lines := bufio.NewScanner(list)
	for lines.Scan() {
		message, err := routeMessage(lines.Text(), remove)
		if err == nil {
			_, err = unix.Write(fd, message)
		}
		if err == nil && !remove {
			_, err = fmt.Fprintln(added, lines.Text())
		}
		if err != nil && !(remove && err == unix.ESRCH) { // a route goes with its port's address
			return fmt.Errorf("route %s: %w", lines.Text(), err)
		}
	}
	return lines.Err()
}

// routeMessage takes route(8)'s words: -inet 192.0.2.0/24 198.19.0.2
func routeMessage(line string, remove bool) ([]byte, error) {
	words := append(strings.Fields(line), "", "", "")
	to, err := netip.ParsePrefix(words[1])
	if err != nil {
		return nil, err
	}
	via, err := netip.ParseAddr(words[2])
	if err != nil {
		return nil, err
	}
	mask, _ := netip.AddrFromSlice(net.CIDRMask(to.Bits(), to.Addr().BitLen()))
	m := route.RouteMessage{Version: unix.RTM_VERSION, Type: unix.RTM_ADD, Flags: unix.RTF_UP | unix.RTF_GATEWAY | unix.RTF_STATIC}
	if remove {
		m.Type = unix.RTM_DELETE
	}
	for _, addr := range []netip.Addr{unix.RTAX_DST: to.Addr(), unix.RTAX_GATEWAY: via, unix.RTAX_NETMASK: mask} {
		if addr.Is4() {
			m.Addrs = append(m.Addrs, &route.Inet4Addr{IP: addr.As4()})
		} else {
			m.Addrs = append(m.Addrs, &route.Inet6Addr{IP: addr.As16()})
		}
	}
	return m.Marshal()
}
