package listing

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"twice/internal/base/bdd"
	"twice/internal/packet/probe"
	"twice/internal/plan/rulefile"
)

var tablePriorities = map[string]int{"raw": -300, "mangle": -150, "filter": 0, "security": 50}

// IPTables reads the output of iptables-save for an IP version.
func IPTables(saved string, ip int) *Ruleset {
	s, id := new(Ruleset), ChainID{Family: rulefile.IPFamily(ip)}
	for line := range strings.Lines(saved) {
		words := rulefile.Words(line)
		switch {
		case strings.HasPrefix(line, "*"):
			id.Table = words[0][1:]
		case strings.HasPrefix(line, ":") && len(words) > 1:
			id.Name = words[0][1:]
			if c, policy := s.chain(id), words[1]; policy != "-" {
				c.Hook, c.Priority = strings.ToLower(id.Name), tablePriorities[id.Table]
				c.NAT, c.Drops = id.Table == "nat", policy == "DROP"
			}
		case strings.HasPrefix(line, "-A ") && len(words) > 1:
			id.Name = words[1]
			iptRule{s.chain(id).add(), s}.read(words[2:])
		}
	}
	return s
}

type iptRule struct {
	*Rule
	set *Ruleset
}

// An option is a flag with its values.
type option struct {
	name   string
	values []string
	not    bool
}

func (o option) value() string { return strings.Join(o.values, " ") }

// A module is a match or a target with its options. The rule's own options have no name.
type module struct {
	name    string
	target  string // "-j" or "-g"
	options []option
	start   int // among the words
}

func (m module) find(name string) (option, bool) {
	i := slices.IndexFunc(m.options, func(o option) bool { return o.name == name })
	if i < 0 {
		return option{}, false
	}
	return m.options[i], true
}

func (m module) has(name string) bool {
	_, ok := m.find(name)
	return ok
}

func (m module) value(name string) string {
	o, _ := m.find(name)
	return o.value()
}

func modules(words []string) []module {
	all, not := []module{{}}, false
	for i := 0; i < len(words); i++ {
		last := &all[len(all)-1]
		switch word := words[i]; {
		case (word == "-m" || word == "-j" || word == "-g") && i+1 < len(words):
			all = append(all, module{name: words[i+1], target: strings.TrimPrefix(word, "-m"), start: i})
			i++
		case word == "!":
			not = true
		case strings.HasPrefix(word, "-"):
			last.options = append(last.options, option{name: word, not: not})
			not = false
		case len(last.options) > 0:
			o := &last.options[len(last.options)-1]
			o.values = append(o.values, word)
		}
	}
	return all
}

func (r iptRule) read(words []string) {
	r.Observes = true // without a target it is there for its counter
	for _, m := range modules(words) {
		if m.target == "" {
			r.match(m)
			continue
		}
		r.Observes = m.name == "LOG" || m.name == "NFLOG"
		if a := r.target(m); a.Verb != Nothing {
			r.act(a)
			if a.Verb >= Accept {
				words = words[:m.start]
			}
		} else {
			r.Alters = r.Alters || !r.Observes
		}
	}
	r.Copy = " " + strings.Join(words, " ")
}

func (r iptRule) match(m module) {
	negated := slices.ContainsFunc(m.options, func(o option) bool { return o.not })
	switch m.name {
	case "comment":
	case "limit":
		r.limit(false)
	case "quota":
		r.limit(negated)
	case "hashlimit":
		r.limit(m.has("--hashlimit-above"))
	case "connlimit":
		r.limit(m.has("--connlimit-above"))
	case "recent":
		if m.has("--set") {
			r.Alters = true
		} else {
			r.limit(!negated)
			r.Recalls = true
		}
	case "statistic":
		r.Mood = Chance
	case "time":
		r.Mood = Time
	case "rpfilter": // the lab's routes fit each probe
		r.assume(!m.has("--invert"))
	case "policy":
		r.assume(m.value("--pol") == "none")
	default:
		for _, o := range m.options {
			if choices, ok := o.choices(m.name); ok {
				r.require(o.not, choices...)
			} else {
				r.Unsure = true
			}
		}
	}
}

