package generator

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

const tapBatch = 64

// tapQueue sends through bpf(4), which takes one frame to a system call.
type tapQueue struct {
	tap     *port.Tap
	stride  int
	slots   []byte
	lengths []int // of the frames that wait
}

func openTap(p *port.Port, longest int) (queue, error) {
	tap, err := port.OpenTap(p.Name, port.TapOptions{})
	stride := max(len(frame.Head{}), longest)
	return &tapQueue{
		tap:     tap,
		stride:  stride,
		slots:   make([]byte, tapBatch*stride),
		lengths: make([]int, 0, tapBatch),
	}, err
}

func (q *tapQueue) batch() int { return tapBatch }

func (q *tapQueue) slot() *frame.Head { return (*frame.Head)(q.slots[len(q.lengths)*q.stride:]) }

func (q *tapQueue) commit(length int) uint64 {
	q.lengths = append(q.lengths, length)
	return uint64(length + ether.FCS)
}

func (q *tapQueue) put(w *frame.Writer, n int) (bytes uint64) {
	for range n {
		bytes += q.commit(w.Next(q.slot()))
	}
	return bytes
}

func (q *tapQueue) putProbe(w *frame.Writer, seq uint32) uint64 {
	return q.commit(w.Probe(q.slot(), seq))
}

func (q *tapQueue) flush() error {
	var wait patience
	lengths := q.lengths
	q.lengths = q.lengths[:0]
	for i := 0; i < len(lengths); {
		_, _, errno := unix.RawSyscall(unix.SYS_WRITE, uintptr(q.tap.FD), uintptr(unsafe.Pointer(&q.slots[i*q.stride])), uintptr(lengths[i]))
		switch errno {
		case 0:
			i++
		case unix.ENOBUFS, unix.EINTR: // a card will take it later
		default:
			return os.NewSyscallError("bpf", errno)
		}
		if wait.over(errno == 0, stuck) {
			return errStuck
		}
	}
	// A sink on this core would else wait out a whole time slice, for which its buffers are too small.
	unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	return nil
}

// dropped knows of none, as an epair drops without a word to the sender.
func (q *tapQueue) dropped() uint64 { return 0 }

// unfinished is always 0, as bpf does not say when a frame has left.
func (q *tapQueue) unfinished() (int, error) { return 0, nil }

func (q *tapQueue) drain() error { return nil }

func (q *tapQueue) close() error { return q.tap.Close() }
