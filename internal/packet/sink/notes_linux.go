package sink

import (
	"fmt"

	"github.com/cilium/ebpf/asm"

	"twice/internal/packet/frame"
)

// notebook is the map that holds a stream's notes.
type notebook struct {
	stream, fd int
}

// note is frame.Notes.Take, for each stream that has notes. It keeps frames and bytes.
func (p *program) note(c Config, books []notebook) {
	if len(books) == 0 {
		return
	}
	p.emit(
		asm.LoadMem(asm.R1, window, frame.FlagsAt, asm.Byte),
		asm.And.Imm(asm.R1, int32(frame.Noted)),
		asm.JEq.Imm(asm.R1, 0, "noted"),
		asm.StoreMem(asm.RFP, heldBytes, bytes, asm.DWord),
		asm.StoreMem(asm.RFP, heldFrames, frames, asm.DWord),
	)
	for _, book := range books {
		s, next := c.Expected[book.stream].Stream, fmt.Sprint("after", book.stream)
		addresses, _ := frame.NoteLayout(s.IP())
		p.emit(
			asm.LoadMem(asm.R1, window, frame.StreamAt, asm.Byte),
			asm.JNE.Imm(asm.R1, int32(book.stream), next),
			asm.LoadMem(asm.R1, asm.RFP, addressesLen, asm.DWord),
			asm.JNE.Imm(asm.R1, int32(addresses), next),
			asm.LoadMem(asm.R1, window, frame.SeqAt, asm.Word),
			asm.HostTo(asm.BE, asm.R1, asm.Word),
			asm.Mod.Imm(asm.R1, int32(s.Flows)),
			asm.StoreMem(asm.RFP, heldNote, asm.R1, asm.Word),
			asm.LoadMapPtr(asm.R1, book.fd),
			asm.Mov.Reg(asm.R2, asm.RFP),
			asm.Add.Imm(asm.R2, heldNote),
			asm.FnMapLookupElem.Call(),
			asm.JEq.Imm(asm.R0, 0, next),
			asm.StoreMem(asm.RFP, heldNote, asm.R0, asm.DWord),
			asm.StoreImm(asm.R0, int16(addresses+frame.NotePortsLen), 0x0101, asm.Half),
		)
		p.copyToNote(addressesAt, 0, addresses)
		p.copyToNote(portsAt, addresses, frame.NotePortsLen)
		p.at(next)
	}
	p.emit(asm.LoadMem(bytes, asm.RFP, heldBytes, asm.DWord), asm.LoadMem(frames, asm.RFP, heldFrames, asm.DWord))
	p.at("noted")
}

// copyToNote takes bytes of the frame, from an offset that the stack holds.
func (p *program) copyToNote(from int16, to, length int) {
	p.emit(
		asm.Mov.Reg(asm.R1, skb),
		asm.LoadMem(asm.R2, asm.RFP, from, asm.DWord),
		asm.LoadMem(asm.R3, asm.RFP, heldNote, asm.DWord),
		asm.Add.Imm(asm.R3, int32(to)),
		asm.Mov.Imm(asm.R4, int32(length)),
		asm.FnSkbLoadBytes.Call(),
	)
}

// keepAddresses remembers where they lie, from the present offset.
func (p *program) keepAddresses(after, length int32) {
	if p.noting {
		p.emit(
			asm.Mov.Reg(asm.R1, offset),
			asm.Add.Imm(asm.R1, after),
			asm.StoreMem(asm.RFP, addressesAt, asm.R1, asm.DWord),
			asm.Mov.Imm(asm.R1, length),
			asm.StoreMem(asm.RFP, addressesLen, asm.R1, asm.DWord),
		)
	}
}
