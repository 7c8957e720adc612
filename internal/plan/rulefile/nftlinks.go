package rulefile

import (
	"slices"
	"sort"
	"strings"
)

// What a column of a concatenation holds, as one byte.
const (
	byName  = "n" // an interface, compared as text
	byIndex = "i" // an interface that nft looks up as it loads the file
	other   = "-"
)

const (
	maxNesting = 32 // of sets, variables and anonymous chains
	maxOperand = 64 // tokens of a concatenation outside braces
)

// columns holds the selectors and types that stand for an interface.
var columns = map[string]string{
	"iifname": byName, "oifname": byName, "sdifname": byName, "ifname": byName,
	"ibrname": byName, "obrname": byName, "ibriport": byName, "obriport": byName,
	"iif": byIndex, "oif": byIndex, "sdif": byIndex, "iface_index": byIndex,
}

// keywords may follow a selector that is compared with nothing, as in
// "ct mark set iif accept". nft takes none of them as a name without quotes.
var keywords = sorted(`accept drop reject return continue jump goto queue counter log limit quota comment
	missing exists mod set add update flow notrack masquerade snat dnat redirect tproxy dup fwd numgen jhash symhash
	meta mark ct fib rt ether vlan ip ip6 tcp udp th icmp icmpv6 iif oif iifname oifname`)

func sorted(list string) []string { return slices.Sorted(strings.FieldsSeq(list)) }

func isKeyword(word string) bool {
	_, found := slices.BinarySearch(keywords, word)
	return found
}

// A shape is the columns of a set's keys, and of a map's data.
type shape struct{ keys, data string }

// A define is a variable's value, and the offsets between which it holds.
type define struct {
	value      words
	start, end int
}

type visit struct {
	define int
	shape  shape
}

// rule finds the interfaces of a rule.
func (r *nftReader) rule(t table, w words) {
	for rest := w; len(rest) > 0; {
		var keys string
		keys, rest = selectors(rest)
		if !hasInterface(keys) {
			continue
		}
		for isOperator(rest.at(0)) {
			rest = rest[1:]
		}
		r.element(rest[:min(len(rest), maxOperand)], shape{keys: keys})
	}
	r.devices(t, w)
	for i := range w {
		if among(w.at(i-1), "jump", "goto") && r.depth < maxNesting {
			r.depth++
			r.each(r.inside(w[i]), func(w words) { r.rule(t, w) })
			r.depth--
		}
	}
}

// devices finds the interfaces that a statement hooks into or sends to.
func (r *nftReader) devices(t table, w words) {
	for i := range w {
		// In other families, dup goes to an address.
		sends := t.family == "netdev" && w.at(i) == "to" && among(w.at(i-1), "fwd", "dup")
		if !sends && !among(w.at(i), "device", "devices") {
			continue
		}
		operand := w[i+1 : min(len(w), i+maxOperand)]
		if operand.at(0) == "=" {
			operand = operand[1:]
		}
		r.value(operand.token(0), shape{keys: byIndex})
		lookup := slices.IndexFunc(operand, func(t token) bool { return t.text == "map" })
		if lookup > 0 && isKeyword(operand.at(0)) {
			r.value(operand.token(lookup+1), shape{data: byIndex})
		}
	}
}

func hasInterface(columns string) bool { return strings.TrimLeft(columns, other) != "" }

func isOperator(word string) bool { return among(word, "=", "!", "eq", "ne", "map", "vmap") }

func isBare(word string) bool { return word != "" && 'a' <= word[0] && word[0] <= 'z' }

// selectors returns the columns of the "a . b c . d" that w starts with, and
// what follows. Other words pass for selectors of no interest.
func selectors(w words) (keys string, rest words) {
	var b strings.Builder
	for {
		n := selectorLength(w)
		column := columns[w.at(n-1)]
		if column == "" {
			column = other
		}
		b.WriteString(column)
		w = w.from(n)
		if among(w.at(0), "&", "and") {
			w = w.from(2)
		}
		if w.at(0) != "." {
			return b.String(), w
		}
		w = w[1:]
	}
}

func selectorLength(w words) int {
	first, second := w.at(0), w.at(1)
	switch {
	case first == "meta":
		return 2
	case first == "fib": // fib saddr . iif oif: only the last word is compared
		n := 2
		for w.at(n) == "." {
			n += 2
		}
		return n + 1
	case first == "ct" && among(second, "original", "reply"):
		if among(w.at(2), "ip", "ip6") {
			return 4
		}
		return 3
	case strings.HasPrefix(first, "@") && second == ",": // @th,16,16
		return 5
	case columns[first] != "" || columns[second] != "" || among(second, "meta", "fib", "ct", "and"):
		return 1
	case isBare(first) && isBare(second) && !isOperator(second):
		return 2
	}
	return 1
}

// element finds the interfaces in "a . b : c".
func (r *nftReader) element(w words, s shape) {
	if w.at(1) != "." && (w.token(0).isGroup() || strings.HasPrefix(w.at(0), "$")) {
		r.value(w[0], s)
	} else {
		column := 0
		for i := 0; i < len(w) && column < len(s.keys); i++ {
			if i == 0 || w.at(i-1) == "." {
				r.value(w[i], shape{keys: s.keys[column : column+1]})
				column++
			}
		}
	}
	if w.at(len(w)-2) == ":" {
		r.value(w[len(w)-1], shape{keys: s.data})
	}
}

// value finds the interfaces in a set, a variable or a name.
func (r *nftReader) value(t token, s shape) {
	if t.text == "" || !hasInterface(s.keys) && !hasInterface(s.data) || r.depth >= maxNesting {
		return
	}
	r.depth++
	defer func() { r.depth-- }()
	switch first := t.text[0]; {
	case first == '{':
		for w := range r.inside(t).split(",") {
			r.element(w, s)
		}
	case first == '$':
		// A second visit would find nothing new, and nested ones would multiply.
		if d, ok := r.lookUp(t); ok && !r.visited[visit{d.start, s}] {
			r.visited[visit{d.start, s}] = true
			r.element(d.value, s)
		}
	case s.keys != byName && s.keys != byIndex:
	case first == '"', first == '_', isBare(strings.ToLower(t.text[:1])) && !isKeyword(t.text):
		name, wildcard := unquote(t.text), false
		if !strings.HasSuffix(name, `\*`) {
			name, wildcard = strings.CutSuffix(name, "*")
		}
		name = strings.ReplaceAll(name, `\*`, "*")
		r.mention(Interface{r.here, name, wildcard, s.keys == byIndex && !wildcard})
	}
}

// lookUp returns what a variable meant where it is written, whatever came after.
func (r *nftReader) lookUp(variable token) (define, bool) {
	defines := r.defines[variable.text]
	earlier := sort.Search(len(defines), func(i int) bool { return defines[i].start > variable.start })
	for _, d := range slices.Backward(defines[:earlier]) {
		if variable.start < d.end {
			return d, true
		}
	}
	return define{}, false
}
