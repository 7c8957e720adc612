//go:build !linux

package traffic

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os/exec"
	"regexp"
)

var listedMAC = regexp.MustCompile(`([0-9a-f]{2}:){5}[0-9a-f]{2}`)

// askFor returns a neighbour's MAC address if the host knows it, and else has the host ask.
func askFor(ctx context.Context, n neighbour) (mac string, err error) {
	tool := "/usr/sbin/arp"
	if n.Addr.Is6() {
		tool = "/usr/sbin/ndp"
	}
	listing, err := exec.CommandContext(ctx, tool, "-n", n.Addr.String()).Output()
	if _, unknown := errors.AsType[*exec.ExitError](err); !unknown && err != nil {
		return "", err
	}
	if mac := listedMAC.Find(listing); mac != nil {
		return string(mac), nil
	}
	const discard = 9
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(n.Addr, discard)))
	if err != nil {
		return "", err
	}
	conn.Write(nil) // which fails while the neighbour is silent
	return "", conn.Close()
}
