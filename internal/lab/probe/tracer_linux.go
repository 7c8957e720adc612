package probe

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"twice/internal/results"
	"twice/internal/results/profile"
)

const stackDepth = 96

// tracer follows packets at the kernel's raw tracepoints. A nil one does nothing.
type tracer struct {
	programs
	reasons map[uint32]string
	loaded  map[string]*ebpf.Program // by tracepoint
	links   []link.Link
}

func openTracer(req Request) (_ *tracer, err error) {
	t := &tracer{programs: programs{jailed: req.Jailed, ports: req.Ports}, loaded: map[string]*ebpf.Program{}}
	defer func() {
		if err != nil {
			t.close()
		}
	}()
	newMap := func(name string, kind ebpf.MapType, key, value, entries uint32) (*ebpf.Map, error) {
		return ebpf.NewMap(&ebpf.MapSpec{Name: name, Type: kind, KeySize: key, ValueSize: value, MaxEntries: entries})
	}
	if t.counts, err = newMap("twice_counts", ebpf.PerCPUHash, 24, 8, 2048); err != nil {
		return nil, err
	}
	if t.slots, err = newMap("twice_slots", ebpf.Array, 4, 16, 1<<slotBits); err != nil {
		return nil, err
	}
	if t.stacks, err = newMap("twice_stacks", ebpf.StackTrace, 4, 8*stackDepth, 512); err != nil {
		return nil, err
	}
	if t.layout, t.reasons, err = readKernelTypes(); err != nil {
		return nil, err
	}
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/thread-self/ns/net", &namespace); err != nil {
		return nil, fmt.Errorf("finding the device's namespace: %w", err)
	}
	t.namespace = uint32(namespace.Ino)

	wanted := map[string]asm.Instructions{}
	if len(t.ports) > 0 {
		wanted["napi_gro_receive_entry"] = t.handOver()
		wanted["netif_receive_skb"] = t.ingress()
		wanted["net_dev_start_xmit"] = t.egress()
	}
	if t.reasons != nil {
		wanted["kfree_skb"] = t.drop()
	}
	for tracepoint, ins := range wanted {
		// The kernel lets only programs under a licence that suits the GPL read its memory.
		t.loaded[tracepoint], err = ebpf.NewProgram(&ebpf.ProgramSpec{
			Name: "twice_probe", Type: ebpf.RawTracepoint, Instructions: ins, License: "Dual BSD/GPL",
		})
		if err != nil {
			return nil, fmt.Errorf("the program for %s: %w", tracepoint, err)
		}
	}
	// Only attaching shows whether it is allowed.
	if err := errors.Join(t.attach(), t.detach()); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *tracer) attach() error {
	for tracepoint, program := range t.loaded {
		l, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: tracepoint, Program: program})
		if err != nil {
			return fmt.Errorf("the tracepoint %s: %w", tracepoint, err)
		}
		t.links = append(t.links, l)
	}
	return nil
}

func (t *tracer) detach() (err error) {
	if t == nil {
		return nil
	}
	for _, l := range t.links {
		err = errors.Join(err, l.Close())
	}
	t.links = nil
	return err
}

func (t *tracer) close() error {
	if t == nil {
		return nil
	}
	err := t.detach()
	for _, program := range t.loaded {
		err = errors.Join(err, program.Close())
	}
	return errors.Join(err, t.counts.Close(), t.slots.Close(), t.stacks.Close())
}

// traced is the counts, before their addresses have names.
type traced struct {
	times []results.TimeBucket
	drops []tracedStack
	paths []tracedStack
}

// tracedStack is the packets that took a path, or that were dropped in one place.
type tracedStack struct {
	addresses []uint64 // outermost first
	packets   int64
	reason    string // of a drop
}

func (t *tracer) read() (found traced, err error) {
	if t == nil {
		return found, nil
	}
	var key countKey
	var perCPU []int64
	entries := t.counts.Iterate()
	for entries.Next(&key, &perCPU) {
		var packets int64
		for _, n := range perCPU {
			packets += n
		}
		switch key.Kind {
		case countTime:
			low, high := bucketEnds(key.Value)
			found.times = append(found.times, results.TimeBucket{Low: low, High: high, Packets: packets})
		case countDrop:
			if t.jailed || !t.unrelated(int(key.Iif)) {
				reason := cmp.Or(t.reasons[key.Value], fmt.Sprintf("reason %#x", key.Value))
				found.drops = append(found.drops, tracedStack{[]uint64{key.Location - 1}, packets, reason})
			}
		case countStack:
			var stack [stackDepth]uint64
			if err := t.stacks.Lookup(key.Value, &stack); err != nil {
				return found, fmt.Errorf("reading a traced stack: %w", err)
			}
			path := tracedStack{packets: packets}
			for _, address := range slices.Backward(stack[:]) {
				if address != 0 {
					path.addresses = append(path.addresses, address-1)
				}
			}
			found.paths = append(found.paths, path)
		}
	}
	slices.SortFunc(found.times, func(a, b results.TimeBucket) int { return cmp.Compare(a.Low, b.Low) })
	return found, entries.Err()
}

// unrelated reports whether an interface is loopback, or a NIC outside the test
// such as the one for management. Bridges, VLANs and tunnels may carry its traffic.
func (t *tracer) unrelated(index int) bool {
	iface, err := net.InterfaceByIndex(index)
	if err != nil || slices.Contains(t.ports, iface.Name) {
		return false
	}
	_, err = os.Stat("/sys/class/net/" + iface.Name + "/device")
	return err == nil || iface.Flags&net.FlagLoopback != 0
}

func (t traced) addresses() (addresses []uint64) {
	for _, s := range slices.Concat(t.drops, t.paths) {
		addresses = append(addresses, s.addresses...)
	}
	return addresses
}

func (t traced) name(kernel names, into *Findings) {
	into.Times, into.Paths = t.times, profile.Stacks{}
	for _, d := range t.drops {
		into.Drops = append(into.Drops, results.Drop{Reason: d.reason, Function: kernel.frames(d.addresses)[0], Packets: d.packets})
	}
	for _, p := range t.paths {
		frames := kernel.frames(p.addresses)
		if i := slices.IndexFunc(frames, isTracing); i >= 0 {
			frames = frames[:i]
		}
		into.Paths.Add(frames, float64(p.packets))
	}
}

// isTracing knows the frames between a tracepoint and its program.
func isTracing(name string) bool {
	return slices.ContainsFunc([]string{"trace_", "__traceiter_", "__bpf_trace_", "bpf_trace_run", "bpf_prog_twice_probe"},
		func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}
