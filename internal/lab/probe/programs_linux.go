package probe

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

const (
	// One packet in timeEvery is timed, and one of those in stackEvery has its
	// stack taken, so that most packets pay for little more than a look-up.
	timeEvery  = 16
	stackEvery = 32
	slotBits   = 16
)

// countKey is the key of the one map in which all the programs count.
type countKey struct {
	Kind     uint32
	Value    uint32 // a drop reason, a time bucket or a stack id
	Iif      uint32 // of a drop: the interface on which the packet came in
	_        uint32
	Location uint64 // of a drop
}

const (
	countDrop = iota
	countTime
	countStack
)

// Places on a program's stack.
const (
	keyAt     = -24 // a countKey
	scratchAt = -40 // 16 bytes
)

// programs assembles the tracepoints' programs. In each, R6 is the context and
// R7 the packet's sk_buff.
type programs struct {
	layout
	namespace uint32 // the inode of the agent's
	jailed    bool
	ports     []string
	counts    *ebpf.Map
	slots     *ebpf.Map // packets in flight, by a hash of their address: address and time
	stacks    *ebpf.Map
}

func code(parts ...asm.Instructions) asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.Mov.Reg(asm.R6, asm.R1), asm.LoadMem(asm.R7, asm.R6, 0, asm.DWord)},
		slices.Concat(parts...),
		asm.Instructions{asm.Mov.Imm(asm.R0, 0).WithSymbol("exit"), asm.Return()})
}

func label(name string) asm.Instruction { return asm.Mov.Imm(asm.R0, 0).WithSymbol(name) }

func stackAddress(dst asm.Register, at int32) asm.Instructions {
	return asm.Instructions{asm.Mov.Reg(dst, asm.RFP), asm.Add.Imm(dst, at)}
}

func zero(at, size int16) (ins asm.Instructions) {
	ins = append(ins, asm.Mov.Imm(asm.R1, 0))
	for i := int16(0); i < size; i += 8 {
		ins = append(ins, asm.StoreMem(asm.RFP, at+i, asm.R1, asm.DWord))
	}
	return ins
}

// fetch copies kernel memory at base+offset to the scratch space, or ends the program.
func fetch(helper asm.BuiltinFunc, base asm.Register, offset, size int32) asm.Instructions {
	return slices.Concat(
		asm.Instructions{asm.Mov.Reg(asm.R3, base), asm.Add.Imm(asm.R3, offset), asm.Mov.Imm(asm.R2, size)},
		stackAddress(asm.R1, scratchAt),
		asm.Instructions{helper.Call(), asm.JSLT.Imm(asm.R0, 0, "exit")})
}

func field(dst, base asm.Register, offset int32, size asm.Size) asm.Instructions {
	return append(fetch(asm.FnProbeReadKernel, base, offset, int32(size.Sizeof())), asm.LoadMem(dst, asm.RFP, scratchAt, size))
}

// follow is field for a pointer.
func (l layout) follow(dst, base asm.Register, offset int32) asm.Instructions {
	if l.pointer == 4 {
		return field(dst, base, offset, asm.Word)
	}
	return field(dst, base, offset, asm.DWord)
}

// inDevice ends the program unless the packet is in the device's namespace:
// tracepoints fire for the whole kernel. It leaves the net_device in R9.
func (p programs) inDevice() asm.Instructions {
	leave := asm.JNE
	if p.jailed {
		leave = asm.JEq
	}
	return slices.Concat(
		p.follow(asm.R9, asm.R7, p.skbDev),
		p.follow(asm.R0, asm.R9, p.devNet),
		field(asm.R0, asm.R0, p.netInode, asm.Word),
		asm.Instructions{leave.Imm32(asm.R0, int32(p.namespace), "exit")})
}

// atPort ends the program unless the packet is at one of the device's ports.
func (p programs) atPort() asm.Instructions {
	ins := slices.Concat(p.inDevice(), zero(scratchAt, unix.IFNAMSIZ), fetch(asm.FnProbeReadKernelStr, asm.R9, p.devName, unix.IFNAMSIZ))
	for i, port := range p.ports {
		var name [unix.IFNAMSIZ]byte
		copy(name[:], port)
		next := fmt.Sprint("not-port-", i)
		for at := 0; at < len(name); at += 8 {
			ins = append(ins,
				asm.LoadMem(asm.R1, asm.RFP, int16(scratchAt+at), asm.DWord),
				asm.LoadImm(asm.R2, int64(binary.NativeEndian.Uint64(name[at:])), asm.DWord),
				asm.JNE.Reg(asm.R1, asm.R2, next))
		}
		ins = append(ins, asm.Ja.Label("port"), label(next))
	}
	return append(ins, asm.Ja.Label("exit"), label("port"))
}

