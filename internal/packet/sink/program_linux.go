package sink

import (
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
)

// Offsets in struct __sk_buff, and the verdicts of a tcx program.
const (
	skbLen         = 0
	skbVLANPresent = 20
	skbData        = 76
	skbDataEnd     = 80

	tcxNext = -1
	tcxDrop = 2
)

// The registers that survive a call.
const (
	skb    = asm.R6
	offset = asm.R7 // in the frame; later, the cell
	window = asm.R8 // the frame's bytes at offset
	lane   = asm.R9
)

// program is the BPF version of frame.Parse and table.count.
type program struct {
	asm.Instructions
	label  string // of the next instruction
	shared bool   // CPUs share lanes
}

// assemble returns the program that counts into t, which lives in the map fd.
func assemble(t *table, fd int, shared bool) asm.Instructions {
	p := &program{shared: shared}
	p.emit(
		asm.Mov.Reg(skb, asm.R1),
		asm.FnGetSmpProcessorId.Call(),
		asm.And.Imm(asm.R0, int32(t.lanes-1)),
		asm.Mul.Imm(asm.R0, int32(t.laneWords()*8)),
		asm.LoadMapValue(lane, fd, uint32(t.laneAt(0)*8)),
		asm.Add.Reg(lane, asm.R0),
	)
	p.findMarker()
	p.countFrame(t.config)
	p.logProbe(t, fd)
	p.at("consume").emit(asm.Mov.Imm(asm.R0, tcxDrop), asm.Return())
	if !t.config.AnyTrial {
		p.at("late").emit(asm.Mov.Imm(asm.R1, 1))
		p.add(lane, laneLate, asm.R1)
		p.emit(asm.Ja.Label("consume"))
	}
	p.at("foreign").emit(asm.Mov.Imm(asm.R1, 1))
	p.add(lane, laneForeign, asm.R1)
	p.emit(asm.Mov.Imm(asm.R0, tcxNext), asm.Return())
	return p.Instructions
}

func (p *program) findMarker() {
	// The window shows the Ethernet type and the start of the IP header.
	const ip = 2
	p.emit(asm.Mov.Imm(offset, ether.Header-ip))
	for tags := 0; ; tags++ {
		p.look(ip + 10)
		p.emit(
			asm.LoadMem(asm.R1, window, 0, asm.Half),
			asm.JEq.Imm(asm.R1, wire16(unix.ETH_P_IP), "ipv4"),
			asm.JEq.Imm(asm.R1, wire16(unix.ETH_P_IPV6), "ipv6"),
		)
		if tags == frame.MaxTags {
			break
		}
		tagged := fmt.Sprint("tag", tags)
		p.emit(asm.JEq.Imm(asm.R1, wire16(unix.ETH_P_8021Q), tagged), asm.JNE.Imm(asm.R1, wire16(unix.ETH_P_8021AD), "foreign"))
		p.at(tagged).emit(asm.Add.Imm(offset, 4))
	}
	p.emit(asm.Ja.Label("foreign"))
	p.at("ipv6").emit(
		asm.LoadMem(asm.R1, window, ip+6, asm.Byte),
		asm.Add.Imm(offset, ip+40),
		asm.Ja.Label("transport"),
	)
	p.at("ipv4").emit(
		asm.LoadMem(asm.R1, window, ip+6, asm.Half),
		asm.JSet.Imm(asm.R1, wire16(0x1fff), "foreign"), // a later fragment
		asm.LoadMem(asm.R1, window, ip, asm.Byte),
		asm.And.Imm(asm.R1, 15),
		asm.LSh.Imm(asm.R1, 2),
		asm.Add.Reg(offset, asm.R1),
		asm.Add.Imm(offset, ip),
		asm.LoadMem(asm.R1, window, ip+9, asm.Byte),
	)
	p.at("transport").emit(
		asm.Mov.Imm(asm.R2, 8),
		asm.JEq.Imm(asm.R1, unix.IPPROTO_UDP, "data"),
		asm.JNE.Imm(asm.R1, unix.IPPROTO_TCP, "foreign"),
	)
	p.look(20)
	p.emit(asm.LoadMem(asm.R2, window, 12, asm.Byte), asm.RSh.Imm(asm.R2, 4), asm.LSh.Imm(asm.R2, 2))
	p.at("data").emit(asm.Add.Reg(offset, asm.R2))
	p.look(frame.MarkerLen)
	p.emit(asm.LoadMem(asm.R1, window, frame.MagicAt, asm.Word), asm.JNE.Imm32(asm.R1, wire32(frame.Magic), "foreign"))
}

