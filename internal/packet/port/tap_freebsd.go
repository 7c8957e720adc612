package port

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/packet/frame"
)

// Tap is a bpf(4) device on an interface. It never blocks.
type Tap struct {
	FD     int
	buffer []byte
}

// TapOptions says what a Tap sees. With no Filter that is nothing.
type TapOptions struct {
	Filter []unix.BpfInsn
	Out    bool // the frames that leave, in place of those that arrive
	// Buffer is the size of each of the kernel's two buffers. It may grant less.
	Buffer int
	// Wakes makes the device readable with each frame, which costs the core that delivers.
	Wakes       bool
	Promiscuous bool
}

// OpenTap opens one on the interface with a name.
func OpenTap(link string, o TapOptions) (*Tap, error) {
	fd, err := unix.Open("/dev/bpf", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fault.Unsupportedf("raw frames on %s need /dev/bpf, which is closed to this user; run as root", link)
	case errors.Is(err, fs.ErrNotExist):
		return nil, fault.Unsupportedf("there is no /dev/bpf; the kernel needs 'device bpf', " +
			"and a jail the rule 'add path bpf* unhide' in devfs.rules")
	case err != nil:
		return nil, os.NewSyscallError("opening /dev/bpf", err)
	}
	t := &Tap{FD: fd}
	if err := t.attach(link, o); err != nil {
		return nil, errors.Join(fmt.Errorf("bpf on %s: %w", link, err), t.Close())
	}
	return t, nil
}

func (t *Tap) attach(link string, o TapOptions) error {
	const in, out = 0, 2 // BPF_D_IN, BPF_D_OUT
	var direction, immediate uint32 = in, 0
	if o.Out {
		direction = out
	}
	if o.Wakes {
		immediate = 1
	}
	if o.Filter == nil {
		o.Filter = []unix.BpfInsn{{Code: unix.BPF_RET}}
	}
	size := uint32(max(o.Buffer, 4096))
	err := errors.Join(
		ioctl(t.FD, unix.BIOCSBLEN, &size),
		ioctl(t.FD, unix.BIOCSETF, &unix.BpfProgram{Len: uint32(len(o.Filter)), Insns: &o.Filter[0]}),
		ioctl(t.FD, unix.BIOCSDIRECTION, &direction),
		ioctl(t.FD, unix.BIOCSTSTAMP, new(uint32(unix.BPF_T_NANOTIME_MONOTONIC))),
		ioctl(t.FD, unix.BIOCIMMEDIATE, &immediate),
		ioctl(t.FD, unix.BIOCSHDRCMPLT, new(uint32(1))), // or the kernel would write its own source address
		ioctl(t.FD, unix.BIOCSETIF, new(requestFor(link))))
	if err == nil && o.Promiscuous {
		err = unix.IoctlSetInt(t.FD, unix.BIOCPROMISC, 0)
	}
	t.buffer = make([]byte, size)
	return err
}

// Ethernet reports whether the frames have Ethernet's header, which those of a tunnel lack.
func (t *Tap) Ethernet() bool {
	var kind uint32
	return ioctl(t.FD, unix.BIOCGDLT, &kind) == nil && kind == unix.DLT_EN10MB
}

// Read passes on the frames that wait, and returns how full the fuller buffer was, from 0 to 1.
func (t *Tap) Read(each func(frame.Caught, clock.Time)) (full float64, err error) {
	for range 2 {
		n, err := unix.Read(t.FD, t.buffer)
		if err == unix.EAGAIN || err == unix.EINTR {
			break
		} else if err != nil {
			return full, os.NewSyscallError("reading from bpf", err)
		}
		full = max(full, float64(n)/float64(len(t.buffer)))
		records(t.buffer[:n], each)
	}
	return full, nil
}

// records walks over frames that each follow a struct bpf_xhdr.
func records(b []byte, each func(frame.Caught, clock.Time)) {
	const secondsAt, nanosAt, caughtAt, lengthAt, headerAt, headerEnd = 0, 8, 16, 20, 24, 26
	for order := binary.NativeEndian; len(b) >= headerEnd; {
		start, caught := int(order.Uint16(b[headerAt:])), int(order.Uint32(b[caughtAt:]))
		at := clock.Time(order.Uint64(b[secondsAt:])*1e9 + order.Uint64(b[nanosAt:]))
		each(frame.Caught{Bytes: b[start:][:caught], Length: int(order.Uint32(b[lengthAt:]))}, at)
		b = b[min(len(b), (start+caught+unix.BPF_ALIGNMENT-1)&^(unix.BPF_ALIGNMENT-1)):]
	}
}

// Drops returns how many frames found both buffers full.
func (t *Tap) Drops() (uint64, error) {
	var stats unix.BpfStat
	err := ioctl(t.FD, unix.BIOCGSTATS, &stats)
	return uint64(stats.Drop), os.NewSyscallError("reading bpf's drops", err)
}

// Send sends a frame.
func (t *Tap) Send(b []byte) error {
	_, err := unix.Write(t.FD, b)
	return err
}

// Close releases the device.
func (t *Tap) Close() error { return unix.Close(t.FD) }
