package trace

import (
	"encoding/binary"
	"fmt"
	"os"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"twice/internal/packet/port"
)

var families = map[byte]string{
	unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6",
	unix.NFPROTO_NETDEV: "netdev", unix.NFPROTO_BRIDGE: "bridge", unix.NFPROTO_ARP: "arp",
}

// attributes are those of a message of nftables, by type.
type attributes map[uint16][]byte

func parse(b []byte) attributes {
	all := attributes{}
	list, _ := nl.ParseRouteAttr(b) // the kernel's are well formed
	for _, a := range list {
		all[a.Attr.Type&nl.NLA_TYPE_MASK] = a.Value
	}
	return all
}

func (a attributes) text(kind uint16) string { return unix.ByteSliceToString(a[kind]) }

// number is 0 for an attribute that is absent.
func (a attributes) number(kind uint16) uint64 {
	var b [8]byte
	copy(b[max(0, len(b)-len(a[kind])):], a[kind])
	return binary.BigEndian.Uint64(b[:])
}

// listChains returns those that have rules. The kernel lists a chain's rules together and in order.
func listChains() (chains []Chain, err error) {
	messages, err := port.Whole(func() ([][]byte, error) {
		request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP)
		request.AddData(new(nl.Nfgenmsg))
		return request.Execute(unix.NETLINK_NETFILTER, 0)
	})
	if err != nil {
		return nil, fmt.Errorf("listing the rules of nftables: %w", err)
	}
	for _, m := range messages {
		a := parse(m[nl.SizeofNfgenmsg:])
		id := ChainID{Family: families[m[0]], Table: a.text(unix.NFTA_RULE_TABLE), Name: a.text(unix.NFTA_RULE_CHAIN)}
		if len(chains) == 0 || chains[len(chains)-1].ChainID != id {
			chains = append(chains, Chain{ChainID: id})
		}
		last := &chains[len(chains)-1]
		last.Handles = append(last.Handles, a.number(unix.NFTA_RULE_HANDLE))
	}
	return chains, nil
}

// subscribe opens a socket for the steps of traced packets.
func subscribe() (int, error) {
	const room = 32 << 20 // for thousands of rules that match
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
	if err != nil {
		return closed, os.NewSyscallError("opening netlink", err)
	}
	// Only the machine's root may pass the usual bound. Too little room shows in readSteps.
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, room) != nil {
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, room)
	}
	err = unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: 1 << (unix.NFNLGRP_NFTRACE - 1)})
	return fd, os.NewSyscallError("listening to nftables", err)
}

// Listener hears the steps of traced packets in the namespace where it was made.
type Listener struct {
	Chains []Chain
	fd     int
}

// Listen also lists the chains.
func Listen() (l *Listener, err error) {
	l = new(Listener)
	if l.fd, err = subscribe(); err == nil {
		l.Chains, err = listChains()
	}
	return l, err
}

// Steps returns those since the last call, without their Out.
func (l *Listener) Steps() ([]Step, error) {
	return readSteps(l.fd, func(int) string { return "" })
}

// Close may follow a Listen that failed.
func (l *Listener) Close() { unix.Close(l.fd) }

func readSteps(fd int, link func(index int) string) (steps []Step, err error) {
	for b := make([]byte, 8<<10); ; { // the kernel makes none larger
		n, err := unix.Read(fd, b)
		if err == unix.EAGAIN {
			return steps, nil
		}
		if err == unix.ENOBUFS {
			return nil, fmt.Errorf("the probe matched more rules than can be followed here; run as root, or raise net.core.rmem_max")
		}
		if err != nil {
			return nil, os.NewSyscallError("reading the probe's steps", err)
		}
		messages, _ := syscall.ParseNetlinkMessage(b[:n])
		for _, m := range messages {
			steps = append(steps, stepOf(m.Data, link))
		}
	}
}

func stepOf(message []byte, link func(index int) string) Step {
	a := parse(message[nl.SizeofNfgenmsg:])
	verdict := parse(a[unix.NFTA_TRACE_VERDICT])
	s := Step{
		Chain:  ChainID{Family: families[message[0]], Table: a.text(unix.NFTA_TRACE_TABLE), Name: a.text(unix.NFTA_TRACE_CHAIN)},
		Handle: a.number(unix.NFTA_TRACE_RULE_HANDLE),
		Policy: a.number(unix.NFTA_TRACE_TYPE) == unix.NFT_TRACETYPE_POLICY,
		Target: verdict.text(unix.NFTA_VERDICT_CHAIN),
	}
	code := int32(verdict.number(unix.NFTA_VERDICT_CODE))
	if s.Policy {
		code, s.Handle = int32(a.number(unix.NFTA_TRACE_POLICY)), 0
	}
	s.Verdict = verdictOf(code)
	if index := a.number(unix.NFTA_TRACE_OIF); index != 0 {
		s.Out = link(int(index))
	}
	return s
}

func verdictOf(code int32) Verdict {
	const drop, accept, mask = 0, 1, 0xff // the upper bits hold an errno or a queue's number
	switch {
	case code == unix.NFT_JUMP:
		return Jump
	case code == unix.NFT_GOTO:
		return Goto
	case code == unix.NFT_RETURN:
		return Return
	case code == unix.NFT_CONTINUE, code == unix.NFT_BREAK:
		return Continue
	case code&mask == drop:
		return Drop
	case code&mask == accept:
		return Accept
	}
	return Taken
}
