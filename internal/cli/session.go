package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"twice/internal/base/fault"
	"twice/internal/base/interrupt"
	"twice/internal/base/textfile"
	"twice/internal/experiment"
	"twice/internal/experiment/study"
	"twice/internal/lab/local"
	"twice/internal/report"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/trial/runner"
)

// sessionFlags are the flags of every command that measures.
type sessionFlags struct {
	lab, out string
	seed     uint64
	json     bool
	rounds   int
	duration time.Duration

	skipUnsupported, sharedCore, hostWide bool
	anyDestination, defaultRoute          bool

	// Set by the command, not by a flag.
	choices bool   // don't expand the axes
	untyped bool   // read the file as the first release did, whose run this resumes
	dryRun  bool   // touch no host
	outFlag string // the name of the flag for out
	text    []byte // the experiment, in place of a file
}

func addSessionFlags(cmd *cobra.Command) *sessionFlags {
	f, flags := new(sessionFlags), cmd.Flags()
	flags.StringVar(&f.lab, "lab", "", "the lab `FILE`; without it, a lab of namespaces on this machine")
	f.addLocal(cmd, "out")
	flags.BoolVar(&f.json, "json", false, "print the result as JSON")
	flags.DurationVar(&f.duration, "duration", 0, "in place of measure.duration")
	flags.BoolVar(&f.skipUnsupported, "skip-unsupported", false, "leave out cases that the lab can't run, as a study does")
	flags.BoolVar(&f.hostWide, "host-wide", false, "in the local lab, allow sysctls that change the whole machine during a trial")
	flags.BoolVar(&f.anyDestination, "any-destination", false, "allow destinations outside 198.18.0.0/15 and 2001:2::/48")
	flags.BoolVar(&f.defaultRoute, "default-route", false, "allow a source's port that carries its default route")
	return f
}

// addLocal adds the flags that a command has even if it knows only the local lab.
func (f *sessionFlags) addLocal(cmd *cobra.Command, outFlag string) {
	f.outFlag = outFlag
	cmd.Flags().StringVar(&f.out, outFlag, "", "write the results to this new `DIR` (default: a new one under results/)")
	cmd.Flags().Uint64Var(&f.seed, "seed", 0, "the seed of the shuffled order (default: a random one, which is recorded)")
	cmd.Flags().BoolVar(&f.sharedCore, "shared-core", false, "in the local lab, forward on the generator's core even as root")
}

// session is an experiment in a lab, with a runner and a progress bar.
type session struct {
	*runner.Runner
	flags    *sessionFlags
	cmd      *cobra.Command
	progress *progress
	sources  map[string]string
	unwatch  func() bool
}

// studyPrefix marks a study among a manifest's sources.
const studyPrefix = "study:"

// readExperiment reads a file or, where there is none of that name, a study.
func (f *sessionFlags) readExperiment(name string) (e *experiment.Experiment, source string, err error) {
	studyName, forced := strings.CutPrefix(name, studyPrefix)
	text, isStudy := study.Text(studyName)
	info, missing := os.Stat(name)
	switch {
	case f.text != nil:
		text = f.text
	case isStudy && (forced || missing != nil || info.IsDir()):
		name, source = studyName, studyPrefix+studyName
	case missing != nil && !strings.ContainsAny(name, "./"):
		return nil, "", fault.Inputf("%s: no such file or study; %s", name, studyHint(name))
	default:
		if text, err = textfile.Read(name, experiment.MaxFile); err != nil {
			return nil, "", err
		}
		if source, err = filepath.Abs(name); err != nil {
			return nil, "", err
		}
	}
	parse := experiment.Parse
	if f.choices {
		parse = experiment.ParseChoices
	} else if f.untyped {
		parse = experiment.ParseUntyped
	}
	e, err = parse(name, filepath.Dir(name), text)
	return e, source, err
}

// override applies the flags that stand in for the file's settings.
func (f *sessionFlags) override(cmd *cobra.Command, m *experiment.Measure) error {
	if cmd.Flags().Changed("rounds") {
		if f.rounds < 1 || f.rounds > experiment.MaxRounds {
			return fault.Inputf("--rounds %d is impossible; give 1 to %d", f.rounds, experiment.MaxRounds)
		}
		m.Rounds, m.Precision = f.rounds, 0
	}
	if cmd.Flags().Changed("duration") {
		if f.duration < experiment.MinDuration || f.duration > experiment.MaxDuration {
			return fault.Inputf("--duration %v is impossible; give %v to 24h", f.duration, experiment.MinDuration)
		}
		m.Duration, m.RFC2544 = f.duration, false
	}
	if !cmd.Flags().Changed("seed") {
		f.seed = uint64(rand.Uint32()) // short to type, and exact in JSON
	}
	return nil
}

// becomePrivileged returns nil where this process may build a lab. Otherwise the whole
// command runs again inside a user namespace, and the error is its exit status.
func becomePrivileged(cmd *cobra.Command) error {
	if local.Privileged() {
		return nil
	}
	status, err := local.Reexec(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr())
	return cmp.Or[error](err, exitStatus(status))
}

