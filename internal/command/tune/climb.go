package tune

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"twice/internal/base/stats"
	"twice/internal/results"
	"twice/internal/summary"
)

// firstLook is the fewest rounds after which anything is dropped.
const firstLook = 3

// climb moves from today to the best neighbour, and on from there, until no
// neighbour is better. Each move tries the remaining values again, since one
// may help only once another has lifted a bottleneck.
func (t *tuner) climb(ctx context.Context) (Choice, error) {
	at := t.today()
	visited := map[string]bool{at.key(): true}
	// Settings that help only together never show alone. Trying all at once
	// costs one case, and finds them unless another in the lot does more harm.
	leap := t.allAtOnce()
	for pass := 1; pass <= 2*len(t.Sizes); pass++ {
		field := t.neighbours(at)
		if leap != nil && !hasChoice(field, leap) && t.bench.Refuse(leap) == nil {
			field = append(field, leaper(leap))
		}
		field = slices.DeleteFunc(field, func(r *racer) bool { return visited[r.choice.key()] })
		if len(field) == 0 {
			break
		}
		ahead, err := t.race(ctx, fmt.Sprintf("search %d", pass), at, field)
		if err != nil {
			return nil, err
		}
		if len(ahead) == 0 {
			// The lot may have failed only for a value that has now been dropped.
			leap = t.allAtOnce()
			if pass > 1 || leap == nil || t.out.Blind != "" || hasChoice(field, leap) {
				break
			}
			ahead, err = t.race(ctx, "search 1, together", at, []*racer{leaper(leap)})
			if err != nil || len(ahead) == 0 {
				return at, err
			}
		}
		at = ahead[0].choice
		visited[at.key()] = true
		// Gains often add up, so the next pass also tries all that were ahead at once.
		leap = at
		for _, r := range ahead[1:] {
			if !r.leap && leap[r.value.Axis] == 0 {
				leap = leap.with(r.value.Axis, r.value.Index)
			}
		}
	}
	return at, nil
}

func (t *tuner) dropped(v Value) bool {
	kind := t.out.Fates[v].Kind
	return kind == Skipped || kind == Worse
}

// neighbours returns the choices that differ from at on one axis. Going back to
// today's value is not among them: that is for the confirmation to decide.
func (t *tuner) neighbours(at Choice) (field []*racer) {
	for axis, size := range t.Sizes {
		for index := 1; index < size; index++ {
			v, c := Value{axis, index}, at.with(axis, index)
			if index == at[axis] || t.dropped(v) {
				continue
			}
			if err := t.bench.Refuse(c); err != nil {
				t.out.Fates[v] = Fate{Kind: Skipped, Reason: err.Error()}
				continue
			}
			field = append(field, &racer{entrant: &entrant{choice: c}, value: v})
		}
	}
	return field
}

// allAtOnce returns the choice with the first usable new value on every axis,
// or nil if that is no more than one change.
func (t *tuner) allAtOnce() Choice {
	all := t.today()
	for axis, size := range t.Sizes {
		for index := 1; index < size && all[axis] == 0; index++ {
			if next := all.with(axis, index); !t.dropped(Value{axis, index}) && t.bench.Refuse(next) == nil {
				all = next
			}
		}
	}
	if len(all.changed()) < 2 {
		return nil
	}
	return all
}

// racer is an entrant in the search.
type racer struct {
	*entrant
	value Value // in which it differs from the base, unless
	leap  bool  // it differs in several
	// gain is its mean gain over the base, and doubt that mean's standard error.
	gain, doubt, df float64
}

func leaper(c Choice) *racer { return &racer{entrant: &entrant{choice: c}, leap: true} }

func hasChoice(field []*racer, c Choice) bool {
	return slices.ContainsFunc(field, func(r *racer) bool { return slices.Equal(r.choice, c) })
}

// above reports whether the gain is above zero with a chance of p.
func (r *racer) above(p float64) bool        { return r.gain-stats.T(p, r.df)*r.doubt > 0 }
func (r *racer) below(level, p float64) bool { return r.gain+stats.T(p, r.df)*r.doubt < level }

