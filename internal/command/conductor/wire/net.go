package wire

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

// Dial connects from the given address where that is possible, because each end
// knows the other by the address in the player file. Behind NAT it is not.
func Dial(ctx context.Context, from net.IP, to string, timeout time.Duration) (*net.TCPConn, error) {
	d := net.Dialer{Timeout: timeout, LocalAddr: &net.TCPAddr{IP: from}}
	conn, err := d.DialContext(ctx, "tcp", to)
	if _, otherFamily := errors.AsType[*net.AddrError](err); otherFamily || errors.Is(err, syscall.EADDRNOTAVAIL) {
		d.LocalAddr = nil
		conn, err = d.DialContext(ctx, "tcp", to)
	}
	if err != nil {
		return nil, err
	}
	// A retried connection to a free port of this machine can meet itself.
	if conn.LocalAddr().String() == conn.RemoteAddr().String() {
		conn.Close()
		return nil, syscall.ECONNREFUSED
	}
	return conn.(*net.TCPConn), nil
}

// Address returns the IP address of a TCP endpoint, in a form fit to compare.
func Address(a net.Addr) netip.Addr { return a.(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("") }

// Resolve returns a host's addresses in the form of Address. IPv4 comes first,
// since Conductor listens on nothing else.
func Resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i, a := range found {
		found[i] = a.Unmap().WithZone("")
	}
	slices.SortStableFunc(found, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return found, err
}

// Hangup reports whether err only says that the connection has ended.
func Hangup(err error) bool {
	ends := []error{io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, syscall.ECONNRESET, syscall.EPIPE}
	return slices.ContainsFunc(ends, func(end error) bool { return errors.Is(err, end) })
}
