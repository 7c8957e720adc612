package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"twice/internal/base/lists"
	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/summary/compare"
)

// maxNamed is the most comparisons that one sentence names.
const maxNamed = 4

// Answer gives the result in a sentence, with whatever weakens it.
func Answer(s *summary.Summary) string {
	var measured, compared []*summary.Case
	for _, c := range s.Cases {
		if c.Median != nil {
			measured = append(measured, c)
			if c.Versus != nil && c.Versus.Verdict != "" {
				compared = append(compared, c)
			}
		}
	}
	var answer string
	switch {
	case s.Firewall != nil:
		answer = firewallAnswer(s)
	case len(measured) == 0:
		answer = "No trial gave a sample, so there is no answer"
	case len(compared) == 0:
		answer = levels(measured)
	case len(compared) == 1:
		answer = onlyComparison(s, compared[0])
	case len(compared) <= maxNamed && soleBaseline(s) != nil:
		var parts []string
		for _, c := range compared {
			parts = append(parts, name(c.Name)+" is "+outcome(s, c, ""))
		}
		answer = "Against " + name(compared[0].Versus.Name) + ", " + wording.Series(parts)
	case len(compared) == 2 && decided(compared[0].Deciding().Versus) && decided(compared[1].Deciding().Versus):
		answer = against(s, compared[0]) + ", and " + against(s, compared[1])
	default:
		answer = tally(s, compared)
	}

	var buts []string
	if !s.Complete {
		buts = append(buts, "the run is incomplete")
	}
	if missing := len(s.Cases) - len(measured); missing > 0 && len(measured) > 0 {
		buts = append(buts, wording.Count(missing, "case")+" gave no sample")
	}
	if slices.ContainsFunc(measured, func(c *summary.Case) bool { return c.Limit == results.LimitSharedCore }) {
		buts = append(buts, "the device shared its core with the generator")
	}
	if s.Kind == compare.KindRuns {
		buts = append(buts, "the runs were not interleaved")
	}
	if codes := doubtCodes(s.Cases...); codes != nil {
		for _, code := range results.Codes(func(t results.Traits) bool { return t.Headline != "" }) {
			if slices.ContainsFunc(s.Cases, func(c *summary.Case) bool { return c.Doubts.Has(code) }) {
				buts = append(buts, code.Traits().Headline)
			}
		}
		buts = append(buts, "there are doubts ("+strings.Join(codes, ", ")+")")
	}
	if buts != nil && len(measured) == 0 {
		answer += "; " + wording.Series(buts)
	} else if buts != nil {
		answer += "; but " + wording.Series(buts)
	}
	return alarms(s) + answer + "."
}

// alarms has a sentence for each fault that matters more than any rate.
func alarms(s *summary.Summary) (text string) {
	for _, code := range results.Codes(func(t results.Traits) bool { return t.Alarm != "" }) {
		var names []string
		for _, c := range s.Cases {
			if c.Doubts.Has(code) {
				names = append(names, name(c.Name))
			}
		}
		switch len(names) {
		case 0:
		case len(s.Cases):
			text += "The device " + code.Traits().Alarm + ". "
		default:
			text += "With " + wording.Some(names, maxNamed) + ", the device " + code.Traits().Alarm + ". "
		}
	}
	return text
}

// soleBaseline returns the baseline's name, if all comparisons share one.
func soleBaseline(s *summary.Summary) *string {
	var base *string
	for _, c := range s.Cases {
		if c.Versus == nil {
			continue
		}
		if base != nil && *base != c.Versus.Name {
			return nil
		}
		base = &c.Versus.Name
	}
	return base
}

