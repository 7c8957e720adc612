package experiment

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"twice/internal/base/fault"
)

// node is a TOML value that remembers its line and the order of its keys.
type node struct {
	line   int
	scalar any // for a table or list, nil
	list   []*node
	isList bool
	keys   []string
	table  map[string]*node

	typed     string // a number as the file has it
	isVersion bool   // the results keep that text
	word      string // in a list, its part of a case's name
}

func (n *node) isTable() bool { return !n.isList && n.scalar == nil }

func (n *node) child(key string, line int) *node {
	if n.table[key] == nil {
		if n.table == nil {
			n.table = map[string]*node{}
		}
		n.keys = append(n.keys, key)
		n.table[key] = &node{line: line}
	}
	return n.table[key]
}

// describe names a value in a message.
func (n *node) describe() string {
	switch v := n.scalar.(type) {
	case string:
		return fmt.Sprintf("the text %q", clip(v))
	case nil:
		if n.isList {
			return "a list"
		}
		return "a table"
	}
	return cmp.Or(clip(n.typed), fmt.Sprint(n.scalar))
}

func clip(s string) string {
	if runes := []rune(s); len(runes) > 70 {
		return string(runes[:70]) + "…"
	}
	return s
}

// parseTree reads TOML. The decoder checks it and gives the values; the parser
// underneath gives the lines and the order.
func parseTree(name string, text []byte) (*node, error) {
	// The decoder's stack grows with nesting, and its time with the square of the keys.
	const maxDepth, maxKeys = 1000, 20_000
	b, depth := &treeBuilder{}, 0
	for i, c := range text {
		switch c {
		case '\n':
			b.lineEnds = append(b.lineEnds, i)
		case '[', '{':
			depth++
			if depth > maxDepth {
				return nil, fault.Inputf("%s:%d: more than %d open brackets; close them, or move long text into a file of its own", name, len(b.lineEnds)+1, maxDepth)
			}
		case ']', '}':
			depth = max(0, depth-1)
		}
	}
	root := &node{line: 1}
	current := root
	var p unstable.Parser
	for p.Reset(text); p.NextExpression(); {
		switch e := p.Expression(); e.Kind {
		case unstable.Table:
			current, _ = b.descend(root, e)
		case unstable.ArrayTable:
			last, line := b.descend(root, e)
			current = &node{line: line}
			last.isList, last.list = true, append(last.list, current)
		case unstable.KeyValue:
			b.assign(current, e)
		}
	}
	if b.keys > maxKeys {
		return nil, fault.Inputf("%s: more than %d keys; split the file", name, maxKeys)
	}
	var values map[string]any
	if err := toml.Unmarshal(text, &values); err != nil {
		return nil, syntaxError(name, text, err)
	}
	fill(root, values)
	return root, nil
}

type treeBuilder struct {
	lineEnds []int
	keys     int
}

func (b *treeBuilder) line(e *unstable.Node) int {
	i, _ := slices.BinarySearch(b.lineEnds, int(e.Raw.Offset))
	return i + 1
}

func (b *treeBuilder) descend(n *node, e *unstable.Node) (_ *node, line int) {
	for key := e.Key(); key.Next(); {
		if len(n.list) > 0 {
			n = n.list[len(n.list)-1]
		}
		b.keys++
		line = b.line(key.Node())
		n = n.child(string(key.Node().Data), line)
	}
	return n, line
}

func (b *treeBuilder) assign(table *node, e *unstable.Node) {
	n, _ := b.descend(table, e)
	b.shape(n, e.Value())
}

func (b *treeBuilder) shape(n *node, e *unstable.Node) {
	switch e.Kind {
	case unstable.Integer, unstable.Float:
		n.typed = string(e.Data)
	case unstable.InlineTable:
		for entry := e.Children(); entry.Next(); {
			b.assign(n, entry.Node())
		}
	case unstable.Array:
		n.isList = true
		for item := e.Children(); item.Next(); {
			element := &node{line: max(n.line, b.line(item.Node()))}
			n.list = append(n.list, element)
			b.shape(element, item.Node())
		}
	}
}

func fill(n *node, value any) {
	switch v := value.(type) {
	case map[string]any:
		for key, child := range n.table {
			fill(child, v[key])
		}
	case []any:
		for i, child := range n.list[:min(len(v), len(n.list))] {
			fill(child, v[i])
		}
	default:
		n.scalar = v
	}
}

func syntaxError(name string, text []byte, err error) error {
	cause := strings.TrimPrefix(err.Error(), "toml: ")
	decode, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return fault.Inputf("%s: %s; the file must be TOML", name, cause)
	}
	row, _ := decode.Position()
	lines := bytes.Split(text, []byte("\n"))
	line := strings.TrimSpace(string(lines[min(max(row, 1), len(lines))-1]))
	_, value, assigns := strings.Cut(line, "=")
	const unreadable = "TOML can't read a character" // the decoder would name only its first byte
	remedy := `TOML writes key = value, with text in "quotes" and comments after #`
	switch {
	case strings.Contains(cause, "already") || strings.Contains(cause, "duplicate"):
		remedy = "give each key and table once"
	case strings.ContainsAny(line, "“”‘’"):
		cause, remedy = unreadable, `use straight quotes (") in place of curly ones`
	case strings.ContainsRune(line, '\u00a0'):
		cause, remedy = unreadable, "replace the no-break space with a plain one"
	case assigns && thousands.MatchString(value):
		remedy = "write numbers without separators, or with _ as in 10_000"
	}
	return fault.Inputf("%s:%d: %s in %q; %s", name, row, cause, clip(line), remedy)
}
