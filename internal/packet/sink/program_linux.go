package sink

import (
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

// Offsets in struct __sk_buff, and the verdicts of a tc program.
const (
	skbLen         = 0
	skbVLANPresent = 20
	skbVLAN        = 24
	skbData        = 76
	skbDataEnd     = 80
	skbSegment     = 176

	tcxNext = -1
	tcxDrop = 2
)

// The registers that survive a call.
const (
	skb    = asm.R6
	offset = asm.R7 // in the frame
	cell   = asm.R7 // once the marker is found
	window = asm.R8 // the frame's bytes at offset
	lane   = asm.R9
)

// Places on the stack.
const (
	windowCopy = -24
	laneNumber = -32
	heldBytes  = -40
	heldFrames = -48
	heldNote   = -56
	// Where the frame has its addresses and ports. They are kept only for notes.
	addressesAt, addressesLen, portsAt = -64, -72, -80
)

// program is the BPF version of frame.Parse and table.count.
type program struct {
	asm.Instructions
	label  string // of the next instruction
	shared bool   // CPUs share lanes
	noting bool
}

// assemble returns the program that counts into t, which lives in the map fd.
func assemble(t *table, fd int, books []notebook, shared bool) asm.Instructions {
	p := &program{shared: shared, noting: len(books) > 0}
	p.emit(
		asm.Mov.Reg(skb, asm.R1),
		asm.FnGetSmpProcessorId.Call(),
		asm.And.Imm(asm.R0, int32(t.lanes-1)),
		asm.StoreMem(asm.RFP, laneNumber, asm.R0, asm.DWord),
		asm.Mul.Imm(asm.R0, int32(t.laneWords()*8)),
		asm.LoadMapValue(lane, fd, uint32(t.laneAt(0)*8)),
		asm.Add.Reg(lane, asm.R0),
	)
	p.findMarker()
	p.measure()
	p.findCell(t)
	p.note(t.config, books)
	if t.config.Expected != nil {
		p.refuseCopy(t, fd)
	}
	p.countFrame(t.config)
	p.logProbe(t, fd)
	p.sample(t, fd)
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
	p.at("ipv6").keepAddresses(ip+8, 32)
	p.emit(
		asm.LoadMem(asm.R1, window, ip+6, asm.Byte),
		asm.Add.Imm(offset, ip+40),
		asm.Ja.Label("transport"),
	)
	p.at("ipv4").keepAddresses(ip+12, 8)
	p.emit(
		asm.LoadMem(asm.R1, window, ip+6, asm.Half),
		asm.JSet.Imm(asm.R1, wire16(0x1fff), "foreign"), // a later fragment
		asm.LoadMem(asm.R1, window, ip, asm.Byte),
		asm.And.Imm(asm.R1, 15),
		asm.LSh.Imm(asm.R1, 2),
		asm.Add.Reg(offset, asm.R1),
		asm.Add.Imm(offset, ip),
		asm.LoadMem(asm.R1, window, ip+9, asm.Byte),
	)
	p.at("transport")
	if p.noting {
		p.emit(asm.StoreMem(asm.RFP, portsAt, offset, asm.DWord))
	}
	p.emit(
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

// What measure finds. These registers last until the first call.
const (
	frames = asm.R0
	bytes  = asm.R5
)

// measure counts joined frames one by one, each with its headers.
func (p *program) measure() {
	p.emit(
		asm.Mov.Imm(frames, 1),
		asm.LoadMem(bytes, skb, skbLen, asm.Word),
		asm.LoadMem(asm.R1, skb, skbSegment, asm.Word),
		asm.JEq.Imm(asm.R1, 0, "trailers"),
		asm.Sub.Reg(bytes, offset),
		asm.Mov.Reg(frames, bytes),
		asm.Add.Reg(frames, asm.R1),
		asm.Sub.Imm(frames, 1),
		asm.Div.Reg(frames, asm.R1),
		asm.Mul.Reg(offset, frames),
		asm.Add.Reg(bytes, offset),
	)
	p.at("trailers").emit(
		// The kernel has moved the outer tag out of the frame.
		asm.LoadMem(asm.R1, skb, skbVLANPresent, asm.Word),
		asm.Mul.Imm(asm.R1, tagLen),
		asm.Add.Imm(asm.R1, ether.FCS),
		asm.Mul.Reg(asm.R1, frames),
		asm.Add.Reg(bytes, asm.R1),
	)
}

func (p *program) findCell(t *table) {
	c := t.config
	if !c.AnyTrial {
		p.emit(asm.LoadMem(asm.R1, window, frame.TrialAt, asm.Word), asm.JNE.Imm32(asm.R1, wire32(c.Trial), "late"))
	}
	p.emit(asm.Mov.Reg(cell, lane), asm.Add.Imm(cell, int32(t.cellsAt()*8)))
	if c.Merge {
		return
	}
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

// refuseCopy is table.seenBefore.
func (p *program) refuseCopy(t *table, fd int) {
	const seq, label, word, bits = asm.R1, asm.R3, asm.R4, asm.R2
	const spare = bytes // which waits on the stack
	p.emit(
		asm.StoreMem(asm.RFP, heldBytes, bytes, asm.DWord),
		asm.LoadMem(label, window, frame.StreamAt, asm.Half),
		asm.HostTo(asm.BE, label, asm.Half),
		asm.JSet.Imm(label, int32(frame.Numbered), "numbered"),
		asm.Ja.Label("new"),
	)
	p.at("numbered").emit(
		asm.LoadMem(seq, window, frame.SeqAt, asm.Word),
		asm.HostTo(asm.BE, seq, asm.Word),
		asm.Mov.Reg(asm.R2, label),
		asm.Mul.Imm(asm.R2, seriesApart),
		asm.Mov.Reg(word, seq),
		asm.RSh.Imm(word, wordBits),
		asm.Add.Reg(asm.R2, word),
		asm.And.Imm(asm.R2, windowWords-1),
		asm.LoadMem(word, asm.RFP, laneNumber, asm.DWord),
		asm.LSh.Imm(word, windowBits),
		asm.Add.Reg(asm.R2, word),
		asm.LSh.Imm(asm.R2, 3),
		asm.LoadMapValue(word, fd, uint32(t.windowsAt()*8)),
		asm.Add.Reg(word, asm.R2),

		asm.LSh.Imm(label, labelShift),
		asm.Mov.Reg(asm.R2, seq),
		asm.RSh.Imm(asm.R2, wordBits+windowBits),
		asm.Or.Reg(label, asm.R2),
		asm.LSh.Imm(label, 32),
		asm.And.Imm(seq, 31),
		asm.Mov.Imm(asm.R2, 1),
		asm.LSh.Reg(asm.R2, seq),
		asm.Mov.Reg(seq, asm.R2), // now its bit

		// Without its label, a word of ours has nothing but the bits.
		asm.LoadMem(bits, word, 0, asm.DWord),
		asm.Xor.Reg(bits, label),
		asm.Mov.Reg32(spare, bits),
		asm.JNE.Reg(spare, bits, "mark"),
		asm.Or.Reg(label, bits),
		asm.JSet.Reg(label, seq, "copy"),
	)
	p.at("mark").emit(asm.Or.Reg(label, seq), asm.StoreMem(word, 0, label, asm.DWord), asm.Ja.Label("new"))
	p.at("copy").add(cell, cellDuplicates, frames)
	p.emit(asm.Ja.Label("consume"))
	p.at("new").emit(asm.LoadMem(bytes, asm.RFP, heldBytes, asm.DWord))
}

// countFrame leaves the time in R0, or goes on at "sample" without it.
func (p *program) countFrame(c Config) {
	p.add(cell, cellBytes, bytes)
	p.add(cell, cellFrames, frames)
	if !c.Merge {
		const sinceFirst, sinceLast = asm.R1, asm.R2
		p.emit(
			asm.LoadMem(asm.R1, window, frame.FlagsAt, asm.Byte),
			asm.JSet.Imm(asm.R1, int32(frame.Probe), "stamp"),
			asm.LoadMem(asm.R1, cell, cellFirst*8, asm.DWord),
			asm.JEq.Imm(asm.R1, 0, "stamp"),
			asm.LoadMem(sinceFirst, cell, cellFrames*8, asm.DWord),
			asm.Mov.Reg(sinceLast, sinceFirst),
			asm.LoadMem(asm.R3, cell, cellAtFirst*8, asm.DWord),
			asm.Sub.Reg(sinceFirst, asm.R3),
			asm.LoadMem(asm.R3, cell, cellAtLast*8, asm.DWord),
			asm.Sub.Reg(sinceLast, asm.R3),
			asm.JGE.Imm(sinceLast, stampEvery, "stamp"),
			asm.Mul.Imm(sinceLast, stampEvery),
			asm.JLT.Reg(sinceLast, sinceFirst, "sample"),
		)
	}
	p.at("stamp").emit(
		asm.FnKtimeGetNs.Call(),
		asm.LoadMem(asm.R2, cell, cellFrames*8, asm.DWord),
		asm.StoreMem(cell, cellLast*8, asm.R0, asm.DWord),
		asm.StoreMem(cell, cellAtLast*8, asm.R2, asm.DWord),
		asm.LoadMem(asm.R1, cell, cellFirst*8, asm.DWord),
		asm.JNE.Imm(asm.R1, 0, "stamped"),
		asm.StoreMem(cell, cellAtFirst*8, asm.R2, asm.DWord),
		asm.StoreMem(cell, cellFirst*8, asm.R0, asm.DWord),
	)
	p.at("stamped")
}

// logProbe expects the time in R0.
func (p *program) logProbe(t *table, fd int) {
	const entry, number = asm.R2, asm.R3
	p.emit(
		asm.LoadMem(asm.R1, window, frame.FlagsAt, asm.Byte),
		asm.And.Imm(asm.R1, int32(frame.Probe)),
		asm.JEq.Imm(asm.R1, 0, "sample"),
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
		asm.Ja.Label("consume"),
	)
}

// sample is table.sample.
func (p *program) sample(t *table, fd int) {
	const stream, seen = asm.R7, asm.R8 // once the window has been read
	const draw, slot = lane, lane
	p.at("sample")
	if t.slots == 0 {
		p.emit(asm.Ja.Label("consume"))
		return
	}
	slots := int32(t.slots)
	p.emit(
		asm.LoadMem(asm.R1, window, frame.FlagsAt, asm.Byte),
		asm.And.Imm(asm.R1, int32(frame.Numbered)),
		asm.JEq.Imm(asm.R1, 0, "consume"),
		asm.LoadMem(stream, window, frame.StreamAt, asm.Byte),
		asm.JGE.Imm(stream, int32(t.config.Streams), "consume"),
		asm.Mov.Reg(asm.R1, stream),
		asm.Mul.Imm(asm.R1, drawWords*8),
		asm.Add.Reg(draw, asm.R1),
		asm.LoadMem(asm.R2, draw, (headerWords+drawLeft)*8, asm.DWord),
		asm.JEq.Imm(asm.R2, 0, "due"),
		asm.Sub.Imm(asm.R2, 1),
		asm.StoreMem(draw, (headerWords+drawLeft)*8, asm.R2, asm.DWord),
		asm.Ja.Label("consume"),
	)
	p.at("due").emit(
		asm.LoadMapValue(asm.R2, fd, uint32(t.laneAt(0)*8)),
		asm.Add.Reg(asm.R2, asm.R1),
		asm.LoadMem(seen, draw, (headerWords+drawGap)*8, asm.DWord),
		asm.Add.Imm(seen, 1),
		asm.Mov.Reg(asm.R0, seen),
		atomically(asm.FetchAdd, asm.R2, asm.R0, headerWords+drawSeen),
		asm.Add.Reg(seen, asm.R0),
		asm.JLE.Imm(seen, slots, "keep"),
		asm.FnGetPrandomU32.Call(),
		asm.Mov.Reg(asm.R1, seen),
		asm.Div.Imm(asm.R1, slots/2),
		asm.Sub.Imm(asm.R1, 1),
		asm.Mod.Reg(asm.R0, asm.R1),
		asm.StoreMem(draw, (headerWords+drawGap)*8, asm.R0, asm.DWord),
		asm.StoreMem(draw, (headerWords+drawLeft)*8, asm.R0, asm.DWord),
		asm.FnGetPrandomU32.Call(),
	)
	p.at("keep").emit(
		asm.And.Imm(asm.R0, slots-1),
		asm.Mul.Imm(stream, slots),
		asm.Add.Reg(asm.R0, stream),
		asm.Mul.Imm(asm.R0, int32(t.slotWords*8)),
		asm.LoadMapValue(slot, fd, uint32(t.samplesAt()*8)),
		asm.Add.Reg(slot, asm.R0),
		asm.Mov.Imm(asm.R1, slotBusy),
		atomically(asm.Xchg, slot, asm.R1, slotState),
		asm.JEq.Imm(asm.R1, slotBusy, "consume"),

		asm.LoadMem(asm.R1, skb, skbVLAN, asm.Word),
		asm.StoreMem(slot, slotTag*8, asm.R1, asm.DWord),
		asm.LoadMem(asm.R1, skb, skbSegment, asm.Word),
		asm.StoreMem(slot, slotMerged*8, asm.R1, asm.DWord),
		asm.LoadMem(asm.R4, skb, skbLen, asm.Word),
		asm.StoreMem(slot, slotLength*8, asm.R4, asm.DWord),
		asm.JLE.Imm(asm.R4, int32(t.room()), "fits"),
		asm.Mov.Imm(asm.R4, int32(t.room())),
	)
	p.at("fits").emit(
		asm.JLT.Imm(asm.R4, 1, "kept"), // for the verifier
		asm.Mov.Reg(asm.R1, skb),
		asm.Mov.Imm(asm.R2, 0),
		asm.Mov.Reg(asm.R3, slot),
		asm.Add.Imm(asm.R3, slotFrame*8),
		asm.FnSkbLoadBytes.Call(),
	)
	p.at("kept").emit(asm.Mov.Imm(asm.R1, slotFull), atomically(asm.Xchg, slot, asm.R1, slotState))
}

// look points window at n bytes of the frame: in place, or copied to the stack
// where they are not in the buffer's linear part.
func (p *program) look(n int32) {
	done := fmt.Sprint("look", len(p.Instructions))
	p.emit(
		asm.LoadMem(window, skb, skbData, asm.Word),
		asm.LoadMem(asm.R2, skb, skbDataEnd, asm.Word),
		asm.Add.Reg(window, offset),
		asm.Mov.Reg(asm.R1, window),
		asm.Add.Imm(asm.R1, n),
		asm.JLE.Reg(asm.R1, asm.R2, done),
		asm.Mov.Reg(window, asm.RFP),
		asm.Add.Imm(window, windowCopy),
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
func wire16(v uint16) int32 { return int32(port.Wire(v)) }

func wire32(v uint32) int32 {
	return int32(binary.NativeEndian.Uint32(binary.BigEndian.AppendUint32(nil, v)))
}