// openSession reads the experiment and the lab, and touches no host yet. adjust,
// which may be nil, has the last word on the runner's options.
func openSession(cmd *cobra.Command, f *sessionFlags, name string, adjust func(*runner.Options) error) (_ *session, err error) {
	s := &session{flags: f, cmd: cmd, sources: map[string]string{}, progress: newProgress(cmd.ErrOrStderr())}
	o := runner.Options{
		AnyDestination: f.anyDestination, DefaultRouteOK: f.defaultRoute,
		RoundsFor: roundsFor, Progress: s.trialEnded,
	}
	var labErr error
	if f.lab != "" {
		o.LabFile, labErr = loadLab(cmd, f.lab)
		s.sources["lab"], _ = filepath.Abs(f.lab)
	}
	if labErr == nil && builtHere(o.LabFile) && !f.dryRun {
		if err := becomePrivileged(cmd); err != nil {
			return nil, err
		}
	}
	var source string
	o.Experiment, err = interrupt.Value(cmd.Context(), func() (e *experiment.Experiment, err error) {
		e, source, err = f.readExperiment(name)
		return e, err
	})
	if err = errors.Join(err, labErr); err != nil {
		return nil, err
	}
	s.sources["experiment"] = source
	if err := f.override(cmd, &o.Experiment.Measure); err != nil {
		return nil, err
	}
	o.Seed = f.seed
	o.SkipUnsupported = f.skipUnsupported || strings.HasPrefix(source, studyPrefix)
	if o.Lab, err = f.openLab(o.LabFile, o.Experiment, s.progress); err != nil {
		return nil, err
	}
	if adjust != nil {
		if err := adjust(&o); err != nil {
			return nil, errors.Join(err, o.Lab.Close())
		}
	}
	s.Runner = runner.New(o)
	s.unwatch = s.offerToLeave()
	return s, nil
}

func loadLab(cmd *cobra.Command, path string) (*experiment.Lab, error) {
	return interrupt.Value(cmd.Context(), func() (*experiment.Lab, error) { return experiment.LoadLab(path) })
}

// trialEnded tells a case that turned out to be beyond the lab from one that failed.
func (s *session) trialEnded(t *results.Trial) {
	cause, _, _ := strings.Cut(t.Error, "\n")
	if s.Skipped(t.Case) != "" {
		fmt.Fprintf(s.progress, "Leaving out %q: %s\n", t.Case, cause)
	} else if t.Error != "" {
		fmt.Fprintf(s.progress, "Case %q failed in round %d: %s\n", t.Case, t.Round, cause)
	}
	s.progress.trial(t)
}

func roundsFor(dir string, precision float64) (int, error) {
	pilot, err := summary.Load(dir)
	if err != nil {
		return 0, err
	}
	return pilot.RoundsFor(precision), nil
}

// offerToLeave lets a second Ctrl-C end a reset that takes long. The agents finish it by themselves.
func (s *session) offerToLeave() (stop func() bool) {
	offer := func() {
		fmt.Fprintln(s.progress, "Resetting the hosts. Interrupt again to leave that to their agents.")
	}
	return onSecondInterrupt(s.cmd.Context(), time.Second, offer, func() { os.Exit(exitInterrupted) })
}

// begin checks the cases against the lab's hosts, and starts the results folder.
func (s *session) begin(ctx context.Context) error {
	if err := results.CheckFree(s.flags.out); err != nil {
		if s.cmd.Flags().Lookup("resume") != nil {
			err = fmt.Errorf("%w, or continue that run with --resume", err)
		}
		return err
	}
	if err := s.survey(ctx); err != nil {
		return err
	}
	return s.record()
}

func (s *session) record() (err error) {
	dir := s.flags.out
	if dir == "" {
		if dir, err = results.NewDir(s.Experiment.Title, time.Now()); err != nil {
			return err
		}
	}
	// The checksums of images take long.
	return interrupt.Await(s.cmd.Context(), func() error { return s.Record(dir, s.sources, s.repeat()) })
}

func (s *session) survey(ctx context.Context) error {
	if err := s.Survey(ctx); err != nil {
		return err
	}
	for _, note := range slices.Concat(s.Lab.Info().Notes, s.Warnings) {
		fmt.Fprintln(s.progress, note)
	}
	for _, c := range s.Cases() {
		if why := s.Skipped(c.Name); why != "" {
			fmt.Fprintf(s.progress, "Leaving out %q: %s\n", c.Name, why)
		}
	}
	return nil
}

// repeat returns the command that runs the same again, into a new folder.
func (s *session) repeat() []string {
	command := slices.Concat([]string{"twice", s.cmd.Name()}, s.cmd.Flags().Args())
	s.cmd.Flags().Visit(func(f *pflag.Flag) {
		if !slices.Contains([]string{s.flags.outFlag, "seed", "json"}, f.Name) {
			command = append(command, "--"+f.Name+"="+f.Value.String())
		}
	})
	return append(command, "--seed="+strconv.FormatUint(s.Seed, 10))
}

// summarize ends the progress bar, reads the folder back, and writes its report.html.
func (s *session) summarize() (*summary.Summary, error) {
	s.progress.stop()
	sum, err := summary.Load(s.Folder.Dir)
	if err != nil {
		return nil, err
	}
	return sum, report.Save(sum)
}

// publish prints a search's result, and keeps its JSON in the folder under name.
func (s *session) publish(name string, result interface{ Text() string }) (err error) {
	s.progress.stop()
	if s.flags.json {
		err = textfile.WriteJSON(s.cmd.OutOrStdout(), result)
	} else {
		_, err = fmt.Fprint(s.cmd.OutOrStdout(), result.Text())
	}
	return errors.Join(err, s.Folder.WriteJSON(name, result))
}

// Close lets the lab and the folder go.
func (s *session) Close() error {
	s.progress.stop()
	defer s.unwatch()
	err := s.Lab.Close()
	if s.Folder != nil {
		err = errors.Join(err, s.Folder.Close())
	}
	return err
}
