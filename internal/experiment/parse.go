package experiment

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/wording"
)

// Parse reads an experiment and expands it into its cases. The text goes by
// name in messages, and its paths start from dir.
func Parse(name, dir string, data []byte) (*Experiment, error) {
	return parse(name, dir, data, reading{expand: true})
}

// ParseChoices is Parse without the expansion, for files whose axes have a
// product too large to list. Pick makes their cases.
func ParseChoices(name, dir string, data []byte) (*Experiment, error) {
	return parse(name, dir, data, reading{})
}

// ParseUntyped is Parse as the first release had it, for resuming its runs:
// 6.10 is 6.1, 1e3 is 1000, and no name is shortened.
func ParseUntyped(name, dir string, data []byte) (*Experiment, error) {
	return parse(name, dir, data, reading{expand: true, untyped: true})
}

type reading struct{ expand, untyped bool }

// table is the settings of the file's top level, or of one [[case]].
type table struct {
	name      string
	line      int
	settings  []setting[Case]
	steps     map[string]Steps
	stepLines map[string]int // by host
}

// parser holds what the keys of a file are stored into.
type parser struct {
	checker
	e     *Experiment
	title string
	table *table         // being read
	lines map[string]int // of the keys in [measure]

	twins map[twinKey]bool // what hasTwin has found
}

