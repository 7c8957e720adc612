package bench

import (
	"cmp"
	"context"
	"fmt"

	"twice/internal/command/bisect"
	"twice/internal/command/explain"
)

// Conclude adds to a search's result what its verdict calls for, and completes
// the folder.
func (b *Bench) Conclude(ctx context.Context, result *bisect.Result) error {
	result.Dir = b.runner.Folder.Dir
	if result.Verdict != bisect.None {
		if err := cmp.Or(b.pointIntoMerge(ctx, result), b.profile(ctx, result)); err != nil {
			return err
		}
	}
	b.arrange(result)
	return b.runner.Finish("Bisection. " + result.Answer() + " The table pools all its rounds, " +
		"and revisions were measured at different times, so only the comparisons can be set side by side.")
}

// ConcludeSample completes the folder of revisions that were only sampled.
func (b *Bench) ConcludeSample() error {
	b.arrange(nil)
	return b.runner.Finish()
}

// pointIntoMerge says how to go on where the culprit is a merge.
func (b *Bench) pointIntoMerge(ctx context.Context, result *bisect.Result) error {
	if b.builder == nil || result.Verdict != bisect.Found {
		return nil
	}
	base, tip, err := b.builder.Repo.Branch(ctx, result.Commits[0], b.state.Revisions[result.Before].ID)
	if base != "" {
		result.Notes = append(result.Notes,
			fmt.Sprintf("It is a merge. To search the branch that it brought in, run again with --good %.12s --bad %.12s", base, tip))
	}
	return err
}

// profile probes the two revisions that the verdict rests on. A failure here
// costs the profile, not the verdict.
func (b *Bench) profile(ctx context.Context, result *bisect.Result) error {
	const rounds = 2
	if b.options.NoProfile || !b.runner.Measure.Kind.Frames {
		return nil
	}
	b.runner.Prober = &explain.Prober{NoTracing: true, Seed: b.runner.Seed}
	for ; b.probed < rounds; b.probed++ {
		if b.probed == 0 {
			fmt.Fprintln(b.progress, "Profiling", b.state.Revisions[result.After].Name, "and", b.state.Revisions[result.Before].Name)
		}
		if _, err := b.Round(ctx, []int{result.Before, result.After}); ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		} else if err != nil {
			result.Notes = append(result.Notes, fmt.Sprintf("Profiling failed: %v", err))
			break
		}
	}
	return nil
}

// arrange puts the manifest's cases in the history's order, and compares the
// culprit, if there is one, with its parent.
func (b *Bench) arrange(result *bisect.Result) {
	var order []string
	for _, r := range b.state.Revisions {
		order = append(order, r.Name)
	}
	baselines := map[string]string{}
	if result != nil && result.Versus != nil {
		baselines[order[result.After]] = result.Versus.Name
	}
	b.runner.Arrange(order, baselines)
}
