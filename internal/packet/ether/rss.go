package ether

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"strings"
)

// RSSKey is the secret of a Toeplitz hash. It has 40 bytes or more.
type RSSKey []byte

// MicrosoftKey is the key of Microsoft's RSS verification suite, and many drivers' default.
const MicrosoftKey = "6d5a56da255b0ec24167253d43a38fb0d0ca2bcbae7b30b477cb2da38030f20c6a42b73bbeac01fa"

// ParseRSSKey reads a key in hexadecimal, plain or as 'ethtool -x' prints it.
func ParseRSSKey(s string) (RSSKey, error) {
	digits := strings.NewReplacer(":", "", " ", "", ",", "", "\n", "", "0x", "").Replace(strings.ToLower(s))
	key, err := hex.DecodeString(digits)
	if err != nil || len(key) < 40 {
		return nil, fmt.Errorf("%.24q is no RSS key; give 40 bytes or more in hexadecimal, as 'ethtool -x' prints them", s)
	}
	return key, nil
}

// Hash returns the Toeplitz hash of a flow, whose addresses are of one family.
func (k RSSKey) Hash(src, dst netip.AddrPort, ports bool) uint32 {
	input := make([]byte, 0, 36)
	input = append(append(input, src.Addr().AsSlice()...), dst.Addr().AsSlice()...)
	if ports {
		input = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(input, src.Port()), dst.Port())
	}
	var hash uint32
	for i, b := range input {
		window := uint64(binary.BigEndian.Uint32(k[i:]))<<8 | uint64(k[i+4])
		for bit := range 8 {
			hash ^= uint32(window>>(8-bit)) * uint32(b>>(7-bit)&1)
		}
	}
	return hash
}

// Queue returns the queue of a hash, where a table of so many entries is filled
// with the queues in turn, as drivers do by default.
func Queue(hash uint32, entries, queues int) int { return int(hash%uint32(entries)) % queues }

// Endpoints is one end of many flows: each of some addresses with each of some ports.
type Endpoints struct {
	First, Last         netip.Addr
	FirstPort, LastPort uint16
}

// MaxSpread is the most flows that Spread counts.
const MaxSpread = 1 << 24

func (e Endpoints) each(fn func(netip.AddrPort) bool) {
	for addr := e.First; addr.IsValid() && addr.Compare(e.Last) <= 0; addr = addr.Next() {
		for port := int(e.FirstPort); port <= int(e.LastPort); port++ {
			if !fn(netip.AddrPortFrom(addr, uint16(port))) {
				return
			}
		}
	}
}

// Spread returns the number of flows on each queue, for every pair of a source
// and a destination.
func (k RSSKey) Spread(src, dst Endpoints, ports bool, entries, queues int) ([]int, error) {
	tooMany := fmt.Errorf("that is more than %d flows; narrow the addresses or the ports", MaxSpread)
	var sizes [2]int
	for i, e := range []Endpoints{src, dst} {
		for range e.each {
			sizes[i]++
			if sizes[i] > MaxSpread {
				return nil, tooMany
			}
		}
	}
	if int64(sizes[0])*int64(sizes[1]) > MaxSpread {
		return nil, tooMany
	}
	// The hash is linear, so each end can be hashed once, against zeros.
	zero := netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
	if src.First.Is4() {
		zero = netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	}
	sources := make([]uint32, 0, sizes[0])
	for s := range src.each {
		sources = append(sources, k.Hash(s, zero, ports))
	}
	counts := make([]int, queues)
	for d := range dst.each {
		half := k.Hash(zero, d, ports)
		for _, other := range sources {
			counts[Queue(half^other, entries, queues)]++
		}
	}
	return counts, nil
}
