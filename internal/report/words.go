package report

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"twice/internal/base/wording"
	"twice/internal/results"
	"twice/internal/summary"
)

// none stands where there is no figure.
const none = "-"

func title(s *summary.Summary) string { return cmp.Or(wording.Printable(s.Title), "Results") }

// name is never empty, though an experiment without axes has a case without a name.
func name(caseName string) string { return cmp.Or(wording.Printable(caseName), "default") }

// atLeast reports whether m, a metric of c, is only a lower bound.
func atLeast(c *summary.Case, m *summary.Metric) bool {
	if !c.AtLeast() || m.Better == results.Lower {
		return false
	}
	return m == &c.Metric || m.Better == results.Higher && (m.Unit == results.PPS || m.Unit == results.BPS)
}

// reading is the median as it may be quoted: "at least 1.23 Mpps".
func reading(c *summary.Case, m *summary.Metric) string {
	if m.Median == nil {
		return "no sample"
	}
	return bound(c, m) + Value(*m.Median, m.Unit)
}

func bound(c *summary.Case, m *summary.Metric) string {
	if atLeast(c, m) {
		return "at least "
	}
	return ""
}

// spread is half the interval, as a share of the mean where that has a meaning.
func spread(m *summary.Metric) string {
	if m.Low == nil || m.High == nil {
		return ""
	}
	half, mean := (*m.High-*m.Low)/2, (*m.High+*m.Low)/2
	if m.Unit == results.Percent && half > 0 {
		return "±" + number(half, 2) + " points"
	}
	if *m.Low <= 0 && slices.Min(m.Samples) > 0 {
		return summary.TooWideToTell
	}
	if half >= 2*math.Abs(mean) || m.Unit == results.Percent {
		return "±" + valueTo(2, half, m.Unit)
	}
	return "±" + wording.Percent(100*half/mean)
}

func change(v *summary.Comparison) string {
	switch {
	case v.Percent == nil:
		return none
	case v.Bound != "":
		return wording.Change(*v.Percent) + " or more"
	}
	return wording.Change(*v.Percent)
}

// caseChange is the change that decides a case's verdict.
func caseChange(c *summary.Case) string {
	if m := c.Deciding(); m != &c.Metric {
		return m.Metric + " " + change(m.Versus)
	}
	return change(c.Versus)
}

func decided(v *summary.Comparison) bool {
	return v != nil && (v.Verdict == summary.Faster || v.Verdict == summary.Slower)
}

func doubtCodes(cases ...*summary.Case) []string {
	var codes []string
	for _, c := range cases {
		for _, d := range c.Doubts {
			if code := wording.Printable(string(d.Code)); !slices.Contains(codes, code) {
				codes = append(codes, code)
			}
		}
	}
	return codes
}

// caveats gives the limit and the doubts in a few words, for formats with no column for them.
func caveats(c *summary.Case) []string {
	var parts []string
	if c.Limit != "" {
		parts = append(parts, "limit: "+wording.Printable(string(c.Limit)))
	}
	if codes := doubtCodes(c); codes != nil {
		parts = append(parts, "doubts: "+strings.Join(codes, ", "))
	}
	return parts
}

// limitMeanings says what each limit but the device's does to the number.
var limitMeanings = map[results.Limit]string{
	results.LimitGenerator:  "The generator could offer no more, so the device may be faster.",
	results.LimitSink:       "The sink could count no more, so the device may be faster.",
	results.LimitLink:       "The link was full, so the device may be faster.",
	results.LimitPeer:       "The hosts at the ends could do no more, so the device may be faster.",
	results.LimitRate:       "The device kept up with the load that was asked for, and may be faster.",
	results.LimitLab:        "The search was stopped short of what the device can do.",
	results.LimitSharedCore: "The device shared one core with the generator and the sink. Alone it is faster, and its changes are larger than they show here.",
	results.LimitUnknown:    "Nothing shows that the device held the rate down, so it may be faster.",
}

// metrics lists the main metric and the further ones.
func metrics(c *summary.Case) []*summary.Metric {
	return append([]*summary.Metric{&c.Metric}, c.Metrics...)
}

// commandLine quotes the command that repeats the run, for a POSIX shell.
func commandLine(s *summary.Summary) string {
	const harmless = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=%@:,./"
	words := make([]string, len(s.Command))
	for i, word := range s.Command {
		if word = wording.Printable(word); word == "" || strings.Trim(word, harmless) != "" {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		words[i] = word
	}
	return strings.Join(words, " ")
}

// particulars says all that belongs with a case's number, a line each.
func particulars(c *summary.Case) []string {
	if c.Median == nil {
		return append([]string{"no sample"}, caveats(c)...)
	}
	precisely := func(v float64) string { return valueTo(4, v, c.Unit) }
	lines := []string{"median " + bound(c, &c.Metric) + precisely(*c.Median)}
	if c.Low != nil && c.High != nil {
		lines = append(lines, "95% interval "+precisely(*c.Low)+" to "+precisely(*c.High))
	}
	if r := extremes(c.Samples); len(c.Samples) > 1 {
		lines = append(lines, wording.Count(len(c.Samples), "trial")+", from "+precisely(r.Low)+" to "+precisely(r.High))
	}
	if v := c.Deciding().Versus; v != nil {
		line := string(v.Verdict) + " against " + name(v.Name)
		if v.Percent != nil {
			line += ": " + caseChange(c)
		}
		if interval := v.Interval(); interval != "" {
			line += " (" + interval + ")"
		}
		lines = append(lines, line)
	}
	return append(lines, caveats(c)...)
}
