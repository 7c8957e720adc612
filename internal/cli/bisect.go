package cli

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/command/bisect/bench"
	"twice/internal/command/trend"
	"twice/internal/trial/runner"
)

// bisectFlags are the flags of bisect beside those of every session.
type bisectFlags struct {
	bench.Options
	skip, keep string // with commas
	sample     int
}

func bisectCommand() *cobra.Command {
	var f bisectFlags
	cmd := &cobra.Command{
		Use:   "bisect FILE [--repo DIR --good REV --bad REV]",
		Short: "Find the commit or image that changed the result",
		Long: `Bisect checks that the two ends differ, measures revisions between them side by
side with both, and confirms the culprit against its parent. It answers found,
range or none, and skips revisions that don't build, boot or load.

A dut.ruleset, dut.files or dut.image inside the repository is taken from each
revision, and steps get $TWICE_REVISION and $TWICE_TREE. Builds run in a work tree
of their own and are cached; your checkout is never touched. Without --repo, the
history is the list or glob in dut.image.`,
		Example: `  twice bisect rules.toml --repo . --good v1.4 --bad HEAD
  twice bisect plain.toml --lab vm.toml --repo ~/linux --good v6.11 --bad v6.12 \
      --build 'make defconfig && make -j8 bzImage' --image arch/x86/boot/bzImage
  twice bisect images.toml --lab lab.toml --sample 10
  twice bisect --resume results/2026-03-01-220000-rules`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && f.Resumed == "" {
				return errors.New("name an experiment file")
			}
			return cobra.MaximumNArgs(1)(cmd, args)
		},
	}
	shared, flags := addSessionFlags(cmd), cmd.Flags()
	flags.StringVar(&f.Repo, "repo", "", "the git repository's `DIR`")
	flags.StringVar(&f.Good, "good", "", "the older end: a `REV`, or without --repo an image (default there: the first)")
	flags.StringVar(&f.Bad, "bad", "", "the newer end: a `REV` (default: HEAD), or an image (default: the last)")
	flags.StringVar(&f.Build, "build", "", "build each revision with this `COMMAND`, in the top of its tree")
	flags.StringVar(&f.Image, "image", "", "boot this `PATH` in each revision's tree as dut.image")
	flags.StringVar(&f.keep, "keep", "", "the `PATHS`, with commas, that make up $TWICE_TREE (default: all, or with an image only that)")
	flags.StringVar(&f.Cache, "cache", "", "keep builds in this `DIR` (default: twice/bisect in the user's cache)")
	flags.DurationVar(&f.BuildTimeout, "build-timeout", 6*time.Hour, "skip a revision whose build takes longer")
	flags.StringVar(&f.skip, "skip", "", "never measure these `REVS`, with commas")
	flags.StringVar(&f.Case, "case", "", "of several cases, bisect the one with this `NAME`")
	flags.IntVar(&f.sample, "sample", 0, "in place of a search, measure `N` evenly spaced revisions and find their change points")
	flags.IntVar(&shared.rounds, "rounds", 0, "in place of measure.rounds")
	flags.BoolVar(&f.NoProfile, "no-profile", false, "don't profile the culprit and its parent")
	flags.StringVar(&f.Resumed, "resume", "", "continue the interrupted search in this `DIR`")
	flags.Lookup("skip-unsupported").Hidden = true // what the lab lacks is never held against a revision
	for _, fixed := range []string{"out", "seed", "rounds", "duration", "repo", "good", "bad", "build", "image", "keep", "cache", "case", "sample"} {
		cmd.MarkFlagsMutuallyExclusive("resume", fixed)
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		name := cmp.Or(args...)
		if f.Resumed != "" {
			if name, err = shared.recall(cmd, f.Resumed, name); err != nil {
				return err
			}
		}
		if err := f.check(cmd); err != nil {
			return err
		}
		s, err := openSession(cmd, shared, name, func(o *runner.Options) error {
			m := &o.Experiment.Measure
			m.Precision, m.Rounds = 0, cmp.Or(m.Rounds, 8)
			o.SkipUnsupported = false
			return nil
		})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		return s.bisect(f)
	}
	return cmd
}

