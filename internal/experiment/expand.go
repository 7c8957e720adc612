package experiment

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// CaseAxis is the key of the axis that the [[case]] tables form.
const CaseAxis = "case"

// merged returns the top level's settings with those of t, which may be nil, over them.
func (e *Experiment) merged(t *table) []setting[Case] {
	settings := slices.Clone(e.top.settings)
	if t == nil {
		return settings
	}
	for _, s := range t.settings {
		if i := slices.IndexFunc(settings, func(x setting[Case]) bool { return x.path == s.path }); i >= 0 {
			settings[i] = s
		} else {
			settings = append(settings, s)
		}
	}
	return settings
}

func lists(settings []setting[Case]) []setting[Case] {
	return slices.DeleteFunc(slices.Clone(settings), func(s setting[Case]) bool { return !s.value.isList })
}

func (e *Experiment) axis(key string) int {
	return slices.IndexFunc(e.Axes, func(a Axis) bool { return a.Key == key })
}

// findAxes lists the axes, and chooses the one that is compared.
func (p *parser) findAxes() {
	e := p.e
	if len(e.tables) > 0 {
		names := Axis{Key: CaseAxis}
		for _, t := range e.tables {
			names.Values = append(names.Values, t.name)
		}
		e.Axes = append(e.Axes, names)
	}
	for _, t := range append([]*table{e.top}, e.tables...) {
		for _, s := range lists(t.settings) {
			if e.axis(s.path) < 0 {
				e.Axes = append(e.Axes, Axis{Key: s.path})
			}
			a := &e.Axes[e.axis(s.path)]
			known := slices.Clone(a.Values)
			for _, v := range s.value.list {
				if !slices.Contains(known, v.scalar) {
					a.Values = append(a.Values, v.scalar)
				}
			}
		}
	}
	var keys []string
	for _, a := range e.Axes {
		keys = append(keys, a.Key)
	}
	if wanted := e.Measure.Compare; wanted != "" {
		i := slices.IndexFunc(keys, func(k string) bool { return strings.EqualFold(k, wanted) || e.label(k) == wanted })
		if i < 0 {
			p.errorf(p.lines["measure.compare"], "measure.compare: %q is no axis; %s", clip(wanted), offer(wanted, keys))
			return
		}
		e.Compare = keys[i]
	} else if len(keys) > 0 {
		e.Compare = keys[max(0, slices.IndexFunc(keys, func(k string) bool { return !strings.HasPrefix(k, "traffic.") }))]
	}
}

// label is an axis's key as case names have it: its own name, or all of it
// where another axis has that name too.
func (e *Experiment) label(key string) string {
	own := func(key string) string {
		for _, table := range []string{".sysctl.", ".boot.", "traffic.streams."} {
			if _, name, ok := strings.Cut(key, table); ok {
				return name
			}
		}
		return key[strings.LastIndex(key, ".")+1:]
	}
	if slices.ContainsFunc(e.Axes, func(a Axis) bool { return a.Key != key && own(a.Key) == own(key) }) {
		return key
	}
	return own(key)
}

// point is a case's place on the axes: its table, and an index into each list.
type point struct {
	table *table
	index map[string]int
}

func (e *Experiment) name(at point) string {
	var words []string
	if at.table != nil {
		words = append(words, at.table.name)
	}
	for _, s := range lists(e.merged(at.table)) {
		words = append(words, e.label(s.path)+"="+s.words()[at.index[s.path]])
	}
	return cmp.Or(strings.Join(words, " "), "default")
}

// words spells the values of a list, each differently.
func (s setting[T]) words() []string {
	var full, short []string
	for _, v := range s.value.list {
		word := fmt.Sprint(v.scalar)
		if f, ok := v.scalar.(float64); ok {
			word = strconv.FormatFloat(f, 'f', -1, 64)
		}
		full, short = append(full, word), append(short, filepath.Base(word))
	}
	if s.path == "dut.image" && len(slices.Compact(slices.Sorted(slices.Values(short)))) == len(short) {
		return short
	}
	seen := map[string]int{}
	for i, word := range full {
		if seen[word]++; seen[word] > 1 { // a case against itself
			full[i] = fmt.Sprintf("%s#%d", word, seen[word])
		}
	}
	return full
}

