package sink

import (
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
	"twice/internal/packet/port"
)

const (
	// A slot holds the kernel's header and enough of a frame to reach its marker.
	slotSize  = 256
	ringSlots = 1 << 15
	blockSize = 1 << 16
	// The reader polls, as waking it for each frame would cost the core that
	// delivers. The ring holds one interval at 16 Mpps.
	busyInterval = 2 * time.Millisecond
	idleInterval = 5 * time.Millisecond
)

// ringSink counts the frames in an AF_PACKET ring. The ring is of version 2,
// which shows each frame at once; version 3 would hold some back.
type ringSink struct {
	fd      int
	ring    []byte
	stop    atomic.Bool
	stopped sync.WaitGroup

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
	s.table.words = make([]uint64, s.table.size())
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
		unix.SetsockoptTpacketReq(s.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &unix.TpacketReq{
			Block_size: blockSize, Block_nr: ringSlots * slotSize / blockSize, Frame_size: slotSize, Frame_nr: ringSlots,
		}))
	if err == nil {
		s.ring, err = unix.Mmap(s.fd, 0, ringSlots*slotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return fmt.Errorf("making a receive ring for %s: %w", p.Name, err)
	}
	return p.Bind(s.fd, unix.ETH_P_ALL)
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
		if n < ringSlots/4 {
			ts := unix.NsecToTimespec(int64(interval))
			unix.Nanosleep(&ts, nil) // an early end does no harm
		}
	}
}

// drain counts the frames in the ring, and stops after one lap.
func (s *ringSink) drain() (n int) {
	var wallAhead int64
	for ; n < ringSlots; n++ {
		slot := s.ring[s.next*slotSize:][:slotSize]
		h := (*unix.Tpacket2Hdr)(unsafe.Pointer(&slot[0]))
		status := atomic.LoadUint32(&h.Status)
		if status&unix.TP_STATUS_USER == 0 {
			break
		}
		if n == 0 {
			wallAhead = wallClockLead()
		}
		size := int(h.Len) + ether.FCS
		if status&unix.TP_STATUS_VLAN_VALID != 0 {
			size += 4 // the kernel has moved the outer tag out of the frame
		}
		s.table.count(slot[h.Mac:][:h.Snaplen], size, clock.Time(int64(h.Sec)*1e9+int64(h.Nsec)-wallAhead))
		atomic.StoreUint32(&h.Status, unix.TP_STATUS_KERNEL)
		s.next = (s.next + 1) % ringSlots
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

func (s *ringSink) close() (err error) {
	s.stop.Store(true)
	s.stopped.Wait()
	if s.ring != nil {
		err = unix.Munmap(s.ring)
	}
	return errors.Join(err, unix.Close(s.fd))
}
