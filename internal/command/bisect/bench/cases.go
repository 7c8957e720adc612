package bench

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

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
	c.Device.Image = cmp.Or(files[imageKey], c.Device.Image)
	c.Device.Ruleset = cmp.Or(files[rulesetKey], c.Device.Ruleset)
	for host, t := range c.Tuning {
		t.Files = cmp.Or(files[filesKey(host)], t.Files)
		c.Tuning[host] = t
	}
	return &c
}

// stepHosts returns the hosts that run a command of the user's.
func (b *Bench) stepHosts(c *experiment.Case) []string {
	hosts := slices.Collect(maps.Keys(c.Steps))
	if b.runner.Measure.Command.Run != "" {
		hosts = append(hosts, b.runner.Measure.Command.Host)
	}
	return hosts
}

// caseOf returns the case of a revision, which it builds if need be.
func (b *Bench) caseOf(ctx context.Context, i int) (c *experiment.Case, err error) {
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
func (b *Bench) built(ctx context.Context, id string) (*experiment.Case, error) {
	tree, err := b.builder.Build(ctx, id)
	if err != nil {
		return nil, err
	}
	for _, rel := range slices.AppendSeq(slices.Clone(b.options.Keep), maps.Values(b.state.Follow)) {
		if _, err := os.Stat(filepath.Join(tree, rel)); err != nil {
			return nil, &revision.Broken{Reason: "its tree has no " + rel}
		}
	}
	files := map[string]string{}
	for key, rel := range b.state.Follow {
		files[key] = filepath.Join(tree, rel)
	}
	c := withFiles(b.bases[""], files)
	switch {
	case len(b.options.Keep) == 0 && b.state.Follow[imageKey] != "": // an image alone is not worth sending again
	case b.runner.Lab.Info().Namespaces: // whose hosts see this machine's files
		c.Vars["TWICE_TREE"] = tree
	default:
		c.Trees = map[string]string{}
		for _, host := range b.stepHosts(c) {
			c.Trees[host] = tree
		}
	}
	return c, nil
}
