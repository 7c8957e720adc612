package fate

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"twice/internal/lab/trace"
	"twice/internal/plan/rulefile"
	"twice/internal/plan/ruleset"
	"twice/internal/results"
)

// tallied is what the counters of pf or ipfw say about a probe.
type tallied struct {
	loaded, evaluated int
	decider           *trace.Tally // nil where no rule decided
	place             rulefile.Place
	dropped           bool
}

func (p *Probe) tallied() tallied {
	switch {
	case p.Tallies == nil:
		return tallied{}
	case p.File.Language == rulefile.PF:
		return p.talliedPF()
	}
	return p.talliedIPFW()
}

// moved reports whether the probe can be what a rule matched. Other traffic may pass a real
// host meanwhile, but a probe counts at most twice, and was not dropped if it arrived.
func (p *Probe) moved(rule trace.Tally) bool {
	return rule.Matched > 0 && rule.Matched <= 2 && !(drops(rule) && p.Delivery() != nil)
}

func drops(rule trace.Tally) bool {
	return slices.Contains([]string{"block", "deny", "reset", "reset6", "unreach", "unreach6", "reject", "abort", "abort6"}, action(rule))
}

func action(t trace.Tally) string {
	word, _, _ := strings.Cut(t.Text, " ")
	return word
}

// decide takes a rule that ended a pass through the rules. A probe makes two, and the way in
// says more than the way out, unless that dropped it.
func (t *tallied) decide(rule trace.Tally, place rulefile.Place) {
	out := func(rule *trace.Tally) bool { return slices.Contains(strings.Fields(rule.Text), "out") }
	if t.dropped {
		return
	}
	if drops(rule) || t.decider == nil || place.Line > 0 && (t.place.Line == 0 || out(t.decider)) {
		t.decider, t.place, t.dropped = &rule, place, drops(rule)
	}
}

func (p *Probe) talliedPF() (t tallied) {
	var texts []string
	for _, rule := range p.Tallies {
		texts = append(texts, rule.Text)
	}
	places := p.File.PlacePF(p.Expanded, texts)
	// Twice's own rules come first, and the last of them passes all.
	own := 0
	if p.Path.Case.Device.Generates() {
		own = slices.Index(texts, ruleset.PFPassAll) + 1
	}
	for i, rule := range p.Tallies {
		if i >= own {
			t.loaded++
			t.evaluated += int(min(1, rule.Evaluated))
		}
		if p.moved(rule) && action(rule) != "match" {
			t.decide(rule, places[i])
		}
	}
	return t
}

func (p *Probe) talliedIPFW() (t tallied) {
	var numbers []int
	for _, rule := range p.Tallies {
		if rule.Set < ruleset.Slot {
			numbers = append(numbers, rule.Number)
		}
	}
	places := p.File.PlaceIPFW(numbers)
	var skipTo, met int
	for _, rule := range p.Tallies {
		var place rulefile.Place
		if rule.Set < ruleset.Slot {
			place = places[t.loaded]
			if rule.Number >= skipTo || rule.Matched > 0 {
				met++
			}
			t.loaded++
		} else if rule.Number == 1 { // which lets Twice's own connection pass
			continue
		}
		if !p.moved(rule) {
			continue
		}
		t.evaluated = met
		switch words := strings.Fields(rule.Text); {
		case words[0] == "skipto" && rule.Matched > 1: // on both passes
			skipTo, _ = strconv.Atoi(words[1])
		case drops(rule), words[0] == "allow", words[0] == "nat" && t.decider == nil:
			if t.decider != nil && action(*t.decider) == "nat" { // which let it go on
				t.decider = nil
			}
			t.decide(rule, place)
		}
	}
	return t
}

func (t tallied) rules() *results.Rules {
	r := &results.Rules{Loaded: t.loaded, Evaluated: t.evaluated, Verdict: string(trace.Accept), DecidedBy: RuleAt(t.place)}
	if t.dropped {
		r.Verdict = string(trace.Drop)
	}
	return r
}

// words completes "A probe came in, and", for one that was dropped.
func (t tallied) words() string {
	switch {
	case t.place.Line > 0:
		return fmt.Sprintf("the rule at %s dropped it:%s", t.place, below(t.place.Text))
	case t.decider.Set >= ruleset.Slot && t.decider.Number >= 65534:
		return "no rule allowed it, so ipfw's last rule dropped it."
	}
	return fmt.Sprintf("the firewall's rule number %d dropped it:%s", t.decider.Number, below(t.decider.Text))
}
