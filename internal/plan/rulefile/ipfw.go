package rulefile

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const ipfwActions = `(allow|accept|pass|permit|deny|drop|reject|reset|unreach6?|check-state|` +
	`count|skipto|nat|divert|fwd|forward|pipe|queue|reass|call|tee|prob|set \d)`

var (
	ipfwOpening = regexp.MustCompile(`^(-\w+ +)*(flush$|add +(\d+ |` + ipfwActions + ` +(log|all|ip[46]?|tcp|udp|icmp|\d))` +
		`|(nat|pipe) \d+ config|table \w+ (create|add) |(en|dis)able one_pass)`)
	ipfwCall = regexp.MustCompile(`(^|[\s"'=/])ipfw($|[\s"'])`)
	ipfwAdd  = regexp.MustCompile(`(?:^|ipfw +)(?:-\w+ +)*add +(?:(\d+) +)?`)
)

func callsIPFW(text string) bool {
	for l := range bsdLines(text) {
		if ipfwCall.MatchString(l.text) && !pfOpening.MatchString(l.text) {
			return true
		}
	}
	return false
}

func isIPFW(text string) bool {
	for l := range bsdLines(text) {
		return ipfwOpening.MatchString(l.text) || strings.Contains(text, "ipfw") && !isNFTables(text) && callsIPFW(text)
	}
	return false
}

func readIPFW(found *findings) {
	defined := macros{}
	for l := range bsdLines(string(found.file.Text)) {
		if defined.define(l.text) {
			continue
		}
		expanded := defined.expand(l.text)
		m := ipfwAdd.FindStringSubmatch(expanded)
		if m == nil {
			continue
		}
		at := found.place(l.number, fold(l.text))
		number, _ := strconv.Atoi(m[1])
		found.file.filters = append(found.file.filters, filter{at, l.number, number})
		words := strings.Fields(expanded)
		for i, word := range words[1:] {
			isLink := bsdLink.MatchString(word) || !strings.ContainsAny(word, "$(.:") && word != "any"
			if isLink && among(words[i], "via", "recv", "xmit") {
				name, wildcard := strings.CutSuffix(word, "*")
				found.mention(Interface{Place: at, Name: name, Wildcard: wildcard})
			}
		}
	}
}

// PlaceIPFW returns the places of the rules that have these numbers, in the kernel's order.
// Where a script's loops or conditions leave a rule's line in doubt, it has the zero Place.
func (f *File) PlaceIPFW(numbers []int) []Place {
	const step = 100 // between rules that get no number
	all, highest := slices.Clone(f.filters), 0
	for i := range all {
		all[i].number = cmp.Or(all[i].number, highest+step)
		highest = max(highest, all[i].number)
	}
	slices.SortStableFunc(all, func(a, b filter) int { return a.number - b.number })
	places := make([]Place, len(numbers))
	if slices.EqualFunc(all, numbers, func(f filter, n int) bool { return f.number == n }) {
		for i := range all {
			places[i] = all[i].Place
		}
		return places
	}
	written := map[int][]Place{}
	for _, filter := range f.filters {
		written[filter.number] = append(written[filter.number], filter.Place)
	}
	for i, n := range numbers {
		if len(written[n]) == 1 && n != 0 {
			places[i] = written[n][0]
		}
	}
	return places
}
