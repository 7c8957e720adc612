package bisect

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"twice/internal/base/fault"
	"twice/internal/summary"
)

// Bench measures revisions, which it knows by their places in the history.
type Bench interface {
	// Round measures the revisions side by side, once each, and returns their
	// samples in the same order. An error other than *Unusable is the rig's.
	Round(ctx context.Context, revisions []int) ([]Sample, error)
	// Keep stores a round, to be handed back in Job.Past after an interruption.
	Keep(Round) error
}

// Unusable is a revision that can't be measured, as it doesn't build.
type Unusable struct {
	Revision int    `json:"revision"`
	Reason   string `json:"reason"`
}

func (u *Unusable) Error() string { return u.Reason }

// Sample is what one revision gave in one round.
type Sample struct {
	summary.Sample
	// Failure is set, and nothing else, where it didn't boot, load or forward.
	Failure string `json:"failure,omitempty"`
}

// Round is an answer of the bench that counts. Decisions follow from these
// alone, so reading them again brings a search back to where it was.
type Round struct {
	Revisions []int     `json:"revisions"`
	Samples   []Sample  `json:"samples,omitempty"`
	Unusable  *Unusable `json:"unusable,omitempty"`
}

const (
	// strikes is how often a revision fails beside working ones before it is skipped.
	strikes = 2
	// patience is how many spoiled rounds in a row end the search.
	patience = 3
)

// search is a Job while it runs.
type search struct {
	Job
	bench   Bench
	works   map[int]bool // has given a sample, or must
	failed  map[int]int
	skipped map[int]string
	spans   []float64 // from the good end to the bad one, in each round that had both
	rounds  int
}

func (j Job) start(bench Bench) *search {
	return &search{Job: j, bench: bench, works: map[int]bool{}, failed: map[int]int{}, skipped: map[int]string{}}
}

func (s *search) last() int { return len(s.Revisions) - 1 }

func (s *search) name(revision int) string { return s.Revisions[revision].Name }

func (s *search) say(format string, args ...any) {
	if s.Progress != nil {
		s.Progress(fmt.Sprintf(format, args...))
	}
}

func (s *search) isSkipped(revision int) bool {
	_, skipped := s.skipped[revision]
	return skipped
}

func (s *search) skip(revision int, reason string) {
	s.skipped[revision] = reason
	s.say("Skipping %s: %s", s.name(revision), firstLine(reason))
}

// round returns a sample of each revision, or nil if one of them has none.
func (s *search) round(ctx context.Context, revisions ...int) ([]Sample, error) {
	r, err := s.next(ctx, revisions)
	if err != nil {
		return nil, err
	}
	if r.Unusable != nil {
		s.skip(r.Unusable.Revision, r.Unusable.Reason)
		return nil, nil
	}
	s.rounds++
	samples := r.Samples
	for i, revision := range revisions {
		if r.Samples[i].Failure == "" {
			s.works[revision] = true
			continue
		}
		samples = nil
		s.failed[revision]++
		if s.failed[revision] == strikes {
			s.skip(revision, r.Samples[i].Failure)
		}
	}
	if revisions[0] == 0 && revisions[len(revisions)-1] == s.last() && samples != nil {
		good, bad := samples[0].Value, samples[len(samples)-1].Value
		s.spans = append(s.spans, (bad-good)/level(good, bad))
	}
	return samples, nil
}

// next returns the next round that counts: from the past, or else a new one.
func (s *search) next(ctx context.Context, revisions []int) (Round, error) {
	if len(s.Past) > 0 {
		r := s.Past[0]
		s.Past = s.Past[1:]
		whole := len(r.Samples) == len(revisions)
		if r.Unusable != nil {
			whole = slices.Contains(revisions, r.Unusable.Revision)
		}
		if !whole || !slices.Equal(r.Revisions, revisions) {
			return r, fault.Inputf("the stored rounds are not those of this search; " +
				"resume with the version of Twice that began it, or start again")
		}
		return r, nil
	}
	for tries := 1; ; tries++ {
		r := Round{Revisions: slices.Clone(revisions)}
		var err error
		r.Samples, err = s.bench.Round(ctx, revisions)
		if u, ok := errors.AsType[*Unusable](err); ok && !s.works[u.Revision] {
			r.Unusable = u
		} else if ok {
			return r, fmt.Errorf("the search needs %s: %w", s.name(u.Revision), err)
		} else if err != nil {
			return r, err
		}
		spoiler := s.spoiler(r)
		if spoiler < 0 {
			return r, s.bench.Keep(r)
		}
		if tries == patience {
			why := "it worked before, so the lab is at fault and no revision is blamed"
			if s.rounds == 0 {
				why = "the search needs ends that work; mend the experiment or the lab, or choose other ends"
			}
			return r, fmt.Errorf("%d rounds in a row were spoiled, the last by %s (%s): %s",
				patience, s.name(revisions[spoiler]), why, r.Samples[spoiler].Failure)
		}
	}
}

// spoiler returns the index of a sample that shows trouble with the lab, or -1.
// A failure counts against a revision only while those known to work still do.
func (s *search) spoiler(r Round) int {
	failures := 0
	for i, sample := range r.Samples {
		if sample.Failure == "" {
			continue
		}
		failures++
		if s.works[r.Revisions[i]] || failures == len(r.Samples) {
			return i
		}
	}
	return -1
}
