// Package cure writes the usual remedies for a slow rule set, as changes to the
// user's lines. It only proposes. Probes and trials then show which of them hold.
package cure

import (
	"bytes"
	"cmp"
	"iter"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"twice/internal/plan/listing"
	"twice/internal/plan/rulefile"
)

// Patient is a rule file, and what is known of its main path.
type Patient struct {
	File  *rulefile.File
	Place func(*listing.Rule) rulefile.Place
	// Ways has the rules that new and that established connections meet, in their order.
	Ways [2][]Met
	// Crosses and Follows are those of a reach.Model.
	Crosses func(earlier, later *listing.Rule) bool
	Follows func(*listing.Rule) bool

	lines map[spot]string
}

// The indexes of Ways and Spares.
const fresh, established = 0, 1

// Met is a rule on a way.
type Met struct {
	Rule    *listing.Rule
	Base    *listing.Chain
	Matched bool
	Share   float64 // of a packet's time
}

// Cure is a changed file.
type Cure struct {
	Name, Title string
	Caveats     []string
	Spares      [2]float64 // the Share of the rules that each way would no longer meet
	Text        []byte     // with the includes in it
	Diff        string

	edits map[spot]edit
}

// A spot is a line of a file.
type spot struct {
	file string
	line int
}

type edit struct {
	before []string // lines to put in front of it
	remove bool
}

// For returns the cures that apply.
func For(p Patient) (cures []Cure) {
	p.lines = map[spot]string{}
	for at, line := range spots(p.File.Text, p.File.Locate) {
		p.lines[at] += strings.TrimRight(line, "\n")
	}
	for _, propose := range []func(*Cure){p.establishedFirst, p.hotRulesUp, p.sets, p.verdictMaps, p.branches} {
		c := Cure{edits: map[spot]edit{}}
		propose(&c)
		if len(c.edits) == 0 {
			continue
		}
		c.Text = c.apply(p.File.Text, p.File.Locate)
		if p.differ(&c) && !slices.ContainsFunc(cures, func(other Cure) bool { return bytes.Equal(other.Text, c.Text) }) {
			cures = append(cures, c)
		}
	}
	return cures
}

func spots(text []byte, locate func(line int) rulefile.Place) iter.Seq2[spot, string] {
	return func(yield func(spot, string) bool) {
		number := 0
		for line := range strings.Lines(string(text)) {
			number++
			if at := locate(number); !yield(spot{at.File, at.Line}, line) {
				return
			}
		}
	}
}

// apply gives new lines the indentation and the ending of the one that they come before.
func (c *Cure) apply(text []byte, locate func(line int) rulefile.Place) (changed []byte) {
	for at, line := range spots(text, locate) {
		e := c.edits[at]
		indent := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
		ending := cmp.Or(line[len(strings.TrimRight(line, "\r\n")):], "\n")
		for _, added := range e.before {
			changed = append(changed, indent+added+ending...)
		}
		if !e.remove {
			changed = append(changed, line...)
		}
	}
	return changed
}

// differ writes the Diff against the files as they are saved, so that patch takes it. It
// reports whether they still hold the lines that were loaded.
func (p Patient) differ(c *Cure) bool {
	for _, path := range p.File.Sources {
		saved, err := os.ReadFile(path)
		locate := func(line int) rulefile.Place { return rulefile.Place{File: path, Line: line} }
		for at, line := range spots(saved, locate) {
			if _, edited := c.edits[at]; edited && !strings.Contains(line, p.lines[at]) {
				return false
			}
		}
		if err != nil {
			return false
		}
		_, changes, _ := bytes.Cut(diff.Diff(path, saved, path, c.apply(saved, locate)), []byte("\n"))
		c.Diff += string(changes)
	}
	return c.Diff != ""
}

var counters = regexp.MustCompile(`^\[\d+:\d+\]\s*`)

// line returns a rule's statement, if that has a line to itself.
func (p Patient) line(r *listing.Rule) (text string, at spot, alone bool) {
	place := p.Place(r)
	at = spot{place.File, place.Line}
	text = counters.ReplaceAllString(strings.TrimSpace(p.lines[at]), "")
	rest, starts := strings.CutPrefix(strings.Join(strings.Fields(text), " "), place.Text)
	rest = strings.TrimLeft(rest, " ;")
	shares := func(i int) bool { return 0 <= i && i < len(r.Chain.Rules) && p.Place(r.Chain.Rules[i]) == place }
	if shares(r.Index-1) || shares(r.Index+1) {
		return "", at, false // a line of iptables with several addresses makes several rules
	}
	return text, at, place.Line > 0 && starts && (rest == "" || rest[0] == '#')
}

func (c *Cure) insert(at spot, lines ...string) {
	c.edits[at] = edit{slices.Concat(c.edits[at].before, lines), c.edits[at].remove}
}

func (c *Cure) remove(at spot) { c.edits[at] = edit{c.edits[at].before, true} }

// spare notes that the ways no longer meet a part of some rules.
func (p Patient) spare(c *Cure, part float64, spared func(Met) bool) {
	for state, way := range p.Ways {
		for _, m := range way {
			if spared(m) {
				c.Spares[state] += part * m.Share
			}
		}
	}
}

func (p Patient) iptables() bool { return p.File.Language == rulefile.IPTables }
