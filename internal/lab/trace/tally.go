package trace

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"twice/internal/plan/rulefile"
)

// pf and ipfw trace no packet, but count each at every rule. On a quiet
// device, the counters that a probe moves show its way.

// Tally is a rule as pf or ipfw lists it, with its counters.
type Tally struct {
	Number, Set        int // Set is ipfw's
	Text               string
	Evaluated, Matched uint64 // Evaluated is pf's
}

// TallyScripts print, by language, what ParseTallies reads.
var TallyScripts = map[rulefile.Language]string{rulefile.PF: "pfctl -vsr", rulefile.IPFW: "ipfw -aS list"}

// ExpandPF is the script that prints the rules which the pf file on its input would make.
const ExpandPF = "pfctl -o none -nvf -"

var (
	pfCounters = regexp.MustCompile(`^\s+\[ Evaluations: (\d+)\s+Packets: (\d+)`)
	ipfwRule   = regexp.MustCompile(`^(\d+) +(\d+) +\d+ set (\d+) (.*)`)
)

// ParseTallies returns the rules in their order.
func ParseTallies(language rulefile.Language, listing string) (all []Tally) {
	number := func(digits string) uint64 {
		n, _ := strconv.ParseUint(digits, 10, 64) // at worst the largest
		return n
	}
	for line := range strings.Lines(listing) {
		line = strings.TrimRight(line, " \n")
		pf := pfCounters.FindStringSubmatch(line)
		ipfw := ipfwRule.FindStringSubmatch(line)
		switch {
		case language == rulefile.IPFW:
			if ipfw != nil {
				all = append(all, Tally{Number: int(number(ipfw[1])), Set: int(number(ipfw[3])), Text: ipfw[4], Matched: number(ipfw[2])})
			}
		case pf != nil && all != nil:
			all[len(all)-1].Evaluated, all[len(all)-1].Matched = number(pf[1]), number(pf[2])
		case line != "" && line[0] != ' ' && !strings.Contains(line[:min(len(line), 9)], "scrub"):
			all = append(all, Tally{Number: len(all), Text: line})
		}
	}
	return all
}

// Since returns how far the counters have moved, or nil if the rules are no longer the same.
func Since(before, after []Tally) []Tally {
	follows := func(a, b Tally) bool { return a.Text == b.Text && a.Matched <= b.Matched && a.Evaluated <= b.Evaluated }
	if !slices.EqualFunc(before, after, follows) {
		return nil
	}
	moved := slices.Clone(after)
	for i := range moved {
		moved[i].Evaluated -= before[i].Evaluated
		moved[i].Matched -= before[i].Matched
	}
	return moved
}
