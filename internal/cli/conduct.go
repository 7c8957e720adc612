package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"twice/internal/base/fault"
	"twice/internal/base/interrupt"
	"twice/internal/base/textfile"
	"twice/internal/base/version"
	"twice/internal/command/conductor"
	"twice/internal/command/conductor/cfg"
	"twice/internal/command/conductor/wire"
)

// conductorFlags are those that Conductor's two programs share.
type conductorFlags struct {
	verbose, quiet bool
	limitMB        int
}

func (f *conductorFlags) add(cmd *cobra.Command) {
	cmd.Version = version.Version
	cmd.Flags().BoolVarP(&f.verbose, "verbose", "v", false, "log more")
	cmd.Flags().BoolVarP(&f.quiet, "quiet", "q", false, "log only errors")
	cmd.Flags().IntVar(&f.limitMB, "max-message-size", wire.DefaultLimitMB, "largest message, and so most output of one step, in `MB`")
}

func (f *conductorFlags) log(w io.Writer) *slog.Logger {
	switch {
	case f.quiet:
		return conductor.NewLog(w, slog.LevelError)
	case f.verbose:
		return conductor.NewLog(w, slog.LevelDebug)
	}
	return conductor.NewLog(w, slog.LevelInfo)
}

// limit returns the largest message in bytes: by the flag, else by the file.
func (f *conductorFlags) limit(cmd *cobra.Command, fileMB int) (int, error) {
	if f.limitMB < 1 || f.limitMB > wire.MaxLimitMB {
		return 0, fault.Inputf("--max-message-size is %d; give from 1 to %d megabytes", f.limitMB, wire.MaxLimitMB)
	}
	if cmd.Flags().Changed("max-message-size") || fileMB == 0 {
		return f.limitMB << 20, nil
	}
	return fileMB << 20, nil
}

type conductFlags struct {
	conductorFlags
	lists               wordLists
	trials              int
	dryRun, json        bool
	format, output, via string
	silence             time.Duration
	ssh                 conductor.SSH
}

func conductCommand() *cobra.Command {
	var f conductFlags
	cmd := &cobra.Command{
		Use:   "conduct FILE",
		Short: "Run a Conductor test, unchanged",
		Long: `Run a test written for Conductor, in its dialect of 2015 or 2025. Each trial
runs the Startup, Run, Collect and Reset steps of every player file that FILE
lists. The hosts run 'twice player' or Conductor's player, or with --via ssh
none at all.

A failed step does not stop the test: the failures are listed at the end, and
the exit status is 1. After Ctrl-C or the loss of a player, Reset still runs.`,
		Example: `  twice conduct conductor.cfg --dry-run
  twice conduct conductor.cfg -t 5 -f json -o results.json
  twice conduct conductor.cfg -p startup run -c source dut
  twice conduct conductor.cfg --via ssh`,
		RunE: f.run,
	}
	f.add(cmd)
	flags := cmd.Flags()
	f.lists.flags = flags
	flags.IntVarP(&f.trials, "trials", "t", 0, "run `N` trials, whatever the file says")
	flags.VarP(wordList{&f.lists, "phases"}, "phases", "p", "run only these: `PHASE...` of startup, run, collect, reset, all")
	flags.VarP(wordList{&f.lists, "workers"}, "workers", "c", "use only these players: `NAME...` as in the test file")
	flags.Var(wordList{&f.lists, "workers"}, "clients", "the same as --workers `NAME...`")
	flags.BoolVar(&f.dryRun, "dry-run", false, "check the files and list the steps, without any connection")
	flags.StringVarP(&f.format, "format", "f", "", "`text` or json (default: the file's, else text)")
	flags.BoolVar(&f.json, "json", false, "the same as --format json")
	flags.StringVarP(&f.output, "output", "o", "", "write the results to `FILE`")
	flags.StringVar(&f.via, "via", "player", "the way to the hosts: `player` or ssh")
	flags.StringVar(&f.ssh.Config, "ssh-config", "", "with --via ssh, use this `FILE` in place of ~/.ssh/config")
	flags.BoolVar(&f.ssh.Sudo, "sudo", false, "with --via ssh, run the steps through sudo")
	flags.DurationVar(&f.silence, "silence", 10*time.Second, "how long a player's machine may be silent before it counts as lost")
	return cmd
}

func (f *conductFlags) check(cmd *cobra.Command) error {
	f.format, f.via = strings.ToLower(f.format), strings.ToLower(f.via)
	switch {
	case cmd.Flags().Changed("trials") && (f.trials < 1 || f.trials > cfg.MaxTrials):
		return fault.Inputf("--trials is %d; give from 1 to %d", f.trials, cfg.MaxTrials)
	case !slices.Contains([]string{"", "text", "json"}, f.format):
		return fault.Inputf("--format is %q; give text or json", f.format)
	case f.json && f.format == "text":
		return fault.Inputf("--json and --format text disagree; give one")
	case f.via != "player" && f.via != "ssh":
		return fault.Inputf("--via is %q; give player or ssh", f.via)
	case f.via != "ssh" && (f.ssh.Config != "" || f.ssh.Sudo):
		return fault.Inputf("--ssh-config and --sudo are for ssh; add --via ssh")
	case f.silence < time.Second:
		return fault.Inputf("--silence is %v; give 1s or more", f.silence)
	case f.json:
		f.format = "json"
	}
	return nil
}

