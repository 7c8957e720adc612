package netmap

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"structs"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/base/fault"
)

// What follows is the interface of <net/netmap.h>.
const (
	apiVersion      = 14
	requestRegister = 1

	// A binding's mode.
	allRings  = 1
	hostRings = 2
	withHost  = 3
	oneRing   = 4
	// Its flags.
	receiveOnly = 0x2000
	sendOnly    = 0x4000
	noTxPoll    = 0x20000

	control = 0xc0586997 // NIOCCTRL
	txSync  = 0x20006994 // NIOCTXSYNC
)

type header struct {
	_             structs.HostLayout
	version, kind uint16
	_             uint32
	name          [64]byte
	_, body       uint64
}

type registration struct {
	_            structs.HostLayout
	offset, size uint64
	_            [2]uint32 // slots
	_            [4]uint16 // rings
	_, ring      uint16
	mode, _      uint32
	flags        uint64
}

// index is struct netmap_if. The rings' offsets follow it.
type index struct {
	_              structs.HostLayout
	_              [unix.IFNAMSIZ]byte
	_, _           uint32
	tx, rx, _      uint32
	hostTx, hostRx uint32
	_              [3]uint32
}

// ringHead is struct netmap_ring. This process owns the slots from head up to tail.
type ringHead struct {
	_                 structs.HostLayout
	buffersAt         int64
	slots, bufferSize uint32
	_                 [2]uint16
	head, cur, tail   uint32
}

// slotsAt is where a ring's slots begin.
const slotsAt = 256

type slot struct {
	_             structs.HostLayout
	buffer        uint32
	length, flags uint16
	_             uint64
}

// ring is one direction of one queue. One thread at a time may use it.
type ring struct {
	*ringHead
	slot    []slot
	buffers unsafe.Pointer
}

// room returns the slots that are free to send from, or that hold a frame that arrived.
func (r *ring) room() uint32 {
	if r.tail < r.head {
		return r.tail + r.slots - r.head
	}
	return r.tail - r.head
}

func (r *ring) bytes(s *slot) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(r.buffers, uintptr(s.buffer)*uintptr(r.bufferSize))), r.bufferSize)
}

// advance gives the slot at the head to the kernel, at its next call.
func (r *ring) advance() {
	if r.head++; r.head == r.slots {
		r.head = 0
	}
	r.cur = r.head
}

// drain passes on the frames that have arrived.
func (r *ring) drain(each func(frame []byte)) {
	for range r.room() {
		s := &r.slot[r.head]
		each(r.bytes(s)[:s.length])
		r.advance()
	}
}

// binding is an open netmap device, and the rings that it is bound to.
type binding struct {
	fd     int
	memory []byte
	tx, rx []*ring
}

func bind(port string, r registration) (*binding, error) {
	fd, err := unix.Open("/dev/netmap", unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fault.Unsupportedf("there is no /dev/netmap; load it with 'kldload netmap'")
	case errors.Is(err, fs.ErrPermission):
		return nil, fault.Unsupportedf("/dev/netmap is closed to this user; run as root")
	case err != nil:
		return nil, os.NewSyscallError("opening /dev/netmap", err)
	}
	b := &binding{fd: fd}
	if err = register(fd, port, &r); err == nil {
		b.memory, err = unix.Mmap(fd, 0, int(r.size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("netmap refuses the port (%w); 'dmesg' says why", err), b.close())
	}
	b.findRings(unsafe.Pointer(&b.memory[r.offset]))
	return b, nil
}

func register(fd int, port string, r *registration) error {
	var pinner runtime.Pinner // as the header has its address only as a number
	pinner.Pin(r)
	defer pinner.Unpin()
	h := header{version: apiVersion, kind: requestRegister, body: uint64(uintptr(unsafe.Pointer(r)))}
	copy(h.name[:len(h.name)-1], port)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), control, uintptr(unsafe.Pointer(&h))); errno != 0 {
		return errno
	}
	return nil
}

func (b *binding) findRings(base unsafe.Pointer) {
	all := (*index)(base)
	sending := all.tx + all.hostTx
	for i, offset := range unsafe.Slice((*int)(unsafe.Add(base, unsafe.Sizeof(*all))), sending+all.rx+all.hostRx) {
		if offset == 0 { // not bound
			continue
		}
		at := unsafe.Add(base, offset)
		head := (*ringHead)(at)
		r := &ring{head, unsafe.Slice((*slot)(unsafe.Add(at, slotsAt)), head.slots), unsafe.Add(at, head.buffersAt)}
		if uint32(i) < sending {
			b.tx = append(b.tx, r)
		} else {
			b.rx = append(b.rx, r)
		}
	}
}

// push hands the kernel the frames in the rings, and takes back the slots of those that have left.
func (b *binding) push() error {
	// Unannounced, as it never sleeps.
	if _, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(b.fd), txSync, 0); errno != 0 {
		return os.NewSyscallError("netmap", errno)
	}
	return nil
}

func (b *binding) close() (err error) {
	if b == nil {
		return nil
	}
	if b.memory != nil {
		err = unix.Munmap(b.memory)
	}
	return errors.Join(err, unix.Close(b.fd))
}
