package fastpath

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"twice/internal/packet/port"
)

// Places in struct bpf_fib_lookup, which lies at the end of the stack.
const (
	fibSize     = 64
	fib         = -fibSize
	fibFamily   = fib + 0
	fibProtocol = fib + 1
	fibLength   = fib + 6
	fibIndex    = fib + 8
	fibTOS      = fib + 12
	fibSource   = fib + 16
	fibDest     = fib + 32
	fibOwnMAC   = fib + 52
	fibNextMAC  = fib + 58
)

// Places in a frame.
const (
	etherType = 12
	ip        = 14

	v4TOS      = ip + 1
	v4Length   = ip + 2
	v4TTL      = ip + 8
	v4Protocol = ip + 9
	v4Sum      = ip + 10
	v4Source   = ip + 12
	v4Dest     = ip + 16
	v4End      = ip + 20

	v6Length = ip + 4
	v6Next   = ip + 6
	v6Hops   = ip + 7
	v6Source = ip + 8
	v6Dest   = ip + 24
	v6End    = ip + 40
)

// The registers that outlive a call.
const (
	context = asm.R6
	frame   = asm.R7
	end     = asm.R8
)

// wire returns a 16-bit field as a load from the frame sees it.
func wire(value uint16) int32 { return int32(port.Wire(value)) }

// program returns the forwarder. The hooks differ only in where their context
// keeps the frame and the interface, and in the verdict that means "not mine".
func program(hook Hook) *ebpf.ProgramSpec {
	kind, data, index, pass := ebpf.XDP, int16(0), int16(12), int32(2)
	var p asm.Instructions
	add := func(instructions ...asm.Instruction) { p = append(p, instructions...) }
	add(asm.Mov.Reg(context, asm.R1))
	if hook == TC {
		kind, data, index, pass = ebpf.SchedCLS, 76, 40, -1
		const packetType, vlanPresent = 4, 20
		add(asm.LoadMem(asm.R0, context, packetType, asm.Word), asm.JNE.Imm(asm.R0, unix.PACKET_HOST, "pass"),
			asm.LoadMem(asm.R0, context, vlanPresent, asm.Word), asm.JNE.Imm(asm.R0, 0, "pass"))
	}
	reaches := func(length int32) {
		add(asm.Mov.Reg(asm.R0, frame), asm.Add.Imm(asm.R0, length), asm.JGT.Reg(asm.R0, end, "pass"))
	}
	move := func(to asm.Register, at int16, from asm.Register, offset int16, size asm.Size, count int) {
		for i := range count {
			step := int16(i * size.Sizeof())
			add(asm.LoadMem(asm.R0, from, offset+step, size), asm.StoreMem(to, at+step, asm.R0, size))
		}
	}
	lookUp := func(family int64, length int16, header int32) {
		// At tc a length would turn away what GRO has merged. Given none, the
		// kernel compares each segment with the MTU.
		if hook == XDP {
			add(asm.LoadMem(asm.R0, frame, length, asm.Half), asm.HostTo(asm.BE, asm.R0, asm.Half),
				asm.Add.Imm(asm.R0, header), asm.StoreMem(asm.RFP, fibLength, asm.R0, asm.Half))
		}
		add(asm.StoreImm(asm.RFP, fibFamily, family, asm.Byte),
			asm.Mov.Reg(asm.R1, context), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, fib),
			asm.Mov.Imm(asm.R3, fibSize), asm.Mov.Imm(asm.R4, 0), asm.FnFibLookup.Call(),
			asm.JNE.Imm(asm.R0, 0, "pass"))
	}
	// R9 keeps the TTL or the hop limit across the look-up.
	alive := func(at int16) { add(asm.LoadMem(asm.R9, frame, at, asm.Byte), asm.JLE.Imm(asm.R9, 1, "pass")) }
	age := func(at int16) { add(asm.Sub.Imm(asm.R9, 1), asm.StoreMem(frame, at, asm.R9, asm.Byte)) }

	add(asm.LoadMem(frame, context, data, asm.Word), asm.LoadMem(end, context, data+4, asm.Word), asm.Mov.Imm(asm.R0, 0))
	for at := int16(fib); at < 0; at += 8 {
		add(asm.StoreMem(asm.RFP, at, asm.R0, asm.DWord))
	}
	move(asm.RFP, fibIndex, context, index, asm.Word, 1)
	reaches(v4End)
	add(asm.LoadMem(asm.R1, frame, etherType, asm.Half),
		asm.JEq.Imm(asm.R1, wire(unix.ETH_P_IPV6), "ipv6"), asm.JNE.Imm(asm.R1, wire(unix.ETH_P_IP), "pass"))

	add(asm.LoadMem(asm.R0, frame, ip, asm.Byte), asm.JNE.Imm(asm.R0, 0x45, "pass"))
	alive(v4TTL)
	move(asm.RFP, fibProtocol, frame, v4Protocol, asm.Byte, 1)
	move(asm.RFP, fibTOS, frame, v4TOS, asm.Byte, 1)
	move(asm.RFP, fibSource, frame, v4Source, asm.Word, 1)
	move(asm.RFP, fibDest, frame, v4Dest, asm.Word, 1)
	lookUp(unix.AF_INET, v4Length, 0)
	age(v4TTL)
	// The checksum rises by what the TTL fell, with its carry (RFC 1624).
	add(asm.LoadMem(asm.R0, frame, v4Sum, asm.Half), asm.Add.Imm(asm.R0, wire(0x0100)),
		asm.JLT.Imm(asm.R0, 0xffff, "sum"), asm.Add.Imm(asm.R0, 1),
		asm.StoreMem(frame, v4Sum, asm.R0, asm.Half).WithSymbol("sum"), asm.Ja.Label("send"))

	add(asm.Mov.Imm(asm.R0, 0).WithSymbol("ipv6"))
	reaches(v6End)
	alive(v6Hops)
	add(asm.LoadMem(asm.R0, frame, v6Next, asm.Byte), asm.JEq.Imm(asm.R0, unix.IPPROTO_HOPOPTS, "pass"),
		asm.StoreMem(asm.RFP, fibProtocol, asm.R0, asm.Byte))
	move(asm.RFP, fibSource, frame, v6Source, asm.Word, 4)
	move(asm.RFP, fibDest, frame, v6Dest, asm.Word, 4)
	lookUp(unix.AF_INET6, v6Length, v6End-ip)
	age(v6Hops)

	add(asm.LoadMem(asm.R1, asm.RFP, fibIndex, asm.Word).WithSymbol("send"))
	move(frame, 0, asm.RFP, fibNextMAC, asm.Half, 3)
	move(frame, 6, asm.RFP, fibOwnMAC, asm.Half, 3)
	add(asm.Mov.Imm(asm.R2, 0), asm.FnRedirect.Call(), asm.Return(),
		asm.Mov.Imm(asm.R0, pass).WithSymbol("pass"), asm.Return())

	// bpf_fib_lookup is only for programs whose licence agrees with the GPL.
	return &ebpf.ProgramSpec{Name: "twice_forward", Type: kind, Instructions: p, License: "Dual BSD/GPL"}
}
