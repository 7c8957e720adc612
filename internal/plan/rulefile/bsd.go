package rulefile

import (
	"iter"
	"regexp"
	"strings"
)

// filter is a statement of pf's or ipfw's that makes rules.
type filter struct {
	Place
	start  int // its line in Text
	number int // that ipfw is told to give it, or 0
}

// line is a statement, with the lines that continue it and without comments.
type line struct {
	number int
	text   string
}

var (
	// A comment begins outside quotes.
	beforeComment = regexp.MustCompile(`^([^#"']|"[^"]*"?|'[^']*'?|\b#|\$#)*`)
	assignment    = regexp.MustCompile(`^(\w+)\s*=\s*(.*)$`)
	variable      = regexp.MustCompile(`\$(\w+|\{\w+\})`)
)

// bsdLines joins a line that ends in a backslash to the next.
func bsdLines(text string) iter.Seq[line] {
	return func(yield func(line) bool) {
		var statement strings.Builder
		number, start := 0, 1
		for physical := range strings.Lines(text + "\n") {
			number++
			kept, continues := strings.CutSuffix(strings.TrimRight(physical, "\r\n"), `\`)
			statement.WriteString(kept + " ")
			if continues {
				continue
			}
			whole := strings.TrimSpace(beforeComment.FindString(statement.String()))
			if whole != "" && !yield(line{start, whole}) {
				return
			}
			statement.Reset()
			start = number + 1
		}
	}
}

// macros are those of pf, or a script's plain variables.
type macros map[string]string

// define takes a statement that sets one, and reports whether it is such.
func (m macros) define(statement string) bool {
	match := assignment.FindStringSubmatch(statement)
	if match != nil {
		m[match[1]] = m.expand(match[2])
	}
	return match != nil
}

// expand puts the values in, and takes quotes out.
func (m macros) expand(text string) string {
	room := 1 << 16 // as each macro may double the one before
	text = variable.ReplaceAllStringFunc(text, func(name string) string {
		value, known := m[strings.Trim(name, "${}")]
		room -= len(value)
		if !known || room < 0 {
			return name
		}
		return value
	})
	return strings.NewReplacer(`"`, "", "'", "").Replace(text)
}