// baseline returns the point with the first value of the compared axis and the
// same other settings, if there is such a case and it is another.
func (e *Experiment) baseline(at point) (point, bool) {
	if e.Compare != CaseAxis {
		base := point{at.table, maps.Clone(at.index)}
		base.index[e.Compare] = 0
		return base, at.index[e.Compare] != 0
	}
	base := point{e.tables[0], map[string]int{}}
	own := e.merged(at.table)
	for _, s := range lists(e.merged(base.table)) {
		i := slices.IndexFunc(own, func(x setting[Case]) bool { return x.path == s.path })
		switch {
		case i < 0:
		case own[i].value == s.value:
			base.index[s.path] = at.index[s.path]
		default:
			value := own[i].value.values()[at.index[s.path]].scalar
			j := slices.IndexFunc(s.value.list, func(v *node) bool { return v.scalar == value })
			if j < 0 && (own[i].value.isList || strings.HasPrefix(s.path, "traffic.")) {
				return base, false // nothing is like this case
			}
			base.index[s.path] = max(j, 0)
		}
	}
	return base, at.table != base.table && !e.unlike(at, base)
}

// unlike reports whether at is on a traffic axis that base is not on, and another
// of its values is the one that base has.
func (e *Experiment) unlike(at, base point) bool {
	for _, s := range lists(e.merged(at.table)) {
		if _, shared := base.index[s.path]; shared || !strings.HasPrefix(s.path, "traffic.") {
			continue
		}
		same := func(v *node) bool {
			was, now := e.build(&checker{}, base), e.build(&checker{}, base)
			s.store(&checker{}, now, v)
			for i := range min(len(was.Streams), len(now.Streams)) {
				now.Streams[i].SizeSet = was.Streams[i].SizeSet
			}
			return reflect.DeepEqual(was.Streams, now.Streams)
		}
		if !same(s.value.list[at.index[s.path]]) && slices.ContainsFunc(s.value.list, same) {
			return true
		}
	}
	return false
}

func (p *parser) expand() {
	e := p.e
	tables := e.tables
	if len(tables) == 0 {
		tables = []*table{nil}
	}
	total := 0
	for _, t := range tables {
		product := 1
		for _, s := range lists(e.merged(t)) {
			if product *= len(s.value.list); total+product > MaxCases {
				p.errorf(s.value.line, "%s: the axes give more than %d cases; shorten the lists, or search them with 'twice tune'", s.path, MaxCases)
				return
			}
		}
		total += product
	}
	named := map[string]bool{}
	for _, t := range tables {
		for _, at := range product(t, lists(e.merged(t))) {
			c := e.build(&p.checker, at)
			if base, ok := e.baseline(at); ok {
				c.Baseline = e.name(base)
			}
			if named[c.Name] {
				p.errorf(cmp.Or(t, e.top).line, "two cases come out named %q; rename a case or a value", clip(c.Name))
			}
			named[c.Name] = true
			e.Cases = append(e.Cases, c)
		}
	}
}

// product lists the points of a table. The last axis moves fastest.
func product(t *table, axes []setting[Case]) []point {
	points := []point{{t, map[string]int{}}}
	for _, s := range axes {
		var next []point
		for _, at := range points {
			for i := range s.value.list {
				index := maps.Clone(at.index)
				index[s.path] = i
				next = append(next, point{t, index})
			}
		}
		points = next
	}
	return points
}

// tryChoices checks the first case, and each that differs from it in one choice.
func (p *parser) tryChoices() {
	for _, t := range p.e.tables {
		for _, s := range lists(t.settings) {
			p.errorf(s.value.line, "%s: choices can't stand inside a [[case]]; move the list to the top level", s.path)
			return
		}
	}
	p.e.choices(&p.checker)
}

func (e *Experiment) choices(check *checker) []*Case {
	choice := make([]int, len(e.Axes))
	cases := []*Case{e.build(check, e.point(choice))}
	for i, a := range e.Axes {
		for choice[i] = len(a.Values) - 1; choice[i] > 0; choice[i]-- {
			cases = append(cases, e.build(check, e.point(choice)))
		}
	}
	return cases
}

// Pick returns the case with the given index on each of e.Axes. It has no baseline.
func (e *Experiment) Pick(choice []int) (*Case, error) {
	c := checker{name: e.Name}
	picked := e.build(&c, e.point(choice))
	return picked, c.err()
}

func (e *Experiment) point(choice []int) point {
	at := point{index: map[string]int{}}
	for i, a := range e.Axes {
		if a.Key == CaseAxis {
			at.table = e.tables[choice[i]]
		} else {
			at.index[a.Key] = choice[i]
		}
	}
	return at
}

// Relative returns a path as the experiment's file would name it.
func (e *Experiment) Relative(path string) string {
	if rel, err := filepath.Rel(e.Dir, path); err == nil && filepath.IsLocal(rel) {
		return rel
	}
	return path
}

// Named returns cases that between them use every value in the file: all of
// them, or where they were not expanded, one for each choice.
func (e *Experiment) Named() []*Case {
	if len(e.Cases) > 0 {
		return e.Cases
	}
	return e.choices(&checker{})
}
