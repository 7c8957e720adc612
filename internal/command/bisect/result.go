package bisect

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/summary"
)

// Verdict is how a search ended.
type Verdict string

// The verdicts.
const (
	Found Verdict = "found" // one revision, confirmed against its parent
	Range Verdict = "range" // several that could not be told apart
	None  Verdict = "none"  // the ends were not shown to differ
)

// Result is the JSON of 'twice bisect'.
type Result struct {
	Verdict   Verdict    `json:"verdict"`
	Commits   []string   `json:"commits"`   // oldest first
	Revisions []Revision `json:"revisions"` // the same, with their subjects
	// Versus is the last of them against the parent of the first, in fresh rounds.
	Versus *summary.Comparison `json:"versus_baseline,omitempty"`
	Good   Revision            `json:"good"`
	Bad    Revision            `json:"bad"`
	Ends   *summary.Comparison `json:"ends"`
	Metric string              `json:"metric"`
	Unit   string              `json:"unit"`
	// Limits and Doubts are those of the two revisions that the verdict rests on.
	Limits  []results.Limit `json:"limits,omitempty"`
	Doubts  results.Doubts  `json:"doubts"`
	Skipped []Skipped       `json:"skipped"`
	Rounds  int             `json:"rounds"`
	Notes   []string        `json:"notes,omitempty"`
	Dir     string          `json:"dir,omitempty"`

	// Before and After are the places of the revisions that Versus compares.
	Before, After int `json:"-"`
}

// Skipped is a revision that gave no sample.
type Skipped struct {
	Revision
	Reason string `json:"reason"`
}

func (s Skipped) String() string { return "Skipped " + s.Name + ": " + firstLine(s.Reason) }

// String gives the name and the subject, without what would command a terminal.
func (r Revision) String() string {
	return strings.TrimSpace(wording.Printable(r.Name + " " + r.Subject))
}

func (s *search) allSkipped() []Skipped {
	list := []Skipped{}
	for _, i := range s.skippedIn(bracket{-1, len(s.Revisions)}) {
		list = append(list, Skipped{s.Revisions[i], s.skipped[i]})
	}
	return list
}

// common fills in what every result has. The verdict rests on c.
func (s *search) common(ends, c comparison) *Result {
	r := &Result{
		Commits: []string{}, Revisions: []Revision{}, Doubts: []results.Doubt{},
		Good: s.Revisions[0], Bad: s.Revisions[s.last()], Ends: ends.Comparison,
		Metric: c.after.Metric.Metric, Unit: c.after.Unit, Skipped: s.allSkipped(), Rounds: s.rounds,
	}
	for _, side := range []*summary.Case{c.before, c.after} {
		if side.Limit != "" && !slices.Contains(r.Limits, side.Limit) {
			r.Limits = append(r.Limits, side.Limit)
		}
		r.Doubts.Merge(side.Doubts...)
	}
	r.Doubts.Merge(summary.Contrast(c.before, c.after)...)
	return r
}

// change words a comparison, as in "slower, -5.1% (-6.0% to -4.2%)".
func change(c *summary.Comparison) string {
	return strings.TrimSuffix(string(c.Verdict)+", "+c.Size(), ", ")
}

func firstLine(text string) string {
	first, rest, _ := strings.Cut(text, "\n")
	if strings.HasSuffix(first, ":") { // the cause follows
		rest, _, _ = strings.Cut(rest, "\n")
		return first + " " + strings.TrimSpace(rest)
	}
	return first
}

// Answer gives the verdict in a sentence.
func (r *Result) Answer() string {
	switch r.Verdict {
	case Found:
		return fmt.Sprintf("Found: %s changed the result. Against %s it is %s.", r.Revisions[0].Name, r.Versus.Name, change(r.Versus))
	case Range:
		return fmt.Sprintf("Range: the change is among %d revisions. Against %s the last is %s.",
			len(r.Revisions), r.Versus.Name, change(r.Versus))
	}
	return "None: the ends were not shown to differ, so no revision is blamed."
}

// Text is the result for a terminal.
func (r *Result) Text() string {
	const listed = 20
	var b strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	line("%s\n", r.Answer())
	for i, revision := range r.Revisions {
		if hidden := len(r.Revisions) - listed; i < listed-1 || i == len(r.Revisions)-1 {
			line("  %s", Revision{Name: revision.ID, Subject: revision.Subject})
		} else if i == listed-1 {
			line("  and %d more, which --json lists, up to", hidden)
		}
	}
	if len(r.Revisions) > 0 {
		line("")
	}
	line("The ends: %s against %s is %s. The search took %d rounds.", r.Bad.Name, r.Good.Name, change(r.Ends), r.Rounds)
	if r.Versus != nil && len(r.Versus.Functions) > 0 {
		b.WriteString(profileText(r.Versus.Functions))
	}
	if len(r.Skipped) > 0 {
		line("")
	}
	for _, s := range r.Skipped {
		line("%s", s)
	}
	remarks := slices.Clone(r.Notes)
	for _, limit := range r.Limits {
		if limit != results.LimitDUT {
			remarks = append(remarks, fmt.Sprintf("Limit %s: a rate was not the device's capacity.", limit))
		}
	}
	for _, d := range r.Doubts {
		remarks = append(remarks, fmt.Sprintf("Doubt %s: %s. Remedy: %s.", d.Code, d.Message, cmp.Or(d.Remedy, "none known")))
	}
	if len(remarks) > 0 {
		line("\n%s", strings.Join(remarks, "\n"))
	}
	return b.String()
}

// profileText lists the functions whose change is well beyond the chance of sampling.
func profileText(functions []summary.Function) string {
	// Of hundreds of functions, some always pass their own 95%.
	const beyond = 1.5
	chance := func(f summary.Function) bool { return math.Abs(f.NsPerPacket) <= beyond*f.Noise }
	functions = slices.DeleteFunc(slices.Clone(functions), chance)
	if len(functions) == 0 {
		return "\nIn the profile, no function changed clearly; 'twice explain' samples for longer.\n"
	}
	text := "\nChange in time a packet, by function:\n"
	for _, f := range summary.Largest(functions, 8) {
		text += fmt.Sprintf("  %+8.0f ns ±%-4.0f %s\n", f.NsPerPacket, f.Noise, f.Name)
	}
	return text
}
