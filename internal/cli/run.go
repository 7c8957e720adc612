package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"twice/internal/base/fault"
	"twice/internal/base/interrupt"
	"twice/internal/base/shell"
	"twice/internal/base/textfile"
	"twice/internal/base/wording"
	"twice/internal/experiment/study"
	"twice/internal/results"
	"twice/internal/summary"
	"twice/internal/trial/runner"
)

func runCommand() *cobra.Command {
	run := experimentCommand("run FILE|STUDY", "Run an experiment, and compare its cases", nil)
	run.Long = `Run measures every case of an experiment in shuffled rounds, compares each with
its baseline, and writes a results folder. Without --lab it builds a lab of
network namespaces on this machine, with no link to the machine's network.`
	run.Example = `  twice run rules
  twice run rules.toml --lab lab.toml --fail-if-slower 2%
  twice run --resume results/2026-03-01-220000-rules`
	return run
}

func demoCommand() *cobra.Command {
	demo := experimentCommand("demo", "See what a firewall costs on this machine, in about twenty seconds", nil)
	demo.Long = `Demo compares plain forwarding with 100 rules, a set of 100, and stateful NAT, in
a lab on this machine. On Linux it needs no root. On FreeBSD it needs root, and
the module pf. 'twice new demo' prints it.`
	demo.Args, demo.ValidArgsFunction = cobra.NoArgs, cobra.NoFileCompletions
	runDemo := demo.RunE
	demo.RunE = func(cmd *cobra.Command, _ []string) error { return runDemo(cmd, []string{studyPrefix + study.Demo}) }
	return demo
}

// experimentCommand makes a command that runs all of an experiment's rounds.
func experimentCommand(use, short string, adjust func(*runner.Options) error) *cobra.Command {
	var resume string
	cmd := &cobra.Command{
		Use: use, Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 && resume == "" {
				return errors.New("name an experiment file or a study; 'twice new' lists the studies")
			}
			return cobra.MaximumNArgs(1)(cmd, args)
		},
		ValidArgsFunction: cobra.FixedCompletions(study.Names(), cobra.ShellCompDirectiveDefault),
	}
	f, gate := addSessionFlags(cmd), addGate(cmd)
	cmd.Flags().IntVar(&f.rounds, "rounds", 0, "in place of measure.rounds")
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "list the cases and estimate the time, and touch nothing")
	cmd.Flags().StringVar(&resume, "resume", "", "continue the interrupted run in this `DIR`")
	for _, fixed := range []string{"out", "seed", "rounds", "duration", "dry-run"} {
		cmd.MarkFlagsMutuallyExclusive("resume", fixed)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		name := cmp.Or(args...)
		if resume != "" {
			if name, err = f.recall(cmd, resume, name); err != nil {
				return err
			}
		}
		s, err := openSession(cmd, f, name, func(o *runner.Options) error {
			o.Strict = true
			if adjust != nil {
				return adjust(o)
			}
			return nil
		})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, s.Close()) }()
		if f.dryRun {
			return interrupt.Await(cmd.Context(), s.showPlan)
		}
		if err := s.beginOrResume(resume); err != nil {
			return err
		}
		return s.run(gate)
	}
	return cmd
}

// recall restores the lab and the flags of the run in dir, and returns its
// experiment. What the command line gives now comes first.
func (f *sessionFlags) recall(cmd *cobra.Command, dir, name string) (string, error) {
	folder, err := interrupt.Value(cmd.Context(), func() (*results.Folder, error) { return results.Open(dir) })
	if err != nil {
		return "", err
	}
	m := folder.Manifest
	f.untyped = !m.Typed
	if m.Sources["experiment"] == "" || len(m.Command) < 2 {
		return "", fault.Inputf("%s: no run wrote this folder, so there is nothing to resume", dir)
	}
	if was := m.Command[1]; was != cmd.Name() && (was != "demo" || cmd.Name() != "run") {
		return "", fault.Inputf("%s: 'twice %s' wrote this folder, so 'twice %s' can't resume it", dir, was, cmd.Name())
	}
	for _, word := range append([]string{"--lab=" + m.Sources["lab"]}, m.Command...) {
		flag, value, _ := strings.Cut(strings.TrimPrefix(word, "--"), "=")
		if strings.HasPrefix(word, "--") && cmd.Flags().Lookup(flag) != nil && !cmd.Flags().Changed(flag) {
			if err := cmd.Flags().Set(flag, value); err != nil {
				return "", fault.Inputf("%s: the recorded flag %s: %w", dir, word, err)
			}
		}
	}
	return cmp.Or(name, m.Sources["experiment"]), nil
}

