package experiment

import (
	"cmp"
	"iter"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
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
	place := map[string]int{}
	for i, s := range settings {
		place[s.path] = i
	}
	for _, s := range t.settings {
		if i, overrides := place[s.path]; overrides {
			settings[i] = s
		} else {
			settings = append(settings, s)
		}
	}
	return settings
}

// caseTables returns the [[case]] tables, or one nil in a file without any.
func (e *Experiment) caseTables() []*table {
	if len(e.tables) == 0 {
		return []*table{nil}
	}
	return e.tables
}

func lists(settings []setting[Case]) []setting[Case] {
	return slices.DeleteFunc(slices.Clone(settings), func(s setting[Case]) bool { return !s.value.isList })
}

// findAxes lists the axes. Lists of one key in several tables form one.
func (p *parser) findAxes() {
	e := p.e
	if len(e.tables) > 0 {
		names := Axis{Key: CaseAxis}
		for _, t := range e.tables {
			names.Values = append(names.Values, t.name)
		}
		e.Axes = append(e.Axes, names)
	}
	type choice struct {
		key   string
		value any
	}
	place := map[string]int{}
	firstIn := map[choice]*table{}
	for _, t := range append([]*table{e.top}, e.tables...) {
		for _, s := range lists(t.settings) {
			if _, known := place[s.path]; !known {
				place[s.path] = len(e.Axes)
				e.Axes = append(e.Axes, Axis{Key: s.path})
			}
			a := &e.Axes[place[s.path]]
			for _, v := range s.value.list {
				c := choice{s.path, v.recorded()}
				firstIn[c] = cmp.Or(firstIn[c], t)
				if firstIn[c] == t { // one list may repeat a value
					a.Values = append(a.Values, c.value)
				}
			}
		}
	}
	e.labelAxes()
	p.chooseCompared()
}

func (p *parser) chooseCompared() {
	e := p.e
	var keys []string
	for _, a := range e.Axes {
		keys = append(keys, a.Key)
	}
	if wanted := e.Measure.Compare; wanted != "" {
		i := slices.IndexFunc(keys, func(k string) bool { return strings.EqualFold(k, wanted) || e.labels[k] == wanted })
		if i < 0 {
			p.errorf(p.lines["measure.compare"], "measure.compare: %q is no axis; %s", clip(wanted), offer(wanted, keys))
			return
		}
		e.Compare = keys[i]
	} else if len(keys) > 0 {
		e.Compare = keys[max(0, slices.IndexFunc(keys, func(k string) bool { return !strings.HasPrefix(k, "traffic.") }))]
	}
}

// point is a case's place on the axes: its table, and an index into each list.
type point struct {
	table *table
	index map[string]int
}

// baseline returns the point with the first value of the compared axis and the
// same other settings, if there is such a case and it is another.
func (p *parser) baseline(at point) (point, bool) {
	e := p.e
	if e.Compare != CaseAxis {
		base := point{at.table, maps.Clone(at.index)}
		base.index[e.Compare] = 0
		return base, at.index[e.Compare] != 0
	}
	base := point{e.tables[0], map[string]int{}}
	own := map[string]*node{}
	for _, s := range e.merged(at.table) {
		own[s.path] = s.value
	}
	for _, s := range lists(e.merged(base.table)) {
		switch own[s.path] {
		case nil:
		case s.value:
			base.index[s.path] = at.index[s.path]
		default:
			value := own[s.path].values()[at.index[s.path]]
			j := slices.IndexFunc(s.value.list, func(v *node) bool { return v.equals(value) })
			if j < 0 && (own[s.path].isList || strings.HasPrefix(s.path, "traffic.")) {
				return base, false // nothing is like this case
			}
			base.index[s.path] = max(j, 0)
		}
	}
	return base, at.table != base.table && !p.unlike(at, base)
}

// unlike reports whether at is on a traffic axis that base is not on, and another
// of its values is the one that base has.
func (p *parser) unlike(at, base point) bool {
	for _, s := range lists(p.e.merged(at.table)) {
		if _, shared := base.index[s.path]; shared || !strings.HasPrefix(s.path, "traffic.") {
			continue
		}
		if p.hasTwin(s, base) && !p.e.sendsAlike(base, s, s.value.list[at.index[s.path]]) {
			return true
		}
	}
	return false
}

type twinKey struct {
	list *node
	base string
}

// hasTwin reports whether a value of a list gives the traffic that base has.
func (p *parser) hasTwin(s setting[Case], base point) bool {
	key := twinKey{s.value, p.e.name(base)}
	if _, known := p.twins[key]; !known {
		p.twins[key] = slices.ContainsFunc(s.value.list, func(v *node) bool { return p.e.sendsAlike(base, s, v) })
	}
	return p.twins[key]
}

// sendsAlike reports whether a setting's value would leave the traffic of base as it is.
func (e *Experiment) sendsAlike(base point, s setting[Case], value *node) bool {
	was, now := e.build(&checker{}, base), e.build(&checker{}, base)
	s.store(&checker{}, now, value)
	for i := range min(len(was.Streams), len(now.Streams)) {
		now.Streams[i].SizeSet = was.Streams[i].SizeSet
	}
	return reflect.DeepEqual(was.Streams, now.Streams)
}

func (p *parser) expand() {
	e := p.e
	named := map[string]bool{}
	for _, t := range e.caseTables() {
		for at := range product(t, lists(e.merged(t))) {
			c := e.build(&p.checker, at)
			if base, ok := p.baseline(at); ok {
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
func product(t *table, axes []setting[Case]) iter.Seq[point] {
	count := 1
	for _, s := range axes {
		count *= len(s.value.list)
	}
	return func(yield func(point) bool) {
		for n := range count {
			at, rest := point{t, map[string]int{}}, n
			for _, s := range slices.Backward(axes) {
				at.index[s.path] = rest % len(s.value.list)
				rest /= len(s.value.list)
			}
			if !yield(at) {
				return
			}
		}
	}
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
