package netmap

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Sender is a transmit queue. Its user locks it, as the host's own frames leave by it too.
type Sender struct {
	sync.Mutex
	binding *binding
	ring    *ring
	// inRow has, for each slot, how many from there on have their buffers one after the other.
	inRow []int
	// soiled has the slots that the host's frames have used.
	soiled map[uint32]bool
}

func newSender(b *binding) *Sender {
	r := b.tx[0]
	s := &Sender{binding: b, ring: r, inRow: make([]int, len(r.slot)), soiled: map[uint32]bool{}}
	for i := len(r.slot) - 1; i >= 0; i-- {
		clear(r.bytes(&r.slot[i]))
		s.inRow[i] = 1
		if i+1 < len(r.slot) && r.slot[i+1].buffer == r.slot[i].buffer+1 {
			s.inRow[i] += s.inRow[i+1]
		}
	}
	return s
}

// Slots returns how many the queue has. One always stays empty.
func (s *Sender) Slots() int { return len(s.ring.slot) }

// Stride returns the size of a buffer.
func (s *Sender) Stride() int { return int(s.ring.bufferSize) }

// Room returns how many frames may be put now.
func (s *Sender) Room() int { return int(s.ring.room()) }

// Next returns the buffers of at least one and at most so many slots, for which there must be Room.
// They are as their user left them, unless wiped is set: then some are zeros, as at first.
func (s *Sender) Next(most int) (buffers []byte, n int, wiped bool) {
	r := s.ring
	n = min(most, s.inRow[r.head])
	for slot := range s.soiled {
		if slot-r.head < uint32(n) {
			clear(r.bytes(&r.slot[slot]))
			delete(s.soiled, slot)
			wiped = true
		}
	}
	return unsafe.Slice(&r.bytes(&r.slot[r.head])[0], n*s.Stride()), n, wiped
}

// Label gives the slots of Next their frames' lengths, which they keep.
func (s *Sender) Label(lengths []uint16) {
	for i, length := range lengths {
		at := &s.ring.slot[int(s.ring.head)+i]
		at.length, at.flags = length, 0
	}
}

// Put adds so many slots of Next to those that Push will send.
func (s *Sender) Put(n int) {
	r := s.ring
	r.head = (r.head + uint32(n)) % r.slots
	r.cur = r.head
}

// Push hands the port what was put, and takes back the slots of frames that have left.
func (s *Sender) Push() error { return s.binding.push() }

// Await is Push for a full queue. It waits up to a millisecond for Room.
func (s *Sender) Await() error {
	if _, err := unix.Poll([]unix.PollFd{{Fd: int32(s.binding.fd), Events: unix.POLLOUT}}, 1); err != unix.EINTR {
		return os.NewSyscallError("netmap", err)
	}
	return nil
}

// slipIn sends a frame of the host's.
func (s *Sender) slipIn(frame []byte) error {
	s.Lock()
	defer s.Unlock()
	if head := s.ring.head; s.ring.copyIn(frame) {
		s.soiled[head] = true
	}
	return s.Push()
}
