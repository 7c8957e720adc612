package experiment

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/base/wording"
)

// key is one setting of a file. In its pattern, * is a name that the user
// chooses, and a final ** is the rest of a dotted name.
type key[T any] struct {
	pattern string
	doc     string
	schema  map[string]any
	// set stores a value. names are what the pattern's stars stood for.
	set func(dst *T, names []string, n *node) error
	// used reports whether the value asks for something, and need what that takes.
	used func(*T) bool
	need Need
}

func (k key[T]) needs(n Need) key[T] {
	k.need = n
	return k
}

func field[T, V any](pattern, doc string, t valueType[V], store func(dst *T, names []string, v V)) key[T] {
	used := func(*T) bool { return true }
	return key[T]{pattern: pattern, doc: doc, schema: t.schema, used: used, set: func(dst *T, names []string, n *node) error {
		v, err := t.parse(n)
		if err == nil {
			store(dst, names, v)
		}
		return err
	}}
}

// plain is a field that is stored as it is.
func plain[T, V any](pattern, doc string, t valueType[V], at func(*T) *V) key[T] {
	k := field(pattern, doc, t, func(dst *T, _ []string, v V) { *at(dst) = v })
	k.used = func(dst *T) bool { return !reflect.ValueOf(*at(dst)).IsZero() }
	return k
}

// nest places keys of U under a prefix of T. at consumes the prefix's names.
func nest[T, U any](prefix string, keys []key[U], at func(dst *T, names []string) *U) []key[T] {
	stars := strings.Count(prefix, "*")
	var nested []key[T]
	for _, k := range keys {
		nested = append(nested, key[T]{pattern: prefix + "." + k.pattern, doc: k.doc, schema: k.schema, set: func(dst *T, names []string, n *node) error {
			return k.set(at(dst, names[:stars]), names[stars:], n)
		}})
	}
	return nested
}

// setting is a key as a file uses it.
type setting[T any] struct {
	key[T]
	path  string // with the user's names: "dut.sysctl.net.ipv4.ip_forward"
	names []string
	value *node
}

// checker gathers a file's problems, so that they are reported together.
type checker struct {
	name     string
	problems []problem
	unused   map[use]string // why no case so far uses a setting, or ""
}

type problem struct {
	line int
	text string
}

func (c *checker) errorf(line int, format string, args ...any) {
	const most = 200
	p := problem{line, fmt.Sprintf(format, args...)}
	if len(c.problems) < most && !slices.Contains(c.problems, p) {
		c.problems = append(c.problems, p)
	}
}

func (c *checker) place(line int) string { return fmt.Sprintf("%s:%d", c.name, line) }

func (c *checker) err() error {
	if len(c.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(c.problems, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	var lines []string
	if len(c.problems) > 1 {
		lines = append(lines, fmt.Sprintf("%s has %d problems:", c.name, len(c.problems)))
	}
	for _, p := range c.problems {
		lines = append(lines, c.place(p.line)+": "+p.text)
	}
	return fault.Inputf("%s", strings.Join(lines, "\n"))
}

// store sets a value, and reports whether it was good.
func (s setting[T]) store(c *checker, dst *T, n *node) bool {
	err := s.set(dst, s.names, n)
	if err != nil {
		c.errorf(n.line, "%s: %v", s.path, err)
	}
	return err == nil
}

// flatten lists the settings of a table in the file's order, and reports keys
// that are unknown or repeated. Twice's own words may have any letter case.
func flatten[T any](c *checker, keys []key[T], table *node) []setting[T] {
	w := walker[T]{c: c, all: keys, lines: map[string]int{}}
	w.walk(keys, table, nil, nil)
	slices.SortStableFunc(w.found, func(a, b setting[T]) int { return cmp.Compare(a.value.line, b.value.line) })
	return w.found
}

type walker[T any] struct {
	c     *checker
	all   []key[T]
	found []setting[T]
	lines map[string]int
}

func word[T any](k key[T], depth int) (w string, last bool) {
	words := strings.Split(k.pattern, ".")
	i := min(depth, len(words)-1)
	return words[i], i == len(words)-1
}

func (w *walker[T]) walk(keys []key[T], table *node, path, names []string) {
	const maxDepth = 32
	depth := len(path)
	if depth > maxDepth {
		w.c.errorf(table.line, "a name has more than %d parts; check its dots", maxDepth)
		return
	}
	for _, name := range table.keys {
		n := table.table[name]
		var matching []key[T]
		var matched string
		var last bool
		for _, k := range keys {
			if part, end := word(k, depth); part[0] == '*' || strings.EqualFold(part, name) {
				matching, matched, last = append(matching, k), part, end
			}
		}
		if matching == nil {
			w.c.errorf(n.line, "unknown key %q; %s", strings.Join(append(slices.Clip(path), clip(name)), "."), w.suggest(keys, depth, name))
			continue
		}
		names := slices.Clip(names)
		if matched[0] == '*' {
			names = append(names, name)
		} else {
			name = matched
		}
		path := append(slices.Clip(path), name)
		dotted := strings.Join(path, ".")
		switch {
		case n.isTable() && (!last || matched == "**" && followed(n) == ""):
			if matched == "*" && len(n.keys) == 0 {
				w.c.errorf(n.line, "%s is empty; give it a key, or remove it", dotted)
			}
			w.walk(matching, n, path, names)
		case !last:
			w.c.errorf(n.line, "%s must be a table, written [%s], not %s", dotted, dotted, n.describe())
		case w.lines[dotted] != 0:
			w.c.errorf(n.line, "%s is also set on line %d; keep one", dotted, w.lines[dotted])
		default:
			w.lines[dotted] = n.line
			w.found = append(w.found, setting[T]{matching[0], dotted, names, n})
		}
	}
}

// suggest offers the nearest key of the table, or the table that a key belongs in.
func (w *walker[T]) suggest(keys []key[T], depth int, name string) string {
	var known []string
	for _, k := range keys {
		if part, _ := word(k, depth); !slices.Contains(known, part) {
			known = append(known, part)
		}
	}
	for _, k := range w.all {
		if table, ok := strings.CutSuffix(k.pattern, "."+strings.ToLower(name)); ok && wording.Nearest(name, known) == "" {
			return fmt.Sprintf("it belongs in [%s]", strings.ReplaceAll(table, "*", "NAME"))
		}
	}
	return offer(name, known)
}

// offer words the remedy for a name that is not among known.
func offer(name string, known []string) string {
	if near := wording.Nearest(name, known); near != "" {
		return fmt.Sprintf("did you mean %q?", near)
	}
	if len(known) == 0 {
		return "there is none to choose from"
	}
	const most = 50 // a file may have thousands of variables
	if len(known) > most {
		known = append(known[:most:most], "…")
	}
	return "use one of " + strings.Join(known, ", ")
}