// received ends the program unless the device's stack took the packet in, and
// leaves the interface in R0. That rules out the device's own packets, and those
// that a full veth ring turned away, which are the ledger's dut-ingress.
func (p programs) received() asm.Instructions {
	return append(field(asm.R0, asm.R7, p.skbIif, asm.Word), asm.JEq.Imm(asm.R0, 0, "exit"))
}

func lookup(m *ebpf.Map, keyAt int32) asm.Instructions {
	return append(stackAddress(asm.R2, keyAt), asm.LoadMapPtr(asm.R1, m.FD()), asm.FnMapLookupElem.Call())
}

// slot leaves the packet's slot in R8.
func (p programs) slot() asm.Instructions {
	const goldenRatio = -0x61c8864680b583eb // Fibonacci hashing
	return slices.Concat(
		asm.Instructions{
			asm.LoadImm(asm.R1, goldenRatio, asm.DWord), asm.Mul.Reg(asm.R1, asm.R7), asm.RSh.Imm(asm.R1, 64-slotBits),
			asm.StoreMem(asm.RFP, scratchAt, asm.R1, asm.Word)},
		lookup(p.slots, scratchAt),
		asm.Instructions{asm.JEq.Imm(asm.R0, 0, "exit"), asm.Mov.Reg(asm.R8, asm.R0)})
}

// count adds one under the key on the stack, given its kind, and its value in R9.
func (p programs) count(kind int64) asm.Instructions {
	found := fmt.Sprint("count-", kind)
	return slices.Concat(
		asm.Instructions{asm.StoreImm(asm.RFP, keyAt, kind, asm.Word), asm.StoreMem(asm.RFP, keyAt+4, asm.R9, asm.Word)},
		lookup(p.counts, keyAt),
		asm.Instructions{asm.JNE.Imm(asm.R0, 0, found)},
		zero(scratchAt, 8), stackAddress(asm.R2, keyAt), stackAddress(asm.R3, scratchAt),
		asm.Instructions{asm.LoadMapPtr(asm.R1, p.counts.FD()), asm.Mov.Imm(asm.R4, unix.BPF_NOEXIST), asm.FnMapUpdateElem.Call()},
		lookup(p.counts, keyAt),
		asm.Instructions{
			asm.JEq.Imm(asm.R0, 0, "exit"),
			asm.LoadMem(asm.R1, asm.R0, 0, asm.DWord).WithSymbol(found),
			asm.Add.Imm(asm.R1, 1), asm.StoreMem(asm.R0, 0, asm.R1, asm.DWord)})
}

// drop is for kfree_skb(skb, location, reason).
func (p programs) drop() asm.Instructions {
	return code(zero(keyAt, 24), p.received(),
		asm.Instructions{asm.StoreMem(asm.RFP, keyAt+8, asm.R0, asm.Word)},
		p.inDevice(),
		asm.Instructions{
			asm.LoadMem(asm.R1, asm.R6, 8, asm.DWord), asm.StoreMem(asm.RFP, keyAt+16, asm.R1, asm.DWord),
			asm.LoadMem(asm.R9, asm.R6, 16, asm.DWord)},
		p.count(countDrop))
}

// handOver is for napi_gro_receive_entry(skb), where most drivers let a packet go.
// Batches form after it, so timing from here treats every kind of forwarding alike.
// It leaves the port to ingress, and marks the slot with the address plus one.
func (p programs) handOver() asm.Instructions {
	return code(p.slot(), asm.Instructions{
		asm.Add.Imm(asm.R7, 1), asm.StoreMem(asm.R8, 0, asm.R7, asm.DWord),
		asm.Mov.Imm(asm.R1, 0), asm.StoreMem(asm.R8, 8, asm.R1, asm.DWord),
		asm.FnGetPrandomU32.Call(), asm.JSet.Imm(asm.R0, timeEvery-1, "exit"),
		asm.FnKtimeGetNs.Call(), asm.StoreMem(asm.R8, 8, asm.R0, asm.DWord)})
}

