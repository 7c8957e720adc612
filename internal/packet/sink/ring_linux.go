package sink

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

const (
	// A slot holds the kernel's headers, and then at least enough of a frame to reach its marker.
	slotHeaders   = 96
	mostRingSlots = 1 << 15 // a busyInterval at 16 Mpps
	mostRingBytes = 32 << 20
	// vnetLen is the size of struct virtio_net_hdr, which tells of joined frames.
	vnetLen, vnetSegment = 10, 4
	blockSize            = 1 << 16
)

// ringFeed is an AF_PACKET ring. The ring is of version 2,
// which shows each frame at once; version 3 would hold some back.
type ringFeed struct {
	fd              int
	ring            []byte
	slotSize, slots int
	next            int
	dropped         uint64
}

func openRing(p *port.Port, c Config) (backend, error) {
	fd, err := p.Socket()
	if err != nil {
		return nil, err
	}
	s, counter := &ringFeed{fd: fd}, newCounter(c)
	s.slotSize = ether.PowerOfTwo(slotHeaders + max(shortSnap, counter.table.room()))
	s.slots = min(mostRingSlots, mostRingBytes/s.slotSize)
	if err := s.setUp(p); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return counter.poll(s)
}

func (s *ringFeed) setUp(p *port.Port) error {
	err := errors.Join(
		unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
		unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V2),
		unix.SetsockoptInt(s.fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1),
		s.cutMostFrames(),
		unix.SetsockoptTpacketReq(s.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &unix.TpacketReq{
			Block_size: blockSize, Block_nr: uint32(s.slots * s.slotSize / blockSize),
			Frame_size: uint32(s.slotSize), Frame_nr: uint32(s.slots),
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
func (s *ringFeed) cutMostFrames() error {
	if s.slotSize == slotHeaders+shortSnap {
		return nil
	}
	const random = 1<<32 - 0x1000 + 56 // SKF_AD_OFF + SKF_AD_RANDOM
	return port.SetFilter(s.fd, []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: random},
		{Code: unix.BPF_JMP | unix.BPF_JSET | unix.BPF_K, K: wholeEvery - 1, Jt: 1},
		{Code: unix.BPF_RET, K: uint32(s.slotSize)},
		{Code: unix.BPF_RET, K: shortSnap},
	})
}

// drain stops after one lap.
func (s *ringFeed) drain(t *table) (float64, error) {
	n := 0
	var wallAhead int64
	for ; n < s.slots; n++ {
		slot := s.ring[s.next*s.slotSize:][:s.slotSize]
		h := (*unix.Tpacket2Hdr)(unsafe.Pointer(&slot[0]))
		status := atomic.LoadUint32(&h.Status)
		if status&unix.TP_STATUS_USER == 0 {
			break
		}
		if n == 0 {
			wallAhead = clock.Lead(clock.Wall) // by which the ring stamps its frames
		}
		got := frame.Caught{Bytes: slot[h.Mac:][:h.Snaplen], Length: int(h.Len)}
		if status&unix.TP_STATUS_VLAN_VALID != 0 {
			got.Tag = int(h.Vlan_tci) // the kernel has moved the outer tag out of the frame
		}
		segment := binary.NativeEndian.Uint16(slot[h.Mac-vnetLen+vnetSegment:])
		t.count(got, int(segment), clock.Time(int64(h.Sec)*1e9+int64(h.Nsec)-wallAhead))
		atomic.StoreUint32(&h.Status, unix.TP_STATUS_KERNEL)
		s.next = (s.next + 1) % s.slots
	}
	return float64(n) / float64(s.slots), nil
}

func (s *ringFeed) drops() (uint64, error) {
	stats, err := unix.GetsockoptTpacketStats(s.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return 0, os.NewSyscallError("reading the sink's drops", err)
	}
	s.dropped += uint64(stats.Drops) // reading resets them
	return s.dropped, nil
}

func (s *ringFeed) close() (err error) {
	if s.ring != nil {
		err = unix.Munmap(s.ring)
	}
	return errors.Join(err, unix.Close(s.fd))
}