func (p *program) countFrame(c Config) {
	const cell = offset
	if !c.AnyTrial {
		p.emit(asm.LoadMem(asm.R1, window, frame.TrialAt, asm.Word), asm.JNE.Imm32(asm.R1, wire32(c.Trial), "late"))
	}
	p.emit(asm.Mov.Reg(cell, lane), asm.Add.Imm(cell, headerWords*8))
	if !c.Merge {
		p.emit(
			asm.LoadMem(asm.R1, window, frame.SliceAt, asm.Half),
			asm.HostTo(asm.BE, asm.R1, asm.Half),
			asm.JGE.Imm(asm.R1, Slices, "foreign"),
			asm.LoadMem(asm.R2, window, frame.StreamAt, asm.Byte),
			asm.JGE.Imm(asm.R2, int32(c.Streams), "foreign"),
			asm.Mul.Imm(asm.R1, int32(c.Streams)),
			asm.Add.Reg(asm.R1, asm.R2),
			asm.Mul.Imm(asm.R1, cellWords*8),
			asm.Add.Reg(cell, asm.R1),
		)
	}
	p.emit(
		// The kernel has moved the outer tag out of the frame.
		asm.LoadMem(asm.R1, skb, skbVLANPresent, asm.Word),
		asm.LSh.Imm(asm.R1, 2),
		asm.LoadMem(asm.R2, skb, skbLen, asm.Word),
		asm.Add.Reg(asm.R1, asm.R2),
		asm.Add.Imm(asm.R1, ether.FCS),
	)
	p.add(cell, cellBytes, asm.R1)
	p.emit(asm.Mov.Imm(asm.R1, 1))
	p.add(cell, cellFrames, asm.R1)
	if !c.Merge {
		p.emit(
			asm.LoadMem(asm.R1, window, frame.ProbeAt, asm.Byte),
			asm.JNE.Imm(asm.R1, 0, "stamp"),
			asm.LoadMem(asm.R1, cell, cellLast*8, asm.DWord),
			asm.JEq.Imm(asm.R1, 0, "stamp"),
			asm.LoadMem(asm.R1, cell, cellFrames*8, asm.DWord),
			asm.JSet.Imm(asm.R1, 7, "consume"),
		)
	}
	p.at("stamp").emit(
		asm.FnKtimeGetNs.Call(),
		asm.StoreMem(cell, cellLast*8, asm.R0, asm.DWord),
		asm.LoadMem(asm.R1, cell, cellFirst*8, asm.DWord),
		asm.JNE.Imm(asm.R1, 0, "stamped"),
		asm.StoreMem(cell, cellFirst*8, asm.R0, asm.DWord),
	)
	p.at("stamped")
}

// logProbe expects the time in R0.
func (p *program) logProbe(t *table, fd int) {
	const entry, number = asm.R2, asm.R3
	p.emit(
		asm.LoadMem(asm.R1, window, frame.ProbeAt, asm.Byte),
		asm.JEq.Imm(asm.R1, 0, "consume"),
		asm.LoadMapValue(entry, fd, 0),
		asm.Mov.Imm(number, 1),
		atomically(asm.FetchAdd, entry, number, probeCount),
		asm.Mov.Reg(asm.R1, number),
		asm.And.Imm(asm.R1, int32(t.entries-1)),
		asm.Mul.Imm(asm.R1, entryWords*8),
		asm.Add.Reg(entry, asm.R1),
		asm.StoreMem(entry, (headerWords+entryTime)*8, asm.R0, asm.DWord),
		asm.LoadMem(asm.R1, window, frame.SeqAt, asm.Word),
		asm.HostTo(asm.BE, asm.R1, asm.Word),
		asm.Add.Imm(number, 1),
		asm.LSh.Imm(number, 32),
		asm.Or.Reg(number, asm.R1),
		// An exchange, so that the label can't be seen before the time.
		atomically(asm.Xchg, entry, number, headerWords+entryLabel),
	)
}

// look points window at n bytes of the frame: in place, or copied to the stack
// where they are not in the buffer's linear part.
func (p *program) look(n int32) {
	const copyAt = -24
	done := fmt.Sprint("look", len(p.Instructions))
	p.emit(
		asm.LoadMem(window, skb, skbData, asm.Word),
		asm.LoadMem(asm.R2, skb, skbDataEnd, asm.Word),
		asm.Add.Reg(window, offset),
		asm.Mov.Reg(asm.R1, window),
		asm.Add.Imm(asm.R1, n),
		asm.JLE.Reg(asm.R1, asm.R2, done),
		asm.Mov.Reg(window, asm.RFP),
		asm.Add.Imm(window, copyAt),
		asm.Mov.Reg(asm.R1, skb),
		asm.Mov.Reg(asm.R2, offset),
		asm.Mov.Reg(asm.R3, window),
		asm.Mov.Imm(asm.R4, n),
		asm.FnSkbLoadBytes.Call(),
		asm.JNE.Imm(asm.R0, 0, "foreign"),
	)
	p.at(done)
}

// add adds value to a word of the table. It may overwrite R2.
func (p *program) add(base asm.Register, word int16, value asm.Register) {
	if p.shared {
		p.emit(atomically(asm.AddAtomic, base, value, word))
		return
	}
	p.emit(
		asm.LoadMem(asm.R2, base, word*8, asm.DWord),
		asm.Add.Reg(asm.R2, value),
		asm.StoreMem(base, word*8, asm.R2, asm.DWord),
	)
}

func atomically(op asm.AtomicOp, base, value asm.Register, word int16) asm.Instruction {
	ins := op.Mem(base, value, asm.DWord, word*8)
	// The library encodes the constant before it has put the operation there.
	ins.Constant = int64(op >> 8)
	return ins
}

func (p *program) at(label string) *program {
	p.label = label
	return p
}

func (p *program) emit(instructions ...asm.Instruction) {
	if p.label != "" {
		instructions[0], p.label = instructions[0].WithSymbol(p.label), ""
	}
	p.Instructions = append(p.Instructions, instructions...)
}

// wire16 and wire32 return what a load of v from a frame gives.
func wire16(v uint16) int32 {
	return int32(binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, v)))
}

func wire32(v uint32) int32 {
	return int32(binary.NativeEndian.Uint32(binary.BigEndian.AppendUint32(nil, v)))
}