func (f *bisectFlags) check(cmd *cobra.Command) error {
	for _, name := range []string{"build", "image", "keep", "cache", "build-timeout"} {
		if cmd.Flags().Changed(name) && f.Repo == "" {
			return fault.Inputf("--%s is for the revisions of a repository; name that with --repo", name)
		}
	}
	switch {
	case f.Repo != "" && f.Good == "":
		return fault.Inputf("--repo needs --good, a commit from before the change")
	case cmd.Flags().Changed("sample") && (f.sample < 2 || f.sample > trend.MaxRevisions):
		return fault.Inputf("--sample %d is impossible; give 2 to %d", f.sample, trend.MaxRevisions)
	case f.BuildTimeout <= 0:
		return fault.Inputf("--build-timeout %v is impossible; give a time such as 2h", f.BuildTimeout)
	}
	return nil
}

// bisect searches or samples, and shows the result.
func (s *session) bisect(f bisectFlags) error {
	isComma := func(r rune) bool { return r == ',' }
	f.Skip, f.Keep = strings.FieldsFunc(f.skip, isComma), strings.FieldsFunc(f.keep, isComma)
	b, err := bench.Open(s.cmd.Context(), s.Runner, f.Options, s.progress)
	if err == nil {
		err = s.beginOrResume(f.Resumed)
	}
	if err == nil {
		err = b.Start()
	}
	if err != nil {
		return err
	}
	s.progress.start(0, 0)
	if f.sample > 0 {
		err = s.sampleRevisions(b, f.sample)
	} else {
		err = s.searchRevisions(b)
	}
	if err != nil && !s.Folder.Manifest.Complete {
		s.progress.stop()
		fmt.Fprintf(s.progress, "There is no verdict yet. Continue with: twice bisect --resume %s\n", shell.Quote(s.Folder.Dir))
	}
	return err
}

func (s *session) searchRevisions(b *bench.Bench) error {
	ctx, job := s.cmd.Context(), b.Job()
	fmt.Fprintf(s.progress, "Checking the ends of %d revisions\n", len(job.Revisions))
	result, err := job.Run(ctx, b)
	if err != nil {
		return err
	}
	if err := b.Conclude(ctx, result); err != nil {
		return err
	}
	sum, err := s.summarize()
	if err != nil {
		return err
	}
	if c := sum.Case(job.Revisions[result.After].Name); result.Versus != nil && c != nil && c.Versus != nil {
		result.Versus.Functions = c.Versus.Functions
		if c.Profile != nil && len(c.Profile.Missing) > 0 {
			m := c.Profile.Missing[0]
			result.Notes = append(result.Notes, fmt.Sprintf("No %s: %s.", m.What, m.Reason))
		}
	}
	err = s.publish("bisect.json", result)
	fmt.Fprintln(s.progress, "Report:", filepath.Join(s.Folder.Dir, "report.html"))
	return err
}

// sampleRevisions is --sample: it measures revisions all along the history, for trend.
func (s *session) sampleRevisions(b *bench.Bench, n int) error {
	job := b.Job()
	fmt.Fprintf(s.progress, "Measuring %d of %d revisions in %d rounds\n", min(n, len(job.Revisions)), len(job.Revisions), job.Rounds)
	skipped, err := job.Sample(s.cmd.Context(), b, n)
	if err != nil {
		return err
	}
	if err := b.ConcludeSample(); err != nil {
		return err
	}
	if _, err := s.summarize(); err != nil {
		return err
	}
	r, err := trend.Load([]string{s.Folder.Dir}, trend.Options{})
	if err != nil {
		return err
	}
	for _, skip := range skipped {
		r.Notes = append(r.Notes, skip.String())
	}
	r.Analyze(job.Margin)
	return showTrend(s.cmd, r, s.Experiment.Title, filepath.Join(s.Folder.Dir, "trend.html"), s.flags.json)
}
