// Package bisect finds the revision at which a noisy measurement changed. It
// only decides: a Bench builds and measures.
package bisect

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"twice/internal/summary"
)

// Revision is a commit or an image.
type Revision struct {
	ID      string `json:"id"`   // in full
	Name    string `json:"name"` // short, and unique in the history
	Subject string `json:"subject,omitempty"`
}

// Job is a search to be made.
type Job struct {
	// Revisions has two or more, from the good end to the bad one, each the
	// parent of the next.
	Revisions []Revision
	Rounds    int     // measure.rounds, from which the looks are planned
	Margin    float64 // a fraction
	Past      []Round // what Bench.Keep was given before an interruption
	// Progress, if set, hears of each decision.
	Progress func(line string)
}

// maxSkipped is how many skipped revisions a bracket may hold before the rest
// of it is left untried.
const maxSkipped = 32

// bracket holds the change: it comes after good, and no later than bad.
type bracket struct{ good, bad int }

// Run checks the ends, narrows the history, and confirms what is left.
func (j Job) Run(ctx context.Context, bench Bench) (*Result, error) {
	s := j.start(bench)
	s.works[0], s.works[s.last()] = true, true
	whole := bracket{0, s.last()}
	ends, err := s.compare(ctx, whole.good, whole.bad, 1)
	if err != nil || !ends.differs() {
		return s.none(ends), err
	}
	// A confirmation must point the way that the ends do, which halves its
	// chance of a false alarm and so pays for a second attempt.
	var path []bracket
	for attempt := range 2 {
		if attempt > 0 {
			s.say("That is not confirmed. Checking the ends again, and then searching with more rounds")
			again, err := s.compare(ctx, whole.good, whole.bad, 1)
			if err != nil || again.Verdict != ends.Verdict {
				return s.none(again, "The ends differed at first, but no revision between them was confirmed, "+
					"and in fresh rounds the difference did not come back."), err
			}
		}
		if path, err = s.narrow(ctx, whole, max(2, s.Rounds/4)<<attempt); err != nil {
			return nil, err
		}
		b := path[len(path)-1]
		c, err := s.compare(ctx, b.good, b.bad, 1)
		if err != nil || c.Verdict == ends.Verdict {
			return s.result(b, ends, c), err
		}
	}
	return s.widen(ctx, path, ends)
}

// narrow halves a bracket until nothing in it can be measured, and returns it
// as it was after each step, the given one first.
func (s *search) narrow(ctx context.Context, b bracket, firstLook int) ([]bracket, error) {
	path := []bracket{b}
	for candidate := s.pick(b); candidate >= 0; candidate = s.pick(b) {
		s.say("%d revisions left; trying %s", b.bad-b.good, s.Revisions[candidate])
		bad, err := s.likeBad(ctx, candidate, firstLook)
		if err != nil {
			return nil, err
		}
		if s.isSkipped(candidate) {
			continue
		}
		if bad {
			b.bad = candidate
		} else {
			b.good = candidate
		}
		path = append(path, b)
	}
	return path, nil
}

// pick returns the middle of the longest untried stretch, or -1. That keeps
// away from skipped revisions, whose neighbours tend to be broken too.
func (s *search) pick(b bracket) int {
	posts := slices.Concat([]int{b.good}, s.skippedIn(b), []int{b.bad})
	if len(posts)-2 >= maxSkipped {
		return -1
	}
	best, longest := -1, 1
	for i := 1; i < len(posts); i++ {
		if length := posts[i] - posts[i-1]; length > longest {
			best, longest = posts[i-1]+length/2, length
		}
	}
	return best
}

func (s *search) skippedIn(b bracket) []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.skipped)), func(i int) bool { return i <= b.good || i >= b.bad })
}

// widen goes back along the path to a bracket over which the change does show.
func (s *search) widen(ctx context.Context, path []bracket, ends comparison) (*Result, error) {
	const note = "No narrower part could be confirmed: the change builds up over these revisions, or each step is lost in the noise. " +
		"Plot them with --sample, or raise measure.duration."
	for i := len(path) - 3; i > 0; i -= 2 {
		c, err := s.compare(ctx, path[i].good, path[i].bad, len(path)/2)
		if err != nil || c.Verdict == ends.Verdict {
			return s.result(path[i], ends, c, note), err
		}
	}
	if s.last() == 1 { // then the ends are the revision and its parent
		return s.result(path[0], ends, ends), nil
	}
	return s.result(path[0], ends, ends, note), nil
}

// none is the result where the ends don't differ. It is nil without a comparison.
func (s *search) none(ends comparison, notes ...string) *Result {
	if ends.Comparison == nil {
		return nil
	}
	r := s.common(ends, ends)
	r.Verdict, r.Notes = None, notes
	if ends.Verdict == summary.Unclear {
		r.Notes = append(r.Notes, "A change is not ruled out: "+ends.Settle+".")
	}
	return r
}

// result blames a bracket, over which c was measured. It is nil without that.
func (s *search) result(b bracket, ends, c comparison, notes ...string) *Result {
	if c.Comparison == nil {
		return nil
	}
	r := s.common(ends, c)
	r.Verdict, r.Versus, r.Notes = Range, c.Comparison, notes
	r.Before, r.After, r.Revisions = b.good, b.bad, s.Revisions[b.good+1:b.bad+1]
	for _, revision := range r.Revisions {
		r.Commits = append(r.Commits, revision.ID)
	}
	switch skipped := len(s.skippedIn(b)); {
	case len(r.Commits) == 1:
		r.Verdict = Found
	case skipped == len(r.Commits)-1:
		r.Notes = append(r.Notes, "All but the last were skipped, so they can't be told apart.")
	case skipped >= maxSkipped:
		r.Notes = append(r.Notes, fmt.Sprintf("%d of them were skipped, and the rest were left untried.", skipped))
	}
	if c.High != nil && ends.High != nil && (*c.High < *ends.Low || *c.Low > *ends.High) {
		r.Notes = append(r.Notes, "This change and that between the ends differ in size, so other revisions changed the result too. "+
			"Bisect the parts before and after it, or plot the history with --sample.")
	}
	return r
}

// Spread returns the places of n revisions out of so many, evenly spaced and
// with both ends. n is at least 2.
func Spread(revisions, n int) []int {
	n = min(n, revisions)
	places := make([]int, n)
	for i := range places {
		places[i] = (i*(revisions-1) + (n-1)/2) / (n - 1)
	}
	return places
}

// Sample measures n evenly spaced revisions in Rounds rounds, in place of a
// search, and returns those that it had to skip.
func (j Job) Sample(ctx context.Context, bench Bench, n int) ([]Skipped, error) {
	s := j.start(bench)
	for places := Spread(len(s.Revisions), n); s.rounds < s.Rounds; {
		before := s.rounds
		if _, err := s.round(ctx, places...); err != nil {
			return nil, err
		}
		if s.rounds > before {
			s.say("Round %d of %d done", s.rounds, s.Rounds)
		}
		places = slices.DeleteFunc(places, s.isSkipped)
		if len(places) < 2 {
			return nil, fmt.Errorf("fewer than two of the revisions work, so there is no series")
		}
	}
	return s.allSkipped(), nil
}