// race measures the field against at, drops racers as they fall behind, and
// returns those that are ahead, the one to move to first. Its levels of
// confidence only trade trials against missed gains; no claim rests on them.
func (t *tuner) race(ctx context.Context, stage string, at Choice, field []*racer) ([]*racer, error) {
	h, base := &heat{tuner: t, stage: stage}, &entrant{choice: at}
	looks := slices.Compact([]int{firstLook, (firstLook + t.Rounds) / 2, t.Rounds, 2 * t.Rounds})
	for i, rounds := range looks {
		entrants := []*entrant{base}
		for _, r := range field {
			entrants = append(entrants, r.entrant)
		}
		if err := h.advance(ctx, rounds, entrants); err != nil {
			return nil, err
		}
		if len(at.changed()) == 0 {
			if base.broken != nil {
				return nil, fmt.Errorf("today's settings, the first value of each list, don't run: %w", base.broken)
			}
			t.out.Today = base.measured
		} else if base.broken != nil {
			return nil, nil // the confirmation will find out which change is to blame
		}
		field = t.cull(base, field, rounds)
		sure := 0.995
		if i == len(looks)-1 {
			sure = 0.95
		}
		if len(field) == 0 || slices.ContainsFunc(field, func(r *racer) bool { return r.above(sure) && r.gain > t.Margin }) {
			return t.rank(field), nil
		}
	}
	return nil, nil
}

// cull estimates the racers' gains, and keeps those that may yet be worth a change.
func (t *tuner) cull(base *entrant, field []*racer, rounds int) (kept []*racer) {
	// Three rounds say little about one racer's noise, so each borrows from the field's.
	var variances []float64
	for _, r := range field {
		if steps := gains(base.measured, r.measured); len(steps) > 1 {
			variances = append(variances, math.Pow(stats.StdDev(steps), 2))
		}
	}
	for _, r := range field {
		steps := gains(base.measured, r.measured)
		fate := Fate{Kind: NoGain, Percent: summary.Paired(base.measured, r.measured, t.Margin, 1).Percent}
		n := float64(len(steps))
		r.gain, r.doubt, r.df = 0, math.Inf(1), 1
		if n > 1 {
			r.gain, r.df = stats.Mean(steps), (n-1)*min(2, float64(len(variances)))
			r.doubt = math.Sqrt((math.Pow(stats.StdDev(steps), 2) + stats.Median(variances)) / 2 / n)
		}
		why, visible := canGain(base.measured, r.measured)
		// One disturbed trial in three is no reason to give up.
		atDevice := func(t *results.Trial) bool { return t.Limit == results.LimitDUT }
		visible = visible || rounds < t.Rounds && slices.ContainsFunc(base.trials, atDevice)
		switch {
		case r.broken != nil:
			fate = Fate{Kind: Skipped, Reason: r.broken.Error()}
		case r.below(-t.Margin, 0.995):
			fate.Kind = Worse
		case !visible:
			t.out.Blind = why
		case r.below(t.Margin, 0.8):
		case rounds > firstLook && n > 1 && r.gain < 0:
		case rounds >= t.Rounds && rounds > firstLook && (r.gain < t.Margin || !r.above(0.75)):
		default:
			kept = append(kept, r)
		}
		if !r.leap {
			t.out.Fates[r.value] = fate
		}
	}
	return kept
}

// rank returns the racers that are probably ahead, best first. A leap leads
// only if it beats every single change, as it may carry changes that do nothing.
func (t *tuner) rank(field []*racer) []*racer {
	ahead := slices.DeleteFunc(field, func(r *racer) bool { return !r.above(0.9) || r.gain <= t.Margin })
	merit := func(r *racer) float64 {
		if r.leap {
			return r.gain - max(t.Margin, stats.T(0.95, r.df)*r.doubt)
		}
		return r.gain
	}
	slices.SortStableFunc(ahead, func(a, b *racer) int { return cmp.Compare(merit(b), merit(a)) })
	return ahead
}
