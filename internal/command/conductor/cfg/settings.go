package cfg

import (
	"regexp"
	"strconv"
	"strings"

	"twice/internal/base/wording"
)

var (
	// An address holds neither sign, so no space is needed before its comment.
	bareComment = regexp.MustCompile(`\s*[#;].*`)
	nameComment = regexp.MustCompile(`\s+[#;].*`)
	wholeNumber = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}([,_' \x{a0}\x{202f}\x{2019}]\d{3})+)$`)
	notDigit    = regexp.MustCompile(`\D`)
	hostName    = regexp.MustCompile(`^[\w:][\w.:%@-]*$`)
)

// whole reads a whole number, with or without thousands separators.
func whole(text string) (int, bool) {
	if !wholeNumber.MatchString(text) {
		return 0, false
	}
	n, err := strconv.Atoi(notDigit.ReplaceAllString(text, ""))
	return n, err == nil
}

// word returns a setting without the comment or the quotes around it.
func (f *ini) word(s *section, e *entry, comment *regexp.Regexp) string {
	text := comment.ReplaceAllString(f.value(s, e), "")
	if n := len(text); n >= 2 && text[0] == text[n-1] && (text[0] == '"' || text[0] == '\'') {
		return text[1 : n-1]
	}
	return text
}

// number returns a setting from 1 to most, or 0 where it is absent.
func (f *ini) number(s *section, key string, most int) int {
	e := f.lookup(s, key)
	if e == nil {
		return 0
	}
	text := f.word(s, e, bareComment)
	n, ok := whole(text)
	if !ok || n < 1 || n > most {
		f.errorf(e.line, "%s is %.40q; write a whole number from 1 to %d", key, text, most)
	}
	return n
}

// address returns a setting that names a host, or "" where it is absent.
func (f *ini) address(s *section, key string) string {
	e := f.lookup(s, key)
	if e == nil {
		return ""
	}
	text := f.word(s, e, bareComment)
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	if !hostName.MatchString(text) || strings.Count(text, ":") == 1 {
		f.errorf(e.line, "%s is %.40q; write one IP address or host name, without a port", key, text)
	}
	return text
}

var sectionNames = []string{"Test", "Clients", "Workers", "Master", "Coordinator", "Startup", "Run", "Collect", "Reset", "DEFAULT"}

// checkSections reports sections that nothing reads. A missing phase is empty,
// so a misspelt one would otherwise lose its steps unnoticed.
func (f *ini) checkSections() {
	for _, s := range f.sections {
		switch meant := nearest(s.name, sectionNames); {
		case strings.EqualFold(meant, s.name):
		case meant != "" && f.byName[strings.ToLower(meant)] == nil:
			f.errorf(s.line, "unknown section [%s]; did you mean [%s]?", s.name, meant)
		default:
			f.warnf(s.line, "section [%s] is not used", s.name)
		}
	}
}

// checkKeys reports keys of s that look like a slip for one of those known.
// Conductor ignores other keys, and real files have them.
func (f *ini) checkKeys(s *section, known ...string) {
	if s == nil {
		return
	}
	for _, e := range s.entries {
		if meant := nearest(e.key, known); meant != "" && f.lookup(s, meant) == nil {
			f.errorf(e.line, "unknown key %s in [%s]; did you mean %s?", e.key, s.name, meant)
		}
	}
}

// nearest returns the name that word is a slip of the fingers away from, or "".
func nearest(word string, names []string) string {
	word = strings.ToLower(word)
	best, least := "", 3
	for _, name := range names {
		if len(word) > len(name)+2 {
			continue
		}
		if d := wording.Distance(word, strings.ToLower(name)); d < least && d <= 1+len(name)/8 {
			best, least = name, d
		}
	}
	return best
}
