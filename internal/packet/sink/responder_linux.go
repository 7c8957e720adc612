package sink

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

// responder keeps the path to the sink open: it answers ARP and neighbour
// solicitations, and sends learning frames.
type responder struct {
	socket  *os.File
	stopped sync.WaitGroup
}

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
	if kinds == nil && c.Learn > 0 {
		return []uint16{0}
	}
	slices.Sort(kinds)
	return slices.Compact(kinds)
}

func openResponder(p *port.Port, c Config, kind uint16) (*responder, error) {
	fd, err := p.Socket()
	if err != nil {
		return nil, err
	}
	if kind == 0 {
		err = p.Bind(fd, 0)
	} else {
		err = listen(p, fd, kind)
	}
	r := &responder{socket: os.NewFile(uintptr(fd), p.Name)}
	var conn syscall.RawConn
	if err == nil {
		conn, err = r.socket.SyscallConn()
	}
	if err == nil {
		err = r.teach(p.MAC, c)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("answering on %s: %w", p.Name, err), r.close())
	}
	r.stopped.Go(func() { r.run(conn, p.MAC, c) })
	return r, nil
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
	return errors.Join(
		attachFilter(fd, filter),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_AUXDATA, 1),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20),
		// Solicitations go to a multicast group for each address.
		unix.SetsockoptPacketMreq(fd, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &unix.PacketMreq{Ifindex: int32(p.Index), Type: unix.PACKET_MR_ALLMULTI}),
		p.Bind(fd, kind))
}

const requestLen = 128

// teach sends a learning frame if they are wanted, and has the wait for
// requests end when the next is due.
func (r *responder) teach(mac frame.MAC, c Config) error {
	if c.Learn == 0 {
		return nil
	}
	err := r.socket.SetReadDeadline(time.Now().Add(c.Learn))
	if err == nil {
		r.send(frame.Learning(mac, c.LearnVLAN))
	}
	return err
}

// send may lose a frame as the wire may: the asker asks again, and another
// learning frame follows.
func (r *responder) send(b []byte) { r.socket.Write(b) }

func (r *responder) run(conn syscall.RawConn, mac frame.MAC, c Config) {
	request, control := make([]byte, requestLen), make([]byte, unix.CmsgSpace(int(unsafe.Sizeof(unix.TpacketAuxdata{}))))
	for {
		var n, controlLen int
		var failed error
		err := conn.Read(func(fd uintptr) bool {
			n, controlLen, _, _, failed = unix.Recvmsg(int(fd), request, control, 0)
			return failed != unix.EAGAIN
		})
		if errors.Is(err, os.ErrDeadlineExceeded) {
			if r.teach(mac, c) != nil {
				return
			}
			continue
		}
		if err != nil {
			return // closed
		}
		if failed != nil {
			continue // the port went down, and may come back
		}
		if reply := frame.Answer(request[:n], mac, c.Answer); reply != nil {
			var tag uint16
			if controlLen >= unix.CmsgLen(int(unsafe.Sizeof(unix.TpacketAuxdata{}))) {
				tag = (*unix.TpacketAuxdata)(unsafe.Pointer(&control[unix.CmsgLen(0)])).Vlan_tci
			}
			r.send(frame.Tagged(reply, tag))
		}
	}
}

func (r *responder) close() error {
	err := r.socket.Close()
	r.stopped.Wait()
	return err
}
