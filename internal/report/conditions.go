package report

import (
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/summary"
)

// conditions says what was sent, and on what. Every format has it beside the answer.
func conditions(s *summary.Summary, most int) remarks {
	var said lists.Groups[string, statement]
	for _, c := range s.Cases {
		if c.Traffic != "" {
			said.Add("traffic", statement{text: c.Traffic, of: c.Name})
		}
		if device := c.Device.String(); device != "" {
			said.Add("device", statement{text: device, of: c.Name})
		}
	}
	if text, ok := joinAlike(said.Of["traffic"]); ok {
		for i := range said.Of["traffic"] {
			said.Of["traffic"][i].text = text
		}
	}
	return remarks{"What was measured", remarker{s, most}.byLead(said)}
}

// joinAlike makes one sentence of those that differ in a single word, as in "64-byte or 512-byte UDP".
func joinAlike(all []statement) (string, bool) {
	const most = 8
	if len(all) == 0 {
		return "", false
	}
	first := strings.Fields(all[0].text)
	at := -1
	var choices []string
	for _, other := range all {
		words := strings.Fields(other.text)
		if len(words) != len(first) {
			return "", false
		}
		for i, word := range words {
			if word == first[i] {
				continue
			}
			if at >= 0 && at != i {
				return "", false
			}
			at = i
			choices = lists.AppendNew(choices, word)
		}
	}
	if at < 0 || len(choices) >= most {
		return "", false
	}
	last := len(choices) - 1
	var others []string
	for _, word := range slices.Concat(first[at:at+1], choices[:last]) {
		others = append(others, strings.TrimSuffix(word, ","))
	}
	first[at] = strings.Join(others, ", ") + " or " + choices[last]
	return strings.Join(first, " "), true
}
