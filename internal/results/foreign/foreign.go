// Package foreign parses the output of other tools: pkt-gen, iperf3, netperf
// and plain sample files. It takes text with "\n" line ends, as textfile.Clean
// gives it, and passes over lines that are not the tool's own. Errors start
// with "line N: " where there is a line to name.
package foreign

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// maxValue is beyond any real count or rate, and keeps sums and squares finite.
const maxValue = 1e18

// MaxFile is the size of the largest file that is read, in bytes.
const MaxFile = 256 << 20

type atLine struct {
	line int
	err  error
}

func (e atLine) Error() string { return fmt.Sprintf("line %d: %v", e.line, e.err) }

func lineError(n int, format string, args ...any) error {
	return atLine{n, fmt.Errorf(format, args...)}
}

// InFile puts a file's name before a parser's error, as "name:line: cause".
func InFile(name string, err error) error {
	if e, ok := errors.AsType[atLine](err); ok {
		return fmt.Errorf("%s:%d: %w", name, e.line, e.err)
	}
	return fmt.Errorf("%s: %w", name, err)
}

// amount reads a count or rate as a program prints it, or with commas between
// thousands.
func amount(s string) (float64, bool) {
	if strings.Contains(s, ",") && commaGroups.MatchString(s) {
		s = strings.ReplaceAll(s, ",", "")
	}
	if s == "" || s[0] < '0' || s[0] > '9' {
		return 0, false
	}
	v, err := strconv.ParseFloat(s, 64)
	return v, err == nil && v <= maxValue
}

func isAmount(s string) bool { return optional(strings.TrimSpace(s)) != nil }

// optional is amount for a figure that may be absent.
func optional(s string) *float64 {
	if v, ok := amount(s); ok {
		return &v
	}
	return nil
}

// mentions spares a slow parser the text that can't be its tool's.
func mentions(text []byte, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return bytes.Contains(text, []byte(word)) })
}

// lazy compiles a pattern at its first use, to keep the program's start fast.
type lazy func() *regexp.Regexp

func pattern(expr string) lazy {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

func (l lazy) MatchString(s string) bool            { return l().MatchString(s) }
func (l lazy) FindStringSubmatch(s string) []string { return l().FindStringSubmatch(s) }

var (
	pythonBytes = pattern(`^(?:.*?\s)??b(?:'(.*)'|"(.*)")\s*$`)
	colourCode  = pattern(`\x1b\[[0-9;]*[mK]`)
	// Pasting from a page gives these. Between digits they may separate thousands.
	hardSpace = pattern(`(\D)\x{a0}|\x{a0}(\D)`)
)

// Unwrap returns the output that a wrapper holds: the Python byte strings of a
// Conductor log, or a JSON array of lines. It also takes out a terminal's
// colours and a web page's spaces.
func Unwrap(text []byte) []byte {
	if bytes.IndexByte(text, 0x1b) >= 0 {
		text = colourCode().ReplaceAll(text, nil)
	}
	if bytes.Contains(text, []byte("\u00a0")) {
		text = hardSpace().ReplaceAll(text, []byte("${1} ${2}"))
	}
	if trimmed := bytes.TrimSpace(text); len(trimmed) > 0 && trimmed[0] == '[' {
		var tree []any
		if json.Unmarshal(trimmed, &tree) == nil {
			if lines, ok := appendStrings(nil, tree); ok {
				return lines
			}
		}
	}
	if !bytes.Contains(text, []byte(`\n`)) {
		return text
	}
	var out []byte
	for line := range strings.Lines(string(text)) {
		if m := pythonBytes.FindStringSubmatch(line); m != nil {
			line = strings.TrimSuffix(unescape(m[1]+m[2]), "\n") + "\n"
		}
		out = append(out, line...)
	}
	return out
}

func appendStrings(out []byte, tree []any) ([]byte, bool) {
	for _, node := range tree {
		ok := false
		switch node := node.(type) {
		case string:
			out, ok = append(append(out, node...), '\n'), true
		case []any:
			out, ok = appendStrings(out, node)
		}
		if !ok {
			return nil, false
		}
	}
	return out, true
}

func unescape(s string) string {
	return strings.NewReplacer(`\\`, `\`, `\r\n`, "\n", `\n`, "\n", `\r`, "\n", `\t`, "\t", `\'`, `'`).Replace(s)
}
