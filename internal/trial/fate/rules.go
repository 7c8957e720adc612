package fate

import (
	"cmp"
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
}

// Book matches the kernel's rules with the lines of the user's file.
type Book struct {
	chains map[trace.ChainID]*chain
}

// NewBook matches rules by age: handles rise as rules are made, and the file's come
// before those of Twice and of steps. fresh is set where the host had no rules before.
func NewBook(file *rulefile.File, chains []trace.Chain, ip int, fresh bool) *Book {
	all := map[trace.ChainID]*chain{}
	for _, c := range chains {
		all[c.ChainID] = &chain{handles: c.Handles}
	}
	if file == nil {
		return &Book{all}
	}
	// On a real host nft may have added to older rules, and no line is better than a wrong one.
	fresh = fresh || file.Language == rulefile.IPTables
	for _, written := range file.Chains {
		id := trace.ChainID{Family: file.FamilyOf(written, ip), Table: written.Table, Name: written.Name}
		if all[id] == nil {
			all[id] = &chain{}
		}
		c := all[id]
		c.policy, c.places = written.Policy, map[uint64]rulefile.Place{}
		if more := len(c.handles) - len(written.Rules); more == 0 || more > 0 && fresh {
			for i, handle := range slices.Sorted(slices.Values(c.handles))[:len(written.Rules)] {
				c.places[handle] = written.Rules[i]
			}
		}
	}
	return &Book{all}
}

// Place returns that of a chain's rule, or the zero Place.
func (b *Book) Place(id trace.ChainID, rule int) rulefile.Place {
	if c := b.chains[id]; c != nil && rule < len(c.handles) {
		return c.places[c.handles[rule]]
	}
	return rulefile.Place{}
}

// Policy returns where a chain gets its policy, or the zero Place.
func (b *Book) Policy(id trace.ChainID) rulefile.Place {
	if c := b.chains[id]; c != nil {
		return c.policy
	}
	return rulefile.Place{}
}

// Stretch is rules of a chain that a packet met one after the other.
type Stretch struct {
	Chain, Base trace.ChainID
	From, To    int
	Matched     bool   // the last of them
	Target      string // the chain that it went to
}

// Way is what the rules did with a packet.
type Way struct {
	Stretches []Stretch
	Local     bool           // it was for the device itself
	DecidedBy rulefile.Place // zero where no line of the file did
}

// Follow reads the steps of one packet.
func (b *Book) Follow(steps []trace.Step) Way {
	w := b.walk(steps)
	return Way{w.stretches, slices.Contains(w.hooks, trace.Input), w.deciding().place}
}

// decision is a step that ends the probe's way through a base chain.
type decision struct {
	trace.Step
	place rulefile.Place // zero where it is not the file's
	hook  string
	base  trace.ChainID
	rules int // that it met in that base chain
}

// walk is the probe's way through the device's rules.
type walk struct {
	hooks     []string // that it came to
	routedTo  string
	stretches []Stretch
	accepted  []decision
	stopped   *decision
}

func (p *Probe) book() *Book {
	return NewBook(p.File, p.Chains, p.Path.Streams[0].IP, p.Path.Own)
}

func (p *Probe) walk() walk { return p.book().walk(p.Seen[experiment.DUT].Steps) }

func (b *Book) walk(steps []trace.Step) (w walk) {
	var d decision
	next := map[trace.ChainID]int{} // the first rule of each chain that the packet has not met
	for _, s := range steps {
		if s.Out != "" {
			w.routedTo = s.Out
		}
		if s.Chain.Table == trace.Table {
			d.hook = s.Hook()
			w.hooks = append(w.hooks, d.hook)
			continue
		}
		if len(w.hooks) == 0 || w.stopped != nil { // another packet, which the user's own rules trace
			continue
		}
		if stretch := d.follow(s, b, next); stretch.To > stretch.From {
			w.stretches = append(w.stretches, stretch)
			d.rules += stretch.To - stretch.From
		}
		if s.Verdict != trace.Accept && s.Verdict != trace.Drop && s.Verdict != trace.Taken {
			continue
		}
		if s.Verdict == trace.Accept {
			w.accepted = append(w.accepted, d)
		} else {
			w.stopped = new(d)
		}
		d = decision{hook: d.hook}
		clear(next)
	}
	return w
}

// follow takes a step. Only rules that match make one, so those before it were passed over.
func (d *decision) follow(s trace.Step, b *Book, next map[trace.ChainID]int) Stretch {
	c := b.chains[s.Chain]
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
	d.Step, d.base = s, cmp.Or(d.base, s.Chain)
	met := Stretch{Chain: s.Chain, Base: d.base, From: next[s.Chain], To: len(c.handles), Matched: s.Handle != 0, Target: s.Target}
	if met.Matched {
		met.To = slices.Index(c.handles, s.Handle) + 1
	}
	next[s.Chain] = met.To
	if s.Verdict == trace.Goto || s.Verdict == trace.Return {
		next[s.Chain] = len(c.handles)
	}
	delete(next, trace.ChainID{Family: s.Chain.Family, Table: s.Chain.Table, Name: s.Target})
	return met
}

func (w walk) deciding() decision {
	if w.stopped != nil {
		return *w.stopped
	}
	return weightiest(w.accepted)
}

// Rules says what the user's rules did with the probe, or returns nil if they were not traced.
func (p *Probe) Rules() *results.Rules {
	if p.Tallies != nil {
		return p.tallied().rules()
	}
	book := p.book()
	w := book.walk(p.Seen[experiment.DUT].Steps)
	if p.File == nil || len(w.hooks) == 0 {
		return nil
	}
	r := &results.Rules{Verdict: string(trace.Accept), DecidedBy: RuleAt(w.deciding().place)}
	if w.stopped != nil {
		r.Verdict = string(trace.Drop)
	}
	for _, c := range book.chains {
		r.Loaded += len(c.places)
	}
	for _, s := range w.stretches {
		for i := s.From; i < s.To; i++ {
			r.Evaluated += oneIf(book.Place(s.Chain, i).Line > 0)
		}
	}
	return r
}

// RuleAt returns a place as the results give it, or nil for the zero Place.
func RuleAt(place rulefile.Place) *results.Rule {
	if place.Line == 0 {
		return nil
	}
	return &results.Rule{File: place.File, Line: place.Line, Text: place.Text}
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// weightiest picks, of the base chains that all accepted a probe, the one that a
// reader would call the firewall: at the forward hook, by a rule, after the most rules.
func weightiest(accepted []decision) (best decision) {
	weight := func(d decision) []int {
		return []int{oneIf(d.place.Line > 0), oneIf(d.hook == trace.Forward), oneIf(!d.Policy), d.rules}
	}
	for _, d := range accepted {
		if slices.Compare(weight(d), weight(best)) >= 0 {
			best = d
		}
	}
	return best
}