// beginOrResume goes on in dir, or with "" starts a new folder.
func (s *session) beginOrResume(dir string) error {
	if dir == "" {
		return s.begin(s.cmd.Context())
	}
	if err := interrupt.Await(s.cmd.Context(), func() error { return s.reopen(dir) }); err != nil {
		return err
	}
	return s.survey(s.cmd.Context())
}

func (s *session) reopen(dir string) error {
	folder, err := results.Reopen(dir)
	if err != nil {
		return err
	}
	if err := s.Resume(folder); err != nil {
		folder.Close()
		return err
	}
	return nil
}

// runRounds runs them with a progress bar.
func (s *session) runRounds() error {
	estimate, started := s.Estimate(), false
	return s.Run(s.cmd.Context(), func(left int) {
		if started {
			s.progress.roundEnded(left)
			return
		}
		started = true
		took := estimate.Seconds / float64(max(1, estimate.Trials)) * float64(left)
		fmt.Fprintf(s.progress, "Running %s, about %v.\n", wording.Count(left, "trial"), roughly(took))
		s.progress.start(left, took)
	})
}

// run runs the rounds and shows the result, or as much of it as there is.
func (s *session) run(gate *gate) error {
	runErr := s.runRounds()
	sum, err := s.summarize()
	if sum == nil {
		return cmp.Or(runErr, err)
	}
	sampled := slices.ContainsFunc(sum.Cases, func(c *summary.Case) bool { return len(c.Samples) > 0 })
	if sampled || s.flags.json {
		err = errors.Join(err, showSummary(s.cmd, sum, s.flags.json))
	}
	if runErr != nil {
		if sampled {
			fmt.Fprintf(s.progress, "The finished trials are kept. Continue with: twice %s --resume %s\n", s.cmd.Name(), shell.Quote(sum.Dir))
		}
		return runErr
	}
	return cmp.Or(err, gate.check(s.cmd, sum))
}

// showPlan is the result of --dry-run.
func (s *session) showPlan() error {
	e := s.Experiment
	if err := s.CheckAll(); err != nil {
		return err
	}
	estimate := s.Estimate()
	type planned struct {
		results.Case
		Path string `json:"path,omitempty"`
	}
	var cases []planned
	for _, c := range e.Cases {
		recorded := results.Case{Name: c.Name, Settings: c.Settings, Baseline: c.Baseline, Skipped: s.Skipped(c.Name)}
		cases = append(cases, planned{recorded, s.Path(c).String()})
	}
	if s.flags.json {
		return textfile.WriteJSON(s.cmd.OutOrStdout(), map[string]any{
			"title": e.Title, "kind": e.Measure.Kind.Name, "lab": s.Lab.Info().Name, "cases": cases, "rounds": estimate.Rounds,
			"trials": estimate.Trials, "seconds": estimate.Seconds, "reboots": estimate.Reboots, "installs": estimate.Installs,
		})
	}
	table := tabwriter.NewWriter(s.cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "%s\n\ncase\tcompared with\tpath\n", e.Title)
	for _, c := range cases {
		versus := cmp.Or(c.Baseline, "-") + "\t" + c.Path
		if c.Skipped != "" {
			versus = "left out: " + c.Skipped
		}
		fmt.Fprintf(table, "%s\t%s\n", c.Name, versus)
	}
	fmt.Fprintf(table, "\n%d trials in %d rounds in the %s lab: about %v and %d reboots",
		estimate.Trials, estimate.Rounds, s.Lab.Info().Name, roughly(estimate.Seconds), estimate.Reboots)
	if estimate.Installs > 0 {
		fmt.Fprintf(table, ", and %d installs on top", estimate.Installs)
	}
	fmt.Fprintln(table, ".")
	if m := e.Measure; m.Precision > 0 {
		fmt.Fprintf(table, "Those rounds are the pilot. A precision of %g%% may take up to %d.\n", 100*m.Precision, m.MaxRounds)
	}
	return table.Flush()
}
