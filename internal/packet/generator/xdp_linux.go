package generator

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

const (
	// chunk is the unit of the UMEM, the memory shared with the kernel. No frame
	// may cross from one to the next, but several can share one.
	chunk    = 4096
	xdpBatch = 512
	// cardSlots covers the transmit ring of a card, which holds on to its frames.
	cardSlots = 2048
	// completions bounds the frames in flight.
	completions = 8192
	// receiveChunks feed the receive queue, which zero-copy takes over as well.
	receiveChunks = 2048

	xdpMaxTxSkbBudget = 9 // XDP_MAX_TX_SKB_BUDGET, since Linux 6.17
)

// ring is a ring shared with the kernel. Its indices run freely and wrap at 2³².
type ring[T any] struct {
	producer, consumer, flags *atomic.Uint32
	entries                   []T
}

// xdpQueue sends through an AF_XDP socket. Frame n is in slot n modulo the
// number of slots, which is also the length of the transmit ring.
type xdpQueue struct {
	fd       int
	zeroCopy bool
	// lent is set where a slot stays in use until its frame completes.
	lent    bool
	umem    []byte
	stride  int
	tx      ring[unix.XDPDesc]
	done    ring[uint64]
	head    uint32 // frames put
	drops   uint64
	lengths [xdpBatch]uint16
	mapped  [][]byte
	reuse   // of descriptors too
}

func openXDP(p *port.Port, id, longest int, zeroCopy bool) (queue, error) {
	// The kernel lets go of a closed socket's queue and locked memory a moment later.
	for wait := (patience{}); ; time.Sleep(5 * time.Millisecond) {
		fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return nil, os.NewSyscallError("opening the socket", err)
		}
		q := &xdpQueue{fd: fd, zeroCopy: zeroCopy, lent: !virtual(p), stride: slotSize(longest)}
		if err = q.setUp(p, id); err == nil {
			return q, nil
		}
		q.close()
		stillHeld := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOBUFS)
		if !stillHeld || wait.over(false, 300*time.Millisecond) {
			return nil, err
		}
	}
}

// slotSize packs the frames closely: a chunk each would crowd them into a few cache sets.
func slotSize(longest int) int { return max(len(frame.Head{}), 1<<bits.Len(uint(longest-1))) }

func (q *xdpQueue) setUp(p *port.Port, id int) (err error) {
	slots, spare, mode := q.batch(), 0, uint16(unix.XDP_COPY)
	if q.lent {
		slots = cardSlots
	}
	if q.zeroCopy {
		spare, mode = receiveChunks, unix.XDP_ZEROCOPY|unix.XDP_USE_NEED_WAKEUP
	}
	q.umem, err = unix.Mmap(-1, 0, slots*q.stride+spare*chunk, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return os.NewSyscallError("allocating frames", err)
	}
	q.mapped = append(q.mapped, q.umem)
	reg := unix.XDPUmemReg{Addr: uint64(uintptr(unsafe.Pointer(&q.umem[0]))), Len: uint64(len(q.umem)), Size: chunk}
	if _, _, errno := unix.Syscall6(unix.SYS_SETSOCKOPT, uintptr(q.fd), unix.SOL_XDP, unix.XDP_UMEM_REG,
		uintptr(unsafe.Pointer(&reg)), unsafe.Sizeof(reg), 0); errno != 0 {
		return fmt.Errorf("locking %d KB for frames (see 'ulimit -l'): %w", len(q.umem)>>10, errno)
	}
	var at unix.XDPMmapOffsets
	size := uint32(unsafe.Sizeof(at))
	if _, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(q.fd), unix.SOL_XDP, unix.XDP_MMAP_OFFSETS,
		uintptr(unsafe.Pointer(&at)), uintptr(unsafe.Pointer(&size)), 0); errno != 0 || uintptr(size) != unsafe.Sizeof(at) {
		return errors.New("it needs Linux 5.4 or later")
	}
	if q.tx, err = mapRing[unix.XDPDesc](q, unix.XDP_TX_RING, unix.XDP_PGOFF_TX_RING, at.Tx, slots); err != nil {
		return err
	}
	q.done, err = mapRing[uint64](q, unix.XDP_UMEM_COMPLETION_RING, unix.XDP_UMEM_PGOFF_COMPLETION_RING, at.Cr, completions)
	if err != nil {
		return err
	}
	fill, err := mapRing[uint64](q, unix.XDP_UMEM_FILL_RING, unix.XDP_UMEM_PGOFF_FILL_RING, at.Fr, max(1, spare))
	if err != nil {
		return err
	}
	// Received frames are passed on as copies, so the driver reuses these for ever.
	for i := range spare {
		fill.entries[i] = uint64(slots*q.stride + i*chunk)
	}
	fill.producer.Store(uint32(spare))
	if _, err := growSendBuffer(q.fd); err != nil {
		return err
	}
	if err := unix.Bind(q.fd, &unix.SockaddrXDP{Flags: mode, Ifindex: uint32(p.Index), QueueID: uint32(id)}); err != nil {
		return fmt.Errorf("binding to queue %d of %s: %w", id, p.Name, err)
	}
	// Where this is unknown, a system call sends 32 frames and flush calls again.
	unix.SetsockoptInt(q.fd, unix.SOL_XDP, xdpMaxTxSkbBudget, slots)
	return nil
}

