package cli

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
	"twice/internal/command/trend"
	"twice/internal/experiment"
)

const (
	imageKey   = "dut.image"
	rulesetKey = "dut.ruleset"
)

// filesOf returns the paths that a case names, by key.
func filesOf(c *experiment.Case) map[string]string {
	files := map[string]string{imageKey: c.Device.Image, rulesetKey: c.Device.Ruleset}
	for host, t := range c.Tuning {
		files[filesKey(host)] = t.Files
	}
	maps.DeleteFunc(files, func(_, path string) bool { return path == "" })
	return files
}

func filesKey(host string) string {
	if host == experiment.DUT {
		return "dut.files"
	}
	return "host." + host + ".files"
}

// withFiles returns a copy of a case with other paths for some keys.
func withFiles(base *experiment.Case, files map[string]string) *experiment.Case {
	c := *base
	c.Vars, c.Tuning = maps.Clone(c.Vars), maps.Clone(c.Tuning)
	c.Device.Image, c.Device.Ruleset = cmp.Or(files[imageKey], c.Device.Image), cmp.Or(files[rulesetKey], c.Device.Ruleset)
	for host, t := range c.Tuning {
		t.Files = cmp.Or(files[filesKey(host)], t.Files)
		c.Tuning[host] = t
	}
	return &c
}

// openImages takes the history from the axis dut.image.
func (b *bisection) openImages(context.Context) error {
	e := b.Experiment
	if !slices.ContainsFunc(e.Axes, func(a experiment.Axis) bool { return a.Key == imageKey && len(a.Values) > 1 }) {
		return fault.Inputf("%s: there is no history to search; give --repo and --good, or two or more images in dut.image, oldest first", e.Name)
	}
	if len(e.Axes) > 1 || b.chosenCase != "" {
		return fault.Inputf("%s: a search through images needs one case for each; leave dut.image as the only list, with no [[case]] and no --case", e.Name)
	}
	var revisions []bisect.Revision
	b.bases, b.avoid = map[string]*experiment.Case{}, map[string]bool{}
	for _, c := range e.Cases {
		id := e.Relative(c.Device.Image)
		if b.bases[id] != nil {
			return fault.Inputf("%s has %s twice; list each image once, oldest first", c.At(imageKey), id)
		}
		_, name, _ := strings.Cut(c.Name, "=")
		revisions, b.bases[id] = append(revisions, bisect.Revision{ID: id, Name: name}), c
	}
	var problems []error
	find := func(flag, name string) int {
		path, _ := filepath.Abs(name)
		i := slices.IndexFunc(revisions, func(r bisect.Revision) bool {
			image, _ := filepath.Abs(b.bases[r.ID].Device.Image)
			return name == r.ID || name == r.Name || path == image
		})
		if i < 0 {
			problems = append(problems, fault.Inputf("--%s %q is not in dut.image; name one of its images, such as %s, or give --repo", flag, name, revisions[0].Name))
		}
		return max(i, 0)
	}
	for _, name := range commaList(b.skip) {
		b.avoid[revisions[find("skip", name)].ID] = true
	}
	if b.resumed != "" {
		return errors.Join(problems...)
	}
	first, last := find("good", cmp.Or(b.good, revisions[0].ID)), find("bad", cmp.Or(b.bad, revisions[len(revisions)-1].ID))
	if len(problems) == 0 && first >= last {
		return fault.Inputf("--good must come before --bad in dut.image, also in a search for a gain")
	}
	b.state.Revisions = revisions[first:max(first, last+1)]
	return errors.Join(problems...)
}

// openRepo takes the history from git, and readies the builds.
func (b *bisection) openRepo(ctx context.Context) error {
	base, err := b.onlyCase()
	if err != nil {
		return err
	}
	repo, err := revision.Open(ctx, cmp.Or(b.state.Repo, b.repo))
	if err != nil {
		return err
	}
	b.bases, b.avoid = map[string]*experiment.Case{"": base}, map[string]bool{}
	for _, name := range commaList(b.skip) {
		id, err := repo.Resolve(ctx, name)
		if err != nil {
			return err
		}
		b.avoid[id] = true
	}
	for _, path := range append(commaList(b.keep), cmp.Or(b.image, ".")) {
		if !filepath.IsLocal(path) {
			return fault.Inputf("%q lies outside a revision's tree; give --image and --keep relative to the top of the repository", path)
		}
	}
	if b.resumed == "" {
		if err := b.readHistory(ctx, repo, base); err != nil {
			return err
		}
	}
	// A build may take an hour, so what the lab refuses comes first. A guest looks into its image.
	if b.Lab.Info().Kind != "guest" {
		if err := b.Check([]*experiment.Case{withFiles(base, map[string]string{imageKey: b.image})}); err != nil {
			return err
		}
	}
	keep := slices.AppendSeq(commaList(b.keep), maps.Values(b.state.Follow))
	for i := range keep {
		keep[i] = filepath.Clean(keep[i])
	}
	if b.keep == "" && b.state.Follow[imageKey] == "" || slices.Contains(keep, ".") {
		keep = []string{"."}
	}
	b.builder = &revision.Builder{
		Recipe: revision.Recipe{Command: b.build, Keep: keep},
		Repo:   repo, Cache: b.state.Cache, Timeout: b.buildTimeout, Progress: b.progress,
	}
	return nil
}

