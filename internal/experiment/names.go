package experiment

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The most characters of a value in a case's name, and of the whole name.
const (
	longestWord = 40
	longestName = 160
)

// name spells a case: its [[case]], and then key=value for each of its lists.
func (e *Experiment) name(at point) string {
	var words []string
	if at.table != nil {
		words = append(words, at.table.name)
	}
	for _, s := range lists(e.merged(at.table)) {
		words = append(words, e.labels[s.path]+"="+s.value.list[at.index[s.path]].word)
	}
	name := cmp.Or(strings.Join(words, " "), "default")
	if short := abridge(name, longestName); short != name && !e.untyped {
		return short + fingerprint(name)
	}
	return name
}

// labelAxes gives each axis its key as names have it: its own name, or all of
// it where another axis has that name too.
func (e *Experiment) labelAxes() {
	uses := map[string]int{}
	for _, a := range e.Axes {
		uses[ownName(a.Key)]++
	}
	e.labels = map[string]string{}
	for _, a := range e.Axes {
		e.labels[a.Key] = a.Key
		if own := ownName(a.Key); uses[own] == 1 {
			e.labels[a.Key] = own
		}
	}
}

func ownName(key string) string {
	for _, table := range []string{".sysctl.", ".boot.", "traffic.streams."} {
		if _, name, ok := strings.Cut(key, table); ok {
			return name
		}
	}
	return key[strings.LastIndex(key, ".")+1:]
}

// spellValues gives each value of a list a word of its own.
func (e *Experiment) spellValues(s setting[Case]) {
	var words []string
	for _, v := range s.value.list {
		words = append(words, v.String())
	}
	long := slices.ContainsFunc(words, func(w string) bool { return abridge(w, longestWord) != w })
	if s.path == "dut.image" || long && namesFile(s.pattern) && !e.untyped {
		words = baseNames(words)
	}
	if !e.untyped {
		words = shorten(words)
	}
	seen := map[string]int{}
	for i, word := range words {
		seen[word]++
		if seen[word] > 1 { // a case against itself
			word = fmt.Sprintf("%s#%d", word, seen[word])
		}
		s.value.list[i].word = word
	}
}

func namesFile(pattern string) bool {
	return slices.Contains([]string{"ruleset", "route_file", "files", "pcap"}, ownName(pattern))
}

// baseNames leaves out the folders, unless they are what tells two paths apart.
func baseNames(paths []string) []string {
	var names []string
	taken := map[string]bool{}
	for _, path := range paths {
		name := filepath.Base(path)
		if taken[name] {
			return paths
		}
		taken[name] = true
		names = append(names, name)
	}
	return names
}

// shorten abridges the long words, and keeps those distinct that were.
func shorten(words []string) []string {
	first, clashes := map[string]string{}, map[string]bool{}
	for _, word := range words {
		short := abridge(word, longestWord)
		if other, taken := first[short]; !taken {
			first[short] = word
		} else if other != word {
			clashes[short] = true
		}
	}
	var shortened []string
	for _, word := range words {
		short := abridge(word, longestWord)
		if clashes[short] {
			short += fingerprint(word)
		}
		shortened = append(shortened, short)
	}
	return shortened
}

// abridge cuts the middle out of a text, as its ends tell most.
func abridge(text string, most int) string {
	runes := []rune(text)
	if len(runes) <= most {
		return text
	}
	end := most/2 - 1
	return string(runes[:end]) + ".." + string(runes[len(runes)-end:])
}

func fingerprint(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("~%x", sum[:5])
}

// String returns a scalar as it was typed.
func (n *node) String() string {
	if f, ok := n.scalar.(float64); ok && n.typed == "" {
		return strconv.FormatFloat(f, 'f', -1, 64)
	}
	return cmp.Or(n.typed, fmt.Sprint(n.scalar))
}

var (
	decimal = regexp.MustCompile(`^-?[0-9]+\.[0-9]+$`)
	// As a number, such a version would be another: 6.10 is not 6.1.
	versionLike = regexp.MustCompile(`^[1-9][0-9]*\.[0-9]+0$`)
)

// markVersions makes text of a list's numbers in the results, if one is a version.
func markVersions(values []*node) {
	if !slices.ContainsFunc(values, func(v *node) bool { return versionLike.MatchString(v.typed) }) {
		return
	}
	for _, v := range values {
		v.isVersion = v.typed != ""
	}
}

// recorded returns a scalar as the results have it.
func (n *node) recorded() any {
	if n.isVersion {
		return n.typed
	}
	return n.scalar
}

// forgetTyping leaves only the values of the numbers in a tree.
func (n *node) forgetTyping() {
	n.typed = ""
	for _, item := range n.list {
		item.forgetTyping()
	}
	for _, child := range n.table {
		child.forgetTyping()
	}
}

// equals reports whether two scalars are one value.
func (n *node) equals(other *node) bool {
	if n.isVersion || other.isVersion {
		return n.typed == other.typed
	}
	return n.scalar == other.scalar
}
