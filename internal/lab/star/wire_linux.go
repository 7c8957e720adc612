package star

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"twice/internal/packet/ether"
	"twice/internal/packet/port"
	"twice/internal/packet/probe"
)

// wire sends frames on any of the lab's links, and sees all that they receive.
type wire struct {
	socket *os.File
	fd     int
	id     uint16 // of the last probe
	buffer [2048]byte
}

func (w *wire) open() (err error) {
	if w.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, int(port.Wire(unix.ETH_P_ALL))); err != nil {
		return os.NewSyscallError("opening a packet socket", err)
	}
	w.socket = os.NewFile(uintptr(w.fd), "the lab's wires")
	return errors.Join(
		unix.SetsockoptInt(w.fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.SetsockoptTimeval(w.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10}))
}

func (w *wire) close() {
	go w.socket.Close() // which sits out a grace period of the kernel's
}

func framed(p probe.Packet, bytes []byte) []byte {
	kind := []byte{0x86, 0xdd}
	if p.Src.Is4() {
		kind = []byte{0x08, 0x00}
	}
	return slices.Concat(portMAC, p.MAC[:], kind, bytes)
}

func (w *wire) send(link int, frame []byte) error {
	return os.NewSyscallError("sending a probe", unix.Sendto(w.fd, frame, 0, &unix.SockaddrLinklayer{Ifindex: link}))
}

// listen shows received packets to wanted, until it takes one or the last probe can bring no more.
//
// The kernel handles a CPU's frames in order. So once a frame that was sent after the probe has
// arrived, the probe has met the rules; and after one more, it has left if it ever will.
func (w *wire) listen(wanted func(link int, packet []byte) bool) error {
	const loopback, experimental = 1, 0x88b5
	for sentinels, flags := 0, unix.MSG_DONTWAIT; ; {
		n, from, err := unix.Recvfrom(w.fd, w.buffer[:], flags)
		switch {
		case err == unix.EINTR:
			continue
		case err == unix.EAGAIN && flags != 0:
		case err != nil:
			return os.NewSyscallError("waiting for a probe", err)
		case n < ether.Header:
			continue
		case from.(*unix.SockaddrLinklayer).Protocol != port.Wire(experimental):
			if wanted(from.(*unix.SockaddrLinklayer).Ifindex, w.buffer[ether.Header:n]) {
				return nil
			}
			continue
		case w.buffer[0] != byte(w.id) || w.buffer[1] != byte(sentinels): // of an earlier probe
			continue
		case sentinels == 2:
			return nil
		}
		sentinels, flags = sentinels+1, 0
		sentinel := []byte{byte(w.id), byte(sentinels), 12: experimental >> 8, experimental & 0xff, 59: 0}
		if err := w.send(loopback, sentinel); err != nil {
			return err
		}
	}
}