func parse(name, dir string, data []byte, how reading) (*Experiment, error) {
	root, err := parseTree(name, data)
	if err != nil {
		return nil, err
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if how.untyped {
		root.forgetTyping()
	}
	e := &Experiment{
		Name: name, Dir: dir, Text: data,
		untyped: how.untyped, mixes: map[mixKey]*mix{},
		Measure: Measure{
			Kind: Kinds[0], Rounds: 8, MaxRounds: 50, Margin: 0.01, Loss: []float64{0},
			Command: Command{Host: DUT, Better: "higher"},
		},
	}
	p := &parser{checker: checker{name: name}, e: e, lines: map[string]int{}, twins: map[twinKey]bool{}}
	if len(root.keys) == 0 {
		p.errorf(1, "the file sets nothing; 'twice new' prints files to start from")
	}
	e.top = p.read(root, p.fileKeys())
	e.Title = cmp.Or(p.title, strings.TrimSuffix(filepath.Base(name), filepath.Ext(name)))
	p.checkMeasure()
	if !p.withinLimits(how.expand) {
		return nil, p.err()
	}
	p.findAxes()
	if how.expand {
		p.expand()
	} else {
		p.tryChoices()
	}
	if len(p.problems) == 0 { // else the case that uses a setting may be missing
		p.refuseNeverUsed()
	}
	if err := p.err(); err != nil {
		return nil, err
	}
	return e, nil
}

// tableKeys are the keys of the top level and of a [[case]] alike. Those of a
// case are only noted, as lists and variables give them a value for each case.
func (p *parser) tableKeys() []key[parser] {
	var keys []key[parser]
	for _, k := range caseKeys(p.e.Dir) {
		keys = append(keys, key[parser]{pattern: k.pattern, doc: k.doc, schema: axisSchema(k), set: func(p *parser, names []string, n *node) error {
			p.note(setting[Case]{k, spell(k.pattern, names), names, n})
			return nil
		}})
	}
	for _, phase := range []Phase{Prepare, Startup, Run, Collect, Reset} {
		doc := fmt.Sprintf("The host's commands in the %s phase", phase)
		keys = append(keys, key[parser]{pattern: "steps.*." + string(phase), doc: doc, schema: stepsSchema(), set: func(p *parser, names []string, n *node) error {
			p.readSteps(roleName(names[0]), phase, n)
			return nil
		}})
	}
	return keys
}

func (p *parser) fileKeys() []key[parser] {
	named := append(p.tableKeys(), plain("name", "The case's name", text("today"), func(p *parser) *string { return &p.table.name }))
	cases := map[string]any{"type": "array", "items": tableSchema(named)}
	return slices.Concat([]key[parser]{
		plain("title", "The question that the experiment asks", text("What do firewall rules cost?"), func(p *parser) *string { return &p.title }),
		{pattern: "case", doc: "Named configurations", schema: cases, set: func(p *parser, _ []string, n *node) error { return p.readCases(n, named) }},
	}, p.tableKeys(), nest("measure", measureKeys(), func(p *parser, _ []string) *Measure { return &p.e.Measure }))
}

// spell puts the user's names in place of a pattern's stars.
func spell(pattern string, names []string) string {
	words := strings.Split(pattern, ".")
	for i, w := range words {
		switch w {
		case "*":
			words[i], names = names[0], names[1:]
		case "**":
			words[i] = strings.Join(names, ".")
		}
	}
	return strings.Join(words, ".")
}

func (p *parser) read(n *node, keys []key[parser]) *table {
	outer := p.table
	t := &table{line: n.line, steps: map[string]Steps{}, stepLines: map[string]int{}}
	p.table = t
	for _, s := range flatten(&p.checker, keys, n) {
		if s.store(&p.checker, p, s.value) && strings.HasPrefix(s.path, "measure.") {
			p.lines[s.path] = s.value.line
		}
	}
	p.table = outer
	return t
}

func (p *parser) readCases(n *node, keys []key[parser]) error {
	if !n.isList || slices.ContainsFunc(n.list, func(item *node) bool { return !item.isTable() }) {
		return fmt.Errorf("each case is a table that starts with [[case]], in double brackets")
	}
	lines := map[string]int{}
	for _, item := range n.list {
		t := p.read(item, keys)
		if t.name == "" {
			p.errorf(t.line, `this [[case]] has no name; add one, like name = "today"`)
		} else if lines[t.name] != 0 {
			p.errorf(t.line, "the case on line %d is also named %q; give each its own name", lines[t.name], clip(t.name))
		} else {
			lines[t.name] = t.line
			p.e.tables = append(p.e.tables, t)
		}
	}
	return nil
}

// note checks each value of a case's setting, and keeps the setting if all are good.
func (p *parser) note(s setting[Case]) {
	line := s.value.line
	switch table, _, _ := strings.Cut(s.pattern, "."); {
	case table == "vars" && (!identifier.MatchString(s.names[0]) || strings.HasPrefix(s.names[0], "TWICE_")):
		p.errorf(line, "%s can't be an environment variable; use letters, digits and _, and don't start with a digit or TWICE_", clip(s.path))
		return
	case table == "vars" && followed(s.value) != "":
		p.errorf(line, "%s: a variable can't follow another; give it a value or a list", s.path)
		return
	case table == "traffic" && len(s.names) > 0 && (s.names[0] == MainStream || !hostName.MatchString(s.names[0])):
		p.errorf(line, "a stream can't be named %q; use letters, digits, - and _, and not %q", clip(s.names[0]), MainStream)
		return
	case table == "host" && roleName(s.names[0]) == DUT:
		p.errorf(line, "%s: the device's settings go in [dut]", s.path)
		return
	}
	if s.path == "dut.image" {
		s.value = p.globs(s.value)
	}
	if s.value.isList && len(s.value.list) == 0 {
		p.errorf(line, "%s: an empty list gives no cases; add a value, or remove the key", s.path)
		return
	}
	good := true
	if followed(s.value) == "" {
		for _, v := range s.value.values() {
			good = s.store(&p.checker, p.e.blank(), v) && good
		}
	}
	if !good {
		return
	}
	if s.pattern == "vars.*" || strings.HasSuffix(s.pattern, ".boot.**") {
		markVersions(s.value.values())
	}
	p.e.spellValues(s)
	p.table.settings = append(p.table.settings, s)
}

// values returns a list's elements, or the one value.
func (n *node) values() []*node {
	if n.isList {
		return n.list
	}
	return []*node{n}
}

// followed returns NAME for the value { var = "NAME" }, else "".
func followed(n *node) string {
	if len(n.keys) != 1 || !strings.EqualFold(n.keys[0], "var") {
		return ""
	}
	name, _ := n.table[n.keys[0]].scalar.(string)
	return name
}

// globs replaces each pattern among the images with its matches, in version order.
func (p *parser) globs(n *node) *node {
	expanded := &node{line: n.line, isList: n.isList}
	for _, v := range n.values() {
		if len(expanded.list) > MaxCases { // which is refused
			break
		}
		pattern, _ := v.scalar.(string)
		matches, _ := filepath.Glob(resolve(p.e.Dir, pattern))
		if !strings.ContainsAny(pattern, "*?[") || len(matches) == 0 {
			expanded.list = append(expanded.list, v)
			continue
		}
		slices.SortFunc(matches, wording.CompareNatural)
		for _, match := range matches {
			expanded.isList = true
			expanded.list = append(expanded.list, &node{line: v.line, scalar: p.e.Relative(match)})
		}
	}
	if !expanded.isList {
		return n
	}
	return expanded
}

func (p *parser) readSteps(host string, phase Phase, n *node) {
	if p.table.steps[host] == nil {
		p.table.steps[host], p.table.stepLines[host] = Steps{}, n.line
	}
	keys := stepKeys()
	for _, item := range n.values() {
		step := Step{Place: p.place(item.line)}
		if !item.isTable() {
			setting[Step]{key: keys[0], path: fmt.Sprintf("steps.%s.%s", host, phase)}.store(&p.checker, &step, item)
		} else {
			before := len(p.problems)
			for _, s := range flatten(&p.checker, keys, item) {
				s.store(&p.checker, &step, s.value)
			}
			if step.Run == "" && len(p.problems) == before {
				p.errorf(item.line, `this step has no command; add run = "…"`)
			}
		}
		if step.Needs != "" && (step.MayFail || step.Background) {
			p.errorf(item.line, "needs has no effect on a step whose failure doesn't count; remove may_fail and background")
		}
		if step.Background && phase == Reset {
			p.errorf(item.line, "a reset step can't stay in the background, as nothing would end it; remove background")
		}
		p.table.steps[host][phase] = append(p.table.steps[host][phase], step)
	}
}