// levels answers where nothing is compared.
func levels(cases []*summary.Case) string {
	first := cases[0]
	if len(cases) == 1 {
		var asides []string
		if text := spread(&first.Metric); text != "" {
			asides = append(asides, text)
		} else {
			asides = append(asides, wording.Count(len(first.Samples), "sample"))
		}
		if first.AtLeast() {
			asides = append(asides, "limit: "+wording.Printable(string(first.Limit)))
		}
		lead := "The result for " + wording.Printable(first.Metric.Metric) + " is "
		if first.Metric.Metric == results.Forwarded.Name {
			lead = "The device forwards "
		}
		return lead + reading(first, &first.Metric) + " (" + strings.Join(asides, ", ") + ")"
	}
	if len(byMetric(cases).Keys) > 1 {
		return fmt.Sprintf("The %s measure unlike things, so none is compared", wording.Count(len(cases), "case"))
	}
	byMedian := func(a, b *summary.Case) int { return cmp.Compare(*a.Median, *b.Median) }
	low, high := slices.MinFunc(cases, byMedian), slices.MaxFunc(cases, byMedian)
	return fmt.Sprintf("Over %s, %s ranges from %s (%s) to %s (%s)", wording.Count(len(cases), "case"), wording.Printable(first.Metric.Metric),
		reading(low, &low.Metric), name(low.Name), reading(high, &high.Metric), name(high.Name))
}

// quantity is what a metric measures.
type quantity struct{ metric, unit string }

// byMetric groups the cases that have a sample by their main metric.
func byMetric(cases []*summary.Case) lists.Groups[quantity, *summary.Case] {
	var g lists.Groups[quantity, *summary.Case]
	for _, c := range cases {
		if c.Median != nil {
			g.Add(quantity{c.Metric.Metric, c.Unit}, c)
		}
	}
	return g
}

// outcome completes "the case is ...". than follows faster or slower.
func outcome(s *summary.Summary, c *summary.Case, than string) string {
	m := c.Deciding()
	switch {
	case m.Versus.Verdict == summary.Same:
		return "the same within " + number(s.Margin, 2) + "%"
	case !decided(m.Versus):
		return string(m.Versus.Verdict) + than
	}
	return m.Outcome(than)
}

func against(s *summary.Summary, c *summary.Case) string {
	v := c.Deciding().Versus
	subject, base := name(c.Name), name(v.Name)
	switch {
	case v.Verdict == summary.Same:
		return fmt.Sprintf("%s is the same as %s within %s%%", subject, base, number(s.Margin, 2))
	case v.TooWide():
		return fmt.Sprintf("The interval is %s whether %s differs from %s", summary.TooWideToTell, subject, base)
	case !decided(v):
		return fmt.Sprintf("It is unclear whether %s differs from %s", subject, base)
	}
	return subject + " is " + outcome(s, c, " than "+base)
}

func onlyComparison(s *summary.Summary, c *summary.Case) string {
	answer := against(s, c)
	base := s.Case(c.Versus.Name)
	if base != nil && base.Median != nil && c.Deciding() == &c.Metric && mediansAgree(base, c) {
		answer += ": " + reading(c, &c.Metric) + " against " + reading(base, &base.Metric)
	}
	return answer
}

// mediansAgree reports whether two medians point the way of the verdict. On a machine
// that drifts they need not, since the verdict comes from each round's own ratio.
func mediansAgree(base, c *summary.Case) bool {
	v := c.Versus
	return !decided(v) || v.Percent == nil || (*c.Median > *base.Median) == (*v.Percent > 0)
}

// tally counts the verdicts, and names the largest change.
func tally(s *summary.Summary, compared []*summary.Case) string {
	n := map[summary.Verdict]int{}
	var largest *summary.Case
	var extreme float64
	for _, c := range compared {
		v := c.Deciding().Versus
		n[v.Verdict]++
		if !decided(v) || v.Percent == nil {
			continue
		}
		// A fall to a tenth is more than a doubling.
		if size := math.Abs(math.Log(max(0, 1+*v.Percent/100))); size > extreme {
			largest, extreme = c, size
		}
	}
	var parts []string
	for _, verdict := range []summary.Verdict{summary.Slower, summary.Faster, summary.Same, summary.Unclear} {
		word, verb := string(verdict), "are"
		if verdict == summary.Same {
			word = "the same within " + number(s.Margin, 2) + "%"
		}
		if n[verdict] == 1 {
			verb = "is"
		}
		if n[verdict] == len(compared) {
			parts = append(parts, "all are "+word)
		} else if n[verdict] > 0 {
			parts = append(parts, fmt.Sprintf("%s %s %s", wording.Thousands(int64(n[verdict])), verb, word))
		}
	}
	answer := "Of " + wording.Count(len(compared), "comparison") + ", " + wording.Series(parts)
	if largest != nil {
		answer += "; at the extreme, " + against(s, largest)
	}
	return answer
}
