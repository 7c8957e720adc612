package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"twice/internal/base/fault"
	"twice/internal/command/bisect"
	"twice/internal/command/bisect/revision"
	"twice/internal/experiment"
)

// openImages takes the history from the axis dut.image.
func (b *Bench) openImages(context.Context) error {
	e := b.runner.Experiment
	if !slices.ContainsFunc(e.Axes, func(a experiment.Axis) bool { return a.Key == imageKey && len(a.Values) > 1 }) {
		return fault.Inputf("%s: there is no history to search; "+
			"give --repo and --good, or two or more images in dut.image, oldest first", e.Name)
	}
	if len(e.Axes) > 1 || b.options.Case != "" {
		return fault.Inputf("%s: a search through images needs one case for each; "+
			"leave dut.image as the only list, with no [[case]] and no --case", e.Name)
	}
	var revisions []bisect.Revision
	b.bases, b.avoid = map[string]*experiment.Case{}, map[string]bool{}
	for _, c := range e.Cases {
		id := e.Relative(c.Device.Image)
		if b.bases[id] != nil {
			return fault.Inputf("%s has %s twice; list each image once, oldest first", c.At(imageKey), id)
		}
		_, name, _ := strings.Cut(c.Name, "=")
		revisions = append(revisions, bisect.Revision{ID: id, Name: name})
		b.bases[id] = c
	}
	var problems []error
	find := func(flag, name string) int {
		path, _ := filepath.Abs(name)
		i := slices.IndexFunc(revisions, func(r bisect.Revision) bool {
			image, _ := filepath.Abs(b.bases[r.ID].Device.Image)
			return name == r.ID || name == r.Name || path == image
		})
		if i < 0 {
			problems = append(problems, fault.Inputf("--%s %q is not in dut.image; name one of its images, such as %s, or give --repo",
				flag, name, revisions[0].Name))
		}
		return max(i, 0)
	}
	for _, name := range b.options.Skip {
		b.avoid[revisions[find("skip", name)].ID] = true
	}
	if b.options.Resumed != "" {
		return errors.Join(problems...)
	}
	first := find("good", cmp.Or(b.options.Good, revisions[0].ID))
	last := find("bad", cmp.Or(b.options.Bad, revisions[len(revisions)-1].ID))
	if len(problems) == 0 && first >= last {
		return fault.Inputf("--good must come before --bad in dut.image, also in a search for a gain")
	}
	b.state.Revisions = revisions[first:max(first, last+1)]
	return errors.Join(problems...)
}

// openRepo takes the history from git, and readies the builds.
func (b *Bench) openRepo(ctx context.Context) error {
	base, err := b.onlyCase()
	if err != nil {
		return err
	}
	repo, err := revision.Open(ctx, cmp.Or(b.state.Repo, b.options.Repo))
	if err != nil {
		return err
	}
	b.bases, b.avoid = map[string]*experiment.Case{"": base}, map[string]bool{}
	for _, name := range b.options.Skip {
		id, err := repo.Resolve(ctx, name)
		if err != nil {
			return err
		}
		b.avoid[id] = true
	}
	for _, path := range append(slices.Clone(b.options.Keep), cmp.Or(b.options.Image, ".")) {
		if !filepath.IsLocal(path) {
			return fault.Inputf("%q lies outside a revision's tree; give --image and --keep relative to the top of the repository", path)
		}
	}
	if b.options.Resumed == "" {
		if err := b.readHistory(ctx, repo, base); err != nil {
			return err
		}
	}
	// A build may take an hour, so what the lab refuses comes first. A guest looks into its image.
	if !b.runner.Lab.Info().Boots {
		if err := b.runner.Check([]*experiment.Case{withFiles(base, map[string]string{imageKey: b.options.Image})}); err != nil {
			return err
		}
	}
	keep := slices.AppendSeq(slices.Clone(b.options.Keep), maps.Values(b.state.Follow))
	for i := range keep {
		keep[i] = filepath.Clean(keep[i])
	}
	if len(b.options.Keep) == 0 && b.state.Follow[imageKey] == "" || slices.Contains(keep, ".") {
		keep = []string{"."}
	}
	b.builder = &revision.Builder{
		Recipe: revision.Recipe{Command: b.options.Build, Keep: keep},
		Repo:   repo, Cache: b.state.Cache, Timeout: b.options.BuildTimeout, Progress: b.progress,
	}
	return nil
}

func (b *Bench) onlyCase() (*experiment.Case, error) {
	e := b.runner.Experiment
	var names []string
	for _, c := range e.Cases {
		if c.Name == b.options.Case || b.options.Case == "" && len(e.Cases) == 1 {
			return c, nil
		}
		names = append(names, fmt.Sprintf("%q", c.Name))
	}
	if len(names) > 10 {
		names = append(names[:10], "...")
	}
	return nil, fault.Inputf("%s: a bisection follows one case; choose it with --case from %s", e.Name, strings.Join(names, ", "))
}

// readHistory fixes the revisions, and which files are taken from each.
func (b *Bench) readHistory(ctx context.Context, repo *revision.Repo, base *experiment.Case) error {
	history, err := repo.History(ctx, b.options.Good, cmp.Or(b.options.Bad, "HEAD"))
	if err != nil {
		return err
	}
	b.state = state{Repo: repo.Dir, Follow: map[string]string{}}
	for _, c := range history {
		b.state.Revisions = append(b.state.Revisions, bisect.Revision{ID: c.ID, Name: c.ID[:12], Subject: c.Subject})
	}
	for key, path := range filesOf(base) {
		rel, inside := repo.Inside(path)
		if !inside {
			continue
		}
		atGood, goodErr := repo.Tracks(ctx, history[0].ID, rel)
		atBad, badErr := repo.Tracks(ctx, history[len(history)-1].ID, rel)
		if err := cmp.Or(goodErr, badErr); err != nil {
			return err
		}
		if atGood || atBad || b.options.Build != "" { // which may make it
			b.state.Follow[key] = rel
		}
	}
	if b.options.Image != "" {
		b.state.Follow[imageKey] = b.options.Image
	}
	if len(b.state.Follow) == 0 && len(b.stepHosts(base)) == 0 {
		return fault.Inputf("%s: nothing in it depends on the revision; name a file that git tracks in %s as dut.ruleset, "+
			"use $TWICE_TREE in a step, or give --image", b.runner.Experiment.Name, repo.Dir)
	}
	for _, key := range slices.Sorted(maps.Keys(b.state.Follow)) {
		fmt.Fprintf(b.progress, "%s is each revision's %s\n", key, b.state.Follow[key])
	}
	cache := b.options.Cache
	if cache == "" {
		if cache, err = os.UserCacheDir(); err != nil {
			return fault.Inputf("there is no place for builds (%w); name one with --cache", err)
		}
		cache = filepath.Join(cache, "twice", "bisect")
	}
	b.state.Cache, err = filepath.Abs(cache)
	return err
}
