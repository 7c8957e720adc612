// Package listing reads what nft and iptables-save list of loaded rules, into one
// form for both. That form only guides the choice of probes. The kernel decides what
// becomes of them, so a test that is not understood here is merely marked.
package listing

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/bdd"
	"twice/internal/plan/rulefile"
)

// Key is something that a rule can test.
type Key int

// The keys. Those before Fields are a probe's own, in the order that keeps sets of probes small.
const (
	DSCP Key = iota
	TTL
	Length
	Protocol
	Flags
	Own
	In
	Out
	Dst
	Type
	Code
	DstPort
	SrcPort
	Src
	MAC
	Fields

	IP // 4 or 6
	InGroup
	OutGroup
	State
	Status
	Direction // 1 for replies
	Mark
	ConnMark
	// These are the opening packet's, before any translation.
	FirstSrc
	FirstDst
	FirstSrcPort
	FirstDstPort
)

// The bits of State and Status, as nftables numbers them.
const (
	Invalid, Established, Related, New, Untracked = 1, 2, 4, 8, 64

	Replied, Confirmed, SourceNAT, DestinationNAT = 2, 8, 16, 32
)

// Test holds where the key's value, less the ignored bits, lies in the range.
// For In and Out it holds for the port of that Name.
type Test struct {
	Key Key
	bdd.Range
	Ignored  bdd.Number
	Name     string
	Wildcard bool // Name is a prefix
}

// Names reports whether a test of In or Out holds for a port.
func (t Test) Names(port string) bool {
	return port == t.Name || t.Wildcard && strings.HasPrefix(port, t.Name)
}

// Condition holds where all the tests of any of its choices do, or with Not where none does.
type Condition struct {
	Choices [][]Test
	Not     bool
}

// Mood is what a rule depends on beside the packet and its connection.
type Mood string

// The moods.
const (
	Steady Mood = ""
	Rate   Mood = "rate" // earlier packets
	Time   Mood = "time"
	Chance Mood = "chance"
)

// Verb is what a rule does.
type Verb int

// The verbs. Those from Accept on end the rule's chain, or leave it for a while.
const (
	Nothing Verb = iota
	SetMark
	NoTrack
	Accept
	Drop // also a rejection, a queue, and whatever hands the packet to the device itself
	Return
	Jump
	Goto
	DNAT
	SNAT
)

// Action is a verb and its objects.
type Action struct {
	Verb  Verb
	Chain string // of Jump and Goto

	// The new address and port of DNAT and SNAT, where there are any.
	Address    netip.Addr
	Port       uint16
	Masquerade bool

	// SetMark makes the key To into (To & Keep) ^ (From & Take) ^ Flip.
	To, From         Key
	Keep, Take, Flip uint32
}

// Branch is what a rule does for some of the packets that match it. Only a map makes several.
type Branch struct {
	When    *Condition // nil for all
	Actions []Action
}

// Rule is one of the kernel's.
type Rule struct {
	Chain      *Chain
	Index      int
	Conditions []*Condition
	Branches   []Branch

	// Unsure is set where the rule tests more than its Conditions say.
	Unsure bool
	Mood   Mood
	// Restless marks a rule of the mood Rate that matches only after many packets.
	// The others match only before.
	Restless bool
	// Recalls marks one that matches only packets like those that a rule has put on a list.
	Recalls bool
	// Seeded marks one of the mood Chance whose dice are thrown once, when it is loaded.
	Seeded bool
	// Observes is set where the rule logs, or is there to count.
	Observes bool
	// Alters is set where it changes the packet or some state, in a way that its Branches don't tell.
	Alters bool
	// Copy does the rule's work but decides nothing, in its tool's words. It is "" if there is none.
	Copy string
}

// Does reports whether any branch has one of the verbs.
func (r *Rule) Does(verbs ...Verb) bool {
	return slices.ContainsFunc(r.Branches, func(b Branch) bool {
		return slices.ContainsFunc(b.Actions, func(a Action) bool { return slices.Contains(verbs, a.Verb) })
	})
}

// Acts reports whether the rule can change what becomes of a packet.
func (r *Rule) Acts() bool {
	return r.Does(SetMark, NoTrack, Accept, Drop, Return, Jump, Goto, DNAT, SNAT)
}

