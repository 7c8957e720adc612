package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/shell"
	"twice/internal/command/bisect"
	"twice/internal/command/explain"
	"twice/internal/command/trend"
	"twice/internal/trial/runner"
)

// bisectFlags are the flags of bisect beside those of every session.
type bisectFlags struct {
	repo, good, bad, skip     string
	build, image, keep, cache string
	buildTimeout              time.Duration
	chosenCase, resumed       string
	sample                    int
	noProfile                 bool
}

func bisectCommands() []*cobra.Command { return []*cobra.Command{bisectCommand()} }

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
			if len(args) == 0 && f.resumed == "" {
				return errors.New("name an experiment file")
			}
			return cobra.MaximumNArgs(1)(cmd, args)
		},
	}
	shared, flags := addSessionFlags(cmd), cmd.Flags()
	flags.StringVar(&f.repo, "repo", "", "the git repository's `DIR`")
	flags.StringVar(&f.good, "good", "", "the older end: a `REV`, or without --repo an image (default there: the first)")
	flags.StringVar(&f.bad, "bad", "", "the newer end: a `REV` (default: HEAD), or an image (default: the last)")
	flags.StringVar(&f.build, "build", "", "build each revision with this `COMMAND`, in the top of its tree")
	flags.StringVar(&f.image, "image", "", "boot this `PATH` in each revision's tree as dut.image")
	flags.StringVar(&f.keep, "keep", "", "the `PATHS`, with commas, that make up $TWICE_TREE (default: all, or with an image only that)")
	flags.StringVar(&f.cache, "cache", "", "keep builds in this `DIR` (default: twice/bisect in the user's cache)")
	flags.DurationVar(&f.buildTimeout, "build-timeout", 6*time.Hour, "skip a revision whose build takes longer")
	flags.StringVar(&f.skip, "skip", "", "never measure these `REVS`, with commas")
	flags.StringVar(&f.chosenCase, "case", "", "of several cases, bisect the one with this `NAME`")
	flags.IntVar(&f.sample, "sample", 0, "in place of a search, measure `N` evenly spaced revisions and find their change points")
	flags.IntVar(&shared.rounds, "rounds", 0, "in place of measure.rounds")
	flags.BoolVar(&f.noProfile, "no-profile", false, "don't profile the culprit and its parent")
	flags.StringVar(&f.resumed, "resume", "", "continue the interrupted search in this `DIR`")
	flags.Lookup("skip-unsupported").Hidden = true // what the lab lacks is never held against a revision
	for _, fixed := range []string{"out", "seed", "rounds", "duration", "repo", "good", "bad", "build", "image", "keep", "cache", "case", "sample"} {
		cmd.MarkFlagsMutuallyExclusive("resume", fixed)
	}

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		name := cmp.Or(args...)
		if f.resumed != "" {
			if name, err = recall(cmd, f.resumed, name); err != nil {
				return err
			}
		}
		if err := f.check(cmd); err != nil {
			return err
		}
		s, err := openSession(cmd, shared, name, func(o *runner.Options) error {
			m := &o.Experiment.Measure
			o.SkipUnsupported, m.Precision, m.Rounds = false, 0, cmp.Or(m.Rounds, 8)
			return nil
		})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		b := &bisection{session: s, bisectFlags: f}
		if err := b.open(cmd.Context()); err != nil {
			return err
		}
		return b.run()
	}
	return cmd
}

func (f *bisectFlags) check(cmd *cobra.Command) error {
	for _, name := range []string{"build", "image", "keep", "cache", "build-timeout"} {
		if cmd.Flags().Changed(name) && f.repo == "" {
			return fault.Inputf("--%s is for the revisions of a repository; name that with --repo", name)
		}
	}
	switch {
	case f.repo != "" && f.good == "":
		return fault.Inputf("--repo needs --good, a commit from before the change")
	case cmd.Flags().Changed("sample") && (f.sample < 2 || f.sample > trend.MaxRevisions):
		return fault.Inputf("--sample %d is impossible; give 2 to %d", f.sample, trend.MaxRevisions)
	case f.buildTimeout <= 0:
		return fault.Inputf("--build-timeout %v is impossible; give a time such as 2h", f.buildTimeout)
	}
	return nil
}

