package rulefile

import (
	"iter"
	"strings"
	"unicode/utf8"
)

// A token is a word, a quoted string, a mark, or a whole group in braces. So a
// large set costs no memory, and is only looked into if it holds interfaces.
type token struct {
	text        string
	start, line int
}

func (t token) end() int      { return t.start + len(t.text) }
func (t token) isGroup() bool { return strings.HasPrefix(t.text, "{") }

// words is a statement, or an element of a set.
type words []token

// at returns a word, or "" past the end.
func (w words) at(i int) string { return w.token(i).text }

func (w words) token(i int) token {
	if i < 0 || i >= len(w) {
		return token{}
	}
	return w[i]
}

func (w words) from(i int) words { return w[min(i, len(w)):] }

// text returns the Text of the words' Place, given the text that they are from.
func (w words) text(source string) string {
	s := scanner{source: source[:w[len(w)-1].end()], at: w[0].start}
	var b strings.Builder
	end := s.at
	for t := s.next(); t.text != "" && b.Len() < maxText*utf8.UTFMax; t = s.next() {
		if t.text == "\n" {
			continue
		}
		if t.start > end {
			b.WriteByte(' ')
		}
		b.WriteString(t.text)
		end = t.end()
	}
	return fold(b.String())
}

// A scanner cuts nft's language into tokens.
type scanner struct {
	source   string
	at, line int
}

// endsWord holds the bytes that are no part of a word.
var endsWord = func() (is [256]bool) {
	for _, c := range " \t\n#\";,:{}()=!&" {
		is[c] = true
	}
	return is
}()

// next returns a token, or an empty one at the end. A brace stands alone.
func (s *scanner) next() token {
	s.skip()
	rest := s.source[s.at:]
	t := token{start: s.at, line: s.line}
	n := 1
	switch {
	case rest == "":
		return t
	case rest[0] == '\n':
		s.line++
	case rest[0] == '"':
		n = strings.IndexByte(rest[1:], '"') + 2
		s.line += strings.Count(rest[:n], "\n")
	case !endsWord[rest[0]]:
		for n < len(rest) && !endsWord[rest[n]] && !strings.HasPrefix(rest[n:], "\\\n") {
			n++
		}
	}
	s.at += n
	t.text = rest[:n]
	return t
}

// skip passes blanks, comments and escaped newlines.
func (s *scanner) skip() {
	continued := false
	for s.at < len(s.source) {
		switch rest := s.source[s.at:]; {
		case rest[0] == ' ' || rest[0] == '\t':
			s.at++
		case strings.HasPrefix(rest, "\\\n"):
			s.at += 2
			s.line++
			continued = true
		case rest[0] == '#':
			comment, _, ended := strings.Cut(rest, "\n")
			s.at += len(comment)
			// To nft, a line with only a comment does not end a continued statement.
			if continued && ended {
				s.at++
				s.line++
			}
		default:
			return
		}
	}
}

// split yields the runs of tokens between the one-byte separators, with a
// group as one token. A closing brace ends them. Each run overwrites the last.
func (s scanner) split(separators string) iter.Seq[words] {
	return func(yield func(words) bool) {
		var w words
		for t := s.next(); t.text != "" && t.text != "}"; t = s.next() {
			switch {
			case t.text == "{":
				s.closeGroup()
				t.text = s.source[t.start:s.at]
				w = append(w, t)
			case len(t.text) == 1 && strings.Contains(separators, t.text):
				if len(w) > 0 && !yield(w) {
					return
				}
				w = w[:0]
			case t.text != "\n":
				w = append(w, t)
			}
		}
		if len(w) > 0 {
			yield(w)
		}
	}
}

func (s *scanner) closeGroup() {
	for depth := 1; depth > 0; {
		switch s.next().text {
		case "{":
			depth++
		case "}":
			depth--
		case "":
			return
		}
	}
}

func (s scanner) statements() iter.Seq[words] { return s.split(";\n") }

// includes returns the include statements of a file, at any depth.
func includes(text string) []words {
	var found []words
	s := scanner{source: text, line: 1}
	before, last := token{text: "\n"}, token{text: "\n"}
	for t := s.next(); t.text != ""; t = s.next() {
		if last.text == "include" && len(t.text) > 2 && t.text[0] == '"' && among(before.text, "\n", ";", "{") {
			found = append(found, words{last, t})
		}
		before, last = last, t
	}
	return found
}