func (b *bisection) onlyCase() (*experiment.Case, error) {
	e := b.Experiment
	var names []string
	for _, c := range e.Cases {
		if c.Name == b.chosenCase || b.chosenCase == "" && len(e.Cases) == 1 {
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
func (b *bisection) readHistory(ctx context.Context, repo *revision.Repo, base *experiment.Case) error {
	history, err := repo.History(ctx, b.good, cmp.Or(b.bad, "HEAD"))
	if err != nil {
		return err
	}
	b.state = bisectState{Repo: repo.Dir, Follow: map[string]string{}}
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
		if atGood || atBad || b.build != "" { // which may make it
			b.state.Follow[key] = rel
		}
	}
	if b.image != "" {
		b.state.Follow[imageKey] = b.image
	}
	if len(b.state.Follow) == 0 && len(b.stepHosts(base)) == 0 {
		return fault.Inputf("%s: nothing in it depends on the revision; name a file that git tracks in %s as dut.ruleset, use $TWICE_TREE in a step, or give --image", b.Experiment.Name, repo.Dir)
	}
	for _, key := range slices.Sorted(maps.Keys(b.state.Follow)) {
		fmt.Fprintf(b.progress, "%s is each revision's %s\n", key, b.state.Follow[key])
	}
	cache := b.cache
	if cache == "" {
		if cache, err = os.UserCacheDir(); err != nil {
			return fault.Inputf("there is no place for builds (%w); name one with --cache", err)
		}
		cache = filepath.Join(cache, "twice", "bisect")
	}
	b.state.Cache, err = filepath.Abs(cache)
	return err
}

// stepHosts returns the hosts that run a command of the user's.
func (b *bisection) stepHosts(c *experiment.Case) []string {
	hosts := slices.Collect(maps.Keys(c.Steps))
	if b.Measure.Command.Run != "" {
		hosts = append(hosts, b.Measure.Command.Host)
	}
	return hosts
}

// caseOf returns the case of a revision, which it builds if need be.
func (b *bisection) caseOf(ctx context.Context, i int) (c *experiment.Case, err error) {
	r := b.state.Revisions[i]
	switch {
	case b.cases[i] != nil:
		return b.cases[i], nil
	case b.avoid[r.ID]:
		return nil, &bisect.Unusable{Revision: i, Reason: "--skip names it"}
	case b.builder != nil:
		c, err = b.built(ctx, r.ID)
	case b.bases[r.ID] == nil:
		err = fault.Inputf("%s is no longer in dut.image; restore it, or start again", r.ID)
	default:
		c = withFiles(b.bases[r.ID], nil)
	}
	if broken, ok := errors.AsType[*revision.Broken](err); ok {
		return nil, &bisect.Unusable{Revision: i, Reason: broken.Reason}
	} else if err != nil {
		return nil, err
	}
	c.Name, c.Baseline, c.Vars["TWICE_REVISION"] = r.Name, "", r.ID
	c.Settings = map[string]any{trend.RevisionKey: r.Name, trend.PositionKey: i}
	if i > 0 {
		c.Baseline = b.state.Revisions[0].Name
	}
	b.cases[i] = c
	return c, nil
}

// built returns the case with a commit's files in it.
func (b *bisection) built(ctx context.Context, id string) (*experiment.Case, error) {
	tree, err := b.builder.Build(ctx, id)
	if err != nil {
		return nil, err
	}
	for _, rel := range slices.AppendSeq(commaList(b.keep), maps.Values(b.state.Follow)) {
		if !present(filepath.Join(tree, rel)) {
			return nil, &revision.Broken{Reason: "its tree has no " + rel}
		}
	}
	files := map[string]string{}
	for key, rel := range b.state.Follow {
		files[key] = filepath.Join(tree, rel)
	}
	c := withFiles(b.bases[""], files)
	switch {
	case b.keep == "" && b.state.Follow[imageKey] != "": // an image alone is not worth sending again
	case b.Lab.Info().Kind == "local": // whose hosts see this machine's files
		c.Vars["TWICE_TREE"] = tree
	default:
		c.Trees = map[string]string{}
		for _, host := range b.stepHosts(c) {
			c.Trees[host] = tree
		}
	}
	return c, nil
}
