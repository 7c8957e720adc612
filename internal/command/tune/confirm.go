package tune

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"twice/internal/base/stats"
	"twice/internal/summary"
)

// looks is how often a confirmation may judge: after 1, 2 and 3 times Rounds.
const looks = 3

// confirm keeps the nominee if it beats today, and beats itself less each one
// of its changes. Otherwise it takes changes away and starts afresh.
//
// A claim needs all of its comparisons to pass, so they need no correction
// among themselves. The looks of an attempt split its share of the 5%. Each
// attempt takes half of what is left, and one that can have no successor all.
func (t *tuner) confirm(ctx context.Context, nominee Choice) error {
	for attempt, shares := 1, 1; len(nominee.changed()) > 0; attempt++ {
		if len(nominee.changed()) > 1 {
			shares *= 2
		}
		weak, err := t.attempt(ctx, fmt.Sprintf("confirmation %d", attempt), nominee, shares*looks)
		if err != nil || weak == nil {
			return err
		}
		if len(weak) > 1 {
			if weak, err = t.dispensable(ctx, nominee, weak); err != nil {
				return err
			}
		}
		for _, axis := range weak {
			v := Value{axis, nominee[axis]}
			if fate := t.out.Fates[v]; fate.Kind != Skipped {
				t.out.Fates[v] = Fate{Kind: Unconfirmed, Percent: fate.Percent}
			}
			nominee = nominee.with(axis, 0)
		}
	}
	return nil
}

// attempt returns nil if the nominee won, and else the axes whose changes did
// not prove themselves, the weakest first. Each look has 5%/shares.
func (t *tuner) attempt(ctx context.Context, stage string, nominee Choice, shares int) (weak []int, err error) {
	today, winner := &entrant{choice: t.today()}, &entrant{choice: nominee}
	entrants, without := []*entrant{today, winner}, map[int]*entrant{}
	axes := nominee.changed()
	for _, axis := range axes {
		without[axis] = today
		if len(axes) > 1 {
			less := &entrant{choice: nominee.with(axis, 0)}
			less.broken = t.bench.Refuse(less.choice)
			without[axis] = less
			entrants = append(entrants, less)
		}
	}
	h := &heat{tuner: t, stage: stage}
	gain := map[int]float64{}
	for look := 1; look <= looks; look++ {
		if err := h.advance(ctx, look*t.Rounds, entrants); err != nil {
			return nil, err
		}
		if today.broken != nil {
			return nil, fmt.Errorf("today's settings stopped running: %w", today.broken)
		}
		if winner.broken != nil {
			return t.blame(winner, without), nil
		}
		overall := summary.Paired(today.measured, winner.measured, t.Margin, shares)
		proofs, hopeless := map[int]*summary.Comparison{}, false
		weak = nil
		for _, axis := range axes {
			less := without[axis]
			if less.broken != nil {
				gain[axis] = math.Inf(1) // the others don't run without it
				continue
			}
			proofs[axis] = summary.Paired(less.measured, winner.measured, t.Margin, shares)
			if steps := gains(less.measured, winner.measured); len(steps) > 0 {
				gain[axis] = stats.Mean(steps)
			}
			t.out.Fates[Value{axis, nominee[axis]}] = Fate{Kind: NoGain, Percent: proofs[axis].Percent}
			if verdict := proofs[axis].Verdict; verdict != summary.Faster {
				weak = append(weak, axis)
				why, visible := canGain(less.measured, winner.measured)
				if !visible {
					t.out.Blind = why
				}
				hopeless = hopeless || verdict != summary.Unclear || !visible || gain[axis] < t.Margin/2
			}
		}
		if weak == nil && overall.Verdict == summary.Faster {
			winner.measured.Versus = overall
			t.out.Best = nominee
			t.out.Today = today.measured
			t.out.Winner = winner.measured
			t.out.Proofs = proofs
			return nil, nil
		}
		if hopeless {
			break
		}
	}
	if weak == nil { // the whole is no gain, though each part seems one
		weak = axes
	}
	slices.SortStableFunc(weak, func(a, b int) int { return cmp.Compare(gain[a], gain[b]) })
	return weak, nil
}

// blame returns one change to take from a winner that broke: if possible, one
// without which it did not.
func (t *tuner) blame(winner *entrant, without map[int]*entrant) []int {
	axes := winner.choice.changed()
	axis := axes[max(0, slices.IndexFunc(axes, func(axis int) bool { return without[axis].broken == nil }))]
	t.out.Fates[Value{axis, winner.choice[axis]}] = Fate{Kind: Skipped, Reason: winner.broken.Error()}
	return []int{axis}
}

// dispensable returns the weak changes that can go together. Two that do the
// same job each look useless beside the other, so if dropping all of them
// costs, it drops the weaker half, and so on down to one.
func (t *tuner) dispensable(ctx context.Context, nominee Choice, weak []int) ([]int, error) {
	for ; len(weak) > 1; weak = weak[:(len(weak)+1)/2] {
		full, lean := &entrant{choice: nominee}, &entrant{choice: nominee}
		for _, axis := range weak {
			lean.choice = lean.choice.with(axis, 0)
		}
		if t.bench.Refuse(lean.choice) != nil {
			continue
		}
		if err := (&heat{tuner: t, stage: "pruning"}).advance(ctx, t.Rounds, []*entrant{lean, full}); err != nil {
			return nil, err
		}
		loss, known := stats.MeanInterval(gains(lean.measured, full.measured), 0.2)
		if lean.broken == nil && (!known || loss.Low() <= 0 || loss.Mid <= t.Margin) {
			break
		}
	}
	return weak, nil
}
