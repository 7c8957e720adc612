package netmap

import (
	"sync"

	"twice/internal/packet/frame"
)

// Sender is a transmit queue. Its user locks it, as the host's own frames leave by it too.
type Sender struct {
	sync.Mutex
	binding *binding
	ring    *ring
	// soiled has the slots whose buffers hold a frame of the host's, where a Writer counts on zeros.
	soiled map[uint32]bool
}

func newSender(b *binding) *Sender {
	s := &Sender{binding: b, ring: b.tx[0], soiled: map[uint32]bool{}}
	for i := range s.ring.slot {
		clear(s.ring.bytes(&s.ring.slot[i]))
	}
	return s
}

// Slots returns how many frames the queue holds.
func (s *Sender) Slots() int { return len(s.ring.slot) - 1 }

// Room returns how many frames may be put now.
func (s *Sender) Room() int { return int(s.ring.room()) }

// Put has write fill so many slots, for which there must be Room. It returns the sum of their lengths.
func (s *Sender) Put(n int, write func(*frame.Head) int) (bytes int) {
	r := s.ring
	head := r.head
	for range n {
		at := &r.slot[head]
		buffer := r.bytes(at)
		if len(s.soiled) > 0 && s.soiled[head] {
			clear(buffer)
			delete(s.soiled, head)
		}
		length := write((*frame.Head)(buffer))
		at.length, at.flags, bytes = uint16(length), 0, bytes+length
		if head++; head == r.slots {
			head = 0
		}
	}
	r.head, r.cur = head, head
	return bytes
}

// Push hands the port what was put, and takes back the slots of frames that have left.
func (s *Sender) Push() error { return s.binding.push() }

// slipIn sends a frame of the host's.
func (s *Sender) slipIn(frame []byte) error {
	s.Lock()
	defer s.Unlock()
	if head := s.ring.head; s.ring.copyIn(frame) {
		s.soiled[head] = true
	}
	return s.Push()
}