func (f *conductFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.check(cmd); err != nil {
		return err
	}
	path, words, err := f.lists.split(args)
	if err != nil {
		return err
	}
	opt := conductor.Options{Log: f.log(cmd.ErrOrStderr()), Silence: f.silence}
	if opt.Phases, err = choosePhases(words["phases"]); err != nil {
		return err
	}
	test, err := interrupt.Value(cmd.Context(), func() (*cfg.Test, error) {
		return cfg.Load(path, cfg.Options{Only: words["workers"], SSH: f.via == "ssh"})
	})
	if err != nil {
		return err
	}
	for _, warning := range test.Warnings {
		opt.Log.Warn(warning)
	}
	if opt.Limit, err = f.limit(cmd, test.MaxMessageMB); err != nil {
		return err
	}
	test.Trials = cmp.Or(f.trials, test.Trials)
	asJSON := cmp.Or(f.format, test.Format) == "json"
	if f.dryRun { // always to stdout, so that it never replaces real results
		plan := conductor.NewPlan(test, opt.Phases)
		if asJSON {
			return textfile.WriteJSON(cmd.OutOrStdout(), plan)
		}
		return plan.WriteText(cmd.OutOrStdout())
	}

	var file io.Writer
	if output := cmp.Or(f.output, test.Output); output != "" && output != "-" {
		created, err := createConductOutput(output, test)
		if err != nil {
			return err
		}
		defer created.Close()
		file = created
	}
	report := conductor.TextReport(cmd.OutOrStdout(), cmd.ErrOrStderr(), file)
	if asJSON {
		report = conductor.JSONReport(cmp.Or(file, cmd.OutOrStdout()))
	}
	if f.via == "ssh" {
		f.ssh.Spawned, opt.SSH = cmd.ErrOrStderr(), &f.ssh
	}
	patience, abandon := context.WithCancel(context.WithoutCancel(cmd.Context()))
	defer abandon()
	opt.Patience = patience
	defer onSecondInterrupt(cmd.Context(), 200*time.Millisecond, func() {}, abandon)()
	return conductor.Conduct(cmd.Context(), test, opt, report)
}

func createConductOutput(path string, test *cfg.Test) (*os.File, error) {
	inputs := []string{test.Path}
	for _, p := range test.Players {
		inputs = append(inputs, p.Path)
	}
	if input := overwritten(path, inputs); input != "" {
		return nil, fault.Inputf("the results would overwrite %s, a file of the test; choose another with -o", input)
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, fault.Inputf("cannot write the results to %s: %w; choose another file with -o", path, errors.Unwrap(err))
	}
	return file, nil
}

func choosePhases(words []string) ([]wire.PhaseName, error) {
	chosen := map[wire.PhaseName]bool{"all": len(words) == 0}
	for _, word := range words {
		if !isPhaseWord(word) {
			return nil, fault.Inputf("--phases has %q; choose from startup, run, collect, reset and all", word)
		}
		chosen[wire.PhaseName(strings.ToLower(word))] = true
	}
	return slices.DeleteFunc(slices.Clone(wire.Phases), func(p wire.PhaseName) bool { return !chosen[p] && !chosen["all"] }), nil
}

func isPhaseWord(word string) bool {
	return strings.EqualFold(word, "all") || slices.Contains(wire.Phases, wire.PhaseName(strings.ToLower(word)))
}

// wordLists lets a flag take several words, as argparse's do. pflag hands it the
// first and leaves the rest among the arguments, so each use notes its place there.
type wordLists struct {
	flags *pflag.FlagSet
	uses  []wordListUse
}

type wordListUse struct {
	name, first string
	at          int
}

type wordList struct {
	lists *wordLists
	name  string
}

func (wordList) String() string { return "" }
func (wordList) Type() string   { return "words" }

func (w wordList) Set(word string) error {
	w.lists.uses = append(w.lists.uses, wordListUse{w.name, word, w.lists.flags.NArg()})
	return nil
}

// split returns the one argument that is the test file, and each list's words.
func (w *wordLists) split(args []string) (path string, words map[string][]string, err error) {
	words = map[string][]string{}
	owners := make([]string, len(args))
	for _, use := range w.uses {
		words[use.name] = append(words[use.name], strings.Split(use.first, ",")...)
		for i := use.at; i < len(args); i++ {
			owners[i] = use.name
		}
	}
	// The file is the argument that fits a list worst, and among equals the last.
	file, worst := -1, 0
	for i, arg := range args {
		misfit := 1
		if info, err := os.Stat(arg); owners[i] == "" {
			misfit = 4
		} else if owners[i] == "phases" && isPhaseWord(arg) {
			continue
		} else if err == nil && !info.IsDir() {
			misfit = 3
		} else if strings.ContainsAny(arg, "./") {
			misfit = 2
		}
		if misfit >= worst {
			file, worst = i, misfit
		}
	}
	if file < 0 {
		return "", nil, fault.Inputf("no test file; give one, as in 'twice conduct conductor.cfg'")
	}
	for i, arg := range args {
		if i != file && owners[i] == "" {
			return "", nil, fault.Inputf("both %s and %s; give one test file", arg, args[file])
		} else if i != file {
			words[owners[i]] = append(words[owners[i]], strings.Split(arg, ",")...)
		}
	}
	return args[file], words, nil
}
