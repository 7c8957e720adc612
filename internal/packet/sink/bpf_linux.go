package sink

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"twice/internal/packet/port"
)

// bpfSink counts at the port's tc ingress hook, into a table that is mapped
// into this process. An XDP program would change how a veth delivers frames.
type bpfSink struct {
	*table
	mapped []byte
	link   link.Link
}

func openBPF(p *port.Port, c Config) (backend, error) {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		cpus = 0 // unknown without /sys
	}
	t := newTable(c, max(1, cpus))
	array, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "twice_counts", Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE,
		KeySize: 4, ValueSize: uint32(t.size() * 8), MaxEntries: 1,
	})
	if errors.Is(err, os.ErrPermission) {
		return nil, errors.New("it needs root")
	} else if err != nil {
		return nil, err
	}
	defer array.Close()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "twice_sink", Type: ebpf.SchedCLS, License: "Dual BSD/GPL",
		Instructions: assemble(t, array.FD(), cpus == 0 || cpus > t.lanes),
	})
	if err != nil {
		return nil, err
	}
	defer program.Close()
	mapped, err := unix.Mmap(array.FD(), 0, t.size()*8, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping the counts: %w", err)
	}
	t.words = unsafe.Slice((*uint64)(unsafe.Pointer(&mapped[0])), t.size())
	// First in line, as another sink on the port would leave it nothing.
	attached, err := link.AttachTCX(link.TCXOptions{Interface: p.Index, Program: program, Attach: ebpf.AttachTCXIngress, Anchor: link.Head()})
	if err != nil {
		return nil, errors.Join(err, unix.Munmap(mapped))
	}
	return &bpfSink{t, mapped, attached}, nil
}

func (s *bpfSink) close() error { return errors.Join(s.link.Close(), unix.Munmap(s.mapped)) }
