package generator

import (
	"errors"
	"os"
	"structs"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

const packetBatch = 64

// mmsghdr is one message of sendmmsg.
type mmsghdr struct {
	_ structs.HostLayout
	unix.Msghdr
	sent uint32
}

// packetQueue sends through an AF_PACKET socket, a batch to a system call.
type packetQueue struct {
	fd       int
	virtual  bool
	buffer   int // the socket's send buffer
	cost     int // the most that one message takes of it
	stride   int
	slots    []byte
	vectors  []unix.Iovec
	messages []mmsghdr // one for each frame of a batch, as even a train may be that short
	pending  int
	drops    uint64
}

func openPacket(p *port.Port, longest int) (queue, error) {
	return newPacketQueue(p, packetBatch, longest, unix.PACKET_QDISC_BYPASS)
}

// newPacketQueue opens a socket with one option turned on.
func newPacketQueue(p *port.Port, batch, longest, option int) (*packetQueue, error) {
	fd, err := p.Socket()
	if err != nil {
		return nil, err
	}
	q := &packetQueue{
		fd:      fd,
		virtual: virtual(p),
		cost:    2*longest + 2048,
		stride:  max(len(frame.Head{}), (longest+63)&^63),
	}
	q.buffer, err = growSendBuffer(fd)
	err = errors.Join(err,
		os.NewSyscallError("setting up the packet socket", unix.SetsockoptInt(fd, unix.SOL_PACKET, option, 1)),
		p.Bind(fd, 0))
	if err != nil {
		q.close()
		return nil, err
	}
	q.slots = make([]byte, batch*q.stride)
	q.vectors = make([]unix.Iovec, batch)
	q.messages = make([]mmsghdr, batch)
	for i := range q.messages {
		q.vectors[i].Base = &q.slots[i*q.stride]
		q.messages[i].Iov = &q.vectors[i]
		q.messages[i].SetIovlen(1)
	}
	return q, nil
}

func (q *packetQueue) batch() int { return len(q.messages) }

// slot returns the buffer of the next message, and commit gives it its length.
func (q *packetQueue) slot() []byte { return q.slots[q.pending*q.stride:][:q.stride] }

func (q *packetQueue) commit(length int) uint64 {
	q.vectors[q.pending].SetLen(length)
	q.pending++
	return uint64(length + ether.FCS)
}

func (q *packetQueue) put(w *frame.Writer, n int) (bytes uint64) {
	for range n {
		bytes += q.commit(w.Next((*frame.Head)(q.slot())))
	}
	return bytes
}

// inFlight returns how much of the send buffer is in use.
func (q *packetQueue) inFlight() (int, error) {
	var used int32
	if _, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(q.fd), unix.SIOCOUTQ, uintptr(unsafe.Pointer(&used))); errno != 0 {
		return 0, errno
	}
	return int(used), nil
}

func (q *packetQueue) flush() error {
	var wait patience
	messages := q.messages[:q.pending]
	q.pending = 0
	for room := 0; len(messages) > 0; {
		// sendmmsg hides why it stopped short. Offering no more than the send
		// buffer surely holds leaves one reason: the port had no room.
		if room <= 0 {
			used, err := q.inFlight()
			if err != nil {
				return err
			}
			room = max(1, (q.buffer-used)/q.cost)
		}
		offered := min(room, len(messages))
		n, _, errno := unix.RawSyscall6(unix.SYS_SENDMMSG, uintptr(q.fd), uintptr(unsafe.Pointer(&messages[0])), uintptr(offered), 0, 0, 0)
		taken := 0
		switch errno {
		case 0:
			taken = int(n)
			fallthrough
		case unix.ENOBUFS:
			// A virtual port has dropped and counted that frame; a card will take it later.
			if taken < offered && q.virtual {
				taken++
				q.drops++
			}
		case unix.EAGAIN, unix.EINTR:
		default:
			return errno
		}
		if wait.over(taken > 0, stuck) {
			return errStuck
		}
		messages, room = messages[taken:], room-taken
	}
	return nil
}

// unfinished reckons frames from the bytes in the send buffer.
func (q *packetQueue) unfinished() (int, error) {
	const overhead = 768 // about what the kernel books for a frame beside its own bytes
	if q.virtual {
		return 0, nil
	}
	used, err := q.inFlight()
	return used / (q.stride + overhead), err
}

func (q *packetQueue) dropped() uint64 { return q.drops }

func (q *packetQueue) drain() error {
	var wait patience
	for before := -1; !q.virtual; {
		used, err := q.inFlight()
		// Some drivers free the last few frames only when more follow.
		if err != nil || used == 0 || wait.over(used != before, 2*time.Millisecond) {
			return err
		}
		before = used
	}
	return nil
}

func (q *packetQueue) close() error { return unix.Close(q.fd) }