// run searches or samples, and shows the result.
func (b *bisection) run() error {
	job := bisect.Job{
		Revisions: b.state.Revisions, Rounds: b.Measure.Rounds, Margin: b.Measure.Margin, Past: b.past,
		Progress: func(line string) { fmt.Fprintln(b.progress, line) },
	}
	b.progress.start(0, 0)
	work := b.search
	if b.sample > 0 {
		work = b.series
	}
	err := work(job)
	if err != nil && !b.Folder.Manifest.Complete {
		b.progress.stop()
		fmt.Fprintf(b.progress, "There is no verdict yet. Continue with: twice bisect --resume %s\n", shell.Quote(b.Folder.Dir))
	}
	return err
}

func (b *bisection) search(job bisect.Job) error {
	fmt.Fprintf(b.progress, "Checking the ends of %d revisions\n", len(job.Revisions))
	result, err := job.Run(b.cmd.Context(), b)
	if err != nil {
		return err
	}
	if result.Dir = b.Folder.Dir; result.Verdict != bisect.None {
		if err := cmp.Or(b.pointIntoMerge(result), b.profile(result)); err != nil {
			return err
		}
	}
	b.arrange(result)
	if err := b.finish("Bisection. " + result.Answer() + " The table pools all its rounds, and revisions were measured at different times, so only the comparisons can be set side by side."); err != nil {
		return err
	}
	sum, err := b.summarize()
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
	var asJSON bytes.Buffer
	if err := printJSON(&asJSON, result); err != nil {
		return err
	}
	shown := result.Text()
	if b.flags.json {
		shown = asJSON.String()
	}
	_, err = fmt.Fprint(b.cmd.OutOrStdout(), shown)
	fmt.Fprintln(b.progress, "Report:", filepath.Join(b.Folder.Dir, "report.html"))
	return errors.Join(err, b.Folder.WriteFile("bisect.json", asJSON.Bytes()))
}

// pointIntoMerge says how to go on where the culprit is a merge.
func (b *bisection) pointIntoMerge(result *bisect.Result) error {
	if b.builder == nil || result.Verdict != bisect.Found {
		return nil
	}
	base, tip, err := b.builder.Repo.Branch(b.cmd.Context(), result.Commits[0], b.state.Revisions[result.Before].ID)
	if base != "" {
		result.Notes = append(result.Notes, fmt.Sprintf("It is a merge. To search the branch that it brought in, run again with --good %.12s --bad %.12s", base, tip))
	}
	return err
}

// profile probes the two revisions that the verdict rests on. A failure here
// costs the profile, not the verdict.
func (b *bisection) profile(result *bisect.Result) error {
	const rounds = 2
	if b.noProfile || !b.Measure.SendsFrames() {
		return nil
	}
	ctx := b.cmd.Context()
	b.Prober = &explain.Prober{NoTracing: true, Seed: b.Seed}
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

// series is --sample: it measures revisions all along the history, for trend.
func (b *bisection) series(job bisect.Job) error {
	fmt.Fprintf(b.progress, "Measuring %d of %d revisions in %d rounds\n", min(b.sample, len(job.Revisions)), len(job.Revisions), job.Rounds)
	skipped, err := job.Sample(b.cmd.Context(), b, b.sample)
	if err != nil {
		return err
	}
	b.arrange(nil)
	if err := b.finish(""); err != nil {
		return err
	}
	if _, err := b.summarize(); err != nil {
		return err
	}
	r, err := trend.Load([]string{b.Folder.Dir}, trend.Options{})
	if err != nil {
		return err
	}
	for _, s := range skipped {
		r.Notes = append(r.Notes, s.String())
	}
	r.Analyze(job.Margin)
	return showTrend(b.cmd, r, b.Experiment.Title, filepath.Join(b.Folder.Dir, "trend.html"), b.flags.json)
}
