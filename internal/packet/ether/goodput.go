package ether

// Stack is the headers above Ethernet's.
type Stack struct {
	IPv6, TCP bool
	Tags      int // VLAN tags
	Extra     int // bytes of options or of a tunnel
}

// Overhead returns the bytes of a frame that are not payload, the FCS included.
func (s Stack) Overhead() int {
	ip, transport := 20, 8
	if s.IPv6 {
		ip = 40
	}
	if s.TCP {
		transport = 20
	}
	return Header + 4*s.Tags + ip + transport + s.Extra + FCS
}

// Goodput returns the bits of payload a second at pps frames of a mean size.
func (s Stack) Goodput(pps, size float64) float64 { return pps * 8 * (size - float64(s.Overhead())) }

// WireBits returns the bits a second that pps frames of a mean size take on a link.
func WireBits(pps, size float64) float64 { return pps * 8 * (size + Gap) }

// IPMean returns the mean size of the IP packets in untagged frames. The
// smallest frame holds 40 bytes and padding, as in the simple IMIX.
func (s Sizes) IPMean() float64 {
	sum := 0
	for _, n := range s {
		sum += n - Header - FCS
		if n == MinFrame {
			sum -= 6
		}
	}
	return float64(sum) / float64(len(s))
}
