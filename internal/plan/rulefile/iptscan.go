package rulefile

import (
	"cmp"
	"iter"
	"strings"
)

// longOptions gives the short form of each option that is read.
var longOptions = map[string]string{
	"--append": "-A", "--insert": "-I", "--replace": "-R", "--delete": "-D", "--flush": "-F",
	"--new-chain": "-N", "--new": "-N", "--delete-chain": "-X", "--rename-chain": "-E", "--policy": "-P",
	"--source": "-s", "--src": "-s", "--destination": "-d", "--dst": "-d", "--ipv4": "-4", "--ipv6": "-6",
	"--in-interface": "-i", "--out-interface": "-o", "--protocol": "-p", "--match": "-m", "--jump": "-j",
}

// takesText reports whether an option's value is free text, which may look like anything.
func takesText(option string) bool {
	return among(option, "--comment", "--log-prefix", "--nflog-prefix", "--ulog-prefix", "--string")
}

// An iptLine is a statement of an iptables file.
type iptLine struct {
	number int
	text   string
	args   []string // with short options, and with free text joined to its option
}

func iptLines(text string) iter.Seq[iptLine] {
	return func(yield func(iptLine) bool) {
		number := 0
		for line := range strings.Lines(text) {
			number++
			l := parseLine(line[len(counters.FindString(line)):])
			l.number = number
			if len(l.args) > 0 && !yield(l) {
				return
			}
		}
	}
}

func parseLine(line string) iptLine {
	var args []string
	rest := strings.TrimSpace(line)
	for rest != "" && rest[0] != '#' {
		var word string
		word, rest = cutArgument(rest, unquote)
		if option, value, ok := strings.Cut(word, "="); ok && longOptions[option] != "" {
			args = append(args, longOptions[option], value)
		} else {
			args = append(args, cmp.Or(longOptions[word], word))
		}
	}
	return iptLine{text: strings.TrimSuffix(strings.TrimSpace(line), rest), args: args}
}

// Words splits a line of iptables-save. Quotes stay, and free text stays joined to its option.
func Words(line string) (words []string) {
	asWritten := func(text string) string { return text }
	for rest := strings.TrimSpace(line); rest != ""; {
		var word string
		word, rest = cutArgument(rest, asWritten)
		words = append(words, word)
	}
	return words
}

// cutArgument is cutWord, but joins an option's free text to it, as spell has that.
func cutArgument(line string, spell func(text string) string) (argument, rest string) {
	word, rest := cutWord(line)
	if !takesText(word) {
		return word, rest
	}
	text, rest := cutWord(rest)
	return word + " " + spell(text), rest
}

// cutWord cuts at the first blank outside quotes.
func cutWord(text string) (word, rest string) {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quoted:
			i++
		case c == '"':
			quoted = !quoted
		case !quoted && (c == ' ' || c == '\t'):
			return text[:i], strings.TrimLeft(text[i:], " \t")
		}
	}
	return text, ""
}

func arg(args []string, i int) string {
	if i >= len(args) {
		return ""
	}
	return unquote(args[i])
}
