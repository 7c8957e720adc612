package ether

import (
	"fmt"
	"net/netip"
	"strings"
)

// ParseAddresses reads an address, a prefix or "first-last".
func ParseAddresses(s string) (first, last netip.Addr, err error) {
	s = strings.TrimSpace(s)
	if prefix, err := netip.ParsePrefix(s); err == nil {
		first = prefix.Masked().Addr()
		end := first.AsSlice()
		for bit := prefix.Bits(); bit < first.BitLen(); bit++ {
			end[bit/8] |= 0x80 >> (bit % 8)
		}
		last, _ = netip.AddrFromSlice(end)
		return first, last, nil
	}
	from, to, isRange := strings.Cut(s, "-")
	if !isRange {
		to = from
	}
	first, _ = netip.ParseAddr(from)
	last, _ = netip.ParseAddr(to)
	if !first.IsValid() || first.BitLen() != last.BitLen() || last.Less(first) || strings.Contains(s, "%") {
		return first, last, fmt.Errorf("%q is no address, prefix or range; "+
			"write it like 198.18.0.1, 198.18.0.0/24 or 198.18.0.1-198.18.0.20", s)
	}
	return first, last, nil
}