// listed has the options whose value is a list of numbers, ranges or masked numbers, with the keys that each tests.
var listed = map[string][]Key{
	"-s": {Src}, "-d": {Dst}, "--src-range": {Src}, "--dst-range": {Dst}, "--mac-source": {MAC},
	"--sport": {SrcPort}, "--dport": {DstPort}, "--sports": {SrcPort}, "--dports": {DstPort}, "--ports": {SrcPort, DstPort},
	"--ctorigsrc": {FirstSrc}, "--ctorigdst": {FirstDst}, "--ctorigsrcport": {FirstSrcPort}, "--ctorigdstport": {FirstDstPort},
	"--ctproto": {Protocol}, "--length": {Length}, "--dscp": {DSCP}, "--ttl-eq": {TTL}, "--hl-eq": {TTL},
	"--src-group": {InGroup}, "--dst-group": {OutGroup},
}

var states = map[string]Test{
	"INVALID": is(State, Invalid), "ESTABLISHED": is(State, Established), "RELATED": is(State, Related), "NEW": is(State, New),
	"UNTRACKED": is(State, Untracked), "SNAT": anyBit(Status, bdd.N(SourceNAT)), "DNAT": anyBit(Status, bdd.N(DestinationNAT)),
}

func (o option) choices(module string) (choices [][]Test, ok bool) {
	one := func(tests ...Test) ([][]Test, bool) { return [][]Test{tests}, true }
	value := o.value()
	n, _ := strconv.Atoi(value)
	keys := listed[o.name]
	switch o.name {
	case "-i", "-o":
		name, wildcard := strings.CutSuffix(value, "+")
		key := In
		if o.name == "-o" {
			key = Out
		}
		return one(Test{Key: key, Name: name, Wildcard: wildcard})
	case "-p":
		for _, p := range probe.Protocols {
			if p.Name == value {
				return one(is(Protocol, int(p.Number)))
			}
		}
		keys = []Key{Protocol}
	case "-f": // no probe is a fragment
		return nil, true
	case "--mark":
		keys = []Key{Mark}
		if module == "connmark" {
			keys = []Key{ConnMark}
		}
	case "--tcp-flags":
		mask, set, _ := strings.Cut(value, " ")
		return one(Test{Key: Flags, Range: bdd.Only(tcpFlags(set)), Ignored: everything.Without(tcpFlags(mask))})
	case "--icmp-type", "--icmpv6-type":
		return icmp(value)
	case "--state", "--ctstate":
		for name := range strings.SplitSeq(value, ",") {
			choices = append(choices, []Test{states[name]})
		}
		return choices, true
	case "--ctdir":
		if value == "REPLY" {
			return one(is(Direction, 1))
		}
		return one(is(Direction, 0))
	case "--ttl-gt", "--hl-gt":
		return one(Test{Key: TTL, Range: bdd.Range{Low: bdd.N(n + 1), High: bdd.N(255)}})
	case "--ttl-lt", "--hl-lt":
		return one(Test{Key: TTL, Range: bdd.Range{High: bdd.N(max(0, n-1))}})
	case "--dst-type":
		for own, name := range []string{"UNICAST", "LOCAL"} {
			if strings.Contains(value, name) {
				choices = append(choices, []Test{is(Own, own)})
			}
		}
		return choices, true
	case "--src-type", "--pkt-type":
		if strings.Contains(strings.ToUpper(value), "UNICAST") {
			return one()
		}
		return nil, true
	}
	for _, key := range keys {
		for item := range strings.SplitSeq(value, ",") {
			t, ok := span(key, item)
			if !ok {
				return nil, false
			}
			choices = append(choices, []Test{t})
		}
	}
	return choices, keys != nil
}

