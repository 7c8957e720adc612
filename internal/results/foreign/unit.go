package foreign

import (
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// Unit is what a number is written in. The number times Factor is in Base.
type Unit struct {
	Name string // as written, as in "Mpps"
	// Base is "pps", "bps" or "ns". A unit that can't be converted is its own
	// base, and a word that is no unit has none.
	Base   string
	Factor float64
}

var nanoseconds = map[string]float64{
	"ns": 1, "nsec": 1, "nanosecond": 1,
	"us": 1e3, "µs": 1e3, "μs": 1e3, "usec": 1e3, "µsec": 1e3, "μsec": 1e3, "microsecond": 1e3,
	"ms": 1e6, "msec": 1e6, "millisecond": 1e6,
	"s": 1e9, "sec": 1e9, "second": 1e9,
	"min": 60e9, "minute": 60e9,
}

// Sizes, whose K may be 1000 or 1024, and rates of other things.
var otherUnit = pattern(`^(?:[kmgt]i?b|[kmgt]?i?bytes|\pL+/(?:s|sec|min|op))$`)

// ParseUnit reads a unit such as "Mpps", "Gbits/sec" or "ms".
func ParseUnit(name string) Unit {
	lower := strings.ToLower(name)
	for _, singular := range []string{lower, strings.TrimSuffix(lower, "s")} {
		if factor, ok := nanoseconds[singular]; ok {
			return Unit{name, "ns", factor}
		}
	}
	if strings.HasSuffix(lower, "/sec") {
		lower = strings.TrimSuffix(lower, "ec")
	}
	if strings.HasSuffix(name, "B/s") || strings.HasSuffix(name, "B/sec") || strings.HasSuffix(name, "Bps") {
		lower = strings.TrimSuffix(lower[:len(lower)-len("bps")], "i") + "bytes/s"
	}
	for _, packets := range []string{"pps", "p/s", "pkt/s", "pkts/s", "packets/s"} {
		if factor, ok := prefixed(lower, packets, 1000); ok {
			return Unit{name, "pps", factor}
		}
	}
	for _, bits := range []string{"bps", "b/s", "bit/s", "bits/s"} {
		if factor, ok := prefixed(lower, bits, 1000); ok {
			return Unit{name, "bps", factor}
		}
	}
	if factor, ok := prefixed(lower, "bytes/s", 1024); ok {
		return Unit{name, "bps", 8 * factor}
	}
	// A letter that can't be read may be the µ of µs.
	if otherUnit.MatchString(lower) || strings.HasPrefix(lower, string(utf8.RuneError)+"s") {
		return Unit{name, strings.ToValidUTF8(name, "?"), 1}
	}
	return Unit{Factor: 1}
}

// Scalable reports whether u is a unit of rate or time.
func (u Unit) Scalable() bool { return u.Base == "pps" || u.Base == "bps" || u.Base == "ns" }

// Convert returns a value in another unit of the same base.
func (u Unit) Convert(v float64, to Unit) float64 {
	if u.Factor == to.Factor {
		return v
	}
	return v * u.Factor / to.Factor
}

// prefixed returns the factor of a lower-case unit such as "mpps".
func prefixed(unit, base string, step float64) (float64, bool) {
	prefix, ok := strings.CutSuffix(unit, base)
	power := slices.Index([]string{"", "k", "m", "g", "t"}, prefix)
	if !ok || power < 0 {
		return 0, false
	}
	return math.Pow(step, float64(power)), true
}

// bitsFactor converts a lower-case unit such as "mbits" or "kbytes" to bits.
func bitsFactor(unit string) (float64, bool) {
	if factor, ok := prefixed(unit, "bytes", 1024); ok {
		return 8 * factor, true
	}
	return prefixed(unit, "bits", 1000)
}
