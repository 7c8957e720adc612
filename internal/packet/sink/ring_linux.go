package sink

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/base/sched"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

const (
	// A slot holds the kernel's headers, and then at least enough of a frame to reach its marker.
	slotHeaders   = 96
	shortSnap     = 160
	mostRingSlots = 1 << 15
	mostRingBytes = 32 << 20
	// wholeEvery is how many long frames come for each that is copied whole, to be inspected.
	wholeEvery = 16
	// vnetLen is the size of struct virtio_net_hdr, which tells of joined frames.
	vnetLen, vnetSegment = 10, 4
	blockSize            = 1 << 16
	// The reader polls, as waking it for each frame would cost the core that
	// delivers. The ring holds one interval at 16 Mpps.
	busyInterval = 2 * time.Millisecond
	idleInterval = 5 * time.Millisecond
)

// ringSink counts the frames in an AF_PACKET ring. The ring is of version 2,
// which shows each frame at once; version 3 would hold some back.
type ringSink struct {
	fd              int
	ring            []byte
	slotSize, slots int
	stop            atomic.Bool
	stopped         sync.WaitGroup

	mu    sync.Mutex
	table *table
	next  int
	drops uint64
}

func openRing(p *port.Port, c Config) (backend, error) {
	fd, err := p.Socket()
	if err != nil {
		return nil, err
	}
	s := &ringSink{fd: fd, table: newTable(c, 1)}
	s.slotSize = ether.PowerOfTwo(slotHeaders + max(shortSnap, s.table.room()))
	s.slots = min(mostRingSlots, mostRingBytes/s.slotSize)
	s.table.words = make([]uint64, s.table.size())
	for _, stream := range c.Noted {
		e := c.Expected[stream]
		s.table.notes[stream] = &frame.Notes{IP: e.IP(), Bytes: make([]byte, frame.NotesLen(e.Stream))}
	}
	if err = s.setUp(p); err == nil {
		pinned := make(chan error)
		s.stopped.Go(func() { s.run(c.CPUs, pinned) })
		err = <-pinned
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *ringSink) setUp(p *port.Port) error {
	err := errors.Join(
		unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V2),
		unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
		s.cutMostFrames(),
		unix.SetsockoptTpacketReq(s.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &unix.TpacketReq{
			Block_size: blockSize, Block_nr: uint32(s.slots * s.slotSize / blockSize), Frame_size: uint32(s.slotSize), Frame_nr: uint32(s.slots),
		}))
	if err == nil {
		s.ring, err = unix.Mmap(s.fd, 0, s.slots*s.slotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return fmt.Errorf("making a receive ring for %s: %w", p.Name, err)
	}
	return p.Bind(s.fd, unix.ETH_P_ALL)
}

// cutMostFrames spares the delivering core most of the copying of long frames.
func (s *ringSink) cutMostFrames() error {
	if s.slotSize == slotHeaders+shortSnap {
		return nil
	}
	const random = 1<<32 - 0x1000 + 56 // SKF_AD_OFF + SKF_AD_RANDOM
	return attachFilter(s.fd, []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: random},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: wholeEvery - 1, Jt: 1},
		{Code: unix.BPF_RET, K: uint32(s.slotSize)},
		{Code: unix.BPF_RET, K: shortSnap},
	})
}

func attachFilter(fd int, filter []unix.SockFilter) error {
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
}

func (s *ringSink) run(cpus []int, pinned chan<- error) {
	unpin, err := sched.Pin(cpus...)
	if pinned <- err; err != nil {
		return
	}
	defer unpin()
	for !s.stop.Load() {
		s.mu.Lock()
		n := s.drain()
		s.mu.Unlock()
		interval := busyInterval
		if n == 0 {
			interval = idleInterval
		}
		if n < s.slots/4 {
			ts := unix.NsecToTimespec(int64(interval))
			unix.Nanosleep(&ts, nil) // an early end does no harm
		}
	}
}

// drain counts the frames in the ring, and stops after one lap.
func (s *ringSink) drain() (n int) {
	var wallAhead int64
	for ; n < s.slots; n++ {
		slot := s.ring[s.next*s.slotSize:][:s.slotSize]
		h := (*unix.Tpacket2Hdr)(unsafe.Pointer(&slot[0]))
		status := atomic.LoadUint32(&h.Status)
		if status&unix.TP_STATUS_USER == 0 {
			break
		}
		if n == 0 {
			wallAhead = wallClockLead()
		}
		got := frame.Caught{Bytes: slot[h.Mac:][:h.Snaplen], Length: int(h.Len)}
		if status&unix.TP_STATUS_VLAN_VALID != 0 {
			got.Tag = int(h.Vlan_tci) // the kernel has moved the outer tag out of the frame
		}
		segment := binary.NativeEndian.Uint16(slot[h.Mac-vnetLen+vnetSegment:])
		s.table.count(got, int(segment), clock.Time(int64(h.Sec)*1e9+int64(h.Nsec)-wallAhead))
		atomic.StoreUint32(&h.Status, unix.TP_STATUS_KERNEL)
		s.next = (s.next + 1) % s.slots
	}
	return n
}

// wallClockLead returns how far the wall clock, which stamps the ring's frames,
// is ahead of the monotonic one. The tightest of a few readings is the truest.
func wallClockLead() (lead int64) {
	best := time.Duration(1 << 62)
	for range 3 {
		before, wall, after := clock.Now(), time.Now(), clock.Now()
		if took := after.Sub(before); took < best {
			best, lead = took, wall.UnixNano()-int64(before.Add(took/2))
		}
	}
	return lead
}

func (s *ringSink) read(ids []uint16, take bool) (Counts, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drain()
	stats, err := unix.GetsockoptTpacketStats(s.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return Counts{}, os.NewSyscallError("reading the sink's drops", err)
	}
	s.drops += uint64(stats.Drops) // reading resets them
	counts, err := s.table.read(ids, take)
	counts.Drops = s.drops
	return counts, err
}

func (s *ringSink) call(c frame.RollCall) (frame.Roll, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drain()
	return s.table.call(c)
}

func (s *ringSink) noted() map[int]*frame.Notes { return s.table.notes }

func (s *ringSink) close() (err error) {
	s.stop.Store(true)
	s.stopped.Wait()
	if s.ring != nil {
		err = unix.Munmap(s.ring)
	}
	return errors.Join(err, unix.Close(s.fd))
}