// Delicate reports whether the rule has an effect that no probe can be relied on to show.
func (r *Rule) Delicate() bool { return r.Alters || r.Acts() && (r.Unsure || r.Mood != Steady) }

func (r *Rule) require(not bool, choices ...[]Test) {
	r.Conditions = append(r.Conditions, &Condition{choices, not})
}

// assume adds a condition whose outcome is the same for every probe.
func (r *Rule) assume(holds bool) {
	if !holds {
		r.require(false)
	}
}

func (r *Rule) act(a Action) {
	if r.Branches == nil {
		r.Branches = []Branch{{}}
	}
	for i, b := range r.Branches {
		r.Branches[i].Actions = append(slices.Clip(b.Actions), a)
	}
}

func (r *Rule) limit(restless bool) {
	r.Mood = Rate
	r.Restless = r.Restless || restless
}

// ChainID names a chain in nft's words.
type ChainID struct{ Family, Table, Name string }

// Chain is one of the kernel's.
type Chain struct {
	ChainID
	Rules  []*Rule
	Within *Rule // that holds the chain, if it has no name of its own

	// The rest is for base chains.
	Hook     string
	Priority int
	NAT      bool
	Drops    bool     // by policy
	Devices  []string // of the hooks ingress and egress
}

// Hooks lists those that a forwarded packet passes, in their order.
var Hooks = []string{"ingress", "prerouting", "forward", "postrouting", "egress"}

// Sees reports whether the chain's family includes an IP version.
func (c *Chain) Sees(ip int) bool {
	return c.Family == "inet" || c.Family == "netdev" || c.Family == rulefile.IPFamily(ip)
}

// Ruleset is all the chains of a host.
type Ruleset struct {
	Chains []*Chain
	byID   map[ChainID]*Chain
}

// Chain returns one by its name, or nil.
func (s *Ruleset) Chain(id ChainID) *Chain { return s.byID[id] }

// Target returns the chain that a Jump or Goto in a rule leads to, or nil.
func (s *Ruleset) Target(r *Rule, a Action) *Chain {
	return s.byID[ChainID{r.Chain.Family, r.Chain.Table, a.Chain}]
}

func (s *Ruleset) chain(id ChainID) *Chain {
	if s.byID == nil {
		s.byID = map[ChainID]*Chain{}
	}
	if s.byID[id] == nil {
		s.byID[id] = &Chain{ChainID: id}
		s.Chains = append(s.Chains, s.byID[id])
	}
	return s.byID[id]
}

func (c *Chain) add() *Rule {
	c.Rules = append(c.Rules, &Rule{Chain: c, Index: len(c.Rules)})
	return c.Rules[len(c.Rules)-1]
}

// Forwarding returns the rules of the chains that forwarded packets of these IP versions can enter.
func (s *Ruleset) Forwarding(versions ...int) (rules []*Rule) {
	entered := map[*Chain]bool{}
	var enter func(c *Chain)
	enter = func(c *Chain) {
		if c == nil || entered[c] {
			return
		}
		entered[c] = true
		for _, r := range c.Rules {
			for _, b := range r.Branches {
				for _, a := range b.Actions {
					enter(s.Target(r, a))
				}
			}
		}
	}
	for _, c := range s.Chains {
		if slices.Contains(Hooks, c.Hook) && slices.ContainsFunc(versions, c.Sees) {
			enter(c)
		}
	}
	for _, c := range s.Chains {
		if entered[c] {
			rules = append(rules, c.Rules...)
		}
	}
	return rules
}

// number reads an integer, an IP address or a MAC address.
func number(text string) (bdd.Number, bool) {
	if n, err := strconv.ParseUint(text, 0, 64); err == nil {
		return bdd.N(n), true
	}
	if address, err := netip.ParseAddr(text); err == nil {
		return bdd.FromBytes(address.AsSlice()), true
	}
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != 6 {
		return bdd.Number{}, false
	}
	return bdd.FromBytes(mac), true
}

var everything = bdd.Ones(128)

func is(key Key, n int) Test { return Test{Key: key, Range: bdd.Only(bdd.N(n))} }

// anyBit holds where the key has one of the bits.
func anyBit(key Key, bits bdd.Number) Test {
	return Test{Key: key, Range: bdd.Range{Low: bdd.N(1), High: everything}, Ignored: everything.Without(bits)}
}
