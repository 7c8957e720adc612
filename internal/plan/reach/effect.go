package reach

import (
	"cmp"
	"twice/internal/base/bdd"
	"twice/internal/plan/listing"
)

// effect is what a chain would do with any probe that entered it in one world. Who does enter
// is worked out apart, which keeps the sets as small as the chain.
type effect struct {
	accepted, natted, returned crowd
	hits                       map[target]bdd.Set
	calls                      map[*effect]bdd.Set
	entering                   bdd.Set
}

type entry struct {
	chain *listing.Chain
	view
}

func (j *journey) effect(chain *listing.Chain, w world) *effect {
	key := entry{chain, j.in(w)}
	if e := j.effects[key]; e != nil {
		return e
	}
	e := &effect{accepted: crowd{}, natted: crowd{}, returned: crowd{}, hits: map[target]bdd.Set{}, calls: map[*effect]bdd.Set{}}
	j.effects[key] = e
	c := crowd{w: bdd.All}
	for i := 0; chain != nil && i < len(chain.Rules) && len(c) > 0; i++ {
		r := chain.Rules[i]
		taken := make([]crowd, max(1, len(r.Branches)))
		for w := range c {
			j.sort(e, r, w, c, taken)
		}
		for b, some := range taken {
			if some != nil {
				j.merge(c, j.act(e, r, r.Branches[b].Actions, some))
			}
		}
	}
	j.merge(e.returned, c)
	j.finished = append(j.finished, e)
	return e
}

// sort moves the probes of one world that a rule acts on from c to its branches.
func (j *journey) sort(e *effect, r *listing.Rule, w world, c crowd, taken []crowd) {
	v, set := j.in(w), c[w]
	matching := j.matching(v, r)
	for b := range taken {
		test := matching
		if b < len(r.Branches) && test != bdd.None {
			test = j.And(test, j.remembered(v, r.Branches[b].When))
		}
		hit := j.And(set, test)
		if hit == bdd.None {
			continue
		}
		e.hits[target{r, b}] = j.Or(e.hits[target{r, b}], hit)
		if !r.Acts() {
			continue
		}
		went := w
		if r.Unsure || r.Restless || r.Mood == listing.Time || r.Mood == listing.Chance {
			went.unsure = true
		} else if c[w] = j.Minus(c[w], test); c[w] == bdd.None {
			delete(c, w)
		}
		if taken[b] == nil {
			taken[b] = crowd{}
		}
		j.join(taken[b], went, hit)
	}
}

// act returns the probes that go on to the next rule.
func (j *journey) act(e *effect, r *listing.Rule, actions []listing.Action, c crowd) crowd {
	for _, a := range actions {
		before := c
		c = crowd{}
		for w, set := range before {
			j.join(c, j.changed(w, a), set)
		}
		switch a.Verb {
		case listing.Jump:
			c = j.call(e, j.Rules.Target(r, a), c)
		case listing.Goto:
			j.merge(e.returned, j.call(e, j.Rules.Target(r, a), c))
		case listing.Return:
			j.merge(e.returned, c)
		case listing.Accept:
			j.merge(e.accepted, c)
		case listing.DNAT, listing.SNAT:
			j.merge(e.natted, c)
		}
		if a.Verb >= listing.Accept && a.Verb != listing.Jump {
			return nil
		}
	}
	return c
}

// call returns the probes that come back from a chain.
func (j *journey) call(e *effect, chain *listing.Chain, c crowd) crowd {
	back := crowd{}
	for w, set := range c {
		called := j.effect(chain, w)
		e.calls[called] = j.Or(e.calls[called], set)
		j.narrow(e.accepted, called.accepted, set)
		j.narrow(e.natted, called.natted, set)
		j.narrow(back, called.returned, set)
	}
	return back
}

func (j *journey) changed(w world, a listing.Action) world {
	switch a.Verb {
	case listing.NoTrack:
		if w.state == listing.Invalid { // as each is before the tracker
			w.state = listing.Untracked
		}
	case listing.DNAT:
		w.dst, w.port = a.Address, a.Port
	case listing.SNAT:
		w.src = a.Address
		if a.Masquerade {
			w.src = j.Device
		}
	case listing.SetMark:
		marks := map[listing.Key]*uint32{listing.Mark: &w.mark, listing.ConnMark: &w.connMark}
		to := marks[a.To]
		*to = *to&a.Keep ^ *cmp.Or(marks[a.From], to)&a.Take ^ a.Flip
	}
	return w
}
