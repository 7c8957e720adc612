package cfg

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"twice/internal/base/lists"
)

// Limits on what a file may hold.
const (
	maxFile     = 1 << 20
	maxValue    = 100 << 10 // sh -c takes no more than 128 KiB on Linux
	maxExpanded = 16 << 20  // all of a file's values, after %(key)s
	maxDepth    = 10        // of %(key)s within %(key)s, as in configparser
	maxNotes    = 100
)

// notes gathers what is wrong with a test, so that it is reported together.
type notes struct{ errors, warnings []string }

func note(list *[]string, format string, args ...any) {
	if len(*list) > maxNotes {
		return
	}
	text := fmt.Sprintf(format, args...)
	if len(*list) == maxNotes {
		text = "and more"
	}
	*list = lists.AppendNew(*list, text)
}

type entry struct {
	key, value string
	line       int
}

type section struct {
	name    string // as written
	line    int
	entries []*entry
	byKey   map[string]*entry
}

// ini is a file in the syntax of Python's configparser. Go's INI libraries
// neither keep line numbers nor share its rules for continued lines.
type ini struct {
	path     string
	notes    *notes
	sections []*section
	byName   map[string]*section // by lower-case name
	budget   int                 // bytes that expansion may still produce
}

func (f *ini) errorf(line int, format string, args ...any) {
	note(&f.notes.errors, "%s: %s", f.place(line), fmt.Sprintf(format, args...))
}

func (f *ini) warnf(line int, format string, args ...any) {
	note(&f.notes.warnings, "%s: %s", f.place(line), fmt.Sprintf(format, args...))
}

func (f *ini) place(line int) string {
	if line == 0 {
		return f.path
	}
	return fmt.Sprintf("%s:%d", f.path, line)
}

var (
	headerLine = regexp.MustCompile(`^\[([^\[\]]+)\]\s*([#;].*)?$`)
	stepLine   = regexp.MustCompile(`(?i)^(step|spawn|timeout)\d+\s*(:|=\s|\s=)`)
	phaseLine  = regexp.MustCompile(`(?i)^\[(startup|run|collect|reset)\]$`)
	reference  = regexp.MustCompile(`%%|%\(([^()]+)\)s`)
)

func parseINI(path, text string, n *notes) *ini {
	f := &ini{path: path, notes: n, byName: map[string]*section{}, budget: maxExpanded}
	var (
		current *section
		open    *entry // the entry that further lines may continue
		indent  int    // of open's first line
		blanks  int
		number  int
	)
	for raw := range strings.Lines(text) {
		number++
		line := strings.TrimSpace(raw)
		if line == "" {
			blanks++
			continue
		}
		if line[0] == '#' || line[0] == ';' {
			continue
		}
		if strings.ContainsRune(line, 0) || !utf8.ValidString(line) {
			f.errorf(number, "this line is not UTF-8 text; save the file as UTF-8")
			continue
		}
		depth := len(raw) - len(strings.TrimLeftFunc(raw, unicode.IsSpace))
		gap := blanks
		blanks = 0
		if open != nil && (depth > indent || gap == 0 && endsInBackslash(open.value)) {
			f.continueValue(open, line, number, gap)
			continue
		}
		open, indent = nil, depth
		if m := headerLine.FindStringSubmatch(line); m != nil {
			current = f.addSection(strings.TrimSpace(m[1]), number)
		} else {
			open = f.addEntry(current, line, number)
		}
	}
	return f
}

func endsInBackslash(s string) bool { return (len(s)-len(strings.TrimRight(s, `\`)))%2 == 1 }

func (f *ini) continueValue(e *entry, line string, number, gap int) {
	switch {
	case stepLine.MatchString(line) || phaseLine.MatchString(line):
		f.errorf(number, "%.40q would become part of %s on line %d; remove the indentation, or the backslash before it",
			line, e.key, e.line)
	case len(e.value) > maxValue: // reported when it is expanded
	case gap == 0 && endsInBackslash(e.value):
		e.value = e.value[:len(e.value)-1] + line
	default:
		e.value += strings.Repeat("\n", gap+1) + line
	}
}

func (f *ini) addSection(name string, line int) *section {
	if first := f.byName[strings.ToLower(name)]; first != nil {
		f.errorf(line, "duplicate section [%s], first on line %d; merge the two", name, first.line)
		return &section{name: name, byKey: map[string]*entry{}}
	}
	s := &section{name: name, line: line, byKey: map[string]*entry{}}
	f.sections = append(f.sections, s)
	f.byName[strings.ToLower(name)] = s
	return s
}

func (f *ini) addEntry(s *section, line string, number int) *entry {
	split := strings.IndexAny(line, ":=")
	switch {
	case s == nil && split < 0 && line[0] != '[':
		f.warnf(number, "%.40q is taken as a heading; start it with # to say so", line)
		return nil
	case s == nil:
		f.errorf(number, "%.40q stands before the first [section]; move it, or start it with # to make it a comment", line)
		return nil
	case split <= 0 || line[0] == '[':
		f.errorf(number, "%.40q is neither 'key: value' nor a [section]; give it a key, or start it with # to make it a comment", line)
		return nil
	}
	e := &entry{strings.ToLower(strings.TrimSpace(line[:split])), strings.TrimSpace(line[split+1:]), number}
	if first := s.byKey[e.key]; first != nil {
		f.errorf(number, "duplicate key %s in [%s]: line %d repeats line %d; give each a key of its own", e.key, s.name, number, first.line)
		return e
	}
	s.entries = append(s.entries, e)
	s.byKey[e.key] = e
	return e
}

// lookup finds a key in s, which may be nil, or else in [DEFAULT].
func (f *ini) lookup(s *section, key string) *entry {
	for _, s := range []*section{s, f.byName["default"]} {
		if s != nil && s.byKey[key] != nil {
			return s.byKey[key]
		}
	}
	return nil
}

// value returns e's value with %% and %(key)s replaced. Any other % is literal.
func (f *ini) value(s *section, e *entry) string {
	var out strings.Builder
	if err := f.expand(&out, s, e.value, 0); err != nil {
		f.errorf(e.line, "%s: %v", e.key, err)
		return ""
	}
	return out.String()
}

func (f *ini) expand(out *strings.Builder, s *section, text string, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("%%(key)s is nested more than %d deep; check for a key that names itself", maxDepth)
	}
	f.budget -= len(text) + 1
	if f.budget < 0 {
		return fmt.Errorf("the file's values grow beyond the limit of %d MiB; use fewer %%(key)s", maxExpanded>>20)
	}
	done := 0
	for _, m := range reference.FindAllStringSubmatchIndex(text, -1) {
		out.WriteString(text[done:m[0]])
		done = m[1]
		if m[2] < 0 {
			out.WriteByte('%')
			continue
		}
		e := f.lookup(s, strings.ToLower(text[m[2]:m[3]]))
		if e == nil {
			return fmt.Errorf("%s names no key of this section or of [DEFAULT]; add the key, or write %%%% for a plain %%", text[m[0]:m[1]])
		}
		if err := f.expand(out, s, e.value, depth+1); err != nil {
			return err
		}
	}
	out.WriteString(text[done:])
	if out.Len() > maxValue {
		return fmt.Errorf("longer than the limit of %d KiB; put it in a script", maxValue>>10)
	}
	return nil
}