func mapRing[T any](q *xdpQueue, option int, page int64, at unix.XDPRingOffset, n int) (ring[T], error) {
	if err := unix.SetsockoptInt(q.fd, unix.SOL_XDP, option, n); err != nil {
		return ring[T]{}, os.NewSyscallError("making a ring", err)
	}
	var entry T
	size := int(at.Desc) + n*int(unsafe.Sizeof(entry))
	mem, err := unix.Mmap(q.fd, page, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return ring[T]{}, os.NewSyscallError("mapping a ring", err)
	}
	q.mapped = append(q.mapped, mem)
	word := func(offset uint64) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&mem[offset])) }
	entries := unsafe.Slice((*T)(unsafe.Pointer(&mem[at.Desc])), n)
	return ring[T]{word(at.Producer), word(at.Consumer), word(at.Flags), entries}, nil
}

// batch keeps a virtual port's UMEM to 256 KB, as it counts against the user's locked memory.
func (q *xdpQueue) batch() int { return min(xdpBatch, 256<<10/q.stride) }

// slot returns the number of the next slot.
func (q *xdpQueue) slot() int { return int(q.head) & (len(q.tx.entries) - 1) }

// commit describes the frames in the next slots, and returns their bytes.
func (q *xdpQueue) commit(lengths []uint16) uint64 {
	bytes, stride := len(lengths)*ether.FCS, uint64(q.stride)
	address, descs := uint64(q.slot())*stride, q.tx.entries[q.slot():][:len(lengths)]
	for i, length := range lengths {
		descs[i].Addr, descs[i].Len = address, uint32(length)
		address += stride
		bytes += int(length)
	}
	q.head += uint32(len(lengths))
	return uint64(bytes)
}

func (q *xdpQueue) put(w *frame.Writer, n int) (bytes uint64) {
	q.turnTo(w)
	for n > 0 { // twice where the ring wraps
		frames, slots := min(n, len(q.tx.entries)-q.slot()), q.umem[q.slot()*q.stride:]
		if q.alike >= len(q.tx.entries) {
			w.Refill(slots, q.stride, frames)
			bytes += uint64(frames) * uint64(q.lengths[0]+ether.FCS)
			q.head += uint32(frames)
		} else {
			w.Fill(slots, q.stride, q.lengths[:frames])
			bytes += q.commit(q.lengths[:frames])
			q.alike += frames
		}
		n -= frames
	}
	return bytes
}

// kick has the kernel look at the ring, and returns the frames that it has yet
// to take and to complete.
func (q *xdpQueue) kick() (untaken, incomplete uint32, err error) {
	for calls := 0; !q.zeroCopy || q.tx.flags.Load()&unix.XDP_RING_NEED_WAKEUP != 0; calls++ {
		_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(q.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
		// Each frame that the port drops ends the call. Go straight on: the
		// completion ring's cache line belongs to the device's core just now.
		if errno == unix.EBUSY {
			q.drops++
			if calls < xdpBatch && q.tx.consumer.Load() != q.head {
				continue
			}
		}
		if errno != 0 && errno != unix.EBUSY && errno != unix.EAGAIN && errno != unix.ENOBUFS && errno != unix.EINTR {
			return 0, 0, errno
		}
		break
	}
	completed := q.done.producer.Load()
	q.done.consumer.Store(completed)
	return q.head - q.tx.consumer.Load(), q.head - completed, nil
}

func (q *xdpQueue) flush() error {
	q.tx.producer.Store(q.head)
	var wait patience
	for before := ^uint32(0); ; {
		untaken, incomplete, err := q.kick()
		if err != nil {
			return err
		}
		// In copy mode frames move only during the system call.
		if (q.zeroCopy || untaken == 0) && (!q.lent || int(incomplete)+q.batch() <= len(q.tx.entries)) {
			return nil
		}
		if wait.over(untaken+incomplete != before, stuck) {
			return errStuck
		}
		before = untaken + incomplete
	}
}

func (q *xdpQueue) unfinished() (int, error) {
	if !q.lent {
		return 0, nil
	}
	return int(q.head - q.done.producer.Load()), nil
}

func (q *xdpQueue) dropped() uint64 { return q.drops }

func (q *xdpQueue) drain() error {
	if !q.lent {
		return nil
	}
	var wait patience
	for before := ^uint32(0); ; {
		untaken, incomplete, err := q.kick()
		if err != nil || incomplete == 0 {
			return err
		}
		// Some drivers report the last few frames only when more follow.
		if wait.over(incomplete != before, 2*time.Millisecond) && untaken == 0 {
			return nil
		}
		if wait.over(incomplete != before, stuck) {
			return errStuck
		}
		before = incomplete
	}
}

func (q *xdpQueue) close() (err error) {
	for _, mem := range q.mapped {
		err = errors.Join(err, unix.Munmap(mem))
	}
	return errors.Join(err, unix.Close(q.fd))
}

// enableXDP attaches a program that passes every frame, unless the port has one.
// Most drivers serve zero-copy sockets only while a program is attached.
func (g *Generator) enableXDP() error {
	switch state, err := g.port.State(); {
	case state.GenericXDP:
		return errors.New("the port has an XDP program in generic mode")
	case err != nil || state.XDP:
		return err
	}
	const pass = 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "twice_pass", Type: ebpf.XDP, AttachType: ebpf.AttachXDP, License: "Dual BSD/GPL",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, pass), asm.Return()},
	})
	if err != nil {
		return fmt.Errorf("loading an XDP program: %w", err)
	}
	defer program.Close()
	attached, err := link.AttachXDP(link.XDPOptions{Program: program, Interface: g.port.Index, Flags: link.XDPDriverMode})
	if err != nil {
		return fmt.Errorf("attaching an XDP program: %w", err)
	}
	g.undo = append(g.undo, attached.Close)
	return nil
}
