package experiment

import (
	"cmp"
	"strings"
	"time"

	"twice/internal/base/wording"
)

// Limits of an experiment.
const (
	MaxFile    = 1 << 20
	MaxCases   = 10_000
	MaxStreams = 16
	MaxRounds  = 100_000
	MaxGoals   = 32
	MaxRules   = 100_000
	MaxTable   = 1_000_000
	MaxRoutes  = 1_000_000

	// MaxTrials bounds cases × rounds, as a summary holds every sample.
	MaxTrials = 1_000_000
	// MaxSettings bounds cases × settings and steps, as each case holds its own.
	MaxSettings = 1_000_000

	MinDuration = 10 * time.Millisecond
	MaxDuration = 24 * time.Hour
)

// bytesPerSetting is the length at which a setting counts once more.
const bytesPerSetting = 100

// withinLimits reports whether the cases can be made, before any of them is.
// Without expand there is one for each choice, in place of their product.
func (p *parser) withinLimits(expand bool) bool {
	e := p.e
	cases, settings := 0, 0
	for _, t := range e.caseTables() {
		merged := e.merged(t)
		if !p.fewStreams(merged) {
			return false
		}
		own := 1
		for _, s := range lists(merged) {
			if expand {
				own *= len(s.value.list)
			} else {
				own += len(s.value.list) - 1
			}
			if cases+own > MaxCases {
				p.tooManyCases(s, expand)
				return false
			}
		}
		each := weigh(merged) + e.top.countSteps() + t.countSteps()
		cases += own
		if each > (MaxSettings-settings)/own {
			p.errorf(cmp.Or(t, e.top).line, "%s with %s settings and steps each pass the limit of %s in all; "+
				"shorten the lists, or move variables and long values into a file under dut.files",
				wording.Count(cases, "case"), wording.Thousands(int64(each)), wording.Thousands(MaxSettings))
			return false
		}
		settings += own * each
	}
	return true
}

func (p *parser) tooManyCases(s setting[Case], expand bool) {
	if expand {
		p.errorf(s.value.line, "%s: the axes give more than %d cases; shorten the lists, or search them with 'twice tune'", s.path, MaxCases)
	} else {
		p.errorf(s.value.line, "%s: the lists give more than %d choices; shorten them", s.path, MaxCases)
	}
}

func (p *parser) fewStreams(settings []setting[Case]) bool {
	streams := map[string]bool{MainStream: true}
	for _, s := range settings {
		if strings.HasPrefix(s.pattern, "traffic.streams.") {
			streams[s.names[0]] = true
		}
		if len(streams) > MaxStreams {
			p.errorf(s.value.line, "more than %d streams; merge some, with ranges of addresses or ports", MaxStreams)
			return false
		}
	}
	return true
}

// weigh counts the settings of one case, and the long ones several times.
func weigh(settings []setting[Case]) (weight int) {
	longest := map[string]int{}
	for _, s := range settings {
		for _, v := range s.value.values() {
			text, _ := v.scalar.(string)
			longest[s.path] = max(longest[s.path], len(text))
		}
	}
	for _, s := range settings {
		length := longest[s.path]
		for _, v := range s.value.values() {
			length = max(length, longest["vars."+followed(v)])
		}
		weight += 1 + (len(s.path)+length)/bytesPerSetting
	}
	return weight
}

func (t *table) countSteps() (n int) {
	if t == nil {
		return 0
	}
	for _, phases := range t.steps {
		for _, steps := range phases {
			n += max(len(steps), 1)
		}
	}
	return n
}
