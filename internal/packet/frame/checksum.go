package frame

// sum adds up b as 16-bit words, for the Internet checksum.
func sum(b []byte) (total uint64) {
	for ; len(b) >= 4; b = b[4:] { // folding makes two words of each
		total += uint64(be.Uint32(b))
	}
	if len(b) >= 2 {
		total, b = total+uint64(be.Uint16(b)), b[2:]
	}
	if len(b) == 1 {
		total += uint64(b[0]) << 8
	}
	return total
}

// fold reduces a sum of up to 47 bits to 16, with end-around carry.
func fold(total uint64) uint16 { return fold32(uint32(total>>16 + total&0xffff)) }

func fold32(total uint32) uint16 { return uint16((total + (total<<16 | total>>16)) >> 16) }
