package fate

import (
	"slices"

	"twice/internal/experiment"
	"twice/internal/lab/trace"
	"twice/internal/plan/rulefile"
	"twice/internal/results"
)

// chain is one of the kernel's, matched with the user's file.
type chain struct {
	handles []uint64
	places  map[uint64]rulefile.Place // of the rules that the file made
	policy  rulefile.Place
	next    int // the first rule that the probe has not met
}

// chains matches rules by age: handles rise as rules are made, and the file's
// come before those of Twice and of steps.
func (p *Probe) chains() map[trace.ChainID]*chain {
	all := map[trace.ChainID]*chain{}
	for _, c := range p.Chains {
		all[c.ChainID] = &chain{handles: c.Handles}
	}
	if p.File == nil {
		return all
	}
	for _, written := range p.File.Chains {
		id := trace.ChainID{Family: p.File.FamilyOf(written, p.Path.Streams[0].IP), Table: written.Table, Name: written.Name}
		if all[id] == nil {
			all[id] = &chain{}
		}
		c := all[id]
		c.policy, c.places = written.Policy, map[uint64]rulefile.Place{}
		// On a real host nft may have added to older rules, and no line is better than a wrong one.
		fresh := p.Path.Own || p.File.Language == rulefile.IPTables
		if more := len(c.handles) - len(written.Rules); more == 0 || more > 0 && fresh {
			for i, handle := range slices.Sorted(slices.Values(c.handles))[:len(written.Rules)] {
				c.places[handle] = written.Rules[i]
			}
		}
	}
	return all
}

// pass moves on to a rule, and returns how many of the file's lay on the way.
func (c *chain) pass(to int) (rules int) {
	for ; c.next < to; c.next++ {
		if _, own := c.places[c.handles[c.next]]; own {
			rules++
		}
	}
	return rules
}

// decision is a step that ends the probe's way through a base chain.
type decision struct {
	trace.Step
	place rulefile.Place // zero where it is not the file's
	hook  string
	rules int // of the file's, which it met in that base chain
}

// walk is the probe's way through the device's rules.
type walk struct {
	hooks     []string // that it came to
	routedTo  string
	loaded    int
	evaluated int
	accepted  []decision
	stopped   *decision
}

func (p *Probe) walk() (w walk) {
	chains := p.chains()
	for _, c := range chains {
		w.loaded += len(c.places)
	}
	var d decision
	for _, s := range p.Seen[experiment.DUT].Steps {
		if s.Out != "" {
			w.routedTo = s.Out
		}
		if s.Chain.Table == trace.Table {
			w.hooks, d.hook = append(w.hooks, s.Chain.Name), s.Chain.Name
			continue
		}
		if len(w.hooks) == 0 || w.stopped != nil { // another packet, which the user's own rules trace
			continue
		}
		d.follow(s, chains)
		if s.Verdict != trace.Accept && s.Verdict != trace.Drop && s.Verdict != trace.Taken {
			continue
		}
		w.evaluated += d.rules
		if s.Verdict == trace.Accept {
			w.accepted = append(w.accepted, d)
		} else {
			w.stopped = new(d)
		}
		d = decision{hook: d.hook}
		for _, c := range chains {
			c.next = 0
		}
	}
	return w
}

// follow takes a step. Only rules that match make one, so those before it were passed over.
func (d *decision) follow(s trace.Step, chains map[trace.ChainID]*chain) {
	c := chains[s.Chain]
	if c == nil {
		c = &chain{}
	}
	inline := d.Verdict == trace.Jump || d.Verdict == trace.Goto || d.Chain == s.Chain
	switch {
	case s.Policy:
		d.place = c.policy
	case c.places != nil || !inline: // else a chain without a name, which its rule's line stands for
		d.place = c.places[s.Handle]
	}
	if d.Step = s; s.Handle == 0 {
		d.rules += c.pass(len(c.handles))
	} else {
		d.rules += c.pass(slices.Index(c.handles, s.Handle) + 1)
	}
	if s.Verdict == trace.Goto || s.Verdict == trace.Return {
		c.next = len(c.handles)
	}
	if target := chains[trace.ChainID{Family: s.Chain.Family, Table: s.Chain.Table, Name: s.Target}]; target != nil {
		target.next = 0
	}
}

// Rules says what the user's rules did with the probe, or returns nil if they were not traced.
func (p *Probe) Rules() *results.Rules {
	w := p.walk()
	if p.File == nil || len(w.hooks) == 0 {
		return nil
	}
	r := &results.Rules{Loaded: w.loaded, Evaluated: w.evaluated, Verdict: string(trace.Accept)}
	deciding := weightiest(w.accepted)
	if w.stopped != nil {
		r.Verdict, deciding = string(trace.Drop), *w.stopped
	}
	if place := deciding.place; place.Line > 0 {
		r.DecidedBy = &results.Rule{File: place.File, Line: place.Line, Text: place.Text}
	}
	return r
}

// weightiest picks, of the base chains that all accepted a probe, the one that a
// reader would call the firewall: at the forward hook, by a rule, after the most rules.
func weightiest(accepted []decision) (best decision) {
	weight := func(d decision) []int {
		count := map[bool]int{true: 1}
		return []int{count[d.place.Line > 0], count[d.hook == trace.Forward], count[!d.Policy], d.rules}
	}
	for _, d := range accepted {
		if slices.Compare(weight(d), weight(best)) >= 0 {
			best = d
		}
	}
	return best
}
