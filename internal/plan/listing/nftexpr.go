package listing

import (
	"fmt"
	"net/netip"
	"strings"

	"twice/internal/base/bdd"
	"twice/internal/packet/probe"
)

// keys has what each of nft's expressions reads, by the name that nameOf gives it.
var keys = map[string]Key{
	"ip saddr": Src, "ip daddr": Dst, "ip protocol": Protocol, "ip dscp": DSCP, "ip ttl": TTL, "ip length": Length,
	"ip6 saddr": Src, "ip6 daddr": Dst, "ip6 nexthdr": Protocol, "ip6 dscp": DSCP, "ip6 hoplimit": TTL,
	"th sport": SrcPort, "tcp sport": SrcPort, "udp sport": SrcPort, "sctp sport": SrcPort,
	"th dport": DstPort, "tcp dport": DstPort, "udp dport": DstPort, "sctp dport": DstPort,
	"tcp flags": Flags, "icmp type": Type, "icmp code": Code, "icmpv6 type": Type, "icmpv6 code": Code, "ether saddr": MAC,
	"meta iifname": In, "meta iif": In, "meta iifgroup": InGroup, "meta oifname": Out, "meta oif": Out, "meta oifgroup": OutGroup,
	"meta l4proto": Protocol, "meta length": Length, "meta mark": Mark, "meta nfproto": IP, "meta protocol": IP, "ether type": IP,
	"ct state": State, "ct status": Status, "ct direction": Direction, "ct mark": ConnMark, "ct protocol": Protocol,
	"ct original protocol": Protocol, "ct original proto-src": FirstSrcPort, "ct original proto-dst": FirstDstPort,
	"ct original ip saddr": FirstSrc, "ct original ip daddr": FirstDst,
	"ct original ip6 saddr": FirstSrc, "ct original ip6 daddr": FirstDst,
	"fib [daddr] type": Own, "fib [daddr iif] type": Own,
}

var moods = map[string]Mood{
	"numgen": Chance, "jhash": Chance, "symhash": Chance, "meta random": Chance, "meta cpu": Chance,
	"meta time": Time, "meta day": Time, "meta hour": Time,
}

// codes translates the kernel's numbers for some keys. nft prints an Ethernet type in either byte order.
var codes = map[Key]map[uint64]int{
	IP:  {2: 4, 10: 6, 0x0800: 4, 0x0008: 4, 0x86dd: 6, 0xdd86: 6},
	Own: {1: 0, 2: 1},
}

// nameOf returns an expression's name, nearly as it is written in a rule.
func nameOf(v any) string {
	tag, body := tagged(v)
	words := []string{tag}
	for _, name := range []string{"protocol", "field", "dir", "key", "flags", "result"} {
		if word := member(body, name); word != nil {
			words = append(words, fmt.Sprint(word))
		}
	}
	return strings.TrimPrefix(strings.Join(words, " "), "payload ")
}

// foregone knows the tests whose outcome the lab fixes.
func foregone(left, right any) (holds, known bool) {
	n, isNumber := scalar(right)
	zero := isNumber && n == bdd.N(0)
	switch name := nameOf(left); {
	case name == "meta pkttype": // each probe is addressed to the device
		return zero, isNumber
	case strings.HasPrefix(name, "fib [saddr") && strings.HasSuffix(name, " oif"): // and has a route back
		return right == true, zero || right == true || right == false
	}
	return false, false
}

// subjects has a Test without a range for each part of an expression.
type subjects []Test

// subjects also requires the protocols that the expression implies.
func (r nftRule) subjects(v any) (all subjects, ok bool) {
	parts := items(member(v, "concat"))
	if parts == nil {
		parts = []any{v}
	}
	for _, part := range parts {
		var t Test
		if operands := items(member(part, "&")); len(operands) == 2 {
			mask, _ := scalar(operands[1])
			part, t.Ignored = operands[0], everything.Without(mask)
		}
		name := nameOf(part)
		if mood := moods[name]; mood != Steady {
			r.Mood = mood
			r.Seeded = r.Seeded || name == "jhash"
		}
		header, _, _ := strings.Cut(name, " ")
		r.requireVersion(header)
		for _, p := range probe.Protocols {
			if p.Name == header {
				r.require(false, []Test{is(Protocol, int(p.Number))})
			}
		}
		if t.Key, ok = keys[name]; !ok {
			return nil, false
		}
		all = append(all, t)
	}
	return all, true
}

func (r nftRule) requireVersion(header string) {
	switch header {
	case "ip", "icmp":
		r.require(false, []Test{is(IP, 4)})
	case "ip6", "icmpv6":
		r.require(false, []Test{is(IP, 6)})
	}
}

// tests compares the subjects with one element of a set, or with a lone value.
func (s subjects) tests(op string, element any) (tests []Test, ok bool) {
	if value := member(element, "elem", "val"); value != nil {
		element = value
	}
	parts := items(member(element, "concat"))
	if parts == nil {
		parts = []any{element}
	}
	if len(parts) != len(s) {
		return nil, false
	}
	for i, t := range s {
		if t.Key == In || t.Key == Out {
			name, _ := parts[i].(string)
			t.Name, t.Wildcard = strings.CutSuffix(name, "*")
		} else if t, ok = compared(t, op, parts[i]); !ok {
			return nil, false
		}
		tests = append(tests, t)
	}
	return tests, true
}

func compared(t Test, op string, value any) (_ Test, ok bool) {
	if t.Range, ok = values(value); !ok {
		return t, false
	}
	if known := codes[t.Key]; known != nil {
		code, possible := known[t.Low.Small()]
		t.Range = bdd.Only(bdd.N(code))
		if !possible {
			t.Range = bdd.Only(everything)
		}
	}
	switch op {
	case "in", "!":
		return anyBit(t.Key, t.Low), true
	case "<":
		t.Range = bdd.Range{High: t.Low.Plus(-1)}
	case "<=":
		t.Low = bdd.N(0)
	case ">":
		t.Range = bdd.Range{Low: t.Low.Plus(1), High: everything}
	case ">=":
		t.High = everything
	}
	return t, true
}

// values reads a number, a range or a prefix.
func values(v any) (bdd.Range, bool) {
	tag, body := tagged(v)
	switch ends := items(body); {
	case tag == "prefix":
		prefix, err := netip.ParsePrefix(fmt.Sprint(member(body, "addr"), "/", member(body, "len")))
		if err != nil {
			return bdd.Range{}, false
		}
		return bdd.Block(prefix), true
	case tag == "range" && len(ends) == 2:
		low, lowOK := scalar(ends[0])
		high, highOK := scalar(ends[1])
		return bdd.Range{Low: low, High: high}, lowOK && highOK
	}
	n, ok := scalar(v)
	return bdd.Only(n), ok
}

// scalar reads a number, an address, or flags that are joined.
func scalar(v any) (n bdd.Number, ok bool) {
	if joined := member(v, "|"); joined != nil {
		v = joined
	}
	flags, isList := v.([]any)
	if !isList {
		return number(fmt.Sprint(v))
	}
	for _, flag := range flags {
		bits, ok := scalar(flag)
		if !ok {
			return n, false
		}
		n = n.Or(bits)
	}
	return n, true
}
