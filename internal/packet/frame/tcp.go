package frame

// Step says what a slice's frames are to their connections.
type Step uint8

// The steps. The sink notes the frames of all but a Load.
const (
	Load Step = iota
	// Opening frames are SYNs, or in a Reply their answers.
	Opening
	// Following frames come after those.
	Following
)

func (s *Stream) flags(step Step) (flags Flags) {
	if step != Load {
		flags |= Noted
	}
	if step == Following || step == Load && s.Established {
		flags |= Open
	}
	return flags
}

const (
	tcpFlagsAt = 13
	syn, ack   = 0x02, 0x10
)

func (s *Stream) tcpFlags(marker Flags) byte {
	switch {
	case marker&Open != 0:
		return ack
	case s.Reply:
		return syn | ack
	}
	return syn
}

// putTCP starts both ends at number 1. Every later frame repeats the bytes after
// the SYN: with new ones it would leave the window, which no ACK moves on.
func (s *Stream) putTCP(b []byte, marker Flags) {
	const afterSYN = 2
	flags := s.tcpFlags(marker)
	be.PutUint32(b[4:], afterSYN)
	if flags&syn != 0 {
		be.PutUint32(b[4:], afterSYN-1)
	}
	if flags&ack != 0 {
		be.PutUint32(b[8:], afterSYN)
	}
	b[12], b[tcpFlagsAt] = tcpLen/4<<4, flags
	be.PutUint16(b[14:], 0xffff) // window
}
