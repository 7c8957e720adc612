// Package trace follows single probes through a host: by which links they
// come and go, and which rules they meet. It is for the time before
// a load, as watching slows every packet.
package trace

import (
	"fmt"
	"strings"

	"twice/internal/lab/host/rpc"
	"twice/internal/packet/frame"
	"twice/internal/plan/device"
	"twice/internal/plan/listing"
)

// The agent's methods.
const (
	Start rpc.Method[Request, []Chain]   = "trace.start"
	Send  rpc.Method[Probe, struct{}]    = "trace.send"
	Read  rpc.Method[struct{}, Seen]     = "trace.read"
	Stop  rpc.Method[struct{}, struct{}] = "trace.stop"
)

// Request says what to watch for.
type Request struct {
	Trial uint32 // in the probes' markers
	Rules bool   // also listen to nftables, and return its chains
	// Forget empties the table of connections first, since NAT's rules see only a flow's first packet.
	Forget bool
}

// Probe is a frame to send.
type Probe struct {
	Port  string
	Frame []byte
}

// Seen is what a host has seen since the last Read, in order.
type Seen struct {
	Sightings []Sighting
	Steps     []Step
}

// Sighting is a probe on a link.
type Sighting struct {
	frame.Header
	Link string
	Out  bool
}

// ChainID names a chain in nft's words.
type ChainID = listing.ChainID

// Chain is a chain as the kernel holds it.
type Chain struct {
	ChainID
	Handles []uint64 // of its rules, in their order
}

// Step is a rule that matched, or the end of a chain.
type Step struct {
	Chain   ChainID
	Handle  uint64 // 0 at the end
	Policy  bool   // the end is that of a base chain
	Verdict Verdict
	Target  string // of Jump and Goto
	Out     string // the link that routing chose, once it has
}

// Verdict is what a step did with the probe.
type Verdict string

// The verdicts. Taken stands for a queue, and for whatever else keeps the packet.
const (
	Accept   Verdict = "accept"
	Drop     Verdict = "drop"
	Taken    Verdict = "taken"
	Continue Verdict = "continue"
	Jump     Verdict = "jump"
	Goto     Verdict = "goto"
	Return   Verdict = "return"
)

// Table holds the chains that Mark adds. They are named for their hooks, and each
// is the first there, so their steps show which hook the following ones are at.
const Table = "twice_trace"

// The hooks.
const (
	Ingress     = "ingress"
	Input       = "input"
	Forward     = "forward"
	Postrouting = "postrouting"
)

// Hook returns the one that a step in Table stands for.
func (s Step) Hook() string { return strings.TrimRight(s.Chain.Name, "0123456789") }

const first = "priority -2147483648"

// marking returns Table, which has nftables report on what comes in by the ports and passes one of the tests.
func marking(ports, tests []string) string {
	rules := fmt.Sprintf("add table netdev %s\nadd table inet %[1]s\n", Table)
	for i, port := range ports {
		chain := fmt.Sprint(Ingress, i)
		rules += fmt.Sprintf("add chain netdev %s %s { type filter hook %s device %q %s; }\n", Table, chain, Ingress, port, first)
		for _, test := range tests {
			rules += fmt.Sprintf("add rule netdev %s %s %s meta nftrace set 1\n", Table, chain, test)
		}
	}
	for _, hook := range []string{Input, Forward, Postrouting} {
		rules += fmt.Sprintf("add chain inet %s %s { type filter hook %[2]s %s; }\n", Table, hook, first)
	}
	return rules
}

const markRemedy = "the kernel needs nftables' families netdev and inet"

// MarkAll returns the change that makes nftables report on all that comes in by the
// ports. What is for the host itself is dropped, so that it leaves no state and gets no answer.
func MarkAll(ports []string) device.Change {
	rules := marking(ports, []string{""}) + fmt.Sprintf("add rule inet %s %s drop\n", Table, Input)
	return device.Change{
		Kind: device.Command, Name: "trace the probes", Argv: []string{"nft", "-f", "-"}, Stdin: []byte(rules),
		Divisible: true, Remedy: markRemedy,
	}
}

// Mark returns the change that makes nftables report on the probes that come in
// by a port, and the change that ends that.
func Mark(port string, trial uint32) (on, off device.Change) {
	var tests []string
	for protocol, header := range map[string]int{"udp": 8, "tcp": 20} {
		tests = append(tests, fmt.Sprintf("meta l4proto %s @th,%d,32 %d", protocol, 8*(header+frame.TrialAt), trial))
	}
	rules := marking([]string{port}, tests)
	// Adding first lets this succeed where the tables are gone already.
	remove := fmt.Sprintf("add table netdev %s; add table inet %[1]s; delete table netdev %[1]s; delete table inet %[1]s", Table)
	on = device.Change{
		Kind: device.Command, Name: "trace a probe", Argv: []string{"nft", "-f", "-"}, Stdin: []byte(rules),
		Save: fmt.Sprintf(`echo "nft '%s'"`, remove), Remedy: markRemedy,
	}
	return on, device.Change{Kind: device.Command, Name: "stop tracing", Argv: []string{"nft", remove}}
}
