package sink

import (
	"golang.org/x/sys/unix"

	"twice/internal/base/clock"
	"twice/internal/base/fault"
	"twice/internal/packet/ether"
	"twice/internal/packet/frame"
	"twice/internal/packet/port"
)

// The instructions of bpf(4)'s filters.
const (
	loadWord = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS
	loadHalf = unix.BPF_LD | unix.BPF_H | unix.BPF_ABS
	loadByte = unix.BPF_LD | unix.BPF_B | unix.BPF_ABS
	ifEqual  = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	ifAbove  = unix.BPF_JMP | unix.BPF_JGT | unix.BPF_K
)

// tapFeed reads the frames from bpf(4).
type tapFeed struct{ *port.Tap }

func openTap(p *port.Port, c Config) (backend, error) {
	const buffer = 16 << 20 // of which the sysctl net.bpf.maxbufsize grants half a megabyte, unless it was raised
	counter := newCounter(c)
	tap, err := port.OpenTap(p.Name, port.TapOptions{Filter: cutMostFrames(counter.table.room()), Buffer: buffer})
	if err != nil {
		return nil, err
	}
	return counter.poll(tapFeed{tap})
}

// cutMostFrames keeps long frames from filling the buffers. A filter can't draw lots, so it
// hashes the words among which the frame's number lies, whatever headers come before it.
func cutMostFrames(whole int) []unix.BpfInsn {
	if whole <= shortSnap {
		return []unix.BpfInsn{{Code: unix.BPF_RET, K: shortSnap}}
	}
	const (
		firstSeq = ether.Header + 28 + frame.SeqAt          // after IPv4 and UDP
		lastSeq  = ether.Header + tagLen + 60 + frame.SeqAt // after a tag, IPv6 and TCP
		golden   = 0x9e3779b1
	)
	filter := []unix.BpfInsn{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_LEN},
		{Code: ifAbove, K: shortSnap, Jt: 1},
		{Code: unix.BPF_RET, K: shortSnap},
		{Code: unix.BPF_LDX | unix.BPF_IMM},
	}
	for at := uint32(firstSeq); at <= lastSeq; at += 4 {
		filter = append(filter,
			unix.BpfInsn{Code: loadWord, K: at},
			unix.BpfInsn{Code: unix.BPF_ALU | unix.BPF_ADD | unix.BPF_X},
			unix.BpfInsn{Code: unix.BPF_ALU | unix.BPF_MUL | unix.BPF_K, K: golden},
			unix.BpfInsn{Code: unix.BPF_MISC | unix.BPF_TAX})
	}
	return append(filter,
		unix.BpfInsn{Code: ifAbove, K: 1 << 32 / wholeEvery, Jt: 1},
		unix.BpfInsn{Code: unix.BPF_RET, K: uint32(whole)},
		unix.BpfInsn{Code: unix.BPF_RET, K: shortSnap})
}

func (f tapFeed) drain(t *table) (float64, error) {
	return f.Read(func(got frame.Caught, at clock.Time) { t.count(got, 0, at) })
}

func (f tapFeed) drops() (uint64, error) { return f.Drops() }

func (f tapFeed) close() error { return f.Close() }

// requests picks ARP and ICMPv6, with a tag or without.
func requests() (filter []unix.BpfInsn) {
	const arp, ipv6, nextHeader = 0x0806, 0x86dd, 6
	for _, at := range []uint32{ether.Header, ether.Header + tagLen} {
		filter = append(filter,
			unix.BpfInsn{Code: loadHalf, K: at - 2},
			unix.BpfInsn{Code: ifEqual, K: arp, Jt: 3},
			unix.BpfInsn{Code: ifEqual, K: ipv6, Jf: 3},
			unix.BpfInsn{Code: loadByte, K: at + nextHeader},
			unix.BpfInsn{Code: ifEqual, K: unix.IPPROTO_ICMPV6, Jf: 1},
			unix.BpfInsn{Code: unix.BPF_RET, K: requestLen})
	}
	return append(filter, unix.BpfInsn{Code: unix.BPF_RET})
}

func (s *Sink) respond(p *port.Port, c Config) error {
	if c.Answer == nil && c.Learn == 0 && (c.Untagged || p.Software()) {
		return nil
	}
	if p.Kind == port.Switched {
		return fault.Inputf("a port of netmap's own switch has no host to answer through; leave that out")
	}
	options := port.TapOptions{Wakes: true, Promiscuous: !c.Untagged}
	if len(c.Answer) > 0 {
		options.Filter = requests()
	}
	for _, prefix := range c.Answer {
		if prefix.Addr().Is6() { // solicitations go to a multicast group for each address
			options.Promiscuous = true
		}
	}
	tap, err := port.OpenTap(p.Name, options)
	if err != nil {
		return err
	}
	return s.addResponder(tap.FD, p.MAC, c, func(each func([]byte, uint16)) {
		tap.Read(func(got frame.Caught, _ clock.Time) { each(got.Bytes, 0) }) // a port that is gone asks nothing
	})
}
