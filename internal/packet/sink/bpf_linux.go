package sink

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

// bpfSink counts at the port's tc ingress hook, into a table that is mapped
// into this process. An XDP program would change how a veth delivers frames.
type bpfSink struct {
	*table
	mapped [][]byte
	detach func() error
}

func openBPF(p *port.Port, c Config) (_ backend, err error) {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		cpus = 0 // unknown without /sys
	}
	s := &bpfSink{table: newTable(c, max(1, cpus))}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	counts, mapped, err := s.share("twice_counts", s.size()*8, 1)
	if err != nil {
		return nil, err
	}
	defer counts.Close()
	s.words = unsafe.Slice((*uint64)(unsafe.Pointer(&mapped[0])), s.size())
	var books []notebook
	for _, stream := range c.Noted {
		e := c.Expected[stream]
		_, size := frame.NoteLayout(e.IP())
		array, mapped, err := s.share("twice_notes", size, e.Flows)
		if err != nil {
			return nil, err
		}
		defer array.Close()
		s.notes[stream] = &frame.Notes{IP: e.IP(), Bytes: mapped}
		books = append(books, notebook{stream, array.FD()})
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "twice_sink", Type: ebpf.SchedCLS, License: "Dual BSD/GPL",
		Instructions: assemble(s.table, counts.FD(), books, cpus == 0 || cpus > s.lanes),
	})
	if err != nil {
		return nil, err
	}
	defer program.Close()
	// First in line, as another sink on the port would leave it nothing.
	s.detach, err = port.AttachIngress(p.Index, "twice_sink", program)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// share makes an array that the program and this process both see.
func (s *bpfSink) share(name string, size, entries int) (*ebpf.Map, []byte, error) {
	array, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: name, Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE,
		KeySize: 4, ValueSize: uint32(size), MaxEntries: uint32(entries),
	})
	if errors.Is(err, os.ErrPermission) {
		return nil, nil, errors.New("it needs root")
	} else if err != nil {
		return nil, nil, err
	}
	mapped, err := unix.Mmap(array.FD(), 0, size*entries, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		array.Close()
		return nil, nil, fmt.Errorf("mapping %s: %w", name, err)
	}
	s.mapped = append(s.mapped, mapped)
	return array, mapped, nil
}

func (s *bpfSink) noted() map[int]*frame.Notes { return s.notes }

func (s *bpfSink) close() (err error) {
	if s.detach != nil {
		err = s.detach()
	}
	for _, mapped := range s.mapped {
		err = errors.Join(err, unix.Munmap(mapped))
	}
	return err
}