// ingress is for netif_receive_skb(skb), which every packet passes. It keeps the
// start in R6, or 0 for a packet that is not timed. Such a one must still clear
// a slot with its address, which an earlier packet left when it was dropped.
func (p programs) ingress() asm.Instructions {
	return code(p.slot(),
		asm.Instructions{
			asm.LoadMem(asm.R9, asm.R8, 0, asm.DWord), asm.Sub.Reg(asm.R9, asm.R7), asm.JNE.Imm(asm.R9, 1, "choose"),
			asm.Mov.Imm(asm.R1, 0), asm.StoreMem(asm.R8, 0, asm.R1, asm.DWord),
			asm.LoadMem(asm.R6, asm.R8, 8, asm.DWord), asm.JEq.Imm(asm.R6, 0, "exit"), asm.Ja.Label("check"),

			label("choose"), asm.Mov.Imm(asm.R6, 0),
			asm.FnGetPrandomU32.Call(), asm.JSet.Imm(asm.R0, timeEvery-1, "untimed"),
			asm.FnKtimeGetNs.Call(), asm.Mov.Reg(asm.R6, asm.R0), asm.Ja.Label("check"),
			label("untimed"), asm.JNE.Imm(asm.R9, 0, "exit"),
			label("check")},
		p.atPort(),
		asm.Instructions{
			asm.Mov.Imm(asm.R1, 0), asm.StoreMem(asm.R8, 0, asm.R1, asm.DWord), asm.JEq.Imm(asm.R6, 0, "exit"),
			asm.StoreMem(asm.R8, 8, asm.R6, asm.DWord), asm.StoreMem(asm.R8, 0, asm.R7, asm.DWord)})
}

// egress is for net_dev_start_xmit(skb, dev).
func (p programs) egress() asm.Instructions {
	const elapsedAt = scratchAt - 8
	return code(p.slot(),
		asm.Instructions{
			asm.LoadMem(asm.R1, asm.R8, 0, asm.DWord), asm.JNE.Reg(asm.R1, asm.R7, "exit"),
			asm.FnKtimeGetNs.Call(), asm.LoadMem(asm.R1, asm.R8, 8, asm.DWord), asm.Sub.Reg(asm.R0, asm.R1),
			asm.JSLT.Imm(asm.R0, 0, "exit"), asm.StoreMem(asm.RFP, elapsedAt, asm.R0, asm.DWord)},
		p.received(), p.atPort(), zero(keyAt, 24),
		asm.Instructions{
			asm.Mov.Imm(asm.R1, 0), asm.StoreMem(asm.R8, 0, asm.R1, asm.DWord),
			asm.LoadMem(asm.R1, asm.RFP, elapsedAt, asm.DWord)},
		bucket(), p.count(countTime),
		asm.Instructions{
			asm.FnGetPrandomU32.Call(), asm.JSet.Imm(asm.R0, stackEvery-1, "exit"),
			asm.Mov.Reg(asm.R1, asm.R6), asm.LoadMapPtr(asm.R2, p.stacks.FD()), asm.Mov.Imm(asm.R3, 0), asm.FnGetStackid.Call(),
			asm.JSLT.Imm(asm.R0, 0, "exit"), asm.Mov.Reg(asm.R9, asm.R0)},
		p.count(countStack))
}

// bucket turns the time in R1 into a bucket in R9: its three leading bits, and
// above them how far they were shifted. That makes four buckets an octave.
func bucket() asm.Instructions {
	ins := asm.Instructions{asm.Mov.Imm(asm.R9, 0)}
	for shift := int32(32); shift > 0; shift /= 2 {
		next := fmt.Sprint("shifted-", shift)
		ins = append(ins,
			asm.Mov.Reg(asm.R2, asm.R1), asm.RSh.Imm(asm.R2, shift), asm.JLT.Imm(asm.R2, 4, next),
			asm.Mov.Reg(asm.R1, asm.R2), asm.Add.Imm(asm.R9, shift<<3), label(next))
	}
	return append(ins, asm.Add.Reg(asm.R9, asm.R1))
}

func bucketEnds(bucket uint32) (low, high int64) {
	leading, shift := int64(bucket&7), bucket>>3
	return leading << shift, (leading + 1) << shift
}
