package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/packet/frame"
	"twice/internal/results"
	"twice/internal/summary"
)

// remarks is a titled list. What holds for many cases is said once. Its text is clean.
type remarks struct {
	Title string
	Items []remark
}

type remark struct {
	Lead     string // a code, a limit or a key
	Lines    []string
	Remedies []string
}

const (
	titleDoubts = "Doubts"
	titleFacts  = "Facts"
)

// remarker lists at most so many cases for a statement, and as many statements for a remark.
type remarker struct {
	s    *summary.Summary
	most int
}

// allRemarks returns the lists that have items, the weightiest first.
func allRemarks(s *summary.Summary, most int) []remarks {
	r := remarker{s, most}
	return slices.DeleteFunc([]remarks{
		{titleDoubts, r.doubts()},
		{"Limits", r.limits()},
		{"What would settle it", r.unclear()},
		{"Skipped cases", r.skipped()},
		{"Failed trials", r.failures()},
		{titleFacts, r.facts()},
		{"Notes", r.notes()},
	}, func(list remarks) bool { return len(list.Items) == 0 })
}

// briefRemarks is for formats with no section for profiles.
func briefRemarks(s *summary.Summary) []remarks {
	lists := allRemarks(s, briefly)
	if profile := profileRemarks(s); len(profile.Items) > 0 {
		lists = append(lists, profile)
	}
	return lists
}

// lines writes each statement with the cases for which it holds, unless that is all.
func (r remarker) lines(said lists.Groups[string, string], all int) []string {
	var lines []string
	for i, text := range said.Keys {
		if i == r.most && len(said.Keys) > i+1 {
			return append(lines, "And "+wording.Thousands(int64(len(said.Keys)-i))+" more, which the JSON format lists.")
		}
		if cases := slices.Compact(said.Of[text]); len(cases) != all {
			text = wording.Some(cases, r.most) + ": " + text
		}
		lines = append(lines, text)
	}
	return lines
}

// statement is something said of a case.
type statement struct{ text, of, remedy string }

func (r remarker) byLead(g lists.Groups[string, statement]) []remark {
	measured := 0
	for _, c := range r.s.Cases {
		measured += min(len(c.Samples), 1)
	}
	var items []remark
	for _, lead := range g.Keys {
		item := remark{Lead: lead}
		var said lists.Groups[string, string]
		for _, st := range g.Of[lead] {
			said.Add(wording.Printable(st.text), name(st.of))
			if remedy := wording.Printable(st.remedy); remedy != "" && len(item.Remedies) < r.most && !slices.Contains(item.Remedies, remedy) {
				item.Remedies = append(item.Remedies, remedy)
			}
		}
		item.Lines = r.lines(said, measured)
		items = append(items, item)
	}
	return items
}

func (r remarker) doubts() []remark {
	var g lists.Groups[string, statement]
	for _, c := range r.s.Cases {
		for _, d := range c.Doubts {
			g.Add(wording.Printable(string(d.Code)), statement{d.Message, c.Name, d.Remedy})
		}
	}
	return r.byLead(g)
}

func (r remarker) limits() []remark {
	var items []remark
	seen := map[results.Limit]bool{}
	for _, c := range r.s.Cases {
		if meaning := limitMeanings[c.Limit]; meaning != "" && !seen[c.Limit] {
			seen[c.Limit] = true
			items = append(items, remark{Lead: string(c.Limit), Lines: []string{meaning}})
		}
	}
	return items
}

func (r remarker) facts() []remark {
	var g lists.Groups[string, statement]
	for _, c := range r.s.Cases {
		if c.Rules != nil {
			g.Add("rules", statement{text: rulesMet(c.Rules), of: c.Name})
		}
		if c.Delivery != nil {
			g.Add("delivery", statement{text: delivered(c.Delivery), of: c.Name})
		}
		for _, key := range slices.Sorted(maps.Keys(c.Facts)) {
			g.Add(wording.Printable(key), statement{text: c.Facts[key], of: c.Name})
		}
	}
	return r.byLead(g)
}

func rulesMet(r *results.Rules) string {
	text := fmt.Sprintf("a probe met %s of %s", wording.Thousands(int64(r.Evaluated)), wording.Count(r.Loaded, "rule"))
	if by := r.DecidedBy; by != nil {
		text += fmt.Sprintf(", and %s:%d decided to %s it (%s)", by.File, by.Line, r.Verdict, by.Text)
	}
	return text
}

func delivered(d *results.Delivery) string {
	how := map[results.Translation]string{
		results.Untranslated: "not translated", results.BothTranslated: "source and destination translated",
	}[d.Translation]
	text := wording.Count(d.Hops, "hop") + ", " + cmp.Or(how, string(d.Translation)+" translated")
	if len(d.Streams) == 0 {
		return text
	}
	main := d.Streams[0]
	if main.Inspected > 0 && main.Sound() == 0 {
		return "every inspected frame is damaged"
	}
	for _, a := range []frame.Aspect{frame.Hops, frame.Source, frame.Destination} {
		if values := main.Values(a); values[frame.Commonest(values)] < main.Sound() {
			text += fmt.Sprintf("; %.1f%% of the frames differ in their %s", 100-100*float64(values[frame.Commonest(values)])/float64(main.Sound()), a)
		}
	}
	if refused := main.Survey.Share(); refused > 0 {
		text += fmt.Sprintf("; %.1f%% refused even at a low rate", 100*refused)
	}
	return text
}

func oneEach(lines []string) []remark {
	items := make([]remark, len(lines))
	for i, line := range lines {
		items[i].Lines = []string{line}
	}
	return items
}

func (r remarker) unclear() []remark {
	var said lists.Groups[string, string]
	for _, c := range r.s.Cases {
		if v := c.Deciding().Versus; v != nil && v.Verdict == summary.Unclear && v.Settle != "" {
			said.Add(wording.Printable(v.Settle), name(c.Name))
		}
	}
	return oneEach(r.lines(said, 0))
}

func (r remarker) skipped() []remark {
	var said lists.Groups[string, string]
	for _, c := range r.s.Skipped {
		said.Add(wording.Printable(c.Reason), name(c.Name))
	}
	return oneEach(r.lines(said, 0))
}

func (r remarker) failures() []remark {
	var rounds lists.Groups[[2]string, string]
	for _, f := range r.s.Failures {
		rounds.Add([2]string{wording.Printable(f.Error), name(f.Case)}, strconv.Itoa(f.Round))
	}
	var said lists.Groups[string, string]
	for _, key := range rounds.Keys {
		word := " (round "
		if len(rounds.Of[key]) > 1 {
			word = " (rounds "
		}
		said.Add(key[0], key[1]+word+wording.Some(rounds.Of[key], r.most)+")")
	}
	return oneEach(r.lines(said, 0))
}

const incomplete = "The run is incomplete: these figures come from the trials that finished."

func (r remarker) notes() []remark {
	var lines []string
	for _, note := range r.s.Notes {
		lines = append(lines, wording.Printable(note))
	}
	if !r.s.Complete {
		lines = append(lines, incomplete)
	}
	return oneEach(lines)
}

// flat writes a remark as plain lines.
func (item remark) flat() []string {
	lines := slices.Clone(item.Lines)
	if item.Lead != "" && len(lines) == 1 {
		lines[0] = item.Lead + ": " + lines[0]
	} else if item.Lead != "" {
		lines = slices.Insert(lines, 0, item.Lead)
	}
	for _, remedy := range item.Remedies {
		lines = append(lines, "Remedy: "+remedy)
	}
	return lines
}
