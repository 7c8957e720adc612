// Package ruleset writes the rule sets that dut.rules, dut.table, dut.stateful
// and dut.nat stand for, in each firewall's language.
//
// Every set has the same shape: known connections, one table look-up, the
// filler rules, and a pass. Table and filler match source addresses that no
// traffic uses, so they drop nothing, and can't lock ssh out.
package ruleset

import (
	"bytes"
	"fmt"
	"iter"
	"net/netip"
	"slices"

	"twice/internal/base/fault"
)

// Hook is where in the stack the rules sit.
type Hook int

// Routed packets, bridged frames, and packets for the device itself.
const (
	Forward Hook = iota
	Bridge
	Input
)

// firstRule is where the rules' addresses start, beyond those of the largest table.
const firstRule = 4_000_000

// IdleSeconds is how long a flow's state outlives its last packet. It must
// span the pauses of a trial, while other cases take their turns.
const IdleSeconds = 600

// Spec is what a rule set must do.
type Spec struct {
	Rules, Table  int
	Stateful, NAT bool
	Hook          Hook
	Families      []int    // 4, 6 or both
	Links         []string // the interfaces that the traffic crosses
	Out           []string // those of them that NAT hides the sources behind
	States        int      // the entries to make room for, or 0 to leave the limit alone
	// Traffic holds every address that the traffic uses.
	Traffic []netip.Prefix
	// Shared is set where the user's rules must see the packets too.
	Shared bool
}

// Check says why no rule set can be written for s. The functions that write
// one take only a Spec that passed.
func (s Spec) Check() error {
	for _, family := range s.Families {
		if s.Rules+s.Table > 0 && !Unused(family, s.Traffic).IsValid() {
			return fault.Inputf("the traffic's IPv%d prefixes leave no addresses for rules that must not match: "+
				"keep traffic.src and traffic.dst out of 240.0.0.0/4 and 3fff::/20", family)
		}
	}
	return nil
}

// Unused returns a block of reserved addresses that overlaps none of used: a
// /8 of 240.0.0.0/4, or a /24 of 3fff::/20. It is invalid if there is none.
func Unused(family int, used []netip.Prefix) netip.Prefix {
	for i := range byte(15) {
		block := netip.PrefixFrom(netip.AddrFrom4([4]byte{240 + i}), 8)
		if family == 6 {
			block = netip.PrefixFrom(netip.AddrFrom16([16]byte{0x3f, 0xff, i}), 24)
		}
		if !slices.ContainsFunc(used, block.Overlaps) {
			return block
		}
	}
	return netip.Prefix{}
}

func (s Spec) filler(family int) iter.Seq[netip.Addr] { return s.addresses(family, firstRule, s.Rules) }

func (s Spec) entries(family int) iter.Seq[netip.Addr] { return s.addresses(family, 0, s.Table) }

// addresses are odd, so that no tool can merge two of them into a prefix.
func (s Spec) addresses(family, first, count int) iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		octets := Unused(family, s.Traffic).Addr().AsSlice()
		for i := range count {
			n, tail := 2*(first+i)+1, octets[len(octets)-3:]
			tail[0], tail[1], tail[2] = byte(n>>16), byte(n>>8), byte(n)
			if addr, _ := netip.AddrFromSlice(octets); !yield(addr) {
				return
			}
		}
	}
}

// text collects the lines of a rule set.
type text struct{ bytes.Buffer }

func (t *text) line(format string, args ...any) {
	fmt.Fprintf(t, format, args...)
	t.WriteByte('\n')
}

// list writes addresses, a thousand to a line between before and after.
func (t *text) list(before string, addrs iter.Seq[netip.Addr], between, after string) {
	const perLine = 1000
	n := 0
	for addr := range addrs {
		if n == 0 {
			t.WriteString(before)
		} else {
			t.WriteString(between)
		}
		t.Write(addr.AppendTo(t.AvailableBuffer()))
		n++
		if n == perLine {
			t.line("%s", after)
			n = 0
		}
	}
	if n > 0 {
		t.line("%s", after)
	}
}

// pick returns the word for a family.
func pick(family int, v4, v6 string) string {
	if family == 6 {
		return v6
	}
	return v4
}
