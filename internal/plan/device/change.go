// Package device decides what to change on a host for a case, spells each
// change for Linux, FreeBSD and OpenBSD, and reads what those systems print
// about their ports and counters. It touches no host: package netconf does.
package device

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"twice/internal/plan/rulefile"
)

// Kind is what a Change does.
type Kind string

// The kinds, with the fields that each uses.
const (
	Up        Kind = "up"        // Link
	MTU       Kind = "mtu"       // Link, Number
	VLAN      Kind = "vlan"      // Link is made on Ports[0] with the id Number
	Bridge    Kind = "bridge"    // Link is made with the members Ports
	Idle      Kind = "idle"      // Link is made unless it exists, as a veth whose peer is Name, or with the addresses Listed
	Address   Kind = "address"   // Link, Prefix
	Neighbour Kind = "neighbour" // Link, Via, Value (the MAC address)
	Route     Kind = "route"     // Link, Prefix, Via, Last
	Routes    Kind = "routes"    // as Route, for Number prefixes in a row, or those Listed
	Forget    Kind = "forget"    // Name (dut.firewall), Listed (the connections' sources), Spare
	Sysctl    Kind = "sysctl"    // Name, Value
	NIC       Kind = "nic"       // Link, Name (a key of dut.nic), Value
	Jail      Kind = "jail"      // Ports move there, and all later changes follow them
	FastPath  Kind = "fast-path" // Ports
	Command   Kind = "command"   // Name (what it does), Argv or Script, Stdin, Save
)

// Change is one thing to do to a host.
type Change struct {
	Kind   Kind
	Link   string       `json:",omitzero"`
	Ports  []string     `json:",omitzero"`
	Number int          `json:",omitzero"`
	Prefix netip.Prefix `json:",omitzero"`
	Via    netip.Addr   `json:",omitzero"`
	Name   string       `json:",omitzero"`
	Value  string       `json:",omitzero"`

	Listed []netip.Prefix `json:",omitzero"`
	Spare  bool           `json:",omitzero"`

	Argv   []string `json:",omitzero"`
	Script string   `json:",omitzero"`
	Stdin  []byte   `json:",omitzero"`
	// Save is a script that prints the commands that take a Command back.
	Save string `json:"-"`
	// Divisible is set where Stdin may be given in Parts.
	Divisible bool `json:",omitzero"`
	// File is the user's, where Stdin holds it.
	File *rulefile.File `json:"-"`
	// Remedy is set where a failure means that the system lacks a feature.
	Remedy string `json:",omitzero"`

	// Last puts a route behind any other to the same place.
	Last bool `json:",omitzero"`
	// User marks a sysctl that the user named.
	User bool `json:",omitzero"`
	// AtLeast leaves a sysctl alone that is already as large.
	AtLeast bool `json:",omitzero"`
	// Optional turns the host's lack of a knob into a note; Quiet, into nothing.
	Optional, Quiet bool `json:",omitzero"`
	// Lasting marks a change that survives a reboot.
	Lasting bool `json:",omitzero"`
	// Outside keeps a change out of the jail.
	Outside bool `json:",omitzero"`
	// Reveals marks a change that may bring settings into being, as a kernel
	// module does. What later changes must restore can be read only after it.
	Reveals bool `json:",omitzero"`
}

// String says what the change does, for logs and errors.
func (c Change) String() string {
	ports := strings.Join(c.Ports, " and ")
	switch c.Kind {
	case Up:
		return "bring " + c.Link + " up"
	case MTU:
		return fmt.Sprintf("set the MTU of %s to %d", c.Link, c.Number)
	case VLAN:
		return fmt.Sprintf("add VLAN %d to %s", c.Number, ports)
	case Bridge:
		return "bridge " + ports
	case Idle:
		return "add the idle interface " + c.Link
	case Address:
		return fmt.Sprintf("give %s the address %s", c.Link, c.Prefix)
	case Neighbour:
		return fmt.Sprintf("add the neighbour %s at %s on %s", c.Via, c.Value, c.Link)
	case Route:
		return fmt.Sprintf("route %s through %s on %s", c.Prefix, c.Via, c.Link)
	case Routes:
		return fmt.Sprintf("add %d routes from %s through %s", c.Number, c.Prefix, c.Via)
	case Forget:
		return "empty the table of connections"
	case Sysctl:
		return fmt.Sprintf("set the sysctl %s to %q", c.Name, c.Value)
	case NIC:
		return fmt.Sprintf("set nic.%s of %s to %s", c.Name, c.Link, c.Value)
	case Jail:
		return "move " + ports + " into a jail"
	case FastPath:
		return "attach the BPF forwarder to " + ports
	}
	return c.Name
}

// Prefixes yields the destinations of a Route or Routes.
func (c Change) Prefixes() iter.Seq[netip.Prefix] {
	if c.Listed != nil {
		return slices.Values(c.Listed)
	}
	return func(yield func(netip.Prefix) bool) {
		bits, octets := c.Prefix.Bits(), c.Prefix.Addr().AsSlice()
		for range max(c.Number, 1) {
			addr, _ := netip.AddrFromSlice(octets)
			if !yield(netip.PrefixFrom(addr, bits)) || bits <= 0 {
				return
			}
			carry := 1 << (7 - (bits-1)%8)
			for i := (bits - 1) / 8; i >= 0 && carry > 0; i-- {
				sum := int(octets[i]) + carry
				octets[i], carry = byte(sum), sum>>8
			}
		}
	}
}

// Family returns an address's IP version.
func Family(addr netip.Addr) int {
	if addr.Is6() {
		return 6
	}
	return 4
}
