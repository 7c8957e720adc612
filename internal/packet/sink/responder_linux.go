package sink

import (
	"errors"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/packet/ether"
	"twice/internal/packet/port"
)

// listenFor returns the Ethernet types that need a responder. Only a socket for
// all types learns a frame's tag, but its filter runs for each marked frame too.
func listenFor(c Config) (kinds []uint16) {
	for _, p := range c.Answer {
		switch {
		case !c.Untagged:
			kinds = append(kinds, unix.ETH_P_ALL)
		case p.Addr().Is4():
			kinds = append(kinds, unix.ETH_P_ARP)
		default:
			kinds = append(kinds, unix.ETH_P_IPV6)
		}
	}
	if kinds == nil && (c.Learn > 0 || !c.Untagged) {
		return []uint16{0}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

func (s *Sink) respond(p *port.Port, c Config) error {
	for _, kind := range listenFor(c) {
		fd, err := p.Socket()
		if err != nil {
			return err
		}
		if kind == 0 {
			err = p.Bind(fd, 0)
		} else {
			err = listen(p, fd, kind)
		}
		if err == nil && !c.Untagged { // for as long as the socket is open
			promiscuous := unix.PacketMreq{Ifindex: int32(p.Index), Type: unix.PACKET_MR_PROMISC}
			err = unix.SetsockoptPacketMreq(fd, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &promiscuous)
		}
		if err != nil {
			return errors.Join(err, unix.Close(fd))
		}
		if err := s.addResponder(fd, p.MAC, c, newListener(fd)); err != nil {
			return err
		}
		c.Learn = 0 // the first sends the learning frames
	}
	return nil
}

func newListener(fd int) listener {
	const auxLen = int(unsafe.Sizeof(unix.TpacketAuxdata{}))
	request, control := make([]byte, requestLen), make([]byte, unix.CmsgSpace(auxLen))
	return func(each func([]byte, uint16)) {
		n, controlLen, _, _, err := unix.Recvmsg(fd, request, control, 0)
		if err != nil { // as when the port went down, and it may come back
			return
		}
		var tag uint16
		if controlLen >= unix.CmsgLen(auxLen) {
			tag = (*unix.TpacketAuxdata)(unsafe.Pointer(&control[unix.CmsgLen(0)])).Vlan_tci
		}
		each(request[:n], tag)
	}
}

// listen binds the socket, with a filter that picks ARP and ICMPv6.
func listen(p *port.Port, fd int, kind uint16) error {
	const (
		loadHalf = unix.BPF_LD | unix.BPF_H | unix.BPF_ABS
		loadByte = unix.BPF_LD | unix.BPF_B | unix.BPF_ABS
		ifEqual  = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	)
	filter := []unix.SockFilter{
		{Code: loadHalf, K: ether.Header - 2},
		{Code: ifEqual, K: unix.ETH_P_ARP, Jt: 3},
		{Code: ifEqual, K: unix.ETH_P_IPV6, Jf: 3},
		{Code: loadByte, K: ether.Header + 6},
		{Code: ifEqual, K: unix.IPPROTO_ICMPV6, Jf: 1},
		{Code: unix.BPF_RET, K: requestLen},
		{Code: unix.BPF_RET, K: 0},
	}
	// Solicitations go to a multicast group for each address.
	allGroups := unix.PacketMreq{Ifindex: int32(p.Index), Type: unix.PACKET_MR_ALLMULTI}
	return errors.Join(
		port.SetFilter(fd, filter),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20),
		unix.SetsockoptPacketMreq(fd, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &allGroups),
		p.Bind(fd, kind))
}
