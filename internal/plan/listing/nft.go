package listing

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"

	"twice/internal/base/bdd"
)

// NFTables reads the outputs of "nft -j -n list ruleset" and "nft -a list ruleset".
// The first is described in libnftables-json(5).
func NFTables(asJSON []byte, asText string) (*Ruleset, error) {
	type object struct {
		Family, Table, Name, Chain string
		Handle                     json.Number
		Type                       any
		Hook, Policy               string
		Prio                       int
		Expr, Elem                 []any
	}
	var listed struct {
		Nftables []struct{ Chain, Rule, Set, Map *object }
	}
	decoder := json.NewDecoder(bytes.NewReader(asJSON))
	decoder.UseNumber()
	if err := decoder.Decode(&listed); err != nil {
		return nil, fmt.Errorf("reading nft's listing of the rules: %w", err)
	}
	s, sets := new(Ruleset), map[ChainID]*set{}
	for _, o := range listed.Nftables {
		for _, named := range []*object{o.Set, o.Map} {
			if named != nil {
				sets[ChainID{named.Family, named.Table, "@" + named.Name}] = &set{elements: named.Elem}
			}
		}
		if o := o.Chain; o != nil {
			c := s.chain(ChainID{o.Family, o.Table, o.Name})
			c.Hook, c.Priority, c.NAT, c.Drops = o.Hook, o.Prio, o.Type == "nat", o.Policy == "drop"
		}
	}
	// A set that any rule fills makes all that test it depend on earlier packets.
	for _, o := range listed.Nftables {
		for i := 0; o.Rule != nil && i < len(o.Rule.Expr); i++ {
			name, _ := member(o.Rule.Expr[i], "set", "set").(string)
			if filled := sets[ChainID{o.Rule.Family, o.Rule.Table, name}]; filled != nil {
				filled.dynamic = true
			}
		}
	}
	texts := map[ChainID]string{} // with a handle for a name
	for _, r := range readText(asText, func(id ChainID, devices []string) { s.chain(id).Devices = devices }) {
		texts[ChainID{r.chain.Family, r.chain.Table, r.handle}] = r.text
	}
	for _, o := range listed.Nftables {
		if o := o.Rule; o != nil {
			r := nftRule{s.chain(ChainID{o.Family, o.Table, o.Chain}).add(), sets}
			for _, statement := range o.Expr {
				inner := s.Chain(ChainID{o.Family, o.Table, innerName(o.Handle.String())})
				if text, inline := statement.(string); inline && inner != nil {
					inner.Within = r.Rule
					r.act(Action{Verb: verbs[text[:min(len(text), len("jump"))]], Chain: inner.Name})
				} else {
					r.statement(statement)
				}
			}
			r.Observes = r.Observes || !r.Acts()
			r.Copy = undecided(texts[ChainID{o.Family, o.Table, o.Handle.String()}], o.Expr)
		}
	}
	return s, nil
}

type set struct {
	elements []any
	dynamic  bool
}

// member follows names down through JSON objects, and returns nil where one is missing.
func member(v any, names ...string) any {
	for _, name := range names {
		object, _ := v.(map[string]any)
		v = object[name]
	}
	return v
}

// tagged takes apart an object of one member, which is how nft says what something is.
func tagged(v any) (tag string, body any) {
	object, _ := v.(map[string]any)
	for tag, body = range object {
		break
	}
	return tag, body
}

// items returns an array's, or the value alone.
func items(v any) []any {
	if list, ok := v.([]any); ok || v == nil {
		return list
	}
	return []any{v}
}

type nftRule struct {
	*Rule
	sets map[ChainID]*set
}

var verbs = map[string]Verb{
	"accept": Accept, "return": Return, "jump": Jump, "goto": Goto, "notrack": NoTrack,
	"drop": Drop, "reject": Drop, "queue": Drop, "redirect": Drop, "tproxy": Drop, "synproxy": Drop, "fwd": Drop,
}

func verdict(v any) Action {
	tag, body := tagged(v)
	if tag == "queue" && slices.Contains(items(member(body, "flags")), "bypass") {
		tag = "accept"
	}
	chain, _ := member(body, "target").(string)
	return Action{Verb: verbs[tag], Chain: chain}
}

func (r nftRule) statement(v any) {
	switch tag, body := tagged(v); tag {
	case "match":
		r.match(body)
	case "vmap":
		r.branch(body, verdict)
	case "limit", "quota", "ct count":
		r.limit(member(body, "inv") == true)
	case "flow", "dup":
		r.Alters = true
	case "meter", "set":
		r.Alters = true
		for _, inner := range items(member(body, "stmt")) {
			r.statement(inner)
		}
	case "log":
		r.Observes = true
	case "mangle":
		r.mangle(body)
	case "masquerade":
		r.act(Action{Verb: SNAT, Masquerade: true})
	case "snat":
		r.translate(SNAT, body)
	case "dnat":
		r.translate(DNAT, body)
	case "", "xt": // what nft can list only as text, or not at all
		r.Unsure, r.Alters = true, true
	default:
		if a := verdict(v); a.Verb != Nothing {
			r.act(a)
		}
	}
}

