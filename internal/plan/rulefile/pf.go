package rulefile

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	pfOpening = regexp.MustCompile(`^(set (skip|block-policy|limit|timeout|optimization|loginterface|state-|ruleset-|require-|debug|hostid|syncookies)` +
		`|table\s*<|(no )?(scrub|(bi)?nat|rdr)(-anchor)?\b|(pass|block|match|antispoof|anchor|altq)\b)`)
	pfFilter = regexp.MustCompile(`^(pass|block|match|antispoof|anchor)\b`)
	pfToken  = regexp.MustCompile(`->|[{}()]|[^\s{}(),!]+`)
	// A driver's name, its unit, and perhaps a VLAN.
	bsdLink  = regexp.MustCompile(`^[a-z_]+\d+([ab]|\.\d+)?$`)
	modified = regexp.MustCompile(`^([a-zA-Z][\w.-]*)(:(network|broadcast|peer|0))+$`)
)

func isPF(text string) bool {
	for l := range bsdLines(text) {
		// A macro's list may go on over several lines, so all are tried.
		if pfOpening.MatchString(l.text) {
			return true
		}
	}
	return false
}

func readPF(found *findings) {
	defined := macros{}
	for l := range bsdLines(string(found.file.Text)) {
		if defined.define(l.text) || !pfOpening.MatchString(l.text) {
			continue
		}
		at := found.place(l.number, fold(l.text))
		if pfFilter.MatchString(l.text) {
			found.file.filters = append(found.file.filters, filter{Place: at, start: l.number})
		}
		if !strings.HasPrefix(l.text, "set ") {
			found.mentionPF(at, pfToken.FindAllString(defined.expand(l.text), -1))
		}
	}
}

// mentionPF finds interfaces. pfctl must look up those that stand for their addresses, unless in brackets.
func (f *findings) mentionPF(at Place, tokens []string) {
	keyword, inList, inBrackets := "", false, false
	for _, token := range tokens {
		switch token {
		case "{", "}":
			if inList = token == "{"; !inList {
				keyword = ""
			}
			continue
		case "(", ")":
			inBrackets = token == "("
			continue
		}
		name, _, _ := strings.Cut(token, "/")
		switch m := modified.FindStringSubmatch(name); {
		case m != nil && m[1] != "self":
			f.mention(Interface{Place: at, Name: m[1], MustExist: !inBrackets})
		case among(keyword, "on", "for") && !strings.HasPrefix(name, "$"):
			f.mention(Interface{Place: at, Name: name, MustExist: keyword == "for" && !inBrackets})
		case among(keyword, "from", "to", "->") && bsdLink.MatchString(name):
			f.mention(Interface{Place: at, Name: name, MustExist: !inBrackets})
		}
		if !inList {
			keyword = token
		}
	}
}

const pfMark = `anchor "twice-`

// Marked returns a pf file with a mark before each of its filters. pfctl turns one
// filter into any number of rules, and what it prints of this file shows which.
func (f *File) Marked() []byte {
	var marked bytes.Buffer
	number, next := 0, 0
	for text := range bytes.Lines(f.Text) {
		number++
		if next < len(f.filters) && f.filters[next].start == number {
			fmt.Fprintf(&marked, "%s%d\"\n", pfMark, next)
			next++
		}
		marked.Write(text)
	}
	return marked.Bytes()
}

// PlacePF returns the places of rules, as pfctl lists them, from what it prints of Marked.
// A rule that its optimiser made out of several has the zero Place.
func (f *File) PlacePF(printed string, rules []string) []Place {
	written, at := map[string][]Place{}, Place{}
	for text := range strings.Lines(printed) {
		text = strings.TrimSpace(text)
		rest, isMark := strings.CutPrefix(text, pfMark)
		digits, _, _ := strings.Cut(rest, `"`)
		if n, err := strconv.Atoi(digits); isMark && err == nil && n >= 0 && n < len(f.filters) {
			at = f.filters[n].Place
		} else {
			written[text] = append(written[text], at)
		}
	}
	places := make([]Place, len(rules))
	for i, rule := range rules {
		// Of rules that read the same, the optimiser may have dropped some, and then any could be meant.
		same := written[rule]
		if len(same) == 1 || len(same) > 1 && len(same) == count(rules[i:], rule) {
			places[i], written[rule] = same[0], same[1:]
		}
	}
	return places
}

func count(all []string, one string) int {
	return len(slices.DeleteFunc(slices.Clone(all), func(s string) bool { return s != one }))
}