// span reads a number, a prefix, a range, or a number with a mask.
func span(key Key, text string) (Test, bool) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return Test{Key: key, Range: bdd.Block(prefix)}, true
	}
	if n, ok := number(text); ok {
		return Test{Key: key, Range: bdd.Only(n)}, true
	}
	for _, between := range []string{"/", "-", ":"} {
		left, right, _ := strings.Cut(text, between)
		a, aOK := number(left)
		b, bOK := number(right)
		switch {
		case aOK && bOK && between == "/":
			return Test{Key: key, Range: bdd.Only(a), Ignored: everything.Without(b)}, true
		case aOK && bOK:
			return Test{Key: key, Range: bdd.Range{Low: a, High: b}}, true
		}
	}
	return Test{}, false
}

func tcpFlags(names string) (flags bdd.Number) {
	for i, name := range probe.TCPFlags {
		if strings.Contains(names, name) {
			flags = flags.Or(bdd.N(1 << i))
		}
	}
	return flags
}

func icmp(value string) ([][]Test, bool) {
	var tests []Test
	for i, part := range strings.SplitN(value, "/", 2) {
		n, err := strconv.Atoi(part)
		if err != nil {
			return [][]Test{nil}, value == "any"
		}
		tests = append(tests, is([]Key{Type, Code}[i], n))
	}
	return [][]Test{tests}, true
}

func (r iptRule) target(m module) Action {
	call := Action{Verb: Jump, Chain: m.name}
	if m.target == "-g" {
		call.Verb = Goto
	}
	if r.set.Target(r.Rule, call) != nil {
		return call
	}
	switch m.name {
	case "ACCEPT":
		return Action{Verb: Accept}
	case "RETURN":
		return Action{Verb: Return}
	case "DROP", "REJECT", "REDIRECT", "TPROXY", "SYNPROXY", "QUEUE", "NFQUEUE":
		if m.has("--queue-bypass") {
			return Action{Verb: Accept}
		}
		return Action{Verb: Drop}
	case "DNAT":
		return r.translation(DNAT, m.value("--to-destination"))
	case "SNAT":
		return r.translation(SNAT, m.value("--to-source"))
	case "MASQUERADE":
		return Action{Verb: SNAT, Masquerade: true}
	case "NETMAP":
		network, _, _ := strings.Cut(m.value("--to"), "/")
		if r.Chain.Hook == "postrouting" {
			return r.translation(SNAT, network)
		}
		return r.translation(DNAT, network)
	case "MARK", "CONNMARK":
		return marking(m)
	}
	if m.name == "NOTRACK" || m.has("--notrack") {
		return Action{Verb: NoTrack}
	}
	return Action{}
}

// translation reads ADDRESS[-ADDRESS][:PORT[-PORT]], where IPv6 addresses stand in brackets before a port.
func (r iptRule) translation(verb Verb, to string) Action {
	addresses, ports := to, ""
	if i := strings.LastIndex(to, ":"); i >= 0 && (strings.Count(to, ":") == 1 || strings.Contains(to, "]:")) {
		addresses, ports = to[:i], to[i+1:]
	}
	address, _, _ := strings.Cut(addresses, "-")
	port, _, spread := strings.Cut(ports, "-")
	if spread && verb == DNAT { // a pool of addresses leaves nothing to chance
		r.Mood = Chance
	}
	a := Action{Verb: verb}
	a.Address, _ = netip.ParseAddr(strings.Trim(address, "[]"))
	if n, ok := number(port); ok && verb == DNAT {
		a.Port = uint16(n.Small())
	}
	return a
}

// marking follows the formulas in iptables-extensions(8).
func marking(m module) Action {
	bits := func(text string) uint32 {
		if n, ok := number(text); ok {
			return uint32(n.Small())
		}
		return 1<<32 - 1
	}
	packet, connection := bits(m.value("--nfmask")), bits(m.value("--ctmask"))
	switch {
	case m.has("--save-mark"):
		return Action{Verb: SetMark, To: ConnMark, Keep: ^connection, From: Mark, Take: packet}
	case m.has("--restore-mark"):
		return Action{Verb: SetMark, To: Mark, Keep: ^packet, From: ConnMark, Take: connection}
	}
	value, mask, _ := strings.Cut(m.value("--set-xmark"), "/")
	to := Mark
	if m.name == "CONNMARK" {
		to = ConnMark
	}
	return Action{Verb: SetMark, To: to, Keep: ^bits(mask), Flip: bits(value)}
}