// elements returns those of a set or map, or else the value alone.
func (r nftRule) elements(v any) []any {
	name, _ := v.(string)
	if named := r.sets[ChainID{r.Chain.Family, r.Chain.Table, name}]; named != nil {
		if named.dynamic {
			r.Mood, r.Recalls = Rate, true
		}
		return named.elements
	}
	if tag, body := tagged(v); tag == "set" {
		return items(body)
	}
	return []any{v}
}

func (r nftRule) match(m any) {
	op, _ := member(m, "op").(string)
	left, right, not := member(m, "left"), member(m, "right"), op == "!=" || op == "!"
	if holds, known := foregone(left, right); known {
		r.assume(holds != not)
		return
	}
	was := r.Mood
	elements := r.elements(right)
	if r.Mood != was && len(elements) == 0 { // an empty set that rules fill
		r.limit(!not)
		return
	}
	subjects, ok := r.subjects(left)
	var choices [][]Test
	for i := 0; ok && i < len(elements); i++ {
		var choice []Test
		choice, ok = subjects.tests(op, elements[i])
		choices = append(choices, choice)
	}
	if !ok {
		r.Unsure = true
		return
	}
	r.require(not, choices...)
}

// branch gives the rule a branch for each action that a map can lead to.
func (r nftRule) branch(lookup any, action func(value any) Action) {
	var before []Action
	if len(r.Branches) > 0 {
		before = r.Branches[0].Actions
	}
	subjects, known := r.subjects(member(lookup, "key"))
	r.Unsure = r.Unsure || !known
	r.Branches = []Branch{}
	conditions := map[Action]*Condition{}
	for _, element := range r.elements(member(lookup, "data")) {
		pair := items(element)
		if len(pair) != 2 {
			continue
		}
		a := action(pair[1])
		if conditions[a] == nil {
			conditions[a] = new(Condition)
			r.Branches = append(r.Branches, Branch{conditions[a], append(slices.Clip(before), a)})
		}
		if !known {
			conditions[a].Choices = [][]Test{nil}
		} else if choice, ok := subjects.tests("==", pair[0]); ok {
			conditions[a].Choices = append(conditions[a].Choices, choice)
		}
	}
}

func (r nftRule) translate(verb Verb, nat any) {
	to := func(address, port any) Action {
		if parts := items(member(address, "concat")); len(parts) == 2 {
			address, port = parts[0], parts[1]
		}
		a := Action{Verb: verb}
		if pool, ok := values(address); ok {
			a.Address = addressOf(pool.Low)
		}
		if pool, ok := values(port); ok && verb == DNAT {
			a.Port = uint16(pool.Low.Small())
			if pool.Low != pool.High {
				r.Mood = Chance
			}
		}
		return a
	}
	if family, ok := member(nat, "family").(string); ok {
		r.requireVersion(family)
	}
	address, port := member(nat, "addr"), member(nat, "port")
	if lookup := member(address, "map"); lookup != nil {
		r.branch(lookup, func(address any) Action { return to(address, port) })
	} else if lookup := member(port, "map"); lookup != nil {
		r.branch(lookup, func(port any) Action { return to(address, port) })
	} else {
		r.act(to(address, port))
	}
}

func addressOf(n bdd.Number) netip.Addr {
	size := 4
	if n.Compare(bdd.Ones(32)) > 0 {
		size = 16
	}
	address, _ := netip.AddrFromSlice(n.Bytes(size))
	return address
}

// mangle follows the marks.
func (r nftRule) mangle(m any) {
	to, value := keys[nameOf(member(m, "key"))], member(m, "value")
	if to != Mark && to != ConnMark {
		r.Alters = true
		return
	}
	if lookup := member(value, "map"); lookup != nil {
		r.branch(lookup, func(value any) Action { return markTo(to, value) })
	} else {
		r.act(markTo(to, value))
	}
}

// markTo reads a constant, or a mark with constants worked into it.
func markTo(to Key, v any) Action {
	tag, body := tagged(v)
	operands := items(body)
	if len(operands) != 2 {
		if from := keys[nameOf(v)]; from == Mark || from == ConnMark {
			return Action{Verb: SetMark, To: to, From: from, Take: 1<<32 - 1}
		}
		n, _ := scalar(v)
		return Action{Verb: SetMark, To: to, Flip: uint32(n.Small())}
	}
	a := markTo(to, operands[0])
	n, _ := scalar(operands[1])
	switch bits := uint32(n.Small()); tag {
	case "&":
		a.Take = a.Take & bits
		a.Flip = a.Flip & bits
	case "|":
		a.Take = a.Take &^ bits
		a.Flip = a.Flip | bits
	case "^":
		a.Flip ^= bits
	}
	return a
}
