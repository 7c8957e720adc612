package wording

import (
	"html"
	"strconv"
	"strings"
	"unicode"
)

// Printable makes users' text one line that can't steer a terminal or reorder its neighbours.
func Printable(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r == unicode.ReplacementChar || steers(r) }) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		switch {
		case steers(r) && unicode.IsSpace(r):
			b.WriteByte(' ')
		case steers(r):
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		default:
			b.WriteRune(r)
		}
	}
	return b.String()
}

// PrintableLines is Printable for each line of a text.
func PrintableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = Printable(lines[i])
	}
	return strings.Join(lines, "\n")
}

func steers(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 &&
		(unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) || r == 0xfffe || r == 0xffff)
}

// XML escapes text for a drawing. It also replaces what XML has no way to write,
// or a saved drawing would not open.
func XML(text string) string {
	return html.EscapeString(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' || r == 0xfffe || r == 0xffff {
			return unicode.ReplacementChar
		}
		return r
	}, text))
}
