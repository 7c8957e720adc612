package rulefile

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	nftShebang = regexp.MustCompile(`^#!.*\bnft\b`)
	// nftOpening fits no statement of pf, of ipfw or of a shell.
	nftOpening = regexp.MustCompile(`^((re)?define \S+ ?=|(flush|list) ruleset\b` +
		`|((add|create|insert|flush|delete|destroy) )?(` +
		`table ((ip6?|inet|netdev|bridge|arp) )?[\w"][^ {]* ?(\{|$)` +
		`|(chain|rule|element|flowtable) [a-zA-Z_]|(set|map) [\w ./-]+\{ ?(type|flags)))`)
)

func isNFTables(text string) bool {
	if strings.HasPrefix(text, "#!") && nftShebang.MatchString(text) {
		return true
	}
	included := false
	for w := range (scanner{source: text}).statements() {
		// pf has includes too, so what follows them decides.
		if w.at(0) != "include" {
			return nftOpening.MatchString(w.text(text))
		}
		included = true
	}
	return included
}

// An nftReader follows the statements of an nftables file.
type nftReader struct {
	*findings
	source  string
	here    Place // the statement in hand
	depth   int   // of the groups and variables in hand
	hooks   map[*Chain]Place
	policy  map[*Chain]Place
	sets    map[set]shape
	defines map[string][]define
	visited map[visit]bool
}

type set struct {
	table table
	name  string
}

func readNFTables(found *findings) {
	r := &nftReader{
		findings: found,
		source:   string(found.file.Text),
		hooks:    map[*Chain]Place{},
		policy:   map[*Chain]Place{},
		sets:     map[set]shape{},
		defines:  map[string][]define{},
		visited:  map[visit]bool{},
	}
	r.each(scanner{source: r.source, line: 1}, r.command)
	for _, c := range r.file.Chains {
		c.Policy, c.Hook = cmp.Or(r.policy[c], r.hooks[c], c.Policy), r.hooks[c].Text
	}
}

// each calls do with the statements of a block, less those that any block may hold.
func (r *nftReader) each(block scanner, do func(words)) {
	for w := range block.statements() {
		switch w.at(0) {
		case "define", "redefine":
			name := "$" + w.at(1)
			d := define{value: slices.Clone(w.from(3)), start: w[len(w)-1].end(), end: len(block.source)}
			r.defines[name] = append(r.defines[name], d)
		case "undefine", "include":
		default:
			r.here = r.place(w[0].line, w.text(r.source))
			do(w)
		}
	}
}

// inside returns a scanner of a group, or of nothing for any other token.
func (r *nftReader) inside(t token) scanner {
	if !t.isGroup() {
		return scanner{}
	}
	return scanner{r.source[:t.end()], t.start + 1, t.line}
}

// command reads a statement of the top level: [verb] [kind] [family] table [name] ...
func (r *nftReader) command(statement words) {
	w, verb, kind := statement, "add", ""
	if among(w.at(0), "add", "create", "insert", "replace", "flush", "delete", "destroy") {
		verb, w = w.at(0), w[1:]
	}
	if among(w.at(0), "ruleset", "table", "chain", "rule", "set", "map", "element", "flowtable") {
		kind, w = w.at(0), w[1:]
	}
	family := ""
	if among(w.at(0), "ip", "ip6", "inet", "netdev", "bridge", "arp") {
		family, w = w.at(0), w[1:]
	}
	t, name := table{cmp.Or(family, "ip"), unquote(w.at(0))}, unquote(w.at(1))
	switch {
	case kind == "ruleset" && verb == "flush":
		maps.DeleteFunc(r.tables, func(t table, _ map[string]*Chain) bool { return among(family, "", t.family) })
	case among(verb, "flush", "delete", "destroy"):
		r.remove(verb, kind, t, name)
	case kind == "table":
		r.each(r.inside(w.token(1)), func(w words) { r.object(t, w.at(0), w, w.from(1)) })
	case verb == "replace":
		r.rule(t, w.from(2))
	case kind == "rule" && len(w) > 2, kind == "" && r.tables[t][name] != nil: // "rule" may be left out
		c := r.chain(t, name)
		c.Rules = append(c.Rules, r.here)
		r.rule(t, w.from(2))
	default:
		r.object(t, kind, statement, w.from(1))
	}
}

func (r *nftReader) remove(verb, kind string, t table, name string) {
	switch {
	case kind == "table" && verb == "flush":
		for _, c := range r.tables[t] {
			c.Rules = nil
		}
	case kind == "table":
		delete(r.tables, t)
	case kind == "chain" && verb != "flush":
		delete(r.tables[t], name)
	case kind == "chain" && r.tables[t][name] != nil:
		r.tables[t][name].Rules = nil
	}
}

// object reads something in a table. w is the end of the statement: a name and a body.
func (r *nftReader) object(t table, kind string, statement, w words) {
	if len(w) == 0 || w[0].isGroup() {
		return
	}
	name, body := unquote(w.at(0)), r.inside(w.token(1))
	switch kind {
	case "chain":
		c := r.chain(t, name)
		head := statement[:len(statement)-len(w)+1]
		c.Policy = cmp.Or(c.Policy, r.place(head[0].line, head.text(r.source)))
		r.each(body, func(w words) { r.inChain(c, w) })
	case "set", "map":
		r.set(set{t, name}, body)
	case "element":
		r.value(w.token(1), r.sets[set{t, name}])
	case "flowtable":
		r.each(body, func(w words) { r.devices(t, w) })
	}
}

func (r *nftReader) inChain(c *Chain, w words) {
	t := table{c.Family, c.Table}
	switch w.at(0) {
	case "comment", "flags":
	case "policy":
		r.policy[c] = r.here
	case "type":
		r.hooks[c] = r.here
		r.devices(t, w)
	case "device", "devices":
		r.devices(t, w)
	default:
		c.Rules = append(c.Rules, r.here)
		r.rule(t, w)
	}
}

func (r *nftReader) set(s set, body scanner) {
	var elements token // which may come before the type
	var place Place
	r.each(body, func(w words) {
		switch w.at(0) {
		case "type", "typeof":
			keys, rest := selectors(w[1:])
			data, _ := selectors(rest.from(1))
			r.sets[s] = shape{keys, data}
		case "elements":
			elements, place = w.token(2), r.here
		}
	})
	r.here = place
	r.value(elements, r.sets[s])
}
